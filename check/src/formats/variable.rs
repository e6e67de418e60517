//! Grafana's query variables, which wrap PromQL in functions of their own.

use std::ops::Range;

use super::datasource::Datasource;
use super::{Reader, place};
use crate::promql::{Fragment, Query, Setting};
use crate::tree::{Node, Scalar};

/// `query` is the text, or an object that holds it.
pub(super) fn read(
    reader: &mut Reader<'_>,
    variable: &Node<'_>,
    query: &Node<'_>,
    datasource: Datasource,
) {
    let definition = variable.get("definition");
    let candidates = [
        query,
        query.get("query"),
        query.get("expr"),
        query.get("__legacyStringValue"),
        definition,
    ];
    let text =
        candidates.into_iter().filter_map(Node::scalar).find(|scalar| !scalar.text.is_empty());
    let (Some(text), Some(setting)) = (text, datasource.setting()) else { return };
    let place = place("variable", variable.get("name"));

    let Parts { promql, label } = split(&text.text, datasource);
    let label = label.map(|span| Fragment {
        text: text.text[span.clone()].to_owned(),
        span: reader.layer.enter(text).in_file(&span),
    });
    let Some(promql) = promql else {
        return reader.contents.unanchored.extend(label.map(|label| (place, label)));
    };
    // The editor shows `definition`, a copy of the query, so a rename must change both.
    let copy = definition.scalar().filter(|copy| copy.text == text.text && copy.span != text.span);
    let copies = copy.map(|copy| name_spans(reader, copy, &promql)).unwrap_or_default();
    let Some(located) = reader.query_within(text, promql, &place, setting) else { return };
    located.copies = copies;
    if let [selector] = &mut located.query.selectors[..] {
        selector.labels.extend(label);
    }
}

fn name_spans(reader: &Reader<'_>, scalar: &Scalar<'_>, part: &Range<usize>) -> Vec<Range<usize>> {
    let layer = reader.layer.enter(scalar);
    let names = Query::parse(&scalar.text[part.clone()], Setting::default())
        .selectors
        .into_iter()
        .map(|s| s.name.span);
    names.map(|span| layer.in_file(&(part.start + span.start..part.start + span.end))).collect()
}

#[derive(Default)]
struct Parts {
    promql: Option<Range<usize>>,
    /// The label whose values are listed.
    label: Option<Range<usize>>,
}

fn split(text: &str, datasource: Datasource) -> Parts {
    let call = text.find('(').zip(text.trim_end().strip_suffix(')').map(str::len));
    let (function, inside) =
        call.map_or(("", 0..0), |(open, close)| (text[..open].trim(), open + 1..close));
    match function {
        "label_values" => {
            let last_comma = text[inside.clone()].rfind(',').map(|offset| inside.start + offset);
            let label =
                trimmed(text, last_comma.map_or(inside.start, |comma| comma + 1)..inside.end);
            let is_literal =
                text[label.clone()].chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            Parts {
                promql: last_comma.map(|comma| inside.start..comma),
                label: is_literal.then_some(label),
            }
        }
        "query_result" | "label_names" => Parts { promql: Some(inside), label: None },
        // `metrics` takes a regular expression. Anything else is a series selector, if it is ours.
        "metrics" => Parts::default(),
        _ => Parts {
            promql: (datasource != Datasource::Unknown).then_some(0..text.len()),
            label: None,
        },
    }
}

fn trimmed(text: &str, span: Range<usize>) -> Range<usize> {
    let start = span.end - text[span.clone()].trim_start().len();
    start..start + text[span].trim().len()
}
