//! The policies that can be compared, and the forms in which each peer is tried.

use std::fmt;
use std::str::FromStr;

use crate::Scenario;
use crate::peers::{Behavior, Fixed, Hpa, Kpa, Signal};
use crate::run::Autoscaler;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Weir,
    /// Weir's autoscaler on replicas of vLLM, whichever engine the scenario names.
    WeirOnVllm,
    Fixed,
    HpaQueue,
    /// HPA on the very gauge that Weir reads, prefill and decode together.
    HpaTokensInQueue,
    HpaRequests,
    HpaRequestsDamped,
    KedaTokenRate,
    Kpa,
    /// llm-d's token-aware recipe for KEDA.
    LlmD,
}

const NAMES: [(Policy, &str); 10] = [
    (Policy::Weir, "weir"),
    (Policy::WeirOnVllm, "weir-on-vllm"),
    (Policy::Fixed, "fixed"),
    (Policy::HpaQueue, "hpa-queue"),
    (Policy::HpaTokensInQueue, "hpa-tokens-in-queue"),
    (Policy::HpaRequests, "hpa-requests"),
    (Policy::HpaRequestsDamped, "hpa-requests-damped"),
    (Policy::KedaTokenRate, "keda-token-rate"),
    (Policy::Kpa, "kpa"),
    (Policy::LlmD, "llm-d"),
];

impl Policy {
    /// What is compared when the user names nothing.
    pub const DEFAULTS: [Self; 7] = [
        Self::Weir,
        Self::Fixed,
        Self::HpaQueue,
        Self::HpaRequests,
        Self::HpaRequestsDamped,
        Self::KedaTokenRate,
        Self::Kpa,
    ];

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Weir | Self::WeirOnVllm)
    }

    /// A peer's forms, the plainest first. Weir has none.
    pub(crate) fn variants(self, scenario: &Scenario) -> Vec<Variant> {
        let given = scenario.settings.scale_down_delay.map(|delay| vec![delay.as_secs()]);
        let default_hold = given.as_ref().map_or(300, |holds| holds[0]);
        let holds = given.unwrap_or(vec![300, 60]).into_iter();
        let plain = |signal| vec![Variant::Hpa(signal, Behavior::Absent, default_hold)];
        let rates =
            [Signal::TokenRate, Signal::SplitTokenRates(8.0), Signal::SplitTokenRates(25.0)];
        match self {
            Self::Weir | Self::WeirOnVllm => Vec::new(),
            Self::Fixed => vec![Variant::Fixed],
            Self::HpaQueue => plain(Signal::PromptTokensWaiting),
            Self::HpaTokensInQueue => plain(Signal::TokensInQueue),
            Self::HpaRequests => plain(Signal::RequestsInFlight),
            Self::HpaRequestsDamped => holds
                .map(|hold| Variant::Hpa(Signal::RequestsInFlight, Behavior::Damped, hold))
                .collect(),
            Self::KedaTokenRate => holds
                .flat_map(|hold| rates.map(|rate| Variant::Hpa(rate, Behavior::DefaultRates, hold)))
                .collect(),
            Self::Kpa => holds.map(Variant::Kpa).collect(),
            Self::LlmD => {
                let prefill_tokens_per_second = 1.0 / scenario.profile.prompt_token_seconds();
                let signal = Signal::CacheAndPrefill { prefill_tokens_per_second };
                holds.map(|hold| Variant::Hpa(signal, Behavior::DefaultRates, hold)).collect()
            }
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(NAMES.iter().find(|(policy, _)| policy == self).map_or("", |(_, name)| name))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no policy `{0}`; choose from {names}", names = NAMES.map(|entry| entry.1).join(", "))]
pub struct UnknownPolicy(String);

impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(text: &str) -> Result<Self, UnknownPolicy> {
        let found = NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found.map(|(policy, _)| *policy).ok_or_else(|| UnknownPolicy(text.to_owned()))
    }
}

/// A peer with everything chosen but its one number: a threshold, or a size. The integer is how
/// many seconds it holds before shrinking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Variant {
    Fixed,
    Hpa(Signal, Behavior, u64),
    Kpa(u64),
}

impl Variant {
    pub(crate) fn build(self, number: f64, scenario: &Scenario) -> Box<dyn Autoscaler> {
        let limits = (scenario.settings.min_replicas.max(1), scenario.settings.max_replicas);
        match self {
            Self::Fixed => Box::new(Fixed(number as u32)),
            Self::Hpa(signal, behavior, hold) => {
                Box::new(Hpa::new(signal, number, behavior, hold, limits))
            }
            Self::Kpa(hold) => Box::new(Kpa::new(number, hold)),
        }
    }

    pub(crate) fn describe(self, number: f64) -> String {
        let (unit, hold) = match self {
            Self::Fixed if number == 1.0 => return "1 replica".to_owned(),
            Self::Fixed => return format!("{number} replicas"),
            Self::Hpa(Signal::PromptTokensWaiting, _, hold) => {
                ("prompt tokens waiting".into(), hold)
            }
            Self::Hpa(Signal::TokensInQueue, _, hold) => ("tokens in queue".into(), hold),
            Self::Hpa(Signal::RequestsInFlight, _, hold) | Self::Kpa(hold) => {
                ("requests".into(), hold)
            }
            Self::Hpa(Signal::CacheAndPrefill { .. }, _, hold) => ("of the KV cache".into(), hold),
            Self::Hpa(Signal::TokenRate, _, hold) => ("tokens/s".into(), hold),
            Self::Hpa(Signal::SplitTokenRates(ratio), _, hold) => {
                (format!("prompt or {:.0} output tokens/s", number / ratio), hold)
            }
        };
        format!("{number} {unit}, hold {hold}s")
    }
}
