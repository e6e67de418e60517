//! Brings parts of files into the page cache in the background. Left to page faults, the disk
//! would get one small read at a time, and would idle while each tensor is packed.

use std::fs::File;
use std::hint::black_box;
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use memmap2::MmapOptions;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::map;

/// Reads in flight. They wait for a disk or a network, so the number of cores is no guide.
const READERS: usize = 8;
const PIECE_BYTES: usize = 8 << 20;
const PAGE_BYTES: usize = 4096;

/// Its threads end with it.
#[derive(Default)]
pub(super) struct ReadAhead(OnceLock<Option<ThreadPool>>);

impl ReadAhead {
    /// Only a hint: whatever fails here is met, and reported, when the bytes are used.
    pub(super) fn request(&self, file: &Arc<File>, bytes: Range<usize>) {
        let start = || ThreadPoolBuilder::new().num_threads(READERS).build().ok();
        let Some(readers) = self.0.get_or_init(start) else { return };
        for offset in bytes.clone().step_by(PIECE_BYTES) {
            let (file, length) = (Arc::clone(file), PIECE_BYTES.min(bytes.end - offset));
            readers.spawn_fifo(move || drop(read(&file, offset, length)));
        }
    }
}

/// A mapping of its own copies nothing, and leaves nothing resident in this process.
fn read(file: &File, offset: usize, length: usize) -> io::Result<()> {
    for byte in
        map(file, MmapOptions::new().offset(offset as u64).len(length))?.iter().step_by(PAGE_BYTES)
    {
        black_box(*byte);
    }
    Ok(())
}
