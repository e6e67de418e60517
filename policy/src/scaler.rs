//! The decision: grow at once, shrink late, and never on what is not known.

use std::time::Duration;

use crate::abandonment::Abandonment;
use crate::backlog::{self, Backlog};
use crate::cold_start::ColdStarts;
use crate::flex::FlexDemand;
use crate::limit::Limits;
use crate::meter::Meter;
use crate::objective_tracker::{FleetState, ObjectiveTracker};
use crate::planner::{Plan, Planner, short_hold_seconds};
use crate::queue::Queue;
use crate::reason::Cause;
use crate::shadow::Traffic;
use crate::tuning::SAME_MOMENT_SECONDS;
use crate::{
    Attainment, Decision, History, Learned, Objective, Observation, Outcomes, ReplicaState,
    Settings, sizing,
};

/// The autoscaler's memory of one Model: a few kilobytes, and one reading for each replica.
#[derive(Clone, Debug, Default)]
pub struct Scaler {
    cold_starts: ColdStarts,
    meter: Meter,
    demand: Option<f64>,
    flex: FlexDemand,
    planner: Planner,
    abandonment: Abandonment,
    objective_tracker: ObjectiveTracker,
    plan: Plan,
    backlog: Option<Backlog>,
    limits: Limits,
    /// As it was when a token was last served.
    history: Option<History>,
    last: Option<LastEvents>,
}

/// When each thing last happened, and the last decision.
#[derive(Clone, Copy, Debug)]
struct LastEvents {
    measured: f64,
    queue_empty: f64,
    over_target: f64,
    active: f64,
    /// The fleet may have needed all of its replicas.
    needed: f64,
    replicas: u32,
}

impl Scaler {
    /// Starts from what an earlier scaler learned, or from `Learned::default()`.
    pub fn new(learned: Learned) -> Self {
        let learned = learned.believable();
        let History { record, feedback, attainment } = learned.history.unwrap_or_default();
        let mut scaler = Self {
            meter: Meter::new(&learned),
            planner: Planner::new(record),
            objective_tracker: ObjectiveTracker::new(feedback, attainment),
            history: learned.history,
            ..Self::default()
        };
        learned.cold_start_seconds.into_iter().for_each(|took| scaler.cold_starts.record(took));
        scaler
    }

    /// What is worth keeping in the Model's status. It stays the same while the Model is idle.
    pub fn learned(&self) -> Learned {
        let (cold_start_seconds, history) = (self.cold_starts.measured(), self.history);
        Learned { cold_start_seconds, history, ..self.meter.learned() }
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
        self.objective_tracker.record(outcomes);
    }

    /// How the requests of about the last six hours have fared. It stays the same while the Model
    /// is idle.
    pub fn attainment(&self, objective: &Objective) -> Attainment {
        self.objective_tracker.attainment.against(objective)
    }

    /// Drops the prices and the cold start, for a fleet whose replicas are now of another kind.
    pub fn forget_replica_type(&mut self) {
        (self.meter, self.abandonment) = Default::default();
        self.cold_starts = ColdStarts::default();
    }

    pub fn decide(&mut self, settings: &Settings, seen: &Observation) -> Decision {
        let seen = &seen.believable();
        let (now, desired) = (seen.now.as_secs_f64(), seen.desired);
        // A scaler that has just started does not know that the fleet is too large.
        let mut last = self.last.unwrap_or(LastEvents {
            measured: now - 1.0,
            queue_empty: now,
            over_target: f64::NEG_INFINITY,
            active: now,
            needed: now,
            replicas: desired,
        });
        let queue = self.observe(settings, seen, &mut last);

        let cold_start = self.cold_starts.seconds();
        let hold = settings.delay_or(short_hold_seconds(cold_start));
        let idle_seconds = now - last.active;
        let timed_out =
            settings.idle_limit().is_some_and(|limit| idle_seconds > limit.as_secs_f64());
        if timed_out {
            self.planner.forget_peaks();
            self.flex = FlexDemand::default();
        }
        let mut stand_ins = 0;
        let (wanted, size, cause) = if timed_out || desired == 0 && !seen.has_waiting() {
            (0, 0, Cause::Idle { seconds: idle_seconds })
        } else {
            let (working, cause) = self.wanted(settings, seen, &queue);
            // Their stand-ins may fail too, so they never more than double the fleet.
            stand_ins = seen.held.replicas_ejected.min(working);
            let wanted = working.saturating_add(stand_ins);
            let may_shrink = !queue.is_substantial()
                && now - last.needed > hold
                && now - last.over_target
                    > settings.delay_or(sizing::hold_after_backlog(cold_start));
            (wanted, if may_shrink { wanted } else { wanted.max(desired) }, cause)
        };
        let replicas = size.max(settings.fewest_replicas()).min(settings.max_replicas);
        self.last = Some(LastEvents { replicas, ..last });

        let reason = || cause.explain(size, stand_ins, desired, replicas, &queue, settings);
        Decision {
            replicas,
            reason: (replicas != desired).then(reason),
            limit: self.limits.find(settings, seen, wanted, hold),
            wanted,
            target_tokens_in_queue: queue.target_tokens,
            longest_wait: Duration::try_from_secs_f64(queue.wait_seconds).unwrap_or(Duration::MAX),
        }
    }

    /// Brings every estimate up to date.
    fn observe(&mut self, settings: &Settings, seen: &Observation, last: &mut LastEvents) -> Queue {
        let (now, cold_start) = (seen.now.as_secs_f64(), self.cold_starts.seconds());
        self.meter.set_time_per_output_token(settings.time_per_output_token());
        // Observations that come close together are decided on, but not measured.
        let seconds = now - last.measured;
        let measure =
            (seconds >= SAME_MOMENT_SECONDS).then(|| self.meter.measure(seen, seconds, cold_start));
        self.demand = measure.and_then(|it| Some((it.arrived? + it.flex_arrived) / seconds));

        // Flex requests that wait are no part of the backlog.
        if !seen.has_waiting() || self.meter.backlog(seen) == Default::default() {
            last.queue_empty = now;
        }
        let queue = Queue::new(seen, settings, &self.meter, now - last.queue_empty);
        let over_target = queue.pressure > 1.0;
        self.backlog = over_target.then(|| self.backlog.unwrap_or_else(|| Backlog::begin(seen)));
        if over_target {
            last.over_target = now;
        }
        if seen.is_incomplete() {
            last.needed = now;
        }
        let served = measure.is_some_and(|measure| measure.served);
        if served || may_be_in_use(settings, seen) {
            last.active = now;
        }
        let Some(measure) = measure else { return queue };
        last.measured = now;

        if let Some(before) = self.abandonment.observe(&self.planner, &measure, over_target, now) {
            self.planner = before;
        }
        if let Some(mut arrived) = measure.arrived.map(|work| work / seconds) {
            if !queue.is_substantial() {
                arrived = arrived.min(self.planner.demand.most_without_a_queue(queue.ready));
            }
            self.planner.demand.observe(arrived, seconds, queue.ready, cold_start);
            let flex = seen.held.flex.and_then(|load| {
                let demands = [measure.flex_arrived / seconds, arrived];
                self.flex.observe(&load, demands, seconds, queue.ready);
                let work = self.meter.flex_backlog(seen);
                self.flex.need(&load, work, self.planner.demand.level, cold_start)
            });
            let has_gateway = seen.held.counters.is_some();
            let objective = settings.objective.filter(|_| has_gateway);
            let goal = self.objective_tracker.goal(settings);
            let traffic = Traffic {
                now,
                seconds,
                arrived,
                rate: self.planner.demand.rate,
                cold_start,
                catch_up: goal.catch_up,
                target_wait: queue.target_seconds.unwrap_or(seconds),
                max_late_wait: objective.map_or(0.0, |it| it.max_late_wait.as_secs_f64()),
                has_gateway,
                flex,
            };
            self.plan = self.planner.plan(&traffic, &goal);
        }
        let evidence = FleetState {
            now,
            seconds,
            demand: self.planner.demand.rate,
            over_target,
            modelled_late_share: self.plan.late_share,
            is_obeyed: seen.desired == last.replicas,
            at_maximum: seen.desired >= settings.max_replicas,
            at_minimum: self.plan.replicas() < settings.fewest_replicas().max(1).into(),
            has_stuck_pods: backlog::has_stuck_pods(seen, cold_start),
            is_pace_reachable: self.meter.is_pace_reachable(),
        };
        self.objective_tracker.observe(settings.objective.as_ref(), &evidence);
        if served {
            let ObjectiveTracker { feedback, attainment, .. } = self.objective_tracker;
            self.history = Some(History { record: self.planner.record, feedback, attainment });
        }
        queue
    }

    /// For a Model that is awake: the larger of the plan and what a backlog needs.
    fn wanted(&self, settings: &Settings, seen: &Observation, queue: &Queue) -> (u32, Cause) {
        let (rate, cold_start) = (self.planner.demand.rate, self.cold_starts.seconds());
        let planned = self.plan.size(seen.desired.saturating_sub(seen.held.replicas_ejected));
        let catch_up = self.objective_tracker.goal(settings).catch_up;
        match self.backlog.map(|backlog| backlog.need(seen, queue, rate, cold_start, catch_up)) {
            Some(need) if need.replicas > planned => {
                (need.replicas, Cause::Backlog { need, cold_start })
            }
            _ if seen.desired == 0 && planned == 1 => (1, Cause::Wake),
            _ => (planned, Cause::Plan(self.plan)),
        }
    }
}

/// A pod that is loading has not begun to be idle.
fn may_be_in_use(settings: &Settings, seen: &Observation) -> bool {
    let loading = |state: &ReplicaState| matches!(state, ReplicaState::Starting { age } if *age < settings.provision_timeout);
    seen.has_requests() || seen.is_incomplete() || seen.count(loading) > 0
}
