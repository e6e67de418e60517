//! Which waiting request goes next.

use super::*;

const MAX_LATE_WAIT: Duration = Duration::from_secs(60);

fn objective(max_late_wait: Duration) -> Objective {
    let mut objective = Objective::new(DEADLINE);
    objective.max_late_wait = max_late_wait;
    objective
}

impl Bench {
    fn join_after(&mut self, time: Duration, demand: Demand) -> Ticket {
        self.now += time;
        self.pool.join(demand, self.now)
    }

    fn order(&mut self) -> Vec<Ticket> {
        self.offers().into_iter().map(|(ticket, _)| ticket).collect()
    }

    /// Whether a request that has waited so long goes before one that has just come.
    fn keeps_its_place(&mut self, demand: Demand, waited: Duration) -> bool {
        let old = self.pool.join(demand, self.now);
        let new = self.join_after(waited, demand);
        let order = self.order();
        assert!(order == [old, new] || order == [new, old], "{order:?}");
        order[0] == old
    }
}

fn bench() -> Bench {
    Bench::with_objective(1, objective(MAX_LATE_WAIT))
}

#[test]
fn a_request_steps_aside_once_it_is_past_its_deadline() {
    assert!(bench().keeps_its_place(tokens(100), DEADLINE));
    assert!(!bench().keeps_its_place(tokens(100), DEADLINE + MOMENT));
}

#[test]
fn a_request_steps_aside_once_its_prompt_cannot_be_computed_in_the_time_that_is_left() {
    for (waited, on_time) in [(3900, true), (4100, false)] {
        let mut bench = bench();
        bench.pool.set_prefill_token_seconds(Some(0.001));
        assert_eq!(bench.keeps_its_place(tokens(1000), Duration::from_millis(waited)), on_time);
    }
}

#[test]
fn a_prompt_that_is_too_long_to_be_on_time_does_not_step_aside_at_once() {
    let mut bench = bench();
    bench.pool.set_prefill_token_seconds(Some(0.001));
    let ticket = bench.pool.join(tokens(60_000), bench.now);
    bench.join_after(DEADLINE / 4, tokens(100));
    assert_eq!(bench.order()[0], ticket);
}

#[test]
fn a_late_request_goes_first_once_it_has_waited_max_late_wait() {
    assert!(!bench().keeps_its_place(tokens(100), MAX_LATE_WAIT - MOMENT));
    assert!(bench().keeps_its_place(tokens(100), MAX_LATE_WAIT));
}

#[test]
fn late_requests_are_never_dropped_and_keep_their_order_in_an_endless_overload() {
    let mut bench = bench();
    let late = bench.hold(5);
    let (start, mut served) = (bench.now, Vec::new());
    bench.now += DEADLINE;
    while bench.now < start + 2 * MAX_LATE_WAIT {
        // Each second there is room for one, and one more arrives.
        bench.join_after(Duration::from_secs(1), tokens(100));
        let (ticket, _) = bench.pool.dispatch(bench.now).unwrap();
        bench.pool.leave(ticket, Ending::Served { output_tokens: None }, bench.now);
        if late.contains(&ticket) {
            served.push((ticket, bench.now - start));
        }
    }
    let due = (0..).map(|place| MAX_LATE_WAIT + Duration::from_secs(place));
    assert_eq!(served, late.into_iter().zip(due).collect::<Vec<_>>());
}

#[test]
fn a_late_request_still_counts_in_the_backlog_and_can_be_cancelled() {
    let mut bench = bench();
    let late = bench.hold(1)[0];
    bench.join_after(2 * DEADLINE, tokens(100));
    bench.pool.dispatch(bench.now);
    let load = bench.pool.load(MAX_WAIT, bench.now).unwrap();
    assert!(bench.pool.is_waiting(late));
    assert_eq!((load.tokens_in_queue(), load.longest_wait_seconds), (100.0, 10.0));

    bench.pool.leave(late, Ending::Cancelled, bench.now);
    assert_eq!((bench.pool.backlog(), bench.offers()), (Backlog::default(), Vec::new()));
}

#[test]
fn a_late_request_may_not_wait_inside_an_engine_until_it_has_waited_max_late_wait() {
    for (waited, may_wait) in [(DEADLINE, true), (2 * DEADLINE, false), (MAX_LATE_WAIT, true)] {
        let mut bench = bench();
        bench.hold(1);
        bench.now += waited;
        assert_eq!(bench.offers()[0].1.max_queue_tokens > 0, may_wait, "{waited:?}");
    }
}

#[test]
fn a_late_request_is_not_sent_to_another_engine_that_has_a_queue() {
    let mut bench = Bench::with(1, false);
    bench.pool.set_objective(Some(objective(MAX_LATE_WAIT)));
    bench.pool.observe(address(1), Some(&counts(32, 1)));
    let late = bench.hold(1)[0];
    let on_time = bench.join_after(2 * DEADLINE, tokens(100));
    assert_eq!(bench.order(), [on_time]);
    bench.pool.observe(address(1), Some(&counts(32, 0)));
    assert_eq!(bench.order(), [late]);
}

#[test]
fn no_objective_or_a_max_late_wait_of_zero_keeps_the_order_of_arrival() {
    for mut bench in [Bench::with(1, true), Bench::with_objective(1, objective(Duration::ZERO))] {
        let arrivals = [(0, 100), (0, 90_000), (1, 100), (20, 100), (0, 90_000), (0, 100)];
        let tickets = arrivals
            .map(|(seconds, size)| bench.join_after(Duration::from_secs(seconds), tokens(size)));
        assert_eq!(bench.order(), tickets);
    }
}

#[test]
fn requests_held_at_zero_replicas_keep_their_order_ahead_of_later_ones() {
    let mut bench = Bench::with_objective(0, objective(MAX_LATE_WAIT));
    let arrivals = [(0, 100), (0, 90_000), (0, 100), (20, 100)];
    let held = arrivals
        .map(|(seconds, size)| bench.join_after(Duration::from_secs(seconds), tokens(size)));
    assert_eq!(bench.offers(), []);
    bench.pool.set_replicas(&endpoints([1], true));
    let later = bench.join_after(2 * DEADLINE, tokens(100));
    assert_eq!(bench.order(), [&held[..], &[later]].concat());
}

#[test]
fn a_large_request_lets_smaller_ones_pass_for_one_deadline_at_most() {
    for (gap, passes) in [(MOMENT, true), (DEADLINE, false)] {
        let mut bench = bench();
        (0..100).for_each(|_| _ = bench.serve(tokens(100)));
        let large = bench.pool.join(tokens(1_000_000), bench.now);
        let small = bench.join_after(gap, tokens(100));
        assert_eq!(bench.order(), if passes { [small, large] } else { [large, small] });
    }
}

#[test]
fn a_large_request_is_not_passed_for_longer_than_max_late_wait() {
    let max_late_wait = DEADLINE / 5;
    let mut bench = Bench::with_objective(1, objective(max_late_wait));
    (0..100).for_each(|_| _ = bench.serve(tokens(100)));
    let large = bench.pool.join(tokens(1_000_000), bench.now);
    let small = bench.join_after(max_late_wait, tokens(100));
    assert_eq!(bench.order(), [large, small]);
}
