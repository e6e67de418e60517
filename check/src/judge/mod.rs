//! Judges documents against a schema.

mod adapter;
mod buckets;
mod findings;
mod misuse;
mod named;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};

use weir_engines::names::{KEPT_BY_ROUTER, Presence, known};

use crate::document::Document;
use crate::formats::Located;
use crate::names::{self, Verdict};
use crate::report::{Code, Finding, Report};
use crate::schema::Schema;
use crate::similar::Similar;
use adapter::GivenNames;
use findings::{DocumentFindings, FindingLimit};

/// Series that Prometheus itself makes.
const SYNTHETIC: &[&str] = &["up", "ALERTS", "ALERTS_FOR_STATE"];
/// How many names' verdicts are kept for their next use.
const MOST_VERDICTS: usize = 4096;

/// Checks the documents together: a rule in one may record or give a name that another uses.
pub fn check(documents: &[Document], schema: &Schema) -> Report {
    check_at_most(documents, schema, usize::MAX)
}

/// As [`check`], but keeps `most` errors, and as many warnings and notes. One more finding then
/// counts the rest.
pub fn check_at_most(documents: &[Document], schema: &Schema, most: usize) -> Report {
    let recorded = documents.iter().flat_map(|document| &document.contents.recorded);
    let judge = Checker {
        schema,
        defined: recorded.map(String::as_str).chain(SYNTHETIC.iter().copied()).collect(),
        similar: Similar::to(schema),
        anchors: OnceCell::new(),
        verdicts: RefCell::default(),
    };
    let given = GivenNames::of(documents, &judge);
    let (mut report, mut room) = (Report::default(), FindingLimit::for_each_kind(most));
    for document in documents {
        let mut sheet = DocumentFindings::new(document, room);
        judge.document(&mut sheet, &given);
        room = sheet.add_to(&mut report);
    }
    report.findings.extend(documents.last().and_then(|last| room.overflow(last.name())));
    report
}

struct Checker<'a> {
    schema: &'a Schema,
    defined: HashSet<&'a str>,
    similar: Similar<'a>,
    anchors: OnceCell<BTreeMap<&'a str, &'a str>>,
    verdicts: RefCell<HashMap<String, Verdict>>,
}

impl Checker<'_> {
    fn document(&self, sheet: &mut DocumentFindings<'_>, given: &GivenNames<'_>) {
        let contents = &sheet.document.contents;
        sheet.look_for_router();
        for (finding, span) in &contents.unreadable {
            sheet.find(finding.clone(), span, None);
        }
        for (subject, reason) in &contents.unseen {
            sheet.pass_over(subject, reason);
        }
        for (place, label) in &contents.unanchored {
            let anchors = self.anchors.get_or_init(|| self.schema.series_by_label());
            if let Some(finding) = misuse::unanchored(&label.text, self.schema, anchors) {
                sheet.find(finding, &label.span, Some(place));
            }
        }
        let mut spare = HashSet::new();
        for (rule, series) in adapter::spare_rules(sheet.document, self) {
            sheet.pass_over(series, "one of two spellings that adapter rules give one name to");
            spare.extend(rule.queries.clone());
        }
        let queries = contents.queries.iter().enumerate().filter(|(at, _)| !spare.contains(at));
        queries.for_each(|(_, located)| self.query(sheet, located));
        contents.adapter_rules.iter().for_each(|rule| adapter::check_rule(sheet, rule));
        contents.named.iter().for_each(|named| self.named(sheet, named, given));
    }

    fn query(&self, sheet: &mut DocumentFindings<'_>, located: &Located) {
        if let Some(fault) = &located.query.fault {
            sheet.find(fault.clone(), &located.span, Some(&located.place));
        }
        (0..located.query.selectors.len()).for_each(|index| self.selector(sheet, located, index));

        let per_pod = located.query.per_pod.filter(|_| located.needs_one_series);
        let name = per_pod.map(|index| &located.query.selectors[index].name);
        if let Some(name) = name.filter(|name| self.is_in_each_pod(&name.text)) {
            let message = format!(
                "the query returns a series of `{}` for each pod, and KEDA fails on more than \
                 one; put it in sum() or avg()",
                name.text
            );
            let finding = Finding::warning(Code::InvalidQuery, message).about(&name.text);
            sheet.find(finding, &name.span, Some(&located.place));
        }
    }

    /// Another exporter may well have one series for the whole fleet.
    fn is_in_each_pod(&self, name: &str) -> bool {
        match known(name) {
            Some((_, metric)) => !matches!(metric.presence, Presence::Elsewhere(_)),
            None => {
                names::is_an_engines(name)
                    && name.matches(':').count() < 2
                    && !self.defined.contains(name)
            }
        }
    }

    fn selector(&self, sheet: &mut DocumentFindings<'_>, located: &Located, index: usize) {
        let selector = &located.query.selectors[index];
        let name = selector.name.text.as_str();
        for (finding, at) in misuse::misuses(selector, self.schema) {
            sheet.find(finding.about(name), &at.span, Some(&located.place));
        }
        if selector.is_rules_series {
            return buckets::check(sheet, located, index, self.schema);
        } else if selector.is_pattern {
            return sheet.pass_over(&selector.name, "named by a variable or a pattern");
        }
        let Some(verdict) = self.verdict(name) else {
            return buckets::check(sheet, located, index, self.schema);
        };
        let is_by_server = selector.labels.iter().any(|label| label.text == "server");
        match verdict {
            _ if (sheet.uses_router || is_by_server) && KEPT_BY_ROUTER.contains(&name) => {
                let reason = "from production-stack's router, which was not scraped";
                sheet.pass_over(&selector.name, reason);
            }
            Verdict::NotJudged(reason) => sheet.pass_over(&selector.name, &reason),
            Verdict::Fault(finding) => self.absent(sheet, located, index, *finding),
        }
    }

    fn exists(&self, series: &str) -> bool {
        self.schema.series(series).is_some() || self.defined.contains(series)
    }

    /// Why there is no such series; `None` if there is.
    fn verdict(&self, series: &str) -> Option<Verdict> {
        if self.exists(series) {
            return None;
        }
        let mut verdicts = self.verdicts.borrow_mut();
        verdicts.get(series).cloned().or_else(|| {
            let verdict = names::explain(series, self.schema, &self.similar);
            if verdicts.len() == MOST_VERDICTS {
                verdicts.clear();
            }
            verdicts.insert(series.to_owned(), verdict.clone());
            Some(verdict)
        })
    }

    /// Reports a name that selects nothing, unless the query is written to allow for that.
    fn absent(
        &self,
        sheet: &mut DocumentFindings<'_>,
        located: &Located,
        index: usize,
        mut finding: Finding,
    ) {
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

        if finding.code == Code::RenamedMetric && !located.is_unsafe_to_fix {
            let spans = [&name.span].into_iter().chain(located.copies.get(index));
            finding.renames = sheet.renames(&name.text, spans);
        }
        sheet.find(
            finding.about(&name.text).only_a_warning_if(is_allowed_for),
            &name.span,
            Some(&located.place),
        );
    }
}

/// A regular expression as Go reads it, or `None` if it is too large or not one.
fn regex(pattern: &str) -> Option<regex::bytes::Regex> {
    const MOST_BYTES: usize = 64 << 10;
    const LONGEST_PATTERN: usize = 2000;
    let mut builder = regex::bytes::RegexBuilder::new(pattern);
    builder.unicode(false).size_limit(MOST_BYTES).dfa_size_limit(MOST_BYTES);
    (pattern.len() <= LONGEST_PATTERN).then(|| builder.build().ok())?
}
