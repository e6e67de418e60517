//! Replicas fitted to published timings. docs/simulate.md has the sources.
//!
//! The times are least-squares fits. The KV cache is derived from the card's memory.

use std::str::FromStr;

use super::Behavior::{self, Dense, MixtureOfExperts};
use super::Profile;

/// Milliseconds a step, microseconds a prompt token and a sequence, and nanoseconds a token of
/// context; then the tokens of the KV cache and of a step.
const fn fitted(times: [f64; 4], kv_cache: u64, batch: u32, behavior: Behavior) -> Profile {
    Profile {
        step_seconds: times[0] * 1e-3,
        prefill_token_seconds: times[1] * 1e-6,
        decode_token_seconds: times[2] * 1e-6,
        context_token_seconds: times[3] * 1e-9,
        kv_cache_tokens: kv_cache,
        max_sequences: 256,
        batch_tokens: batch,
        behavior,
    }
}

const MEASURED: [(&str, Profile); 7] = [
    ("llama-8b-h100", fitted([5.4, 14.0, 12.0, 43.0], 450_000, 8192, Dense)),
    ("llama-8b-a100", fitted([9.6, 49.0, 41.0, 84.0], 450_000, 2048, Dense)),
    ("llama-8b-l40s", fitted([19.3, 52.0, 23.0, 205.0], 190_000, 2048, Dense)),
    ("llama-8b-rtx-pro-6000", fitted([10.6, 32.0, 17.0, 139.0], 560_000, 2048, Dense)),
    ("qwen3-32b-rtx-pro-6000", fitted([42.8, 141.0, 103.0, 480.0], 80_000, 2048, Dense)),
    ("llama-70b-fp8-4xh100", fitted([11.1, 47.0, 51.0, 28.0], 680_000, 8192, Dense)),
    ("gpt-oss-120b-2xh100", fitted([4.7, 24.0, 149.0, 3.0], 2_000_000, 8192, MixtureOfExperts)),
];

#[derive(Debug, thiserror::Error)]
#[error("there is no profile `{0}`; choose from {names}", names = Profile::names().join(", "))]
pub struct UnknownProfile(String);

impl Profile {
    /// The measured replicas, each of which parses as a profile.
    pub fn names() -> Vec<&'static str> {
        MEASURED.iter().map(|(name, _)| *name).collect()
    }
}

impl FromStr for Profile {
    type Err = UnknownProfile;

    fn from_str(text: &str) -> Result<Self, UnknownProfile> {
        let found = MEASURED.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        found.map(|(_, profile)| *profile).ok_or_else(|| UnknownProfile(text.to_owned()))
    }
}
