//! Which misses widen the margin, and the verdict on each kind.

use std::time::Duration;

use weir_policy::{Attainment, Objective, Outcomes, Verdict};

use crate::script::{Script, seconds};

/// Four replicas serve it with little to spare, so a higher price of a miss buys a fifth.
const DEMAND: f64 = 3.6;
const ENOUGH: u32 = 4;
const HOUR: u32 = 3600;

const MET: Outcomes = Outcomes { requests: 20.0, late: 0.0, slow: 0.0, unavoidable: 0.0 };
const LATE: Outcomes = Outcomes { late: 20.0, ..MET };
const SLOW: Outcomes = Outcomes { slow: 20.0, ..MET };
const UNAVOIDABLE: Outcomes = Outcomes { unavoidable: 20.0, ..LATE };

fn script() -> Script {
    let mut script = Script::settled(DEMAND, true);
    script.settings.objective = Some(Objective::new(seconds(5)));
    script
}

impl Script {
    /// Returns the last size that was decided on.
    fn report(&mut self, each_second: Outcomes, seconds: u32) -> u32 {
        let step = |_| {
            self.scaler.record_outcomes(each_second);
            self.run_with_starts(1)[0]
        };
        (0..seconds).map(step).collect::<Vec<_>>().pop().unwrap()
    }

    fn attainment(&self) -> Attainment {
        self.scaler.attainment(&self.settings.objective.unwrap())
    }

    fn set_time_per_output_token(&mut self, milliseconds: u64) {
        let objective = self.settings.objective.as_mut().unwrap();
        objective.time_per_output_token = Some(Duration::from_millis(milliseconds));
    }
}

#[test]
fn requests_that_are_on_time_meet_the_objective_and_buy_no_margin() {
    let mut script = script();
    assert_eq!(script.report(Outcomes { late: 0.1, ..MET }, HOUR), ENOUGH);
    let Attainment { share, verdict, .. } = script.attainment();
    assert!((share.unwrap() - 0.995).abs() < 1e-6 && verdict == Verdict::Met, "{share:?}");
}

#[test]
fn real_misses_widen_the_margin_though_the_gauges_show_no_queue() {
    for misses in [LATE, SLOW] {
        let mut script = script();
        script.set_time_per_output_token(200);
        assert!(script.report(misses, HOUR) > ENOUGH, "{misses:?}");
        assert_eq!(script.attainment().verdict, Verdict::Missed);
    }
}

#[test]
fn a_margin_that_misses_bought_is_given_up_once_requests_are_on_time() {
    let mut script = script();
    let misses = Outcomes { late: 10.0, ..MET };
    assert!((0..120).any(|_| script.report(misses, 60) > ENOUGH));
    assert!((0..24).any(|_| script.report(MET, HOUR) == ENOUGH));
}

#[test]
fn misses_at_the_maximum_do_not_widen_the_margin() {
    let mut script = script();
    script.settings.max_replicas = ENOUGH;
    script.report(LATE, HOUR);
    assert_eq!(script.attainment().verdict, Verdict::MissedAtMaximum);
    script.settings.max_replicas = 40;
    assert_eq!(script.report(MET, 600), ENOUGH);
}

#[test]
fn misses_that_no_size_prevents_do_not_widen_the_margin() {
    let mut script = script();
    assert_eq!(script.report(UNAVOIDABLE, HOUR), ENOUGH);
    assert_eq!(script.attainment().verdict, Verdict::MissedAtAnySize);
}

#[test]
fn a_time_per_output_token_that_one_stream_alone_misses_buys_no_replica() {
    let mut script = script();
    script.set_time_per_output_token(10);
    assert_eq!(script.report(SLOW, HOUR), ENOUGH);
    assert_eq!(script.attainment().verdict, Verdict::MissedAtAnySize);
}

#[test]
fn misses_among_too_few_requests_do_not_widen_the_margin() {
    let mut script = script();
    assert_eq!(script.report(LATE * 0.01, HOUR), ENOUGH);
    assert_eq!(script.attainment().verdict, Verdict::TooFewRequests);
}

#[test]
fn a_verdict_takes_ten_times_the_requests_of_which_one_may_miss() {
    for (attainment, needed) in [(0.95, 200), (0.99, 1000), (0.999, 10_000)] {
        let mut script = script();
        script.settings.objective.as_mut().unwrap().attainment = attainment;
        let before = script.attainment();
        assert_eq!((before.share, before.requests_needed), (None, needed.into()));
        let tenth = Outcomes { requests: f64::from(needed) / 10.0, ..MET };
        script.report(tenth, 9);
        assert_eq!(script.attainment().verdict, Verdict::TooFewRequests);
        script.report(tenth, 2);
        assert_eq!(script.attainment().verdict, Verdict::Met);
    }
}

#[test]
fn unavoidable_misses_do_not_excuse_those_that_more_replicas_would_prevent() {
    let mut script = script();
    script.report(Outcomes { late: 10.0, unavoidable: 9.0, ..MET }, 600);
    assert_eq!(script.attainment().verdict, Verdict::Missed);
}

#[test]
fn unavoidable_misses_that_leave_the_objective_within_reach_tighten_it_for_the_others() {
    let mut script = script();
    // 0.7% are unavoidable, and 0.7% more would have been within the objective alone.
    let misses = Outcomes { late: 0.28, unavoidable: 0.14, ..MET };
    assert!((0..48).any(|_| script.report(misses, HOUR) > ENOUGH));
    assert_eq!(script.attainment().verdict, Verdict::Missed);
}

#[test]
fn a_new_deadline_starts_the_count_and_the_price_afresh() {
    let mut script = script();
    assert!(script.report(LATE, HOUR) > ENOUGH);
    script.settings.objective = Some(Objective::new(seconds(10)));
    assert_eq!(script.report(MET, 600), ENOUGH);
    assert_eq!(script.attainment().verdict, Verdict::Met);
}

#[test]
fn a_missed_objective_is_met_again_after_some_hours_on_time() {
    let mut script = script();
    script.report(MET, HOUR);
    script.report(LATE, 300);
    script.report(MET, HOUR);
    assert_eq!(script.attainment().verdict, Verdict::Missed);
    script.report(MET, 6 * HOUR);
    assert_eq!(script.attainment().verdict, Verdict::Met);
}

#[test]
fn the_misses_of_a_fleet_that_does_not_obey_do_not_widen_the_margin() {
    let mut script = script();
    script.settings.min_replicas = 2 * ENOUGH;
    script.report(MET, 10);
    (script.settings.min_replicas, script.obeys) = (1, false);
    assert_eq!((script.report(LATE, HOUR), script.size()), (ENOUGH, 2 * ENOUGH));
}

#[test]
fn a_fleet_that_is_kept_too_small_against_advice_needs_no_more_once_it_obeys() {
    let mut script = script();
    script.replicas.truncate(3);
    script.obeys = false;
    script.hold(5000.0);
    assert!(script.report(LATE, HOUR) > script.size());
    script.obeys = true;
    script.report(MET, 10);
    script.hold(0.0);
    assert!(script.report(MET, 900) <= ENOUGH);
}

#[test]
fn outcomes_that_are_no_counts_are_ignored() {
    let mut script = script();
    for late in [f64::NAN, f64::INFINITY, -1.0] {
        script.report(Outcomes { late, ..MET }, 100);
    }
    assert_eq!((script.attainment().share, script.size()), (None, ENOUGH));
}
