//! The triggers of KEDA's ScaledObjects and ScaledJobs.

use super::autoscalers::{NOT_AN_ENGINES, quantity, relayed};
use super::{ParentContext, Reader, google, other_scalers, place};
use crate::promql::Setting;
use crate::tree::Node;

/// Reads a list of triggers, if the node has one.
pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>, around: ParentContext<'_>) -> bool {
    let triggers = node.get("triggers").items();
    let is_trigger = |item: &Node<'_>| item.get("type").exists() && item.get("metadata").exists();
    let has_triggers = triggers.iter().any(is_trigger);
    if has_triggers {
        triggers.iter().for_each(|item| trigger(reader, item, around));
    }
    has_triggers
}

fn trigger(reader: &mut Reader<'_>, trigger: &Node<'_>, around: ParentContext<'_>) {
    let Some(kind) = trigger.get("type").scalar() else { return };
    let settings = trigger.get("metadata");
    let name = trigger.get("name").or(settings.get("metricName"));
    let place = match around.object {
        Some(object) if !name.exists() => object.to_owned(),
        _ => around.within(place("trigger", name)),
    };
    let size = reader.contents.size();
    match &*kind.text {
        "prometheus" => {
            query(reader, settings.get("query"), &place, quantity(settings.get("threshold")))
        }
        "gcp-stackdriver" => google::filter(reader, settings.get("filter"), &place),
        // OpenTelemetry's add-on, and scalers that scrape the pods themselves.
        "external" | "external-push" | "kedify-otel" => {
            relayed(reader, settings.get("metricQuery").or(settings.get("metricName")), &place);
            for (key, value) in settings.entries() {
                if key != "metricQuery" && other_scalers::is_query_key(key) {
                    relayed(reader, value, &place);
                }
            }
        }
        "metrics-api" if settings.get("format").text() == "prometheus" => {
            relayed(reader, settings.get("valueLocation"), &place);
        }
        "cpu" | "memory" => reader.unjudged(kind, &place, NOT_AN_ENGINES),
        _ => {}
    }
    if reader.contents.size() == size {
        reader.unjudged(kind, &place, "a trigger with no Prometheus query");
    }
}

/// A query that KEDA runs, whichever resource it is written in.
pub(super) fn query(reader: &mut Reader<'_>, node: &Node<'_>, place: &str, threshold: Option<f64>) {
    let Some(scalar) = node.scalar().filter(|it| !it.text.trim().is_empty()) else { return };
    reader.contents.is_relevant = true;
    if let Some(located) = reader.query(node, place, Setting { is_prometheus: true, threshold }) {
        located.needs_one_series = true;
        if located.query.selectors.is_empty() && located.query.fault.is_none() {
            reader.unjudged(scalar, place, "a query that names no metric");
        }
    }
}
