//! What a check found.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use serde::{Serialize, Serializer};

/// The outcome of a check, as `weir check --format json` prints it.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The series names that the queries use, as written.
    pub metrics: BTreeSet<String>,
    pub findings: Vec<Finding>,
    pub not_judged: Vec<NotJudged>,
    /// The files and subjects in `not_judged` that text never cuts from a long list, since an
    /// autoscaler may depend on them.
    #[serde(skip)]
    pub always_shown: BTreeSet<(String, String)>,
}

impl Report {
    pub fn is_always_shown(&self, item: &NotJudged) -> bool {
        self.always_shown.contains(&(item.file.clone(), item.subject.clone()))
    }

    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Error)
    }
}

/// One fault, at one place.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    /// The panel, variable, rule or trigger that holds the query.
    pub place: Option<String>,
    pub metric: Option<String>,
    /// The name or the expression to write instead.
    pub suggestion: Option<String>,
    pub message: String,
    #[serde(skip)]
    pub(crate) excerpt: Option<Excerpt>,
    /// Where the file holds `metric` and may hold `suggestion` instead, if that is certain.
    #[serde(skip)]
    pub(crate) renames: Vec<Range<usize>>,
}

/// A piece of a line, and the bytes of it to underline.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Excerpt {
    pub text: String,
    pub fragment: Range<usize>,
    pub is_whole_line: bool,
}

/// An error certainly blanks a panel or breaks scaling. A warning may be as intended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// The kind of a finding; docs/check.md explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    RenamedMetric,
    RemovedMetric,
    UnknownMetric,
    MissingMetric,
    MissingTotal,
    SeparatorMismatch,
    UnknownLabel,
    RateOfGauge,
    QuantileDropsLe,
    PercentOnRatio,
    UnanchoredVariable,
    InvalidQuery,
    WrongType,
    MissingLabel,
    InvalidValue,
    SeriesBudget,
    Unreadable,
}

impl Code {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RenamedMetric => "renamed-metric",
            Self::RemovedMetric => "removed-metric",
            Self::UnknownMetric => "unknown-metric",
            Self::MissingMetric => "missing-metric",
            Self::MissingTotal => "missing-total",
            Self::SeparatorMismatch => "separator-mismatch",
            Self::UnknownLabel => "unknown-label",
            Self::RateOfGauge => "rate-of-gauge",
            Self::QuantileDropsLe => "quantile-drops-le",
            Self::PercentOnRatio => "percent-on-ratio",
            Self::UnanchoredVariable => "unanchored-variable",
            Self::InvalidQuery => "invalid-query",
            Self::WrongType => "wrong-type",
            Self::MissingLabel => "missing-label",
            Self::InvalidValue => "invalid-value",
            Self::SeriesBudget => "series-budget",
            Self::Unreadable => "unreadable",
        }
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Something that the check saw and has no opinion on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NotJudged {
    pub file: String,
    pub line: usize,
    /// A series name, or a panel or resource.
    pub subject: String,
    pub reason: String,
}

impl Finding {
    /// An input that could not be read, so that nothing in it was checked.
    pub fn unreadable(file: &str, line: usize, message: impl Into<String>) -> Self {
        Self::error(Code::Unreadable, message).on_line(file, line)
    }

    /// Whether `--fix` would mend it.
    pub fn is_fixable(&self) -> bool {
        !self.renames.is_empty()
    }

    pub(crate) fn error(code: Code, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            code,
            file: String::new(),
            line: 1,
            column: 1,
            place: None,
            metric: None,
            suggestion: None,
            message: printable(&message.into(), 500),
            excerpt: None,
            renames: Vec::new(),
        }
    }

    pub(crate) fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::error(code, message).only_a_warning_if(true)
    }

    pub(crate) fn only_a_warning_if(self, doubtful: bool) -> Self {
        if doubtful { Self { severity: Severity::Warning, ..self } } else { self }
    }

    pub(crate) fn about(self, metric: &str) -> Self {
        Self { metric: Some(printable(metric, 500)), ..self }
    }

    pub(crate) fn suggesting(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }

    pub(crate) fn on_line(self, file: &str, line: usize) -> Self {
        Self { file: file.to_owned(), line, ..self }
    }
}

/// One line, for a log, a condition or an Event.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if let Some(place) = &self.place {
            write!(f, ", {place}")?;
        }
        write!(f, ": {}", self.message)
    }
}

/// Outside text, cut short and unable to move a terminal's cursor.
pub(crate) fn printable(text: &str, most_chars: usize) -> String {
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let kept: String = chars.by_ref().take(most_chars).collect();
    if chars.next().is_some() { kept + "…" } else { kept }
}
