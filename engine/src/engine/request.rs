//! One generation request inside the engine: its choices, and its share of the metrics.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;
use weir_compute::{Logprobs, Sampled};

use super::Failure;
use super::sampler::{Sampler, Sampling};
use crate::grammar::Mask;
use crate::metrics::{Metrics, Outcome, RequestRecord};
use crate::scheduler::Prefill;

/// What a client asks for. Choice `i` continues prompt `i / n`.
pub(crate) struct Generation {
    pub(crate) arrived: Instant,
    pub(crate) prompts: Vec<Arc<Vec<u32>>>,
    pub(crate) n: usize,
    pub(crate) max_tokens: usize,
    pub(crate) ignore_eos: bool,
    /// Sorted. The end-of-sequence tokens are among them unless they are ignored.
    pub(crate) stop_tokens: Vec<u32>,
    pub(crate) sampling: Arc<Sampling>,
}

impl Generation {
    pub(crate) fn prompt_tokens(&self) -> usize {
        self.prompts.iter().map(|prompt| prompt.len()).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Finish {
    /// The last token is a stop token, and no part of the text.
    StopToken,
    /// The grammar allows nothing more.
    Complete,
    Length,
}

#[derive(Debug)]
pub(crate) struct Token {
    pub(crate) choice: usize,
    pub(crate) id: u32,
    pub(crate) logprobs: Option<Logprobs>,
    pub(crate) finish: Option<Finish>,
    /// The request's prompt tokens found in the prefix cache so far.
    pub(crate) cached_tokens: usize,
}

#[derive(Default)]
struct Choice {
    /// Made at the first token, and lent to the loop during each step.
    sampler: Option<Box<Sampler>>,
    /// For its next token, once the grammar has given it.
    mask: Option<Mask>,
    /// How much of its prompt has been counted, once it has started.
    counted: Option<usize>,
    generated: usize,
    last_token: Option<Instant>,
    finished: bool,
}

pub(super) struct Request {
    generation: Generation,
    choices: Vec<Choice>,
    /// Bounded by `max_tokens` for each choice, however slowly the client reads.
    events: UnboundedSender<Result<Token, Failure>>,
    pub(super) record: RequestRecord,
    pub(super) has_grammar: bool,
    cached_tokens: usize,
    evicted: bool,
}

impl Request {
    pub(super) fn new(
        generation: Generation,
        first_mask: Option<Mask>,
        events: UnboundedSender<Result<Token, Failure>>,
        metrics: &Metrics,
    ) -> Self {
        metrics.params_n.observe(generation.n as f64);
        metrics.params_max_tokens.observe(generation.max_tokens as f64);
        for prompt in &generation.prompts {
            metrics.input_length.observe(prompt.len() as f64);
        }
        let choices = generation.prompts.len() * generation.n;
        let choice = || Choice { mask: first_mask.clone(), ..Choice::default() };
        Self {
            choices: std::iter::repeat_with(choice).take(choices).collect(),
            record: RequestRecord::new(generation.arrived, generation.prompt_tokens()),
            generation,
            events,
            has_grammar: first_mask.is_some(),
            cached_tokens: 0,
            evicted: false,
        }
    }

    pub(super) fn choices(&self) -> Range<usize> {
        0..self.choices.len()
    }

    /// Counts the cache lookup of a choice that starts. A prompt counts once, under its first
    /// choice, so that the counters add up to the `usage` that clients see.
    pub(super) fn start(
        &mut self,
        choice: usize,
        cached: Option<usize>,
        now: Instant,
        metrics: &Metrics,
    ) {
        self.record.first_step.get_or_insert(now);
        if !choice.is_multiple_of(self.generation.n) || self.choices[choice].counted.is_some() {
            return;
        }
        self.choices[choice].counted = Some(cached.unwrap_or(0));
        if let Some(cached) = cached {
            self.cached_tokens += cached;
            metrics.cache_queries.inc_by(self.prompt(choice).len() as f64);
            for counter in
                [&metrics.prompt_tokens, &metrics.cached_prompt_tokens, &metrics.cache_hits]
            {
                counter.inc_by(cached as f64);
            }
        }
    }

    /// Counts a chunk of a prefill: as prompt tokens the first time, and as evicted ones when they
    /// are computed again.
    pub(super) fn prefill(&mut self, chunk: &Prefill, metrics: &Metrics) {
        let choice = chunk.id.choice;
        let reached = chunk.positions.end.min(self.prompt(choice).len());
        if let Some(counted) = self.choices[choice].counted.as_mut().filter(|at| **at < reached) {
            metrics.prompt_tokens.inc_by((reached - *counted) as f64);
            *counted = reached;
        }
        metrics.evicted_tokens.inc_by(chunk.recomputed as f64);
        if chunk.recomputed > 0 && !std::mem::replace(&mut self.evicted, true) {
            metrics.evicted_requests.inc();
        }
    }

    pub(super) fn lend_sampler(&mut self, choice: usize) -> Box<Sampler> {
        self.choices[choice].sampler.take().unwrap_or_else(|| {
            let Generation { sampling, n, .. } = &self.generation;
            Box::new(Sampler::new(sampling, choice % n, self.prompt(choice)))
        })
    }

    pub(super) fn return_sampler(&mut self, choice: usize, sampler: Box<Sampler>) {
        self.choices[choice].sampler = Some(sampler);
    }

    pub(super) fn mask(&mut self, choice: usize) -> &mut Option<Mask> {
        &mut self.choices[choice].mask
    }

    pub(super) fn is_running(&self, choice: usize) -> bool {
        !self.choices[choice].finished
    }

    /// Counts the token, which the caller then sends.
    pub(super) fn advance(
        &mut self,
        index: usize,
        Sampled { token: id, logprobs, .. }: Sampled,
        now: Instant,
        metrics: &Metrics,
    ) -> Token {
        let choice = &mut self.choices[index];
        if let Some(sampler) = &mut choice.sampler {
            sampler.accept(id);
        }
        choice.generated += 1;
        metrics.generated_tokens.inc();
        if let Some(previous) = choice.last_token.replace(now) {
            metrics.inter_token_latency.observe((now - previous).as_secs_f64());
        }
        self.record.generated_tokens += 1;
        self.record.longest_choice = self.record.longest_choice.max(choice.generated);
        if self.record.first_token.is_none() {
            self.record.first_token = Some(now);
            metrics.first_token(&self.record, now);
        }
        let finish = if self.generation.stop_tokens.binary_search(&id).is_ok() {
            Some(Finish::StopToken)
        } else {
            (choice.generated == self.generation.max_tokens).then_some(Finish::Length)
        };
        Token { choice: index, id, logprobs, finish, cached_tokens: self.cached_tokens }
    }

    /// Ends a choice, and returns how many tokens it generated.
    pub(super) fn finish_choice(&mut self, choice: usize) -> usize {
        let choice = &mut self.choices[choice];
        (choice.finished, choice.sampler) = (true, None);
        choice.generated
    }

    pub(super) fn is_finished(&self) -> bool {
        self.choices.iter().all(|choice| choice.finished)
    }

    pub(super) fn count_end(&self, outcome: Outcome, now: Instant, metrics: &Metrics) {
        metrics.finish(&self.record, outcome, now);
    }

    pub(super) fn address(&self, event: Result<Token, Failure>) -> Delivery {
        Delivery { to: self.events.clone(), event }
    }

    fn prompt(&self, choice: usize) -> &Arc<Vec<u32>> {
        &self.generation.prompts[choice / self.generation.n]
    }
}

/// An event on its way to a client.
pub(super) struct Delivery {
    to: UnboundedSender<Result<Token, Failure>>,
    event: Result<Token, Failure>,
}

impl Delivery {
    /// A client that has gone is about to abort the request itself.
    pub(super) fn send(self) {
        let _ = self.to.send(self.event);
    }
}
