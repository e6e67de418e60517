//! Tokenises a long text a piece at a time. Taken whole, each byte can cost 350 bytes of memory,
//! and the work could neither be shared with other requests nor given up.
//!
//! A cut changes only the tokens near it. So pieces overlap, and are joined at a token in the
//! middle of the overlap on which both agree.

use std::ops::Range;

use anyhow::ensure;

use super::Vocabulary;

pub(crate) const PIECE_BYTES: usize = 32 << 10;
const OVERLAP_BYTES: usize = 2 << 10;
/// At each end of the overlap, where a token may have felt the cut.
const MARGIN_BYTES: usize = OVERLAP_BYTES / 4;
/// Where two pieces agree on no token, the first grows instead, up to this.
const LONGEST_PIECE_BYTES: usize = 256 << 10;

/// A token, and the bytes of the text that it came from. One that the tokenizer added has none.
pub(super) type Placed = (u32, Option<Range<usize>>);

pub(crate) struct Tokenising {
    text: String,
    add_special_tokens: bool,
    /// The tokens that no later piece can change.
    settled: Vec<u32>,
    piece: Range<usize>,
    tokens: Vec<Placed>,
    /// The first of the piece's `tokens` that comes after those settled.
    seam: usize,
}

impl Tokenising {
    pub(crate) fn new(text: String, add_special_tokens: bool) -> Self {
        let (settled, tokens) = Default::default();
        Self { text, add_special_tokens, settled, piece: 0..0, tokens, seam: 0 }
    }

    /// The text has at least this many tokens.
    pub(crate) fn settled(&self) -> usize {
        self.settled.len()
    }

    pub(crate) fn bytes_left(&self) -> usize {
        self.text.len() - self.piece.end
    }

    /// Tokenises one more piece, and returns all the tokens if that was the last.
    pub(crate) fn advance(&mut self, vocabulary: &Vocabulary) -> anyhow::Result<Option<Vec<u32>>> {
        if self.text.len() <= PIECE_BYTES {
            return vocabulary.encode(&self.text, self.add_special_tokens).map(Some);
        }
        let end = self.text.floor_char_boundary(self.piece.end + PIECE_BYTES);
        if !self.join_next(end, vocabulary)? {
            self.piece.end = end;
            ensure!(
                self.piece.len() <= LONGEST_PIECE_BYTES,
                "it repeats one pattern for over {} KiB; shorten that",
                LONGEST_PIECE_BYTES >> 10
            );
            self.tokens = self.encode(self.piece.clone(), vocabulary)?;
        }
        if self.bytes_left() > 0 {
            return Ok(None);
        }
        self.settled.extend(self.tokens.iter().skip(self.seam).map(|&(id, _)| id));
        Ok(Some(std::mem::take(&mut self.settled)))
    }

    /// Moves on to the piece that ends at `end`, if it can be joined to this one.
    fn join_next(&mut self, end: usize, vocabulary: &Vocabulary) -> anyhow::Result<bool> {
        let unsettled = self.tokens.get(self.seam..).unwrap_or_default();
        let starts = unsettled.iter().filter_map(|(_, bytes)| Some(bytes.as_ref()?.start));
        // Beginning at a token keeps a run of digits or spaces in step.
        let Some(start) = starts.rev().find(|start| start + OVERLAP_BYTES <= self.piece.end) else {
            return Ok(false);
        };
        let start = self.text.floor_char_boundary(start);
        let next = self.encode(start..end, vocabulary)?;
        let in_middle = |(_, bytes): &&Placed| {
            let (first, last) = (start + MARGIN_BYTES, self.piece.end - MARGIN_BYTES);
            bytes.as_ref().is_some_and(|bytes| first <= bytes.start && bytes.end <= last)
        };
        let places = |token| {
            let place = |among: &[Placed]| among.iter().position(|other| other == token);
            place(&next[..next.len().min(4 * OVERLAP_BYTES)]).zip(place(unsettled))
        };
        let Some((theirs, ours)) = unsettled.iter().rev().filter(in_middle).find_map(places) else {
            return Ok(false);
        };
        self.settled.extend(unsettled[..ours].iter().map(|&(id, _)| id));
        (self.piece, self.tokens, self.seam) = (start..end, next, theirs);
        Ok(true)
    }

    fn encode(&self, piece: Range<usize>, vocabulary: &Vocabulary) -> anyhow::Result<Vec<Placed>> {
        vocabulary.encode_placed(&self.text[piece.clone()], piece.start, self.add_special_tokens)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use serde_json::{Value, json};
    use tokenizers::Tokenizer;
    use tokenizers::models::TrainerWrapper;
    use tokenizers::models::bpe::BpeTrainer;

    use super::*;

    /// Words, numbers, emoji and special tokens, with runs of each that are longer than an overlap.
    fn awkward_text(seed: u64, bytes: usize, longest_run: usize) -> String {
        let parts = ["the ", "river", "é", "😀", "1", "234", " ", "\n", "ab", ", ", "<s>", "水"];
        let (mut text, mut random) = (String::new(), StdRng::seed_from_u64(seed));
        while text.len() < bytes {
            let times = if random.random_ratio(1, 700) { longest_run } else { 2 };
            text += &parts.choose(&mut random).unwrap().repeat(random.random_range(1..=times));
        }
        text
    }

    fn trained(mut file: Value) -> Vocabulary {
        file["model"] = json!({"type": "BPE", "merges": [], "vocab": {}});
        file["post_processor"] =
            json!({"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]});
        let mut tokenizer: Tokenizer = file.to_string().parse().unwrap();
        let special = ["<s>", "</s>"].map(|token| tokenizers::AddedToken::from(token, true));
        let trainer = BpeTrainer::builder().vocab_size(150).special_tokens(special.into());
        let mut trainer = TrainerWrapper::from(trainer.show_progress(false).build());
        tokenizer.train(&mut trainer, (0..40).map(|seed| awkward_text(seed, 300, 30))).unwrap();
        Vocabulary::new(tokenizer, 150)
    }

    #[test]
    fn a_text_has_the_same_tokens_in_pieces_as_whole() {
        let bytes = |use_regex| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": use_regex});
        let digit_groups = json!({"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex": r" ?\p{L}+|\p{N}{1,3}|\s+"}});
        let sentence_piece = json!({"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ]});
        for (seed, file) in (0..).zip([
            json!({"pre_tokenizer": bytes(true)}),
            json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [digit_groups, bytes(false)]}}),
            json!({"normalizer": sentence_piece}),
            json!({"pre_tokenizer": {"type": "BertPreTokenizer"}}),
        ]) {
            let vocabulary = trained(file);
            let across_a_cut = " ".repeat(PIECE_BYTES + OVERLAP_BYTES);
            let text = awkward_text(seed, 3 * PIECE_BYTES, 3000) + &across_a_cut + "the river";
            let mut tokenising = Tokenising::new(text.clone(), true);
            let tokens = std::iter::repeat_with(|| tokenising.advance(&vocabulary).unwrap());
            let tokens = tokens.flatten().next().unwrap();
            assert!(tokens == vocabulary.encode(&text, true).unwrap(), "tokenizer {seed}");
        }
    }
}
