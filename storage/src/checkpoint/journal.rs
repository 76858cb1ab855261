//! A job's folder of kept files, and the thread that writes its checkpoints.

use std::{
    env, fs, io, mem,
    path::{Path, PathBuf},
    sync::{Arc, Condvar, Mutex, MutexGuard, Weak},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use spmill_matrix::lock;

use super::{
    CheckpointScope,
    depot::Depot,
    record::{Place, Record},
};
use crate::{Disk, Draft, Error, Result, publish};

const RECORD: &str = "checkpoint";
const LOCK: &str = "lock";

/// The time between checkpoints is this share of the time so far, but no less than the first wait.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const WAIT_SHARE: u32 = 100;

/// Data is synced this often. The system writes back what is this old anyway, so that costs little.
const SYNC_WAIT: Duration = Duration::from_secs(30);

/// What an earlier run left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// Nothing.
    Nothing,
    /// A checkpoint of this job.
    Ours,
    /// That of another job, which has this text.
    Other(String),
    /// One that cannot be read, and why.
    Unreadable(String),
}

/// Keeps a job's work. Dropping it leaves a checkpoint, if the job has run long enough to have one.
#[derive(Debug)]
pub struct Journal(Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub disk: Arc<Disk>,
    pub folder: PathBuf,
    state: Mutex<State>,
    ended: Condvar,
    /// The last checkpoint that was written. Holding it is the turn to write the next.
    written: Mutex<Vec<u8>>,
    /// A fixed time between checkpoints. With none at all, every write is followed by a synced one.
    pub wait: Option<Duration>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub record: Record,
    /// What other shards have shared, if this is one.
    pub depot: Option<Depot>,
    /// The checkpoints so far, counting one that was resumed.
    pub rounds: u64,
    lock: Option<fs::File>,
    thread: Option<JoinHandle<()>>,
    ended: bool,
    /// Whether the folder holds another job's checkpoint.
    foreign: bool,
}

impl Journal {
    /// The journal in `folder` of the job with this text. It goes on from a checkpoint of the same
    /// job, unless it starts `afresh`. It makes and deletes nothing until it is used.
    pub fn open(
        disk: &Arc<Disk>,
        folder: PathBuf,
        job: &str,
        afresh: bool,
    ) -> Result<(Self, Found)> {
        let record = Record { subject: job.into(), ..Record::default() };
        let mut state = State { record, ..State::default() };
        state.lock = folder.is_dir().then(|| hold(&folder)).transpose()?;
        let found = match fs::read(folder.join(RECORD)).map(|bytes| Record::read(&bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Found::Nothing,
            Err(error) => return Err(Error::io("read", &folder.join(RECORD))(error)),
            Ok(Err(problem)) => Found::Unreadable(problem),
            Ok(Ok(record)) if record.subject != job => Found::Other(record.subject),
            Ok(Ok(_)) if afresh => Found::Nothing,
            Ok(Ok(record)) => {
                (state.record, state.rounds) = (record, 1);
                Found::Ours
            }
        };
        state.foreign = matches!(found, Found::Other(_));
        let wait = env::var("SPMILL_CHECKPOINT_SECONDS").ok();
        let wait = wait.and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
        let (disk, state, (ended, written)) = (disk.clone(), state.into(), Default::default());
        Ok((Self(Arc::new(Shared { disk, folder, state, ended, written, wait })), found))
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

    /// Lets it find what other journals have [shared](CheckpointScope::share) in `folder`, and share there too.
    pub fn join(&self, folder: PathBuf) {
        self.0.state().depot = Some(Depot::read(folder));
    }

    /// The shelf that holds all others.
    pub fn checkpoint(&self) -> CheckpointScope {
        CheckpointScope::of(&self.0)
    }

    /// Takes the folder, clears it of what this run has no use for, and starts to write checkpoints.
    pub fn begin(&self) -> Result<()> {
        self.0.begun().map(drop)
    }

    /// Deletes the journal in `folder`, whatever its job, unless a run has it.
    pub fn discard(folder: PathBuf) {
        if let Ok((journal, _)) = Self::open(&Disk::new(None), folder, "", true) {
            journal.0.remove();
        }
    }

    /// Deletes all that the job kept: it is done, or can never be.
    pub fn remove(self) {
        if self.0.end() || !self.0.state().foreign {
            self.0.remove();
        }
    }
}

impl Drop for Journal {
    /// What was written since the last checkpoint is listed too, but not waited for.
    fn drop(&mut self) {
        let began = self.0.end();
        if began && self.0.state().rounds > 0 {
            self.0.checkpoint(false).ok();
        } else if began {
            self.0.remove();
        }
    }
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The state, once the folder is this run's.
    pub fn begun(self: &Arc<Self>) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        if state.thread.is_none() && !state.ended {
            if state.lock.is_none() {
                fs::create_dir_all(&self.folder).map_err(Error::io("make", &self.folder))?;
                state.lock = Some(hold(&self.folder)?);
            }
            self.sweep(&state);
            let (shared, thread) =
                (self.clone(), thread::Builder::new().name("spmill-keep".into()));
            let started = thread.spawn(move || shared.keep_time());
            state.thread = Some(started.map_err(Error::io("start a thread for", &self.folder))?);
        }
        Ok(state)
    }

    /// Deletes any other job's checkpoint, and the files that a kill left unlisted.
    fn sweep(&self, state: &State) {
        let is_listed = |place: &Place| {
            state.record.items.values().any(|item| item.place.as_ref() == Some(place))
        };
        if state.rounds == 0 {
            let other =
                fs::read(self.folder.join(RECORD)).ok().and_then(|bytes| Record::read(&bytes).ok());
            let places = other.into_iter().flat_map(|other| other.items.into_values());
            places.filter_map(|item| item.place).for_each(|place| place.delete(&self.folder, None));
        }
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name != LOCK
                && (name != RECORD || state.rounds == 0)
                && !is_listed(&Place::Own(name))
            {
                fs::remove_file(entry.path()).ok();
            }
        }
    }

    fn keep_time(&self) {
        let (began, mut synced) = (Instant::now(), Instant::now());
        loop {
            let wait = match self.wait {
                Some(Duration::ZERO) => return,
                Some(wait) => wait,
                None => (began.elapsed() / WAIT_SHARE).clamp(FIRST_WAIT, SYNC_WAIT),
            };
            let waited = self.ended.wait_timeout_while(self.state(), wait, |state| !state.ended);
            if waited.is_ok_and(|(state, _)| state.ended) {
                return;
            }
            let syncs = synced.elapsed() >= SYNC_WAIT;
            // The work goes on without it. A file that could not be synced fails where it is next used.
            self.checkpoint(syncs).unwrap_or_else(|error| tracing::warn!("no checkpoint: {error}"));
            if syncs {
                synced = Instant::now();
            }
        }
    }

    /// The order is: data, its sync, the record, its sync, its name, and last what it replaces.
    pub fn checkpoint(&self, syncs: bool) -> Result<()> {
        let mut written = lock(&self.written);
        let mut state = self.state();
        let (bytes, files) = state.record.checkpoint(syncs);
        let doomed = state.record.doomed.len();
        drop(state);
        for file in files {
            if !file.sync_while(|| !self.state().ended)? {
                return Ok(());
            }
        }
        if bytes != *written {
            Draft::begin(&Disk::new(None), &self.folder.join(RECORD))?.publish_bytes(&bytes)?;
            *written = bytes;
        }
        let mut state = self.state();
        state.rounds += 1;
        let doomed: Vec<_> = state.record.doomed.drain(..doomed).collect();
        drop(state);
        doomed.iter().for_each(|place| place.delete(&self.folder, None));
        Ok(())
    }

    pub fn is_eager(&self) -> bool {
        self.wait == Some(Duration::ZERO)
    }

    /// Stops the thread, and says whether there was one.
    fn end(&self) -> bool {
        let mut state = self.state();
        state.ended = true;
        let thread = state.thread.take();
        drop(state);
        self.ended.notify_all();
        thread.map(JoinHandle::join).is_some()
    }

    /// The drafts go before the record that lists them, and the lock goes last.
    fn remove(&self) {
        let mut state = self.state();
        let Some(_lock) = state.lock.take() else { return };
        for item in mem::take(&mut state.record.items).into_values() {
            item.place.iter().for_each(|place| place.delete(&self.folder, item.file.as_ref()));
        }
        state.rounds = 0;
        self.sweep(&state);
        fs::remove_file(self.folder.join(LOCK)).and_then(|()| fs::remove_dir(&self.folder)).ok();
    }
}

fn hold(folder: &Path) -> Result<fs::File> {
    let held = publish::lock(&folder.join(LOCK)).map_err(Error::io("lock", folder))?;
    held.ok_or_else(|| Error::Busy { path: folder.into() })
}

/// How a kept file tells its journal of a write.
#[derive(Debug, Default)]
pub struct Watch(pub(super) Weak<Shared>);

impl Watch {
    pub fn wrote(&self) -> Result<()> {
        let journal = self.0.upgrade().filter(|journal| journal.is_eager());
        journal.map_or(Ok(()), |journal| journal.checkpoint(true))
    }
}
