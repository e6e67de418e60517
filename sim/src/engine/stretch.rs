//! Steps in a row with the same sequences. Only their contexts grow, so the time they take has
//! a closed form, and a thousand decode steps cost the simulator as much as one.

use crate::profile::Batch;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SteadySteps {
    pub start: f64,
    /// One, if the batch has any prompt tokens.
    pub steps: u64,
    /// Of the first step.
    pub batch: Batch,
    pub first_step_seconds: f64,
    pub growth_seconds: f64,
}

impl SteadySteps {
    pub(crate) fn seconds(&self, steps: u64) -> f64 {
        let steps = steps as f64;
        steps * (self.first_step_seconds + self.growth_seconds * (steps - 1.0) / 2.0)
    }

    pub(super) fn end(&self) -> f64 {
        self.start + self.seconds(self.steps)
    }

    /// The steps that are over by `now`, which is before the stretch ends.
    pub(crate) fn steps_done(&self, now: f64) -> u64 {
        if self.steps <= 1 {
            return 0;
        }
        let elapsed = now - self.start;
        let linear = self.first_step_seconds - self.growth_seconds / 2.0;
        let root = (linear * linear + 2.0 * self.growth_seconds * elapsed).sqrt();
        ((2.0 * elapsed / (linear + root)) as u64).min(self.steps - 1)
    }

    /// The tokens of context that the first `steps` read.
    pub(super) fn context_read(&self, steps: u64) -> u64 {
        steps * self.batch.context + self.batch.sequences * (steps * steps.saturating_sub(1) / 2)
    }
}
