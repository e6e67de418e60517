//! Each reason gives the numbers from which its size follows.

use std::collections::BTreeSet;

use weir_policy::{Learned, Objective, Scaler, Target};

use crate::script::{Script, seconds};

/// Half of the last digit of a number with two decimals.
const ROUNDING: f64 = 0.0051;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Plan,
    Work,
    Tokens,
    OneMore,
    Requests,
    Wake,
    Idle,
    Limit,
}

fn number_after(reason: &str, words: &str) -> Option<f64> {
    let word = reason.split_once(words)?.1.split_whitespace().next()?;
    word.trim_end_matches([',', '.']).parse().ok()
}

/// "Over the target" and "within the target" are true of the number that they are said of.
fn check_comparison(reason: &str) {
    let Some(target) = number_after(reason, "the target of") else { return };
    let value = number_after(reason, "a wait of").or(number_after(reason, "in queue, or"));
    assert_eq!(value.unwrap() > target, reason.contains("over the target"), "{reason}");
}

/// Lets a second pass, and works out the size from the reason alone.
fn tick_and_check(script: &mut Script) -> Option<Kind> {
    let (ready, decision) = (f64::from(script.ready()), script.tick());
    let (reason, to) = (decision.reason?, f64::from(decision.replicas));
    let number = |words| number_after(&reason, words);
    check_comparison(&reason);
    let is_over = reason.contains("over the target");
    let (kind, follows) = if let Some(limit) = number("Replicas is") {
        (Kind::Limit, to == limit)
    } else if let Some(plan) = number("that makes") {
        let sum = number("peaked at").unwrap() + number("a margin of").unwrap();
        let middle = match (number("the size may be up to"), number("full at a demand of")) {
            (Some(tolerance), _) => plan + tolerance - 0.5,
            (_, Some(level)) => level * 1.01 + 0.5,
            _ => plan.max(1.0),
        };
        let is_near = (middle - to).abs() <= 0.5 + 2.0 * ROUNDING;
        (Kind::Plan, (sum - plan).abs() <= 3.0 * ROUNDING && is_near)
    } else if let Some(exact) = number("Serving both takes") {
        let (rate, work) = (number("Demand is").unwrap(), number("replicas, and").unwrap());
        let cold_start = number("a cold start of").unwrap();
        // The work is given in whole replica-seconds.
        let least = rate.max((work - 0.5) / cold_start) - 2.0 * ROUNDING;
        let most = 2.0 * (rate + (work + 0.5) / cold_start);
        let rounds_to_size = (to - 1.0 - ROUNDING..to + 0.5 + ROUNDING).contains(&exact);
        (Kind::Work, is_over && (least..most).contains(&exact) && rounds_to_size)
    } else if let Some(shared) = number("Sharing them takes") {
        let share = number("There are").unwrap() / number("the target of").unwrap();
        (Kind::Tokens, is_over && to == shared && to == share.ceil())
    } else if reason.contains("one replica is added") {
        (Kind::OneMore, is_over && to == ready + 1.0)
    } else if let Some(requests) = number("They are") {
        (Kind::Requests, is_over && to == ready + requests)
    } else if let Some(idle) = number("No request has come for") {
        (Kind::Idle, to == 0.0 && idle >= script.settings.idle_timeout.as_secs_f64())
    } else {
        (Kind::Wake, reason.starts_with("A request is waiting") && to == 1.0)
    };
    assert!(follows, "{kind:?} with {ready} ready does not give {to}: {reason}");
    Some(kind)
}

#[test]
fn every_kind_of_reason_has_numbers_that_give_its_size() {
    let delay = Target::QueueDelay(seconds(2));
    let targets = [(delay, None), (Target::TokensInQueue(288.0), None), (delay, Some(seconds(5)))];
    let mut kinds = BTreeSet::new();
    for (target, deadline) in targets {
        let mut script = Script::new(0);
        script.settings.scale_down_delay = None;
        (script.settings.min_replicas, script.settings.idle_timeout) = (0, seconds(60));
        (script.settings.target, script.settings.objective) =
            (target, deadline.map(Objective::new));
        // Demand, tokens in queue, the requests that they belong to, and for how many seconds.
        for (demand, tokens, requests, length) in [
            (0.0, 20.0, 1.0, 1),
            (0.0, 0.0, 0.0, 10),
            (0.0, 1500.0, 15.0, 4),
            (0.5, 0.0, 0.0, 900),
            (2.7, 0.0, 0.0, 300),
            (9.0, 9000.0, 90.0, 20),
            (6.2, 0.0, 0.0, 900),
            (0.0, 0.0, 0.0, 900),
            (0.0, 1e6, 3.0, 3),
            (1.3, 0.0, 0.0, 900),
            (1.3, 1e6, 1e4, 3),
            (0.0, 0.0, 0.0, 900),
        ] {
            script.demand = Some(demand);
            script.hold(tokens);
            script.held.requests_waiting = requests;
            script.held.longest_wait_seconds = tokens.min(3000.0) / 500.0;
            for _ in 0..length {
                kinds.extend(tick_and_check(&mut script));
                script.finish_starting();
            }
        }
    }
    use Kind::*;
    assert_eq!(kinds, [Plan, Work, Tokens, OneMore, Requests, Wake, Idle, Limit].into());
}

#[test]
fn tokens_just_over_their_target_are_not_rounded_down_to_it_in_a_reason() {
    let mut script = Script::new(3);
    script.scaler = Scaler::new(Learned::default());
    script.settings.target = Target::TokensInQueue(288.0);
    script.hold(3.0 * 288.0 + 1.0);
    assert_eq!(tick_and_check(&mut script), Some(Kind::Tokens));
}

#[test]
fn a_wait_just_over_its_target_is_not_rounded_down_to_it_in_a_reason() {
    let mut script = Script::new(1);
    script.hold(100.0);
    script.held.longest_wait_seconds = 2.001;
    assert_eq!(tick_and_check(&mut script), Some(Kind::OneMore));
}

#[test]
fn a_size_that_a_schedule_sets_is_put_down_to_the_schedule() {
    let mut script = Script::settled(1.4, true);
    script.settings.scheduled_replicas = 6;
    assert_eq!(script.tick().reason.unwrap(), "A schedule's minReplicas is 6.");
}
