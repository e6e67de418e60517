//! What is kept of a file. Positions are bytes of its text.

use std::collections::HashSet;
use std::ops::Range;

use weir_metrics::exposition::MetricType;

use crate::promql::{Fragment, Query};
use crate::report::Finding;

#[derive(Default)]
pub(crate) struct Contents {
    /// It has a dashboard, a rule or an autoscaler, even if one without queries.
    pub is_relevant: bool,
    pub queries: Vec<Located>,
    /// How many selectors and labels the queries have.
    pub names_in_queries: usize,
    /// The metrics that it names outside any query.
    pub named: Vec<Named>,
    pub adapter_rules: Vec<AdapterRule>,
    /// The names that its recording rules define.
    pub recorded: Vec<String>,
    /// Variables that list a label's values over every metric: the place and the label.
    pub unanchored: Vec<(String, Fragment)>,
    /// What holds queries that cannot be seen, or scales in a way that cannot be judged, and why.
    pub unseen: Vec<(Fragment, &'static str)>,
    /// Where each name or unseen thing starts that an autoscaler depends on.
    pub scaled_on: HashSet<usize>,
    pub unreadable: Vec<(Finding, Range<usize>)>,
}

impl Contents {
    /// How many things it holds.
    pub(crate) fn size(&self) -> usize {
        self.queries.len()
            + self.names_in_queries
            + self.named.len()
            + self.adapter_rules.len()
            + self.recorded.len()
            + self.unanchored.len()
            + self.unseen.len()
            + self.unreadable.len()
    }
}

pub(crate) struct Located {
    pub query: Query,
    pub place: String,
    pub span: Range<usize>,
    /// For each selector, where a copy of the query has its name.
    pub copies: Vec<Range<usize>>,
    /// Prometheus runs it, not a server that may spell or store series in another way.
    pub is_prometheus: bool,
    /// KEDA runs it, and fails if it returns more than one series.
    pub needs_one_series: bool,
    /// A rename here needs other changes, so it is left to a person.
    pub is_unsafe_to_fix: bool,
}

/// A metric that is asked for by name alone.
pub(crate) struct Named {
    pub name: Fragment,
    pub place: String,
    pub naming: Naming,
    /// What each pod's value is compared with.
    pub threshold: Option<f64>,
}

/// How a name comes from that of a series.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Naming {
    /// It is the series's own.
    Series,
    /// It is the series's own, but is stored apart for each type.
    Typed(MetricType),
    /// It is a histogram's, without `_bucket`.
    Histogram,
    /// An adapter gives it, by a rule that may be among the files.
    Adapter(Api),
    /// A collector or a scaler of another make passes it on, and may change it.
    Relayed,
    /// It is one of AIBrix's, which are vLLM's without the prefix.
    Aibrix,
}

/// Where an HPA asks for a metric.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Api {
    Custom,
    External,
}

/// A rule of prometheus-adapter.
pub(crate) struct AdapterRule {
    /// `None` if the file does not show it.
    pub api: Option<Api>,
    /// Its `seriesQuery` and its `metricsQuery`, among the file's queries.
    pub queries: Range<usize>,
    /// Regular expressions on a series's name, and whether each must match.
    pub filters: Vec<(String, bool)>,
    /// `name.matches`.
    pub matches: Option<Fragment>,
    /// `name.as`.
    pub template: String,
}

impl AdapterRule {
    /// Stands for an HPA's target in a `metricsQuery`. A selector has it as its threshold if its
    /// values reach the HPA unscaled.
    pub(crate) const ANY_TARGET: f64 = f64::NEG_INFINITY;
}
