//! One kept-alive connection to one pod. It can reach no other address, whatever the pod answers.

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

const TIMEOUT: Duration = Duration::from_secs(10);
/// It bounds the headers too.
const READ_BYTES: usize = 32 << 10;
/// Seventy times a vLLM scrape.
const MAX_BODY_BYTES: usize = 4 << 20;
/// What a body holds beyond this comes out of `LARGE_BODIES`, which all pods share.
const USUAL_BODY_BYTES: usize = 256 << 10;
static LARGE_BODIES: Semaphore = Semaphore::const_new(64 << 20);

#[derive(Debug, thiserror::Error)]
pub(crate) enum FetchError {
    #[error("nothing is listening")]
    NotListening,
    #[error("the connection broke, or the answer is not HTTP")]
    Broken,
    #[error("no answer came within {} s", TIMEOUT.as_secs())]
    TimedOut,
    #[error("too many large answers are being read at once")]
    Crowded,
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("it redirects to another address, and that is not followed")]
    RedirectsAway,
    #[error("the body is over the limit of {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
}

impl FetchError {
    /// A restart or a busy moment could explain it.
    pub(crate) fn may_pass(&self) -> bool {
        match self {
            Self::NotListening | Self::Broken | Self::TimedOut | Self::Crowded => true,
            Self::Status(status) => {
                status.is_server_error() && *status != StatusCode::NOT_IMPLEMENTED
            }
            Self::RedirectsAway | Self::TooLarge => false,
        }
    }
}

pub(crate) struct Connection {
    address: SocketAddr,
    open: Option<Open>,
}

struct Open {
    requests: SendRequest<Empty<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self { address, open: None }
    }

    pub(crate) async fn get(&mut self, path: &str) -> Result<Vec<u8>, FetchError> {
        let attempt = tokio::time::timeout(TIMEOUT, self.follow(path)).await;
        let body = attempt.unwrap_or(Err(FetchError::TimedOut));
        self.open.take_if(|_| body.is_err());
        body
    }

    /// Follows one redirect, as from `/metrics` to `/metrics/`.
    async fn follow(&mut self, path: &str) -> Result<Vec<u8>, FetchError> {
        let mut response = self.send(path).await?;
        if response.status().is_redirection() {
            let location = self.location(&response).ok_or(FetchError::RedirectsAway)?;
            read(response.into_body()).await?;
            response = self.send(location.path()).await?;
        }
        match response.status() {
            StatusCode::OK => read(response.into_body()).await,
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
        let open = self.open.insert(Box::pin(connect(self.address)).await?);
        open.send(request()?).await.map_err(|_| FetchError::Broken)
    }
}

impl Open {
    async fn send(&mut self, request: Request<Empty<Bytes>>) -> hyper::Result<Response<Incoming>> {
        self.requests.ready().await?;
        self.requests.send_request(request).await
    }
}

async fn connect(address: SocketAddr) -> Result<Open, FetchError> {
    let stream = TcpStream::connect(address).await.map_err(|_| FetchError::NotListening)?;
    let mut options = http1::Builder::new();
    let handshake = options.read_buf_exact_size(Some(READ_BYTES)).handshake(TokioIo::new(stream));
    let (requests, driver) = handshake.await.map_err(|_| FetchError::Broken)?;
    Ok(Open { requests, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
}

async fn read(mut body: Incoming) -> Result<Vec<u8>, FetchError> {
    let mut bytes = Vec::new();
    let reserve =
        |bytes: usize| LARGE_BODIES.try_acquire_many(bytes as u32).map_err(|_| FetchError::Crowded);
    let mut reserved = reserve(0)?;
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(|_| FetchError::Broken)?.into_data() else { continue };
        let length = bytes.len() + data.len();
        if length > MAX_BODY_BYTES {
            return Err(FetchError::TooLarge);
        } else if length > USUAL_BODY_BYTES {
            reserved.merge(reserve(data.len())?);
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}
