//! Reads and writes that bypass the page cache.
//!
//! Direct I/O moves whole sectors, between aligned places in the file and in memory. Callers here may
//! name any range and any buffer. The ragged ends take a detour, and the sectors between them move
//! with no copy if the buffer is *congruent*: as far past a sector's boundary as its place in the file.

use std::{
    fs,
    io::{self, IoSliceMut},
    ops::{Deref, DerefMut},
    os::unix::fs::FileExt,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::sys;

/// The alignment of direct I/O. Disks ask for this or for a divisor of it.
pub const SECTOR: usize = 4096;

/// A write that is not congruent is copied to an aligned buffer, this many bytes at a time.
const BOUNCE_BYTES: usize = 512 << 10;

/// A second descriptor of an open file, for direct I/O.
#[derive(Debug)]
pub struct DirectFile {
    file: fs::File,
    /// Some file systems accept the descriptor, and then refuse to use it.
    refused: AtomicBool,
}

#[repr(C, align(4096))]
struct Sectors<const BYTES: usize>([u8; BYTES]);

impl DirectFile {
    /// Returns `None` where the file system has no direct I/O.
    pub fn reopen(buffered: &fs::File) -> Option<Self> {
        // A larger page could hold a buffered end and directly written sectors at once.
        if sys::page_size() > SECTOR {
            return None;
        }
        Some(Self { file: sys::reopen_direct(buffered).ok()?, refused: false.into() })
    }

    pub fn is_refused(&self) -> bool {
        self.refused.load(Relaxed)
    }

    /// Fills `into` with the bytes from `at` on, in one request, and says whether that worked. If it
    /// did not, a buffered read will either succeed or give the proper error.
    pub fn try_read(&self, at: u64, into: &mut [u8]) -> bool {
        let (wanted, lead) = (into.len(), at as usize % SECTOR);
        let head_sector = if lead == 0 { 0 } else { SECTOR };
        let (head, rest) = into.split_at_mut((head_sector - lead).min(wanted));

        // The whole sectors land at the first aligned address. Less than two are then left over.
        let skew = rest.as_ptr().align_offset(SECTOR).min(rest.len());
        let body = (rest.len() - skew) / SECTOR * SECTOR;
        let tail = rest.len() - body;

        let mut ends = Sectors([0; 3 * SECTOR]);
        let (first, last) = ends.0.split_at_mut(SECTOR);
        let pieces = [
            &mut first[..head_sector],
            &mut rest[skew..skew + body],
            &mut last[..tail.next_multiple_of(SECTOR)],
        ];
        let mut pieces: Vec<_> =
            pieces.into_iter().filter(|piece| !piece.is_empty()).map(IoSliceMut::new).collect();
        let read = sys::read_vectored_at(&self.file, &mut pieces, at - lead as u64);
        if !self.unless_refused(read).is_ok_and(|len| len >= Some(lead + wanted)) {
            return false;
        }

        head.copy_from_slice(&first[lead..lead + head.len()]);
        if skew > 0 {
            rest.copy_within(skew..skew + body, 0);
        }
        rest[body..].copy_from_slice(&last[..tail]);
        true
    }

    /// Writes `bytes` at `at`. The ends, whose sectors are shared with other writes, go through the
    /// `buffered` descriptor, and so does everything if direct writes are refused.
    pub fn write(&self, at: u64, bytes: &[u8], buffered: &fs::File) -> io::Result<()> {
        let body_at = at.next_multiple_of(SECTOR as u64);
        let (head, rest) = bytes.split_at(((body_at - at) as usize).min(bytes.len()));
        let (body, tail) = rest.split_at(rest.len() / SECTOR * SECTOR);

        // The ends would otherwise get their blocks later and elsewhere, and break up the file.
        sys::preallocate(buffered, at..at + bytes.len() as u64);
        buffered.write_all_at(head, at)?;
        if self.unless_refused(self.write_sectors(body_at, body))?.is_none() {
            buffered.write_all_at(body, body_at)?;
        }
        buffered.write_all_at(tail, body_at + body.len() as u64)
    }

    fn write_sectors(&self, at: u64, sectors: &[u8]) -> io::Result<()> {
        if sectors.as_ptr().addr().is_multiple_of(SECTOR) {
            return self.file.write_all_at(sectors, at);
        }
        let mut bounce = Congruent::new(0, sectors.len().min(BOUNCE_BYTES));
        for (at, piece) in (at..).step_by(BOUNCE_BYTES).zip(sectors.chunks(BOUNCE_BYTES)) {
            bounce[..piece.len()].copy_from_slice(piece);
            self.file.write_all_at(&bounce[..piece.len()], at)?;
        }
        Ok(())
    }

    /// Turns the file system's refusal into `None`, and remembers it.
    fn unless_refused<T>(&self, outcome: io::Result<T>) -> io::Result<Option<T>> {
        match outcome {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                self.refused.store(true, Relaxed);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

/// The bytes to skip at `address`, so that what follows is congruent with `offset` in a file.
pub fn congruent_padding(address: usize, offset: u64) -> usize {
    (offset as usize).wrapping_sub(address) % SECTOR
}

/// A short-lived buffer that is congruent with a place in a file. It is on the heap, whose pages are
/// used again, since fresh ones cost more than a direct read does.
#[derive(Debug)]
pub struct Congruent {
    bytes: Vec<u8>,
    padding: usize,
}

impl Congruent {
    pub fn new(offset: u64, len: usize) -> Self {
        let mut bytes = Vec::<u8>::with_capacity(SECTOR + len);
        let padding = congruent_padding(bytes.as_ptr().addr(), offset);
        bytes.resize(padding + len, 0);
        Self { bytes, padding }
    }
}

impl Deref for Congruent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.padding..]
    }
}

impl DerefMut for Congruent {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.padding..]
    }
}

#[cfg(test)]
mod tests {
    use spmill_matrix::{Bytes, mix};

    use super::*;
    use crate::io::Disk;

    /// Where the file system refuses direct I/O, this holds the buffered path to the same bytes.
    #[test]
    fn any_range_of_an_uncached_file_moves_through_any_buffer() {
        let folder = tempfile::tempdir().unwrap();
        let file = Disk::new(Some(Bytes(0))).scratch(folder.path()).unwrap();
        let contents: Vec<u8> = (0..3_000_001).map(|at| mix(at) as u8).collect();
        let cuts = [0, 12, 1_300_000, 1_303_552, 1_400_832, 2_999_999, contents.len()];
        for piece in [3, 1, 5, 0, 4, 2] {
            let range = cuts[piece]..cuts[piece + 1];
            let offset = if piece % 2 == 0 { range.start } else { 7 };
            let mut from = Congruent::new(offset as u64, range.len());
            from.copy_from_slice(&contents[range.clone()]);
            file.write_at(range.start as u64, &from).unwrap();
        }
        for len in [0, 1, 4095, 4096, 4097, 8191, 12_288, 700_001] {
            for at in [0, 1, 4095, 4096, 1_299_000, contents.len() - len] {
                for offset in [0, 1, 4095, at] {
                    let mut into = Congruent::new(offset as u64, len);
                    file.read_at(at as u64, &mut into).unwrap();
                    assert!(*into == contents[at..at + len], "{len} bytes at {at}, into {offset}");
                }
                let window = file.window(at as u64..(at + len) as u64).unwrap();
                assert!(*window == contents[at..at + len], "a window of {len} bytes at {at}");
            }
        }
    }
}
