//! Continuous batching with chunked prefill, in token counts alone.

use std::collections::BTreeMap;

use crate::Profile;
use crate::profile::Dialect;

#[derive(Debug)]
pub(crate) struct Sequence {
    prompt_tokens: usize,
    max_tokens: usize,
    /// The output that the queue gauge expects, fixed on arrival.
    expected_tokens: usize,
    scheduled_prompt_tokens: usize,
    generated: usize,
}

impl Sequence {
    pub(crate) fn new(prompt_tokens: usize, max_tokens: usize, expected_tokens: usize) -> Self {
        Self {
            prompt_tokens,
            max_tokens,
            expected_tokens,
            scheduled_prompt_tokens: 0,
            generated: 0,
        }
    }

    fn unscheduled(&self) -> usize {
        self.prompt_tokens - self.scheduled_prompt_tokens
    }

    fn reservation(&self) -> usize {
        self.prompt_tokens + self.max_tokens
    }
}

#[derive(Debug, Default)]
pub(crate) struct Step {
    pub(crate) prefill_tokens: usize,
    pub(crate) decoding_sequences: usize,
    pub(crate) context_tokens: usize,
    /// The sequences that gain a token when the step ends.
    pub(crate) sampled: Vec<u64>,
}

impl Step {
    pub(crate) fn tokens(&self) -> usize {
        self.prefill_tokens + self.decoding_sequences
    }
}

/// Sequences by id, which is their order of arrival.
#[derive(Debug, Default)]
pub(crate) struct Batcher {
    pub(crate) waiting: BTreeMap<u64, Sequence>,
    pub(crate) running: BTreeMap<u64, Sequence>,
    pub(crate) prefill_in_queue: usize,
    pub(crate) decode_in_queue: usize,
    pub(crate) kv_reserved: usize,
}

impl Batcher {
    pub(crate) fn tokens_in_queue(&self) -> usize {
        self.prefill_in_queue + self.decode_in_queue
    }

    /// The tokens that running sequences have put in the cache, of those that they reserved.
    pub(crate) fn kv_used(&self) -> usize {
        let used = |sequence: &Sequence| sequence.scheduled_prompt_tokens + sequence.generated;
        self.running.values().map(used).sum()
    }

    pub(crate) fn decoding(&self) -> usize {
        self.running.values().filter(|sequence| sequence.generated > 0).count()
    }

    pub(crate) fn add(&mut self, id: u64, sequence: Sequence) {
        self.prefill_in_queue += sequence.prompt_tokens;
        self.decode_in_queue += sequence.expected_tokens;
        self.waiting.insert(id, sequence);
    }

    pub(crate) fn remove(&mut self, id: u64) {
        if let Some(sequence) = self.waiting.remove(&id) {
            self.prefill_in_queue -= sequence.prompt_tokens;
            self.decode_in_queue -= sequence.expected_tokens;
        } else if let Some(sequence) = self.running.remove(&id) {
            self.prefill_in_queue -= sequence.unscheduled();
            self.kv_reserved -= sequence.reservation();
        }
    }

    /// SGLang decodes only when it has no prompt to compute. The others mix the two in a step.
    pub(crate) fn plan(&mut self, profile: &Profile) -> Step {
        let prefill = (profile.dialect == Dialect::Sglang).then(|| self.fill(profile, false));
        prefill.filter(|step| step.tokens() > 0).unwrap_or_else(|| self.fill(profile, true))
    }

    /// Running sequences go first, and then as many waiting ones as fit.
    fn fill(&mut self, profile: &Profile, decodes: bool) -> Step {
        let budget = profile.max_num_batched_tokens;
        let mut step = Step::default();
        for (id, sequence) in &mut self.running {
            if decodes || sequence.unscheduled() > 0 {
                schedule(*id, sequence, &mut step, budget);
            }
        }
        while step.tokens() < budget
            && self.running.len() < profile.max_num_seqs
            && let Some(first) = self.waiting.first_entry()
            && self.kv_reserved + first.get().reservation() <= profile.kv_cache_tokens
        {
            let (id, mut sequence) = first.remove_entry();
            self.kv_reserved += sequence.reservation();
            self.decode_in_queue -= sequence.expected_tokens;
            schedule(id, &mut sequence, &mut step, budget);
            self.running.insert(id, sequence);
        }
        self.prefill_in_queue -= step.prefill_tokens;
        step
    }

    /// Gives a sequence its next token. Returns how many it has, and whether that is all.
    pub(crate) fn sample(&mut self, id: u64) -> Option<(usize, bool)> {
        let sequence = self.running.get_mut(&id)?;
        sequence.generated += 1;
        Some((sequence.generated, sequence.generated == sequence.max_tokens))
    }
}

fn schedule(id: u64, sequence: &mut Sequence, step: &mut Step, budget: usize) {
    let room = budget - step.tokens();
    if room == 0 {
        return;
    }
    if sequence.unscheduled() == 0 {
        step.decoding_sequences += 1;
        step.context_tokens += sequence.prompt_tokens + sequence.generated;
    } else {
        let chunk = sequence.unscheduled().min(room);
        sequence.scheduled_prompt_tokens += chunk;
        step.prefill_tokens += chunk;
    }
    if sequence.unscheduled() == 0 {
        step.sampled.push(id);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::Parser;

    use super::*;

    fn profile(flags: &str) -> Profile {
        Profile::parse_from(["fake"].into_iter().chain(flags.split_whitespace()))
    }

    #[test]
    fn a_long_prompt_leaves_the_queue_one_chunk_a_step() {
        let mut batcher = Batcher::default();
        batcher.add(1, Sequence::new(3000, 10, 10));
        assert_eq!(batcher.tokens_in_queue(), 3010);

        let first = batcher.plan(&profile(""));
        assert_eq!((first.prefill_tokens, first.sampled.len()), (2048, 0));
        assert_eq!(profile("").duration_of(&first), Duration::from_micros(6500 + 25 * 2048));
        assert_eq!(batcher.tokens_in_queue(), 952);

        assert_eq!(batcher.plan(&profile("")).sampled, [1]);
        assert_eq!(batcher.sample(1), Some((1, false)));
        assert_eq!(batcher.plan(&profile("")).context_tokens, 3001);
    }

    #[test]
    fn requests_wait_for_a_sequence_or_for_kv_and_leave_no_trace() {
        for flags in ["--max-num-seqs 1", "--kv-cache-tokens 200"] {
            let mut batcher = Batcher::default();
            (1..=2).for_each(|id| batcher.add(id, Sequence::new(100, 50, 20)));
            assert_eq!(batcher.plan(&profile(flags)).sampled, [1]);
            assert_eq!(batcher.tokens_in_queue(), 120);
            (1..=2).for_each(|id| batcher.remove(id));
            assert_eq!((batcher.tokens_in_queue(), batcher.kv_reserved), (0, 0));
        }
    }
}
