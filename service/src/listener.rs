//! An HTTP listener with a bound on everything that a client controls, and a shutdown that
//! cuts no answer.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::ApiError;
use crate::socket::Socket;

/// Connections waiting to be accepted. The usual 128 drops part of a burst.
const BACKLOG: u32 = 4096;
/// The largest request line and headers, and the most that is buffered for a slow reader.
const BUFFER_BYTES: usize = 64 * 1024;
/// Connections over the limit that are being told so; any more are closed unanswered.
const REFUSALS: usize = 256;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    /// Open connections; further ones are answered 503.
    pub connections: usize,
    /// How long a client may take to send its headers, or stay idle between requests.
    pub header_timeout: Duration,
    /// How long a client may leave its answer unread.
    pub write_timeout: Duration,
}

impl Default for ConnectionLimits {
    /// The idle time outlasts the 60 s of common load balancers and the 90 s of common
    /// client pools: the side that closes first must be the one that would send next.
    fn default() -> Self {
        Self {
            connections: 16_384,
            header_timeout: Duration::from_secs(120),
            write_timeout: Duration::from_secs(60),
        }
    }
}

/// Binds a port, and logs `listening` with the address, which matters for port 0.
///
/// `::` is every address of both families, or of IPv4 on a kernel that has no IPv6.
pub async fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    // Each connection takes a descriptor, and many container runtimes allow only 1,024 at first.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the open-file limit");
    }
    let bound = async {
        let address = lookup_host((host, port)).await?.next().ok_or(io::ErrorKind::NotFound)?;
        let (socket, address) = open(address)?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let listener = bound.await.map_err(|error: io::Error| {
        let message = format!("cannot listen on {host}:{port}: {error}; choose another address");
        io::Error::new(error.kind(), message)
    })?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    Ok(listener)
}

fn open(address: SocketAddr) -> io::Result<(TcpSocket, SocketAddr)> {
    if address.is_ipv4() {
        return Ok((TcpSocket::new_v4()?, address));
    }
    match TcpSocket::new_v6() {
        Ok(socket) => {
            SockRef::from(&socket).set_only_v6(false)?;
            Ok((socket, address))
        }
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            open((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        Err(error) => Err(error),
    }
}

/// Serves until `shutdown` is cancelled. It then stops accepting, closes idle connections,
/// and returns when every answer in progress has been sent.
///
/// A client that disconnects has its handler and its response body dropped at once.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    limits: ConnectionLimits,
    shutdown: CancellationToken,
) {
    let admitted = Tier::new(router, limits, limits.connections);
    let hurried = ConnectionLimits { header_timeout: REFUSAL_TIMEOUT, ..limits };
    let refused = Tier::new(refusal(limits.connections), hurried, REFUSALS);
    let connections = TaskTracker::new();
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                if let Some(place) = admitted.place().or_else(|| refused.place()) {
                    connections.spawn(place.serve(stream, shutdown.clone()));
                }
            }
            Err(error) => {
                // Usually out of file descriptors, which a retry at once would not mend.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

fn refusal(limit: usize) -> Router {
    Router::new().fallback(move || async move {
        let message = format!("the server has its limit of {limit} connections open; retry later");
        let error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "too_many_connections", message);
        ([("connection", "close")], error.retry_after(Duration::from_secs(1)))
    })
}

/// A bounded set of connections that are all served alike.
struct Tier {
    router: Router,
    limits: ConnectionLimits,
    places: Arc<Semaphore>,
}

struct Place {
    router: Router,
    limits: ConnectionLimits,
    _held: OwnedSemaphorePermit,
}

impl Tier {
    fn new(router: Router, limits: ConnectionLimits, places: usize) -> Self {
        let places = Arc::new(Semaphore::new(places.min(Semaphore::MAX_PERMITS)));
        // `with_state` builds the routes now, not again for every request.
        Self { router: router.with_state(()), limits, places }
    }

    fn place(&self) -> Option<Place> {
        let held = self.places.clone().try_acquire_owned().ok()?;
        Some(Place { router: self.router.clone(), limits: self.limits, _held: held })
    }
}

impl Place {
    async fn serve(self, stream: TcpStream, shutdown: CancellationToken) {
        // A token is a few bytes, and must not wait for the next one.
        let _ = stream.set_nodelay(true);
        let socket = Socket::new(stream);
        let mut stream = TimeoutWriter::new(socket.clone());
        stream.set_timeout(Some(self.limits.write_timeout));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.limits.header_timeout)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(
                TokioIo::new(Box::pin(stream)),
                TowerToHyperService::new(self.router.clone()),
            );
        tokio::pin!(connection);
        let mut is_stopping = false;
        let ended = loop {
            tokio::select! {
                biased;
                ended = connection.as_mut() => break ended,
                () = socket.hung_up() => return,
                () = shutdown.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    connection.as_mut().graceful_shutdown();
                }
            }
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "a connection ended early");
        }
    }
}
