//! Checks a matcher on `le` against the buckets that were scraped.

use std::collections::BTreeSet;

use super::findings::DocumentFindings;
use super::regex;
use crate::formats::Located;
use crate::promql::Bucket;
use crate::report::{Code, Finding};
use crate::schema::Schema;

/// A histogram with more is not judged.
const MOST_BUCKETS: usize = 2048;

pub(super) fn check(
    sheet: &mut DocumentFindings<'_>,
    located: &Located,
    index: usize,
    schema: &Schema,
) {
    let selector = &located.query.selectors[index];
    let name = &selector.name.text;
    let (Some(bucket), Some(series)) = (&selector.bucket, schema.series(name)) else { return };
    let value = &bucket.value;
    let is_variable =
        ["$", "[[", "{{", "<<"].iter().any(|it| value.text.trim_end_matches('$').contains(it));
    if ["", "+Inf"].contains(&&*value.text) || is_variable || !name.ends_with("_bucket") {
        return;
    } else if !(1..=MOST_BUCKETS).contains(&series.buckets.len()) {
        return sheet.pass_over(&selector.name, "asked for one bucket, which only a scrape shows");
    }
    let Some((finding, is_only_spelling)) = fault(name, bucket, &series.buckets) else { return };
    let has_alternative = located.query.alternatives_to(index).any(|it| it.name.text == *name);
    if !(has_alternative && is_only_spelling) {
        let is_doubtful = has_alternative
            || selector.may_be_absent
            || (is_only_spelling && !located.is_prometheus);
        let finding = finding.about(name).only_a_warning_if(is_doubtful);
        sheet.find(finding, &value.span, Some(&located.place));
    }
}

/// What is wrong, and whether that is only how the bound is spelt.
fn fault(name: &str, bucket: &Bucket, scraped: &BTreeSet<String>) -> Option<(Finding, bool)> {
    let wanted = &bucket.value.text;
    let pattern = match bucket.is_regex {
        true => Some(regex(&format!("^(?:{wanted})$"))?),
        false => None,
    };
    let accepts = |le: &str| pattern.as_ref().map_or(le == wanted, |it| it.is_match(le.as_bytes()));
    if scraped.iter().any(|le| accepts(le)) {
        return None;
    }
    let bounds = || scraped.iter().filter_map(|le| Some((le.parse::<f64>().ok()?, le)));
    if let Some((_, le)) = bounds().find(|(it, _)| it.is_finite() && accepts(&format!("{it:?}"))) {
        let message = format!(
            "`{name}` spells the bucket `{wanted}` as \"{le}\"; Prometheus 3 adds `.0`, and \
             Prometheus 2 does not"
        );
        return Some((Finding::warning(Code::UnknownLabel, message), true));
    }
    let number = wanted.parse::<f64>().ok();
    if let Some((_, le)) = bounds().find(|(it, _)| number == Some(*it) || accepts(&it.to_string()))
    {
        let message = format!("`{name}` spells the bucket `{wanted}` as \"{le}\"");
        return Some((Finding::error(Code::UnknownLabel, message).suggesting(le), true));
    }
    let by_bound = |a: &(f64, _), b: &(f64, _)| a.0.total_cmp(&b.0);
    let below = bounds().filter(|(bound, _)| Some(*bound) < number).max_by(by_bound);
    let above = bounds().filter(|(bound, _)| number.is_some_and(|it| *bound > it)).min_by(by_bound);
    let nearest: Vec<_> =
        below.into_iter().chain(above).map(|(_, le)| format!("\"{le}\"")).collect();
    let hint = if nearest.is_empty() { "" } else { "; the nearest: " };
    let message = format!("`{name}` has no bucket `{wanted}`{hint}{}", nearest.join(" and "));
    Some((Finding::error(Code::UnknownLabel, message), false))
}
