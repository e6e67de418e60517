//! One kept-alive connection to one pod. It can reach no other address, whatever the pod answers.
//!
//! There are thousands, each used once a second, so this is hyper without a pool.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// What bodies hold beyond [`Bounds::usual_body_bytes`], over all connections.
static LARGE_BODIES: Semaphore = Semaphore::const_new(64 << 20);

/// What one request may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub timeout: Duration,
    /// Of the read buffer, which bounds the headers too.
    pub buffer_bytes: usize,
    /// What a body holds beyond this comes out of 64 MiB that all connections share.
    pub usual_body_bytes: usize,
    pub max_body_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FetchError {
    #[error("nothing is listening")]
    NotListening,
    #[error("the connection broke, or the answer is not HTTP")]
    Broken,
    #[error("no answer came within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("too many large answers are being read at once")]
    Crowded,
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("it redirects to another address, and that is not followed")]
    RedirectsAway,
    #[error("the body is over the limit of {}", byte_size(*.0))]
    TooLarge(usize),
}

impl FetchError {
    /// A restart or a busy moment could explain it.
    pub(crate) fn may_pass(&self) -> bool {
        match self {
            Self::NotListening | Self::Broken | Self::TimedOut(_) | Self::Crowded => true,
            Self::Status(status) => {
                status.is_server_error() && *status != StatusCode::NOT_IMPLEMENTED
            }
            Self::RedirectsAway | Self::TooLarge(_) => false,
        }
    }
}

fn byte_size(bytes: usize) -> String {
    if bytes < 1 << 20 { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes >> 20) }
}

pub struct Connection {
    address: SocketAddr,
    bounds: Bounds,
    open: Option<Open>,
}

struct Open {
    requests: SendRequest<Empty<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub fn new(address: SocketAddr, bounds: Bounds) -> Self {
        Self { address, bounds, open: None }
    }

    pub async fn get(&mut self, path: &str) -> Result<Vec<u8>, FetchError> {
        let attempt = tokio::time::timeout(self.bounds.timeout, self.follow(path)).await;
        let body = attempt.unwrap_or(Err(FetchError::TimedOut(self.bounds.timeout)));
        self.open.take_if(|_| body.is_err());
        body
    }

    /// Follows one redirect, as from `/metrics` to `/metrics/`.
    async fn follow(&mut self, path: &str) -> Result<Vec<u8>, FetchError> {
        let mut response = self.send(path).await?;
        if response.status().is_redirection() {
            let location = self.location(&response).ok_or(FetchError::RedirectsAway)?;
            read(response.into_body(), self.bounds).await?;
            response = self.send(location.path()).await?;
        }
        match response.status() {
            StatusCode::OK => read(response.into_body(), self.bounds).await,
            status => Err(FetchError::Status(status)),
        }
    }

    fn location(&self, response: &Response<Incoming>) -> Option<Uri> {
        let uri = Uri::try_from(response.headers().get(header::LOCATION)?.as_bytes()).ok()?;
        let is_here = match uri.authority() {
            Some(host) => uri.scheme_str() == Some("http") && *host == *self.address.to_string(),
            None => uri.path().starts_with('/') && !uri.path().starts_with("//"),
        };
        is_here.then_some(uri)
    }

    async fn send(&mut self, path: &str) -> Result<Response<Incoming>, FetchError> {
        let host = self.address.to_string();
        let request = || {
            let request = Request::get(path).header(header::HOST, &host);
            let request = request.header(header::ACCEPT, "text/plain;version=0.0.4,*/*;q=0.1");
            request.body(Empty::new()).map_err(|_| FetchError::Status(StatusCode::BAD_REQUEST))
        };
        // The engine may close a kept-alive connection just as it is reused.
        if let Some(open) = &mut self.open
            && let Ok(response) = open.send(request()?).await
        {
            return Ok(response);
        }
        let open = self.open.insert(Box::pin(connect(self.address, self.bounds)).await?);
        open.send(request()?).await.map_err(|_| FetchError::Broken)
    }
}

impl Open {
    async fn send(&mut self, request: Request<Empty<Bytes>>) -> hyper::Result<Response<Incoming>> {
        self.requests.ready().await?;
        self.requests.send_request(request).await
    }
}

async fn connect(address: SocketAddr, bounds: Bounds) -> Result<Open, FetchError> {
    let stream = TcpStream::connect(address).await.map_err(|_| FetchError::NotListening)?;
    let mut options = http1::Builder::new();
    let handshake =
        options.read_buf_exact_size(Some(bounds.buffer_bytes)).handshake(TokioIo::new(stream));
    let (requests, driver) = handshake.await.map_err(|_| FetchError::Broken)?;
    Ok(Open { requests, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
}

async fn read(mut body: Incoming, bounds: Bounds) -> Result<Vec<u8>, FetchError> {
    let mut bytes = Vec::new();
    let reserve =
        |bytes: usize| LARGE_BODIES.try_acquire_many(bytes as u32).map_err(|_| FetchError::Crowded);
    let mut reserved = reserve(0)?;
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(|_| FetchError::Broken)?.into_data() else { continue };
        let length = bytes.len() + data.len();
        if length > bounds.max_body_bytes {
            return Err(FetchError::TooLarge(bounds.max_body_bytes));
        } else if length > bounds.usual_body_bytes {
            reserved.merge(reserve(data.len())?);
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}
