//! Sends comments while a stream is held, since proxies cut a silent connection sooner than a GPU
//! starts. The first comment commits the status, so any later refusal becomes an error event.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::events;
use crate::refusal::Refusal;
use crate::route::Route;

/// Tells nginx to pass each event on at once.
pub(crate) const NO_BUFFERING: (HeaderName, HeaderValue) =
    (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no"));
const COMMENT: &str = ": keep-alive\n\n";
const LONGEST_ERROR_BYTES: usize = 64 << 10;

/// An answer that comes within `interval` is returned as it is.
pub(crate) async fn keep_alive(
    answer: impl Future<Output = Result<Response, Refusal>> + Send + 'static,
    route: Route,
    interval: Duration,
) -> Result<Response, Refusal> {
    let mut answer = Box::pin(answer);
    if let Ok(answer) = timeout(interval, &mut answer).await {
        return answer;
    }
    let rest = stream::unfold(Some(answer), move |answer| async move {
        let mut answer = answer?;
        Some(match timeout(interval, &mut answer).await {
            Err(_) => (Body::from(COMMENT), Some(answer)),
            Ok(Ok(response)) => (as_events(response, route).await, None),
            Ok(Err(refusal)) => (refusal.event(route).into(), None),
        })
    });
    let bodies = stream::iter([Body::from(COMMENT)]).chain(rest);
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static(events::CONTENT_TYPE)),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-cache")),
        NO_BUFFERING,
    ];
    Ok((headers, Body::from_stream(bodies.flat_map(Body::into_data_stream))).into_response())
}

async fn as_events(response: Response, route: Route) -> Body {
    let status = response.status();
    if status.is_success() && events::is_stream(response.headers()) {
        return response.into_body();
    }
    let body = to_bytes(response.into_body(), LONGEST_ERROR_BYTES).await.unwrap_or_default();
    let given = serde_json::from_slice::<Value>(&body)
        .ok()
        .and_then(|mut body| body.get_mut("error").map(Value::take));
    let error = given.filter(Value::is_object).unwrap_or_else(|| {
        let message = format!("the engine answered {status}: {}", String::from_utf8_lossy(&body));
        json!({"message": message, "type": "engine_error", "code": status.as_u16()})
    });
    events::error(route, &error).into()
}
