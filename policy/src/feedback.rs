//! The price of a miss, which rises while real misses outrun the objective and falls while they
//! lag it. This makes the objective a promise, whatever the shadow fleets get wrong.

use serde::{Deserialize, Serialize};

use crate::demand::fade;
use crate::tuning::{FIRST_PRICE, MISS_RESERVE, MOST_DEBT, REPAY_SECONDS};

/// How much traffic there was, and how much of it missed, in any one unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Misses {
    pub traffic: f64,
    pub missed: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Feedback {
    /// The logarithm of the price over the first price.
    debt: f64,
    /// The usual traffic of a second, and the time that it is a mean of.
    usual_traffic: f64,
    seconds: f64,
}

impl Feedback {
    /// The replicas that it is worth to serve one replica's demand on time.
    pub(crate) fn price(&self, allowed_misses: f64) -> f64 {
        FIRST_PRICE * self.debt.exp() / allowed_misses
    }

    pub(crate) fn observe(&mut self, misses: Misses, allowed_misses: f64, seconds: f64) {
        self.seconds = (self.seconds + seconds).min(REPAY_SECONDS);
        fade(&mut self.usual_traffic, misses.traffic / seconds, seconds, self.seconds);
        if misses.traffic > 0.0 {
            let aim = (1.0 - MISS_RESERVE) * allowed_misses;
            let excess = (misses.missed / aim - misses.traffic) / self.usual_traffic;
            self.debt = (self.debt + excess / REPAY_SECONDS).clamp(-MOST_DEBT, MOST_DEBT);
        }
    }

    /// Takes back any fall since `before` that has gone under the first price.
    pub(crate) fn earn_no_credit_since(&mut self, before: &Self) {
        self.debt = self.debt.max(before.debt.min(0.0));
    }

    /// None is negative in a believable one.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = f64> {
        [MOST_DEBT - self.debt.abs(), self.usual_traffic, self.seconds].into_iter()
    }
}
