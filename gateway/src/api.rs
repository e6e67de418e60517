//! The OpenAI routes.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::Instrument;
use weir_service::ApiError;

use crate::directory::Listing;
use crate::forward::{Outgoing, forward};
use crate::keys::Grant;
use crate::memory::{Reservation, detach, discard};
use crate::queue::{Footprint, Queue};
use crate::refusal::Refusal;
use crate::request::{Route, Summary, summarise};
use crate::{Gateway, admin};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const LONGEST_REQUEST_ID: usize = 128;

pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    let generating = |router: Router<_>, route: Route| {
        router.route(
            route.path(),
            post(move |State(gateway), request| generate(gateway, route, request)),
        )
    };
    Route::ALL
        .into_iter()
        .fold(Router::new(), generating)
        .route("/v1/models", get(list_models))
        .route("/v1/models/{*name}", get(describe_model))
        .route("/health", get(admin::health))
        .fallback(|| async { ApiError::from(Refusal::NoRoute) })
        .method_not_allowed_fallback(|| async { ApiError::from(Refusal::WrongMethod) })
        .layer(middleware::from_fn(identify))
        .with_state(gateway)
}

/// Gives the request an id, unless it brought one that is fit for a log line.
async fn identify(mut request: Request, next: Next) -> Response {
    let is_plain = |id: &&str| {
        (1..=LONGEST_REQUEST_ID).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
    };
    let given = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| uuid::Uuid::new_v4().to_string(), str::to_owned);
    let value = HeaderValue::from_str(&id).expect("an id is plain ASCII");
    request.headers_mut().insert(REQUEST_ID, value.clone());
    let span = tracing::info_span!("request", request_id = id);
    let mut response = next.run(request).instrument(span).await;
    response.headers_mut().insert(REQUEST_ID, value);
    response
}

/// Who is asking. Without a key file, anybody may use any Model.
struct Caller(Option<Arc<Grant>>);

impl Caller {
    fn of(gateway: &Gateway, headers: &HeaderMap) -> Result<Self, Refusal> {
        let grant = gateway.keys.as_ref().map(|keys| keys.grant(headers).ok_or(Refusal::BadKey));
        grant.transpose().map(Self)
    }

    fn may_use(&self, listing: &Listing) -> bool {
        self.0.as_ref().is_none_or(|grant| grant.covers(&listing.queue.key))
    }

    fn find(&self, gateway: &Gateway, name: &str) -> Result<Listing, Refusal> {
        let names = gateway.directory.names()?;
        let listing = names.get(name).filter(|listing| self.may_use(listing));
        listing.cloned().ok_or_else(|| Refusal::unknown_model(name))
    }
}

/// A request that has been read, and whose caller may use its Model.
struct Received {
    queue: Arc<Queue>,
    summary: Summary,
    outgoing: Outgoing,
    reservation: Reservation,
}

async fn generate(
    gateway: Arc<Gateway>,
    route: Route,
    request: Request,
) -> Result<Response, ApiError> {
    let (headers, mut body) = headers_and_body(request);
    let received = receive(&gateway, route, headers, &mut body).await;
    let Received { queue, summary, outgoing, reservation } = received.inspect_err(|refusal| {
        gateway.metrics.count(refusal);
        if !matches!(refusal, Refusal::BodyTooSlow(_)) {
            discard(body);
        }
    })?;
    let footprint = Footprint { bytes: reservation.bytes(), free_bytes: gateway.memory.free() };
    let place = queue.join(summary, footprint, &gateway.limits)?;
    Ok(forward(&gateway.engines, place, outgoing, gateway.limits.max_queue_wait).await?)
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
    route: Route,
    mut headers: HeaderMap,
    body: &mut Body,
) -> Result<Received, Refusal> {
    let caller = Caller::of(gateway, &headers)?;
    let limits = &gateway.limits;
    let read = timeout(limits.body_timeout, gateway.memory.read(body, limits.max_body_bytes));
    let (body, reservation) =
        read.await.map_err(|_| Refusal::BodyTooSlow(limits.body_timeout))??;
    let (model, summary) = summarise(route, &body)?;
    let queue = caller.find(gateway, &model)?.queue;
    if gateway.keys.is_some() {
        // A Model's author chooses its image, and must not be handed the callers' keys.
        headers.remove(header::AUTHORIZATION);
    }
    Ok(Received { queue, summary, outgoing: Outgoing::new(route, headers, body), reservation })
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
    let owner = &listing.queue.key.namespace;
    json!({"id": name, "object": "model", "created": listing.created, "owned_by": owner, "root": listing.root.as_deref().unwrap_or(name), "parent": listing.parent})
}
