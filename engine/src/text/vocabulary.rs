//! The model's tokenizer, and the bytes that each token stands for.

use std::path::Path;

use anyhow::anyhow;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{DecoderWrapper, Tokenizer};

use super::pieces::Placed;
use super::reasoning::REASONING_TAGS;
use super::tools::HERMES_TAGS;

/// How a tokenizer's vocabulary writes bytes.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    /// GPT-2's printable character for each byte: Llama 3, Qwen, SmolLM.
    ByteLevel,
    /// `▁` for a space and `<0x0A>` for a raw byte: Llama 2, Mistral.
    SentencePiece,
    /// Whole words, with the spaces between them left out.
    Words,
}

impl Spelling {
    fn of(decoder: &DecoderWrapper) -> Option<Self> {
        match decoder {
            DecoderWrapper::ByteLevel(_) => Some(Self::ByteLevel),
            DecoderWrapper::ByteFallback(_) | DecoderWrapper::Metaspace(_) => {
                Some(Self::SentencePiece)
            }
            DecoderWrapper::Sequence(steps) => steps.get_decoders().iter().find_map(Self::of),
            _ => None,
        }
    }

    fn bytes(self, token: &str) -> Box<[u8]> {
        match self {
            Self::ByteLevel => match token.chars().map(byte_of).collect() {
                Some(bytes) => bytes,
                None => token.as_bytes().into(),
            },
            Self::SentencePiece => match raw_byte(token) {
                Some(byte) => [byte].into(),
                None => token.replace('▁', " ").as_bytes().into(),
            },
            Self::Words => format!(" {token}").as_bytes().into(),
        }
    }
}

/// Printable bytes stand for themselves, and the 68 others follow U+0100 in order.
fn byte_of(character: char) -> Option<u8> {
    match u32::from(character) {
        code @ 0..=0xFF => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121) as u8 + 0x7F),
        0x143 => Some(0xAD),
        _ => None,
    }
}

fn raw_byte(token: &str) -> Option<u8> {
    u8::from_str_radix(token.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}

#[derive(Default)]
struct Token {
    bytes: Box<[u8]>,
    special: bool,
}

pub(crate) struct Vocabulary {
    tokenizer: Tokenizer,
    spelling: Spelling,
    /// One for each of the model's logits, which may be more than the tokenizer knows.
    tokens: Vec<Token>,
    longest_token: usize,
}

impl Vocabulary {
    pub(crate) fn read(dir: &Path, size: usize) -> anyhow::Result<Self> {
        let path = dir.join("tokenizer.json");
        let tokenizer = Tokenizer::from_file(&path)
            .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
        Ok(Self::new(tokenizer, size))
    }

    /// One token for each byte, for random weights that come with no tokenizer.
    pub(crate) fn of_bytes(size: usize) -> anyhow::Result<Self> {
        let ids = ByteLevel::alphabet()
            .into_iter()
            .filter_map(|spelt| Some((spelt.to_string(), u32::from(byte_of(spelt)?))));
        let model = BPE::builder().vocab_and_merges(Vocab::from_iter(ids), Vec::new()).build();
        let mut tokenizer = Tokenizer::new(model.map_err(|error| anyhow!(error))?);
        let bytes = ByteLevel::new(false, false, false);
        tokenizer.with_pre_tokenizer(Some(bytes)).with_decoder(Some(bytes));
        Ok(Self::new(tokenizer, size))
    }

    pub(super) fn new(mut tokenizer: Tokenizer, size: usize) -> Self {
        // Some files ask for both, and a prompt must never be cut or padded unseen.
        tokenizer.with_padding(None).with_truncation(None).expect("no truncation is always valid");
        let spelling = tokenizer.get_decoder().and_then(Spelling::of).unwrap_or(Spelling::Words);
        let added = tokenizer.get_added_tokens_decoder();
        // The parsers of reasoning and of tool calls must see their tags.
        let tags = [REASONING_TAGS, HERMES_TAGS].concat();
        let token = |id| match (added.get(&id), tokenizer.id_to_token(id)) {
            (Some(added), _) => Token {
                bytes: added.content.as_bytes().into(),
                special: added.special && !tags.contains(&added.content.as_str()),
            },
            (None, Some(spelt)) => Token { bytes: spelling.bytes(&spelt), special: false },
            (None, None) => Token::default(),
        };
        let tokens: Vec<_> = (0..size as u32).map(token).collect();
        let longest_token = tokens.iter().map(|token| token.bytes.len()).max().unwrap_or(1);
        Self { tokenizer, spelling, tokens, longest_token }
    }

    pub(crate) fn size(&self) -> usize {
        self.tokens.len()
    }

    pub(crate) fn id_of(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token)
    }

    pub(crate) fn encode(&self, text: &str, add_special_tokens: bool) -> anyhow::Result<Vec<u32>> {
        let encoding = self.tokenizer.encode_fast(text, add_special_tokens);
        Ok(encoding.map_err(|error| anyhow!(error))?.get_ids().to_vec())
    }

    /// Tokenises the piece of a text that begins at byte `start`.
    pub(super) fn encode_placed(
        &self,
        piece: &str,
        start: usize,
        add_special_tokens: bool,
    ) -> anyhow::Result<Vec<Placed>> {
        let encoding =
            self.tokenizer.encode(piece, add_special_tokens).map_err(|error| anyhow!(error))?;
        let place = |&(from, to)| (to > 0).then(|| start + from..start + to);
        Ok(encoding
            .get_ids()
            .iter()
            .copied()
            .zip(encoding.get_offsets().iter().map(place))
            .collect())
    }

    /// Spots a huge text without the time and memory of tokenising it. A short one is always
    /// tried, as some tokenizers drop whitespace.
    pub(crate) fn cannot_fit(&self, text: &str, tokens: usize) -> bool {
        text.len() > tokens.saturating_mul(self.longest_token).max(64 << 10)
    }

    /// What a token spells, which need not be whole characters.
    pub(crate) fn bytes(&self, id: u32) -> &[u8] {
        self.tokens.get(id as usize).map_or(&[], |token| &token.bytes)
    }

    /// Special tokens steer the model, and are no part of its answer.
    pub(crate) fn is_special(&self, id: u32) -> bool {
        self.tokens.get(id as usize).is_some_and(|token| token.special)
    }

    /// Whether the first word of a text is spelt with a space that is not really there.
    pub(crate) fn pads_first_word(&self) -> bool {
        self.spelling != Spelling::ByteLevel
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_byte_has_one_byte_level_character() {
        let mut bytes: Vec<_> = ByteLevel::alphabet().into_iter().filter_map(byte_of).collect();
        bytes.sort_unstable();
        assert_eq!(bytes, Vec::from_iter(0..=255));
        assert_eq!(*Spelling::ByteLevel.bytes("ĠcafÃ©Ċ"), *" café\n".as_bytes());
    }

    #[test]
    fn sentencepiece_tokens_spell_what_the_tokenizer_decodes() {
        let file = json!({
            "added_tokens": [],
            "decoder": {"type": "Sequence", "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
            ]},
            "model": {"type": "BPE", "merges": [], "vocab": {"▁caf": 0, "<0xC3>": 1, "<0xA9>": 2}},
        });
        let vocabulary = Vocabulary::new(file.to_string().parse().unwrap(), 4);
        let spelt = [0, 1, 2, 3].map(|id| vocabulary.bytes(id)).concat();
        assert_eq!(spelt, " café".as_bytes());
        assert_eq!(vocabulary.tokenizer.decode(&[0, 1, 2], true).unwrap(), " café");
        assert!(vocabulary.pads_first_word());
    }
}
