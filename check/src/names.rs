//! Says why a series name is not in a schema, if that can be said.

use std::sync::LazyLock;

use weir_engines::names::{Dialect, Fate, Known, Presence, dialects, known};
use weir_metrics::catalogue::sidecar;
use weir_metrics::exposition::MetricType;

use crate::report::{Code, Finding};
use crate::schema::{Schema, prefix};
use crate::similar::{Similar, is_slip};

/// Client libraries give these prefixes to many programs, so no scrape owns them.
const SHARED_PREFIXES: [&str; 7] =
    ["process_", "python_", "go_", "http_", "grpc_", "promhttp_", "scrape_"];
const HISTOGRAM_PARTS: [&str; 3] = ["_bucket", "_sum", "_count"];

#[derive(Clone)]
pub(crate) enum Verdict {
    Fault(Box<Finding>),
    NotJudged(String),
}

impl From<Finding> for Verdict {
    fn from(finding: Finding) -> Self {
        Self::Fault(Box::new(finding))
    }
}

/// Every series of every engine.
pub(crate) fn engines_series() -> &'static [String] {
    static SERIES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let metrics = dialects().flat_map(|dialect| &dialect.metrics);
        let parts = |it: &'static Known| it.kind.suffixes().iter().map(|end| it.name.clone() + end);
        metrics.flat_map(parts).collect()
    });
    &SERIES
}

/// The series that engines have retired, with the parts that each may have had.
pub(crate) fn retired_series() -> impl Iterator<Item = String> {
    dialects().flat_map(|dialect| &dialect.retired).flat_map(|old| {
        let successor = match old.fate {
            Fate::Renamed(new) | Fate::Replaced(new) => known(&format!("{new}_bucket")),
            Fate::Removed => None,
        };
        let parts = successor.map_or(&[""][..], |(_, metric)| metric.kind.suffixes());
        parts.iter().map(|part| format!("{}{part}", old.name))
    })
}

/// Explains a name that the schema lacks, from the surest cause to the least sure.
pub(crate) fn explain(name: &str, schema: &Schema, similar: &Similar<'_>) -> Verdict {
    let not_judged = |reason: &str| Verdict::NotJudged(reason.into());
    if name.matches(':').count() > 1 {
        return not_judged("named like a recording rule that is not among the files");
    }
    if let Some(finding) = buckets_of_a_summary(name, schema) {
        return finding.into();
    }
    if let Some(finding) = other_spelling(name, schema) {
        return finding.only_a_warning_if(SHARED_PREFIXES.contains(&prefix(name))).into();
    }
    // A pipeline may have turned the colon into an underscore, on either side.
    let with_colon = name.replacen('_', ":", usize::from(!name.contains(':')));
    let in_scope = schema.speaks_for(name) || schema.speaks_for(&swap_separator(name));
    let by_table = [name, &with_colon].into_iter().filter(|_| in_scope).find_map(|spelling| {
        let known = known(spelling).map(|(dialect, metric)| absent(name, dialect, metric, schema));
        known.or_else(|| retired(name, spelling).map(Verdict::from))
    });
    match by_table {
        Some(verdict) => verdict,
        None if in_scope && !schema.speaks_for(name) && is_an_engines(name) => {
            with_other_separator(name, schema, similar)
        }
        None if !schema.speaks_for(name) || SHARED_PREFIXES.contains(&prefix(name)) => {
            not_judged("from an exporter that no scrape or schema was given for")
        }
        None if is_unlisted(name) => not_judged("in a family of optional metrics"),
        None => unknown(name, schema, similar).into(),
    }
}

pub(crate) fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | ':')
}

/// Whether a name is in an engine's namespace, with either separator. The routers that are named
/// after an engine are other programs.
pub(crate) fn is_an_engines(name: &str) -> bool {
    let own = prefix(name).trim_end_matches([':', '_']);
    dialects().any(|dialect| dialect.prefix.trim_end_matches([':', '_']) == own)
        && name.len() > own.len()
        && !name[own.len() + 1..].starts_with("router_")
}

/// Only a warning: people name their own rules and exporters in this way too.
fn with_other_separator(name: &str, schema: &Schema, similar: &Similar<'_>) -> Verdict {
    let swapped = swap_separator(name);
    if is_unlisted(&swapped) || is_unlisted(name) {
        return Verdict::NotJudged("in a family of optional metrics".into());
    }
    let message = format!("no metric is called `{name}` or `{swapped}`");
    let suggestion = unknown(&swapped, schema, similar).suggestion;
    Finding { suggestion, ..Finding::warning(Code::UnknownMetric, message) }.into()
}

fn buckets_of_a_summary(name: &str, schema: &Schema) -> Option<Finding> {
    let family = name.strip_suffix("_bucket")?;
    schema.series(family).filter(|series| series.kind == MetricType::Summary)?;
    let message = format!("`{name}` does not exist: `{family}` is a summary, which has no buckets");
    let finding = Finding::error(Code::UnknownMetric, message)
        .suggesting(format!("{family}{{quantile=\"0.5\"}}"));
    Some(finding.only_a_warning_if(SHARED_PREFIXES.contains(&prefix(name))))
}

fn swap_separator(name: &str) -> String {
    match prefix(name).ends_with(':') {
        true => name.replacen(':', "_", 1),
        false => name.replacen('_', ":", 1),
    }
}

/// The same metric is exported, with `_total`, in lower case or with the other separator.
fn other_spelling(name: &str, schema: &Schema) -> Option<Finding> {
    let exported = |candidate: String| schema.series(&candidate).map(|_| candidate);
    if let Some(total) = exported(format!("{name}_total")) {
        let message = format!("`{name}` lacks `_total`: the counter is exported as `{total}`");
        return Some(Finding::error(Code::MissingTotal, message).suggesting(total));
    }
    if let Some(lower) = exported(name.to_lowercase()) {
        let message = format!("no metric is called `{name}`: the name is in lower case");
        return Some(Finding::error(Code::UnknownMetric, message).suggesting(lower));
    }
    let swapped = swap_separator(name);
    let actual = exported(format!("{swapped}_total")).or_else(|| exported(swapped))?;
    let message = format!(
        "`{name}` has the wrong separator, colon against underscore: it is exported as `{actual}`"
    );
    Some(Finding::error(Code::SeparatorMismatch, message).suggesting(actual))
}

/// A metric that some engine has, and that is not exported here.
fn absent(name: &str, dialect: &Dialect, metric: &Known, schema: &Schema) -> Verdict {
    let part = &name[metric.name.len()..];
    let mut former_names = dialect.former_names(&metric.name).map(|old| format!("{old}{part}"));
    if let Some(old) = former_names.find(|old| schema.series(old).is_some()) {
        let message =
            format!("`{name}` is not exported: this engine is older, and calls it `{old}`");
        return Finding::error(Code::MissingMetric, message).suggesting(old).into();
    }
    let title = dialect.title;
    Verdict::NotJudged(match metric.presence {
        Presence::Always if schema.speaks_for(dialect.prefix) && is_only_from_sidecar(name) => {
            let message = format!(
                "`{name}` is not exported by this engine; Weir's sidecar adds it where it is \
                 known, which --sidecar allows for"
            );
            return Finding::error(Code::MissingMetric, message).into();
        }
        Presence::Always if schema.speaks_for(dialect.prefix) => {
            let message =
                format!("`{name}` is not exported by this engine, though a current {title} has it");
            return Finding::error(Code::MissingMetric, message).into();
        }
        Presence::Always => format!("from {title}'s engine, which was not scraped"),
        Presence::OnFirstUse => format!("exported by {title} only once it has a value"),
        Presence::OptIn => format!("exported by {title} only with a feature turned on"),
        Presence::Elsewhere(program) => format!("from {program}, which was not scraped"),
    })
}

fn is_only_from_sidecar(name: &str) -> bool {
    sidecar::ADDED.iter().any(|spec| spec.name == name && spec.former_names.is_empty())
}

fn retired(name: &str, spelling: &str) -> Option<Finding> {
    let (dialect, old, part) = dialects().find_map(|dialect| {
        dialect.retired.iter().find_map(|old| {
            let lacks_total = old.name.strip_suffix("_total") == Some(spelling);
            let part = spelling.strip_prefix(old.name).or(lacks_total.then_some(""))?;
            (part.is_empty() || HISTOGRAM_PARTS.contains(&part)).then_some((dialect, old, part))
        })
    })?;
    let title = dialect.title;
    Some(match old.fate {
        Fate::Renamed(new) => {
            let message = format!("`{name}` was renamed to `{new}{part}`");
            Finding::error(Code::RenamedMetric, message).suggesting(format!("{new}{part}"))
        }
        Fate::Replaced(new) => {
            let message = format!("`{name}` was removed from {title}; `{new}{part}` replaces it");
            Finding::error(Code::RemovedMetric, message).suggesting(format!("{new}{part}"))
        }
        Fate::Removed => Finding::error(
            Code::RemovedMetric,
            format!("`{name}` was removed from {title}, with no successor"),
        ),
    })
}

fn is_unlisted(name: &str) -> bool {
    dialects().any(|dialect| {
        let rest = name.strip_prefix(dialect.prefix).unwrap_or_default();
        let is_creation_time = name.strip_suffix("_created").is_some_and(|stem| {
            ["_total", "_count"].iter().any(|end| known(&format!("{stem}{end}")).is_some())
        });
        is_creation_time || dialect.unlisted.iter().any(|family| rest.starts_with(family))
    })
}

/// An error if all the names under the prefix are known, or if it is plainly a slip.
fn unknown(name: &str, schema: &Schema, similar: &Similar<'_>) -> Finding {
    let siblings = || {
        dialects().flat_map(|dialect| &dialect.metrics).filter(|m| prefix(&m.name) == prefix(name))
    };
    let is_partial = dialects().any(|dialect| dialect.partial && dialect.prefix == prefix(name));
    let all_are_known = !is_partial && siblings().next().is_some();

    let stem = HISTOGRAM_PARTS.iter().chain(&["_total"]).find_map(|end| name.strip_suffix(end));
    let other_part = [Some(format!("{name}_bucket")), stem.map(String::from)]
        .into_iter()
        .flatten()
        .find(|part| schema.series(part).is_some());
    let is_candidate =
        |other: &str| schema.series(other).is_some() || prefix(other) == prefix(name);
    let likeliest = other_part.or_else(|| similar.closest(name, is_candidate).map(String::from));

    match likeliest {
        Some(other) => {
            let message = format!("no metric is called `{name}`; the closest is `{other}`");
            let doubtful = !all_are_known && !is_slip(name, &other);
            Finding::error(Code::UnknownMetric, message)
                .suggesting(other)
                .only_a_warning_if(doubtful)
        }
        None if all_are_known => {
            Finding::error(Code::UnknownMetric, format!("no metric is called `{name}`"))
        }
        None => Finding::warning(
            Code::UnknownMetric,
            format!("`{name}` is unknown; it may be optional, or gone"),
        ),
    }
}
