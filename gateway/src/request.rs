//! The little that the gateway reads from a request. Only `model` must be right: the engine
//! gets the client's own bytes, and is the judge of everything else.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};

use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::refusal::Refusal;
use weir_queue::Conversation;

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
    pub(crate) prompt: Prompt,
    pub(crate) max_tokens: Option<usize>,
    pub(crate) ignore_eos: bool,
    /// The sequences to generate: none for an embedding.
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
}

/// The model's name, and what the request asks of it.
pub(crate) fn summarise(route: Route, body: &[u8]) -> Result<(String, Summary), Refusal> {
    // serde would also fill a struct from an array.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(Refusal::malformed("it does not start with `{`"));
    }
    let fields: Fields = serde_json::from_slice(body).map_err(Refusal::malformed)?;
    let choices = parsed(fields.n).unwrap_or(1);
    let (prompt, conversation, choices) = match route {
        Route::Chat => {
            let bytes = text(fields.messages).len() + text(fields.tools).len();
            (Prompt::TextBytes(bytes), chat_opening(text(fields.messages)), choices)
        }
        Route::Completions => {
            (measure(text(fields.prompt)), prompt_opening(text(fields.prompt)), choices)
        }
        Route::Embeddings => (measure(text(fields.input)), None, 0),
    };
    let max_tokens = parsed(fields.max_completion_tokens).or(parsed(fields.max_tokens));
    let ignore_eos = parsed(fields.ignore_eos).unwrap_or(false);
    Ok((fields.model, Summary { prompt, max_tokens, ignore_eos, choices, conversation }))
}

fn text(value: Option<&RawValue>) -> &str {
    value.map_or("", RawValue::get)
}

fn parsed<T: DeserializeOwned>(value: Option<&RawValue>) -> Option<T> {
    serde_json::from_str(value?.get()).ok()
}

/// Lists without a string in them are token ids.
fn measure(json: &str) -> Prompt {
    if json.starts_with('[') && !json.contains('"') {
        Prompt::Tokens(json.bytes().filter(|byte| *byte == b',').count() + 1)
    } else {
        Prompt::TextBytes(json.len())
    }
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
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn summary(route: Route, body: Value) -> Summary {
        summarise(route, body.to_string().as_bytes()).unwrap().1
    }

    fn chat(turns: &[&str]) -> Conversation {
        let roles = ["system"].into_iter().chain(["user", "assistant"].into_iter().cycle());
        let messages: Vec<_> =
            roles.zip(turns).map(|(role, text)| json!({"role": role, "content": text})).collect();
        summary(Route::Chat, json!({"model": "m", "messages": messages})).conversation.unwrap()
    }

    #[test]
    fn the_turns_of_a_chat_share_a_key_and_chats_that_share_a_system_prompt_do_not() {
        let (first, second) = (chat(&["be brief", "hi"]), chat(&["be brief", "hi", "yes?", "so"]));
        assert_eq!(first.key, second.key);
        assert_eq!((first.continued, second.continued), (false, true));
        assert_ne!(first.key, chat(&["be brief", "hello"]).key);
    }

    #[test]
    fn token_ids_are_counted_and_an_embedding_generates_nothing() {
        let embedding = summary(Route::Embeddings, json!({"model": "m", "input": [[1, 2], [3]]}));
        assert_eq!((embedding.prompt, embedding.choices), (Prompt::Tokens(3), 0));
        let texts = summary(Route::Completions, json!({"model": "m", "prompt": ["a,b"], "n": 2}));
        assert_eq!((texts.prompt, texts.choices), (Prompt::TextBytes(7), 2));
    }

    #[test]
    fn fields_of_the_wrong_type_are_left_for_the_engine_to_refuse() {
        let body = json!({"model": "m", "messages": 7, "max_tokens": -1, "n": "two"});
        let odd = summary(Route::Chat, body);
        assert_eq!((odd.max_tokens, odd.choices, odd.conversation), (None, 1, None));
    }

    #[test]
    fn a_body_without_exactly_one_model_is_refused() {
        for body in ["", "{", "{}", r#"["m"]"#, r#"{"model":1}"#, r#"{"model":"a","model":"b"}"#] {
            let refusal = summarise(Route::Chat, body.as_bytes()).unwrap_err();
            assert!(matches!(refusal, Refusal::Malformed(_)), "{body}");
        }
    }

    #[test]
    fn nesting_of_any_depth_takes_no_stack() {
        let nest = "[".repeat(100_000) + &"]".repeat(100_000);
        let body = format!(r#"{{"model":"m","x":{nest},"n":{nest},"messages":{nest}}}"#);
        assert_eq!(summarise(Route::Chat, body.as_bytes()).unwrap().0, "m");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_prompt_is_measured_even_when_its_opening_ends_inside_a_character(
            prompt in "\\PC{0,400}",
        ) {
            let json = json!(prompt).to_string();
            let seen = summary(Route::Completions, json!({"model": "m", "prompt": prompt}));
            prop_assert_eq!(seen.prompt, Prompt::TextBytes(json.len()));
            prop_assert_eq!(seen.conversation.is_some(), json.len() >= OPENING_BYTES);
        }
    }
}
