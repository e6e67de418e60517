//! Autoscalers that are set up in annotations.

use super::autoscalers::{NOT_AN_ENGINES, api_name, quantity};
use super::{Api, ParentContext, Reader, keda, other_scalers};
use crate::promql::Setting;
use crate::tree::Node;

const KNATIVE_QUERY: &str = "autoscaling.knative.dev/prometheus-query";

pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>, around: ParentContext<'_>) {
    let annotations = node.at("metadata.annotations");
    let place = around.autoscaler();
    let has_knative_query = annotations.get(KNATIVE_QUERY).exists();
    let target = quantity(annotations.get("autoscaling.knative.dev/target"));
    for (key, value) in annotations.entries() {
        let Some(scalar) = value.scalar() else { continue };
        match &**key {
            // Where `autoscaling/v1` keeps the metrics that it has no field for.
            "autoscaling.alpha.kubernetes.io/metrics" => {
                reader.embedded(scalar, ParentContext { key, ..around }, false);
            }
            "autoscaling.alpha.kubernetes.io/current-metrics" => {}
            "autoscaling.knative.dev/metric" => match value.text() {
                "concurrency" | "rps" | "cpu" | "memory" => {
                    reader.unjudged(scalar, place, NOT_AN_ENGINES);
                }
                _ if has_knative_query => {}
                _ => api_name(reader, value, place, Api::Custom, target),
            },
            KNATIVE_QUERY => keda::query(reader, value, place, target),
            key if is_adapter_query(key) => {
                reader.contents.is_relevant = true;
                reader.query(value, place, Setting { is_prometheus: true, threshold: None });
            }
            key if key.contains("scal") && key.to_lowercase().contains("metric") => {
                other_scalers::name(reader, value, place);
            }
            _ => {}
        }
    }
}

/// kube-metrics-adapter's `metric-config.TYPE.NAME.prometheus/query`. Its older form has one
/// `NAME` for all queries, and each query's own name after the slash.
fn is_adapter_query(key: &str) -> bool {
    let parts = key.strip_prefix("metric-config.").and_then(|it| it.split_once(".prometheus/"));
    parts.is_some_and(|(metric, setting)| {
        let is_other = ["prometheus-server", "interval", "per-replica"].contains(&setting);
        setting == "query" || (metric == "external.prometheus-query" && !is_other)
    })
}
