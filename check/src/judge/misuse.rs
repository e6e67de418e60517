//! What is wrong with the use of a series, apart from its name.

use std::collections::BTreeMap;

use weir_engines::names::known;
use weir_metrics::exposition::MetricType;

use crate::promql::{Fragment, Selector};
use crate::report::{Code, Finding};
use crate::schema::Schema;
use crate::similar::closest;

/// How many of a series's labels are searched for a misspelt one.
const MOST_LABELS: usize = 128;

pub(super) fn misuses<'s>(selector: &'s Selector, schema: &Schema) -> Vec<(Finding, &'s Fragment)> {
    let name = &selector.name.text;
    let mut found = Vec::new();
    if let (Some(aggregation), true) = (&selector.loses_le_in, name.ends_with("_bucket")) {
        let message = format!(
            "`{}` drops the label `le` of `{name}`, which histogram_quantile needs",
            aggregation.text
        );
        let finding = Finding::error(Code::QuantileDropsLe, message);
        found.push((finding.suggesting(format!("{} by (le)", aggregation.text)), aggregation));
    }
    found.extend(percent_on_ratio(name, selector.threshold).map(|it| (it, &selector.name)));
    let Some(series) = schema.series(name) else { return found };
    // Some exporters type a running total as a gauge.
    if let (Some(function), MetricType::Gauge, false) =
        (selector.counter_function, series.kind, name.ends_with("_total"))
    {
        let message =
            format!("`{name}` is a gauge, and `{function}` takes each fall for a counter reset");
        let instead = match function {
            "increase" => "delta",
            "resets" => "changes",
            _ => "deriv",
        };
        found.push((
            Finding::warning(Code::RateOfGauge, message).suggesting(instead),
            &selector.name,
        ));
    }
    if let Some(labels) = &series.labels {
        let is_unknown = |label: &&Fragment| {
            !labels.contains(&*label.text) && !schema.is_target_label(&label.text)
        };
        for label in selector.labels.iter().filter(is_unknown) {
            let message =
                format!("`{name}` has no label `{}`, unless your relabelling adds it", label.text);
            let mut finding = Finding::warning(Code::UnknownLabel, message);
            let others = || labels.iter().map(|other| &**other).take(MOST_LABELS);
            let longer = others().find(|other| other.starts_with(&label.text));
            finding.suggestion =
                longer.or_else(|| closest(&label.text, others())).map(String::from);
            found.push((finding, label));
        }
    }
    found
}

pub(super) fn percent_on_ratio(name: &str, threshold: Option<f64>) -> Option<Finding> {
    let is_ratio = || known(name).is_some_and(|(_, metric)| metric.is_ratio);
    let threshold = threshold.filter(|&threshold| threshold > 1.0 && is_ratio())?;
    let message =
        format!("`{name}` is a ratio from 0 to 1, so it never reaches the threshold {threshold}");
    Some(
        Finding::warning(Code::PercentOnRatio, message).suggesting((threshold / 100.0).to_string()),
    )
}

/// node_exporter has a `model_name` too: the battery's. `anchors` has a series for each label.
pub(super) fn unanchored(
    label: &str,
    schema: &Schema,
    anchors: &BTreeMap<&str, &str>,
) -> Option<Finding> {
    let anchor = anchors.get(label).copied();
    let is_ours = label == "model_name" || (anchor.is_some() && !schema.is_target_label(label));
    let message = format!("this lists `{label}` from every exporter; anchor it to one metric");
    is_ours.then(|| {
        Finding::warning(Code::UnanchoredVariable, message)
            .suggesting(format!("label_values({}, {label})", anchor.unwrap_or("METRIC")))
    })
}
