//! Files that a journal keeps: they know which of their bytes are written, and write each once.

use std::{
    ops::Range,
    sync::{Mutex, MutexGuard},
};

use rustix::fs::{Advice, fadvise};
use spmill_matrix::lock;

use super::File;
use crate::{
    Error, NoProgress, Progress, Result, Unit, cache,
    checkpoint::{Coverage, Watch},
    dense::TRANSIT,
};

/// The bytes that are written back between looks at whether to go on.
const STRIDE: u64 = 32 << 20;

#[derive(Debug)]
pub(super) struct Kept {
    coverage: Mutex<Coverage>,
    watch: Watch,
}

impl Kept {
    fn coverage(&self) -> MutexGuard<'_, Coverage> {
        lock(&self.coverage)
    }

    /// Has `write` write those of the bytes that are not there.
    pub fn fill(
        &self,
        at: u64,
        bytes: &[u8],
        write: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let gap = || self.coverage().gap(at..at + bytes.len() as u64);
        while let Some(gap) = gap() {
            let part = &bytes[(gap.start - at) as usize..(gap.end - at) as usize];
            write(gap.start, part)?;
            let crc = crc32fast::hash(part);
            self.coverage().add(gap, crc);
        }
        self.watch.wrote()
    }
}

impl File {
    /// Whether a journal keeps it.
    pub fn is_kept(&self) -> bool {
        self.0.kept.get().is_some()
    }

    /// The first byte from `at` on that is not known to be written. Only a kept file knows of any.
    pub fn reach(&self, at: u64) -> u64 {
        self.0.kept.get().map_or(at, |kept| kept.coverage().reach(at))
    }

    /// Lets a range of a kept file be written again, with other bytes.
    pub fn forget(&self, range: Range<u64>) -> Result<()> {
        let Some(kept) = self.0.kept.get() else { return Ok(()) };
        let mut coverage = kept.coverage();
        coverage.remove(&range).into_iter().try_for_each(|beside| {
            self.checksum(beside.clone(), &NoProgress).map(|crc| coverage.add(beside, crc))
        })
    }

    pub(crate) fn keep(&self, coverage: Coverage, watch: Watch) {
        self.0.kept.set(Kept { coverage: coverage.into(), watch }).expect("a file is kept once");
    }

    pub(crate) fn coverage(&self) -> Coverage {
        self.0.kept.get().map(|kept| kept.coverage().clone()).unwrap_or_default()
    }

    /// The part of what another run `claimed` to have written that is there, and sound.
    pub(crate) fn check(&self, claimed: &Coverage, progress: &dyn Progress) -> Result<Coverage> {
        let size = self.metadata().map_err(Error::io("inspect", self.path()))?.len();
        if size == 0 {
            return Ok(Coverage::default());
        }
        // Pages whose write-back failed stay in the cache as if it had not, so a result is checked
        // against the disk.
        if self.0.durable {
            fadvise(&self.0.file, 0, None, Advice::DontNeed).ok();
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

    /// The CRC-32 of a range, whose bytes count as progress.
    fn checksum(&self, range: Range<u64>, progress: &dyn Progress) -> Result<u32> {
        let (mut crc, mut buffer) = (crc32fast::Hasher::new(), Vec::new());
        for at in range.clone().step_by(TRANSIT) {
            buffer.resize((range.end - at).min(TRANSIT as u64) as usize, 0);
            self.read_at(at, &mut buffer)?;
            crc.update(&buffer);
            progress.advance(buffer.len() as u64)?;
        }
        Ok(crc.finalize())
    }

    /// Syncs it, unless `wanted` turns false meanwhile. Says whether it has.
    pub(crate) fn sync_while(&self, wanted: impl Fn() -> bool) -> Result<bool> {
        for at in (0..self.size()).step_by(STRIDE as usize) {
            let _turn = self.0.syncing.lock();
            self.written_back(cache::write_back(&self.0.file, &(at..at + STRIDE)))?;
            if !wanted() {
                return Ok(false);
            }
        }
        self.sync().map(|_| true)
    }
}
