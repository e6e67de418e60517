//! How a request that has ended counts against the objective.

use weir_metrics::Outcomes;

use super::*;

const UNCOUNTED: Outcomes = Outcomes { requests: 0.0, late: 0.0, slow: 0.0, unavoidable: 0.0 };
const MET: Outcomes = Outcomes { requests: 1.0, ..UNCOUNTED };
const LATE: Outcomes = Outcomes { late: 1.0, ..MET };
const SLOW: Outcomes = Outcomes { slow: 1.0, ..MET };
const UNAVOIDABLE: Outcomes = Outcomes { unavoidable: 1.0, ..LATE };

/// One request, under an objective of 5 s and 50 ms a token. A prompt token takes 1 ms, and times
/// are milliseconds since its arrival.
#[derive(Clone, Copy)]
struct Life {
    streamed: bool,
    prompt_tokens: u64,
    found_a_replica: bool,
    placed: Option<u64>,
    began: Option<u64>,
    ended: u64,
    ending: Ending,
}

const STREAM: Life = Life {
    streamed: true,
    prompt_tokens: 1000,
    found_a_replica: true,
    placed: Some(0),
    began: Some(1000),
    ended: 60_000,
    ending: Ending::Served { output_tokens: None },
};
const WHOLE: Life = Life { streamed: false, began: Some(60_000), ..STREAM };
const WAITING: Life = Life { placed: None, began: None, ending: Ending::Cancelled, ..STREAM };

fn served(tokens: u64) -> Ending {
    Ending::Served { output_tokens: Some(tokens) }
}

impl Life {
    fn outcome(self) -> Outcomes {
        let mut objective = Objective::new(DEADLINE);
        objective.time_per_output_token = Some(Duration::from_millis(50));
        self.outcome_under(Some(objective))
    }

    fn outcome_under(self, objective: Option<Objective>) -> Outcomes {
        let Bench { mut pool, now } = Bench::with(self.found_a_replica.into(), true);
        let at = |milliseconds| now + Duration::from_millis(milliseconds);
        pool.set_objective(objective);
        pool.set_prefill_token_seconds(Some(0.001));
        let demand = Demand { streamed: self.streamed, ..tokens(self.prompt_tokens + 1) };
        let ticket = pool.join(demand, now);
        pool.set_replicas(&endpoints([1], true));
        if let Some(placed) = self.placed {
            pool.dispatch(at(placed)).unwrap();
        }
        if let Some(began) = self.began {
            pool.began(ticket, at(began));
        }
        pool.leave(ticket, self.ending, at(self.ended));
        pool.load(MAX_WAIT, at(self.ended)).unwrap().counters.unwrap().outcomes
    }
}

#[test]
fn a_stream_is_timed_from_its_arrival_to_its_first_token() {
    assert_eq!(Life { placed: Some(4900), began: Some(5000), ..STREAM }.outcome(), MET);
    assert_eq!(Life { placed: Some(4900), began: Some(5001), ..STREAM }.outcome(), LATE);
}

#[test]
fn an_answer_that_is_not_streamed_is_timed_by_its_wait_and_its_estimated_prefill() {
    assert_eq!(Life { placed: Some(3900), ..WHOLE }.outcome(), MET);
    assert_eq!(Life { placed: Some(4100), ..WHOLE }.outcome(), LATE);
}

#[test]
fn a_whole_answer_that_came_within_the_deadline_is_on_time_whatever_the_estimate() {
    let life = Life { prompt_tokens: 20_000, began: Some(2000), ended: 2000, ..WHOLE };
    assert_eq!(life.outcome(), MET);
}

#[test]
fn a_client_that_leaves_without_a_token_is_a_miss_only_after_its_deadline() {
    for life in [WAITING, Life { placed: Some(0), ..WAITING }, Life { streamed: false, ..WAITING }]
    {
        assert_eq!(Life { ended: 4900, ..life }.outcome(), UNCOUNTED);
        assert_eq!(Life { ended: 5100, ..life }.outcome(), LATE);
    }
}

#[test]
fn a_client_that_leaves_in_mid_answer_is_judged_by_its_first_token() {
    let life = Life { ending: Ending::Cancelled, ..STREAM };
    assert_eq!([life.outcome(), Life { began: Some(6000), ..life }.outcome()], [MET, LATE]);
}

#[test]
fn a_refused_request_is_a_miss_however_soon_it_is_refused() {
    assert_eq!(Life { ended: 0, ending: Ending::Refused, ..WAITING }.outcome(), LATE);
}

#[test]
fn a_request_that_is_invalid_or_that_an_engine_fails_is_not_counted() {
    for began in [None, Some(1000), Some(6000)] {
        assert_eq!(Life { began, ending: Ending::Failed, ..STREAM }.outcome(), UNCOUNTED);
    }
}

#[test]
fn an_answer_is_slow_if_its_tokens_after_the_first_take_too_long_on_average() {
    for life in [STREAM, Life { began: None, ..WHOLE }] {
        assert_eq!(Life { ended: 5990, ending: served(101), ..life }.outcome(), MET);
        assert_eq!(Life { ended: 6010, ending: served(101), ..life }.outcome(), SLOW);
    }
}

#[test]
fn an_answer_is_not_slow_if_it_is_short_or_the_objective_has_no_time_per_output_token() {
    let long = Life { ending: served(16), ..STREAM };
    assert_eq!([Life { ending: served(15), ..STREAM }.outcome(), long.outcome()], [MET, SLOW]);
    assert_eq!(long.outcome_under(Some(Objective::new(DEADLINE))), MET);
}

#[test]
fn an_answer_that_is_both_late_and_slow_is_one_miss() {
    assert_eq!(Life { began: Some(6000), ending: served(100), ..STREAM }.outcome(), LATE);
}

#[test]
fn a_miss_is_unavoidable_if_the_request_found_no_replica() {
    let life = Life { found_a_replica: false, ..STREAM };
    assert_eq!([life.outcome(), Life { began: Some(6000), ..life }.outcome()], [MET, UNAVOIDABLE]);
}

#[test]
fn a_miss_is_unavoidable_if_the_prompt_takes_nearly_the_whole_deadline() {
    let outcome = |prompt_tokens, began| Life { prompt_tokens, began, ..STREAM }.outcome();
    assert_eq!(outcome(2500, Some(6000)), LATE);
    assert_eq!(outcome(4500, Some(6000)), UNAVOIDABLE);
    assert_eq!(outcome(4500, Some(4600)), MET);
}

#[test]
fn no_request_is_judged_without_an_objective() {
    assert_eq!(Life { began: Some(6000), ..STREAM }.outcome_under(None), UNCOUNTED);
}
