//! Takes a file as far as a job would: opens it, imports or decodes it, and reads the result.

use std::{
    env,
    io::Write,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use spmill_matrix::{Block, Codec};
use spmill_storage::{
    Disk, Error, IoContext, Progress, Result, Unit,
    checkpoint::CheckpointScope,
    dense::Dense,
    input::{self, Keys, Opened},
};

/// A few bytes can rightly ask for billions of empty rows, so work is cancelled once it has
/// reported this often, or written this much. Work that never reports is a hang.
const MOST_REPORTS: u32 = 64;
const MOST_WRITTEN: u64 = 1 << 20;

/// The most rows and columns of a dense result that are read back.
const CORNER: u64 = 32;

/// The surroundings of one input.
pub struct Rig {
    disk: Arc<Disk>,
    scratch: PathBuf,
    reports: AtomicU32,
}

impl Rig {
    /// Works in the system's temporary folder.
    #[expect(clippy::new_without_default, reason = "nothing is generic over it")]
    pub fn new() -> Self {
        Self { disk: Disk::new(None), scratch: env::temp_dir(), reports: 0.into() }
    }

    /// One thread, in the least memory.
    pub fn io(&self) -> IoContext<'_> {
        let Self { disk, scratch, .. } = self;
        IoContext {
            checkpoint: const { &CheckpointScope::NONE },
            disk,
            scratch,
            memory: IoContext::FLOOR,
            threads: 1,
            progress: self,
        }
    }

    /// Opens `bytes` as a file whose name ends in `suffix`.
    pub fn open(&self, suffix: &str, bytes: &[u8], keys: &Keys) -> Result<Opened> {
        let mut file = tempfile::NamedTempFile::with_suffix(suffix).unwrap();
        file.write_all(bytes).unwrap();
        input::open(file.path(), keys, &self.disk)
    }

    /// Opens them, and reads them to the end. What is made of them must be sound.
    pub fn read(&self, suffix: &str, bytes: &[u8], keys: &Keys) -> Result<()> {
        let io = self.io();
        match self.open(suffix, bytes, keys)? {
            Opened::Store(store) => store.verify(self)?,
            Opened::Listed(listed) => {
                listed.estimate();
                let store = listed.import(None, io.scratch_file()?, Codec::Raw, None, io)?;
                let verdict = store.verify(self);
                assert!(matches!(verdict, Ok(()) | Err(Error::Cancelled)), "{verdict:?}");
            }
            Opened::Dense(matrix, _) => read_last_corner(&matrix),
            Opened::Encoded(decoder) => {
                let (sketch, matrix) = (decoder.sketch(), decoder.decode(io)?.matrix);
                assert!(!sketch.exact || sketch.shape == *matrix.shape(), "{sketch:?}");
                read_last_corner(&matrix);
            }
        }
        Ok(())
    }
}

impl Progress for Rig {
    fn begin(&self, _: &str, _: u64, _: Unit) {}

    fn advance(&self, _: u64) -> Result<()> {
        let spent = self.reports.fetch_add(1, Relaxed) >= MOST_REPORTS
            || self.disk.bytes_written() > MOST_WRITTEN;
        if spent { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn note(&self, _: &str) {}
}

/// Panics unless `outcome` is a success, a cancellation or a complaint about the file. Nothing in
/// so small a file may make the system refuse.
pub fn allowed<T>(outcome: Result<T>) -> Option<T> {
    match outcome {
        Err(error @ (Error::Io { .. } | Error::Memory { .. })) => panic!("{error}"),
        outcome => outcome.ok(),
    }
}

/// If any values are missing, the last ones are.
fn read_last_corner(matrix: &Dense<'_>) {
    let ends = [matrix.shape().rows(), matrix.shape().columns()];
    let shape = ends.map(|end| end.min(CORNER) as usize);
    let mut bytes = vec![0; shape[0] * shape[1] * matrix.dtype().size()];
    let mut corner = Block::packed(&mut bytes[..], matrix.dtype(), shape);
    matrix.read(ends.map(|end| end.saturating_sub(CORNER)), &mut corner).unwrap();
}
