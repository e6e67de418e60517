//! The minimum that a fleet's schedules ask for now.

use std::time::Duration;

use weir_crds::{Autoscaling, Scalable};
use weir_policy::{Schedule, ScheduledMinimum};

use crate::clock::Moment;

#[derive(Default)]
pub(super) struct Schedules {
    /// That of the spec which they were read from.
    generation: Option<i64>,
    valid: Vec<Schedule>,
    /// A sentence for each schedule that does not do what it says.
    faults: Vec<String>,
    pub(super) minimum: ScheduledMinimum,
}

impl Schedules {
    pub(super) fn observe(&mut self, subject: Scalable, cold_start: Duration, now: Moment) {
        let Some(spec) = subject.autoscaling() else { return *self = Self::default() };
        if self.generation != subject.metadata().generation {
            self.generation = subject.metadata().generation;
            self.read(spec);
        }
        self.minimum.update(&self.valid, now.wall, now.uptime, cold_start);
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
