//! A Model's pods, and the gateway or the Service in front of them.

use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use weir_metrics::{HeldLoad, Outcomes};
use weir_policy::{Replica, ReplicaState, removal_order};
use weir_queue::Ticket;

use crate::Scenario;
use crate::engine::{Job, Listener};
use crate::gateway::{Gateway, Offer};
use crate::pod::{Phase, Pod};

/// The share of a mean cold start that varies, with a long tail. Assumed, not measured.
const COLD_START_NOISE: f64 = 0.2;

/// Where a client's request went.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Route {
    Gateway(Ticket),
    Pod(u32),
}

/// Sums over the whole fleet, as a PromQL query would give them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gauges {
    pub prefill_tokens_in_queue: f64,
    pub decode_tokens_in_queue: f64,
    pub requests: f64,
    /// A sum of each replica's share.
    pub kv_cache_usage: f64,
    pub prompt_tokens_served: f64,
    pub output_tokens_served: f64,
}

pub(crate) struct Fleet<'a> {
    scenario: &'a Scenario,
    now: f64,
    /// In order of their ids.
    pods: Vec<Pod<'a>>,
    /// When each pod next needs attention.
    alarms: Vec<f64>,
    gateway: Gateway<'a>,
    /// When the gateway will next try to dispatch, if nothing happens sooner.
    gateway_alarm: f64,
    /// Prompt and output tokens served by pods that are gone.
    retired: (u64, u64),
    created: u32,
    cold_starts: Vec<f64>,
    chance: SmallRng,
    first_tokens: FirstTokens,
}

/// Stands for the engines' histograms of the time to first token.
struct FirstTokens {
    deadline: f64,
    outcomes: Outcomes,
}

/// Passes an engine's news to the gateway as well.
struct Relay<'a, 'b, L>(&'a mut Gateway<'b>, &'a mut L, &'a mut FirstTokens);

impl<L: Listener> Listener for Relay<'_, '_, L> {
    fn first_token(&mut self, job: &Job, now: f64) {
        job.ticket.into_iter().for_each(|ticket| self.0.began(ticket, now));
        self.1.first_token(job, now);
        self.2.outcomes.requests += 1.0;
        self.2.outcomes.late += f64::from(now - job.request.arrival > self.2.deadline);
    }

    fn finished(&mut self, job: &Job, now: f64) {
        let tokens = job.request.output_tokens;
        job.ticket.into_iter().for_each(|ticket| self.0.finished(ticket, tokens, now));
        self.1.finished(job, now);
    }
}

impl<'a> Fleet<'a> {
    pub(crate) fn new(scenario: &'a Scenario, ready: u32) -> Self {
        let objective = scenario.settings.objective;
        let mut fleet = Self {
            scenario,
            now: 0.0,
            pods: Vec::new(),
            alarms: Vec::new(),
            gateway: Gateway::new(scenario),
            gateway_alarm: f64::INFINITY,
            retired: (0, 0),
            created: 0,
            cold_starts: Vec::new(),
            chance: SmallRng::seed_from_u64(0),
            first_tokens: FirstTokens {
                deadline: objective
                    .map_or(f64::INFINITY, |it| it.time_to_first_token.as_secs_f64()),
                outcomes: Outcomes::default(),
            },
        };
        fleet.resize(ready);
        for (pod, alarm) in fleet.pods.iter_mut().zip(&mut fleet.alarms) {
            pod.phase = Phase::Ready;
            fleet.cold_starts.push(std::mem::replace(alarm, f64::INFINITY));
        }
        fleet.update_routes();
        fleet
    }

    /// Pods that cost money, starting and draining ones included.
    pub(crate) fn pods(&self) -> u32 {
        self.pods.len() as u32
    }

    pub(crate) fn desired(&self) -> u32 {
        self.pods.iter().filter(|pod| pod.phase != Phase::Draining).count() as u32
    }

    pub(crate) fn ready(&self) -> u32 {
        self.pods.iter().filter(|pod| pod.phase == Phase::Ready).count() as u32
    }

    /// The seconds that each pod took to become ready.
    pub(crate) fn cold_starts(&self) -> &[f64] {
        &self.cold_starts
    }

    /// A Service picks a ready pod at random. With none, the request waits as at a gateway.
    pub(crate) fn send(&mut self, job: Job<'a>) -> Route {
        let ready = (0..self.pods.len()).filter(|&index| self.pods[index].phase == Phase::Ready);
        if !self.scenario.gateway
            && let Some(index) = ready.choose(&mut self.chance)
        {
            self.alarms[index] = self.pods[index].engine.submit(job, self.now);
            return Route::Pod(self.pods[index].id);
        }
        let ticket = self.gateway.join(job, self.now);
        self.dispatch();
        Route::Gateway(ticket)
    }

    /// The client of a request that has had no token hangs up.
    pub(crate) fn cancel(&mut self, request: usize, route: Route) {
        let holders = match route {
            Route::Gateway(ticket) if self.gateway.cancel(ticket, self.now) => 0..0,
            Route::Gateway(_) => 0..self.pods.len(),
            Route::Pod(id) => self.index_of(id).map_or(0..0, |index| index..index + 1),
        };
        self.pods[holders].iter_mut().any(|pod| pod.engine.abort(request));
        self.dispatch();
    }

    /// Runs the engines and the gateway until `time`.
    pub(crate) fn advance(&mut self, time: f64, listener: &mut impl Listener) {
        // While the gateway holds requests, the order in which engines find room matters.
        while self.gateway.is_holding() {
            let (mut next, mut now) = (None, self.gateway_alarm);
            for (index, &alarm) in self.alarms.iter().enumerate() {
                if alarm < now {
                    (next, now) = (Some(index), alarm);
                }
            }
            if now > time {
                break;
            }
            self.now = now;
            match next {
                Some(index) => self.attend(index, listener),
                None => self.dispatch(),
            }
        }
        for index in (0..self.alarms.len()).rev() {
            while let Some(&now) = self.alarms.get(index).filter(|&&alarm| alarm <= time) {
                self.now = now;
                self.attend(index, listener);
            }
        }
        self.now = time;
    }

    fn attend(&mut self, index: usize, listener: &mut impl Listener) {
        if let Phase::Starting { since } = self.pods[index].phase {
            self.pods[index].phase = Phase::Ready;
            self.cold_starts.push(self.now - since);
            self.update_routes();
        }
        let pod = &mut self.pods[index];
        pod.end_steps(self.now, &mut Relay(&mut self.gateway, listener, &mut self.first_tokens));
        // The gateway hears of a step's end only when the next has begun.
        self.alarms[index] = pod.begin_steps(self.now);
        self.remove_if_drained(index);
        self.dispatch();
    }

    fn dispatch(&mut self) {
        if !self.gateway.is_holding() {
            return;
        }
        let may_refuse = self.scenario.gateway && self.scenario.engine.admits();
        while let Some(Offer { job, pod, max_queue_tokens }) = self.gateway.dispatch(self.now) {
            let index = self.index_of(pod).expect("the gateway knows only pods that exist");
            let engine = &mut self.pods[index].engine;
            if may_refuse && engine.tokens_in_queue() > max_queue_tokens {
                self.gateway.refused(job, self.now);
            } else {
                self.alarms[index] = engine.submit(job, self.now);
            }
        }
        if self.gateway.is_holding() {
            self.gateway_alarm = self.gateway.next_chance(self.now);
        }
    }

    /// Has every sidecar read its engine, or only those that the gateway asks.
    pub(crate) fn scrape(&mut self, all: bool) {
        self.pods.iter_mut().filter(|_| all).for_each(|pod| pod.scrape(self.now));
        self.gateway.read_sidecars(|id| {
            let pod = self.pods.iter_mut().find(|pod| pod.id == id)?;
            if !all {
                pod.scrape(self.now);
            }
            pod.reading
        });
        self.dispatch();
    }

    /// Every policy shrinks as Weir does: starting pods go first, then the idlest drain.
    pub(crate) fn resize(&mut self, size: u32) {
        let desired = self.desired();
        (desired..size).for_each(|_| self.create());
        if size >= desired {
            return;
        }
        self.pods.iter_mut().for_each(|pod| pod.scrape(self.now));
        let mut replicas = Vec::new();
        self.describe(&mut replicas);
        for victim in removal_order(&replicas).iter().take((desired - size) as usize) {
            if let Some(index) = self.pods.iter().position(|pod| pod.name == victim.id) {
                self.pods[index].phase = Phase::Draining;
                self.remove_if_drained(index);
            }
        }
        self.update_routes();
    }

    fn create(&mut self) {
        let varying = if self.scenario.profile.is_formula() { 0.0 } else { COLD_START_NOISE };
        let exponential =
            if varying > 0.0 { -(1.0 - self.chance.random::<f64>()).ln() } else { 0.0 };
        let share = 1.0 - varying + varying * exponential;
        self.created += 1;
        self.pods.push(Pod::new(self.created, self.scenario, self.now));
        self.alarms.push(self.now + share * self.scenario.cold_start.as_secs_f64());
    }

    fn remove_if_drained(&mut self, index: usize) {
        if self.pods[index].phase == Phase::Draining && self.pods[index].engine.requests() == 0 {
            let totals = self.pods.remove(index).engine.totals(self.now);
            self.retired = (self.retired.0 + totals.computed, self.retired.1 + totals.generated);
            self.alarms.remove(index);
        }
    }

    fn update_routes(&mut self) {
        let ready = self.pods.iter().filter(|pod| pod.phase == Phase::Ready).map(|pod| pod.id);
        self.gateway.set_pods(ready, self.scenario.engine.admits() || !self.scenario.gateway);
    }

    fn index_of(&self, id: u32) -> Option<usize> {
        self.pods.binary_search_by_key(&id, |pod| pod.id).ok()
    }

    /// The pods as the operator sees them, written over `replicas` to reuse its strings.
    pub(crate) fn describe(&self, replicas: &mut Vec<Replica>) {
        replicas
            .resize(self.pods.len(), Replica { id: String::new(), state: ReplicaState::Failing });
        for (pod, replica) in self.pods.iter().zip(replicas) {
            replica.id.clone_from(&pod.name);
            replica.state = pod.state(self.now);
        }
    }

    pub(crate) fn set_prefill_token_seconds(&mut self, seconds: f64) {
        self.gateway.set_prefill_token_seconds(seconds);
    }

    /// The requests that have been judged so far: by the gateway or, without one, by the engines'
    /// histograms, which know nothing of why a request was late.
    pub(crate) fn outcomes(&self) -> Outcomes {
        match self.scenario.gateway {
            true => self.held().counters.unwrap_or_default().outcomes,
            false => self.first_tokens.outcomes,
        }
    }

    pub(crate) fn held(&self) -> HeldLoad {
        self.gateway.load(self.now)
    }

    pub(crate) fn gauges(&self) -> Gauges {
        let held = self.gateway.backlog();
        let mut total = Gauges {
            prefill_tokens_in_queue: held.prefill_tokens as f64,
            decode_tokens_in_queue: held.decode_tokens as f64,
            requests: held.requests as f64,
            kv_cache_usage: 0.0,
            prompt_tokens_served: self.retired.0 as f64,
            output_tokens_served: self.retired.1 as f64,
        };
        let kv_cache_tokens = self.scenario.profile.kv_cache_tokens as f64;
        for Pod { engine, .. } in &self.pods {
            let (gauges, totals) = (engine.gauges(self.now), engine.totals(self.now));
            total.prefill_tokens_in_queue += gauges.prefill_in_queue as f64;
            total.decode_tokens_in_queue += gauges.decode_in_queue as f64;
            total.requests += engine.requests() as f64;
            total.kv_cache_usage += gauges.kv_used as f64 / kv_cache_tokens;
            total.prompt_tokens_served += totals.computed as f64;
            total.output_tokens_served += totals.generated as f64;
        }
        total
    }
}
