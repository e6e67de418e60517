//! The little that the gateway reads from a request. Only `model` must be right: the engine
//! gets the client's own bytes, and is the judge of everything else.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use weir_queue::{Conversation, Tier};

use crate::media::Media;
use crate::opening;
use crate::refusal::Refusal;
use crate::route::Route;
use crate::usage::Usage;

/// The gauge drives the scaler, and a long query with many documents is whatever a client says.
const MOST_REPEATED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Prompt {
    TextBytes(usize),
    Tokens(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    pub(crate) route: Route,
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
    pub(crate) tier: Tier,
    pub(crate) continues_stored_response: bool,
}

impl Summary {
    /// The sequences that it generates.
    pub(crate) fn answers(&self) -> usize {
        self.choices.saturating_mul(self.prompts)
    }

    /// The mean over its choices and prompts.
    pub(crate) fn tokens_per_answer(&self, usage: Usage) -> Option<usize> {
        usage.output()?.checked_div(self.answers())
    }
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
    system: Option<&'a RawValue>,
    instructions: Option<&'a RawValue>,
    query: Option<&'a RawValue>,
    queries: Option<&'a RawValue>,
    text_1: Option<&'a RawValue>,
    data_1: Option<&'a RawValue>,
    documents: Option<&'a RawValue>,
    items: Option<&'a RawValue>,
    texts: Option<&'a RawValue>,
    text_2: Option<&'a RawValue>,
    data_2: Option<&'a RawValue>,
    max_output_tokens: Option<&'a RawValue>,
    max_tokens: Option<&'a RawValue>,
    max_completion_tokens: Option<&'a RawValue>,
    ignore_eos: Option<&'a RawValue>,
    n: Option<&'a RawValue>,
    stream: Option<&'a RawValue>,
    service_tier: Option<&'a RawValue>,
    previous_response_id: Option<&'a RawValue>,
}

/// The model's name, and what the request asks of it.
pub(crate) fn summarise(route: Route, body: &[u8]) -> Result<(String, Summary), Refusal> {
    // serde would also fill a struct from an array.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Refusal::malformed("it does not start with `{`"));
    }
    let fields: Fields = serde_json::from_slice(body).map_err(Refusal::malformed)?;
    let (prompt, media, prompts) = fields.measure(route, body.len());
    let max_tokens = [fields.max_output_tokens, fields.max_completion_tokens, fields.max_tokens];
    let tier: Option<String> = parsed(fields.service_tier);
    let summary = Summary {
        route,
        prompt,
        media,
        prompts,
        max_tokens: max_tokens.into_iter().find_map(parsed),
        ignore_eos: parsed(fields.ignore_eos).unwrap_or(false),
        streamed: route.generates() && parsed(fields.stream).unwrap_or(false),
        choices: if route.generates() { parsed(fields.n).unwrap_or(1) } else { 0 },
        conversation: fields.conversation(route),
        tier: tier.map(|name| Tier::of_service_tier(&name)).unwrap_or_default(),
        continues_stored_response: fields.previous_response_id.is_some(),
    };
    Ok((fields.model, summary))
}

impl Fields<'_> {
    /// All of the prompts, their media, and how many they are.
    fn measure(&self, route: Route, body_bytes: usize) -> (Prompt, Media, usize) {
        let (input, messages) = (text(self.input), text(self.messages));
        match route {
            Route::Completions => measure_batch(text(self.prompt), Media::default()),
            Route::Embeddings if self.input.is_some() => {
                measure_batch(input, Media::in_inputs(input))
            }
            Route::Responses => self.measure_messages(input, 1),
            Route::Chat => self.measure_messages(messages, batch_size(messages).unwrap_or(1)),
            Route::Messages | Route::Embeddings => self.measure_messages(messages, 1),
            Route::Scores => {
                let query = text(self.query.or(self.queries).or(self.text_1).or(self.data_1));
                let documents = text(
                    self.documents.or(self.items).or(self.texts).or(self.text_2).or(self.data_2),
                );
                let (media, pairs) =
                    (Media::in_inputs(documents), batch_size(documents).unwrap_or(1));
                // One query is read again with each document.
                let repeats =
                    if batch_size(query).is_some_and(|count| count > 1) { 0 } else { pairs - 1 };
                let bytes =
                    body_bytes - media.bytes + (repeats * query.len()).min(MOST_REPEATED_BYTES);
                (Prompt::TextBytes(bytes), media, pairs)
            }
            Route::Tokenizer => (Prompt::Tokens(0), Media::default(), 1),
        }
    }

    fn measure_messages(&self, messages: &str, prompts: usize) -> (Prompt, Media, usize) {
        let media = Media::in_messages(messages);
        let preamble: usize =
            [self.tools, self.system, self.instructions].map(|it| text(it).len()).iter().sum();
        (Prompt::TextBytes(messages.len() - media.bytes + preamble), media, prompts)
    }

    fn conversation(&self, route: Route) -> Option<Conversation> {
        match route {
            Route::Chat | Route::Messages => opening::of_chat(text(self.messages)),
            Route::Completions => opening::of_prompt(text(self.prompt)),
            Route::Responses => {
                opening::of_chat(text(self.input)).or_else(|| opening::of_prompt(text(self.input)))
            }
            Route::Embeddings | Route::Scores | Route::Tokenizer => None,
        }
    }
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

#[cfg(test)]
mod tests;
