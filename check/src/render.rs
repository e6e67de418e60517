//! Shows findings as a compiler would.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};

use crate::report::{Finding, Report, Severity, printable};

/// How many subjects a note lists, apart from autoscalers'; the JSON has them all.
const EXAMPLES: usize = 4;

impl Report {
    /// The findings, what was not judged, and a count.
    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let findings = self.findings.iter().map(|finding| render(finding, &renderer) + "\n\n");
        let mut text: String = findings.collect();
        text += &self.notes();
        text + &self.summary() + "\n"
    }

    /// The count of errors, warnings and names.
    pub fn summary(&self) -> String {
        let errors = self.errors().count();
        let warnings = count(self.findings.len() - errors, "warning");
        let names = count(self.metrics.len(), "series name");
        format!("{}, {warnings}; the queries use {names}", count(errors, "error"))
    }

    fn notes(&self) -> String {
        let mut by_reason = BTreeMap::<(Option<&str>, &str), BTreeSet<&str>>::new();
        for item in &self.not_judged {
            let file = self.is_always_shown(item).then_some(&*item.file);
            by_reason.entry((file, &item.reason)).or_default().insert(&item.subject);
        }
        let mut text = String::new();
        for ((file, reason), subjects) in by_reason {
            let (most, longest) = if file.is_some() { (usize::MAX, 250) } else { (EXAMPLES, 80) };
            let examples: Vec<_> =
                subjects.iter().take(most).map(|s| printable(s, longest)).collect();
            let more = match (file, subjects.len() - examples.len()) {
                (Some(file), _) => format!(" ({})", printable(file, longest)),
                (None, 0) => String::new(),
                (None, more) => format!(" and {more} more"),
            };
            let _ = writeln!(text, "note: not judged, {reason}: {}{more}", examples.join(", "));
        }
        text
    }
}

fn render(finding: &Finding, renderer: &Renderer) -> String {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
    };
    // A snippet works out its own column, which is right only if it has the whole line.
    let is_whole_line = finding.excerpt.as_ref().is_some_and(|excerpt| excerpt.is_whole_line);
    let origin = Origin::path(&finding.file).line(finding.line).char_column(finding.column);
    let origin = (!is_whole_line).then_some(origin);
    let snippet = finding.excerpt.as_ref().map(|excerpt| {
        let underline = AnnotationKind::Primary.span(excerpt.fragment.clone());
        let path = is_whole_line.then_some(&finding.file);
        Snippet::source(&excerpt.text).path(path).line_start(finding.line).annotation(underline)
    });
    let place = finding.place.as_ref().map(|place| Level::NOTE.message(format!("in {place}")));
    let help = finding.suggestion.as_ref().map(|suggestion| {
        let by_fix = if finding.is_fixable() { ", or run with --fix on the file" } else { "" };
        Level::HELP.message(format!("write `{}`{by_fix}", printable(suggestion, 200)))
    });
    let title = level.primary_title(&finding.message).id(finding.code.as_str());
    renderer.render(&[title.elements(origin).elements(snippet).elements(place).elements(help)])
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
