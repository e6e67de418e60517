//! The little that the gateway reads from a request. Only `model` must be right: the engine
//! gets the client's own bytes, and is the judge of everything else.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};

use serde::de::{DeserializeOwned, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use weir_queue::Conversation;

use crate::media::Media;
use crate::refusal::Refusal;

/// A plain prompt is known by this many bytes. A shorter one has no prefix worth following.
const OPENING_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Chat,
    Completions,
    Embeddings,
}

impl Route {
    pub(crate) const ALL: [Self; 3] = [Self::Chat, Self::Completions, Self::Embeddings];

    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Completions => "/v1/completions",
            Self::Embeddings => "/v1/embeddings",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Prompt {
    TextBytes(usize),
    Tokens(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    /// All of its prompts, without their media.
    pub(crate) prompt: Prompt,
    pub(crate) media: Media,
    /// The prompts or inputs of a batch; 1 for any other request.
    pub(crate) prompts: usize,
    pub(crate) max_tokens: Option<usize>,
    pub(crate) ignore_eos: bool,
    pub(crate) streamed: bool,
    /// The sequences to generate for each prompt: none for an embedding.
    pub(crate) choices: usize,
    pub(crate) conversation: Option<Conversation>,
}

/// Raw values are skipped without recursion or allocation, however they nest.
#[derive(Deserialize)]
struct Fields<'a> {
    model: String,
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    prompt: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    tools: Option<&'a RawValue>,
    max_tokens: Option<&'a RawValue>,
    max_completion_tokens: Option<&'a RawValue>,
    ignore_eos: Option<&'a RawValue>,
    n: Option<&'a RawValue>,
    stream: Option<&'a RawValue>,
}

/// The model's name, and what the request asks of it.
pub(crate) fn summarise(route: Route, body: &[u8]) -> Result<(String, Summary), Refusal> {
    // serde would also fill a struct from an array.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Refusal::malformed("it does not start with `{`"));
    }
    let fields: Fields = serde_json::from_slice(body).map_err(Refusal::malformed)?;
    let (messages, choices) = (text(fields.messages), parsed(fields.n).unwrap_or(1));
    let (prompt, media, prompts) = match route {
        Route::Completions => measure_batch(text(fields.prompt), Media::default()),
        Route::Embeddings if fields.input.is_some() => {
            measure_batch(text(fields.input), Media::in_inputs(text(fields.input)))
        }
        Route::Chat | Route::Embeddings => {
            let media = Media::in_messages(messages);
            (Prompt::TextBytes(messages.len() - media.bytes + text(fields.tools).len()), media, 1)
        }
    };
    let (conversation, choices) = match route {
        Route::Chat => (chat_opening(messages), choices),
        Route::Completions => (prompt_opening(text(fields.prompt)), choices),
        Route::Embeddings => (None, 0),
    };
    let max_tokens = parsed(fields.max_completion_tokens).or(parsed(fields.max_tokens));
    let ignore_eos = parsed(fields.ignore_eos).unwrap_or(false);
    let streamed = route != Route::Embeddings && parsed(fields.stream).unwrap_or(false);
    let summary =
        Summary { prompt, media, prompts, max_tokens, ignore_eos, streamed, choices, conversation };
    Ok((fields.model, summary))
}

fn text(value: Option<&RawValue>) -> &str {
    value.map_or("", RawValue::get)
}

fn parsed<T: DeserializeOwned>(value: Option<&RawValue>) -> Option<T> {
    serde_json::from_str(value?.get()).ok()
}

/// Lists without a string in them are token ids.
fn measure_batch(json: &str, media: Media) -> (Prompt, Media, usize) {
    let prompt = if json.starts_with('[') && !json.contains('"') {
        Prompt::Tokens(json.bytes().filter(|byte| *byte == b',').count() + 1)
    } else {
        Prompt::TextBytes(json.len() - media.bytes)
    };
    (prompt, media, batch_size(json).unwrap_or(1))
}

/// The length of a list, unless it is the token ids or the messages of a single prompt.
fn batch_size(json: &str) -> Option<usize> {
    #[derive(Deserialize)]
    struct Item {
        role: Option<IgnoredAny>,
    }

    let items = json.strip_prefix('[')?.trim_ascii_start();
    let is_batch = match items.bytes().next()? {
        b'"' | b'[' => true,
        b'{' => {
            Item::deserialize(&mut serde_json::Deserializer::from_str(items)).ok()?.role.is_none()
        }
        _ => false,
    };
    // The items have no size, so this list takes no memory.
    is_batch.then(|| serde_json::from_str::<Vec<IgnoredAny>>(json).ok())?.map(|items| items.len())
}

fn prompt_opening(json: &str) -> Option<Conversation> {
    let mut hasher = DefaultHasher::new();
    hasher.write(json.as_bytes().get(..OPENING_BYTES)?);
    Some(Conversation { key: hasher.finish(), continued: false })
}

/// A chat is known by its messages up to the first of the user's. The system prompt alone
/// would make one conversation of an application's whole traffic.
fn chat_opening(messages: &str) -> Option<Conversation> {
    serde_json::Deserializer::from_str(messages).deserialize_seq(ChatOpening).ok()
}

struct ChatOpening;

impl<'de> Visitor<'de> for ChatOpening {
    type Value = Conversation;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of messages")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut messages: A) -> Result<Conversation, A::Error> {
        #[derive(Deserialize)]
        struct Message<'a> {
            role: &'a str,
            #[serde(borrow)]
            content: Option<&'a RawValue>,
        }

        let mut hasher = DefaultHasher::new();
        let (mut user_spoke, mut continued) = (false, false);
        while let Some(message) = messages.next_element::<Message>()? {
            if user_spoke {
                continued |= message.role == "assistant";
            } else {
                hasher.write(text(message.content).as_bytes());
                user_spoke = message.role == "user";
            }
        }
        Ok(Conversation { key: hasher.finish(), continued })
    }
}

#[cfg(test)]
mod tests;
