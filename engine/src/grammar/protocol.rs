//! What the engine and a grammar's worker say to each other. Both are the same program, so
//! numbers are in the machine's own byte order.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::time::Duration;

use llguidance::toktrie::TokTrie;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{GrammarSource, Mask};
use crate::text::Vocabulary;

/// The fork server's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    /// Each token's bytes, with llguidance's mark before those of a special one.
    pub(super) words: Vec<Vec<u8>>,
    pub(super) eos_tokens: Vec<u32>,
}

impl Setup {
    pub(super) fn new(vocabulary: &Vocabulary, eos_tokens: &[u32]) -> Self {
        let marked = |id| {
            let marker = vocabulary.is_special(id).then_some(TokTrie::SPECIAL_TOKEN_MARKER);
            marker.iter().chain(vocabulary.bytes(id)).copied().collect()
        };
        let words = (0..vocabulary.size() as u32).map(marked).collect();
        Self { words, eos_tokens: eos_tokens.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(super) processor_time: Duration,
    pub(super) mebibytes: usize,
}

impl Display for Limits {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:?} of processor time or {} MiB", self.processor_time, self.mebibytes)
    }
}

/// A worker's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Compile {
    pub(super) grammar: GrammarSource,
    pub(super) limits: Limits,
}

/// JSON, after its length.
pub(super) fn frame(message: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(message).expect("messages are plain data");
    [&(json.len() as u32).to_ne_bytes()[..], &json].concat()
}

pub(super) fn read_frame<T: DeserializeOwned>(socket: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut json = vec![0; u32::from_ne_bytes(length) as usize];
    socket.read_exact(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// A worker speaks first, so that a failure to start one is not blamed on the schema.
pub(super) fn write_greeting(socket: &mut impl Write) -> io::Result<()> {
    socket.write_all(&[0])
}

pub(super) async fn read_greeting(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
    socket.read_u8().await.map(drop)
}

/// Each of a worker's later messages.
pub(super) struct Advance {
    pub(super) choice: u32,
    pub(super) token: u32,
}

impl Advance {
    pub(super) fn encode(&self) -> [u8; 8] {
        bytemuck::cast([self.choice, self.token])
    }

    pub(super) fn read(socket: &mut impl Read) -> io::Result<Self> {
        let mut bytes = [0; 8];
        socket.read_exact(&mut bytes)?;
        let [choice, token] = bytemuck::cast(bytes);
        Ok(Self { choice, token })
    }
}

/// It travels with the mebibytes that the worker holds.
pub(super) enum Reply {
    Mask(Mask),
    Complete,
    Refusal(String),
}

impl Reply {
    pub(super) fn write(&self, mebibytes: usize, socket: &mut impl Write) -> io::Result<()> {
        let (kind, payload) = match self {
            Self::Mask(mask) => (0, bytemuck::cast_slice(mask)),
            Self::Complete => (1, &[][..]),
            Self::Refusal(cause) => (2, cause.as_bytes()),
        };
        let header = [kind, mebibytes as u32, payload.len() as u32];
        socket.write_all(&[bytemuck::cast_slice(&header), payload].concat())
    }

    pub(super) async fn read(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<(Self, usize)> {
        let mut header = [0u32; 3];
        socket.read_exact(bytemuck::cast_slice_mut(&mut header)).await?;
        let [kind, mebibytes, length] = header.map(|number| number as usize);
        let mut words = vec![0u32; length.div_ceil(4)];
        let payload = &mut bytemuck::cast_slice_mut(&mut words)[..length];
        socket.read_exact(payload).await?;
        let reply = match kind {
            0 => Self::Mask(words),
            1 => Self::Complete,
            _ => Self::Refusal(String::from_utf8_lossy(payload).into()),
        };
        Ok((reply, mebibytes))
    }
}
