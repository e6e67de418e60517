//! What a Model promises its requests, and the count of how they fared.

use std::ops::{Add, Mul, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A Model's `spec.autoscaling.objective`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Objective {
    pub time_to_first_token: Duration,
    /// The share of requests that must meet the objective, above 0 and below 1.
    pub attainment: f64,
    /// The longest that an answer's tokens may take on average.
    pub time_per_output_token: Option<Duration>,
    /// How long a late request steps aside for those that can still be on time.
    pub max_late_wait: Duration,
}

impl Objective {
    /// With the defaults of the `Model` resource.
    pub fn new(time_to_first_token: Duration) -> Self {
        Self {
            time_to_first_token,
            attainment: 0.99,
            time_per_output_token: None,
            max_late_wait: Duration::from_mins(2),
        }
    }
}

/// Requests that were judged against an objective. Each is counted once, when it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Outcomes {
    pub requests: f64,
    /// Those whose first token came too late, or never.
    pub late: f64,
    /// Those that began on time, but took too long for each output token.
    pub slow: f64,
    /// Those of `late` that no number of replicas would have saved: the prompt takes too long to
    /// compute, or the Model was at zero.
    pub unavoidable: f64,
}

impl Outcomes {
    pub fn missed(&self) -> f64 {
        self.late + self.slow
    }

    /// What these counters have gained; nothing if one has gone back.
    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(self - earlier).filter(Self::is_plausible)
    }

    pub fn is_plausible(&self) -> bool {
        crate::load::are_counts([self.requests, self.late, self.slow, self.unavoidable])
    }

    fn zip_with(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            requests: join(self.requests, other.requests),
            late: join(self.late, other.late),
            slow: join(self.slow, other.slow),
            unavoidable: join(self.unavoidable, other.unavoidable),
        }
    }
}

impl Add for Outcomes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip_with(other, f64::add)
    }
}

impl Sub for Outcomes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip_with(other, f64::sub)
    }
}

impl Mul<f64> for Outcomes {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        self.zip_with(self, |count, _| count * factor)
    }
}
