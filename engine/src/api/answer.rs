//! A request's tokens as they become text, reasoning, tool calls and usage.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use weir_compute::Logprobs;

use super::intake::Envelope;
use super::reply::{Endpoint, Presentation};
use crate::engine::{Failure, Finish, Generation, Ticket, Token};
use crate::grammar::{Grammar, Mask};
use crate::metrics::Outcome;
use crate::model::TextModel;
use crate::text::{CallDelta, ReasoningParser, TextStream, ToolParser, Vocabulary};

/// What one token adds to a choice, or, added up, the whole choice.
#[derive(Default)]
pub(super) struct Delta {
    pub(super) index: usize,
    pub(super) opens_choice: bool,
    pub(super) reasoning: String,
    pub(super) text: String,
    pub(super) tokens: Vec<Emitted>,
    pub(super) calls: Vec<CallDelta>,
    pub(super) finish_reason: Option<&'static str>,
}

pub(super) struct Emitted {
    pub(super) id: u32,
    /// The characters of the choice that precede it.
    pub(super) offset: usize,
    pub(super) logprobs: Option<Logprobs>,
}

impl Delta {
    pub(super) fn extend(&mut self, next: Self) {
        self.index = next.index;
        self.reasoning += &next.reasoning;
        self.text += &next.text;
        self.tokens.extend(next.tokens);
        self.calls.extend(next.calls);
        self.finish_reason = next.finish_reason;
    }
}

struct Choice {
    text: TextStream,
    reasoning: Option<ReasoningParser>,
    tools: Option<ToolParser>,
    called: bool,
    tokens: usize,
    characters: usize,
}

pub(super) struct Answer {
    ticket: Ticket,
    vocabulary: Arc<Vocabulary>,
    /// None for those that have finished.
    choices: Vec<Option<Choice>>,
    most_calls: usize,
    prompt_tokens: usize,
    cached_tokens: usize,
    completion_tokens: usize,
    request_id: String,
    arrived: Instant,
    /// What to log; a request that is dropped before it ends was aborted.
    outcome: Outcome,
}

impl Answer {
    pub(super) fn begin(
        model: &TextModel,
        generation: Generation,
        grammar: Option<(Grammar, Mask)>,
        presentation: &Presentation,
        envelope: Envelope,
    ) -> Result<Self, Failure> {
        let drop_space =
            presentation.endpoint == Endpoint::Chat && model.vocabulary.pads_first_word();
        let tools = presentation.tools.as_ref();
        let choice = |_| Choice {
            text: TextStream::new(Arc::clone(&presentation.stops), drop_space),
            reasoning: presentation.reasoning.clone(),
            tools: tools.map(|tools| ToolParser::new(tools.format, presentation.stream.is_some())),
            called: false,
            tokens: 0,
            characters: 0,
        };
        Ok(Self {
            vocabulary: Arc::clone(&model.vocabulary),
            choices: (0..generation.prompts.len() * generation.n).map(choice).map(Some).collect(),
            most_calls: if tools.is_some_and(|tools| tools.parallel) { usize::MAX } else { 1 },
            prompt_tokens: generation.prompt_tokens(),
            cached_tokens: 0,
            completion_tokens: 0,
            request_id: envelope.id,
            arrived: envelope.arrived,
            outcome: Outcome::Abort,
            ticket: model.engine.submit(generation, grammar, envelope.arrival)?,
        })
    }

    pub(super) fn choices(&self) -> usize {
        self.choices.len()
    }

    /// None once every choice has finished.
    pub(super) async fn next(&mut self) -> Result<Option<Delta>, Failure> {
        while let Some(event) = self.ticket.next().await {
            let token = event.inspect_err(|failure| {
                tracing::warn!(request_id = self.request_id, "{failure}");
                self.outcome = Outcome::Error;
            })?;
            if let Some(delta) = self.take(token) {
                return Ok(Some(delta));
            }
        }
        Ok(None)
    }

    pub(super) fn usage(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
        })
    }

    /// None for a token that the engine made before it heard of a stop string.
    fn take(&mut self, token: Token) -> Option<Delta> {
        let index = token.choice;
        let choice = self.choices[index].as_mut()?;
        choice.tokens += 1;
        self.completion_tokens += 1;
        self.cached_tokens = token.cached_tokens;

        let silent =
            token.finish == Some(Finish::StopToken) || self.vocabulary.is_special(token.id);
        let bytes = if silent { &[] } else { self.vocabulary.bytes(token.id) };
        let emitted = Emitted { id: token.id, offset: choice.characters, logprobs: token.logprobs };
        choice.characters += bytes.iter().filter(|&byte| byte & 0xC0 != 0x80).count();
        let mut text = choice.text.push(bytes);
        let outcome = match token.finish {
            _ if choice.text.hit_stop() => Some(Outcome::Stop),
            Some(Finish::Length) => Some(Outcome::Length),
            finish => finish.map(|_| Outcome::Stop),
        };
        if outcome.is_some() {
            text += &choice.text.finish();
        }
        let (opens_choice, tokens) = (choice.tokens == 1, vec![emitted]);
        let mut delta = Delta { index, opens_choice, text, tokens, ..Delta::default() };
        if let Some(reasoning) = &mut choice.reasoning {
            (delta.reasoning, delta.text) = reasoning.push(&delta.text, outcome.is_some());
        }
        if let Some(tools) = &mut choice.tools {
            (delta.text, delta.calls) = tools.push(&delta.text, outcome.is_some());
            delta.calls.retain(|call| call.index < self.most_calls);
            choice.called |= !delta.calls.is_empty();
        }
        if let Some(outcome) = outcome {
            let called = outcome == Outcome::Stop && choice.called;
            delta.finish_reason = Some(if called { "tool_calls" } else { outcome.as_str() });
            self.finish(index, outcome);
        }
        Some(delta)
    }

    fn finish(&mut self, choice: usize, outcome: Outcome) {
        self.ticket.stop(choice);
        self.choices[choice] = None;
        if self.choices.iter().all(Option::is_none) {
            self.outcome = outcome;
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        tracing::info!(
            request_id = self.request_id,
            outcome = self.outcome.as_str(),
            prompt_tokens = self.prompt_tokens,
            completion_tokens = self.completion_tokens,
            milliseconds = self.arrived.elapsed().as_millis() as u64,
            "request ended"
        );
    }
}
