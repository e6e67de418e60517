//! Each adapter, fed scrapes a second apart as its engine would write them.

mod bad_scrapes;
mod llamacpp;
mod sglang;
mod tei;
mod tgi;
mod vllm;

use weir_engines::{Adapter, AssumedLengths, Engine};
use weir_metrics::exposition::Exposition;
use weir_metrics::{CostCounters, Reading};

struct Replica {
    adapter: Adapter,
    now: f64,
}

impl Replica {
    fn new(engine: Engine) -> Self {
        Self { adapter: Adapter::new(engine, AssumedLengths::default()), now: 0.0 }
    }

    /// One that has been scraped once, before any request.
    fn started(engine: Engine) -> Self {
        let mut replica = Self::new(engine);
        replica.read("");
        replica
    }

    fn read(&mut self, body: &str) -> Reading {
        self.now += 1.0;
        let reading = self.adapter.read(&Exposition::parse(body).unwrap(), self.now);
        assert!(reading.is_plausible(), "{reading:?}");
        reading
    }
}

fn histogram(name: &str, sum: f64, count: f64) -> String {
    format!("# TYPE {name} histogram\n{name}_sum {sum}\n{name}_count {count}\n")
}

fn cost(reading: &Reading) -> CostCounters {
    reading.cost.unwrap()
}

fn served(reading: &Reading) -> (f64, f64) {
    (reading.served.prompt_tokens, reading.served.generated_tokens)
}

fn ended(reading: &Reading) -> (Option<f64>, Option<f64>) {
    (reading.served.requests_finished, reading.served.requests_aborted)
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-6 * expected.max(1.0), "{found} is not {expected}");
}
