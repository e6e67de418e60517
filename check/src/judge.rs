//! Judges documents' queries against a schema.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use weir_engines::Engine;
use weir_engines::names::{KEPT_BY_ROUTER, Presence, known};
use weir_metrics::exposition::MetricType;

use crate::document::Document;
use crate::formats::Located;
use crate::names::{self, Verdict};
use crate::promql::{Fragment, Selector};
use crate::report::{Code, Finding, NotJudged, Report};
use crate::schema::Schema;

/// Series that Prometheus itself makes.
const SYNTHETIC: &[&str] = &["up", "ALERTS", "ALERTS_FOR_STATE"];

/// Checks the documents together: a rule in one may record a name that another uses.
pub fn check(documents: &[Document], schema: &Schema) -> Report {
    let recorded = documents.iter().flat_map(|document| &document.contents.recorded);
    let mut judge = Judge {
        schema,
        defined: recorded.map(String::as_str).chain(SYNTHETIC.iter().copied()).collect(),
        verdicts: HashMap::new(),
    };
    let mut report = Report::default();
    for document in documents {
        let mut sheet = Sheet {
            document,
            findings: Vec::new(),
            not_judged: Vec::new(),
            uses_router: uses_router(document),
        };
        judge.document(&mut sheet);
        sheet.add_to(&mut report);
    }
    report
}

struct Judge<'a> {
    schema: &'a Schema,
    defined: HashSet<&'a str>,
    verdicts: HashMap<&'a str, Verdict>,
}

/// What is said of one document.
struct Sheet<'a> {
    document: &'a Document,
    findings: Vec<Finding>,
    not_judged: Vec<NotJudged>,
    uses_router: bool,
}

impl<'a> Judge<'a> {
    fn document(&mut self, sheet: &mut Sheet<'a>) {
        let contents = &sheet.document.contents;
        for (finding, span) in &contents.unreadable {
            sheet.find(finding.clone(), span, None);
        }
        for (subject, reason) in &contents.unseen {
            sheet.pass_over(subject, reason);
        }
        for (place, label) in &contents.unanchored {
            if let Some(finding) = unanchored(label, self.schema) {
                sheet.find(finding, &label.span, Some(place));
            }
        }
        for located in &contents.queries {
            if let Some(fault) = &located.query.fault {
                sheet.find(fault.clone(), &located.span, Some(&located.place));
            }
            (0..located.query.selectors.len())
                .for_each(|index| self.selector(sheet, located, index));
        }
    }

    fn selector(&mut self, sheet: &mut Sheet<'a>, located: &'a Located, index: usize) {
        let selector = &located.query.selectors[index];
        let name = selector.name.text.as_str();
        for (finding, at) in misuses(selector, self.schema) {
            sheet.find(finding.about(name), &at.span, Some(&located.place));
        }
        if selector.is_pattern {
            return sheet.pass_over(&selector.name, "named by a variable or a pattern");
        }
        if self.schema.series(name).is_some() || self.defined.contains(name) {
            return;
        }
        let is_by_server = selector.labels.iter().any(|label| label.text == "server");
        if (sheet.uses_router || is_by_server) && KEPT_BY_ROUTER.contains(&name) {
            return sheet.pass_over(
                &selector.name,
                "from production-stack's router, which was not scraped",
            );
        }
        match self.verdicts.entry(name).or_insert_with(|| names::explain(name, self.schema)).clone()
        {
            Verdict::NotJudged(reason) => sheet.pass_over(&selector.name, &reason),
            Verdict::Fault(finding) => self.absent(sheet, located, index, *finding),
        }
    }

    /// Reports a name that selects nothing, unless the query is written to allow for that.
    fn absent(&self, sheet: &mut Sheet<'_>, located: &Located, index: usize, mut finding: Finding) {
        let selector = &located.query.selectors[index];
        let name = &selector.name;
        let stand_ins: Vec<_> = located
            .query
            .alternatives_to(index)
            .map(|other| &other.name.text)
            .filter(|other| self.schema.series(other).is_some())
            .collect();
        if finding.suggestion.as_ref().is_some_and(|successor| stand_ins.contains(&successor)) {
            return sheet.pass_over(name, "one of two spellings that an `or` chooses between");
        }
        // `or vector(0)` allows for a metric that comes and goes, but it only hides a rename.
        let has_known_cause = finding.suggestion.is_some() || finding.code == Code::RemovedMetric;
        let is_allowed_for = selector.may_be_absent
            || (!has_known_cause && (selector.has_fallback || !stand_ins.is_empty()));

        // With a changed separator, what a pipeline does to the new name is not known.
        let source = &sheet.document.source;
        if finding.code == Code::RenamedMetric && name.text.contains(':') && !source.is_lossy {
            let spans = [&name.span].into_iter().chain(located.copies.get(index));
            let is_verbatim =
                |span: &&Range<usize>| source.text.get((*span).clone()) == Some(&name.text);
            finding.renames = spans.filter(is_verbatim).cloned().collect();
        }
        sheet.find(
            finding.about(&name.text).only_a_warning_if(is_allowed_for),
            &name.span,
            Some(&located.place),
        );
    }
}

impl Sheet<'_> {
    fn find(&mut self, finding: Finding, span: &Range<usize>, place: Option<&String>) {
        self.findings
            .push(self.document.source.locate(Finding { place: place.cloned(), ..finding }, span));
    }

    fn pass_over(&mut self, subject: &Fragment, reason: &str) {
        let source = &self.document.source;
        self.not_judged.push(NotJudged {
            file: source.name.clone(),
            line: source.line(subject.span.start),
            subject: subject.text.clone(),
            reason: reason.to_owned(),
        });
    }

    /// A YAML alias repeats a query, but its findings are listed once; so is each subject.
    fn add_to(mut self, report: &mut Report) {
        let selectors = selectors(self.document).filter(|selector| !selector.is_pattern);
        report.metrics.extend(selectors.map(|selector| selector.name.text.clone()));

        let identity = |finding: &Finding| (finding.line, finding.column, finding.code);
        self.findings.sort_by_key(identity);
        self.findings.dedup_by_key(|finding| identity(finding));
        report.findings.append(&mut self.findings);

        let mut seen = HashSet::new();
        self.not_judged.sort_by_key(|item| item.line);
        report.not_judged.extend(
            self.not_judged
                .into_iter()
                .filter(|item| seen.insert((item.subject.clone(), item.reason.clone()))),
        );
    }
}

fn selectors(document: &Document) -> impl Iterator<Item = &Selector> {
    document.contents.queries.iter().flat_map(|located| &located.query.selectors)
}

/// A file that uses the router's own names means the router by those that it shares.
fn uses_router(document: &Document) -> bool {
    let names: HashSet<_> =
        selectors(document).map(|selector| selector.name.text.as_str()).collect();
    let mut metrics = Engine::Vllm.dialect().metrics.iter();
    metrics.any(|metric| {
        matches!(metric.presence, Presence::Elsewhere(_)) && names.contains(&*metric.name)
    })
}

/// What is wrong with the use of a series, apart from its name.
fn misuses<'s>(selector: &'s Selector, schema: &Schema) -> Vec<(Finding, &'s Fragment)> {
    let name = &selector.name.text;
    let mut found = Vec::new();
    if let Some(aggregation) = &selector.loses_le_in {
        let message = format!(
            "`{}` drops the label `le` of `{name}`, which histogram_quantile needs",
            aggregation.text
        );
        let finding = Finding::error(Code::QuantileDropsLe, message);
        found.push((finding.suggesting(format!("{} by (le)", aggregation.text)), aggregation));
    }
    let is_ratio = || known(name).is_some_and(|(_, metric)| metric.is_ratio);
    if let Some(threshold) = selector.threshold.filter(|&threshold| threshold > 1.0 && is_ratio()) {
        let message = format!(
            "`{name}` is a ratio from 0 to 1, so it never reaches the threshold {threshold}"
        );
        let finding = Finding::warning(Code::PercentOnRatio, message);
        found.push((finding.suggesting((threshold / 100.0).to_string()), &selector.name));
    }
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
            !labels.contains(&label.text) && !schema.is_target_label(&label.text)
        };
        for label in selector.labels.iter().filter(is_unknown) {
            let message =
                format!("`{name}` has no label `{}`, unless your relabelling adds it", label.text);
            let mut finding = Finding::warning(Code::UnknownLabel, message);
            let longer =
                labels.iter().find(|other| other.starts_with(&label.text)).map(String::as_str);
            finding.suggestion = longer
                .or_else(|| names::closest(&label.text, labels.iter().map(String::as_str)))
                .map(String::from);
            found.push((finding, label));
        }
    }
    found
}

/// node_exporter has a `model_name` too: the battery's.
fn unanchored(label: &Fragment, schema: &Schema) -> Option<Finding> {
    let label = &label.text;
    let is_ours =
        label == "model_name" || (schema.has_label(label) && !schema.is_target_label(label));
    let message = format!("this lists `{label}` from every exporter; anchor it to one metric");
    let has_it = |name: &&str| {
        schema.series(name).and_then(|s| s.labels.as_ref()).is_some_and(|l| l.contains(label))
    };
    let anchor = schema
        .names()
        .filter(has_it)
        .min_by_key(|name| !name.contains("running"))
        .unwrap_or("METRIC");
    is_ours.then(|| {
        Finding::warning(Code::UnanchoredVariable, message)
            .suggesting(format!("label_values({anchor}, {label})"))
    })
}
