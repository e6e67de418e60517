//! A batch as the kernels read it: one array of words, with attention's work shared out.

use std::iter::successors;

use weir_compute::{BLOCK_TOKENS, Batch, Error, Heads, Limits, Rows, Span};

use crate::kernel::{
    ABSENT, DECODE_BLOCKS, DECODE_KEYS, PREFILL_BLOCKS, PREFILL_KEYS, PREFILL_QUERIES,
};

/// Beyond this a step is too long for its launches to matter. It allows 67 graphs.
const LARGEST_GRAPH: usize = 512;

// The sizes of the structs in kernels/attention.cu.
const TILE_WORDS: usize = 9;
const CHUNK_WORDS: usize = 4;
const MERGE_WORDS: usize = 3;

/// `count` records, starting `offset` bytes into the words.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Section {
    pub offset: usize,
    pub count: usize,
}

/// All that a launch knows of a batch. Batches that share a graph have equal layouts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Layout {
    pub token_ids: Section,
    pub positions: Section,
    pub slots: Section,
    pub sampled_rows: Section,
    pub tiles: Section,
    pub chunks: Section,
    pub merges: Section,
    /// Last, because it alone varies in length.
    pub tables_offset: usize,
}

impl Layout {
    /// The rows that are computed, padding included.
    pub(crate) fn rows(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.token_ids.count,
            Rows::Sampled => self.sampled_rows.count,
        }
    }
}

pub(crate) struct Planner {
    limits: Limits,
    /// Query heads to a KV head.
    group: usize,
    /// The decode chunks that fill the card.
    wave: usize,
    /// The prefill tiles that fill the card.
    prefill_wave: usize,
    words: Vec<u32>,
}

impl Planner {
    pub(crate) fn new(limits: Limits, heads: Heads, multiprocessors: usize) -> Self {
        let max_sequences = limits.max_sequences.min(limits.max_tokens);
        Self {
            limits: Limits { max_sequences, ..limits },
            group: heads.query_heads / heads.kv_heads,
            wave: (multiprocessors * DECODE_BLOCKS / heads.kv_heads).max(1),
            prefill_wave: multiprocessors * PREFILL_BLOCKS / heads.kv_heads,
            words: Vec::new(),
        }
    }

    pub(crate) fn max_rows(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.limits.max_tokens,
            Rows::Sampled => self.limits.max_sequences,
        }
    }

    /// Each sequence's last chunk may be short; the others add up to at most a wave.
    pub(crate) fn max_chunks(&self, sequences: usize) -> usize {
        self.wave + sequences
    }

    /// The results that wait to be merged: decode's chunks, and then those of split prefills.
    pub(crate) fn max_partials(&self) -> usize {
        self.max_chunks(self.limits.max_sequences) + self.max_prefill_partials()
    }

    /// Split prefills add up to at most a wave of tiles, and leave one for each token of each.
    fn max_prefill_partials(&self) -> usize {
        self.prefill_wave * PREFILL_QUERIES / self.group
    }

    pub(crate) fn max_words(&self) -> usize {
        let Limits { max_tokens, max_sequences, max_context } = self.limits;
        let tiles = max_tokens * self.group / PREFILL_QUERIES + max_sequences + self.prefill_wave;
        3 * max_tokens
            + TILE_WORDS * tiles
            + CHUNK_WORDS * self.max_chunks(max_sequences)
            + MERGE_WORDS * (max_sequences + self.max_prefill_partials())
            + max_sequences * (1 + max_context.div_ceil(BLOCK_TOKENS))
    }

    /// The size of the graph that runs `batch`, if it only decodes.
    pub(crate) fn graph_rows(&self, batch: &Batch) -> Option<usize> {
        let rows = batch.token_ids.len();
        (rows == batch.sequences.len() && (1..=LARGEST_GRAPH).contains(&rows))
            .then(|| self.padded(rows))
    }

    fn padded(&self, rows: usize) -> usize {
        let padded = if rows <= 8 { rows.next_power_of_two() } else { rows.next_multiple_of(8) };
        padded.min(self.limits.max_sequences)
    }

    /// A decode step for every graph, and prefills of doubling sizes, for which cuBLAS loads
    /// other kernels. They all write to block zero.
    pub(crate) fn warm_up_batches(&self) -> Vec<Batch> {
        let Limits { max_tokens, max_sequences, max_context } = self.limits;
        let batch_of = |sequences: usize, tokens: usize| {
            let (mut batch, zeros) = (Batch::default(), vec![0; tokens]);
            (0..sequences).for_each(|_| batch.push(&zeros, 0, &zeros, true));
            batch
        };
        let graphs =
            (1..=max_sequences.min(LARGEST_GRAPH)).filter(|&rows| self.padded(rows) == rows);
        let prefills = successors(Some(max_tokens), |tokens| Some(tokens / 2));
        let prefills = prefills.take_while(|&tokens| tokens > 1).map(|tokens| {
            let each = tokens.min(max_context);
            batch_of((tokens / each).min(max_sequences), each)
        });
        prefills.chain(graphs.map(|rows| batch_of(rows, 1))).collect()
    }

    /// Each prefill gets a share of the card's blocks in proportion to its work, and splits its
    /// keys if that is more than it has tiles. So a few tokens on a long prefix fill the card.
    fn prefills<'a>(&self, batch: &'a Batch) -> Vec<Prefill<'a>> {
        let spans = || batch.sequences.iter().filter(|span| span.rows.len() > 1);
        let tiles = |span: &Span| (span.rows.len() * self.group).div_ceil(PREFILL_QUERIES);
        let work: usize = spans().map(|span| tiles(span) * span.context).sum();
        let mut next_chunk = self.max_chunks(self.limits.max_sequences);
        let split = |span: &'a Span| {
            let cached = (span.context - span.rows.len()).max(1);
            let share = (self.prefill_wave * span.context / work).max(1);
            let keys = cached.div_ceil(share).next_multiple_of(PREFILL_KEYS);
            let prefill =
                Prefill { span, keys, first_chunk: next_chunk, chunks: cached.div_ceil(keys) };
            next_chunk += prefill.merges().count() * prefill.chunks;
            prefill
        };
        spans().map(split).collect()
    }

    pub(crate) fn plan(&mut self, batch: &Batch) -> Result<(Layout, &[u32]), Error> {
        self.check_limits(batch)?;
        let padded = self.graph_rows(batch);
        let decoding = || batch.sequences.iter().filter(|span| span.rows.len() == 1);
        let context: usize = decoding().map(|span| span.context).sum();
        let chunk_keys = context.div_ceil(self.wave).next_multiple_of(DECODE_KEYS);
        let padded_chunks = padded.map(|rows| self.max_chunks(rows));
        let prefills = self.prefills(batch);
        let tiles = prefills.iter().flat_map(|prefill| prefill.tiles(self.group));
        let chunks = decoding().flat_map(|span| chunks_of(span, chunk_keys));
        let merges = decoding().scan(0, |first, span| {
            let chunks = span.context.div_ceil(chunk_keys);
            *first += chunks;
            Some([span.rows.start, *first - chunks, chunks].map(|word| word as u32))
        });
        let merges = merges.chain(prefills.iter().flat_map(Prefill::merges));

        let words = &mut self.words;
        words.clear();
        let layout = Layout {
            token_ids: append(words, singly(&batch.token_ids), padded, |_| [0]),
            positions: append(words, singly(&batch.positions), padded, |_| [0]),
            slots: append(words, singly(&batch.slots), padded, |_| [ABSENT]),
            sampled_rows: append(words, singly(&batch.sampled_rows), padded, |_| [0]),
            tiles: append(words, tiles, None, |_| [0; TILE_WORDS]),
            chunks: append(words, chunks, padded_chunks, |_| [0; CHUNK_WORDS]),
            merges: append::<MERGE_WORDS>(words, merges, padded, |row| [row as u32, 0, 0]),
            tables_offset: size_of_val(&words[..]),
        };
        words.extend_from_slice(&batch.block_tables);
        Ok((layout, words))
    }

    fn check_limits(&self, batch: &Batch) -> Result<(), Error> {
        let (tokens, sequences) = (batch.token_ids.len(), batch.sequences.len());
        let context = batch.sequences.iter().map(|span| span.context).max().unwrap_or(0);
        let Limits { max_tokens, max_sequences, max_context } = self.limits;
        if tokens > max_tokens || sequences > max_sequences || context > max_context {
            return Err(Error::Unsupported(format!(
                "a step of {tokens} tokens in {sequences} sequences, the longest of {context}, exceeds the limits of {max_tokens}, {max_sequences} and {max_context}"
            )));
        }
        Ok(())
    }
}

/// A sequence with several new tokens, whose keys are attended to in `chunks` ranges.
struct Prefill<'a> {
    span: &'a Span,
    /// The length of each range but the last, which runs on through the new tokens.
    keys: usize,
    first_chunk: usize,
    chunks: usize,
}

impl Prefill<'_> {
    /// Last first: those see the most keys, and the card should not end on a long block.
    fn tiles(&self, group: usize) -> impl Iterator<Item = [u32; TILE_WORDS]> {
        let Self { span, keys, first_chunk, chunks } = *self;
        let (row, tokens, table) = (span.rows.start, span.rows.len(), span.blocks.start);
        let cached = span.context - tokens;
        (0..chunks).rev().flat_map(move |index| {
            let (first, chunk) = (index * keys, first_chunk + index);
            let end = if index + 1 == chunks { span.context } else { first + keys };
            (0..tokens * group).step_by(PREFILL_QUERIES).rev().map(move |query| {
                [row, tokens, cached, table, query, first, end, chunk, chunks]
                    .map(|word| word as u32)
            })
        })
    }

    /// None if the keys are not split, since the tiles then write the result itself.
    fn merges(&self) -> impl Iterator<Item = [u32; MERGE_WORDS]> {
        let rows = if self.chunks > 1 { self.span.rows.clone() } else { 0..0 };
        rows.enumerate().map(|(token, row)| {
            [row, self.first_chunk + token * self.chunks, self.chunks].map(|word| word as u32)
        })
    }
}

/// Chunks have one length in the whole batch, so a long context among short ones is spread
/// over the card.
fn chunks_of(span: &Span, keys: usize) -> impl Iterator<Item = [u32; CHUNK_WORDS]> {
    (0..span.context).step_by(keys).map(move |first| {
        let end = span.context.min(first + keys);
        [span.rows.start, span.blocks.start, first, end].map(|word| word as u32)
    })
}

fn singly(words: &[u32]) -> impl Iterator<Item = [u32; 1]> {
    words.iter().map(|&word| [word])
}

/// Appends `records`, and then `padding(index)` until there are `padded` in all.
fn append<const WORDS: usize>(
    words: &mut Vec<u32>,
    records: impl Iterator<Item = [u32; WORDS]>,
    padded: Option<usize>,
    padding: impl Fn(usize) -> [u32; WORDS],
) -> Section {
    let start = words.len();
    words.extend(records.flatten());
    let real = (words.len() - start) / WORDS;
    words.extend((real..padded.unwrap_or(0)).flat_map(padding));
    Section { offset: start * size_of::<u32>(), count: (words.len() - start) / WORDS }
}
