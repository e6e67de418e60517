//! A file's text: how it was encoded, and where its lines are.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::report::{Excerpt, Finding};

/// A whole dashboard may be one line. Of a line longer than this, only `CONTEXT` bytes on each
/// side of a fragment are kept.
const LONGEST_LINE: usize = 2000;
const CONTEXT: usize = 48;
/// Characters are counted ahead in blocks of this many bytes, so a column costs the same anywhere.
const BLOCK: usize = 256;

/// UTF-8, or UTF-16 if a byte order mark says so.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

pub(crate) struct Source {
    pub name: String,
    pub text: String,
    byte_order_mark: Option<&'static Encoding>,
    /// Some bytes were not valid in that encoding.
    pub is_lossy: bool,
    line_starts: Vec<u32>,
    /// How many characters come before each block.
    chars_before: Vec<usize>,
}

impl Source {
    pub(crate) fn new(name: &str, bytes: &[u8]) -> Self {
        let (text, _, is_lossy) = UTF_8.decode(bytes);
        let breaks = text.match_indices('\n').map(|(offset, _)| offset as u32 + 1);
        let totals = text.as_bytes().chunks(BLOCK).scan(0, |total, block| {
            *total += count_chars(block);
            Some(*total)
        });
        Self {
            chars_before: std::iter::once(0).chain(totals).collect(),
            name: name.to_owned(),
            line_starts: std::iter::once(0).chain(breaks).collect(),
            byte_order_mark: Encoding::for_bom(bytes).map(|(encoding, _)| encoding),
            text: text.into_owned(),
            is_lossy,
        }
    }

    /// Other text in this file's encoding; `None` if decoding lost some of the file's bytes.
    pub(crate) fn encode(&self, text: &str) -> Option<Vec<u8>> {
        let utf16 = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
        (!self.is_lossy).then(|| match self.byte_order_mark {
            Some(encoding) if encoding == UTF_16LE => utf16().flat_map(u16::to_le_bytes).collect(),
            Some(encoding) if encoding == UTF_16BE => utf16().flat_map(u16::to_be_bytes).collect(),
            Some(_) => format!("\u{feff}{text}").into_bytes(),
            None => text.into(),
        })
    }

    /// The line of a byte, from 1.
    pub(crate) fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start as usize <= offset)
    }

    fn chars_up_to(&self, offset: usize) -> usize {
        let block = offset / BLOCK;
        self.chars_before[block] + count_chars(&self.text.as_bytes()[block * BLOCK..offset])
    }

    /// Points a finding at the part of `span` that is on its first line.
    pub(crate) fn locate(&self, finding: Finding, span: &Range<usize>) -> Finding {
        let text = &self.text;
        let start = text.floor_char_boundary(span.start);
        let line = self.line(start);
        let line_start = self.line_starts[line - 1] as usize;
        let next_line = self.line_starts.get(line).map_or(text.len(), |&next| next as usize);
        let line_end = match next_line - start > 2 * LONGEST_LINE {
            true => next_line,
            false => start + text[start..next_line].trim_end().len(),
        };
        let end =
            text.floor_char_boundary(span.end.clamp(start, line_end).min(start + 2 * CONTEXT));

        let is_whole_line = line_end - line_start <= LONGEST_LINE;
        let context = if is_whole_line { LONGEST_LINE } else { CONTEXT };
        let from = text.floor_char_boundary(start.saturating_sub(context).max(line_start));
        let to = text.floor_char_boundary((end + context).min(line_end));
        let excerpt = Excerpt {
            text: text[from..to].to_owned(),
            fragment: start - from..end - from,
            is_whole_line,
        };
        let column = self.chars_up_to(start) - self.chars_up_to(line_start) + 1;
        Finding { column, excerpt: Some(excerpt), ..finding.on_line(&self.name, line) }
    }
}

/// Counts the bytes that begin a character, so a block may start or end inside one.
fn count_chars(utf8: &[u8]) -> usize {
    utf8.iter().filter(|&&byte| byte & 0xc0 != 0x80).count()
}
