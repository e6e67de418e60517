//! What the gateway knows of one replica, and how much work it may hold.

use std::net::SocketAddr;
use std::time::Instant;

use weir_metrics::Reading;

use crate::health::Health;
use crate::pace::{DispatchRate, Setback};
use crate::request::{Demand, Request, Tier};
use crate::reserve::FlexLimit;

/// Where a ready pod listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub engine: SocketAddr,
    pub sidecar: SocketAddr,
    /// The engine honours the admission header. Others are held to a cap instead.
    pub admits: bool,
}

/// The cap of an engine that has reported nothing yet, or nothing running.
const FIRST_CAP: f64 = 8.0;
/// A broken sidecar must not throttle a healthy engine: after this many failed readings in a
/// row, the cap opens to vLLM's usual number of sequences.
const PATIENCE: u32 = 10;
const BLIND_CAP: f64 = 256.0;
/// The tokens of a step, for an engine that does not say. Too few would starve a large GPU.
const USUAL_STEP_TOKENS: f64 = 8192.0;

/// Our requests on a replica. Sequences are what the engine's gauges count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct InFlight {
    pub(crate) requests: u64,
    pub(crate) tokens: u64,
    pub(crate) sequences: u64,
    pub(crate) flex_tokens: u64,
    decode_tokens: u64,
    /// Sequences whose answers have begun, and so are known to run.
    answering: u64,
}

impl InFlight {
    pub(crate) fn add(&mut self, demand: &Demand) {
        self.requests += 1;
        self.tokens += demand.tokens();
        self.sequences += demand.sequences;
        self.flex_tokens += flex_tokens(demand);
        self.decode_tokens += demand.decode_tokens;
    }

    pub(crate) fn begin(&mut self, demand: &Demand) {
        self.answering += demand.sequences;
    }

    pub(crate) fn remove(&mut self, demand: &Demand, had_begun: bool) {
        self.requests -= 1;
        self.tokens -= demand.tokens();
        self.sequences -= demand.sequences;
        self.flex_tokens -= flex_tokens(demand);
        self.decode_tokens -= demand.decode_tokens;
        self.answering -= if had_begun { demand.sequences } else { 0 };
    }

    /// Whatever waits in the engine is another gateway's, which could keep it full for ever. So
    /// each gateway may have one request waiting there, however much else does.
    pub(crate) fn has_none_waiting(&self) -> bool {
        self.answering == self.sequences
    }
}

fn flex_tokens(demand: &Demand) -> u64 {
    if demand.tier == Tier::Flex { demand.tokens() } else { 0 }
}

#[derive(Debug)]
pub(crate) struct Replica {
    endpoint: Endpoint,
    pub(crate) ready: bool,
    pub(crate) in_flight: InFlight,
    pub(crate) health: Health,
    pace: DispatchRate,
    /// For the requests that give way. They are refused first, which must not hold up the others.
    spare_pace: DispatchRate,
    flex_limit: FlexLimit,
    /// The most sequences in flight by the last reading, for an engine that takes whatever it is
    /// sent.
    cap: f64,
    /// Nothing waited in the engine then.
    keeping_up: bool,
    /// The sequences that other gateways and direct clients had there.
    others: f64,
    asking: bool,
    has_reported: bool,
    readings_missed: u32,
}

impl Replica {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            ready: true,
            in_flight: InFlight::default(),
            health: Health::default(),
            pace: DispatchRate::default(),
            spare_pace: DispatchRate::default(),
            flex_limit: FlexLimit::blind(1.0),
            cap: FIRST_CAP,
            keeping_up: true,
            others: 0.0,
            asking: false,
            has_reported: false,
            readings_missed: 0,
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.endpoint.engine
    }

    pub(crate) fn admits(&self) -> bool {
        self.endpoint.admits
    }

    /// A request that `gives_way` is not sent to wait in an engine.
    pub(crate) fn has_room(
        &self,
        shape: &EngineLimits,
        demand: &Demand,
        gives_way: bool,
        now: Instant,
    ) -> bool {
        let has_place = || match gives_way {
            true => self.keeping_up && self.is_under_cap(shape),
            false => {
                self.is_under_cap(shape) || self.others > 0.0 && self.in_flight.has_none_waiting()
            }
        };
        self.ready
            && (self.endpoint.admits || has_place())
            && (demand.tier != Tier::Flex || self.flex_limit.has_room(&self.in_flight, demand))
            && self.pace.closed_until(now).is_none()
            && (!gives_way || self.spare_pace.closed_until(now).is_none())
            && self.health.closed_until(now).is_none()
    }

    /// When the passing of time alone may give it room.
    pub(crate) fn next_chance(&self, now: Instant) -> Option<Instant> {
        let paces = [&self.pace, &self.spare_pace].map(|pace| pace.closed_until(now));
        paces.into_iter().flatten().chain(self.health.closed_until(now)).min()
    }

    pub(crate) fn offer(&mut self, request: &Request, now: Instant) {
        self.in_flight.add(&request.demand);
        self.health.offered(now);
        self.pace_of(request).offered(now);
    }

    pub(crate) fn begin(&mut self, request: &Request) {
        self.in_flight.begin(&request.demand);
        self.pace.answered();
        self.spare_pace.answered();
    }

    /// The request has ended, or met a setback.
    pub(crate) fn release(&mut self, request: &Request, setback: Option<Setback>, now: Instant) {
        self.in_flight.remove(&request.demand, request.began.is_some());
        match setback {
            Some(Setback::Down) => self.pace.set_back(Setback::Down, request.last_offered, now),
            Some(setback) => self.pace_of(request).set_back(setback, request.last_offered, now),
            None => {
                [&mut self.pace, &mut self.spare_pace].into_iter().for_each(DispatchRate::room_made)
            }
        }
    }

    fn pace_of(&mut self, request: &Request) -> &mut DispatchRate {
        if request.gave_way { &mut self.spare_pace } else { &mut self.pace }
    }

    /// Readings come too seldom to open the cap for a burst. So each answer that begins opens it
    /// too, and an engine that keeps up may have as many as one has been seen to run.
    fn is_under_cap(&self, shape: &EngineLimits) -> bool {
        let InFlight { tokens, sequences, decode_tokens, answering, .. } = self.in_flight;
        if decode_tokens == 0 {
            // Embeddings end in the step that takes them: enough for this step and the next.
            return (tokens as f64) < 2.0 * shape.step_tokens.unwrap_or(USUAL_STEP_TOKENS);
        }
        let fits = shape.token_capacity.is_some_and(|capacity| (tokens as f64) < capacity);
        let proven = if self.keeping_up && fits { shape.most_running - self.others } else { 0.0 };
        let cap = self.cap.max(shape.cap(answering as f64, self.keeping_up)).max(proven);
        (sequences + 1) as f64 <= cap
    }

    pub(crate) fn is_drained(&self) -> bool {
        !self.ready && self.in_flight.requests == 0
    }

    /// An engine that admits is asked only for its shape, which never changes, or for the room that
    /// flex requests may take.
    pub(crate) fn ask(&mut self, has_flex: bool) -> Option<Endpoint> {
        let known = self.endpoint.admits && self.has_reported && !has_flex;
        let due = self.ready && !self.asking && !known;
        self.asking |= due;
        due.then_some(self.endpoint)
    }

    pub(crate) fn observe(&mut self, reading: Option<&Reading>, shape: &EngineLimits) {
        self.asking = false;
        match reading {
            Some(
                reading @ &Reading { requests_running: running, requests_waiting: waiting, .. },
            ) => {
                self.flex_limit = FlexLimit::new(reading, &self.in_flight, shape);
                self.has_reported = true;
                self.readings_missed = 0;
                self.keeping_up = waiting == 0.0 || running == 0.0;
                self.others = (running + waiting - self.in_flight.sequences as f64).max(0.0);
                let running = if self.keeping_up { running.max(FIRST_CAP / 2.0) } else { running };
                self.cap = shape.cap(running, self.keeping_up) - self.others;
            }
            None if self.readings_missed < PATIENCE => self.readings_missed += 1,
            None => {
                self.cap = self.cap.max(BLIND_CAP);
                self.flex_limit = FlexLimit::blind(shape.sequences());
            }
        }
    }
}

/// The limits of a Model's engines, as far as they are known.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct EngineLimits {
    step_tokens: Option<f64>,
    max_sequences: Option<f64>,
    pub(crate) token_capacity: Option<f64>,
    /// The most that one has run with none waiting, or what it ran when some last did.
    most_running: f64,
}

impl EngineLimits {
    pub(crate) fn learn(&mut self, reading: &Reading) {
        self.step_tokens = reading.batch_token_budget.or(self.step_tokens);
        self.max_sequences = reading.max_sequences.or(self.max_sequences);
        self.token_capacity = reading.token_capacity.or(self.token_capacity);
        let kept = if reading.requests_waiting > 0.0 { 0.0 } else { self.most_running };
        self.most_running = reading.requests_running.max(kept);
    }

    pub(crate) fn sequences(&self) -> f64 {
        self.max_sequences.unwrap_or(BLIND_CAP)
    }

    /// Double the running count while nothing waits, and just above it once something does.
    fn cap(&self, running: f64, keeping_up: bool) -> f64 {
        let just_above = |count: f64| count + (count / 8.0).max(1.0);
        let cap = if keeping_up { 2.0 * running } else { just_above(running) };
        self.max_sequences.map_or(cap, |most| cap.min(just_above(most)))
    }

    /// The waiting tokens past which an engine should refuse: two steps' worth, and no more
    /// than would refill an eighth of its batch. With 4 sequences, two steps of short prompts
    /// would be ten whole batches, stuck behind each other where no new replica can help.
    pub(crate) fn queue_allowance(&self, request_tokens: f64) -> u64 {
        let (step, sequences) =
            (self.step_tokens.unwrap_or(2048.0), self.max_sequences.unwrap_or(32.0));
        (2.0 * step).min(request_tokens * sequences / 8.0) as u64
    }
}
