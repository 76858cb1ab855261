//! Work under a journal, stopped at any report of its progress and run again.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
    thread,
    time::Duration,
};

use spmill_matrix::Bytes;
use spmill_storage::{
    Disk, Error, IoContext, Progress, Result, Unit,
    checkpoint::{CheckpointScope, Journal},
};

use crate::rig::random;

/// A budget in MiB, and a number of threads.
pub type Means = (u64, usize);

/// The checkpoints in a whole run.
const ROUNDS: u64 = 24;

/// An empty checkpoint. A journal that finds one takes the next on demand.
static FIRST: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(folder.path()).with_wait(Duration::from_millis(1));
    journal.begin().unwrap();
    while journal.checkpoint().rounds() == 0 {
        thread::sleep(Duration::from_millis(10));
    }
    fs::read(folder.path().join("checkpoint")).unwrap()
});

fn open(folder: &Path) -> Journal {
    Journal::open(&Disk::new(None), folder.into(), "job", false).unwrap().0
}

/// A count of reports of progress, without those of taking up a checkpoint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reports {
    pub all: u64,
    /// Those of work that is done, as against mere looks at whether to go on.
    pub work: u64,
}

impl Reports {
    pub const ENDLESS: Self = Self { all: u64::MAX, work: u64::MAX };
}

/// Counts reports, takes a checkpoint `every` so many, and cancels at either count of `stop`.
struct Watcher {
    checkpoint: CheckpointScope,
    /// The reports so far, and the units left of a phase that takes up the checkpoint.
    seen: Mutex<(Reports, u64)>,
    every: u64,
    stop: Reports,
}

impl Progress for Watcher {
    fn begin(&self, phase: &str, total: u64, _: Unit) {
        self.seen.lock().unwrap().1 = if phase.contains("checkpoint") { total } else { 0 };
    }

    fn advance(&self, done: u64) -> Result<()> {
        let (reports, left) = &mut *self.seen.lock().unwrap();
        let is_work = done > *left;
        *left = left.saturating_sub(done);
        (reports.all, reports.work) =
            (reports.all + u64::from(is_work || done == 0), reports.work + u64::from(is_work));
        if reports.all > self.stop.all || reports.work > self.stop.work {
            return Err(Error::Cancelled);
        }
        if is_work && reports.work.is_multiple_of(self.every) {
            self.checkpoint.commit()
        } else {
            Ok(())
        }
    }

    fn note(&self, _: &str) {}
}

/// Some work, and what it gives if it keeps nothing and is not stopped.
pub struct Job<W> {
    work: W,
    folder: tempfile::TempDir,
    pub clean: Vec<u8>,
    pub whole: Reports,
}

impl<W: Fn(IoContext<'_>) -> Result<Vec<u8>>> Job<W> {
    pub fn new(means: Means, work: W) -> Self {
        let (folder, whole) = (tempfile::tempdir().unwrap(), Reports::default());
        let job = Self { work, folder, clean: Vec::new(), whole };
        let (clean, whole) = job.attempt(CheckpointScope::NONE, means, Reports::ENDLESS).unwrap();
        job.reset();
        Self { clean, whole, ..job }
    }

    /// Forgets all that it has kept.
    pub fn reset(&self) {
        self.files().into_iter().for_each(|path| fs::remove_file(path).unwrap());
        fs::write(self.folder.path().join("checkpoint"), &*FIRST).unwrap();
    }

    /// Runs it up to `stop`. If it ends, which must be as it did at first, says what that took.
    #[track_caller]
    pub fn run(&self, means: Means, stop: Reports) -> Option<Reports> {
        // Only the watcher takes checkpoints, so that the clock has no say in what is kept.
        let journal = open(self.folder.path()).with_wait(Duration::MAX);
        let (result, reports) = self.attempt(journal.checkpoint(), means, stop)?;
        let start = String::from_utf8_lossy(&result[..result.len().min(200)]);
        assert!(result == self.clean, "{start}");
        Some(reports)
    }

    /// Runs it for this share of the work of a whole run, and says whether it ends.
    #[track_caller]
    pub fn run_for(&self, means: Means, percent: u64) -> bool {
        self.run(means, Reports { work: self.whole.work * percent / 100, ..Reports::ENDLESS })
            .is_some()
    }

    /// Stopped again and again, under each of `means` in turn, it ends after a handful of runs.
    #[track_caller]
    pub fn assert_resumes(&self, means: &[Means]) {
        let stops = (0..8).position(|run| self.run_for(means[run % means.len()], 35));
        assert!(matches!(stops, Some(1..)), "it ended after {stops:?} stops");
        self.assert_survives_damage(means);
    }

    /// The same with stops so frequent that they fall inside passes that report no work.
    #[track_caller]
    pub fn assert_creeps(&self, means: Means) {
        let stop = Reports { all: self.whole.all / 8, ..Reports::ENDLESS };
        assert!((0..20).any(|_| self.run(means, stop).is_some()));
    }

    #[track_caller]
    fn assert_survives_damage(&self, means: &[Means]) {
        let (Reports { all, .. }, mut next) = (self.whole, random(self.clean.len() as u64));
        self.reset();
        for &means in means {
            self.run(means, Reports { all: all / 4 + next() % (all / 2), ..Reports::ENDLESS });
            self.damage(&mut next);
        }
        self.run(means[0], Reports::ENDLESS);
    }

    /// Flips a bit of one of its files, or cuts one, or deletes one.
    fn damage(&self, next: &mut impl FnMut() -> u64) {
        let mut files = self.files();
        files.sort_by_key(|path| fs::metadata(path).unwrap().len());
        let Some(path) = files.get(next() as usize % files.len().max(1)) else { return };
        let mut bytes = fs::read(path).unwrap();
        match (next() % 3, next() as usize % bytes.len().max(1)) {
            (0, at) if at < bytes.len() => bytes[at] ^= 1,
            (1, at) => bytes.truncate(at),
            _ => return fs::remove_file(path).unwrap(),
        }
        fs::write(path, bytes).unwrap();
    }

    fn files(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| !path.ends_with("checkpoint") && !path.ends_with("lock")).collect()
    }

    /// Gives nothing if it is stopped. An error's message stands for its result.
    fn attempt(
        &self,
        checkpoint: CheckpointScope,
        (mib, threads): Means,
        stop: Reports,
    ) -> Option<(Vec<u8>, Reports)> {
        let every = (self.whole.work / ROUNDS).max(1);
        let watcher = Watcher { checkpoint, seen: Mutex::default(), every, stop };
        let (disk, scratch, memory) = (&Disk::new(None), self.folder.path(), Bytes::mib(mib));
        let io = IoContext {
            disk,
            scratch,
            checkpoint: &watcher.checkpoint,
            memory,
            threads,
            progress: &watcher,
        };
        let result = match (self.work)(io) {
            Err(Error::Cancelled) => return None,
            result => result.unwrap_or_else(|error| error.to_string().into()),
        };
        Some((result, watcher.seen.into_inner().unwrap().0))
    }
}
