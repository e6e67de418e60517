//! Finds the queries in a file, whatever they are wrapped in.
//!
//! Dashboards and rules travel inside API answers, ConfigMaps, lists, operators' resources and
//! Helm values. So no wrapper is known by name: the whole tree is walked, each format is known
//! by its own shape, and a string that holds a document is read in turn.

mod adapter;
mod annotations;
mod autoscalers;
mod contents;
mod datasource;
mod google;
mod grafana;
mod grafana_v2;
mod keda;
mod other_scalers;
mod perses;
mod reader;
mod rules;
mod variable;

pub use autoscalers::is_autoscaler_kind;
pub(crate) use contents::{AdapterRule, Api, Contents, Located, Named, Naming};

use crate::budget::Budget;
use crate::report::printable;
use crate::tree::{self, Layer, Node, Scalar, SyntaxError};
use reader::Reader;

/// How many strings may enclose a document.
const MAX_EMBEDDING: usize = 4;
/// Each string around a document is a copy of it in memory. A ConfigMap holds half as much as this.
const MAX_NESTED_BYTES: usize = 2 << 20;
/// A string is read as a document only if it has one of these.
const JSON_MARKS: &[&str] = &[
    "\"panels\"",
    "\"rows\"",
    "\"elements\"",
    "\"expr\"",
    "\"templating\"",
    "\"seriesQuery\"",
    "\"timeSeriesQuery\"",
    "\"scaleTargetRef\"",
];
const YAML_MARKS: &[&str] = &[
    "expr:",
    "\"expr\":",
    "kind: Prometheus",
    "triggers:",
    "seriesQuery",
    "timeSeriesQuery:",
    "scaleTargetRef:",
    "averageValue:",
];

pub(crate) fn read(text: &str, name: &str, budget: &mut Budget) -> Contents {
    let mut contents = Contents::default();
    let mut reader = Reader { contents: &mut contents, layer: &Layer::file(text), budget };
    let mut outcome = reader.document(name, ParentContext::FILE);
    if reader.is_full() {
        let limit = reader.budget.max_names;
        let message = format!("the queries, names and labels are over the limit of {limit}");
        (*reader.contents, outcome) =
            (Contents::default(), Err(SyntaxError { offset: 0, message }));
    }
    if let Err(error) = outcome {
        reader.unreadable("the file", error);
    }
    budget.names += contents.size();
    contents
}

/// What the ancestors of a node say of it.
#[derive(Clone, Copy)]
struct ParentContext<'a> {
    key: &'a str,
    /// The Perses panel or variable.
    place: &'a str,
    /// The Kubernetes object.
    object: Option<&'a str>,
    is_prometheus: bool,
    /// It is among an autoscaler's settings.
    is_scaling: bool,
}

impl<'a> ParentContext<'a> {
    const FILE: Self = Self {
        key: "",
        place: "a dashboard",
        object: None,
        is_prometheus: true,
        is_scaling: false,
    };

    fn autoscaler(self) -> &'a str {
        self.object.unwrap_or("an autoscaler")
    }

    /// `trigger "queue" of ScaledObject "chat"`.
    fn within(self, part: String) -> String {
        self.object.map(|object| format!("{part} of {object}")).unwrap_or(part)
    }
}

impl Reader<'_> {
    fn document(&mut self, name: &str, around: ParentContext<'_>) -> Result<(), SyntaxError> {
        let values = self.budget.values;
        let root = tree::parse(self.layer.text, name, self.budget);
        let outcome = root.map(|root| self.walk(&root, around));
        self.budget.values = values;
        outcome
    }

    fn walk(&mut self, node: &Node<'_>, around: ParentContext<'_>) {
        match node {
            _ if self.is_full() => {}
            Node::Map(_) => self.map(node, around),
            Node::List(items) => items.iter().for_each(|item| self.walk(item, around)),
            Node::Scalar(_)
                if around.is_scaling
                    && self.scaling(|it| other_scalers::read(it, node, around)) => {}
            Node::Scalar(scalar) => self.search_string(scalar, around),
            Node::Nothing => {}
        }
    }

    fn map(&mut self, node: &Node<'_>, around: ParentContext<'_>) {
        let (group, kind) = (node.get("apiVersion").text(), node.get("kind").text());
        if group.starts_with("loki.") || rules::is_for_logs(node) {
            return;
        }
        let name = node.at("metadata.name");
        let object = (!kind.is_empty() && name.exists()).then(|| place(&printable(kind, 80), name));
        let is_autoscaler = autoscalers::is_autoscaler(node);
        let around = ParentContext {
            object: object.as_deref().or(around.object),
            is_scaling: around.is_scaling || is_autoscaler,
            ..around
        };
        let size = self.contents.size();
        self.scaling(|it| annotations::read(it, node, around));
        let is_known = google::read(self, node)
            || grafana::read(self, node)
            || grafana_v2::read(self, node)
            || perses::read(self, node, around.place)
            || rules::read(self, node, around.is_prometheus)
            || self.scaling(|it| {
                adapter::read(it, node, around) || autoscalers::read(it, node, around)
            });
        let has_triggers = self.scaling(|it| keda::read(it, node, around));
        self.contents.is_relevant |= is_known || has_triggers || is_container(node);
        if !is_known {
            self.children(node, around, has_triggers);
        }
        if is_autoscaler && self.contents.size() == size {
            self.scaling(|it| autoscalers::note_unread(it, node, around));
        }
    }

    fn children(&mut self, node: &Node<'_>, around: ParentContext<'_>, has_triggers: bool) {
        grafana::note_unseen_source(self, node);
        let own_place = perses::place(node);
        let place = own_place.as_deref().unwrap_or(around.place);
        let is_prometheus =
            around.is_prometheus && !node.get("apiVersion").text().contains("victoriametrics");
        // These hold copies, such as kubectl's last applied configuration, which may be stale.
        let has_spec = node.get("spec").exists();
        let is_copy = |key: &str| key == "metadata" || (key == "status" && has_spec);
        let is_read = |key: &str| has_triggers && key == "triggers";
        for (key, child) in node.entries().iter().filter(|(key, _)| !is_copy(key) && !is_read(key))
        {
            let is_scaling = around.is_scaling || other_scalers::is_scaling_key(key);
            self.walk(child, ParentContext { key, place, is_prometheus, is_scaling, ..around });
        }
    }

    fn search_string(&mut self, scalar: &Scalar<'_>, around: ParentContext<'_>) {
        let has_any = |marks: &[&str]| marks.iter().any(|mark| scalar.text.contains(mark));
        let is_json = scalar.text.trim_start().starts_with(['{', '[']) && has_any(JSON_MARKS);
        if is_json || (has_any(&["\n"]) && has_any(YAML_MARKS)) {
            // Other programs' settings may look like ours, and be templates that do not parse.
            let is_surely_ours = (is_json && around.key.ends_with("json"))
                || scalar.text.trim_start().starts_with("groups:");
            self.embedded(scalar, around, is_surely_ours);
        }
    }

    /// Reads a string as a document.
    fn embedded(&mut self, scalar: &Scalar<'_>, around: ParentContext<'_>, is_surely_ours: bool) {
        let key = || format!("`{}`", printable(around.key, 253));
        if self.layer.depth() > 0 && scalar.text.len() > MAX_NESTED_BYTES {
            let limit = MAX_NESTED_BYTES >> 20;
            let message = format!("it is inside two strings, and over the limit of {limit} MiB");
            return self.unreadable(&key(), SyntaxError { offset: scalar.span.start, message });
        }
        let layer = self.layer.enter(scalar);
        let mut inner = Reader { contents: self.contents, layer: &layer, budget: self.budget };
        let outcome = if layer.depth() > MAX_EMBEDDING {
            let message = format!("it is inside more strings than the limit of {MAX_EMBEDDING}");
            Err(SyntaxError { offset: 0, message })
        } else {
            inner.document(
                around.key,
                ParentContext { object: around.object, ..ParentContext::FILE },
            )
        };
        match outcome {
            Err(error) if is_surely_ours => inner.unreadable(&key(), error),
            Err(_) => {
                self.unseen(scalar, key(), "a string that may hold queries, and does not parse");
            }
            Ok(()) => {}
        }
    }
}

/// A dashboard or a rule file, which counts as one even with nothing in it.
fn is_container(node: &Node<'_>) -> bool {
    let kind = node.get("kind").text();
    let is_resource = kind.ends_with("Dashboard") || kind == "PrometheusRule";
    let is_rule_group = matches!(node.get("rules"), Node::List(_)) && node.get("name").exists();
    (is_resource && node.get("spec").exists())
        || is_rule_group
        || node.get("schemaVersion").exists()
}

/// `panel "Queue"`.
fn place(kind: &str, title: &Node<'_>) -> String {
    match title.text() {
        "" => format!("an unnamed {kind}"),
        title => format!("{kind} \"{}\"", printable(title, 80)),
    }
}
