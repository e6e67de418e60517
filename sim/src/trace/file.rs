//! Reads a file or a pipe, within a bound.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MOST_GIB: u64 = 2;
const HEAD_BYTES: u64 = 4096;

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    read_within(&file, file.metadata()?.len(), MOST_GIB << 30)
}

/// A pipe or a device has a `length` of 0.
fn read_within(source: impl Read, length: u64, most: u64) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it is over {MOST_GIB} GiB; use a part of it"));
    if length > most {
        return Err(too_large());
    }
    let (mut source, mut bytes) = (source.take(most + 1), Vec::with_capacity(length as usize));
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
    // UTF-16 has zero bytes too, but never so many in a row.
    if bytes.windows(4).any(|four| four == [0; 4]) {
        return Err(io::Error::other("it is not text; save it as CSV or JSON"));
    }
    source.read_to_end(&mut bytes)?;
    if bytes.len() as u64 > most { Err(too_large()) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_source_or_a_huge_file_is_refused() {
        let refusal = |byte, length, most| read_within(io::repeat(byte), length, most).unwrap_err();
        assert!(refusal(0, 0, u64::MAX - 1).to_string().contains("not text"));
        assert!(refusal(b'1', 0, 10_000).to_string().contains("it is over"));
        assert!(refusal(b'1', u64::MAX, u64::MAX - 1).to_string().contains("it is over"));
        assert_eq!(read_within(&[b'1'; 10_000][..], 0, 10_000).unwrap().len(), 10_000);
    }
}
