//! What follows a fivefold step in traffic. `--nocapture` prints the figures of docs/scaling.md.

use weir_sim::{Request, Trace};

use crate::traffic::*;

const STEP_AT: u64 = 1000;
const LOADS: [f64; 8] = [0.7, 1.1, 1.5, 2.1, 2.5, 3.1, 3.7, 4.5];
const COLD_STARTS: [u64; 3] = [30, 120, 600];

/// The sizes that the law asked for, beside the fewest replicas that keep up.
#[derive(Debug)]
struct Response {
    right: u32,
    sizes: Vec<u32>,
}

impl Response {
    fn decisions(&self) -> usize {
        self.sizes.iter().position(|&size| size >= self.right).map_or(usize::MAX, |index| index + 1)
    }

    fn overshoot(&self) -> f64 {
        f64::from(*self.sizes.iter().max().unwrap()) / f64::from(self.right) - 1.0
    }

    fn is_good(&self) -> bool {
        self.decisions() <= 2 && self.overshoot() <= 0.25
    }
}

fn responses(name: &str, mix: Mix, reshape: fn(&Request) -> Request) -> Vec<Response> {
    let mut all = Vec::new();
    for (load, cold_start) in LOADS.into_iter().flat_map(|l| COLD_STARTS.map(|c| (l, c))) {
        let end = (STEP_AT + 600 + 2 * cold_start) as f64;
        let trace = poisson(mix, end, |time| if time < STEP_AT as f64 { load } else { 5.0 * load });
        let trace = Trace::new(trace.requests().iter().map(reshape).collect()).unwrap();
        let outcome = weir(&trace, &with_cold_start(cold_start));
        let sizes = changes_after(&outcome, STEP_AT).iter().map(|change| change.to).collect();
        all.push(Response { right: (5.0 * load).ceil() as u32, sizes });
    }
    println!(
        "{name}: {} of {} in two decisions, {} within 25%; at worst {} decisions and {:.0}%",
        all.iter().filter(|response| response.decisions() <= 2).count(),
        all.len(),
        all.iter().filter(|response| response.overshoot() <= 0.25).count(),
        all.iter().map(Response::decisions).max().unwrap(),
        100.0 * all.iter().map(Response::overshoot).fold(0.0, f64::max),
    );
    all
}

/// The rate is judged from a few hundred requests of very different sizes, so chance decides a
/// replica or two.
fn assert_mostly_good(responses: &[Response]) {
    let good = responses.iter().filter(|response| response.is_good()).count();
    let close = |response: &Response| response.decisions() <= 3 && response.overshoot() <= 0.5;
    assert!(4 * good >= 3 * responses.len() && responses.iter().all(close), "{responses:?}");
}

#[test]
fn chat_takes_two_decisions_and_overshoots_by_a_quarter_at_most() {
    let responses = responses("chat", CHAT, |request| *request);
    assert!(responses.iter().all(Response::is_good), "{responses:?}");
}

#[test]
fn so_do_most_steps_in_long_prompts() {
    assert_mostly_good(&responses("documents", DOCUMENTS, |request| *request));
}

#[test]
fn so_do_most_steps_in_long_answers() {
    assert_mostly_good(&responses("reasoning", REASONING, |request| *request));
}

/// As a load test sends them. A backlog's answers then end all at once, again and again.
#[test]
fn so_do_most_steps_in_long_answers_of_one_length() {
    let same = |request: &Request| Request { prompt_tokens: 1000, output_tokens: 1000, ..*request };
    assert_mostly_good(&responses("one length", ONE_LENGTH, same));
}
