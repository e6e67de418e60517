use std::time::Duration;

use serde_json::json;
use weir_metrics::Outcomes;

use super::*;
use crate::cluster::Pod;
use crate::loads::Polled;

/// Gateways that are read a second at a time, for the Model `team/m`.
#[derive(Default)]
struct Bench {
    cluster: Cluster,
    loads: Loads,
    totals: CounterTotals,
    uptime: Duration,
}

impl Bench {
    /// A gateway answers with what it holds, or without listing the Model.
    fn answer(&mut self, uid: &str, held: Option<HeldLoad>) -> &mut Self {
        let pod = json!({
            "metadata": {"name": uid, "uid": uid, "creationTimestamp": "2026-01-01T00:00:00Z"},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        let pod = Pod::summarise(&serde_json::from_value(pod).unwrap()).unwrap();
        self.cluster.gateways.insert(uid.to_owned(), pod);
        let models = held.into_iter().map(|held| ("team/m".to_owned(), held)).collect();
        let load = GatewayLoad { models, ..GatewayLoad::default() };
        let polled = Polled { answer: Some((load, self.uptime)), error: None };
        self.loads.gateways.insert(uid.to_owned(), polled);
        self
    }

    fn counts(&mut self, uid: &str, requests: f64) -> &mut Self {
        self.answer(
            uid,
            Some(HeldLoad { counters: Some(counters(requests)), ..HeldLoad::default() }),
        )
    }

    fn round(&mut self) -> (HeldLoad, Option<String>) {
        let now = Moment { uptime: self.uptime, wall: Default::default() };
        self.uptime += Duration::from_secs(1);
        let gateways = Gateways::read(&self.cluster, &self.loads, now);
        (gateways.held(&ModelKey::new("team", "m"), &mut self.totals), gateways.fault)
    }

    #[track_caller]
    fn expect(&mut self, requests: f64) {
        assert_eq!(self.round().0.counters, Some(counters(requests)));
    }
}

/// Half of the requests are abandoned, and late.
fn counters(requests: f64) -> GatewayCounters {
    let totals = |requests| RequestTotals {
        requests,
        prefill_tokens: 100.0 * requests,
        decode_tokens: 10.0 * requests,
    };
    GatewayCounters {
        arrived: totals(requests),
        abandoned: totals(requests / 2.0),
        outcomes: Outcomes { requests, late: requests / 2.0, ..Outcomes::default() },
        flex_arrived: totals(requests / 4.0),
        flex_abandoned: totals(requests / 8.0),
    }
}

#[test]
fn gateways_that_come_and_go_add_only_what_they_gain_while_they_are_read() {
    let mut bench = Bench::default();
    bench.counts("a", 1000.0).expect(0.0);
    bench.counts("a", 1004.0).counts("b", 500.0).expect(4.0);
    bench.counts("a", 1006.0).counts("b", 510.0).expect(16.0);
    bench.cluster.gateways.remove("a");
    bench.counts("b", 512.0).expect(18.0);
    assert_eq!(bench.totals.last.len(), 1);
}

#[test]
fn the_first_request_to_a_model_counts() {
    let mut bench = Bench::default();
    bench.answer("a", None).expect(0.0);
    bench.counts("a", 1.0).expect(1.0);
}

#[test]
fn a_gateway_that_restarts_or_leaps_is_counted_from_there() {
    for after in [3.0, 1e13] {
        let mut bench = Bench::default();
        bench.counts("a", 90.0).expect(0.0);
        bench.counts("a", 100.0).expect(10.0);
        bench.counts("a", after).expect(10.0);
        bench.counts("a", after + 2.0).expect(12.0);
    }
}

#[test]
fn one_missed_answer_loses_nothing_and_a_long_silence_is_not_made_up_at_once() {
    let mut bench = Bench::default();
    bench.counts("a", 0.0).counts("b", 0.0).expect(0.0);
    bench.counts("b", 0.0).expect(0.0);
    bench.counts("a", 20.0).expect(20.0);
    (0..60).for_each(|_| bench.counts("b", 0.0).expect(20.0));
    bench.counts("a", 630.0).expect(20.0);
    bench.counts("a", 640.0).expect(30.0);
}

#[test]
fn there_are_no_counters_without_a_gateway_or_while_one_is_too_old_to_count() {
    let mut bench = Bench::default();
    assert_eq!(bench.round().0.counters, None);
    bench.counts("new", 0.0).answer("old", None).expect(0.0);
    let uncounted = HeldLoad { requests_waiting: 7.0, ..HeldLoad::default() };
    assert_eq!(bench.counts("new", 4.0).answer("old", Some(uncounted)).round().0, uncounted);
    bench.cluster.gateways.remove("old");
    bench.counts("new", 6.0).expect(6.0);
}

#[test]
fn a_gateway_that_reports_an_impossible_number_is_unknown_and_hides_no_other() {
    let holding = |requests_waiting| Some(HeldLoad { requests_waiting, ..HeldLoad::default() });
    let (held, fault) =
        Bench::default().answer("a", holding(-5.0)).answer("b", holding(5.0)).round();
    assert_eq!(held.requests_waiting, 5.0);
    assert_eq!(fault.unwrap(), "Cannot read gateway a: it reports an impossible number.");
}
