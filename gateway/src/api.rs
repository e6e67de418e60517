//! The routes for clients.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::Instrument;
use weir_service::{ApiError, REQUEST_ID, assign_request_id};

use crate::caller::Caller;
use crate::directory::Listing;
use crate::forward::{Outgoing, forward};
use crate::keep_alive::keep_alive;
use crate::keys::API_KEY_HEADER;
use crate::memory::{detach, discard};
use crate::queue::Arrival;
use crate::queue_entry::QueueEntry;
use crate::refusal::Refusal;
use crate::request::summarise;
use crate::route::{ROUTES, Route};
use crate::{Gateway, admin};

pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    let add = |router: Router<_>, (path, route)| {
        router.route(
            path,
            post(move |State(gateway), request| {
                infer(gateway, path, route, headers_and_body(request))
            }),
        )
    };
    ROUTES
        .into_iter()
        .fold(Router::new(), add)
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*name}", get(describe_model))
        .route("/health", get(admin::health))
        .fallback(|| async { ApiError::from(Refusal::NoRoute) })
        .method_not_allowed_fallback(|| async { ApiError::from(Refusal::WrongMethod) })
        .layer(middleware::from_fn(identify))
        .with_state(gateway)
}

fn identify(mut request: Request, next: Next) -> impl Future<Output = Response> {
    let id = assign_request_id(request.headers_mut());
    let span = tracing::info_span!("request", request_id = id.to_str().unwrap_or_default());
    next.run(request).instrument(span).map(|mut response| {
        response.headers_mut().insert(REQUEST_ID, id);
        response
    })
}

/// Each stage is boxed, since a request keeps the room of its handler for as long as it waits.
async fn infer(
    gateway: Arc<Gateway>,
    path: &'static str,
    route: Route,
    (headers, mut body): (HeaderMap, Body),
) -> Result<Response, ApiError> {
    let received = Box::pin(receive(&gateway, path, route, headers, &mut body)).await;
    let (place, outgoing) = received.inspect_err(|refusal| {
        gateway.metrics.count(refusal);
        if !matches!(refusal, Refusal::BodyTooSlow(_)) {
            discard(body);
        }
    })?;
    let interval = gateway.keep_alive.filter(|_| place.request.streamed);
    let answer = Box::pin(forward(gateway, place, outgoing));
    Ok(match interval {
        Some(interval) => Box::pin(keep_alive(answer.in_current_span(), route, interval)).await?,
        None => answer.await?,
    })
}

/// The rest of the head is dropped here, since it too is a slice of the read buffer.
fn headers_and_body(request: Request) -> (HeaderMap, Body) {
    let (mut head, body) = request.into_parts();
    detach(&mut head.headers);
    (head.headers, body)
}

/// The key comes first: a caller without one costs no memory, and wakes no Model.
async fn receive(
    gateway: &Gateway,
    path: &'static str,
    route: Route,
    mut headers: HeaderMap,
    body: &mut Body,
) -> Result<(Box<QueueEntry>, Outgoing), Refusal> {
    let caller = Caller::of(gateway, &headers)?;
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Refusal::Compressed);
    }
    let limits = &gateway.limits;
    let read = timeout(limits.body_timeout, gateway.memory.read(body, limits.max_body_bytes));
    let (body, reservation) =
        read.await.map_err(|_| Refusal::BodyTooSlow(limits.body_timeout))??;
    let (model, mut request) = summarise(route, &body)?;
    request.tier = caller.tier(request.tier);
    let queue = caller.find(gateway, &model)?.queue;
    if gateway.keys.is_some() {
        // A Model's author chooses its image, and must not be handed the callers' keys.
        headers.remove(header::AUTHORIZATION);
        headers.remove(API_KEY_HEADER);
    }
    let arrival = Arrival {
        request,
        tenant: caller.tenant,
        bytes: reservation.bytes(),
        max_queue_bytes: gateway.memory.free(),
        max_queue_tokens: limits.max_queue_tokens,
    };
    let place = Box::new(QueueEntry::join(queue, arrival, caller.key_name()));
    Ok((place, Outgoing::new(path, headers, body, reservation)))
}

async fn list_models(
    State(gateway): State<Arc<Gateway>>,
    headers: HeaderMap,
) -> Result<Json<Value>, ApiError> {
    let caller = Caller::of(&gateway, &headers)?;
    let names = gateway.directory.names()?;
    let usable = names.iter().filter(|(_, listing)| caller.may_use(listing));
    let data: Vec<_> = usable.map(|(name, listing)| model_object(name, listing)).collect();
    Ok(Json(json!({"object": "list", "data": data})))
}

async fn describe_model(
    State(gateway): State<Arc<Gateway>>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Json<Value>, ApiError> {
    let listing = Caller::of(&gateway, &headers)?.find(&gateway, &name)?;
    Ok(Json(model_object(&name, &listing)))
}

fn model_object(name: &str, listing: &Listing) -> Value {
    json!({
        "id": name,
        "object": "model",
        "created": listing.created,
        "owned_by": listing.queue.key.namespace,
        "root": listing.root.as_deref().unwrap_or(name),
        "parent": listing.parent,
    })
}
