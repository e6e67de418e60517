//! The decision: grow at once, shrink late, and never on what is not known.

use std::time::Duration;

use crate::abandonment::Abandonment;
use crate::attainment::AttainmentRecord;
use crate::cold_start::ColdStarts;
use crate::limit::Limits;
use crate::meter::Meter;
use crate::pace::Pace;
use crate::plan::{Conditions, Plan, Planner};
use crate::queue::Queue;
use crate::reason::Cause;
use crate::surge::{Need, Scene, Surge};
use crate::{
    Attainment, Decision, Learned, Objective, Observation, Outcomes, ReplicaState, Settings,
};

/// Observations that come closer together than this are decided on, but not measured.
const SHORTEST_TICK_SECONDS: f64 = 0.2;
/// The share of its target above which a queue forbids shrinking.
const BACKLOG_PRESSURE: f64 = 0.25;

/// The law's memory of one Model: a few kilobytes, and one reading for each replica.
#[derive(Clone, Debug, Default)]
pub struct Scaler {
    cold_starts: ColdStarts,
    meter: Meter,
    demand: Option<f64>,
    planner: Planner,
    abandonment: Abandonment,
    plan: Plan,
    surge: Surge,
    limits: Limits,
    outcomes: Outcomes,
    record: AttainmentRecord,
    clocks: Option<Clocks>,
}

/// When each thing last happened.
#[derive(Clone, Copy, Debug)]
struct Clocks {
    measured: f64,
    queue_empty: f64,
    active: f64,
    pace: Pace,
}

/// What one observation comes to.
struct Findings {
    queue: Queue,
    need: Option<Need>,
    conditions: Conditions,
}

impl Scaler {
    /// Starts from what an earlier scaler learned, or from `Learned::default()`.
    pub fn new(learned: Learned) -> Self {
        let learned = learned.believable();
        let mut scaler = Self { meter: Meter::new(&learned), ..Self::default() };
        learned.cold_start_seconds.into_iter().for_each(|took| scaler.cold_starts.record(took));
        scaler
    }

    /// What is worth keeping in the Model's status. It stays the same while the Model is idle.
    pub fn learned(&self) -> Learned {
        Learned { cold_start_seconds: self.cold_starts.measured(), ..self.meter.learned() }
    }

    /// The work that arrived since the decision before the last, in replicas. It is noisy from one
    /// second to the next, and unknown when no serving replica could be measured.
    pub fn demand(&self) -> Option<f64> {
        self.demand
    }

    /// Call once for each pod that becomes Ready, with the time since its creation.
    pub fn record_cold_start(&mut self, took: Duration) {
        self.cold_starts.record(took.as_secs_f64());
    }

    /// The longest of the recent cold starts: how early a schedule must begin.
    pub fn longest_cold_start(&self) -> Duration {
        Duration::from_secs_f64(self.cold_starts.longest())
    }

    /// Call with the requests that were judged since the last call, before `decide`.
    pub fn record_outcomes(&mut self, outcomes: Outcomes) {
        if outcomes.is_plausible() {
            self.outcomes = self.outcomes + outcomes;
        }
    }

    /// How the requests of about the last six hours have fared. It stays the same while the Model
    /// is idle.
    pub fn attainment(&self, objective: &Objective) -> Attainment {
        self.record.against(objective)
    }

    /// Drops the prices and the cold start, for a fleet whose replicas are now of another kind.
    pub fn forget_replica_type(&mut self) {
        (self.meter, self.abandonment) = Default::default();
        self.cold_starts = ColdStarts::default();
    }

    pub fn decide(&mut self, settings: &Settings, seen: &Observation) -> Decision {
        let seen = &seen.believable();
        let (now, desired) = (seen.now.as_secs_f64(), seen.desired);
        let first =
            Clocks { measured: now - 1.0, queue_empty: now, active: now, pace: Pace::new(now) };
        let mut clocks = self.clocks.unwrap_or(first);
        let found = self.observe(settings, seen, &mut clocks);

        self.record.add(std::mem::take(&mut self.outcomes), desired >= settings.max_replicas, 1.0);
        let idle_seconds = now - clocks.active;
        let timed_out =
            settings.min_replicas == 0 && idle_seconds > settings.idle_timeout.as_secs_f64();
        let (wanted, size, cause) = match timed_out || desired == 0 && !seen.has_waiting() {
            true => (0, 0, Cause::Idle { seconds: idle_seconds }),
            false => self.size(desired, &found, &clocks.pace),
        };
        let replicas = size
            .max(settings.min_replicas.max(settings.scheduled_replicas))
            .min(settings.max_replicas);
        if replicas != desired {
            clocks.pace.record_change(now, replicas > desired, &self.planner.forecast);
        }
        self.clocks = Some(clocks);

        let Findings { queue, conditions, .. } = found;
        let reason = || cause.explain(size, desired, replicas, &queue, conditions.cold_start);
        Decision {
            replicas,
            reason: (replicas != desired).then(reason),
            limit: self.limits.find(settings, seen, wanted, conditions.hold_seconds()),
            wanted,
            target_tokens_in_queue: queue.target_tokens,
            longest_wait: Duration::try_from_secs_f64(queue.wait_seconds).unwrap_or(Duration::MAX),
        }
    }

    /// Brings every estimate up to date.
    fn observe(
        &mut self,
        settings: &Settings,
        seen: &Observation,
        clocks: &mut Clocks,
    ) -> Findings {
        let (now, cold_start) = (seen.now.as_secs_f64(), self.cold_starts.seconds());
        let seconds =
            Some(now - clocks.measured).filter(|&seconds| seconds >= SHORTEST_TICK_SECONDS);
        let measure = seconds.map(|seconds| self.meter.measure(seen, seconds, cold_start));
        let demand = measure.zip(seconds).and_then(|(it, seconds)| Some(it.arrived? / seconds));
        self.demand = demand;
        if !seen.has_waiting() {
            clocks.queue_empty = now;
        }
        let queue = Queue::new(seen, settings.target, &self.meter, now - clocks.queue_empty);
        if let Some(measure) = measure
            && let Some(planner) =
                self.abandonment.observe(&self.planner, &measure, queue.pressure > 1.0, now)
        {
            (self.planner, self.surge) = (planner, Surge::default());
        }
        if let Some((demand, seconds)) = demand.zip(seconds) {
            self.planner.forecast.observe(demand, seconds);
        }

        let (target, forecast) = (settings.target, &mut self.planner.forecast);
        if let Some(seconds) = seconds {
            clocks.measured = now;
            let scene = Scene { seen, queue: &queue, forecast, target, cold_start };
            if let Some(leap) = self.surge.observe(&scene, demand, seconds) {
                forecast.restart(leap);
            }
        }
        let scene = Scene { seen, queue: &queue, forecast, target, cold_start };
        let need = self.surge.need(&scene);
        let conditions = Conditions {
            now,
            cold_start,
            allowed_wait: queue.target_seconds.unwrap_or(0.0),
            scale_down_delay: settings.scale_down_delay.map(|delay| delay.as_secs_f64()),
            trust: self.surge.trust(&scene),
        };
        if let Some(seconds) = demand.and(seconds) {
            self.plan = self.planner.plan(seconds, &conditions);
        }

        if seen.is_incomplete() || need.is_some() {
            clocks.pace.keep_size(now);
        }
        if measure.is_some_and(|measure| measure.served) || may_be_in_use(settings, seen) {
            clocks.active = now;
        }
        Findings { queue, need, conditions }
    }

    /// For a Model that is awake, and before its limits: the size that demand calls for, and
    /// the size to take now.
    fn size(&self, desired: u32, found: &Findings, pace: &Pace) -> (u32, u32, Cause) {
        let Findings { queue, need, conditions } = found;
        let (demand, cause) = match *need {
            Some(need) if need.size > self.plan.size => (need.size, Cause::Backlog(need)),
            _ => (self.plan.size, Cause::Plan(self.plan)),
        };
        let wanted = (demand.ceil() as u32).max(1);
        if desired == 0 {
            return (wanted, wanted, if wanted == 1 { Cause::Wake } else { cause });
        }
        // A settled fleet gives up a quarter of its margin before it changes again.
        let urgent = match cause {
            Cause::Plan(plan) if pace.is_settled(conditions.now, &self.planner.forecast) => {
                plan.size - (plan.size - plan.forecast) / 4.0
            }
            _ => demand,
        };
        let grows = urgent > f64::from(desired) * need.map_or(1.0, |need| need.dead_band)
            && pace.may_grow(conditions.now, *need, conditions.cold_start);
        let shrinks = queue.pressure < BACKLOG_PRESSURE
            && pace.may_shrink(conditions, &self.planner.forecast);
        let size = match (grows, shrinks) {
            (true, _) => wanted,
            (_, true) => (self.plan.floor.ceil() as u32).clamp(1, desired),
            _ => desired,
        };
        (wanted, size, cause)
    }
}

/// A pod that is loading has not begun to be idle.
fn may_be_in_use(settings: &Settings, seen: &Observation) -> bool {
    let loading = |state: &ReplicaState| matches!(state, ReplicaState::Starting { age } if *age < settings.provision_timeout);
    seen.has_requests() || seen.is_incomplete() || seen.count(loading) > 0
}
