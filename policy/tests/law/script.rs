//! A fleet whose readings the test dictates, and whose size follows the autoscaler.

use std::time::Duration;

use weir_metrics::{CostCounters, HeldLoad, Reading};
use weir_policy::{
    Decision, Learned, Observation, Replica, ReplicaState, Sample, Scaler, Settings, removal_order,
};

/// A step takes 20 ms and 1 ms for each of up to 20 sequences: 500 tokens a second when full.
pub(crate) const FULL: f64 = 20.0;

pub(crate) struct Script {
    pub scaler: Scaler,
    pub settings: Settings,
    pub replicas: Vec<Replica>,
    pub held: HeldLoad,
    pub gateway_unknown: bool,
    /// There is a gateway, whose counters stand still.
    pub has_gateway: bool,
    /// On each replica that has a reading.
    pub streams: f64,
    /// If set, `streams` follows from sharing so many replicas' work among the ready ones.
    pub demand: Option<f64>,
    /// How much longer than usual steps take.
    pub slowdown: f64,
    pub cost_counters: bool,
    /// If set, engines count an answer as finished for every so many tokens.
    pub answer_tokens: Option<f64>,
    /// Unless set, the fleet keeps its size whatever is decided.
    pub obeys: bool,
    second: u64,
    created: u32,
}

pub(crate) fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn fresh() -> ReplicaState {
    ReplicaState::Ready(Some(Sample::default()))
}

impl Script {
    /// Cold starts take 5 s, though a new pod is ready only when the test says so.
    pub(crate) fn new(ready: u32) -> Self {
        let mut script = Self {
            scaler: Scaler::new(Learned { cold_start_seconds: Some(5.0), ..Learned::default() }),
            settings: Settings { scale_down_delay: Some(seconds(10)), ..Settings::new(40) },
            replicas: Vec::new(),
            held: HeldLoad::default(),
            gateway_unknown: false,
            has_gateway: false,
            streams: 0.0,
            demand: None,
            slowdown: 1.0,
            cost_counters: true,
            answer_tokens: None,
            obeys: true,
            second: 1000,
            created: 0,
        };
        (0..ready).for_each(|_| script.add(fresh()));
        script
    }

    /// A fleet with the default settings, which has found its size for a steady demand.
    pub(crate) fn settled(demand: f64, cost_counters: bool) -> Self {
        let mut script = Self::new(demand.ceil() as u32);
        (script.settings, script.cost_counters) = (Settings::new(40), cost_counters);
        (script.answer_tokens, script.has_gateway) = (Some(100.0), true);
        for second in 0..300 {
            // The costs of a step show only when its batch varies.
            script.demand = Some(demand * (1.0 + 0.05 * (f64::from(second) / 3.0).sin()));
            script.tick();
            script.finish_starting();
        }
        script.demand = Some(demand);
        script
    }

    pub(crate) fn add(&mut self, state: ReplicaState) {
        self.created += 1;
        self.replicas.push(Replica { id: format!("pod-{}", self.created), state });
    }

    pub(crate) fn size(&self) -> u32 {
        self.replicas.len() as u32
    }

    pub(crate) fn hold(&mut self, tokens: f64) {
        let requests_waiting = (tokens / 100.0).ceil();
        self.held =
            HeldLoad { decode_tokens_in_queue: tokens, requests_waiting, ..HeldLoad::default() };
    }

    pub(crate) fn reading(&mut self, index: usize) -> &mut Reading {
        match &mut self.replicas[index].state {
            ReplicaState::Ready(Some(sample)) => &mut sample.reading,
            other => panic!("replica {index} is {other:?}"),
        }
    }

    pub(crate) fn finish_starting(&mut self) {
        for replica in &mut self.replicas {
            if matches!(replica.state, ReplicaState::Starting { age } if age >= seconds(5)) {
                replica.state = fresh();
            }
        }
    }

    /// Lets a second pass, asks the autoscaler, and obeys it.
    pub(crate) fn tick(&mut self) -> Decision {
        self.tick_seeing(|_| ())
    }

    /// The same, but that the autoscaler sees the replicas as `distort` leaves them.
    pub(crate) fn tick_seeing(&mut self, distort: impl FnOnce(&mut [Replica])) -> Decision {
        self.second += 1;
        if let Some(demand) = self.demand {
            let tokens = 500.0 * (demand / f64::from(self.ready())).min(1.0);
            self.streams = 0.02 * tokens / (1.0 - 0.001 * tokens);
        }
        for index in 0..self.replicas.len() {
            match &mut self.replicas[index].state {
                ReplicaState::Starting { age } | ReplicaState::Unschedulable { age } => {
                    *age += seconds(1)
                }
                ReplicaState::Ready(Some(_)) => self.serve(index),
                _ => {}
            }
        }
        let mut replicas = self.replicas.clone();
        distort(&mut replicas);
        let seen = Observation {
            now: seconds(self.second),
            desired: self.size(),
            replicas: &replicas,
            held: HeldLoad {
                counters: self.held.counters.or(self.has_gateway.then(Default::default)),
                ..self.held
            },
            gateway_unknown: self.gateway_unknown,
        };
        let decision = self.scaler.decide(&self.settings, &seen);
        if !self.obeys {
            return decision;
        }
        while self.size() < decision.replicas {
            self.add(ReplicaState::Starting { age: Duration::ZERO });
        }
        while self.size() > decision.replicas {
            let victim = removal_order(&self.replicas)[0].id.clone();
            self.replicas.retain(|replica| replica.id != victim);
        }
        decision
    }

    /// The size after each of so many seconds.
    pub(crate) fn run(&mut self, seconds: u32) -> Vec<u32> {
        (0..seconds).map(|_| self.tick().replicas).collect()
    }

    /// The same, but that new pods become ready after their cold start.
    pub(crate) fn run_with_starts(&mut self, seconds: u32) -> Vec<u32> {
        let step = |_| {
            let size = self.tick().replicas;
            self.finish_starting();
            size
        };
        (0..seconds).map(step).collect()
    }

    pub(crate) fn ready(&self) -> u32 {
        self.replicas.iter().filter(|r| matches!(r.state, ReplicaState::Ready(_))).count() as u32
    }

    fn serve(&mut self, index: usize) {
        let (streams, cost_counters) = (self.streams, self.cost_counters);
        let (answer_tokens, stagger) = (self.answer_tokens, (index as f64 * 0.618).fract());
        let busy = streams.min(1.0);
        let steps = busy / (self.slowdown * (0.02 + 0.001 * streams));
        let states_its_limit = cost_counters || self.demand.is_some();
        let reading = self.reading(index);
        reading.requests_running = streams;
        reading.max_sequences = states_its_limit.then_some(FULL);
        reading.served.generated_tokens += steps * streams;
        reading.served.requests_finished =
            answer_tokens.map(|each| (reading.served.generated_tokens / each + stagger).floor());
        if cost_counters {
            let cost = reading.cost.get_or_insert(CostCounters::default());
            cost.steps += steps;
            cost.busy_seconds += busy;
        }
    }
}
