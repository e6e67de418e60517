//! Grafana's v2 dashboard schema, in which everything is a `kind` with a `spec`.

use super::datasource::{Datasource, Declared};
use super::grafana::target;
use super::{Reader, place, variable};
use crate::tree::Node;

/// Reads a dashboard's `spec`, if the node is one.
pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>) -> bool {
    let is_element = |element: &Node<'_>| element.get("kind").text().ends_with("Panel");
    let is_dashboard = node.at("layout.kind").text().ends_with("Layout")
        || node.get("elements").children().any(is_element);
    if is_dashboard {
        walk(reader, node);
    }
    is_dashboard
}

/// Variables may belong to rows and tabs too, so the whole spec is searched.
fn walk(reader: &mut Reader<'_>, node: &Node<'_>) {
    let spec = node.get("spec");
    match node.get("kind").text() {
        "Panel" => {
            let place = place("panel", spec.get("title"));
            for item in spec.at("data.spec.queries").items() {
                target(
                    reader,
                    item.at("spec.query.spec.expr"),
                    &place,
                    datasource(item.get("spec")),
                );
            }
        }
        "LibraryPanel" => {
            if let Some(kind) = node.get("kind").scalar() {
                let title = spec.get("title").or(spec.at("libraryPanel.name"));
                reader.unseen(
                    kind,
                    place("panel", title),
                    "a library panel, whose queries are not in the file",
                );
            }
        }
        "QueryVariable" => variable::read(
            reader,
            spec,
            spec.at("query.spec").or(spec.get("query")),
            datasource(spec),
        ),
        "AnnotationQuery" => {
            let query = spec.at("query.spec.expr").or(spec.at("legacyOptions.expr"));
            target(reader, query, &place("annotation", spec.get("name")), datasource(spec));
        }
        _ => node.children().for_each(|child| walk(reader, child)),
    }
}

/// The plug-in is the query's `group`; in v2alpha1 it was its `kind`.
fn datasource(owner: &Node<'_>) -> Datasource {
    let plugin = match owner.at("query.kind").text() {
        "DataQuery" => owner.at("query.group").text(),
        kind => kind,
    };
    let reference = owner.at("query.datasource").or(owner.get("datasource"));
    Datasource::of_type(plugin).or(Datasource::of(reference, &Declared::default()))
}
