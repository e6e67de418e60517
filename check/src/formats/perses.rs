//! Perses dashboards and variables, whose Prometheus plug-ins say what they are.

use super::Reader;
use crate::promql::Setting;
use crate::tree::Node;

const SETTING: Setting = Setting { is_prometheus: true, threshold: None };

/// How to name the node in a finding, if it is a panel or a variable.
pub(super) fn place(node: &Node<'_>) -> Option<String> {
    match node.get("kind").text() {
        "Panel" => Some(super::place("panel", node.at("spec.display.name"))),
        "ListVariable" => Some(super::place("variable", node.at("spec.name"))),
        _ => None,
    }
}

/// Reads a Prometheus plug-in's queries, if the node is one.
pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>, place: &str) -> bool {
    let spec = node.get("spec");
    let key = match node.get("kind").text() {
        "PrometheusTimeSeriesQuery" => "query",
        "PrometheusPromQLVariable" | "PrometheusPromQLAnnotation" => "expr",
        "PrometheusLabelValuesVariable" | "PrometheusLabelNamesVariable" => {
            label_variable(reader, spec, place);
            return true;
        }
        _ => return false,
    };
    reader.query(spec.get(key), place, SETTING);
    true
}

fn label_variable(reader: &mut Reader<'_>, spec: &Node<'_>, place: &str) {
    let label = spec.get("labelName").scalar().filter(|label| !label.text.contains('$'));
    let label = label.map(|label| reader.written(label));
    let matchers = spec.get("matchers").items();
    for matcher in matchers.iter().filter_map(Node::scalar) {
        let located = reader.query_within(matcher, 0..matcher.text.len(), place, SETTING);
        let selectors = located.map(|located| &mut located.query.selectors[..]);
        if let (Some([selector]), [_]) = (selectors, matchers) {
            selector.labels.extend(label.clone());
        }
    }
    if matchers.is_empty() {
        reader.contents.unanchored.extend(label.map(|label| (place.to_owned(), label)));
    }
}
