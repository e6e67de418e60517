//! The series that queries may use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_engines::Engine;
use weir_engines::names::{Presence, is_added_by_sidecar};
use weir_metrics::catalogue::{Kind, Spec, engine, sidecar};
use weir_metrics::exposition::{Exposition, MetricType};

/// Labels that Prometheus, its operator, or common relabelling adds to a target's series.
const TARGET_LABELS: &[&str] = &[
    "job",
    "instance",
    "pod",
    "namespace",
    "service",
    "container",
    "endpoint",
    "node",
    "cluster",
    "app",
    "env",
    "environment",
    "region",
    "zone",
    "tenant",
    "replica",
    "prometheus",
    "pod_name",
    "project_id",
    "location",
];
const TARGET_LABEL_PREFIXES: &[&str] = &[
    "__",
    "exported_",
    "kubernetes_",
    "k8s_",
    "app_kubernetes_io_",
    "prometheus_",
    "cluster_",
    "weir_dev_",
    "top_level_controller_",
];

/// What is exported: by an engine's table, or by one scrape or several.
///
/// A schema speaks only for the prefixes that it has. The default has none, and judges no name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema {
    series: BTreeMap<String, Series>,
    prefixes: BTreeSet<String>,
    is_in_weir_pod: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Series {
    /// The type of its family.
    pub kind: MetricType,
    /// `None` if they are not known. The parts of a histogram share their names.
    pub labels: Option<BTreeSet<Arc<str>>>,
    /// The values of `le`, as they were scraped. Empty if they are not known.
    pub buckets: BTreeSet<String>,
}

impl Schema {
    /// All that the engine's current release can export, opt-in metrics included. For Weir
    /// that covers the sidecar, the gateway and the operator too.
    pub fn built_in(engine: Engine) -> Self {
        let mut schema = Self::default();
        schema.expect(engine);
        for metric in &engine.dialect().metrics {
            if engine == Engine::Weir || !matches!(metric.presence, Presence::Elsewhere(_)) {
                let labels = metric.labels.as_ref().map(|labels| labels.iter().copied().collect());
                schema.prefixes.insert(prefix(&metric.name).to_owned());
                schema.add(&metric.name, metric.kind, labels);
            }
        }
        schema
    }

    /// Adds one target's series. A name is stale only if no target exports it.
    pub fn add_scrape(&mut self, scrape: &Exposition<'_>) {
        self.is_in_weir_pod |=
            scrape.families().iter().any(|family| prefix(&family.name) == "weir_");
        for family in scrape.families() {
            let labels = family.samples.iter().flat_map(|sample| &sample.labels);
            let labels =
                (!family.samples.is_empty()).then(|| labels.map(|(key, _)| &**key).collect());
            self.add(&family.name, family.kind, labels);
            if !is_added_by_sidecar(&family.name, scrape) {
                self.prefixes.insert(prefix(&family.name).to_owned());
            }
            for sample in &family.samples {
                if let (Some(le), true) = (sample.label("le"), sample.name.ends_with("_bucket"))
                    && let Some(series) = self.series.get_mut(&*sample.name)
                {
                    series.buckets.insert(le.to_owned());
                }
            }
        }
    }

    /// Adds what Weir's sidecar can add to the metrics of the engines that it speaks for.
    pub fn add_sidecar(&mut self) {
        let tells_cache_use = self.tells_cache_use();
        let specs = sidecar::ADDED.iter().chain(sidecar::ALL);
        specs
            .filter(|spec| tells_cache_use || spec.name != engine::KV_CACHE_USAGE.name)
            .for_each(|spec| self.add_from_sidecar(spec));
    }

    /// Whether one of its engines says how full its cache is. If it has no engine, any may.
    fn tells_cache_use(&self) -> bool {
        let is_here = |it: &Engine| *it != Engine::Weir && self.speaks_for(it.dialect().prefix);
        let mut engines = Engine::ALL.into_iter().filter(is_here).peekable();
        engines.peek().is_none()
            || engines.any(|it| match it {
                Engine::Tei => false,
                Engine::LlamaCpp => self.series("llamacpp:kv_cache_usage_ratio").is_some(),
                Engine::Vllm | Engine::Sglang | Engine::Tgi | Engine::Weir => true,
            })
    }

    /// Adds a gauge or a counter of the sidecar's. It says nothing of other names with its prefix.
    pub fn add_from_sidecar(&mut self, spec: &Spec) {
        let kind = if spec.kind == Kind::Counter { MetricType::Counter } else { MetricType::Gauge };
        self.add(spec.name, kind, Some(spec.labels.iter().copied().collect()));
    }

    /// Speaks for the engine's prefix even if no scrape has a name under it.
    pub fn expect(&mut self, engine: Engine) {
        self.prefixes.insert(engine.dialect().prefix.to_owned());
        self.is_in_weir_pod |= engine == Engine::Weir;
    }

    /// Allows for the label `model`, which the PodMonitor of Weir's chart adds.
    pub fn expect_weir_pod(&mut self) {
        self.is_in_weir_pod = true;
    }

    /// Whether a series may have this label once it is scraped, though its exporter has not.
    pub(crate) fn is_target_label(&self, label: &str) -> bool {
        TARGET_LABELS.contains(&label)
            || TARGET_LABEL_PREFIXES.iter().any(|prefix| label.starts_with(prefix))
            || (self.is_in_weir_pod && label == "model")
    }

    fn add(&mut self, family: &str, kind: MetricType, labels: Option<BTreeSet<&str>>) {
        let labels: Option<Vec<Arc<str>>> =
            labels.map(|labels| labels.into_iter().map(Arc::from).collect());
        for &suffix in kind.suffixes() {
            let own_label = match (kind, suffix) {
                (MetricType::Histogram, "_bucket") => Some("le"),
                (MetricType::Summary, "") => Some("quantile"),
                _ => None,
            };
            let is_shared =
                |label: &&Arc<str>| suffix.is_empty() || !["le", "quantile"].contains(&&***label);
            let fresh = Series { kind, labels: Some(BTreeSet::new()), buckets: BTreeSet::new() };
            let series = self.series.entry(format!("{family}{suffix}")).or_insert(fresh);
            if series.kind != kind {
                series.kind = MetricType::Untyped;
            }
            match (&mut series.labels, &labels) {
                (Some(all), Some(more)) => all
                    .extend(more.iter().filter(is_shared).cloned().chain(own_label.map(Arc::from))),
                _ => series.labels = None,
            }
        }
    }

    pub(crate) fn series(&self, name: &str) -> Option<&Series> {
        self.series.get(name)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.series.keys().map(String::as_str)
    }

    pub(crate) fn speaks_for(&self, name: &str) -> bool {
        self.prefixes.contains(prefix(name))
    }

    /// For each label, a series that has it: the first, or one that counts running requests.
    pub(crate) fn series_by_label(&self) -> BTreeMap<&str, &str> {
        let mut chosen = BTreeMap::new();
        for (name, series) in &self.series {
            for label in series.labels.iter().flatten() {
                let best = chosen.entry(&**label).or_insert(name.as_str());
                if name.contains("running") && !best.contains("running") {
                    *best = name;
                }
            }
        }
        chosen
    }
}

/// A name up to and with its first separator: `vllm:` or `node_`.
pub(crate) fn prefix(name: &str) -> &str {
    name.find([':', '_']).map_or(name, |separator| &name[..=separator])
}
