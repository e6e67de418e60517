//! Memory that is reserved at once and becomes resident only as it is written.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use weir_compute::Error;

pub(crate) const CACHE_LINE: usize = 64;

/// Data that may be laid over any bytes.
///
/// # Safety
/// Every bit pattern is a value, there is no padding, and alignment is at most a cache line.
pub(crate) unsafe trait Plain: Copy + Send + Sync {}

macro_rules! plain {
    ($($number:ty),*) => {$(
        // SAFETY: a primitive number.
        unsafe impl Plain for $number {}
    )*};
}
plain!(u8, i8, u16, i16, f32);

// SAFETY: an array adds neither padding nor alignment.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

/// Zeroed bytes that start on a cache line. No two regions overlap.
pub(crate) struct Region {
    mapping: Arc<MmapRaw>,
    bytes: Range<usize>,
}

impl Region {
    /// Keeps to small pages, so that only what is used becomes resident.
    pub(crate) fn sparse(bytes: usize) -> Result<Self, Error> {
        Self::map(bytes, false)
    }

    fn map(bytes: usize, huge_pages: bool) -> Result<Self, Error> {
        let mapping = MmapOptions::new().len(bytes.max(1)).no_reserve_swap().map_anon();
        let mapping = mapping.map_err(|error| {
            Error::Device(format!(
                "cannot reserve {} MiB of memory: {error}; lower --kv-cache-tokens or \
                 --max-num-batched-tokens",
                bytes >> 20
            ))
        })?;
        // Only a hint: a kernel without huge pages refuses it.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(match huge_pages {
            true => memmap2::Advice::HugePage,
            false => memmap2::Advice::NoHugePage,
        });
        #[cfg(not(target_os = "linux"))]
        let _ = huge_pages;
        Ok(Self { mapping: Arc::new(mapping.into()), bytes: 0..bytes })
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    fn start<T>(&self) -> *mut T {
        self.mapping.as_mut_ptr().wrapping_add(self.bytes.start).cast()
    }

    pub(crate) fn as_slice<T: Plain>(&self) -> &[T] {
        // SAFETY: the bytes are mapped, aligned and this region's alone, and `T` is plain.
        unsafe { slice::from_raw_parts(self.start(), self.len() / size_of::<T>()) }
    }

    pub(crate) fn as_mut_slice<T: Plain>(&mut self) -> &mut [T] {
        // SAFETY: as in `as_slice`, and the region is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len() / size_of::<T>()) }
    }
}

/// Lays weights end to end in huge pages. Decoding reads them all for every token, and most
/// matrices are too small to be given a huge page of their own.
#[derive(Default)]
pub(crate) struct Arena {
    free: Option<Region>,
}

impl Arena {
    const CHUNK: usize = 256 << 20;

    pub(crate) fn take(&mut self, bytes: usize) -> Result<Region, Error> {
        let padded = bytes.next_multiple_of(CACHE_LINE);
        let free = match self.free.take().filter(|free| free.len() >= padded) {
            Some(free) => free,
            None => Region::map(padded.max(Self::CHUNK), true)?,
        };
        let free = self.free.insert(free);
        let start = free.bytes.start;
        free.bytes.start += padded;
        Ok(Region { mapping: free.mapping.clone(), bytes: start..start + bytes })
    }
}

/// A slice of which several threads write different parts.
pub(crate) struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: each element is reached by one thread at a time, as `part` demands.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub(crate) fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    pub(crate) fn as_ptr(&self) -> *const T {
        self.start
    }

    /// # Safety
    /// No part that overlaps `range` may be in use while the result is.
    #[allow(clippy::mut_from_ref)]
    #[inline(always)]
    pub(crate) unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller has it to itself.
        unsafe { slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
