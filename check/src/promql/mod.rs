//! Reads one query into the series that it selects and what it does with each.

mod per_pod;
mod selectors;
mod skeleton;
#[cfg(test)]
mod tests;
mod token;

use std::ops::Range;

use crate::report::{Code, Finding};
use skeleton::Guess;
use token::{Kind, Refusal, Token};

#[derive(Default)]
pub(crate) struct Query {
    pub selectors: Vec<Selector>,
    /// For each `or`, the selectors on its left and on its right.
    alternatives: Vec<[Range<usize>; 2]>,
    /// Why it did not parse. Its names are then still listed, as far as they can be told.
    pub fault: Option<Finding>,
    pub is_logql: bool,
    /// The selector whose series reach the result one by one, with their pods.
    pub per_pod: Option<usize>,
}

/// Part of a query, and where it is.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fragment {
    pub text: String,
    pub span: Range<usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Selector {
    pub name: Fragment,
    /// The name holds a variable or is a regular expression.
    pub is_pattern: bool,
    /// It is the `<<.Series>>` of an adapter's rule, whose name is judged where it is written.
    /// If the rule selects one series, `name` has that one's text.
    pub is_rules_series: bool,
    /// What it asks of `le`.
    pub bucket: Option<Box<Bucket>>,
    /// The labels without which the query is empty, or loses its grouping.
    pub labels: Vec<Fragment>,
    /// The function, such as `rate`, that takes it for a counter.
    pub counter_function: Option<&'static str>,
    /// The number that its own values are compared with.
    pub threshold: Option<f64>,
    /// The aggregation that drops `le` between it and `histogram_quantile`.
    pub loses_le_in: Option<Fragment>,
    /// It is inside `absent()`.
    pub may_be_absent: bool,
    /// It is on the left of an `or`.
    pub has_fallback: bool,
}

/// The value of a matcher on `le`, without its escapes.
#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    pub value: Fragment,
    pub is_regex: bool,
}

/// What the file around a query says of it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setting {
    /// Prometheus runs it, not a server with a wider language.
    pub is_prometheus: bool,
    /// What an autoscaler compares its result with.
    pub threshold: Option<f64>,
}

impl Query {
    pub(crate) fn parse(text: &str, setting: Setting) -> Self {
        let refused = |refusal| Self { fault: Some(refused(refusal)), ..Self::default() };
        let tokens = match token::tokenise(text) {
            Ok(tokens) if tokens.is_empty() => return Self::default(),
            Ok(tokens) if is_logql(&tokens) => return Self { is_logql: true, ..Self::default() },
            Ok(tokens) => tokens,
            Err(refusal) => return refused(refusal),
        };
        match token::check_shape(&tokens) {
            Ok(()) => Self::from_tokens(&tokens, setting),
            Err(refusal @ Refusal::PastLimit(_)) => refused(refusal),
            Err(refusal) => Self { selectors: names_alone(&tokens), ..refused(refusal) },
        }
    }

    fn from_tokens(tokens: &[Token<'_>], setting: Setting) -> Self {
        let mut complaint = None;
        let mut is_guessed = false;
        for guess in [Guess::ByPlace, Guess::Number, Guess::Series] {
            let skeleton = skeleton::build(tokens, guess);
            match promql_parser::parser::parse(&skeleton.text) {
                Ok(tree) => return selectors::collect(&tree, tokens, &skeleton, setting.threshold),
                Err(error) => complaint = complaint.or(Some(error)),
            }
            is_guessed = skeleton.is_guessed;
            if !is_guessed {
                break;
            }
        }
        let complaint = with_names_restored(&complaint.unwrap_or_default(), tokens);
        let is_doubtful =
            is_guessed || !setting.is_prometheus || complaint.contains("unknown function");
        let message =
            format!("the query does not parse, so only its names were judged: {complaint}");
        let fault = Finding::error(Code::InvalidQuery, message).only_a_warning_if(is_doubtful);
        Self { selectors: names_alone(tokens), fault: Some(fault), ..Self::default() }
    }

    /// Its selector, if it parses and has just one.
    pub(crate) fn only_selector(&self) -> Option<&Selector> {
        self.selectors.first().filter(|_| self.selectors.len() == 1 && self.fault.is_none())
    }

    /// The selectors that stand in for this one across an `or`.
    pub(crate) fn alternatives_to(&self, index: usize) -> impl Iterator<Item = &Selector> {
        let other_sides = self.alternatives.iter().filter_map(move |sides| {
            sides.iter().position(|side| side.contains(&index)).map(|own| sides[1 - own].clone())
        });
        other_sides.flat_map(|side| &self.selectors[side])
    }

    /// Moves every position, as from the query's text to its file's.
    pub(crate) fn relocate(&mut self, map: impl Fn(&Range<usize>) -> Range<usize>) {
        for selector in &mut self.selectors {
            let fragments = selector.labels.iter_mut().chain(&mut selector.loses_le_in);
            let bucket = selector.bucket.as_mut().map(|bucket| &mut bucket.value);
            for fragment in fragments.chain(bucket).chain([&mut selector.name]) {
                fragment.span = map(&fragment.span);
            }
        }
    }
}

impl Fragment {
    fn of(token: &Token<'_>) -> Self {
        Self { text: token.content().to_owned(), span: token.content_span() }
    }
}

impl Selector {
    fn named(token: &Token<'_>) -> Self {
        Self {
            name: Fragment::of(token),
            is_pattern: token.kind == Kind::Template,
            ..Self::default()
        }
    }
}

/// Whether `text` is this variable of prometheus-adapter's templates, such as `<<.Series>>`.
pub(crate) fn is_adapter_variable(text: &str, variable: &str) -> bool {
    let inside = text.strip_prefix("<<").and_then(|it| it.strip_suffix(">>"));
    inside.is_some_and(|it| it.trim() == variable)
}

fn refused(refusal: Refusal) -> Finding {
    match refusal {
        Refusal::Malformed(why) => {
            Finding::error(Code::InvalidQuery, format!("the query does not parse: {why}"))
        }
        Refusal::PastLimit(limit) => Finding::error(
            Code::Unreadable,
            format!("the query is over the limit of {limit}; split it"),
        ),
    }
}

/// Loki's queries sit in the same fields as Prometheus's, but filter lines after a selector.
fn is_logql(tokens: &[Token<'_>]) -> bool {
    let filters =
        |w: &[Token<'_>]| w[0].is("}") && w[1].is_any(&["!=", "!~"]) && w[2].kind == Kind::Quoted;
    tokens.iter().any(|token| token.is("|")) || tokens.windows(3).any(filters)
}

fn names_alone(tokens: &[Token<'_>]) -> Vec<Selector> {
    let names = skeleton::build(tokens, Guess::ByPlace).names;
    names.into_iter().map(|index| Selector::named(&tokens[index])).collect()
}

/// The parser quotes the skeleton, in which names are placeholders.
fn with_names_restored(complaint: &str, tokens: &[Token<'_>]) -> String {
    let original = |part| {
        skeleton::token_index(part)
            .and_then(|index| tokens.get(index))
            .map_or(part, |token| token.text)
    };
    complaint.split('\'').map(original).collect::<Vec<_>>().join("'")
}
