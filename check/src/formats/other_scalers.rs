//! Autoscalers of no known format, whose settings are told by their keys.

use super::autoscalers::relayed;
use super::{ParentContext, Reader};
use crate::names::{is_an_engines, is_name_character};
use crate::promql::Setting;
use crate::tree::Node;

const UNKNOWN: &str = "a setting of an autoscaler whose format is not known";

/// Whether what is under a key sets up an autoscaler, as `autoscaling` in a chart's values does.
pub(super) fn is_scaling_key(key: &str) -> bool {
    let key = key.to_lowercase();
    ["autoscal", "scaling", "scaler", "scaledobject", "keda"].iter().any(|word| key.contains(word))
        || key.starts_with("hpa")
        || key.ends_with("hpa")
}

pub(super) fn is_query_key(key: &str) -> bool {
    ends_in(key, &["query", "promql", "expr"])
}

fn ends_in(key: &str, words: &[&str]) -> bool {
    words.iter().any(|word| {
        let end = key.get(key.len().saturating_sub(word.len())..);
        end.is_some_and(|end| end.eq_ignore_ascii_case(word))
    })
}

/// Reads a setting, if it names a metric or holds a query.
pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>, around: ParentContext<'_>) -> bool {
    let (key, text) = (around.key, node.text().trim());
    let ends_with = |words: &[&str]| ends_in(key, words);
    let is_query = is_query_key(key);
    let is_metric = ends_with(&["metric", "metricname", "metric_name", "metricnames"]);
    if is_query && text.split(|c| !is_name_character(c)).any(is_an_engines) {
        reader.contents.is_relevant = true;
        reader.query(node, around.autoscaler(), Setting::default());
    } else if (is_query || is_metric) && !["", "true", "false"].contains(&text)
        || ends_with(&["name", "metrics"]) && is_an_engines_name(text)
    {
        name(reader, node, around.autoscaler());
    } else {
        return false;
    }
    true
}

/// Judges an engine's name, and lists anything else as not judged.
pub(super) fn name(reader: &mut Reader<'_>, node: &Node<'_>, place: &str) {
    match node.scalar() {
        Some(scalar) if !is_an_engines_name(&scalar.text) => {
            reader.unjudged(scalar, place, UNKNOWN)
        }
        _ => relayed(reader, node, place),
    }
}

fn is_an_engines_name(text: &str) -> bool {
    text.chars().all(is_name_character) && is_an_engines(text)
}
