//! How a fleet's size is decided: `spec.autoscaling`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::{minutes, one};
use crate::{DurationText, Model, Percentage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.minReplicas <= self.maxReplicas",
        "fieldPath": ".maxReplicas",
        "message": "maxReplicas must be at least minReplicas",
    },
    {
        "rule": "!(has(self.maxQueueDelay) && has(self.targetTokensInQueue))",
        "message": "set maxQueueDelay or targetTokensInQueue, not both: each follows from the other",
    },
    {
        "rule": "!has(self.maxQueueDelay) || self.maxQueueDelay.matches('[1-9]')",
        "fieldPath": ".maxQueueDelay",
        "message": "maxQueueDelay must be more than zero",
    },
    {
        "rule": "!has(self.objective) || !(has(self.maxQueueDelay) || has(self.targetTokensInQueue))",
        "fieldPath": ".objective",
        "message": "remove maxQueueDelay and targetTokensInQueue: the queue's target follows from the objective",
    },
]))]
pub struct Autoscaling {
    /// The fewest replicas. With 0 an idle Model gives up its last pod, and a request to the
    /// gateway wakes it.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 10_000))]
    pub min_replicas: i32,

    /// The most replicas.
    #[schemars(range(min = 1, max = 10_000))]
    pub max_replicas: i32,

    /// What requests are promised. Weir measures how they fare, and runs the fewest replicas
    /// that keep the promise. In place of `maxQueueDelay` and `targetTokensInQueue`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<Objective>,

    /// Minimums by the clock. The largest that is in force holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub schedules: Vec<Schedule>,

    /// How long a request may wait in the queue; 2s by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_queue_delay: Option<DurationText>,

    /// Tokens that may wait for each replica, in place of `maxQueueDelay`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub target_tokens_in_queue: Option<i64>,

    /// How long demand must stay low before the fleet shrinks. By default it follows from
    /// the measured cold start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale_down_delay: Option<DurationText>,

    /// With `minReplicas: 0`, how long a Ready fleet sits idle before it goes to zero.
    #[serde(default = "minutes::<15>")]
    pub idle_timeout: DurationText,

    /// How long a pod may stay unschedulable before the Model reports `ScalingLimited`.
    #[serde(default = "minutes::<15>")]
    pub provision_timeout: DurationText,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.timeToFirstToken.matches('[1-9]')",
        "fieldPath": ".timeToFirstToken",
        "message": "timeToFirstToken must be more than zero",
    },
    {
        "rule": "!has(self.timePerOutputToken) || self.timePerOutputToken.matches('[1-9]')",
        "fieldPath": ".timePerOutputToken",
        "message": "timePerOutputToken must be more than zero",
    },
]))]
#[non_exhaustive]
pub struct Objective {
    /// The longest from a request's arrival to its first token, its wait included.
    pub time_to_first_token: DurationText,

    /// The share of requests that must meet the objective.
    #[serde(default = "usual_attainment")]
    pub attainment: Percentage,

    /// The longest that an answer's tokens may take on average. A replica counts as full at the
    /// batch that still meets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_per_output_token: Option<DurationText>,

    /// In the gateway's queue, a request that can no longer be on time steps aside for those that
    /// can, until it has waited this long. Keep it under your clients' timeouts. 0s keeps the
    /// order of arrival.
    #[serde(default = "minutes::<2>")]
    pub max_late_wait: DurationText,
}

impl Objective {
    /// In the terms of the autoscaler and the gateway's queue.
    pub fn get(&self) -> weir_metrics::Objective {
        let mut objective = weir_metrics::Objective::new(self.time_to_first_token.get());
        objective.attainment = self.attainment.share();
        objective.time_per_output_token =
            self.time_per_output_token.as_ref().map(DurationText::get);
        objective.max_late_wait = self.max_late_wait.get();
        objective
    }
}

/// As in "99% with a first token within 5s".
impl std::fmt::Display for Objective {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { attainment, time_to_first_token, .. } = self;
        write!(formatter, "{attainment} with a first token within {time_to_first_token}")?;
        let pace = self.time_per_output_token.as_ref();
        pace.map_or(Ok(()), |each| write!(formatter, " and at most {each} per output token"))
    }
}

impl Model {
    pub fn objective(&self) -> Option<&Objective> {
        self.spec.autoscaling.as_ref()?.objective.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.days) || self.days.all(day, day.matches('(?i)^((mon|fri|sun)(day)?|tue(sday)?|wed(nesday)?|thu(rsday)?|sat(urday)?)$'))",
        "fieldPath": ".days",
        "message": "each day must be one of Mon, Tue, Wed, Thu, Fri, Sat and Sun",
    },
    {
        "rule": "self.start.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')",
        "fieldPath": ".start",
        "message": "start must be a time from 00:00 to 23:59",
    },
    {
        "rule": "self.end.matches('^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$')",
        "fieldPath": ".end",
        "message": "end must be a time from 00:00 to 24:00",
    },
    {
        "rule": "self.start != self.end",
        "fieldPath": ".end",
        "message": "end must differ from start; for a whole day, use 00:00 and 24:00",
    },
]))]
#[non_exhaustive]
pub struct Schedule {
    /// The days on which the window starts, such as Mon; every day by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7), inner(length(max = 16)))]
    pub days: Vec<String>,

    /// When the replicas must be Ready, such as "09:00". They are started one cold start earlier.
    #[schemars(length(max = 8))]
    pub start: String,

    /// When the minimum ends, such as "17:00" or "24:00". One before `start` is on the next day.
    #[schemars(length(max = 8))]
    pub end: String,

    /// An IANA name such as Europe/Berlin; UTC by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,

    /// The fewest replicas within the window. `maxReplicas` still holds.
    #[schemars(range(min = 0, max = 10_000))]
    pub min_replicas: i32,
}

fn usual_attainment() -> Percentage {
    Percentage::whole(99)
}
