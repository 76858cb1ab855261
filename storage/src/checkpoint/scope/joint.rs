//! A file in the shared folder that several shards fill, a *band* at a time.
//!
//! A shard locks a band, writes it, syncs the file, and only then shares a *receipt* that lists the
//! band's checksums. A band that has no receipt is written again from its start, by any shard. Every
//! byte has one right value, so it does no harm if two shards write a band where locks fail to keep
//! them apart. Receipts never outlive their file: they are withdrawn before it is created anew.

use std::{
    fs, io,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{CheckpointScope, IoContext, Turn, sharing::open_intact};
use crate::io::{
    Coverage, Draft, Error, File, Result, file_lock, folder_of, publish,
    tree::{self, Volume},
};

/// A file that several shards fill.
#[derive(Debug)]
pub struct JointFile {
    /// It has a child for the lock and the receipt of each band.
    scope: CheckpointScope,
    path: PathBuf,
    bands: u64,
}

/// The sole right to write one band of a [`JointFile`].
#[derive(Debug)]
pub struct Band<'j> {
    joint: &'j JointFile,
    index: u64,
    _turn: Turn,
}

impl CheckpointScope {
    /// The scope's joint file, in so many bands. Only a shard's scope has one.
    pub fn joint_file(&self, bands: u64) -> Option<JointFile> {
        let path = self.shared_path("joint")?;
        Some(JointFile { scope: self.clone(), path, bands })
    }
}

impl JointFile {
    /// Whether the file has been begun, or else its disk has so many free `bytes`.
    pub fn has_room(&self, bytes: u64) -> bool {
        self.path.exists() || Volume::of(folder_of(&self.path)).is_some_and(|on| on.free >= bytes)
    }

    /// Whether the file can be renamed to `path`, which it cannot be from one mount to another.
    pub fn can_become(&self, path: &Path) -> bool {
        // The system compares the mounts before it looks for the file.
        let absent = self.path.with_extension("absent");
        tree::make_folder(folder_of(path)).is_ok()
            && fs::rename(absent, path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Whether every band has its receipt.
    pub fn is_complete(&self) -> bool {
        self.scope.refresh();
        (0..self.bands).all(|index| self.scope.child(index).is_shared())
    }

    /// Claims a band that is neither written nor being written. The search starts at `preferred`.
    pub fn claim(&self, preferred: u64) -> Result<Option<Band<'_>>> {
        self.scope.refresh();
        for index in (preferred..preferred + self.bands).map(|index| index % self.bands) {
            let receipt = self.scope.child(index);
            if !receipt.is_shared()
                && let Some(turn) = receipt.turn()?
            {
                // Its last holder may have finished it a moment ago.
                self.scope.refresh();
                if !receipt.is_shared() {
                    return Ok(Some(Band { joint: self, index, _turn: turn }));
                }
            }
        }
        Ok(None)
    }

    /// Opens the complete file, to read one `range` of it, which is checked. A damaged file is removed.
    pub fn read(&self, range: &Range<u64>, io: IoContext<'_>) -> Result<Option<File>> {
        let Some(claimed) = self.written().and_then(|written| written.covering(range)) else {
            return Ok(None);
        };
        let file = open_intact(&self.path, claimed, io)?;
        if file.is_none() {
            self.remove();
        }
        Ok(file)
    }

    /// Takes the complete file as the draft of `path`. Returns `None` if it is gone or cut short.
    pub fn draft_of(&self, path: &Path, io: IoContext<'_>) -> Result<Option<Draft>> {
        // The file is opened first, so that the receipts cannot be those of an earlier one.
        let Ok(file) = fs::File::options().read(true).write(true).open(&self.path) else {
            return Ok(None);
        };
        let size = file.metadata().map_err(Error::io("inspect", &self.path))?.len();
        let Some(written) = self.written().filter(|written| written.bytes() == size) else {
            return Ok(None);
        };
        let file = io.disk.adopt(file, path, true);
        file.grow_to(size);
        file.track_writes(written, None);
        Draft::over(file, self.path.clone()).map(Some)
    }

    /// Deletes the file for every shard. Those that have it open can still read it.
    pub fn remove(&self) {
        self.scope.refresh();
        self.scope.withdraw();
        fs::remove_file(&self.path).ok();
    }

    /// The ranges of all the bands, if all have receipts.
    fn written(&self) -> Option<Coverage> {
        self.scope.refresh();
        (0..self.bands).map(|index| self.scope.child(index).state::<Coverage>()).collect()
    }

    /// Opens the file for writing, and creates it if need be.
    fn open(&self) -> Result<fs::File> {
        let has_receipts = || (0..self.bands).any(|index| self.scope.child(index).is_shared());
        if has_receipts() && !self.path.exists() {
            self.scope.try_withdraw()?;
            publish::sync_folder(folder_of(&self.path))?;
        }
        tree::open_or_create(&self.path).map_err(Error::io("create", &self.path))
    }
}

impl Band<'_> {
    /// Its number, from 0.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Opens the file. Whatever is then written outside the range `within` is left out.
    pub fn open(&self, within: Range<u64>, io: IoContext<'_>) -> Result<File> {
        let file = io.disk.adopt(self.joint.open()?, &self.joint.path, true);
        file.track_writes_within(within);
        Ok(file)
    }

    /// Syncs the band's `file`, and tells the other shards that the band is written.
    pub fn finish(self, file: &File) -> Result<()> {
        if !file_lock::is_at(Ok(file.sync()?), &self.joint.path) {
            return Ok(());
        }
        let receipt = self.joint.scope.child(self.index);
        receipt.share_state(&file.coverage())
    }
}
