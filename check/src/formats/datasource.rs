//! Tells which of a Grafana dashboard's queries go to Prometheus.

use std::collections::HashMap;

use crate::promql::Setting;
use crate::tree::Node;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Datasource {
    Prometheus,
    /// A server whose language is PromQL and more.
    Compatible,
    /// The default one, or one that only the Grafana server can look up.
    Unknown,
    Other,
}

/// The datasources that a dashboard's variables and inputs stand for, by name.
#[derive(Default)]
pub(super) struct Declared<'a>(HashMap<&'a str, Datasource>);

impl<'a> Declared<'a> {
    pub(super) fn by(dashboard: &'a Node<'_>) -> Self {
        let mut declared = HashMap::new();
        for (list, key) in [("templating.list", "query"), ("__inputs", "pluginId")] {
            let items = dashboard.at(list).items().iter();
            for item in items.filter(|item| item.get("type").text() == "datasource") {
                let entry = declared.entry(item.get("name").text()).or_insert(Datasource::Unknown);
                *entry = entry.or(Datasource::of_type(item.get(key).text()));
            }
        }
        Self(declared)
    }
}

impl Datasource {
    /// By a plug-in's name.
    pub(super) fn of_type(plugin: &str) -> Self {
        match plugin {
            "" | "datasource" | "mixed" => Self::Unknown,
            _ if plugin.contains('$') => Self::Unknown,
            _ if plugin.to_lowercase().contains("prometheus") => Self::Prometheus,
            "victoriametrics-datasource" | "victoriametrics-metrics-datasource" => Self::Compatible,
            _ => Self::Other,
        }
    }

    /// By a `datasource` field: a name, a variable, or an object with a type and a uid.
    pub(super) fn of(reference: &Node<'_>, declared: &Declared<'_>) -> Self {
        let name = reference.get("uid").or(reference.get("name")).or(reference).text();
        let variable = declared.0.get(name.trim_matches(['$', '{', '}', '[', ']'])).copied();
        let by_type = Self::of_type(reference.get("type").text());
        by_type.or(variable.unwrap_or(Self::Unknown)).or(Self::of_name(name))
    }

    fn of_name(name: &str) -> Self {
        let name = name.to_lowercase();
        let is_built_in =
            ["-- grafana --", "-- dashboard --", "grafana", "__expr__", "-100"].contains(&&*name);
        let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let is_other = has_any(&["loki", "influx", "graphite", "elasticsearch", "cloudwatch"])
            && !has_any(&["prom", "metric"]);
        if is_built_in || is_other { Self::Other } else { Self::Unknown }
    }

    pub(super) fn or(self, fallback: Self) -> Self {
        if self == Self::Unknown { fallback } else { self }
    }

    /// How to read its queries; `None` if they are not PromQL.
    pub(super) fn setting(self) -> Option<Setting> {
        (self != Self::Other)
            .then_some(Setting { is_prometheus: self == Self::Prometheus, threshold: None })
    }
}
