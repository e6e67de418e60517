//! A Model's pods, and the gateway in front of them.

use std::collections::VecDeque;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use weir_metrics::{HeldLoad, Reading};
use weir_policy::{Replica, ReplicaState, Sample, removal_order};

use crate::Scenario;
use crate::engine::{Engine, Job, Listener};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Starting { since: f64 },
    Ready,
    Draining,
}

struct Pod {
    id: String,
    phase: Phase,
    engine: Engine,
}

/// What the gateway knows of a pod. Every request scans these, so they are kept together.
#[derive(Clone, Copy, Default)]
struct Route {
    room: u64,
    tokens_in_flight: u64,
}

/// Sums over the whole fleet, as a PromQL query would give them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gauges {
    pub prefill_tokens_in_queue: f64,
    pub decode_tokens_in_queue: f64,
    pub requests: f64,
    pub prompt_tokens_served: f64,
    pub output_tokens_served: f64,
}

pub(crate) struct Fleet<'a> {
    scenario: &'a Scenario,
    pods: Vec<Pod>,
    /// When each pod next needs attention.
    alarms: Vec<f64>,
    routes: Vec<Route>,
    held: VecDeque<Job>,
    held_prompt: u64,
    held_output: u64,
    /// Prompt and output tokens served by pods that are gone.
    retired: (f64, f64),
    created: u64,
    started: u64,
    service: SmallRng,
}

impl<'a> Fleet<'a> {
    pub(crate) fn new(scenario: &'a Scenario, ready: u32) -> Self {
        let mut fleet = Self {
            scenario,
            pods: Vec::new(),
            alarms: Vec::new(),
            routes: Vec::new(),
            held: VecDeque::new(),
            held_prompt: 0,
            held_output: 0,
            retired: (0.0, 0.0),
            created: 0,
            started: 0,
            service: SmallRng::seed_from_u64(0),
        };
        (0..ready).for_each(|_| fleet.create(-scenario.cold_start.as_secs_f64()));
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

    /// Pods that have ever become ready.
    pub(crate) fn started(&self) -> u64 {
        self.started
    }

    pub(crate) fn arrive(&mut self, job: Job) {
        self.held_prompt += u64::from(job.request.prompt_tokens);
        self.held_output += u64::from(job.expected_output);
        self.held.push_back(job);
        if self.held.len() == 1 {
            self.release(job.request.arrival);
        }
    }

    /// Runs the engines until `time`.
    pub(crate) fn advance(&mut self, time: f64, listener: &mut impl Listener) {
        // While the gateway holds requests, the order in which engines find room matters.
        while !self.held.is_empty() {
            let (mut index, mut now) = (0, f64::INFINITY);
            for (candidate, &alarm) in self.alarms.iter().enumerate() {
                if alarm < now {
                    (index, now) = (candidate, alarm);
                }
            }
            if now > time {
                return;
            }
            self.attend(index, now, listener);
        }
        for index in (0..self.alarms.len()).rev() {
            while let Some(&now) = self.alarms.get(index).filter(|&&alarm| alarm <= time) {
                self.attend(index, now, listener);
            }
        }
    }

    fn attend(&mut self, index: usize, now: f64, listener: &mut impl Listener) {
        let pod = &mut self.pods[index];
        if let Phase::Starting { .. } = pod.phase {
            pod.phase = Phase::Ready;
            self.started += 1;
        }
        pod.engine.complete(now, listener);
        // Released work may join the step that begins now, and that step makes room for more.
        if !self.held.is_empty() {
            self.offer(index, now);
        }
        self.alarms[index] = self.pods[index].engine.begin(now);
        self.offer(index, now);
        if self.pods[index].phase == Phase::Draining && self.pods[index].engine.requests() == 0 {
            self.remove(index, now);
        }
    }

    /// Tells the gateway what room a pod has now.
    fn offer(&mut self, index: usize, now: f64) {
        self.update_route(index);
        let room = self.routes[index].room;
        if self.held.front().is_some_and(|job| job.request.tokens() <= room) {
            self.release(now);
        }
    }

    fn update_route(&mut self, index: usize) {
        let Pod { phase, engine, .. } = &self.pods[index];
        let room = match phase {
            Phase::Ready if self.scenario.gateway => engine.room(),
            Phase::Ready => u64::MAX,
            _ => 0,
        };
        self.routes[index] = Route { room, tokens_in_flight: engine.tokens_in_flight() };
    }

    /// Hands out held requests, in order, until one finds no room.
    fn release(&mut self, now: f64) {
        while let Some(&job) = self.held.front()
            && let Some(index) = self.choose(job.request.tokens())
        {
            self.held.pop_front();
            self.held_prompt -= u64::from(job.request.prompt_tokens);
            self.held_output -= u64::from(job.expected_output);
            self.alarms[index] = self.pods[index].engine.submit(job, now);
            self.update_route(index);
        }
    }

    fn choose(&mut self, tokens: u64) -> Option<usize> {
        if !self.scenario.gateway {
            let open = (0..self.routes.len()).filter(|&index| self.routes[index].room >= tokens);
            return open.choose(&mut self.service);
        }
        // The load and the index in one word make a search without branches.
        let mut least = u64::MAX;
        for (index, route) in self.routes.iter().enumerate() {
            let rank = route.tokens_in_flight << 20 | index as u64;
            least = least.min(if route.room >= tokens { rank } else { u64::MAX });
        }
        (least < u64::MAX).then_some(least as usize % (1 << 20))
    }

    /// Every policy shrinks as Weir does: starting pods go first, then the idlest drain.
    pub(crate) fn resize(&mut self, size: u32, now: f64) {
        let desired = self.desired();
        (desired..size).for_each(|_| self.create(now));
        if size >= desired {
            return;
        }
        let mut replicas = Vec::new();
        self.describe(now, |reading| reading, &mut replicas);
        for victim in removal_order(&replicas).iter().take((desired - size) as usize) {
            let Some(index) = self.pods.iter().position(|pod| pod.id == victim.id) else {
                continue;
            };
            self.pods[index].phase = Phase::Draining;
            self.update_route(index);
            if self.pods[index].engine.requests() == 0 {
                self.remove(index, now);
            }
        }
    }

    fn create(&mut self, now: f64) {
        self.created += 1;
        self.pods.push(Pod {
            id: self.created.to_string(),
            phase: Phase::Starting { since: now },
            engine: Engine::new(self.scenario.profile),
        });
        self.alarms.push(now + self.scenario.cold_start.as_secs_f64());
        self.routes.push(Route::default());
    }

    fn remove(&mut self, index: usize, now: f64) {
        let served = self.pods.remove(index).engine.reading(now).served;
        self.retired.0 += served.prompt_tokens;
        self.retired.1 += served.generated_tokens;
        self.alarms.remove(index);
        self.routes.remove(index);
    }

    /// The pods as the operator sees them, written over `replicas` to reuse its strings.
    pub(crate) fn describe(
        &self,
        now: f64,
        exported: impl Fn(Reading) -> Reading,
        replicas: &mut Vec<Replica>,
    ) {
        replicas
            .resize(self.pods.len(), Replica { id: String::new(), state: ReplicaState::Failing });
        for (pod, replica) in self.pods.iter().zip(replicas) {
            let sample =
                || Sample { reading: exported(pod.engine.reading(now)), age: Duration::ZERO };
            replica.id.clone_from(&pod.id);
            replica.state = match pod.phase {
                Phase::Starting { since } => {
                    ReplicaState::Starting { age: Duration::from_secs_f64(now - since) }
                }
                Phase::Ready => ReplicaState::Ready(Some(sample())),
                Phase::Draining => ReplicaState::Draining(Some(sample())),
            };
        }
    }

    pub(crate) fn held(&self, now: f64) -> HeldLoad {
        HeldLoad {
            prefill_tokens_in_queue: self.held_prompt as f64,
            decode_tokens_in_queue: self.held_output as f64,
            requests_waiting: self.held.len() as f64,
            requests_in_flight: match self.scenario.gateway {
                true => self.pods.iter().map(|pod| pod.engine.requests() as f64).sum(),
                false => 0.0,
            },
            longest_wait_seconds: self.held.front().map_or(0.0, |job| now - job.request.arrival),
            counters: None,
        }
    }

    pub(crate) fn gauges(&self, now: f64) -> Gauges {
        let mut total = Gauges {
            prefill_tokens_in_queue: self.held_prompt as f64,
            decode_tokens_in_queue: self.held_output as f64,
            requests: self.held.len() as f64,
            prompt_tokens_served: self.retired.0,
            output_tokens_served: self.retired.1,
        };
        for reading in self.pods.iter().map(|pod| pod.engine.reading(now)) {
            total.prefill_tokens_in_queue += reading.prefill_tokens_in_queue;
            total.decode_tokens_in_queue += reading.decode_tokens_in_queue;
            total.requests += reading.requests_running + reading.requests_waiting;
            total.prompt_tokens_served += reading.served.prompt_tokens;
            total.output_tokens_served += reading.served.generated_tokens;
        }
        total
    }
}
