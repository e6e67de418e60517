//! Prometheus's alerting and recording rules.

use super::{Reader, place};
use crate::promql::Setting;
use crate::tree::Node;

/// vmalert's rule groups can be in other languages.
pub(super) fn is_for_logs(node: &Node<'_>) -> bool {
    node.get("rules").exists() && ["vlogs", "graphite"].contains(&node.get("type").text())
}

/// Reads a rule, if the node is one.
pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>, is_prometheus: bool) -> bool {
    let (alert, record, query) = (node.get("alert"), node.get("record"), node.get("expr"));
    let is_rule = query.scalar().is_some() && alert.or(record).scalar().is_some();
    if is_rule {
        let place =
            if alert.exists() { place("alert", alert) } else { place("recording rule", record) };
        reader.query(query, &place, Setting { is_prometheus, threshold: None });
        reader.contents.recorded.extend(record.scalar().map(|name| name.text.to_string()));
    }
    is_rule
}
