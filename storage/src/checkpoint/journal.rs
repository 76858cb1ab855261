//! A job's journal: the folder of its checkpointed files, and the thread that commits their
//! manifest.

use std::{
    env, fs, io, mem,
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use spmill_matrix::lock;

use super::{
    manifest::{FileLocation, Manifest},
    shared::SharedCheckpoints,
};
use crate::io::{Disk, Draft, Error, Result, WriteObserver, file_lock};

const MANIFEST_NAME: &str = "checkpoint";
const LOCK: &str = "lock";

/// The interval between checkpoints is the elapsed time divided by `INTERVAL_DIVISOR`, but at least
/// `MIN_INTERVAL`.
const MIN_INTERVAL: Duration = Duration::from_millis(250);
const INTERVAL_DIVISOR: u32 = 100;

/// The interval between syncs of the data. The system writes back data of this age anyway, so a
/// sync costs little.
const SYNC_INTERVAL: Duration = Duration::from_secs(30);

/// What an earlier run left in a journal's folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// No checkpoint, or one that this run was told to ignore.
    Nothing,
    /// A checkpoint of this job.
    Ours,
    /// A checkpoint of another job, with that job's text.
    Other(String),
    /// A checkpoint that cannot be read, with the reason.
    Unreadable(String),
}

/// The owner of a job's checkpoints. Dropping it commits a last checkpoint, if the job has run long
/// enough to have had one.
#[derive(Debug)]
pub struct Journal(pub(super) Arc<JournalInner>);

#[derive(Debug)]
pub(super) struct JournalInner {
    pub disk: Arc<Disk>,
    pub folder: PathBuf,
    state: Mutex<JournalState>,
    ended: Condvar,
    /// The bytes of the last manifest that was committed. A thread holds this lock while it commits
    /// the next.
    written: Mutex<Vec<u8>>,
    /// The interval between checkpoints, if the user has fixed it. With an interval of zero, a
    /// synced checkpoint follows every write.
    pub wait: Option<Duration>,
}

#[derive(Debug, Default)]
pub(super) struct JournalState {
    pub manifest: Manifest,
    /// The scopes that shards have shared, if this run is a shard.
    pub shared: Option<SharedCheckpoints>,
    /// The number of checkpoints so far, including one that was resumed from.
    pub rounds: u64,
    lock: Option<fs::File>,
    thread: Option<JoinHandle<()>>,
    ended: bool,
    /// Whether the folder holds another job's checkpoint.
    holds_other_job: bool,
}

impl Journal {
    /// Opens the journal in `folder` for the job with this text. The journal resumes from a
    /// checkpoint of the same job, unless it starts `afresh`. No file is made or deleted until the
    /// journal is used.
    pub fn open(
        disk: &Arc<Disk>,
        folder: PathBuf,
        job: &str,
        afresh: bool,
    ) -> Result<(Self, Found)> {
        let manifest = Manifest { subject: job.into(), ..Manifest::default() };
        let mut state = JournalState { manifest, ..JournalState::default() };
        state.lock = match folder.is_dir().then(|| file_lock::lock(&folder.join(LOCK))) {
            // A run that has just ended has deleted the folder.
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => None,
            outcome => outcome.map(|outcome| require_lock(&folder, outcome)).transpose()?,
        };
        let found = match fs::read(folder.join(MANIFEST_NAME)).map(|bytes| Manifest::read(&bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Found::Nothing,
            Err(error) => return Err(Error::io("read", &folder.join(MANIFEST_NAME))(error)),
            Ok(Err(problem)) => Found::Unreadable(problem),
            Ok(Ok(manifest)) if manifest.subject != job => Found::Other(manifest.subject),
            Ok(Ok(_)) if afresh => Found::Nothing,
            Ok(Ok(manifest)) => {
                (state.manifest, state.rounds) = (manifest, 1);
                Found::Ours
            }
        };
        state.holds_other_job = matches!(found, Found::Other(_));
        let inner = JournalInner {
            disk: disk.clone(),
            folder,
            state: Mutex::new(state),
            ended: Condvar::new(),
            written: Mutex::default(),
            wait: interval_from_environment(),
        };
        Ok((Self(Arc::new(inner)), found))
    }

    /// Fixes the time between checkpoints, as `SPMILL_CHECKPOINT_SECONDS` does.
    ///
    /// # Panics
    /// If the journal has been used.
    #[doc(hidden)]
    pub fn with_wait(mut self, wait: Duration) -> Self {
        Arc::get_mut(&mut self.0).expect("the journal is not in use yet").wait = Some(wait);
        self
    }

    /// Makes this the journal of a shard, which [shares](super::CheckpointScope::share) scopes with other
    /// shards through `folder`.
    pub fn join(&self, folder: PathBuf) {
        self.0.state().shared = Some(SharedCheckpoints::read(folder));
    }

    /// Locks the folder, deletes the files that this run cannot use, and starts the checkpoint
    /// thread.
    pub fn begin(&self) -> Result<()> {
        self.0.ensure_begun().map(drop)
    }

    /// Deletes the journal in `folder`, whichever job it belongs to, unless a run has it locked.
    pub fn discard(folder: PathBuf) {
        if let Ok((journal, _)) = Self::open(&Disk::new(None), folder, "", true) {
            journal.0.remove();
        }
    }

    /// Deletes all the job's checkpoints, because the job is done or can never be.
    pub fn remove(self) {
        if self.0.end() || !self.0.state().holds_other_job {
            self.0.remove();
        }
    }
}

impl Drop for Journal {
    /// Commits the writes since the last checkpoint, without waiting for them to reach the disk.
    fn drop(&mut self) {
        let began = self.0.end();
        if began && self.0.state().rounds > 0 {
            self.0.commit(false).ok();
        } else if began {
            self.0.remove();
        }
    }
}

impl JournalInner {
    pub fn state(&self) -> MutexGuard<'_, JournalState> {
        lock(&self.state)
    }

    /// Does what [`Journal::begin`] describes, unless that has been done, and returns the locked
    /// state.
    pub fn ensure_begun(self: &Arc<Self>) -> Result<MutexGuard<'_, JournalState>> {
        let mut state = self.state();
        if state.thread.is_none() && !state.ended {
            if state.lock.is_none() {
                let outcome = file_lock::lock_in_folder(&self.folder.join(LOCK));
                state.lock = Some(require_lock(&self.folder, outcome)?);
            }
            self.delete_unlisted(&state);
            let journal = self.clone();
            let thread = thread::Builder::new().name("spmill-keep".into());
            let started = thread.spawn(move || journal.commit_periodically());
            state.thread = Some(started.map_err(Error::io("start a thread for", &self.folder))?);
        }
        Ok(state)
    }

    /// Deletes any other job's checkpoint, and the files that a killed run made but never listed.
    fn delete_unlisted(&self, state: &JournalState) {
        let is_listed = |location: &FileLocation| {
            state.manifest.items.values().any(|item| item.location.as_ref() == Some(location))
        };
        if state.rounds == 0 {
            let other = fs::read(self.folder.join(MANIFEST_NAME))
                .ok()
                .and_then(|bytes| Manifest::read(&bytes).ok());
            let locations = other.into_iter().flat_map(|other| other.items.into_values());
            locations
                .filter_map(|item| item.location)
                .for_each(|location| location.delete(&self.folder, None));
        }
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_own_manifest = name == MANIFEST_NAME && state.rounds > 0;
            if name != LOCK && !is_own_manifest && !is_listed(&FileLocation::InJournal(name)) {
                fs::remove_file(entry.path()).ok();
            }
        }
    }

    /// The body of the checkpoint thread, which runs until the journal ends.
    fn commit_periodically(&self) {
        let (began, mut synced) = (Instant::now(), Instant::now());
        loop {
            let wait = match self.wait {
                Some(Duration::ZERO) => return,
                Some(wait) => wait,
                None => (began.elapsed() / INTERVAL_DIVISOR).clamp(MIN_INTERVAL, SYNC_INTERVAL),
            };
            let waited = self.ended.wait_timeout_while(self.state(), wait, |state| !state.ended);
            if waited.is_ok_and(|(state, _)| state.ended) {
                return;
            }
            let syncs = synced.elapsed() >= SYNC_INTERVAL;
            // A failed checkpoint does not stop the job. A file that could not be synced fails
            // where it is next used.
            self.commit(syncs).unwrap_or_else(|error| tracing::warn!("no checkpoint: {error}"));
            if syncs {
                synced = Instant::now();
            }
        }
    }

    /// Commits a checkpoint. If it `syncs`, the data files reach the disk first. The manifest is
    /// then written, synced and renamed, and only after that are the files that it no longer lists
    /// deleted.
    pub fn commit(&self, syncs: bool) -> Result<()> {
        let mut written = lock(&self.written);
        let mut state = self.state();
        let (bytes, files) = state.manifest.snapshot(syncs);
        let to_delete = state.manifest.to_delete.len();
        drop(state);
        for file in files {
            if !file.sync_while(|| !self.state().ended)? {
                return Ok(());
            }
        }
        if bytes != *written {
            Draft::begin(&Disk::new(None), &self.folder.join(MANIFEST_NAME))?
                .publish_bytes(&bytes)?;
            *written = bytes;
        }
        let mut state = self.state();
        state.rounds += 1;
        let to_delete: Vec<_> = state.manifest.to_delete.drain(..to_delete).collect();
        drop(state);
        to_delete.iter().for_each(|location| location.delete(&self.folder, None));
        Ok(())
    }

    pub fn is_eager(&self) -> bool {
        self.wait == Some(Duration::ZERO)
    }

    /// Stops the checkpoint thread, and returns whether it had been started.
    fn end(&self) -> bool {
        let mut state = self.state();
        state.ended = true;
        let thread = state.thread.take();
        drop(state);
        self.ended.notify_all();
        thread.map(JoinHandle::join).is_some()
    }

    /// Deletes the journal. Drafts are deleted before the manifest that lists them, and the lock
    /// file last.
    fn remove(&self) {
        let mut state = self.state();
        let Some(_lock) = state.lock.take() else { return };
        for item in mem::take(&mut state.manifest.items).into_values() {
            item.location
                .iter()
                .for_each(|location| location.delete(&self.folder, item.file.as_ref()));
        }
        state.rounds = 0;
        self.delete_unlisted(&state);
        fs::remove_file(self.folder.join(LOCK)).and_then(|()| fs::remove_dir(&self.folder)).ok();
    }
}

/// The interval between checkpoints that the user has asked for, if any.
fn interval_from_environment() -> Option<Duration> {
    let seconds = env::var("SPMILL_CHECKPOINT_SECONDS").ok()?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}

/// Turns an attempt to lock a journal's `folder` into the lock, or the reason why there is none.
fn require_lock(folder: &Path, outcome: io::Result<Option<fs::File>>) -> Result<fs::File> {
    let action = if folder.is_dir() { "lock" } else { "make" };
    let held = outcome.map_err(Error::io(action, folder))?;
    held.ok_or_else(|| Error::Busy { path: folder.into() })
}

impl WriteObserver for JournalInner {
    fn after_write(&self) -> Result<()> {
        if self.is_eager() { self.commit(true) } else { Ok(()) }
    }
}
