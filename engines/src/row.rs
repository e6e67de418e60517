//! The shorthand that the engines' tables are written in.

use weir_metrics::exposition::MetricType;

use crate::names::{Known, Presence};

/// A line of an engine's table: metrics that differ only in name. Names and labels are
/// separated by blanks.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    kind: MetricType,
    names: &'static str,
    labels: Labels,
    presence: Presence,
    is_ratio: bool,
    needed_for_scaling: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Labels {
    UsualAnd(&'static str),
    Only(&'static str),
    Any,
}

pub(crate) const fn gauges(names: &'static str) -> Row {
    Row::new(MetricType::Gauge, names)
}

pub(crate) const fn counters(names: &'static str) -> Row {
    Row::new(MetricType::Counter, names)
}

pub(crate) const fn histograms(names: &'static str) -> Row {
    Row::new(MetricType::Histogram, names)
}

impl Row {
    pub(crate) const fn new(kind: MetricType, names: &'static str) -> Self {
        let (labels, presence) = (Labels::UsualAnd(""), Presence::Always);
        Self { kind, names, labels, presence, is_ratio: false, needed_for_scaling: false }
    }

    pub(crate) const fn by(self, labels: &'static str) -> Self {
        self.labelled(Labels::UsualAnd(labels))
    }

    pub(crate) const fn labelled(self, labels: Labels) -> Self {
        Self { labels, ..self }
    }

    pub(crate) const fn present(self, presence: Presence) -> Self {
        Self { presence, ..self }
    }

    pub(crate) const fn opt_in(self) -> Self {
        self.present(Presence::OptIn)
    }

    pub(crate) const fn ratio(self) -> Self {
        Self { is_ratio: true, ..self }
    }

    pub(crate) const fn needed_for_scaling(self) -> Self {
        Self { needed_for_scaling: true, ..self }
    }

    /// For an engine that makes each series when it first has a value.
    pub(crate) fn lazily(self) -> Self {
        if self.presence == Presence::Always { self.present(Presence::OnFirstUse) } else { self }
    }
}

pub(crate) fn expand(
    prefix: &str,
    usual_labels: &'static str,
    rows: impl IntoIterator<Item = Row>,
) -> Vec<Known> {
    let words = str::split_ascii_whitespace;
    let metrics = rows.into_iter().flat_map(|row| {
        words(row.names).map(move |name| Known {
            name: format!("{prefix}{name}"),
            kind: row.kind,
            labels: match row.labels {
                Labels::UsualAnd(more) => Some(words(usual_labels).chain(words(more)).collect()),
                Labels::Only(labels) => Some(words(labels).collect()),
                Labels::Any => None,
            },
            presence: row.presence,
            is_ratio: row.is_ratio,
            needed_for_scaling: row.needed_for_scaling,
        })
    });
    metrics.collect()
}
