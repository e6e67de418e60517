//! The rules of prometheus-adapter, in its own file or in its chart's values.

use super::{AdapterRule, Api, ParentContext, Reader, place};
use crate::promql::{Setting, is_adapter_variable};
use crate::tree::Node;

/// A longer name is not copied to each `<<.Series>>`.
const LONGEST_SERIES: usize = 253;

/// Reads a rule, if the node is one.
pub(super) fn read(reader: &mut Reader<'_>, node: &Node<'_>, around: ParentContext<'_>) -> bool {
    if node.get("seriesQuery").scalar().is_none() {
        return false;
    }
    let (template, matches) = (node.at("name.as"), node.at("name.matches"));
    let place = around.within(place("adapter rule", template));
    let first = reader.contents.queries.len();
    let setting = Setting { is_prometheus: true, threshold: None };
    let series = reader.query(node.get("seriesQuery"), &place, setting).and_then(|located| {
        let name = &located.query.only_selector().filter(|it| !it.is_pattern)?.name.text;
        (name.len() <= LONGEST_SERIES).then(|| name.clone())
    });
    // It is a Go template, so a failure to parse may be ours.
    let setting = Setting { is_prometheus: false, threshold: Some(AdapterRule::ANY_TARGET) };
    if let Some(located) = reader.query(node.get("metricsQuery"), &place, setting) {
        for selector in &mut located.query.selectors {
            selector.is_rules_series = is_adapter_variable(&selector.name.text, ".Series");
            if let (true, Some(series)) = (selector.is_rules_series, &series) {
                selector.name.text.clone_from(series);
            }
        }
    }
    let filters = node.get("seriesFilters").items().iter().flat_map(|filter| {
        [("is", true), ("isNot", false)]
            .map(|(key, must)| (filter.get(key).text().to_owned(), must))
    });
    let rule = AdapterRule {
        api: match around.key {
            "rules" | "custom" => Some(Api::Custom),
            "externalRules" | "external" => Some(Api::External),
            _ => None,
        },
        queries: first..reader.contents.queries.len(),
        filters: filters.filter(|(pattern, _)| !pattern.is_empty()).collect(),
        matches: matches.scalar().filter(|it| !it.text.is_empty()).map(|it| reader.written(it)),
        template: template.text().to_owned(),
    };
    reader.contents.names_in_queries += rule.filters.len();
    prepare_fix(reader, &rule, matches);
    reader.contents.adapter_rules.push(rule);
    true
}

/// A rename is safe only if the rule then still matches its series, and gives the same name.
fn prepare_fix(reader: &mut Reader<'_>, rule: &AdapterRule, matches: &Node<'_>) {
    let queries = &mut reader.contents.queries[rule.queries.clone()];
    let Some(series_query) = queries.first_mut() else { return };
    let series = series_query.query.selectors.first().map_or("", |selector| &selector.name.text);
    let pattern = matches.text().trim_matches(['^', '$', '(', ')']);
    let is_copy = pattern == series && !series.is_empty();
    if let (true, Some(scalar), Some(start)) =
        (is_copy, matches.scalar(), matches.text().find(series))
    {
        series_query.copies =
            vec![reader.layer.enter(scalar).in_file(&(start..start + series.len()))];
    }
    let is_safe = rule.filters.is_empty()
        && !(rule.template.is_empty() || rule.template.contains('$'))
        && (is_copy || ["", ".*", ".+"].contains(&pattern));
    queries.iter_mut().for_each(|located| located.is_unsafe_to_fix = !is_safe);
}
