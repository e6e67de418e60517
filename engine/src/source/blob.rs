//! Downloads one file's content into the cache, going on from whatever has arrived before.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::anyhow;
use reqwest::{StatusCode, Url};
use sha2::{Digest, Sha256};
use tokio::task::block_in_place;

use super::client::{Client, Remote};
use super::progress::Progress;
use super::retry::{Failure, Retries};

/// The caller holds the repository's lock, so no other engine writes to the same file.
pub(super) async fn download(
    client: &Client,
    url: &Url,
    file: &str,
    remote: &Remote,
    blob: &Path,
    progress: &Progress,
) -> anyhow::Result<()> {
    // The etag alone is not ours to use: two files may be equal, and the Python client, which
    // names a part that way, does not take our lock.
    let path = blob.with_added_extension(format!("{}.incomplete", file.replace('/', "--")));
    let mut partial = block_in_place(|| Partial::open(&path, remote, progress))?;
    let mut retries = Retries::default();
    while let Err(failure) = partial.complete(client, url).await {
        retries.wait(file, failure, partial.bytes).await?;
    }
    Ok(fs::rename(path, blob)?)
}

struct Partial<'a> {
    remote: &'a Remote,
    progress: &'a Progress,
    file: File,
    bytes: u64,
    hash: Sha256,
}

impl<'a> Partial<'a> {
    fn open(path: &Path, remote: &'a Remote, progress: &'a Progress) -> io::Result<Self> {
        let file = File::options().create(true).read(true).append(true).open(path)?;
        let mut partial = Self { remote, progress, file, bytes: 0, hash: Sha256::new() };
        progress.expect(remote.size.unwrap_or(0));
        let mut buffer = vec![0; 1 << 20];
        while let read @ 1.. = partial.file.read(&mut buffer)? {
            partial.count(&buffer[..read]);
        }
        Ok(partial)
    }

    async fn complete(&mut self, client: &Client, url: &Url) -> Result<(), Failure> {
        // Without a size, nothing tells a whole file from a part of one.
        if self.remote.size.is_none() {
            self.discard()?;
        }
        let size = self.remote.size.unwrap_or(u64::MAX);
        if self.bytes < size {
            let (start, mut response) = client.fetch(url, self.bytes).await?;
            if start == 0 {
                self.discard()?;
            }
            // Such a body can end early with no error, and the hash vouches for it later.
            let may_end_early = response.status() == StatusCode::PARTIAL_CONTENT
                || response.content_length().is_none();
            while self.bytes <= size
                && let Some(chunk) = response.chunk().await?
            {
                block_in_place(|| self.file.write_all(&chunk).map(|()| self.count(&chunk)))?;
            }
            if may_end_early && self.remote.sha256.is_some() && self.remote.size > Some(self.bytes)
            {
                return Err(Failure::Transient(anyhow!(
                    "only {} bytes of {size} arrived",
                    self.bytes
                )));
            }
        }
        let Some(fault) = self.fault() else { return Ok(()) };
        self.discard()?;
        Err(Failure::Transient(fault))
    }

    /// A proxy may send an error page as a success, and a node that lost power may have kept
    /// a file's length without its content.
    fn fault(&self) -> Option<anyhow::Error> {
        if let Some(size) = self.remote.size.filter(|&size| size != self.bytes) {
            return Some(anyhow!("{} bytes arrived in place of {size}", self.bytes));
        }
        let hash = self.hash.clone().finalize();
        let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        (*self.remote.sha256.as_ref()? != hash).then(|| anyhow!("its SHA-256 is not the hub's"))
    }

    fn count(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.bytes += bytes.len() as u64;
        self.progress.add(bytes.len() as u64);
    }

    fn discard(&mut self) -> io::Result<()> {
        self.progress.subtract(std::mem::take(&mut self.bytes));
        self.hash = Sha256::new();
        self.file.set_len(0)
    }
}
