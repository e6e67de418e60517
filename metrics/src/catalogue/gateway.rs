//! The gateway's metrics. `namespace` and `model` name the Model, never a client's text.

use super::Unit::{Replicas, Requests, Seconds, Tokens};
use super::{FIRST_TOKEN_SECONDS, Spec, metrics};

metrics! {
    labels: &["namespace", "model"];

    TOKENS_IN_QUEUE = Spec::gauge("weir_gateway_tokens_in_queue", Tokens,
        "Estimated tokens of the requests that this gateway holds.");
    FLEX_TOKENS_IN_QUEUE = Spec::gauge("weir_gateway_flex_tokens_in_queue", Tokens,
        "The part of those tokens that is of the flex tier.");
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
        "Time from a request's arrival to its first token, or to the first byte of an answer that is not streamed, holding included. Flex requests are left out.");
    REPLICAS_EJECTED = Spec::gauge("weir_gateway_replicas_ejected", Replicas,
        "Replicas that are out of rotation, because they fail while their peers serve.");
    KEY_REQUESTS = Spec::counter("weir_gateway_key_requests_total", Requests,
        "Requests ended, by the name of their API key and their tier. All others count as `unnamed`.").labelled(&["namespace", "model", "key", "tier"]);
    KEY_TOKENS = Spec::counter("weir_gateway_key_tokens_total", Tokens,
        "Tokens of the answers that began, by key, tier and kind: prompt or output. They come from `usage`, or else are estimated.").labelled(&["namespace", "model", "key", "tier", "kind"]);
    KEY_WAIT = Spec::counter("weir_gateway_key_wait_seconds_total", Seconds,
        "Time that those requests were held in the gateway.").labelled(&["namespace", "model", "key", "tier"]);
}
