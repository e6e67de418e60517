//! The work of answers that are not finished yet.
//!
//! A long answer is served over a minute or more, so the work served shows a change of traffic
//! that much later. Counting each answer when it begins shows the change at once.

use super::prices::WorkDone;
use crate::tuning::{ANSWER_MEMORY_SECONDS, FEWEST_SAMPLES, IMBALANCE};

#[derive(Clone, Debug, Default)]
pub(super) struct Answers {
    /// Fading sums of work, and of the answers that it made.
    work: f64,
    answers: f64,
    /// In replica-seconds. Unknown without a price.
    owed: Option<f64>,
    running: f64,
}

impl Answers {
    /// The work of one whole answer. It is unknown for an engine that does not count finished
    /// requests.
    pub(super) fn price(&self) -> Option<f64> {
        (self.answers >= FEWEST_SAMPLES).then(|| self.work / self.answers)
    }

    /// `served` is of the last `seconds`, and `recent` of the last minute or so.
    pub(super) fn learn(&mut self, served: &WorkDone, recent: &WorkDone, seconds: f64) {
        let WorkDone { started, finished, decode_work, .. } = *recent;
        if started.min(finished) < 1.0 || served.decode_work == 0.0 && served.finished == 0.0 {
            return;
        }
        // While batches fill or empty, the answers that end are no fair sample.
        let imbalance = (started - finished) / started.max(finished);
        let weight = 1.0 / (1.0 + (imbalance / IMBALANCE).powi(2));
        let kept = (-weight * seconds / ANSWER_MEMORY_SECONDS).exp();
        self.work = self.work * kept + weight * served.decode_work;
        self.answers = self.answers * kept + weight * served.started.midpoint(served.finished);

        // Where recent answers cost half or double, the traffic is of another kind.
        if let Some(price) = self.price() {
            let (least, most) = (decode_work / started.max(finished), decode_work / finished);
            self.work = price.max(least / 2.0).min(most * 2.0) * self.answers;
        }
    }

    /// By how much the work that `running` answers still owe has grown.
    pub(super) fn owe(&mut self, served: &WorkDone, running: f64, seconds: f64) -> f64 {
        let (before, ran) = (self.owed.take(), std::mem::replace(&mut self.running, running));
        let Some(price) = self.price() else { return 0.0 };
        // A running answer owes about a whole one, because the long ones linger.
        let usual = running * price;
        // Answers that ran before there was a price, as after a restart, did not arrive just now.
        let Some(before) = before else {
            self.owed = Some(usual);
            return 0.0;
        };
        // Nor did those of a replica that has come into view, and those of a lost one were real.
        let unexplained = running - ran - (served.started - served.finished);
        let before = before + unexplained * price;
        let counted = before + served.started * price - served.decode_work;
        let correction = (usual - counted) * (seconds / ANSWER_MEMORY_SECONDS).min(1.0);
        let owed = (counted + correction).max(0.0).min(2.0 * usual);
        self.owed = Some(owed);
        // Where answers are few, each would look like a burst.
        (owed - before) * running / (running + FEWEST_SAMPLES)
    }
}
