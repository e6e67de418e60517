//! The token gauges of Weir's engine, worked out for an engine that lacks them.

use std::collections::BTreeMap;
use std::fmt;

use weir_engines::Engine;
use weir_metrics::Reading;
use weir_metrics::catalogue::Spec;
use weir_metrics::catalogue::engine::{
    BATCH_TOKEN_BUDGET, KV_CACHE_USAGE, TOKEN_CAPACITY, TOKENS_IN_BATCH, TOKENS_IN_QUEUE,
    TOKENS_IN_QUEUE_BY_PHASE,
};
use weir_metrics::exposition::{Exposition, Sample};

/// With more data-parallel engines than this, one series stands for the pod.
const MOST_PARTS: usize = 256;

/// One gauge. It has a series for each of the pod's data-parallel engines, labelled as the
/// engine labels its own, so that the two can be multiplied.
pub(crate) struct Estimate<'a> {
    pub spec: Spec,
    series: Vec<(Labels<'a>, Option<&'static str>, f64)>,
}

/// The values of `model_name` and `engine`; empty where the engine has no such label.
type Labels<'a> = [&'a str; 2];
const LABELS: Labels<'static> = ["model_name", "engine"];

/// A data-parallel engine's shares of the pod's running and waiting requests.
struct Part<'a> {
    labels: Labels<'a>,
    running: f64,
    waiting: f64,
}

/// The gauges that the scrape lacks and the reading knows. An unknown one is left out.
pub(crate) fn of<'a>(
    reading: &Reading,
    scrape: &'a Exposition<'_>,
    engine: Engine,
) -> Vec<Estimate<'a>> {
    if !reading.estimated {
        return Vec::new();
    }
    let parts = parts(scrape, engine);
    let gauge = |spec, value: &dyn Fn(&Part<'a>) -> f64| Estimate {
        spec,
        series: parts.iter().map(|part| (part.labels, None, value(part))).collect(),
    };
    let evenly =
        |spec, total: Option<f64>| total.map(|total| gauge(spec, &|_| total / parts.len() as f64));
    let phases =
        [("prefill", reading.prefill_tokens_in_queue), ("decode", reading.decode_tokens_in_queue)];
    let by_phase = parts.iter().flat_map(|part| {
        phases.map(|(phase, tokens)| (part.labels, Some(phase), tokens * part.waiting))
    });
    let mut batch = gauge(TOKENS_IN_BATCH, &|part| reading.tokens_in_batch * part.running);
    // TEI tells of a batch only when it starts or ends. The family stays, so dashboards stay valid.
    let is_unseen = engine.request_gauges().is_none() && reading.requests_waiting > 0.0;
    if is_unseen && reading.tokens_in_batch == 0.0 {
        batch.series.clear();
    }
    let estimates = [
        Some(gauge(TOKENS_IN_QUEUE, &|part| reading.tokens_in_queue() * part.waiting)),
        Some(Estimate { spec: TOKENS_IN_QUEUE_BY_PHASE, series: by_phase.collect() }),
        Some(batch),
        evenly(TOKEN_CAPACITY, reading.token_capacity),
        evenly(BATCH_TOKEN_BUDGET, reading.batch_token_budget),
        reading.kv_cache_usage.map(|usage| gauge(KV_CACHE_USAGE, &|_| usage)),
    ];
    estimates.into_iter().flatten().filter(|it| scrape.family(it.spec.name).is_none()).collect()
}

fn parts<'a>(scrape: &'a Exposition<'_>, engine: Engine) -> Vec<Part<'a>> {
    let mut requests = BTreeMap::<Labels<'a>, [f64; 2]>::new();
    for (index, name) in engine.request_gauges().into_iter().flatten().enumerate() {
        for sample in scrape.samples(name) {
            let labels = LABELS.map(|label| sample.label(label).unwrap_or_default());
            requests.entry(labels).or_default()[index] += sample.value;
        }
    }
    if !(1..=MOST_PARTS).contains(&requests.len()) {
        requests = BTreeMap::from([Default::default()]);
    }
    let share = |index: usize| {
        let (total, count) = (requests.values().map(|it| it[index]).sum::<f64>(), requests.len());
        move |own: &[f64; 2]| {
            if total.is_normal() { own[index] / total } else { 1.0 / count as f64 }
        }
    };
    let (running, waiting) = (share(0), share(1));
    let part = |(labels, own): (&Labels<'a>, _)| Part {
        labels: *labels,
        running: running(own),
        waiting: waiting(own),
    };
    requests.iter().map(part).collect()
}

/// As Prometheus text.
impl fmt::Display for Estimate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spec { name, help, .. } = self.spec;
        writeln!(f, "# HELP {name} Estimated by Weir's sidecar. {help}\n# TYPE {name} gauge")?;
        for (values, phase, value) in &self.series {
            let labels = LABELS.into_iter().zip(*values).chain(phase.map(|it| ("phase", it)));
            let labels = labels.filter(|(_, value)| !value.is_empty());
            let sample = Sample {
                name: name.into(),
                labels: labels.map(|(key, value)| (key.into(), value.into())).collect(),
                value: *value,
                line: 0,
            };
            writeln!(f, "{sample}")?;
        }
        Ok(())
    }
}
