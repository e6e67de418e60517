//! What `GET /load` answers, on a sidecar and on a gateway.
//!
//! Upgrading Weir restarts no engine, so a new operator reads old sidecars: a field added
//! here must be optional, and none may change its meaning.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::{Add, Mul, Sub};

use serde::{Deserialize, Serialize};

use crate::{Histogram, Outcomes};

/// A sidecar's answer: a validated reading of its engine, or why there is none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    /// Absent when the last scrape failed or was invalid. Unknown is never zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reading: Option<Reading>,
    /// Why there is no reading.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    /// Seconds since the scrape that this answer comes from.
    pub age_seconds: f64,
    /// One sentence for each fault that blanks a panel but leaves scaling alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dashboard_faults: Vec<String>,
    /// The engine's times to first token, if it has such a histogram.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_token_seconds: Option<Histogram>,
}

/// Why a sidecar has no reading.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    pub reason: FaultReason,
    /// A sentence that names the metric or the address at fault.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultReason {
    /// The engine did not answer, as is normal while it loads.
    EngineUnreachable,
    /// The body was not a metrics exposition.
    ScrapeUnreadable,
    /// A metric that scaling needs is missing, renamed, or of the wrong shape.
    ContractBroken,
    /// A reason from a newer sidecar.
    #[serde(other)]
    Other,
}

/// One engine's load at one moment, summed over its data-parallel parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    /// Prompt tokens waiting to be computed, or computed again.
    pub prefill_tokens_in_queue: f64,
    /// Tokens that the waiting requests are expected to generate.
    pub decode_tokens_in_queue: f64,
    /// Tokens computed in the running step.
    pub tokens_in_batch: f64,
    pub requests_running: f64,
    pub requests_waiting: f64,
    /// Tokens that the KV cache holds.
    pub token_capacity: Option<f64>,
    /// The share of the KV cache in use, from 0 to 1.
    pub kv_cache_usage: Option<f64>,
    /// The token budget of one step.
    pub batch_token_budget: Option<f64>,
    /// The most sequences that run at once.
    pub max_sequences: Option<f64>,
    pub model_load_seconds: Option<f64>,
    pub served: TokenCounters,
    /// Exact for Weir's engine. For the others the adapter works them out, as far as it can.
    pub cost: Option<CostCounters>,
    /// The token gauges were derived from request counts and mean lengths.
    #[serde(default)]
    pub estimated: bool,
}

impl Reading {
    pub fn tokens_in_queue(&self) -> f64 {
        self.prefill_tokens_in_queue + self.decode_tokens_in_queue
    }

    pub fn is_idle(&self) -> bool {
        self.requests_running + self.requests_waiting == 0.0
    }

    /// Whoever writes a Model chooses its images, and so what its `/load` says.
    pub fn is_plausible(&self) -> bool {
        let (served, cost) = (self.served, self.cost.unwrap_or_default());
        are_counts([
            self.prefill_tokens_in_queue,
            self.decode_tokens_in_queue,
            self.tokens_in_batch,
            self.requests_running,
            self.requests_waiting,
            served.prompt_tokens,
            served.generated_tokens,
            cost.steps,
            cost.busy_seconds,
            cost.context_tokens,
        ]) && are_counts(
            [
                self.token_capacity,
                self.kv_cache_usage,
                self.batch_token_budget,
                self.max_sequences,
                self.model_load_seconds,
                served.cached_prompt_tokens,
                served.requests_finished,
                served.requests_aborted,
                served.requests_corrupted,
            ]
            .map(Option::unwrap_or_default),
        )
    }
}

/// No count or gauge is anywhere near the limit, and sums of such numbers stay finite.
pub(crate) fn are_counts(numbers: impl IntoIterator<Item = f64>) -> bool {
    numbers.into_iter().all(|number| (0.0..1e18).contains(&number))
}

/// Work done since the engine started. All return to zero when its container restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenCounters {
    /// Prompt tokens computed, which leaves out those found in the prefix cache.
    pub prompt_tokens: f64,
    /// Prompt tokens found in the prefix cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_prompt_tokens: Option<f64>,
    pub generated_tokens: f64,
    pub requests_finished: Option<f64>,
    /// Those of `requests_finished` whose clients left first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests_aborted: Option<f64>,
    pub requests_corrupted: Option<f64>,
}

/// What that work cost, from which the autoscaler learns the price of a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CostCounters {
    pub steps: f64,
    pub busy_seconds: f64,
    /// The context lengths of decoding sequences, summed over steps.
    pub context_tokens: f64,
}

/// A gateway's answer: what it holds, by `namespace/name` of the Model. A Model that is
/// not listed has had no request through this gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayLoad {
    pub models: BTreeMap<String, HeldLoad>,
    /// It counts `outcomes`. One that is too old for that does not say so.
    #[serde(default)]
    pub counts_outcomes: bool,
    /// For each Model, the pods that are out of rotation because they fail while their peers serve.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ejected: BTreeMap<String, Vec<IpAddr>>,
}

/// One Model's requests at one gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldLoad {
    pub prefill_tokens_in_queue: f64,
    pub decode_tokens_in_queue: f64,
    pub requests_waiting: f64,
    /// Requests handed to an engine and not yet ended.
    pub requests_in_flight: f64,
    /// The longest that a request has waited, flex requests aside.
    pub longest_wait_seconds: f64,
    /// Absent from a gateway that is too old to count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counters: Option<GatewayCounters>,
    /// The part of the queue that is of the flex tier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flex: Option<FlexLoad>,
    /// How many of the Model's pods the gateways have ejected. The operator works it out from
    /// [`GatewayLoad::ejected`], and presents those pods as failing.
    #[serde(skip)]
    pub replicas_ejected: u32,
}

/// The requests that wait for room that nobody else wants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FlexLoad {
    pub waiting: RequestTotals,
    pub longest_wait_seconds: f64,
    /// The wait after which the gateway refuses one.
    pub max_wait_seconds: f64,
}

impl FlexLoad {
    fn is_plausible(&self) -> bool {
        self.waiting.is_plausible()
            && are_counts([self.longest_wait_seconds, self.max_wait_seconds])
    }

    fn and(self, other: Self) -> Self {
        Self {
            waiting: self.waiting + other.waiting,
            longest_wait_seconds: self.longest_wait_seconds.max(other.longest_wait_seconds),
            max_wait_seconds: self.max_wait_seconds.min(other.max_wait_seconds),
        }
    }
}

/// One Model's requests since the gateway started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayCounters {
    pub arrived: RequestTotals,
    /// Ended before any answer began: the client gave up, or the gateway or an engine refused.
    pub abandoned: RequestTotals,
    /// Counted only while the Model has an objective.
    #[serde(default)]
    pub outcomes: Outcomes,
    /// The flex tier's part of `arrived`.
    #[serde(default)]
    pub flex_arrived: RequestTotals,
    /// The flex tier's part of `abandoned`.
    #[serde(default)]
    pub flex_abandoned: RequestTotals,
}

impl GatewayCounters {
    /// Every counter of requests and their tokens.
    pub fn totals_mut(&mut self) -> [&mut RequestTotals; 4] {
        [&mut self.arrived, &mut self.abandoned, &mut self.flex_arrived, &mut self.flex_abandoned]
    }

    pub fn totals(mut self) -> [RequestTotals; 4] {
        self.totals_mut().map(|totals| *totals)
    }
}

/// Some requests, and the tokens that were expected of them on arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestTotals {
    pub requests: f64,
    pub prefill_tokens: f64,
    pub decode_tokens: f64,
}

impl RequestTotals {
    /// Joins each total with its counterpart.
    pub fn zip_with(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            requests: join(self.requests, other.requests),
            prefill_tokens: join(self.prefill_tokens, other.prefill_tokens),
            decode_tokens: join(self.decode_tokens, other.decode_tokens),
        }
    }

    /// What these counters have gained; nothing if one has gone back.
    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(self - earlier).filter(|gain| gain.is_plausible())
    }

    fn is_plausible(self) -> bool {
        are_counts([self.requests, self.prefill_tokens, self.decode_tokens])
    }
}

impl Add for RequestTotals {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip_with(other, f64::add)
    }
}

impl Sub for RequestTotals {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip_with(other, f64::sub)
    }
}

impl Mul<f64> for RequestTotals {
    type Output = Self;

    #[inline]
    fn mul(self, factor: f64) -> Self {
        self.zip_with(self, |total, _| total * factor)
    }
}

impl HeldLoad {
    pub fn tokens_in_queue(&self) -> f64 {
        self.prefill_tokens_in_queue + self.decode_tokens_in_queue
    }

    pub fn is_plausible(&self) -> bool {
        let counters = self.counters.unwrap_or_default();
        are_counts([
            self.prefill_tokens_in_queue,
            self.decode_tokens_in_queue,
            self.requests_waiting,
            self.requests_in_flight,
            self.longest_wait_seconds,
        ]) && counters.totals().into_iter().all(RequestTotals::is_plausible)
            && counters.outcomes.is_plausible()
            && self.flex.is_none_or(|flex| flex.is_plausible())
    }
}

/// Totals over gateways. The counters are left out: their sum would jump as gateways come and go.
impl std::iter::Sum for HeldLoad {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), |total, load| Self {
            prefill_tokens_in_queue: total.prefill_tokens_in_queue + load.prefill_tokens_in_queue,
            decode_tokens_in_queue: total.decode_tokens_in_queue + load.decode_tokens_in_queue,
            requests_waiting: total.requests_waiting + load.requests_waiting,
            requests_in_flight: total.requests_in_flight + load.requests_in_flight,
            longest_wait_seconds: total.longest_wait_seconds.max(load.longest_wait_seconds),
            flex: total.flex.into_iter().chain(load.flex).reduce(FlexLoad::and),
            ..total
        })
    }
}
