//! Reads JSON, as strictly as Grafana does.

use std::borrow::Cow;
use std::rc::Rc;

use jsonc_parser::ast::{ObjectPropName, Value};
use jsonc_parser::common::{Range, Ranged};
use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions};

use super::{MAX_DEPTH, Node, Quoting, Scalar, SyntaxError, count_value};
use crate::budget::Budget;

const STRICT: ParseOptions = ParseOptions {
    allow_comments: false,
    allow_loose_object_property_names: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) fn parse<'a>(text: &'a str, budget: &mut Budget) -> Result<Node<'a>, SyntaxError> {
    count_values(text, budget)?;
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &STRICT);
    let parsed = parsed.map_err(|error| {
        let offset = error.range().start;
        match error.kind() {
            ParseErrorKind::NestingDepthExceeded => SyntaxError::too_deep(offset),
            kind => SyntaxError { offset, message: format!("it is not valid JSON: {kind}") },
        }
    })?;
    parsed.value.map_or(Ok(Node::Nothing), |value| convert(value, 0))
}

/// The parser builds a whole tree before it returns, so the values are counted first.
fn count_values(text: &str, budget: &mut Budget) -> Result<(), SyntaxError> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    while let Ok(Some(token)) = scanner.scan() {
        if matches!(token, Token::Comma | Token::OpenBrace | Token::OpenBracket) {
            count_value(budget, scanner.token_start())?;
        }
    }
    Ok(())
}

fn convert(value: Value<'_>, depth: usize) -> Result<Node<'_>, SyntaxError> {
    if depth > MAX_DEPTH {
        return Err(SyntaxError::too_deep(value.range().start));
    }
    let scalar = |text, range: Range, quoting| {
        Node::Scalar(Rc::new(Scalar { text, span: range.start..range.end, quoting }))
    };
    Ok(match value {
        Value::StringLit(string) => scalar(string.value, string.range, Quoting::Double),
        Value::NumberLit(number) => scalar(number.value.into(), number.range, Quoting::None),
        Value::BooleanLit(_) | Value::NullKeyword(_) => Node::Nothing,
        Value::Array(array) => {
            let items = array.elements.into_iter().map(|item| convert(item, depth + 1));
            Node::List(items.collect::<Result<_, _>>()?)
        }
        Value::Object(object) => {
            let entries = object
                .properties
                .into_iter()
                .map(|property| Ok((key(property.name), convert(property.value, depth + 1)?)));
            Node::Map(entries.collect::<Result<_, _>>()?)
        }
    })
}

fn key(name: ObjectPropName<'_>) -> Cow<'_, str> {
    match name {
        ObjectPropName::String(string) => string.value,
        ObjectPropName::Word(word) => word.value.into(),
    }
}
