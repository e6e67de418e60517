use std::time::Duration;

use weir_sim::{Policy, Profile, Request, Scenario, Settings, Target, Trace};

use crate::traffic::*;

const HOUR: u64 = 3600;

/// A little more than the longest that a fleet outlasts its demand.
fn longest_hold(cold_start: u64) -> Duration {
    Duration::from_secs(12 * (60 + cold_start))
}

#[test]
fn under_constant_load_the_size_changes_at_most_twice_an_hour_on_average() {
    for (mix, load) in [(CHAT, 1.8), (DOCUMENTS, 3.2), (DOCUMENTS, 12.0), (REASONING, 5.0)] {
        let trace = poisson(mix, 3.0 * HOUR as f64, |_| load);
        for cold_start in [30, 120, 600] {
            let scenario = Scenario { initial_replicas: 15, ..with_cold_start(cold_start) };
            let outcome = weir(&trace, &scenario);
            let changes = changes_after(&outcome, HOUR / 2);
            assert!(
                changes.len() <= 5 && outcome.attainment >= 0.99,
                "{mix:?} × {load}, {cold_start} s: {changes:?}"
            );
        }
    }
}

#[test]
fn a_heap_of_work_that_is_gone_within_a_cold_start_is_not_taken_for_a_rate() {
    let mut requests = poisson(CHAT, 1800.0, |_| 2.0).requests().to_vec();
    requests.extend([Request { arrival: 1200.0, prompt_tokens: 1200, output_tokens: 200 }; 1000]);
    let outcome = weir(&Trace::new(requests).unwrap(), &Scenario::default());
    let changes = changes_after(&outcome, 1200);
    assert!(changes.iter().all(|change| change.to <= 5), "{changes:?}");
}

#[test]
fn bursts_that_keep_coming_earn_headroom() {
    let bursty = poisson(CHAT, 5400.0, |time| if time % 300.0 < 30.0 { 6.0 } else { 2.0 });
    let scenario = Scenario { warm_up: Some(Duration::from_secs(1800)), ..Scenario::default() };
    let outcome = weir(&bursty, &scenario);
    assert!(outcome.attainment >= 0.99, "{}", figures(&outcome));
    assert!(outcome.mean_replicas < 1.25 * 6.0, "{}", figures(&outcome));
}

#[test]
fn traffic_that_comes_and_goes_keeps_its_fleet_until_it_ends() {
    let bursts = poisson(CHAT, 6930.0, |time| if time % 300.0 < 30.0 { 3.0 } else { 0.02 });
    let (warm_up, cool_down) = (Some(Duration::from_secs(HOUR)), longest_hold(120));
    let outcome = weir(&bursts, &Scenario { warm_up, cool_down, ..Scenario::default() });
    let last = outcome.changes.last().unwrap();
    assert!(outcome.attainment >= 0.99 && last.to == 1, "{}; {last:?}", figures(&outcome));
}

#[test]
fn a_trial_request_before_a_burst_does_not_delay_the_way_down() {
    let mut requests = vec![Request { arrival: 0.0, prompt_tokens: 4000, output_tokens: 200 }];
    let later = |request: &Request| Request { arrival: request.arrival + 200.0, ..*request };
    requests.extend(poisson(CHAT, 120.0, |_| 3.0).requests().iter().map(later));
    let cool_down = Duration::from_secs(300);
    let scenario = Scenario { initial_replicas: 1, cool_down, ..with_cold_start(30) };
    assert_eq!(weir(&Trace::new(requests).unwrap(), &scenario).changes.last().unwrap().to, 1);
}

#[test]
fn a_job_that_runs_every_twenty_minutes_is_remembered_between_its_runs() {
    let jobs = poisson(CHAT, 9600.0, |time| if time % 1200.0 < 45.0 { 4.5 } else { 2.0 });
    let scenario = Scenario { warm_up: Some(Duration::from_secs(HOUR)), ..with_cold_start(60) };
    let outcome = weir(&jobs, &scenario);
    assert!(outcome.attainment >= 0.99 && outcome.mean_replicas < 6.0, "{}", figures(&outcome));
}

#[test]
fn after_half_a_day_a_long_cold_start_buys_a_margin_only_for_traffic_that_moves() {
    let cost = |swing: f64, cold_start| {
        let load = |time: f64| 3.4 + swing * (time / 300.0).sin();
        let warm_up = Some(Duration::from_hours(12));
        let scenario = Scenario { warm_up, ..with_cold_start(cold_start) };
        let outcome = weir(&poisson(DOCUMENTS, 15.0 * HOUR as f64, load), &scenario);
        assert!(outcome.attainment >= 0.99, "±{swing}, {cold_start} s: {}", figures(&outcome));
        outcome.mean_replicas
    };
    let (steady, moving) = (cost(0.0, 600), cost(1.5, 600));
    assert!(steady < cost(0.0, 30) + 0.5 && moving > steady + 1.0, "{steady} and {moving}");
}

#[test]
fn a_margin_that_traffic_earned_is_given_up_when_the_traffic_ends() {
    let trace = poisson(DOCUMENTS, 5000.0, |time| 6.0 + 3.0 * (time / 200.0).sin());
    let scenario = Scenario { cool_down: longest_hold(600), ..with_cold_start(600) };
    assert_eq!(weir(&trace, &scenario).changes.last().unwrap().to, 1);
}

#[test]
fn a_few_very_long_answers_are_not_taken_for_bursts() {
    let trace = poisson(ESSAYS, 48.0 * HOUR as f64, |_| 0.8);
    let outcome = weir(&trace, &Scenario::default());
    assert!(outcome.attainment >= 0.99 && outcome.mean_replicas < 3.0, "{}", figures(&outcome));
}

#[test]
fn neither_a_fall_nor_a_dip_grows_the_fleet_beyond_its_size_before() {
    let fall = poisson(DOCUMENTS, 6000.0, |time| if time < 3000.0 { 16.0 } else { 10.0 });
    let dip = poisson(
        DOCUMENTS,
        6000.0,
        |time| if (3000.0..3120.0).contains(&time) { 1.0 } else { 16.0 },
    );
    for trace in [fall, dip] {
        let outcome = weir(&trace, &Scenario { initial_replicas: 18, ..with_cold_start(300) });
        let changes = changes_after(&outcome, 3000);
        let before = size_at(&outcome, 3000);
        assert!(changes.iter().all(|change| change.to <= before + 1), "{changes:?}");
    }
}

/// Five times as many requests begin, and at first they have the price of the long ones.
#[test]
fn a_change_from_long_answers_to_short_ones_does_not_double_the_fleet_and_soon_passes() {
    let mut requests = poisson(REASONING, 1500.0, |_| 8.0).requests().to_vec();
    let later = |request: &Request| Request { arrival: request.arrival + 1500.0, ..*request };
    requests.extend(poisson(CHAT, 300.0, |_| 8.0).requests().iter().map(later));
    let outcome = weir(&Trace::new(requests).unwrap(), &with_cold_start(30));
    let changes = changes_after(&outcome, 1500);
    let before = size_at(&outcome, 1499);
    assert!(changes.iter().all(|change| change.to < 2 * before), "{changes:?}");
    assert!(size_at(&outcome, 1790) <= before, "{changes:?}");
}

#[test]
fn the_fleet_follows_a_wave_between_two_and_ten_replicas_with_or_without_cost_counters() {
    let trace = poisson(DOCUMENTS, 9400.0, |time| 6.0 - 4.0 * (time / 1500.0).cos());
    let fixed = best(Policy::Fixed, &trace, &Scenario::default()).mean_replicas;
    for policy in [Policy::Weir, Policy::WeirOnVllm] {
        let outcome = best(policy, &trace, &Scenario::default());
        assert!(outcome.attainment >= 0.99, "{policy}: {}", outcome.attainment);
        assert!(
            outcome.mean_replicas <= 0.9 * fixed,
            "{policy}: {} to {fixed}",
            outcome.mean_replicas
        );
    }
}

/// A small model on a core or two: steps of 30 ms to 2 s, and a burst of three times what one
/// replica can serve.
#[test]
fn a_slow_engine_grows_within_seconds_and_returns_to_one() {
    let request =
        |index| Request { arrival: f64::from(index) * 0.35, prompt_tokens: 100, output_tokens: 40 };
    let trace = Trace::new((0..170).map(request).collect()).unwrap();
    let profile = Profile {
        step_seconds: 0.03,
        prefill_token_seconds: 0.004,
        decode_token_seconds: 0.008,
        max_sequences: 4,
        batch_tokens: 512,
        ..Profile::default()
    };
    for target in [Target::TokensInQueue(256.0), Target::QueueDelay(Duration::from_secs(2))] {
        for (policy, gateway) in
            [(Policy::Weir, true), (Policy::Weir, false), (Policy::WeirOnVllm, true)]
        {
            let scenario = Scenario {
                profile,
                settings: Settings {
                    target,
                    scale_down_delay: Some(Duration::from_secs(10)),
                    ..Settings::new(8)
                },
                initial_replicas: 1,
                cool_down: Duration::from_secs(35),
                gateway,
                ..with_cold_start(5)
            };
            let changes = best(policy, &trace, &scenario).changes;
            let context = format!("{policy}, {target:?}, gateway {gateway}: {changes:?}");
            assert!(changes[0].second <= 5, "{context}");
            assert!((3..=7).contains(&changes.iter().map(|c| c.to).max().unwrap()), "{context}");
            assert_eq!(changes.last().unwrap().to, 1, "{context}");
        }
    }
}
