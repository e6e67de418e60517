//! Splits a query into tokens. PromQL's own lexer knows no dashboard variables.

use std::ops::Range;

const MAX_BYTES: usize = 64 << 10;
/// These two bound the depth of the syntax tree, which is walked by recursion.
const MAX_NESTING: usize = 64;
const MAX_OPERATORS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Word,
    /// A variable, or a word with one in it: `$job`, `requests${suffix}`, `[[job]]`, `{{ .Job }}`,
    /// `<<.Series>>`.
    Template,
    /// A number or a duration.
    Number,
    Quoted,
    /// All from `[` to `]`.
    Window,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

pub(super) enum Refusal {
    /// No dialect of PromQL would accept it.
    Malformed(String),
    PastLimit(String),
}

impl<'a> Token<'a> {
    pub(super) fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub(super) fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    /// Nothing but one variable.
    pub(super) fn is_variable(&self) -> bool {
        self.kind == Kind::Template && variable_length(self.text) == Some(self.text.len())
    }

    /// The token without its quotes.
    pub(super) fn content(&self) -> &'a str {
        let span = self.content_span();
        &self.text[span.start - self.start..span.end - self.start]
    }

    pub(super) fn content_span(&self) -> Range<usize> {
        let quote = usize::from(self.kind == Kind::Quoted);
        self.start + quote..self.start + self.text.len() - quote
    }
}

pub(super) fn tokenise(query: &str) -> Result<Vec<Token<'_>>, Refusal> {
    if query.len() > MAX_BYTES {
        return Err(Refusal::PastLimit(format!("{} KiB", MAX_BYTES >> 10)));
    }
    let mut tokens = Vec::new();
    let mut rest = query.trim_ascii_start();
    while let Some(first) = rest.chars().next() {
        let length = if first == '#' {
            rest.find(['\n', '\r']).unwrap_or(rest.len())
        } else {
            let (kind, length) = measure(rest, first)?;
            tokens.push(Token { kind, text: &rest[..length], start: query.len() - rest.len() });
            length
        };
        rest = rest[length..].trim_ascii_start();
    }
    Ok(tokens)
}

/// Checks that brackets pair up, and that the syntax tree will be of a bounded depth.
pub(super) fn check_shape(tokens: &[Token<'_>]) -> Result<(), Refusal> {
    let mut open = Vec::new();
    let mut operators = 0;
    for token in tokens {
        match token.text {
            "(" => open.push(")"),
            "{" => open.push("}"),
            ")" | "}" if open.pop() != Some(token.text) => {
                return Err(Refusal::Malformed(format!("a `{}` closes nothing", token.text)));
            }
            ")" | "}" | "," => {}
            _ if open.last() == Some(&"}") => {}
            _ => operators += usize::from(is_operator(token)),
        }
        if open.len() > MAX_NESTING {
            return Err(Refusal::PastLimit(format!("{MAX_NESTING} nested brackets")));
        }
        if operators > MAX_OPERATORS {
            return Err(Refusal::PastLimit(format!("{MAX_OPERATORS} operators")));
        }
    }
    open.pop().map_or(Ok(()), |closer| Err(Refusal::Malformed(format!("a `{closer}` is missing"))))
}

fn is_operator(token: &Token<'_>) -> bool {
    matches!(token.kind, Kind::Symbol | Kind::Window | Kind::Template)
        || token.is_any(&["and", "or", "unless", "atan2"])
}

fn measure(text: &str, first: char) -> Result<(Kind, usize), Refusal> {
    let unclosed = |what: &str| Refusal::Malformed(format!("{what} is never closed"));
    Ok(match first {
        _ if is_word_char(first) || variable_length(text).is_some() => word(text),
        '"' | '\'' | '`' => {
            (Kind::Quoted, quoted_length(text).ok_or_else(|| unclosed("a string"))?)
        }
        '[' => (Kind::Window, window_length(text).ok_or_else(|| unclosed("a `[`"))?),
        _ if ["==", "!=", "=~", "!~", "<=", ">="].iter().any(|pair| text.starts_with(pair)) => {
            (Kind::Symbol, 2)
        }
        _ => (Kind::Symbol, first.len_utf8()),
    })
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | ':' | '.')
}

fn word(text: &str) -> (Kind, usize) {
    let is_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    let mut kind = if is_number { Kind::Number } else { Kind::Word };
    let mut length = 0;
    loop {
        let (taken, rest) = text.split_at(length);
        let is_exponent = || taken.ends_with(['e', 'E']) && rest.starts_with(['+', '-']);
        if rest.starts_with(is_word_char) || (kind == Kind::Number && is_exponent()) {
            length += 1;
        } else if let Some(variable) = variable_length(rest) {
            kind = Kind::Template;
            length += variable;
        } else {
            return (kind, length);
        }
    }
}

/// The length of the variable that `text` begins with.
pub(super) fn variable_length(text: &str) -> Option<usize> {
    let through = |closer: &str| Some(text.find(closer)? + closer.len());
    match text.as_bytes() {
        // Tools that substitute variables themselves take `$$` for `$`.
        [b'$', b'$', b'{', ..] | [b'$', b'{', ..] => through("}"),
        [b'$', b'(', ..] => through(")"),
        [b'$', ..] => {
            let name = text.strip_prefix("$$").unwrap_or(&text[1..]);
            let length =
                name.bytes().take_while(|b| b.is_ascii_alphanumeric() || *b == b'_').count();
            (length > 0).then_some(text.len() - name.len() + length)
        }
        [b'[', b'[', next, ..] if *next != b'[' => through("]]"),
        [b'{', b'{', next, ..] if *next != b'{' => through("}}"),
        [b'<', b'<', ..] => through(">>"),
        _ => None,
    }
}

fn quoted_length(text: &str) -> Option<usize> {
    let (&quote, inside) = text.as_bytes().split_first()?;
    let mut offset = 0;
    loop {
        offset += match &inside[offset.min(inside.len())..] {
            [] => return None,
            [byte, ..] if *byte == quote => return Some(offset + 2),
            [b'\\', ..] if quote != b'`' => 2,
            // An adapter's template has quotes of its own: `"<<index .LabelValuesByName "pod">>"`.
            rest if rest.starts_with(b"<<index ") || rest.starts_with(b"<< index ") => {
                variable_length(&text[1 + offset..])?
            }
            _ => 1,
        };
    }
}

fn window_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'[') - i32::from(byte == b']');
        depth == 0
    })?;
    Some(end + 1)
}
