//! Tells conversations apart by how they begin.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use weir_queue::Conversation;

/// A plain prompt is known by this many bytes. A shorter one has no prefix worth following.
pub(crate) const OPENING_BYTES: usize = 512;

pub(crate) fn of_prompt(json: &str) -> Option<Conversation> {
    let mut hasher = DefaultHasher::new();
    hasher.write(json.as_bytes().get(..OPENING_BYTES)?);
    Some(Conversation { key: hasher.finish(), continued: false })
}

/// A chat is known by its messages up to the first of the user's. The system prompt alone
/// would make one conversation of an application's whole traffic.
pub(crate) fn of_chat(messages: &str) -> Option<Conversation> {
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
            /// The Responses API has items without one.
            #[serde(default)]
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
                hasher.write(message.content.map_or("", RawValue::get).as_bytes());
                user_spoke = message.role == "user";
            }
        }
        Ok(Conversation { key: hasher.finish(), continued })
    }
}
