//! Grafana's classic dashboard model, and its alert rules.

use std::collections::HashSet;

use super::datasource::{Datasource, Declared};
use super::{Reader, place, variable};
use crate::tree::Node;

/// Reads a dashboard, a library panel or an alert rule, if the node is one.
pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>) -> bool {
    let is_list = |path| matches!(node.at(path), Node::List(_));
    let has = |list, path| node.get(list).items().iter().any(|item| item.at(path).exists());
    if ["panels", "rows", "templating.list", "annotations.list"].into_iter().any(is_list)
        || has("targets", "expr")
    {
        dashboard(reader, node);
    } else if has("data", "model.expr") {
        alert_rule(reader, node);
    } else {
        return false;
    }
    true
}

/// The Grafana operator can also take a dashboard from somewhere else, or compressed.
pub(super) fn note_unseen_source(reader: &mut Reader<'_>, node: &Node<'_>) {
    let is_unseen = match node.get("kind").text() {
        "GrafanaDashboard" => !node.at("spec.json").exists(),
        "ConfigMap" => {
            node.get("binaryData").entries().iter().any(|(key, _)| key.contains(".json"))
        }
        _ => false,
    };
    if let (true, Some(kind)) = (is_unseen, node.get("kind").scalar()) {
        reader.contents.is_relevant = true;
        reader.unseen(
            kind,
            place(&kind.text, node.at("metadata.name")),
            "compressed, or kept somewhere else",
        );
    }
}

/// What a dashboard declares for all its panels.
struct Shared<'a> {
    datasources: Declared<'a>,
    library_panels: HashSet<&'a str>,
}

fn dashboard(reader: &mut Reader<'_>, dashboard: &Node<'_>) {
    let elements = dashboard.get("__elements");
    let library_panels = elements.children().map(|element| element.get("uid").text()).collect();
    let shared = Shared { datasources: Declared::by(dashboard), library_panels };
    panel(reader, dashboard, &shared);
    for element in elements.children() {
        panel(reader, element.get("model"), &shared);
    }
    for item in dashboard.at("templating.list").items() {
        if ["query", ""].contains(&item.get("type").text()) {
            let datasource = Datasource::of(item.get("datasource"), &shared.datasources);
            variable::read(reader, item, item.get("query"), datasource);
        }
    }
    for item in dashboard.at("annotations.list").items() {
        let datasource = Datasource::of(item.get("datasource"), &shared.datasources);
        let query = item.at("target.expr").or(item.get("expr"));
        target(reader, query, &place("annotation", item.get("name")), datasource);
    }
}

/// A panel, or what holds panels: a row of either generation, or the dashboard.
fn panel(reader: &mut Reader<'_>, node: &Node<'_>, shared: &Shared<'_>) {
    let place = place("panel", node.get("title"));
    let inherited = Datasource::of(node.get("datasource"), &shared.datasources);
    for item in node.get("targets").items() {
        let datasource = Datasource::of(item.get("datasource"), &shared.datasources).or(inherited);
        target(reader, item.get("expr"), &place, datasource);
    }
    let library = node.at("libraryPanel.uid");
    let is_exported = shared.library_panels.contains(library.text());
    if let (Some(uid), false) = (library.scalar(), is_exported) {
        reader.unseen(uid, place, "a library panel, whose queries are not in the file");
    }
    for child in node.get("rows").items().iter().chain(node.get("panels").items()) {
        panel(reader, child, shared);
    }
}

fn alert_rule(reader: &mut Reader<'_>, rule: &Node<'_>) {
    let place = place("alert", rule.get("title"));
    for item in rule.get("data").items() {
        let reference = item.at("model.datasource").or(item.get("datasourceUid"));
        let datasource = Datasource::of(reference, &Declared::default());
        target(reader, item.at("model.expr"), &place, datasource);
    }
    if let Some(name) = rule.at("record.metric").scalar() {
        reader.contents.recorded.push(name.text.to_string());
    }
}

pub(super) fn target(
    reader: &mut Reader<'_>,
    query: &Node<'_>,
    place: &str,
    datasource: Datasource,
) {
    match (datasource.setting(), query.scalar()) {
        (Some(setting), _) => {
            reader.query(query, place, setting);
        }
        (None, Some(query)) => {
            reader.unseen(query, place.to_owned(), "sent to another kind of datasource")
        }
        (None, None) => {}
    }
}
