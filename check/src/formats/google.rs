//! Cloud Monitoring's dashboards and alert policies, and its names for Prometheus's metrics.

use std::ops::Range;

use weir_metrics::exposition::MetricType;

use super::{Naming, Reader, place};
use crate::names::{is_an_engines, is_name_character};
use crate::promql::Setting;
use crate::tree::Node;

const DOMAIN: &str = "prometheus.googleapis.com";
const LAYOUTS: [&str; 4] = ["mosaicLayout", "gridLayout", "rowLayout", "columnLayout"];
const CONDITIONS: [&str; 4] = [
    "conditionPrometheusQueryLanguage",
    "conditionMonitoringQueryLanguage",
    "conditionThreshold",
    "conditionAbsent",
];

/// Reads a dashboard, one of its data sets or an alert's condition, if the node is one.
pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>) -> bool {
    let layout = LAYOUTS.iter().map(|key| node.get(key)).find(|layout| {
        ["tiles", "widgets", "rows", "columns"]
            .iter()
            .any(|key| !layout.get(key).items().is_empty())
    });
    let condition = CONDITIONS.iter().map(|key| node.get(key)).find(|it| it.exists());
    if let Some(widgets) = layout.or(Some(node).filter(|it| it.get("timeSeriesQuery").exists())) {
        walk(reader, widgets, "a dashboard");
    } else if let Some(condition) = condition {
        let place = place("alert", node.get("displayName"));
        if node.get(CONDITIONS[0]).exists() {
            reader.query(condition.get("query"), &place, Setting::default());
        } else {
            ["query", "filter", "denominatorFilter"]
                .iter()
                .for_each(|key| filter(reader, condition.get(key), &place));
        }
    } else {
        return false;
    }
    true
}

fn walk(reader: &mut Reader<'_>, node: &Node<'_>, outer: &str) {
    let title = node.get("title");
    let own = title.exists().then(|| place("widget", title));
    let place = own.as_deref().unwrap_or(outer);
    node.items().iter().for_each(|item| walk(reader, item, place));
    for (key, child) in node.entries() {
        match &**key {
            "prometheusQuery" => {
                reader.query(child, place, Setting::default());
            }
            "timeSeriesQueryLanguage" => filter(reader, child, place),
            "timeSeriesFilter" | "numerator" | "denominator" => {
                filter(reader, child.get("filter"), place);
            }
            _ => walk(reader, child, place),
        }
    }
}

/// A filter, or a query in MQL. Of either, only the names of Prometheus's metrics are judged.
pub(super) fn filter(reader: &mut Reader<'_>, node: &Node<'_>, place: &str) {
    let Some(scalar) = node.scalar() else { return };
    if names_in(&scalar.text).next().is_some() {
        reader.names_within(scalar, names_in(&scalar.text), place, None);
    } else {
        reader.unseen(scalar, place.to_owned(), "a Cloud Monitoring metric of another source");
    }
}

/// An engine's name that another agent sent, as in `workload.googleapis.com|NAME`.
pub(super) fn relayed_name(text: &str) -> Option<(Range<usize>, Naming)> {
    let (path, name) = text.rsplit_once('|')?;
    (path.contains(".googleapis.com") && is_an_engines(name))
        .then_some((path.len() + 1..text.len(), Naming::Relayed))
}

/// The `NAME` of each `prometheus.googleapis.com/NAME/KIND`, which an HPA writes with `|`.
pub(super) fn names_in(text: &str) -> impl Iterator<Item = (Range<usize>, Naming)> {
    text.match_indices(DOMAIN).filter_map(|(offset, _)| {
        let rest = text[offset + DOMAIN.len()..].strip_prefix(['/', '|'])?;
        let length = rest.find(|c| !is_name_character(c))?;
        let kind = rest[length..].strip_prefix(['/', '|']).filter(|_| length > 0)?;
        let naming = match kind.split(|c: char| !c.is_ascii_alphabetic()).next() {
            Some("histogram") => Naming::Histogram,
            Some("gauge") => Naming::Typed(MetricType::Gauge),
            Some("counter") => Naming::Typed(MetricType::Counter),
            _ => Naming::Series,
        };
        let start = text.len() - rest.len();
        Some((start..start + length, naming))
    })
}
