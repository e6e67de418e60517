//! Every counter of every engine, zeroed or leaping for one scrape.

use weir_engines::Scrape;

use super::*;

/// Steady traffic: each counter gains the same every second, and each gauge stands still.
#[derive(Clone, Copy)]
struct Steady<'a> {
    second: f64,
    /// The counters whose names hold this text are multiplied by this factor.
    fault: Option<(&'a str, f64)>,
}

impl Scrape for Steady<'_> {
    fn total(&self, name: &'static str) -> Option<f64> {
        let has = |part| name.contains(part);
        let is_counter = ["_total", "_sum", "_count", "_success"].iter().any(|e| name.ends_with(e));
        let rate = match () {
            () if !is_counter => return Some(if has("usage") { 0.5 } else { 3.0 }),
            () if has("cached") || has("hits") || has("aborted") => 1.0,
            () if has("idle") => 0.25,
            () if has("seconds_total") || has("duration_sum") || has("seconds_sum") => 0.5,
            () if name.ends_with("_count") || has("success") || has("requests") => 4.0,
            () if has("size_sum") => 4.0,
            () => 1024.0,
        };
        let factor = self.fault.filter(|(part, _)| has(part)).map_or(1.0, |(_, factor)| factor);
        Some(rate * self.second * factor)
    }

    fn total_where(&self, name: &'static str, _: &str, _: &str) -> Option<f64> {
        self.total(name).filter(|_| name.contains("realtime"))
    }
}

fn readings<'a>(engine: Engine, scrapes: impl Iterator<Item = Steady<'a>>) -> Vec<Reading> {
    let mut adapter = Adapter::new(engine, AssumedLengths::default());
    scrapes.zip(0..).map(|(scrape, now)| adapter.read(&scrape, f64::from(now))).collect()
}

fn numbers(reading: &Reading) -> [f64; 6] {
    let ((prompt, generated), cost) = (served(reading), cost(reading));
    let finished = reading.served.requests_finished.unwrap_or(0.0);
    [prompt, generated, finished, cost.steps, cost.busy_seconds, cost.context_tokens]
}

fn with_fault(fault: Option<(&str, f64)>) -> impl Iterator<Item = Steady<'_>> {
    (0..10)
        .map(move |second| Steady { second: second.into(), fault: fault.filter(|_| second == 5) })
}

fn never_fall(readings: &[Reading]) -> bool {
    let rises = |a, b| numbers(a).into_iter().zip(numbers(b)).all(|(a, b)| a <= b);
    readings.windows(2).all(|pair| rises(&pair[0], &pair[1]))
}

#[test]
fn one_scrape_of_zeros_or_of_a_leap_is_gone_by_the_next() {
    for engine in Engine::ALL {
        let clean = readings(engine, with_fault(None));
        assert!(served(&clean[9]).0 > 0.0 && cost(&clean[9]).busy_seconds > 0.0, "{engine}");
        for part in ["", "prompt", "cached", "generat", "_sum", "_count", "seconds"] {
            for factor in [0.0, 1e6] {
                let found = readings(engine, with_fault(Some((part, factor))));
                for (found, clean) in found.iter().zip(&clean).skip(6) {
                    numbers(found).into_iter().zip(numbers(clean)).for_each(|(a, b)| {
                        assert!((a - b).abs() < 1e-6, "{engine}, {part} x {factor}: {a} for {b}");
                    });
                    assert_eq!(found.tokens_in_queue(), clean.tokens_in_queue(), "{engine}");
                }
                assert!(factor > 0.0 || never_fall(&found), "{engine}, {part}");
            }
        }
    }
}

#[test]
fn counters_go_on_across_a_restart() {
    for engine in Engine::ALL {
        let seconds =
            (0..10).chain(0..4).map(|second| Steady { second: second.into(), fault: None });
        let found = readings(engine, seconds);
        assert!(never_fall(&found), "{engine}");
        assert_near(served(&found[13]).0, 12.0 * served(&found[1]).0);
    }
}
