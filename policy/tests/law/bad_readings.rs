//! One bad reading changes no size. Every test has the default settings.

use proptest::prelude::*;
use weir_metrics::Reading;
use weir_policy::{Replica, ReplicaState, Sample};

use crate::script::{Script, fresh, seconds};

/// The counters, and then the gauges.
const NUMBERS: usize = 12;
const COUNTERS: usize = 6;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The container restarts.
    Reset,
    /// One number is too high for one reading.
    Spike(usize, f64),
    /// One counter leaps, and counts on from there.
    Leap(usize, f64),
    Zero(usize),
    AllZero,
    Gap(u32),
    /// The sidecar serves its last scrape again.
    Repeat,
}

fn number(reading: &mut Reading, index: usize) -> Option<&mut f64> {
    let Reading { served, cost, .. } = reading;
    match index {
        0 => Some(&mut served.prompt_tokens),
        1 => Some(&mut served.generated_tokens),
        2 => served.requests_finished.as_mut(),
        3 => cost.as_mut().map(|cost| &mut cost.busy_seconds),
        4 => cost.as_mut().map(|cost| &mut cost.steps),
        5 => cost.as_mut().map(|cost| &mut cost.context_tokens),
        6 => Some(&mut reading.prefill_tokens_in_queue),
        7 => Some(&mut reading.decode_tokens_in_queue),
        8 => Some(&mut reading.requests_running),
        9 => Some(&mut reading.requests_waiting),
        10 => Some(reading.kv_cache_usage.get_or_insert_default()),
        _ => reading.max_sequences.as_mut(),
    }
}

/// Returns the size after each second of it.
fn suffer(script: &mut Script, fault: Fault) -> Vec<u32> {
    let last = *script.reading(0);
    match fault {
        Fault::Reset => script.replicas[0].state = fresh(),
        Fault::Leap(index, by) => {
            number(script.reading(0), index).into_iter().for_each(|n| *n += by)
        }
        _ => {}
    }
    let distort = |replicas: &mut [Replica]| {
        let ReplicaState::Ready(sample) = &mut replicas[0].state else { unreachable!() };
        let reading = &mut sample.as_mut().unwrap().reading;
        match fault {
            Fault::Reset | Fault::Leap(..) => {}
            Fault::Spike(index, by) => number(reading, index).into_iter().for_each(|n| *n += by),
            Fault::Zero(index) => number(reading, index).into_iter().for_each(|n| *n = 0.0),
            Fault::AllZero => {
                (0..NUMBERS).for_each(|i| number(reading, i).into_iter().for_each(|n| *n = 0.0))
            }
            Fault::Gap(_) => *sample = None,
            Fault::Repeat => *sample = Some(Sample { reading: last, age: seconds(1) }),
        }
    };
    let length = if let Fault::Gap(seconds) = fault { seconds } else { 1 };
    (0..length).map(|_| script.tick_seeing(distort).replicas).collect()
}

/// A new Model's margin still moves, so the sizes are compared with those of an undisturbed twin.
fn assert_harmless(demand: f64, cost_counters: bool, fault: Fault) {
    let [mut script, mut twin] = [(); 2].map(|()| {
        let mut script = Script::settled(demand, cost_counters);
        script.run_with_starts(900);
        script
    });
    let price = script.scaler.learned().decode_token_seconds.unwrap();
    let mut sizes = suffer(&mut script, fault);
    sizes.extend(script.run(20));
    let moved = script.scaler.learned().decode_token_seconds.unwrap() / price;
    sizes.extend(script.run(460));
    let mut undisturbed = twin.run(sizes.len() as u32);
    sizes.dedup();
    undisturbed.dedup();
    assert_eq!(sizes, undisturbed, "{fault:?}");
    assert!((0.9..1.1).contains(&moved), "{fault:?} moved the price by {moved}");
}

#[test]
fn busy_seconds_that_leap_by_an_hour_change_no_size() {
    assert_harmless(3.3, true, Fault::Leap(3, 3600.0));
    assert_harmless(3.3, true, Fault::Spike(3, 3600.0));
}

#[test]
fn one_scrape_of_zeroed_counters_changes_no_size() {
    assert_harmless(3.3, true, Fault::AllZero);
    assert_harmless(3.3, false, Fault::AllZero);
}

#[test]
fn a_backlog_in_an_engine_is_believed_at_its_second_reading() {
    let mut script = Script::settled(3.3, true);
    let size = script.size();
    let reading = script.reading(0);
    (reading.decode_tokens_in_queue, reading.requests_waiting) = (100_000.0, 1000.0);
    let sizes = script.run(2);
    assert!(sizes[0] == size && sizes[1] > size, "{sizes:?}");
}

fn any_fault() -> impl Strategy<Value = Fault> {
    let leap = || (3.5..15.0).prop_map(|exponent: f64| 10_f64.powf(exponent));
    prop_oneof![
        1 => Just(Fault::Reset),
        4 => (0..NUMBERS, leap()).prop_map(|(index, by)| Fault::Spike(index, by)),
        3 => (0..COUNTERS, leap()).prop_map(|(index, by)| Fault::Leap(index, by)),
        2 => (0..NUMBERS).prop_map(Fault::Zero),
        1 => Just(Fault::AllZero),
        1 => (1..30u32).prop_map(Fault::Gap),
        1 => Just(Fault::Repeat),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn one_bad_reading_changes_no_size(
        demand in prop::sample::select(vec![0.4, 1.4, 3.3, 7.2]),
        cost_counters: bool,
        fault in any_fault(),
    ) {
        assert_harmless(demand, cost_counters, fault);
    }

    #[test]
    fn demand_is_never_negative_whatever_is_read_or_cancelled(
        cost_counters: bool,
        faults in prop::collection::vec((any_fault(), 0.0..1e6, any::<bool>()), 1..40),
    ) {
        let mut script = Script::settled(3.3, cost_counters);
        script.settings.min_replicas = script.size();
        for (fault, held, cancelled) in faults {
            script.hold(if cancelled { 0.0 } else { held });
            suffer(&mut script, fault);
            let demand = script.scaler.demand();
            prop_assert!(demand.is_none_or(|demand| demand.is_finite() && demand >= 0.0), "{demand:?}");
        }
    }
}
