//! An objective is kept, and what cannot help keep it is not bought.

use std::time::Duration;

use weir_sim::{Outcome, Request, Scenario, Settings, Trace};

use crate::traffic::*;

const HOUR: f64 = 3600.0;

/// A tide of three hours between two and eight replicas, with a swell of some minutes on top.
fn tides(hours: f64) -> Trace {
    let tide = |time: f64| 5.0 - 3.0 * (time / 1720.0).cos();
    poisson(DOCUMENTS, hours * HOUR, |time| tide(time) * (1.0 + 0.15 * (time / 110.0).sin()))
}

fn promising(scenario: Scenario) -> Scenario {
    with_objective(scenario, |_| ())
}

#[test]
fn each_objective_is_met_on_rising_and_falling_traffic_and_a_looser_one_costs_less() {
    // A new Model's margin is the same for every objective, so the trace must outlast it.
    let trace = tides(24.0);
    let costs = [0.95, 0.99, 0.999].map(|goal| {
        let outcome = weir(&trace, &promising(Scenario { goal, ..Scenario::default() }));
        println!("{goal}: {}", figures(&outcome));
        assert!(outcome.attainment >= goal, "{goal}: {}", figures(&outcome));
        outcome.mean_replicas
    });
    // A fixed fleet would need the peak, of over nine.
    assert!(costs[0] < costs[1] && costs[1] < costs[2] && costs[2] < 9.0, "{costs:?}");
}

#[test]
fn an_objective_is_met_without_a_gateway() {
    let outcome = weir(&tides(6.0), &promising(Scenario { gateway: false, ..Scenario::default() }));
    println!("{}", figures(&outcome));
    assert!(outcome.attainment >= 0.99 && outcome.mean_replicas < 9.0, "{}", figures(&outcome));
}

#[test]
fn a_restart_in_mid_day_costs_under_a_hundredth_more_and_keeps_the_objective() {
    let trace = tides(24.0);
    let run = |restart_at| weir(&trace, &promising(Scenario { restart_at, ..Scenario::default() }));
    // Demand is rising then, which is the worst time to forget anything.
    let (unbroken, outcome) = (run(None), run(Some(Duration::from_mins(765))));
    let context = format!("{} against {}", figures(&outcome), figures(&unbroken));
    println!("{context}");
    assert!(outcome.mean_replicas < 1.01 * unbroken.mean_replicas, "{context}");
    assert!(outcome.attainment >= 0.99, "{context}");
}

#[test]
fn a_time_per_output_token_is_met_with_replicas_that_first_tokens_alone_would_not_need() {
    let trace = poisson(REASONING, HOUR, |_| 3.4);
    let pace = Some(Duration::from_millis(12));
    let paced = with_objective(Scenario::default(), |it| it.time_per_output_token = pace);
    let (with, without) = (weir(&trace, &paced), weir(&trace, &promising(Scenario::default())));

    // Only an objective makes the pace count, so the other fleet's size is imposed on it.
    let max_replicas = without.mean_replicas.ceil() as u32;
    let capped = Scenario { settings: Settings { max_replicas, ..paced.settings }, ..paced };
    let capped = weir(&trace, &capped);
    let context = [&with, &without, &capped].map(figures).join("; ");
    println!("{context}");
    assert!(with.attainment >= 0.99 && without.attainment >= 0.99, "{context}");
    assert!(capped.attainment < 0.9, "{context}");
}

#[test]
fn one_replica_that_is_too_slow_for_the_time_per_output_token_gets_a_second_with_no_queue() {
    let pace = Some(Duration::from_millis(12));
    let small = Scenario { initial_replicas: 1, ..with_cold_start(10) };
    let paced = with_objective(small, |it| it.time_per_output_token = pace);
    let outcome = weir(&poisson(REASONING, HOUR, |_| 0.6), &paced);
    assert!(outcome.attainment >= 0.99 && outcome.mean_replicas < 2.5, "{}", figures(&outcome));
}

#[test]
fn a_time_per_output_token_just_over_that_of_an_empty_step_is_still_worked_for() {
    let pace = Some(Duration::from_millis(8));
    let paced = with_objective(Scenario::default(), |it| it.time_per_output_token = pace);
    let outcome = weir(&poisson(REASONING, HOUR, |_| 1.5), &paced);
    assert!(outcome.attainment >= 0.9, "{}", figures(&outcome));
}

#[test]
fn an_idle_timeout_does_nothing_to_a_model_that_may_not_rest_at_zero() {
    let trace = poisson(CHAT, 1800.0, |time| if time % 240.0 < 150.0 { 3.0 } else { 0.0006 });
    let settings = Settings { idle_timeout: Duration::from_secs(20), ..Settings::new(40) };
    let hasty = weir(&trace, &Scenario { settings, ..Scenario::default() });
    assert_eq!(hasty.changes, weir(&trace, &Scenario::default()).changes);
}

#[test]
fn long_answers_that_are_not_streamed_buy_no_extra_replica() {
    let trace = poisson(REASONING, 3.0 * HOUR, |_| 2.5);
    let [streamed, whole] = [false, true]
        .map(|unstreamed| weir(&trace, &promising(Scenario { unstreamed, ..Scenario::default() })));
    let context = format!("{} against {}", figures(&whole), figures(&streamed));
    println!("{context}");
    assert!(whole.mean_replicas <= 1.01 * streamed.mean_replicas, "{context}");
    assert!(whole.attainment >= 0.99, "{context}");
}

#[test]
fn prompts_that_are_too_long_to_be_on_time_buy_no_extra_replica() {
    // Every 20th prompt takes 6 s to compute. The yardstick has the same work in shorter ones.
    let [long, split] = [1, 20].map(|parts: u32| {
        let mut requests = poisson(DOCUMENTS, 4.0 * HOUR, |_| 1.6).requests().to_vec();
        let arrivals: Vec<f64> = requests.iter().step_by(20).map(|it| it.arrival).collect();
        let part = |arrival| Request { arrival, prompt_tokens: 240_000 / parts, output_tokens: 1 };
        requests
            .extend(arrivals.into_iter().flat_map(|arrival| vec![part(arrival); parts as usize]));
        weir(&Trace::new(requests).unwrap(), &promising(Scenario::default()))
    });
    let context = format!("{} against {}", figures(&long), figures(&split));
    println!("{context}");
    assert!(long.attainment < 0.96, "{context}");
    assert!(long.mean_replicas < split.mean_replicas + 0.5, "{context}");
}

#[test]
fn one_request_a_minute_buys_no_extra_replica_even_if_each_is_late() {
    for (prompt_tokens, on_time) in [(1200, 1.0), (240_000, 0.0)] {
        let request = |minute| Request {
            arrival: 60.0 * f64::from(minute),
            prompt_tokens,
            output_tokens: 200,
        };
        let trace = Trace::new((0..24 * 60).map(request).collect()).unwrap();
        let outcome =
            weir(&trace, &promising(Scenario { initial_replicas: 1, ..Scenario::default() }));
        assert!(outcome.changes.is_empty(), "{prompt_tokens}: {:?}", outcome.changes.first());
        assert_eq!(outcome.attainment, on_time);
    }
}

/// Four replicas, which are sent a fifth too much for five minutes.
fn overload(max_late_wait: Duration) -> Outcome {
    let load = |time| if (600.0..900.0).contains(&time) { 4.8 } else { 3.0 };
    let settings = Settings { min_replicas: 4, ..Settings::new(4) };
    let scenario = Scenario { settings, ..Scenario::default() };
    let scenario = with_objective(scenario, |it| it.max_late_wait = max_late_wait);
    weir(&poisson(DOCUMENTS, 1500.0, load), &scenario)
}

#[test]
fn in_an_overload_on_time_first_halves_the_misses_of_the_order_of_arrival() {
    let [in_order, on_time_first] = [0, 2].map(Duration::from_mins).map(overload);
    let context = format!("{} against {}", figures(&on_time_first), figures(&in_order));
    println!("{context}");
    assert!(1.0 - on_time_first.attainment < (1.0 - in_order.attainment) / 2.0, "{context}");
}

#[test]
fn in_an_overload_every_request_is_served_soon_after_max_late_wait() {
    for seconds in [90, 120] {
        let outcome = overload(Duration::from_secs(seconds));
        let over = outcome.longest_wait_seconds - seconds as f64;
        println!("{seconds} s: {}", figures(&outcome));
        assert!(outcome.failed == 0.0 && (0.0..10.0).contains(&over), "{}", figures(&outcome));
    }
}
