//! JSON and YAML as one kind of tree, whose strings remember where they were written.

mod json;
mod layer;
mod yaml;

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

pub(crate) use layer::Layer;

use crate::budget::Budget;

/// How deep collections may nest, which keeps every walk within its stack.
const MAX_DEPTH: usize = 100;

/// Clones are cheap, so a YAML alias costs no memory.
#[derive(Clone)]
pub(crate) enum Node<'a> {
    Map(Rc<[(Cow<'a, str>, Node<'a>)]>),
    List(Rc<[Node<'a>]>),
    Scalar(Rc<Scalar<'a>>),
    /// Null, or not there at all.
    Nothing,
}

pub(crate) struct Scalar<'a> {
    pub text: Cow<'a, str>,
    /// As written, with its quotes.
    pub span: Range<usize>,
    quoting: Quoting,
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    None,
    Single,
    Double,
}

pub(crate) struct SyntaxError {
    pub offset: usize,
    pub message: String,
}

impl SyntaxError {
    fn too_deep(offset: usize) -> Self {
        Self { offset, message: format!("it nests deeper than the limit of {MAX_DEPTH} levels") }
    }
}

/// Counts one more value against the budget.
fn count_value(budget: &mut Budget, offset: usize) -> Result<(), SyntaxError> {
    budget.values += 1;
    if budget.values <= budget.max_values {
        return Ok(());
    }
    let message = format!("it is over the limit of {} values; split it", budget.max_values);
    Err(SyntaxError { offset, message })
}

/// Reads JSON, or any number of YAML documents as a list of them.
pub(crate) fn parse<'a>(
    text: &'a str,
    name: &str,
    budget: &mut Budget,
) -> Result<Node<'a>, SyntaxError> {
    let values = budget.values;
    let parsed = if name.ends_with("json") {
        json::parse(text, budget)
    } else if text.trim_start().starts_with(['{', '[']) {
        json::parse(text, budget).or_else(|error| {
            if budget.values > budget.max_values {
                return Err(error);
            }
            budget.values = values;
            yaml::parse(text, budget).map_err(|_| error)
        })
    } else {
        yaml::parse(text, budget)
    };
    parsed.map_err(|mut error| {
        if text.contains("{{-") || text.contains("{{ .") {
            error.message += "; if it is a Helm template, check what `helm template` prints";
        }
        error
    })
}

impl<'a> Node<'a> {
    /// The value under a key, looking through YAML's `<<` merges.
    pub(crate) fn get(&self, key: &str) -> &Self {
        const NOTHING: &Node<'static> = &Node::Nothing;
        let own =
            |key: &str| self.entries().iter().rfind(|(k, _)| k == key).map(|(_, value)| value);
        let merged = || {
            let merge = own("<<")?;
            let maps = std::iter::once(merge).chain(merge.items());
            maps.map(|map| map.get(key)).find(|value| value.exists())
        };
        own(key).or_else(merged).unwrap_or(NOTHING)
    }

    /// The value at a dotted path.
    pub(crate) fn at(&self, path: &str) -> &Self {
        path.split('.').fold(self, Self::get)
    }

    pub(crate) fn or<'n>(&'n self, other: &'n Self) -> &'n Self {
        if self.exists() { self } else { other }
    }

    pub(crate) fn exists(&self) -> bool {
        !matches!(self, Self::Nothing)
    }

    pub(crate) fn entries(&self) -> &[(Cow<'a, str>, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    pub(crate) fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// A list's items or a map's values.
    pub(crate) fn children(&self) -> impl Iterator<Item = &Self> {
        self.items().iter().chain(self.entries().iter().map(|(_, value)| value))
    }

    pub(crate) fn scalar(&self) -> Option<&Scalar<'a>> {
        if let Self::Scalar(scalar) = self { Some(scalar) } else { None }
    }

    /// A scalar's text; empty for anything else.
    pub(crate) fn text(&self) -> &str {
        self.scalar().map_or("", |scalar| &scalar.text)
    }
}
