//! The gateway's metrics. `namespace` and `model` name the Model, never a client's text.

use super::Unit::{Requests, Seconds, Tokens};
use super::{FIRST_TOKEN_SECONDS, Spec, metrics};

metrics! {
    labels: &["namespace", "model"];

    TOKENS_IN_QUEUE = Spec::gauge("weir_gateway_tokens_in_queue", Tokens,
        "Estimated tokens of the requests that this gateway holds.");
    REQUESTS_WAITING = Spec::gauge("weir_gateway_requests_waiting", Requests,
        "Requests that this gateway holds.");
    REQUESTS_IN_FLIGHT = Spec::gauge("weir_gateway_requests_in_flight", Requests,
        "Requests handed to an engine and not yet ended.");
    REQUESTS = Spec::counter("weir_gateway_requests_total", Requests,
        "Requests ended, by outcome: served, invalid, cancelled, queue_full, timed_out or failed.").labelled(&["namespace", "model", "outcome"]);
    REFUSALS = Spec::counter("weir_gateway_refusals_total", Requests,
        "Requests refused before they reached a Model, by error code.").labelled(&["reason"]);
    RETRIES = Spec::counter("weir_gateway_retries_total", Requests,
        "Requests sent again because a replica failed before its first byte.");
    TIME_TO_FIRST_TOKEN = Spec::histogram("weir_gateway_time_to_first_token_seconds",
        Seconds, FIRST_TOKEN_SECONDS,
        "Time from a request's arrival to its first token, or to the first byte of an answer that is not streamed, holding included.");
}
