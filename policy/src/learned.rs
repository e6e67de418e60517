//! What the autoscaler keeps across restarts of the operator, and while a Model rests at zero.

use serde::{Deserialize, Serialize};

use crate::attainment::AttainmentRecord;
use crate::feedback::Feedback;
use crate::planner::Record;
use crate::tuning::HISTORY_SECONDS;

/// Numbers that change slowly. Each is absent until it has been measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Learned {
    /// The cold start that the autoscaler plans on, from a pod's creation to Ready.
    pub cold_start_seconds: Option<f64>,
    /// The fixed cost of one step of the engine.
    pub step_seconds: Option<f64>,
    /// What one prompt token costs a full replica.
    pub prefill_token_seconds: Option<f64>,
    /// What one generated token costs a full replica, at recent context lengths.
    pub decode_token_seconds: Option<f64>,
    /// The share of a full replica's time that goes to tokens, the rest being steps' fixed cost.
    pub efficiency: Option<f64>,
    /// The share of prompt tokens that have lately been found in the prefix cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached_share: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
}

/// What the traffic has taught: the shadow fleets' records, the price of a miss, and attainment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct History {
    pub(crate) record: Record,
    pub(crate) feedback: Feedback,
    pub(crate) attainment: AttainmentRecord,
}

impl Learned {
    /// Anyone who may write a Model's status can put any number here.
    pub(crate) fn believable(self) -> Self {
        // No step or cold start takes as long.
        let longest = HISTORY_SECONDS;
        let up_to =
            |most: f64, value: Option<f64>| value.filter(|&value| value > 0.0 && value <= most);
        Self {
            cold_start_seconds: up_to(longest, self.cold_start_seconds),
            step_seconds: up_to(longest, self.step_seconds),
            prefill_token_seconds: up_to(longest, self.prefill_token_seconds),
            decode_token_seconds: up_to(longest, self.decode_token_seconds),
            efficiency: up_to(1.0, self.efficiency),
            cached_share: up_to(1.0, self.cached_share),
            history: self.history.filter(|History { record, feedback, attainment }| {
                let numbers = record.numbers().chain(feedback.numbers());
                numbers.chain(attainment.numbers()).all(|it| (0.0..u64::MAX as f64).contains(&it))
            }),
        }
    }
}
