//! The work of answers that are not finished yet.
//!
//! A long answer is served over a minute or more, so the work served shows a change of traffic
//! that much later. Counting each answer when it begins shows the change at once.

use super::prices::Served;

/// An answer's price is averaged over this long, while as many begin as end.
const PRICE_MEMORY_SECONDS: f64 = 300.0;
/// Fewer answers than this give no price. So few are served as smoothly as they can be counted.
const FEWEST_ANSWERS: f64 = 30.0;
/// The latest price is of this share of the running answers, or of twice the fewest, and of this
/// many seconds at most.
const LATEST_SHARE: f64 = 0.7;
const LATEST_SECONDS: f64 = 45.0;
/// The gap between the two counts at which an interval has half its weight.
const IMBALANCE: f64 = 0.04;
/// Where answers have become this much cheaper or dearer, the traffic is of another kind. Cheaper
/// takes more proof, since short answers finish first.
const CHEAPER: f64 = 2.2;
const DEARER: f64 = 1.3;
/// What running answers still owe, as shares of their whole price: the least, the usual, and the
/// most. It can be above 1 because the long ones linger.
const OWED_SHARES: (f64, f64, f64) = (0.1, 0.9, 2.0);
/// A wrong price is made good over this long.
const CORRECTION_SECONDS: f64 = 200.0;
/// With this many answers running, half of what they owe counts.
const FEW_RUNNING: f64 = 10.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Answers {
    usual: Mean,
    /// Over about the last turnover of the fleet's batches.
    latest: Mean,
    /// In replica-seconds. Unknown without a price.
    owed: Option<f64>,
    running: f64,
}

/// Fading sums of work, and of the answers that it made.
#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    work: f64,
    answers: f64,
}

impl Mean {
    fn add(&mut self, fading: f64, work: f64, answers: f64) {
        let kept = (-fading).exp();
        *self = Self { work: self.work * kept + work, answers: self.answers * kept + answers };
    }

    fn price(self) -> Option<f64> {
        (self.answers >= FEWEST_ANSWERS).then(|| self.work / self.answers)
    }
}

impl Answers {
    /// The work of one whole answer. It is unknown for an engine that does not count finished
    /// requests.
    pub(super) fn price(&self) -> Option<f64> {
        self.usual.price()
    }

    /// `served` is of the last `seconds`, and `recent` of the last minute or so.
    pub(super) fn learn(&mut self, served: &Served, recent: &Served, running: f64, seconds: f64) {
        let Served { started, finished, .. } = *recent;
        if started.min(finished) < 1.0 || served.decode_work == 0.0 && served.finished == 0.0 {
            return;
        }
        // While batches fill or empty, the answers that end are no fair sample.
        let imbalance = (started - finished) / started.max(finished);
        let weight = 1.0 / (1.0 + (imbalance / IMBALANCE).powi(2));
        let answers = served.started.midpoint(served.finished);
        let fading = seconds / PRICE_MEMORY_SECONDS;
        self.usual.add(weight * fading, weight * served.decode_work, weight * answers);

        let turnover = served.finished / (LATEST_SHARE * running).max(2.0 * FEWEST_ANSWERS);
        self.latest.add(seconds / LATEST_SECONDS + turnover, served.decode_work, served.finished);
        if let Some(usual) = self.price() {
            let latest = self.latest.price().unwrap_or(f64::INFINITY);
            let least = recent.decode_work / started.max(finished) / DEARER;
            self.usual.work = usual.max(least).min(CHEAPER * latest) * self.usual.answers;
        }
    }

    /// By how much the work that `running` answers still owe has grown.
    pub(super) fn owe(&mut self, served: &Served, running: f64, seconds: f64) -> f64 {
        let (before, ran) = (self.owed.take(), std::mem::replace(&mut self.running, running));
        let Some(price) = self.price() else { return 0.0 };
        let ((least, usual, most), whole) = (OWED_SHARES, running * price);
        // Answers that ran before there was a price, as after a restart, did not arrive just now.
        let Some(before) = before else {
            self.owed = Some(usual * whole);
            return 0.0;
        };
        // Nor did those of a replica that has come into view, and those of a lost one were real.
        let unexplained = running - ran - (served.started - served.finished);
        let before = before + unexplained * usual * price;
        let counted = before + served.started * price - served.decode_work;
        let correction = (usual * whole - counted) * (seconds / CORRECTION_SECONDS).min(1.0);
        let owed = (counted + correction).max(least * whole).min(most * whole);
        self.owed = Some(owed);
        // Where answers are few, each would look like a burst.
        (owed - before) * running / (running + FEW_RUNNING)
    }
}
