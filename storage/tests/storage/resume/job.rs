//! Work under a journal, stopped at any report of its progress and run again.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use spmill_matrix::Bytes;
use spmill_storage::{
    Disk, Error, Progress, Result, Site, Unit,
    checkpoint::{Journal, Shelf},
};

/// A budget in MiB, and a number of threads.
pub type Means = (u64, usize);

/// The checkpoints in a whole run.
const ROUNDS: u64 = 24;

/// An empty checkpoint. A journal that finds one takes the next on demand, and not by the clock.
static FIRST: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let journal = open(folder.path());
    journal.begin().unwrap();
    while journal.shelf().rounds() == 0 {
        thread::sleep(Duration::from_millis(10));
    }
    fs::read(folder.path().join("checkpoint")).unwrap()
});

fn open(folder: &Path) -> Journal {
    Journal::open(&Disk::new(None), folder.into(), "job", false).unwrap().0
}

/// Some work, and what it gives if it keeps nothing and is not stopped.
pub struct Job<W> {
    work: W,
    folder: tempfile::TempDir,
    clean: Vec<u8>,
    /// The reports of a whole run.
    pub calls: u64,
}

/// Counts reports, takes a checkpoint `every` so many, and cancels at the one numbered `stop`.
struct Watcher {
    shelf: Shelf,
    calls: AtomicU64,
    checking: AtomicU64,
    every: u64,
    stop: u64,
}

impl Progress for Watcher {
    fn begin(&self, phase: &str, total: u64, _: Unit) {
        self.checking.store(if phase.starts_with("checking") { total } else { 0 }, Relaxed);
    }

    fn advance(&self, done: u64) -> Result<()> {
        if self.checking.load(Relaxed) >= done.max(1) {
            self.checking.fetch_sub(done, Relaxed);
            return Ok(());
        }
        match self.calls.fetch_add(1, Relaxed) {
            call if call >= self.stop => Err(Error::Cancelled),
            call if call.is_multiple_of(self.every) => self.shelf.checkpoint(),
            _ => Ok(()),
        }
    }

    fn note(&self, _: &str) {}
}

impl<W: Fn(Site<'_>) -> Result<Vec<u8>>> Job<W> {
    pub fn new(means: Means, work: W) -> Self {
        let mut job = Self { work, folder: tempfile::tempdir().unwrap(), clean: vec![], calls: 0 };
        let (clean, calls) = job.attempt(Shelf::NONE, means, u64::MAX);
        (job.clean, job.calls) = (clean.unwrap_or_else(|error| error.to_string().into()), calls);
        job.reset();
        job
    }

    /// Forgets all that it has kept.
    pub fn reset(&self) {
        self.files().into_iter().for_each(|path| fs::remove_file(path).unwrap());
        fs::write(self.folder.path().join("checkpoint"), &*FIRST).unwrap();
    }

    /// Runs it for up to `stop` reports. If it ends, as it would have at first, gives their number.
    #[track_caller]
    pub fn run(&self, means: Means, stop: u64) -> Option<u64> {
        let journal = open(self.folder.path());
        let (result, calls) = match self.attempt(journal.shelf(), means, stop) {
            (Err(Error::Cancelled), _) => return None,
            (result, calls) => (result.unwrap_or_else(|error| error.to_string().into()), calls),
        };
        assert!(
            result == self.clean,
            "{}",
            String::from_utf8_lossy(&result[..result.len().min(200)])
        );
        Some(calls)
    }

    /// Stops it again and again, under each of `means` in turn, and counts the runs that it takes.
    #[track_caller]
    pub fn runs(&self, means: &[Means], percent: u64) -> usize {
        self.reset();
        let mut means = means.iter().cycle().take(20);
        let ends = |&means: &Means| self.run(means, self.calls * percent / 100).is_some();
        1 + means.position(ends).expect("it ends")
    }

    /// Flips a bit of one of its files, or cuts one, or deletes one.
    pub fn damage(&self, next: &mut impl FnMut() -> u64) {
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

    fn attempt(&self, shelf: Shelf, (mib, threads): Means, stop: u64) -> (Result<Vec<u8>>, u64) {
        let every = (self.calls / ROUNDS).max(1);
        let watcher = Watcher { shelf, calls: 0.into(), checking: 0.into(), every, stop };
        let (disk, scratch, memory) = (&Disk::new(None), self.folder.path(), Bytes::mib(mib));
        let site =
            Site { disk, scratch, shelf: &watcher.shelf, memory, threads, progress: &watcher };
        ((self.work)(site), watcher.calls.into_inner())
    }
}
