//! The metrics of HPAs, and of the resources that wrap or imitate them.
//!
//! A metric is known by its shape, so it is found in Helm values and other makers' resources too.

use super::{Api, Naming, ParentContext, Reader, google, keda};
use crate::promql::{Query, Setting};
use crate::tree::Node;

pub(super) const NOT_AN_ENGINES: &str = "a measure that does not come from an engine";

/// Whether resources of a kind scale something, as far as its name tells.
pub fn is_autoscaler_kind(group: &str, kind: &str) -> bool {
    let kind = kind.to_lowercase();
    ["autoscal", "scaledobject", "scaledjob"].iter().any(|word| kind.contains(word))
        || kind.ends_with("scaler")
        || kind.ends_with("inferenceservice")
        || (group == "serving.knative.dev" && kind == "service")
}

pub(super) fn is_autoscaler(node: &Node<'_>) -> bool {
    let (kind, spec) = (node.get("kind").text(), node.get("spec"));
    let group = node.get("apiVersion").text().split('/').next().unwrap_or_default();
    spec.exists() && (is_autoscaler_kind(group, kind) || spec.at("scaleTargetRef.name").exists())
}

/// Lists an autoscaler in which nothing was found, so that silence is not taken for a pass.
pub(super) fn note_unread(reader: &mut Reader<'_>, node: &Node<'_>, around: ParentContext<'_>) {
    let is_weirs = node.get("apiVersion").text().starts_with("weir.dev/");
    if let Some(kind) = node.get("kind").scalar() {
        reader.contents.is_relevant = true;
        let reason = match is_weirs {
            true => "Weir's own, which says in its condition MetricsValid what it lacks",
            false => "an autoscaler that names no metric in a known way",
        };
        reader.unseen(kind, around.autoscaler().to_owned(), reason);
    }
}

/// Reads one metric of an autoscaler, if the node is one.
pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>, around: ParentContext<'_>) -> bool {
    let size = reader.contents.size();
    let place = around.autoscaler();
    if node.get("targetMetric").exists() && node.get("targetValue").exists() {
        aibrix(reader, node, place);
    } else if let Some(name) = node.get("prometheusMetricName").scalar() {
        // GKE's AutoscalingMetric scrapes the pods, or runs a query.
        reader.names_within(name, [(0..name.text.len(), Naming::Series)], place, None);
    } else if around.key == "metrics" && node.get("promql").exists() {
        reader.query(node.at("promql.query"), place, Setting::default());
    } else {
        metric_spec(reader, node, place);
    }
    reader.contents.size() > size
}

/// In `autoscaling/v2`, `v2beta2` or `v2beta1`, or in KServe's variant of them.
fn metric_spec(reader: &mut Reader<'_>, node: &Node<'_>, place: &str) {
    let kind = node.get("type").text();
    for (key, api) in [("pods", Api::Custom), ("object", Api::Custom), ("external", Api::External)]
    {
        let source = node.get(key);
        if !source.exists() || !(kind.is_empty() || kind.eq_ignore_ascii_case(key)) {
            continue;
        }
        let (metric, target) = (source.get("metric"), source.get("target"));
        let name = metric.get("name").or(source.get("metricName"));
        let average = target.get("averageValue").or(source.get("targetAverageValue"));
        if metric.get("query").exists() && !kind.is_empty() {
            kserve_query(reader, metric, place, quantity(target.get("value").or(average)));
        } else if !kind.is_empty() || target.exists() || average.exists() {
            // Only a pod's value is certain not to be a sum.
            api_name(reader, name, place, api, quantity(average).filter(|_| key == "pods"));
        }
    }
    match kind {
        "PodMetric" => {
            let metric = node.at("podmetric.metric");
            let names = metric.get("metricNames").items().iter().chain([metric.get("query")]);
            names.for_each(|name| relayed(reader, name, place));
        }
        "Resource" | "ContainerResource" => {
            let name = node.at("resource.name").or(node.at("containerResource.name"));
            name.scalar().into_iter().for_each(|name| reader.unjudged(name, place, NOT_AN_ENGINES));
        }
        _ => {}
    }
}

/// KServe makes a KEDA trigger of it.
fn kserve_query(reader: &mut Reader<'_>, metric: &Node<'_>, place: &str, threshold: Option<f64>) {
    match metric.get("backend").scalar() {
        Some(backend) if !backend.text.eq_ignore_ascii_case("prometheus") => {
            reader.unjudged(backend, place, "a trigger with no Prometheus query");
        }
        _ => keda::query(reader, metric.get("query"), place, threshold),
    }
}

fn aibrix(reader: &mut Reader<'_>, source: &Node<'_>, place: &str) {
    let node = source.get("targetMetric");
    let Some(name) = node.scalar() else { return };
    let naming = match &*source.get("metricSourceType").text().to_lowercase() {
        _ if ["cpu", "memory"].contains(&&*name.text.to_lowercase()) => {
            return reader.unjudged(name, place, NOT_AN_ENGINES);
        }
        // Its GPU optimiser, for one, exports `vllm:deployment_replicas`.
        "external" | "domain" if source.get("endpoint").exists() => {
            return reader.unjudged(name, place, "read from another service than the engine");
        }
        "external" | "domain" => Naming::Adapter(Api::External),
        "custom" => Naming::Adapter(Api::Custom),
        _ if name.text.contains(':') => Naming::Relayed,
        _ => Naming::Aibrix,
    };
    let is_a_pods = !matches!(naming, Naming::Adapter(_));
    let threshold = quantity(source.get("targetValue")).filter(|_| is_a_pods);
    reader.names_within(name, [(0..name.text.len(), naming)], place, threshold);
}

/// A name in the custom or the external metrics API.
pub(super) fn api_name(
    reader: &mut Reader<'_>,
    node: &Node<'_>,
    place: &str,
    api: Api,
    threshold: Option<f64>,
) {
    let Some(name) = node.scalar() else { return };
    let part = google::names_in(&name.text).next().or_else(|| google::relayed_name(&name.text));
    let part = part.unwrap_or((0..name.text.len(), Naming::Adapter(api)));
    reader.names_within(name, [part], place, threshold);
}

/// A name, or each name in a query that may only look like PromQL, as `avg(name{label=value})` does.
pub(super) fn relayed(reader: &mut Reader<'_>, node: &Node<'_>, place: &str) {
    let Some(scalar) = node.scalar().filter(|it| !it.text.trim().is_empty()) else { return };
    if !scalar.text.contains(|c: char| c.is_whitespace() || "({[".contains(c)) {
        return reader.names_within(scalar, [(0..scalar.text.len(), Naming::Relayed)], place, None);
    }
    let query = Query::parse(&scalar.text, Setting::default());
    // Either side of an `or` may be absent.
    let needed: Vec<_> = (0..query.selectors.len())
        .filter(|&index| query.alternatives_to(index).next().is_none())
        .map(|index| (query.selectors[index].name.span.clone(), Naming::Relayed))
        .collect();
    if needed.is_empty() || needed.len() < query.selectors.len() {
        reader.unjudged(scalar, place, "a query that a scaler reads in its own way");
    }
    reader.names_within(scalar, needed, place, None);
}

/// A plain number, or Kubernetes's `800m`.
pub(super) fn quantity(node: &Node<'_>) -> Option<f64> {
    let text = node.text().trim();
    match text.strip_suffix('m') {
        Some(thousandths) => Some(thousandths.parse::<f64>().ok()? / 1000.0),
        None => text.parse().ok(),
    }
}
