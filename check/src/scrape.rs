//! Checks a scrape itself, apart from any query.

use weir_engines::Engine;
use weir_engines::names::{Dialect, Known, Presence, dialects};
use weir_metrics::exposition::{Exposition, Family, MetricType};

use crate::report::{Code, Finding};
use crate::similar::closest;

/// The most series that hosted platforms take from one replica.
const SERIES_BUDGET: usize = 750;

/// What stops an engine from being scaled: each finding is an error about a metric that
/// scaling needs. If there is none, those metrics are finite and not negative.
pub fn check_contract(file: &str, scrape: &Exposition<'_>, engine: Engine) -> Vec<Finding> {
    let dialect = engine.dialect();
    let needed = dialect.metrics.iter().filter(|metric| metric.needed_for_scaling);
    let is_unused = is_unused(scrape, dialect);
    let faults = needed.filter_map(|metric| match exported(scrape, metric) {
        Some(family) => misshapen(family, metric, engine).or_else(|| invalid_value(family)),
        None if is_unused && metric.presence == Presence::OnFirstUse => None,
        None => Some(missing(scrape, dialect, metric)),
    });
    faults.map(|finding| in_file(finding, file)).collect()
}

/// The faults that leave scaling alone. `max_series` replaces the default budget, which
/// only Weir's engine promises to keep.
pub fn check_scrape(
    file: &str,
    scrape: &Exposition<'_>,
    engine: Option<Engine>,
    max_series: Option<usize>,
) -> Vec<Finding> {
    let mut findings: Vec<_> = ratios_above_one(scrape).collect();
    let (series, budget) = (scrape.series_count(), max_series.unwrap_or(SERIES_BUDGET));
    if series > budget {
        let is_promised = max_series.is_some() || engine == Some(Engine::Weir);
        findings.push(over_budget(scrape, series, budget).only_a_warning_if(!is_promised));
    }
    if let Some(engine) = engine {
        let dialect = engine.dialect();
        let others = dialect
            .metrics
            .iter()
            .filter(|m| m.presence == Presence::Always && !m.needed_for_scaling);
        // Another engine may be of any version, so only its former names are worth a word.
        findings.extend(others.filter_map(|metric| match (exported(scrape, metric), engine) {
            (Some(family), Engine::Weir) => misshapen(family, metric, engine),
            (None, Engine::Weir) => Some(missing(scrape, dialect, metric)),
            (Some(_), _) => None,
            (None, _) => Some(former_name(scrape, dialect, metric)?.only_a_warning_if(true)),
        }));
    }
    findings.into_iter().map(|finding| in_file(finding, file)).collect()
}

fn in_file(finding: Finding, file: &str) -> Finding {
    Finding { file: file.to_owned(), ..finding }
}

fn exported<'s, 'a>(scrape: &'s Exposition<'a>, metric: &Known) -> Option<&'s Family<'a>> {
    scrape.family(&metric.name).filter(|family| !family.samples.is_empty())
}

/// Whether an engine that makes its series on first use has yet to serve anything. An absent
/// series then means zero, provided that nothing in the scrape could be it under a new name.
fn is_unused(scrape: &Exposition<'_>, dialect: &Dialect) -> bool {
    let needed = |is_gauge| {
        let metrics = dialect.metrics.iter().filter(|metric| metric.needed_for_scaling);
        metrics.filter(move |metric| (metric.kind == MetricType::Gauge) == is_gauge)
    };
    let has_counted = needed(false).any(|counter| exported(scrape, counter).is_some());
    // A partial table cannot tell a new name from one that it leaves out, so there only the
    // counters may be absent.
    let hides_nothing = if dialect.partial {
        needed(true).all(|gauge| exported(scrape, gauge).is_some())
    } else {
        let is_known = |family: &Family<'_>| dialect.metrics.iter().any(|m| m.name == family.name);
        scrape.families().iter().all(is_known)
    };
    !has_counted && hides_nothing
}

fn missing(scrape: &Exposition<'_>, dialect: &Dialect, metric: &Known) -> Finding {
    former_name(scrape, dialect, metric).unwrap_or_else(|| {
        let name = &metric.name;
        let strangers = scrape.families().iter().map(|family| &*family.name);
        let strangers = strangers.filter(|other| dialect.metrics.iter().all(|m| m.name != *other));
        let hint = closest(name, strangers).map(|other| format!("; was it renamed to `{other}`?"));
        let message = format!("the engine does not export `{name}`{}", hint.unwrap_or_default());
        Finding::error(Code::MissingMetric, message).about(name)
    })
}

fn former_name(scrape: &Exposition<'_>, dialect: &Dialect, metric: &Known) -> Option<Finding> {
    let family = dialect.former_names(&metric.name).find_map(|old| scrape.family(old))?;
    let message =
        format!("the engine exports `{}`, a former name of `{}`", family.name, metric.name);
    Some(at(family, Finding::error(Code::RenamedMetric, message).suggesting(&metric.name)))
}

fn misshapen(family: &Family<'_>, metric: &Known, engine: Engine) -> Option<Finding> {
    let name = &metric.name;
    if family.kind != metric.kind && (engine == Engine::Weir || family.kind != MetricType::Untyped)
    {
        let message =
            format!("`{name}` is exported as {}, and should be a {}", family.kind, metric.kind);
        return Some(at(family, Finding::error(Code::WrongType, message)));
    }
    // Other engines' labels vary with version and settings, and their adapters need none.
    let mut labels = metric.labels.iter().flatten().filter(|_| engine == Engine::Weir);
    let label =
        labels.find(|label| family.samples.iter().any(|sample| sample.label(label).is_none()))?;
    Some(at(
        family,
        Finding::error(Code::MissingLabel, format!("`{name}` lacks the label `{label}`")),
    ))
}

fn invalid_value(family: &Family<'_>) -> Option<Finding> {
    let sample = family.samples.iter().find(|s| !(s.value.is_finite() && s.value >= 0.0))?;
    let message =
        format!("`{}` is {}, and should be a number from 0 up", sample.name, sample.value);
    Some(Finding { line: sample.line, ..at(family, Finding::error(Code::InvalidValue, message)) })
}

fn ratios_above_one<'s>(scrape: &'s Exposition<'_>) -> impl Iterator<Item = Finding> + 's {
    let ratios = dialects().flat_map(|dialect| &dialect.metrics).filter(|m| m.is_ratio);
    let mut names: Vec<_> = ratios.map(|metric| &metric.name).collect();
    names.sort();
    names.dedup();
    names.into_iter().filter_map(|name| {
        let sample = scrape.samples(name).find(|sample| sample.value > 1.0)?;
        let message =
            format!("`{name}` is above 1: it should be a ratio from 0 to 1, not a percentage");
        Some(Finding {
            line: sample.line,
            ..Finding::warning(Code::PercentOnRatio, message).about(name)
        })
    })
}

fn over_budget(scrape: &Exposition<'_>, series: usize, budget: usize) -> Finding {
    let message = format!("the scrape has {series} series, over its budget of {budget}");
    match scrape.families().iter().max_by_key(|family| family.samples.len()) {
        Some(largest) => {
            let message =
                format!("{message}; `{}` has the most, {}", largest.name, largest.samples.len());
            at(largest, Finding::error(Code::SeriesBudget, message))
        }
        None => Finding::error(Code::SeriesBudget, message),
    }
}

fn at(family: &Family<'_>, finding: Finding) -> Finding {
    Finding { line: family.line, ..finding.about(&family.name) }
}
