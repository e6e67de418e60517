//! The product's own queue, on the simulator's clock.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use weir_metrics::{HeldLoad, Reading};
use weir_queue::{Backlog, Conversation, Demand, Ending, Endpoint, Pool, Setback, Tenant, Ticket};

use crate::Scenario;
use crate::engine::Job;

/// The blocks that tell conversations apart. The first is often a system prompt that all share.
const OPENING_BLOCKS: usize = 2;

/// The gateway's default, which the autoscaler plans flex work by. Here it refuses no request.
pub const MAX_QUEUE_WAIT: Duration = Duration::from_mins(10);

pub(crate) struct Gateway<'a> {
    pool: Pool,
    waiting: FxHashMap<Ticket, Job<'a>>,
    /// Stands for second 0.
    origin: Instant,
    streamed: bool,
}

/// A request on its way to a pod, which may refuse it if more than so many tokens wait there.
pub(crate) struct Offer<'a> {
    pub job: Job<'a>,
    pub pod: u32,
    pub max_queue_tokens: u64,
}

impl<'a> Gateway<'a> {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let mut pool = Pool::default();
        pool.set_objective(scenario.settings.objective.filter(|_| scenario.gateway));
        // Weir's autoscaler replaces this with what it learns. A peer learns nothing, and is told.
        pool.set_prefill_token_seconds(Some(scenario.profile.prompt_token_seconds()));
        let (waiting, origin) = (FxHashMap::default(), Instant::now());
        Self { pool, waiting, origin, streamed: !scenario.unstreamed }
    }

    pub(crate) fn set_prefill_token_seconds(&mut self, seconds: f64) {
        self.pool.set_prefill_token_seconds(Some(seconds));
    }

    pub(crate) fn set_pods(&mut self, ready: impl Iterator<Item = u32>, admits: bool) {
        let endpoint = |pod| Endpoint { engine: address(pod), sidecar: address(pod), admits };
        self.pool.set_replicas(&ready.map(endpoint).collect::<Vec<_>>());
    }

    pub(crate) fn join(&mut self, job: Job<'a>, now: f64) -> Ticket {
        let continued = job.prefix.len() > OPENING_BLOCKS;
        let demand = Demand {
            prefill_tokens: job.request.prompt_tokens.into(),
            decode_tokens: job.expected_output.into(),
            sequences: 1,
            bytes: 0,
            streamed: self.streamed,
            tenant: Tenant::new(job.sender.tenant.into()),
            tier: job.sender.tier,
            only_tokenizes: false,
            conversation: job
                .prefix
                .get(OPENING_BLOCKS - 1)
                .map(|&key| Conversation { key, continued }),
        };
        let ticket = self.pool.join(demand, self.instant(now));
        self.waiting.insert(ticket, Job { ticket: Some(ticket), ..job });
        ticket
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(crate) fn dispatch(&mut self, now: f64) -> Option<Offer<'a>> {
        let (ticket, offer) = self.pool.dispatch(self.instant(now))?;
        let job = self.waiting.remove(&ticket)?;
        Some(Offer { job, pod: pod(offer.engine), max_queue_tokens: offer.max_queue_tokens })
    }

    pub(crate) fn refused(&mut self, job: Job<'a>, now: f64) {
        let Some(ticket) = job.ticket else { return };
        self.pool.put_back(ticket, Setback::Full, self.instant(now));
        self.waiting.insert(ticket, job);
    }

    pub(crate) fn began(&mut self, ticket: Ticket, now: f64) {
        if self.streamed {
            self.pool.began(ticket, self.instant(now));
        }
    }

    pub(crate) fn finished(&mut self, ticket: Ticket, output_tokens: u32, now: f64) {
        if !self.streamed {
            self.pool.began(ticket, self.instant(now));
        }
        let ending = Ending::Served { output_tokens: Some(output_tokens.into()) };
        self.pool.leave(ticket, ending, self.instant(now));
    }

    /// The client has gone. Returns whether its request was still here.
    pub(crate) fn cancel(&mut self, ticket: Ticket, now: f64) -> bool {
        self.pool.leave(ticket, Ending::Cancelled, self.instant(now));
        self.waiting.remove(&ticket).is_some()
    }

    /// When time alone may let a request go. The microsecond keeps rounding from making it early.
    pub(crate) fn next_chance(&self, now: f64) -> f64 {
        let chance = self.pool.next_chance(self.instant(now));
        chance.map_or(f64::INFINITY, |chance| (chance - self.origin).as_secs_f64() + 1e-6)
    }

    pub(crate) fn read_sidecars(&mut self, mut reading: impl FnMut(u32) -> Option<Reading>) {
        for Endpoint { engine, .. } in self.pool.readings_wanted() {
            self.pool.observe(engine, reading(pod(engine)).as_ref());
        }
    }

    pub(crate) fn backlog(&self) -> Backlog {
        self.pool.backlog()
    }

    pub(crate) fn load(&self, now: f64) -> HeldLoad {
        self.pool.load(MAX_QUEUE_WAIT, self.instant(now)).unwrap_or_default()
    }

    fn instant(&self, seconds: f64) -> Instant {
        self.origin + Duration::from_nanos((seconds * 1e9) as u64)
    }
}

/// Nothing is ever sent to it: the queue knows replicas by address.
fn address(pod: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(pod), 0).into()
}

fn pod(address: SocketAddr) -> u32 {
    match address {
        SocketAddr::V4(address) => address.ip().to_bits(),
        SocketAddr::V6(_) => unreachable!("every pod's address comes from `address`"),
    }
}
