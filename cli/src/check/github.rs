//! `--format github`: the workflow commands that annotate a pull request.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::PathBuf;

use weir_check::{NotJudged, Report, Severity};

use super::STANDARD_INPUT;

/// How many subjects a notice lists, apart from autoscalers'.
const EXAMPLES: usize = 10;

pub(super) fn render(report: &Report, paths: &[PathBuf]) -> String {
    let files = paths.iter().filter(|path| *path != STANDARD_INPUT);
    let files: HashSet<_> = files.map(|path| path.display().to_string()).collect();
    let mut text = String::new();
    let mut annotate =
        |level, title, file: &String, (line, column): (usize, usize), message: String| {
            // What is not a file of the repository has no line to annotate, so the message names it.
            let (position, message) = if files.contains(file) {
                let path = property(file.trim_start_matches("./"));
                (format!("file={path},line={line},col={column},"), message)
            } else {
                (String::new(), format!("{file}:{line}: {message}"))
            };
            let _ = writeln!(text, "::{level} {position}title={title}::{}", data(&message));
        };
    for finding in &report.findings {
        let level = if finding.severity == Severity::Error { "error" } else { "warning" };
        let mut message = finding.message.clone();
        message.extend(finding.place.iter().map(|place| format!("\nin {place}")));
        message.extend(finding.suggestion.iter().map(|it| format!("\nwrite `{it}`")));
        let position = (finding.line, finding.column);
        annotate(level, finding.code.as_str(), &finding.file, position, message);
    }
    let mut groups = BTreeMap::<_, Vec<&NotJudged>>::new();
    for item in &report.not_judged {
        groups.entry((&item.file, &item.reason)).or_default().push(item);
    }
    for ((file, reason), items) in groups {
        let subjects: Vec<_> = (items.iter().enumerate())
            .filter(|(index, item)| *index < EXAMPLES || report.is_always_shown(item))
            .map(|(_, item)| &*item.subject)
            .collect();
        let mut message = format!("{reason}: {}", subjects.join(", "));
        if items.len() > subjects.len() {
            message += &format!(" and {} more", items.len() - subjects.len());
        }
        annotate("notice", "not judged", file, (items[0].line, 1), message);
    }
    text + &report.summary() + "\n"
}

/// Escaped, so that no text of a file can end the command or begin another.
fn data(text: &str) -> String {
    let escaped = text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    escaped.replace(char::is_control, " ")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
