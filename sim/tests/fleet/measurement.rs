//! Traffic that misleads a meter, through the gateway's queue and each engine's metrics.

use std::time::Duration;

use weir_sim::{Engine, Policy, Profile, Request, Scenario, Settings, Trace};

use crate::traffic::*;

fn with_burst(trace: &Trace, burst: impl Iterator<Item = Request>) -> Trace {
    Trace::new(trace.requests().iter().copied().chain(burst).collect()).unwrap()
}

fn impatient(seconds: u64, client_retries: u32, scenario: Scenario) -> Scenario {
    Scenario { client_timeout: Some(Duration::from_secs(seconds)), client_retries, ..scenario }
}

#[test]
fn a_killed_batch_job_neither_empties_the_fleet_nor_keeps_it_large() {
    let job = (0..5000).map(|index| Request {
        arrival: 900.0 + f64::from(index) / 2500.0,
        prompt_tokens: 20_000,
        output_tokens: 200,
    });
    let trace = with_burst(&poisson(CHAT, 1500.0, |_| 2.3), job);
    for engine in [Engine::Weir, Engine::Vllm, Engine::Sglang] {
        for (gateway, seconds) in [(true, 3), (true, 15), (false, 3), (false, 15)] {
            let scenario = Scenario { engine, gateway, ..with_cold_start(10) };
            let outcome = weir(&trace, &impatient(seconds, 0, scenario));
            let changes = changes_after(&outcome, 900);
            let context = format!("{engine}, gateway {gateway}, {seconds} s: {changes:?}");
            assert!(changes.iter().all(|change| change.to >= 3), "{context}");
            assert!(size_at(&outcome, 1020) <= 4, "{context}");
        }
    }
}

#[test]
fn a_retry_storm_is_forgotten_within_two_cold_starts() {
    // Each request is sent four times, 4 s apart, so the storm lasts for 20 s.
    let storm = poisson(CHAT, 5.0, |_| 60.0);
    let later = |request: &Request| Request { arrival: request.arrival + 900.0, ..*request };
    let trace = with_burst(&poisson(CHAT, 1500.0, |_| 2.3), storm.requests().iter().map(later));
    let outcome = weir(&trace, &impatient(4, 3, Scenario::default()));
    assert!(outcome.failed > 0.0 && size_at(&outcome, 920 + 240) <= 4, "{:?}", outcome.changes);
}

#[test]
fn clients_that_give_up_still_get_the_replicas_that_they_need() {
    let trace = poisson(CHAT, 2400.0, |time| if time < 900.0 { 1.5 } else { 7.5 });
    for (engine, retries) in [(Engine::Weir, 0), (Engine::Vllm, 0), (Engine::Weir, 2)] {
        let warm_up = Some(Duration::from_secs(900 + 2 * 120));
        let scenario = Scenario { engine, warm_up, ..Scenario::default() };
        let outcome = weir(&trace, &impatient(10, retries, scenario));
        let context = format!("{engine}, {retries} retries: {:?}", outcome.changes);
        assert!(outcome.attainment >= 0.99 && size_at(&outcome, 2400) <= 12, "{context}");
    }
}

#[test]
fn a_client_tries_as_often_as_it_is_told_to() {
    // One runs at a time, and an answer takes 6.6 s.
    let request = Request { arrival: 0.0, prompt_tokens: 10, output_tokens: 1000 };
    let profile = Profile { max_sequences: 1, ..Profile::default() };
    for gateway in [true, false] {
        let scenario =
            Scenario { profile, gateway, settings: Settings::new(1), ..Scenario::default() };
        let failed = |retries| {
            weir(&Trace::new(vec![request; 4]).unwrap(), &impatient(5, retries, scenario)).failed
        };
        assert_eq!([0, 1, 2, 3].map(failed), [0.75, 0.5, 0.25, 0.0]);
    }
}

#[test]
fn a_burst_that_an_idle_vllm_has_room_for_buys_no_replica() {
    let burst = [Request { arrival: 900.0, prompt_tokens: 200, output_tokens: 200 }; 120];
    let trace = with_burst(&poisson(CHAT, 1200.0, |_| 0.02), burst.into_iter());
    let profile = "llama-8b-h100".parse().unwrap();
    let scenario = Scenario { profile, initial_replicas: 1, ..Scenario::default() };
    let outcome = best(Policy::WeirOnVllm, &trace, &scenario);
    assert!(outcome.changes.is_empty() && outcome.attainment == 1.0, "{:?}", outcome.changes);
}

#[test]
fn a_backlog_of_cached_prompts_asks_for_what_its_misses_need() {
    // A request computes a tenth of its prompt, so the backlog is five replicas' work for a cold
    // start. Priced whole, it would be forty's.
    let request = |arrival| {
        (Request { arrival, prompt_tokens: 5120, output_tokens: 1 }, Vec::from_iter(0..9))
    };
    let steady = poisson(CHAT, 900.0, |_| 0.5);
    let steady = steady.requests().iter().map(|steady| request(steady.arrival));
    let trace = Trace::with_prefixes(steady.chain((0..20_000).map(|_| request(800.0))).collect());
    let (trace, profile) = (trace.unwrap(), "llama-8b-a100".parse().unwrap());
    for engine in [Engine::Weir, Engine::Vllm, Engine::Sglang] {
        let scenario = Scenario { profile, engine, initial_replicas: 1, ..Scenario::default() };
        let peak = weir(&trace, &scenario).changes.iter().map(|change| change.to).max().unwrap();
        assert!((4..=7).contains(&peak), "{engine}: {peak}");
    }
}
