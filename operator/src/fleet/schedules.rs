//! The minimum that a Model's schedules ask for now.

use std::time::Duration;

use weir_crds::{Autoscaling, Model};
use weir_policy::{Schedule, scheduled_replicas};

use crate::clock::Moment;

/// For our own write, the Deployment's controller, and a start a little slower than any so far.
const SLACK: Duration = Duration::from_secs(10);
const SLACK_SHARE: f64 = 0.1;
/// A pod that waited days for a node must not keep every window open.
const LONGEST_LEAD: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Schedules {
    /// That of the spec which they were read from.
    generation: Option<i64>,
    valid: Vec<Schedule>,
    /// A sentence for each schedule that does not do what it says.
    faults: Vec<String>,
    /// The uptime that we have looked ahead to. It does not go back while a schedule is in force:
    /// a pod that starts quickly shortens the lead, and must not undo the schedule that started it.
    horizon: Duration,
    pub(super) minimum: u32,
}

impl Schedules {
    pub(super) fn observe(&mut self, model: &Model, cold_start: Duration, now: Moment) {
        let Some(spec) = &model.spec.autoscaling else { return *self = Self::default() };
        if self.generation != model.metadata.generation {
            self.generation = model.metadata.generation;
            self.read(spec);
        }
        let lead = cold_start.min(LONGEST_LEAD).mul_f64(1.0 + SLACK_SHARE) + SLACK;
        let kept = if self.minimum > 0 { self.horizon } else { Duration::ZERO };
        self.horizon = kept.max(now.uptime + lead);
        self.minimum = scheduled_replicas(&self.valid, now.wall, self.horizon - now.uptime);
    }

    pub(super) fn fault(&self) -> Option<String> {
        (!self.faults.is_empty()).then(|| self.faults.join(" "))
    }

    fn read(&mut self, spec: &Autoscaling) {
        (self.valid, self.faults) = Default::default();
        let max = spec.max_replicas;
        for (index, schedule) in spec.schedules.iter().enumerate() {
            let weir_crds::Schedule { days, start, end, time_zone, min_replicas, .. } = schedule;
            let name = format!("spec.autoscaling.schedules[{index}]");
            let replicas = (*min_replicas).min(max).max(0) as u32;
            match Schedule::new(days, start, end, time_zone.as_deref(), replicas) {
                Ok(valid) => self.valid.push(valid),
                Err(error) => self.faults.push(format!("{name} is ignored: {error}.")),
            }
            if *min_replicas > max {
                self.faults.push(format!(
                    "{name} asks for {min_replicas} replicas, and maxReplicas allows {max}. Raise \
                     the maximum, or lower the schedule's minReplicas."
                ));
            }
        }
    }
}
