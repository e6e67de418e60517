//! The id that follows one request through the logs of every server.

use axum::http::{HeaderMap, HeaderName, HeaderValue};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const LONGEST: usize = 128;

/// Keeps the caller's id if it is fit for a log line, which is printable ASCII without spaces,
/// and otherwise puts a new one in its place.
pub fn assign_request_id(headers: &mut HeaderMap) -> HeaderValue {
    let is_fit = |id: &&HeaderValue| {
        (1..=LONGEST).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic)
    };
    let id = headers.get(REQUEST_ID).filter(is_fit).cloned().unwrap_or_else(|| {
        let id = uuid::Uuid::new_v4().simple().to_string();
        HeaderValue::try_from(id).expect("a UUID is plain ASCII")
    });
    headers.insert(REQUEST_ID, id.clone());
    id
}
