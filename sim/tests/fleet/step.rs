//! What follows a fivefold step in traffic. `--nocapture` prints the figures.

use std::time::Duration;

use weir_sim::{Request, Scenario, Trace};

use crate::traffic::*;

const STEP_AT: u64 = 600;
/// A backlog is sized by rounding up only once it has stood for a minute.
const REACTION: u64 = 75;
const LOADS: [f64; 2] = [0.7, 2.1];
const COLD_STARTS: [u64; 3] = [30, 120, 600];

/// Enough replicas are asked for within `REACTION`. They take one cold start to come, and the backlog
/// of that time is gone within two more, with at most 2.5 times the replicas that keep up.
fn assert_recovers(mix: Mix, reshape: fn(&Request) -> Request) {
    for (load, cold_start) in LOADS.into_iter().flat_map(|l| COLD_STARTS.map(|c| (l, c))) {
        let recovered_at = STEP_AT + REACTION + 3 * cold_start;
        let stepped = |time| if time < STEP_AT as f64 { load } else { 5.0 * load };
        let trace = poisson(mix, (recovered_at + 300) as f64, stepped);
        let trace = Trace::new(trace.requests().iter().map(reshape).collect()).unwrap();
        let warm_up = Some(Duration::from_secs(recovered_at));
        let outcome = weir(&trace, &Scenario { warm_up, ..with_cold_start(cold_start) });

        let (changes, enough) = (changes_after(&outcome, STEP_AT), (5.0 * load).ceil() as u32);
        let took = changes.iter().find(|change| change.to >= enough).unwrap().second - STEP_AT;
        let most = changes.iter().map(|change| change.to).max().unwrap();
        let context = format!(
            "{load} × 5, cold start {cold_start} s: {enough} asked for after {took} s and {most} at \
             most, then {}",
            figures(&outcome)
        );
        println!("{context}");
        assert!(
            took <= REACTION && 2 * most <= 5 * enough && outcome.attainment >= 0.99,
            "{context}"
        );
    }
}

#[test]
fn a_fivefold_step_in_chat_is_on_time_again_within_three_cold_starts() {
    assert_recovers(CHAT, |request| *request);
}

#[test]
fn a_fivefold_step_in_long_prompts_is_on_time_again_within_three_cold_starts() {
    assert_recovers(DOCUMENTS, |request| *request);
}

#[test]
fn a_fivefold_step_in_long_answers_is_on_time_again_within_three_cold_starts() {
    assert_recovers(REASONING, |request| *request);
}

/// As a load test sends them. A backlog's answers then end all at once, again and again.
#[test]
fn a_fivefold_step_in_answers_of_one_length_is_on_time_again_within_three_cold_starts() {
    let same = |request: &Request| Request { prompt_tokens: 1000, output_tokens: 1000, ..*request };
    assert_recovers(ONE_LENGTH, same);
}
