//! One file, read and ready to be checked.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::budget::Budget;
use crate::files::{self, read_bounded};
use crate::formats::{self, Contents};
use crate::report::{Code, Finding};
use crate::source::Source;

/// A file's queries. If it could not be read, checking it gives an `unreadable` error.
pub struct Document {
    pub(crate) source: Source,
    pub(crate) contents: Contents,
}

impl Document {
    /// `name` is what findings call the file.
    pub fn read(path: &Path, name: &str) -> Self {
        Self::read_within(path, name, &mut Budget::default())
    }

    /// As [`Self::read`], for a caller that has less memory.
    pub fn read_within(path: &Path, name: &str, budget: &mut Budget) -> Self {
        Self::new(name, File::open(path).and_then(read_bounded).as_deref(), budget)
    }

    /// From the outcome of reading a file, a pipe or anything else.
    pub fn from_input(name: &str, input: io::Result<Vec<u8>>) -> Self {
        Self::new(name, input.as_deref(), &mut Budget::default())
    }

    /// Reads JSON or YAML, in UTF-8 or UTF-16.
    pub fn parse(name: &str, bytes: &[u8]) -> Self {
        Self::new(name, Ok(bytes), &mut Budget::default())
    }

    fn new(name: &str, input: Result<&[u8], &io::Error>, budget: &mut Budget) -> Self {
        let source = match input {
            Err(error) => return Self::unreadable(name, &error.to_string()),
            Ok(bytes) if bytes.len() > files::MAX_BYTES => {
                return Self::unreadable(name, &files::too_large());
            }
            Ok(bytes) => Source::new(name, bytes),
        };
        // An invalid byte is decoded as three, so this means that over a quarter of them were.
        let is_mostly_invalid = input.is_ok_and(|bytes| source.text.len() > bytes.len() * 3 / 2);
        if source.text.contains('\0') || is_mostly_invalid {
            return Self::unreadable(name, "it is not text; save it as UTF-8");
        }
        Self { contents: formats::read(&source.text, name, budget), source }
    }

    fn unreadable(name: &str, why: &str) -> Self {
        let finding = Finding::error(Code::Unreadable, format!("cannot read the file: {why}"));
        let contents = Contents { unreadable: vec![(finding, 0..0)], ..Contents::default() };
        Self { source: Source::new(name, &[]), contents }
    }

    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// It was read, and holds no dashboard, rule or autoscaler.
    pub fn is_unrelated(&self) -> bool {
        !self.contents.is_relevant && self.contents.unreadable.is_empty()
    }

    /// Checking it would say nothing, not even that something in it is not judged.
    pub fn is_empty(&self) -> bool {
        self.contents.size() == 0 && !self.contents.is_relevant
    }

    /// The file with the certain renames among `findings` made, and every other byte as it
    /// was. `None` if there are none.
    pub fn fixed(&self, findings: &[Finding]) -> Option<Vec<u8>> {
        let own = findings.iter().filter(|finding| finding.file == self.name());
        let mut edits: Vec<_> = own
            .flat_map(|finding| finding.renames.iter().zip(finding.suggestion.iter().cycle()))
            .collect();
        edits.sort_by_key(|(span, _)| span.start);
        edits.dedup();
        let (mut text, mut copied) = (String::new(), 0);
        for (span, name) in &edits {
            text.extend([self.source.text.get(copied..span.start)?, name]);
            copied = span.end;
        }
        text.push_str(self.source.text.get(copied..)?);
        self.source.encode(&text).filter(|_| !edits.is_empty())
    }
}
