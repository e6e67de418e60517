//! Request bodies, read under one bound on the memory that they take together.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use memmap2::MmapMut;

use crate::refusal::Refusal;

/// What a request costs beside its body, chiefly its connection's buffers. Charging it also
/// keeps a backlog of tiny requests from taking all the connections.
const OVERHEAD_BYTES: u64 = 16 << 10;
/// A larger body gets pages of its own, which are taken as they are filled and all given back. On
/// the heap, bodies that grow side by side take twice their size.
const LARGEST_ON_HEAP: usize = 64 << 10;
const DISCARD_TIME: Duration = Duration::from_secs(10);

pub(crate) struct BodyMemory {
    limit: u64,
    free: AtomicU64,
}

/// Bytes taken from the bound, and returned on drop.
pub(crate) struct Reservation {
    memory: Arc<BodyMemory>,
    bytes: u64,
}

impl BodyMemory {
    pub(crate) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, free: AtomicU64::new(limit) })
    }

    pub(crate) fn free(&self) -> u64 {
        self.free.load(Relaxed)
    }

    /// Memory is taken as bytes arrive, so a length that is only announced costs nothing. No body
    /// may grow past what is left free, so large ones, however many, leave room for small ones.
    pub(crate) async fn read(
        self: &Arc<Self>,
        body: &mut Body,
        limit: u64,
    ) -> Result<(Bytes, Reservation), Refusal> {
        if body.size_hint().lower() > limit {
            return Err(Refusal::BodyTooLarge(limit));
        }
        let mut reservation = Reservation { memory: self.clone(), bytes: 0 };
        reservation.grow(OVERHEAD_BYTES)?;
        let most = body.size_hint().exact().unwrap_or(limit.min(self.limit)) as usize;
        let mut bytes = Buffer::default();
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(Refusal::malformed)?.into_data() else { continue };
            if (bytes.length + data.len()) as u64 > limit {
                return Err(Refusal::BodyTooLarge(limit));
            }
            reservation.grow(data.len() as u64)?;
            if bytes.length as u64 > self.free() {
                return Err(Refusal::OutOfMemory);
            }
            bytes.push(&data, most).map_err(|_| Refusal::OutOfMemory)?;
        }
        Ok((bytes.into_bytes(), reservation))
    }
}

#[derive(Default)]
struct Buffer {
    heap: Vec<u8>,
    pages: Option<MmapMut>,
    length: usize,
}

impl Buffer {
    /// The whole will be no longer than `most`.
    fn push(&mut self, data: &[u8], most: usize) -> io::Result<()> {
        if self.pages.is_none() && self.length + data.len() > LARGEST_ON_HEAP {
            let mut pages = MmapMut::map_anon(most)?;
            // One huge page would be taken whole for the first byte in it.
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::NoHugePage);
            (&mut pages[..]).write_all(&std::mem::take(&mut self.heap))?;
            self.pages = Some(pages);
        }
        match &mut self.pages {
            Some(pages) => (&mut pages[self.length..]).write_all(data)?,
            None => self.heap.extend_from_slice(data),
        }
        self.length += data.len();
        Ok(())
    }

    fn into_bytes(self) -> Bytes {
        match self.pages {
            Some(pages) => Bytes::from_owner(pages).slice(..self.length),
            None => self.heap.into_boxed_slice().into(),
        }
    }
}

/// Copies the values out of the connection's read buffer. As slices of it, they would keep all of
/// it alive while a request waits, beside the new buffer that the connection goes on with.
pub(crate) fn detach(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
            *value = copy;
        }
    }
}

/// Reads the rest of a refused body in the background. Closing on unread bytes would reset the
/// connection, and a client that is still sending would never see why.
pub(crate) fn discard(mut body: Body) {
    let rest = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(tokio::time::timeout(DISCARD_TIME, rest));
}

impl Reservation {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    fn grow(&mut self, bytes: u64) -> Result<(), Refusal> {
        let taken = self.memory.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes));
        taken.map_err(|_| Refusal::OutOfMemory)?;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.free.fetch_add(self.bytes, Relaxed);
    }
}
