//! What is said of one document, and how much of it a report has room for.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use weir_engines::Engine;
use weir_engines::names::Presence;

use crate::document::Document;
use crate::promql::{Fragment, Selector};
use crate::report::{Code, Finding, NotJudged, Report, Severity};

/// Counts errors, warnings and notes, of each of which a report keeps `most`.
#[derive(Clone, Copy, Default)]
pub(super) struct FindingLimit {
    most: usize,
    errors: usize,
    warnings: usize,
    notes: usize,
}

impl FindingLimit {
    pub(super) fn for_each_kind(most: usize) -> Self {
        Self { most, ..Self::default() }
    }

    /// Says what was left out, if anything was.
    pub(super) fn overflow(self, file: &str) -> Option<Finding> {
        let most = self.most;
        let [errors, warnings, notes] =
            [self.errors, self.warnings, self.notes].map(|count| count.saturating_sub(most));
        let message = format!(
            "{errors} errors, {warnings} warnings and {notes} notes are left out, past the limit \
             of {most} of each; `weir check` lists them all"
        );
        let finding = Finding::error(Code::Unreadable, message).only_a_warning_if(errors == 0);
        (errors + warnings + notes > 0).then(|| finding.on_line(file, 1))
    }
}

pub(super) struct DocumentFindings<'a> {
    pub document: &'a Document,
    pub findings: Vec<Finding>,
    /// The series that it names outside any query.
    pub metrics: BTreeSet<String>,
    /// A file that uses the router's own names means the router by those that it shares.
    pub uses_router: bool,
    /// The first line of each subject and reason.
    not_judged: BTreeMap<(String, String), usize>,
    /// The subjects that an autoscaler depends on.
    scaled_on: BTreeSet<String>,
    room: FindingLimit,
}

impl<'a> DocumentFindings<'a> {
    pub(super) fn new(document: &'a Document, room: FindingLimit) -> Self {
        let (findings, not_judged, metrics, scaled_on) = Default::default();
        Self { document, findings, metrics, uses_router: false, not_judged, scaled_on, room }
    }

    pub(super) fn look_for_router(&mut self) {
        let names: HashSet<_> = self.selectors().map(|it| it.name.text.as_str()).collect();
        self.uses_router = Engine::Vllm.dialect().metrics.iter().any(|metric| {
            matches!(metric.presence, Presence::Elsewhere(_)) && names.contains(&*metric.name)
        });
    }

    pub(super) fn find(&mut self, finding: Finding, span: &Range<usize>, place: Option<&String>) {
        let count = match finding.severity {
            Severity::Error => &mut self.room.errors,
            Severity::Warning => &mut self.room.warnings,
        };
        *count += 1;
        if *count <= self.room.most {
            let finding = Finding { place: place.cloned(), ..finding };
            self.findings.push(self.document.source.locate(finding, span));
        }
    }

    pub(super) fn pass_over(&mut self, subject: &Fragment, reason: &str) {
        let line = self.document.source.line(subject.span.start);
        let key = (subject.text.clone(), reason.to_owned());
        if self.document.contents.scaled_on.contains(&subject.span.start)
            && self.room.notes < self.room.most
        {
            self.scaled_on.insert(subject.text.clone());
        }
        if let Some(first_line) = self.not_judged.get_mut(&key) {
            *first_line = line.min(*first_line);
        } else {
            self.room.notes += 1;
            self.not_judged.extend((self.room.notes <= self.room.most).then_some((key, line)));
        }
    }

    /// Those of `spans` where the file holds `name` as it is, so that `--fix` can replace it.
    pub(super) fn renames<'s>(
        &self,
        name: &str,
        spans: impl IntoIterator<Item = &'s Range<usize>>,
    ) -> Vec<Range<usize>> {
        let source = &self.document.source;
        // With a changed separator, what a pipeline does to the new name is not known.
        let is_certain = name.contains(':') && !source.is_lossy;
        let is_verbatim = |span: &&Range<usize>| source.text.get((*span).clone()) == Some(name);
        spans.into_iter().filter(|span| is_certain && is_verbatim(span)).cloned().collect()
    }

    /// A YAML alias repeats a query, but its findings are listed once. Returns the room that is left.
    pub(super) fn add_to(mut self, report: &mut Report) -> FindingLimit {
        let selectors = self.selectors().filter(|selector| !selector.is_pattern);
        report.metrics.extend(selectors.map(|selector| selector.name.text.clone()));
        report.metrics.extend(self.metrics);

        let identity = |finding: &Finding| (finding.line, finding.column, finding.code);
        self.findings.sort_by_key(identity);
        self.findings.dedup_by_key(|finding| identity(finding));
        report.findings.append(&mut self.findings);

        let file = self.document.name();
        report.always_shown.extend(self.scaled_on.into_iter().map(|it| (file.to_owned(), it)));
        let notes = self.not_judged.into_iter().map(|((subject, reason), line)| NotJudged {
            file: file.to_owned(),
            line,
            subject,
            reason,
        });
        let first = report.not_judged.len();
        report.not_judged.extend(notes);
        report.not_judged[first..].sort_by_key(|item| item.line);
        self.room
    }

    fn selectors(&self) -> impl Iterator<Item = &'a Selector> + use<'a> {
        self.document.contents.queries.iter().flat_map(|located| &located.query.selectors)
    }
}
