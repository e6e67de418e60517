//! The inference routes. Engines serve their administrative routes on the same port, so whatever
//! is not listed here is closed.

/// How a route's requests and answers are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Chat,
    Completions,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
    /// One pass over each input, with nothing generated.
    Embeddings,
    /// Likewise, over a query with each document.
    Scores,
    /// No work for the GPU.
    Tokenizer,
}

pub(crate) const ROUTES: [(&str, Route); 19] = [
    ("/v1/chat/completions", Route::Chat),
    ("/v1/chat/completions/batch", Route::Chat),
    ("/cohere/v2/chat", Route::Chat),
    ("/v1/completions", Route::Completions),
    ("/v1/responses", Route::Responses),
    ("/v1/messages", Route::Messages),
    ("/v1/embeddings", Route::Embeddings),
    ("/pooling", Route::Embeddings),
    ("/classify", Route::Embeddings),
    ("/v2/embed", Route::Scores),
    ("/rerank", Route::Scores),
    ("/v1/rerank", Route::Scores),
    ("/v2/rerank", Route::Scores),
    ("/score", Route::Scores),
    ("/v1/score", Route::Scores),
    ("/generative_scoring", Route::Scores),
    ("/tokenize", Route::Tokenizer),
    ("/detokenize", Route::Tokenizer),
    ("/v1/messages/count_tokens", Route::Tokenizer),
];

impl Route {
    pub(crate) fn generates(self) -> bool {
        matches!(self, Self::Chat | Self::Completions | Self::Responses | Self::Messages)
    }

    /// Its streams are of events with a `type`, and do not end with `[DONE]`.
    pub(crate) fn has_typed_events(self) -> bool {
        matches!(self, Self::Responses | Self::Messages)
    }
}
