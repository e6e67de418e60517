//! A client's side of a generation request.

use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::request::{Finish, Generation, Token};
use super::{Arrival, Engine, Failure, Generator};
use crate::grammar::{Grammar, Mask};
use crate::metrics::Outcome;
use crate::scheduler::SequenceId;

type Event = Result<Token, Failure>;

/// Dropping it aborts whatever has not finished.
pub(crate) struct Ticket {
    engine: Arc<Engine<Generator>>,
    request: u64,
    events: UnboundedReceiver<Event>,
}

impl Engine<Generator> {
    /// A grammar comes with the mask of each choice's first token.
    pub(crate) fn submit(
        self: &Arc<Self>,
        generation: Generation,
        grammar: Option<(Grammar, Mask)>,
        arrival: Arrival,
    ) -> Result<Ticket, Failure> {
        let (sender, mut events) = unbounded_channel();
        let (grammar, first_mask) = grammar.unzip();
        let request = self.admit(arrival, |queue| queue.add(generation, first_mask, sender))?;
        if let Some(grammar) = grammar {
            let (client, checked) = unbounded_channel();
            let tokens = std::mem::replace(&mut events, checked);
            let engine = Arc::clone(self);
            tokio::spawn(async move {
                tokio::select! {
                    () = engine.follow_grammar(request, grammar, tokens, &client) => {}
                    () = client.closed() => {}
                }
            });
        }
        Ok(Ticket { engine: Arc::clone(self), request, events })
    }

    /// Shows each token to the grammar on its way to the client, and gives the loop the next mask.
    async fn follow_grammar(
        &self,
        request: u64,
        mut grammar: Grammar,
        mut tokens: UnboundedReceiver<Event>,
        client: &UnboundedSender<Event>,
    ) {
        while let Some(mut event) = tokens.recv().await {
            if let Ok(token) = &mut event
                && token.finish != Some(Finish::StopToken)
            {
                let id = SequenceId { request, choice: token.choice };
                match grammar.advance(token.choice, token.id).await {
                    Ok(Some(mask)) => self.update(|queue| queue.set_mask(id, mask)),
                    Ok(None) => {
                        token.finish = Some(Finish::Complete);
                        self.update(|queue| queue.finish_choice(id, Outcome::Stop));
                    }
                    Err(cause) => {
                        self.update(|queue| queue.end(request, Outcome::Error));
                        let _ = client.send(Err(Failure::Grammar(cause)));
                        return;
                    }
                }
            }
            let _ = client.send(event);
        }
    }
}

impl Ticket {
    /// The next token of any choice; none once the request has ended.
    pub(crate) async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// Ends a choice whose text has reached a stop string.
    pub(crate) fn stop(&self, choice: usize) {
        let id = SequenceId { request: self.request, choice };
        self.engine.update(|queue| queue.finish_choice(id, Outcome::Stop));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.engine.update(|queue| queue.end(self.request, Outcome::Abort));
    }
}
