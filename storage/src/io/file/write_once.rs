//! Checkpointed files, which track the ranges that have been written and write each byte only once.

use std::{
    ops::Range,
    sync::{Mutex, MutexGuard, Weak},
};

use spmill_matrix::lock;

use super::File;
use crate::{
    io::{Coverage, Error, NoProgress, Progress, Result, TRANSIT, Unit},
    sys,
};

/// The bytes that a cancellable sync writes back between checks for cancellation.
const SYNC_STEP: u64 = 32 << 20;

/// Is told of each write to a checkpointed file. A journal uses this to commit after every write.
pub(crate) trait WriteObserver: Send + Sync {
    fn after_write(&self) -> Result<()>;
}

/// The state that makes a file checkpointed.
#[derive(Debug)]
pub(super) struct WriteOnce {
    coverage: Mutex<Coverage>,
    /// The bytes that this run may write. The others are other shards' to write.
    within: Range<u64>,
    observer: Option<Weak<dyn WriteObserver>>,
}

impl WriteOnce {
    fn coverage(&self) -> MutexGuard<'_, Coverage> {
        lock(&self.coverage)
    }

    /// Calls `write` for each part of `bytes` that the file does not have yet, and records it.
    pub fn fill(
        &self,
        at: u64,
        bytes: &[u8],
        write: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let own = at.max(self.within.start)..(at + bytes.len() as u64).min(self.within.end);
        let gap = || self.coverage().gap(own.clone());
        while let Some(gap) = gap() {
            let part = &bytes[(gap.start - at) as usize..(gap.end - at) as usize];
            write(gap.start, part)?;
            let crc = crc32fast::hash(part);
            self.coverage().add(gap, crc);
        }
        match self.observer.as_ref().and_then(Weak::upgrade) {
            Some(observer) => observer.after_write(),
            None => Ok(()),
        }
    }
}

impl File {
    /// Whether the file is checkpointed, and so tracks its written ranges.
    pub fn is_kept(&self) -> bool {
        self.0.write_once.get().is_some()
    }

    /// The offset of the first byte at or after `at` that is not known to be written. A file that
    /// is not checkpointed returns `at`.
    pub fn reach(&self, at: u64) -> u64 {
        self.0.write_once.get().map_or(at, |write_once| write_once.coverage().reach(at))
    }

    /// Marks a range of a checkpointed file as unwritten, so that it accepts other bytes there.
    pub fn forget(&self, range: Range<u64>) -> Result<()> {
        let Some(write_once) = self.0.write_once.get() else { return Ok(()) };
        let mut coverage = write_once.coverage();
        for remainder in coverage.remove(&range) {
            let crc = self.checksum(remainder.clone(), &NoProgress)?;
            coverage.add(remainder, crc);
        }
        Ok(())
    }

    /// Writes `bytes` over the first bytes of a file. The checksum of what follows them is derived
    /// from that of the whole, so that none of it is read.
    pub(crate) fn replace_start(&self, bytes: &[u8]) -> Result<()> {
        let start = 0..bytes.len() as u64;
        if let Some(write_once) = self.0.write_once.get() {
            let mut rest =
                crc32fast::Hasher::new_with_initial(self.checksum(start.clone(), &NoProgress)?);
            let mut coverage = write_once.coverage();
            let first = coverage.extents().next();
            if let Some((whole, crc)) =
                first.filter(|(range, _)| range.start == 0 && range.end > start.end)
            {
                // Combining shifts one CRC and adds the other, and a sum in GF(2) undoes itself.
                rest.combine(&crc32fast::Hasher::new_with_initial_len(crc, whole.end - start.end));
                coverage.remove(&whole);
                coverage.add(start.end..whole.end, rest.finalize());
            }
        }
        self.forget(start)?;
        self.write_at(0, bytes)
    }

    /// Makes the file checkpointed, with `coverage` as the ranges that it already has.
    pub(crate) fn track_writes(
        &self,
        coverage: Coverage,
        observer: Option<Weak<dyn WriteObserver>>,
    ) {
        self.track(WriteOnce { coverage: coverage.into(), within: 0..u64::MAX, observer });
    }

    /// Tracks the file's writes from nothing, and leaves out whatever they have outside `within`.
    pub(crate) fn track_writes_within(&self, within: Range<u64>) {
        self.track(WriteOnce { coverage: Mutex::default(), within, observer: None });
    }

    fn track(&self, write_once: WriteOnce) {
        self.0.write_once.set(write_once).expect("a file is kept once");
    }

    pub(crate) fn coverage(&self) -> Coverage {
        self.0.write_once.get().map(|write_once| write_once.coverage().clone()).unwrap_or_default()
    }

    /// Returns those of the extents that an earlier run `claimed` to have written that match their
    /// checksums.
    pub(crate) fn verify(&self, claimed: &Coverage, progress: &dyn Progress) -> Result<Coverage> {
        let size = self.metadata().map_err(Error::io("inspect", self.path()))?.len();
        if size == 0 {
            return Ok(Coverage::default());
        }
        // Pages whose write-back failed stay in the cache and look sound, so a result is evicted
        // and checked against the disk.
        if self.0.durable {
            sys::evict_all(&self.0.file);
        }
        self.grow_to(size);
        progress.begin("checking the checkpoint", claimed.bytes(), Unit::Bytes);
        let (mut sound, mut damaged) = (Coverage::default(), false);
        for (range, crc) in claimed.extents() {
            match range.end <= size && self.checksum(range.clone(), progress)? == crc {
                true => sound.add(range, crc),
                false => damaged = true,
            }
        }
        if damaged {
            let path = self.path().display();
            progress.note(&format!(
                "some of the checkpoint of {path} is damaged, and is computed again"
            ));
        }
        Ok(sound)
    }

    /// Reads a range, reports its bytes as progress, and returns its CRC-32.
    fn checksum(&self, range: Range<u64>, progress: &dyn Progress) -> Result<u32> {
        let mut crc = crc32fast::Hasher::new();
        let mut buffer = Vec::new();
        for at in range.clone().step_by(TRANSIT) {
            buffer.resize((range.end - at).min(TRANSIT as u64) as usize, 0);
            self.read_at(at, &mut buffer)?;
            crc.update(&buffer);
            progress.advance(buffer.len() as u64)?;
        }
        Ok(crc.finalize())
    }

    /// Syncs the file in steps, and gives up if `wanted` turns false. Returns whether the sync
    /// completed.
    pub(crate) fn sync_while(&self, wanted: impl Fn() -> bool) -> Result<bool> {
        for at in (0..self.size()).step_by(SYNC_STEP as usize) {
            let _turn = self.0.syncing.lock();
            self.check_write_back(sys::write_back(&self.0.file, &(at..at + SYNC_STEP)))?;
            if !wanted() {
                return Ok(false);
            }
        }
        self.sync().map(|_| true)
    }
}
