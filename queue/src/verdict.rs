//! Judges a request that has ended against the Model's objective.

use std::time::{Duration, Instant};

use weir_metrics::{Objective, Outcomes};

use crate::request::Request;

/// A shorter answer says more about one step's batch than about the pace of tokens.
const FEWEST_TIMED_TOKENS: u64 = 16;
/// A prompt that takes this share of the deadline to compute is late on any busy replica.
const HOPELESS_PREFILL: f64 = 0.75;

/// How a request left the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its answer is complete. The count of tokens is for one choice, where it is known.
    Served { output_tokens: Option<u64> },
    /// Its client went away.
    Cancelled,
    /// The queue was full, or the request had waited as long as it may.
    Refused,
    /// It was invalid, or an engine failed it. Neither says anything of the fleet's size.
    Failed,
}

/// Whether an answer whose tokens after the first `took` so long missed a time per output token.
pub fn is_slow(tokens: u64, took: Duration, time_per_output_token: Duration) -> bool {
    tokens >= FEWEST_TIMED_TOKENS && took.div_f64((tokens - 1) as f64) > time_per_output_token
}

/// `placed`: a replica had the request when it ended. `prefill` is what its prompt should take.
pub(crate) fn judge(
    objective: &Objective,
    request: &Request,
    placed: bool,
    prefill: Duration,
    ending: Ending,
    now: Instant,
) -> Outcomes {
    // The first byte of an answer that is not streamed is its last, so its first token is estimated.
    let first_token = match request.demand.streamed {
        true => request.began,
        false => placed.then(|| (request.last_offered + prefill).min(now)),
    };
    let deadline = objective.time_to_first_token;
    let late = first_token.unwrap_or(now) - request.arrived > deadline;
    let (late, slow) = match (ending, first_token) {
        (Ending::Failed, _) => return Outcomes::default(),
        (Ending::Cancelled, None) if !late => return Outcomes::default(),
        (Ending::Refused, _) => (true, false),
        (Ending::Served { output_tokens: Some(tokens) }, Some(first)) if !late => {
            let most = objective.time_per_output_token;
            (false, most.is_some_and(|most| is_slow(tokens, now - first, most)))
        }
        _ => (late, false),
    };
    let hopeless = request.found_no_replica || prefill > deadline.mul_f64(HOPELESS_PREFILL);
    Outcomes {
        requests: 1.0,
        late: late.into(),
        slow: slow.into(),
        unavoidable: (late && hopeless).into(),
    }
}
