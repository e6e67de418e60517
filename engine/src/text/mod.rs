//! Between text and tokens: the vocabulary, chat templates, streamed output, reasoning
//! and tool calls.

mod pieces;
mod reasoning;
mod stream;
mod template;
mod tools;
mod vocabulary;

pub(crate) use pieces::{PIECE_BYTES, Tokenising};
pub(crate) use reasoning::ReasoningParser;
pub(crate) use stream::TextStream;
pub(crate) use template::ChatTemplate;
pub(crate) use tools::{CallDelta, ToolFormat, ToolParser};
pub(crate) use vocabulary::Vocabulary;

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context;
use serde_json::Value;

/// One of a checkpoint's optional JSON files; null if it is absent.
pub(crate) fn read_optional_json(path: &Path) -> anyhow::Result<Value> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Value::Null),
        read => read
            .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .with_context(|| format!("cannot read {}", path.display())),
    }
}
