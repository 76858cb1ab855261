//! Whether the disks have room for a job.
//!
//! Each need has a likely size, which earns a warning, and a size that it is all but sure to reach,
//! which alone can refuse the job.

use std::{
    collections::BTreeSet,
    fs,
    iter::Sum,
    ops::Add,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use spmill_matrix::Bytes;
use spmill_planner::job::Op;
use spmill_storage::{
    DenseFormat, Draft, folder_of, free_bytes,
    record::{Standing, resolved},
};

use super::{
    Facts, Outline, Session, Value,
    output::{dense_format, is_store},
    wiring::{Destination, Key, Wired},
};
use crate::{Error, ErrorKind, Report, Result, exec::system};

/// The bytes that a value takes as text: likely, and at least.
const PRINTED: [u64; 2] = [12, 2];

/// Room on a disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub likely: u64,
    pub sure: u64,
}

/// What must be on the disks while a step runs, beside the files of earlier steps.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub scratch: Size,
    files: Vec<(PathBuf, Size)>,
}

impl Size {
    /// Of a value in the engine's own form. Few counts of entries are more than estimates.
    pub fn of(value: &Facts, made_by: &Op) -> Self {
        let is_sure = matches!((value, made_by), (Facts::Dense(_), _) | (_, Op::Generate(_)));
        Self { likely: value.bytes(), sure: if is_sure { value.bytes() } else { 0 } }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        let likely = self.likely.saturating_add(more.likely);
        Self { likely, sure: self.sure.saturating_add(more.sure) }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Self::add)
    }
}

impl Needs {
    /// Those of a step's files, with `scratch` for all else. What is exported is made in scratch first.
    pub(super) fn of(wired: &Wired<'_>, outline: &Outline, scratch: Size) -> Self {
        let mut needs = Self { scratch, files: Vec::new() };
        for (part, to) in &wired.results {
            let (Destination::File(path), Some(value)) = (to, outline.results.get(part)) else {
                continue;
            };
            let own = Size::of(value, &wired.step.op);
            let exported = match (value, dense_format(wired.step, path)) {
                (Facts::Sparse(_), _) if is_store(to) => None,
                (Facts::Dense(_), Ok(format)) if format.is_filled_in_place() => None,
                (Facts::Dense(x), Ok(DenseFormat::Csv | DenseFormat::MatrixMarket)) => {
                    let [likely, sure] = PRINTED.map(|bytes| bytes * x.shape.count());
                    Some(Size { likely, sure })
                }
                _ => Some(Size { sure: 0, ..own }),
            };
            needs.scratch = needs.scratch + exported.map_or(Size::default(), |_| own);
            needs.files.push((path.clone(), exported.unwrap_or(own)));
        }
        needs
    }
}

impl Session<'_> {
    /// Fails if what is left of the job is all but sure not to fit on a disk, and warns if it may not.
    pub(super) fn check_room(&self, foreseen: &Report) -> Result<()> {
        // An earlier run got past any step that has left a result.
        let has_run = |(index, wired): (usize, &Wired<'_>)| {
            let is_ours = |path| self.records.standing(path).is_ok_and(|is| is == Standing::Ours);
            wired.results.keys().any(|&part| self.values.contains_key(&Key::Result(index, part)))
                || wired.files().next().is_some() && wired.files().all(is_ours)
        };
        let first = self.steps.iter().enumerate().rposition(has_run).map_or(0, |index| index + 1);
        let steps = foreseen.needs.get(first..).unwrap_or_default();
        let files = steps.iter().flat_map(|step| &step.files).map(|(path, _)| folder_of(path));
        let scratch = steps.iter().any(|step| step.scratch.likely > 0).then_some(&*self.scratch);
        self.mention_scratch_in_memory(steps, foreseen.peak_memory_bytes);
        let mut seen = BTreeSet::new();
        for folder in files.chain(scratch) {
            let Some(disk) = Volume::of(folder).filter(|disk| seen.insert(disk.id)) else {
                continue;
            };
            let Size { likely, sure } = self.peak(steps, disk.id);
            if likely <= disk.free {
                continue;
            }
            let (needed, free, folder) = (Bytes(likely), Bytes(disk.free), folder.display());
            let facts = format!("about {needed} on the disk of {folder}, which has {free} free");
            // The sizes of a table of text are from a sample of its start.
            let is_guess =
                |value: &Value<'_>| matches!(value, Value::Encoded(x) if !x.decoder.sketch().exact);
            if sure >> u8::from(self.values.values().any(is_guess)) > disk.free {
                let way_out = "make room, or put the outputs or --scratch on another disk";
                return Err(Error::new(ErrorKind::Io, format!("the job needs {facts}; {way_out}")));
            }
            self.progress.note(&format!("the job may need {facts}"));
        }
        Ok(())
    }

    /// Warns if the default folder for scratch is in memory, and takes the job past its budget there.
    fn mention_scratch_in_memory(&self, steps: &[Needs], peak_memory: u64) {
        let scratch = steps.iter().map(|step| step.scratch.likely).max().unwrap_or(0);
        let passes_budget = scratch > self.host.budget().saturating_sub(peak_memory);
        if passes_budget
            && self.job.resources.scratch.is_none()
            && system::is_in_memory(&self.scratch)
        {
            self.progress.note(&format!(
                "{} is in memory (tmpfs), so about {} of scratch will take RAM outside the budget; \
                 name a folder on disk with --scratch",
                self.scratch.display(),
                Bytes(scratch)
            ));
        }
    }

    /// The most that some steps add to a disk.
    fn peak(&self, steps: &[Needs], disk: u64) -> Size {
        let is_here = |folder: &Path| Volume::of(folder).is_some_and(|found| found.id == disk);
        let has_scratch = is_here(&self.scratch);
        // What an earlier run left is either taken up or deleted.
        let journal = self.outputs().first().map(|path| self.records.journal_of(path));
        let kept = journal.filter(|_| has_scratch).and_then(|folder| fs::read_dir(folder).ok());
        let mut held: u64 =
            kept.into_iter().flatten().flatten().map(|file| taken(&file.path())).sum();
        let (mut written, mut peak) = (Size::default(), Size::default());
        for step in steps {
            let files =
                Vec::from_iter(step.files.iter().filter(|(path, _)| is_here(folder_of(path))));
            written = written + files.iter().map(|(_, size)| *size).sum();
            let drafts = files.iter().filter_map(|(path, _)| Draft::place(&self.disk, path));
            held += drafts.map(|draft| taken(&draft)).sum::<u64>();
            let now = written + if has_scratch { step.scratch } else { Size::default() };
            peak.likely = peak.likely.max(now.likely.saturating_sub(held));
            peak.sure = peak.sure.max(now.sure.saturating_sub(held));
            // A file that is replaced goes only once its step is done.
            held += files.iter().map(|(path, _)| taken(path)).sum::<u64>();
        }
        peak
    }
}

/// A file system.
struct Volume {
    id: u64,
    free: u64,
}

impl Volume {
    /// The one that a folder is on, or will be.
    fn of(folder: &Path) -> Option<Self> {
        let folder = resolved(folder);
        let (known, found) =
            folder.ancestors().find_map(|path| Some((path, fs::metadata(path).ok()?)))?;
        Some(Self { id: found.dev(), free: free_bytes(&rustix::fs::statvfs(known).ok()?) })
    }
}

/// The room that a file takes, which its holes do not.
fn taken(path: &Path) -> u64 {
    fs::symlink_metadata(path).map_or(0, |found| 512 * found.blocks())
}
