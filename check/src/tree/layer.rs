//! Maps a place in a string's value back to the bytes of the file.
//!
//! A query may be a JSON string, inside a dashboard that is itself a YAML string. Each of
//! those is a layer. Escapes, folding and indentation add and drop blanks, but the n-th
//! character of a value that is not blank is always the n-th such one of its source.

use std::ops::Range;

use super::{Quoting, Scalar};

pub(crate) struct Layer<'a> {
    pub text: &'a str,
    outer: Option<&'a Layer<'a>>,
    /// Offsets here and in the outer text, from which the two run in step.
    steps: Vec<(u32, u32)>,
}

impl<'a> Layer<'a> {
    pub(crate) fn file(text: &'a str) -> Self {
        Self { text, outer: None, steps: Vec::new() }
    }

    /// The value of a scalar that is written in this layer.
    pub(crate) fn enter(&'a self, scalar: &'a Scalar<'_>) -> Self {
        let start = scalar.span.start + usize::from(scalar.quoting != Quoting::None);
        let written = self.text.get(start..scalar.span.end).unwrap_or_default();
        let mut steps = vec![(0, start as u32)];
        let solid = scalar.text.char_indices().filter(|&(_, c)| !is_blank(c.into()));
        for ((inner, _), outer) in solid.zip(solid_offsets(written, scalar.quoting)) {
            let (inner, outer) = (inner as u32, (start + outer) as u32);
            let (last_inner, last_outer) = steps[steps.len() - 1];
            if last_outer + inner - last_inner != outer {
                steps.push((inner, outer));
            }
        }
        Self { text: &scalar.text, outer: Some(self), steps }
    }

    /// How many strings enclose this text.
    pub(crate) fn depth(&self) -> usize {
        self.outer.map_or(0, |outer| outer.depth() + 1)
    }

    pub(crate) fn in_file(&self, span: &Range<usize>) -> Range<usize> {
        let last = span.end.saturating_sub(1).max(span.start);
        self.offset_in_file(span.start)..self.offset_in_file(last) + 1
    }

    fn offset_in_file(&self, offset: usize) -> usize {
        let Some(outer) = self.outer else { return offset };
        let step = self.steps.partition_point(|&(inner, _)| inner as usize <= offset) - 1;
        let (inner, outer_offset) = self.steps[step];
        outer.offset_in_file(outer_offset as usize + offset - inner as usize)
    }
}

fn is_blank(code: u32) -> bool {
    matches!(code, 0x20 | 0x09 | 0x0a | 0x0d)
}

/// Where each character that is not blank begins, with an escape as one character.
fn solid_offsets(written: &str, quoting: Quoting) -> impl Iterator<Item = usize> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        loop {
            let start = offset;
            let rest = written.get(start..)?;
            let (length, blank) = match (rest.chars().next()?, quoting) {
                ('\\', Quoting::Double) => escape(rest),
                ('\'', Quoting::Single) => (2, false),
                (c, _) => (c.len_utf8(), is_blank(c.into())),
            };
            offset += length;
            if !blank {
                return Some(start);
            }
        }
    })
}

/// The length of the escape that `text` begins with, and whether it stands for a blank.
fn escape(text: &str) -> (usize, bool) {
    let length = match text.as_bytes().get(1) {
        Some(b'x') => 4,
        Some(b'u') => 6,
        Some(b'U') => 10,
        letter => return (2, letter.is_some_and(|letter| b"nrt \t\r\n".contains(letter))),
    };
    match text.get(2..length).and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
        // The first half of a surrogate pair.
        Some(0xd800..0xdc00) => (12, false),
        code => (length, code.is_some_and(is_blank)),
    }
}
