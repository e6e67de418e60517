//! What every request passes through: its id, and its API key.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;
use weir_service::{ApiError, REQUEST_ID, assign_request_id};

use super::Server;

pub(super) async fn identify(mut request: Request, next: Next) -> Response {
    let id = assign_request_id(request.headers_mut());
    let mut response = next.run(request).await;
    // A gateway is answered 429 in the ordinary course of things.
    let status = response.status();
    if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS {
        tracing::info!(
            request_id = id.to_str().unwrap_or_default(),
            status = status.as_u16(),
            "request refused"
        );
    }
    response.headers_mut().insert(REQUEST_ID, id);
    response
}

pub(super) async fn authenticate(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION);
    let given = authorization
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, key)| key.as_bytes());
    let known = |given: &[u8]| server.api_keys.iter().any(|key| key.as_bytes().ct_eq(given).into());
    if server.api_keys.is_empty() || given.is_some_and(known) {
        return next.run(request).await;
    }
    let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
    let error = ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message);
    ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}
