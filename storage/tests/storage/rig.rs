//! What the tests share: a folder to work in, seeded randomness, and a plain view of a store.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use flate2::{Compression, write::GzEncoder};
use proptest::test_runner::{Config, RngSeed};
use spmill_matrix::{Bytes, Codec, Dtype, Reading, mix};
use spmill_storage::{
    Disk, Draft, Error, File, IoContext, Listed, Progress, Result, Store, StoreWriter, Unit,
    checkpoint::CheckpointScope,
    export,
    input::{Keys, Opened},
};

/// A row, a column and a weight.
pub type Triple = (u32, u32, f64);

/// A folder, a disk, and a record of what was reported.
pub struct Rig {
    pub disk: Arc<Disk>,
    folder: tempfile::TempDir,
    pub notes: Mutex<Vec<String>>,
    pub cancelled: bool,
}

impl Rig {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { disk: Disk::new(None), folder, notes: Mutex::default(), cancelled: false }
    }

    pub fn io(&self, memory: Bytes, threads: usize) -> IoContext<'_> {
        IoContext {
            disk: &self.disk,
            scratch: self.folder.path(),
            checkpoint: const { &CheckpointScope::NONE },
            memory,
            threads,
            progress: self,
        }
    }

    pub fn scratch(&self) -> File {
        self.disk.scratch(self.folder.path()).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> File {
        let path = self.path(name);
        fs::remove_file(&path).ok();
        fs::write(&path, bytes).unwrap();
        self.disk.open(&path).unwrap()
    }

    pub fn import(&self, file: &File, reading: Reading) -> Result<Store> {
        self.imported(Opened::of(file.clone(), None, &Keys { reading, ..Keys::default() })?)
    }

    /// Imports in the least memory.
    pub fn imported(&self, opened: Opened) -> Result<Store> {
        match opened {
            Opened::Store(store) => Ok(store),
            Opened::Listed(listed) => {
                listed.import(None, self.scratch(), Codec::Raw, None, self.io(IoContext::FLOOR, 2))
            }
            _ => panic!("it is dense"),
        }
    }

    pub fn export(&self, store: &Store, name: &str, dtype: Option<Dtype>) -> Result<File> {
        let staged = Draft::begin(&self.disk, &self.path(name))?;
        export(store, staged.file(), dtype, self.io(IoContext::FLOOR, 2))?;
        Ok(staged.file().clone())
    }

    pub fn store(
        &self,
        shape: [u64; 2],
        dtype: Option<Dtype>,
        codec: Codec,
        entries: &[Triple],
    ) -> Store {
        let mut writer = StoreWriter::new(self.scratch(), shape, dtype, codec).unwrap();
        entries.iter().for_each(|&(row, column, weight)| writer.push(row, column, weight).unwrap());
        writer.finish().unwrap()
    }
}

impl Progress for Rig {
    fn begin(&self, _: &str, _: u64, _: Unit) {}

    fn advance(&self, _: u64) -> Result<()> {
        if self.cancelled { Err(Error::Cancelled) } else { Ok(()) }
    }

    fn note(&self, text: &str) {
        self.notes.lock().unwrap().push(text.into());
    }
}

/// Opens a file that has to be imported.
pub fn listed(file: &File, reading: Reading) -> Result<Listed> {
    let opened = Opened::of(file.clone(), None, &Keys { reading, ..Keys::default() })?;
    let Opened::Listed(listed) = opened else { panic!("it needs no import") };
    Ok(listed)
}

/// The same `cases` on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// An endless stream of random bits.
pub fn random(seed: u64) -> impl FnMut() -> u64 {
    let mut state = mix(seed);
    move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mix(state)
    }
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut out = GzEncoder::new(Vec::new(), Compression::fast());
    out.write_all(bytes.as_ref()).and_then(|()| out.finish()).unwrap()
}

pub fn bytes_of(file: &File) -> Vec<u8> {
    file.window(0..file.size()).unwrap().to_vec()
}

pub fn triples(store: &Store) -> Vec<Triple> {
    let (stats, mut reader) = (store.stats(), store.reader());
    let mut offsets = vec![0; stats.rows as usize + 1];
    let (mut columns, mut weights) = (vec![0; stats.nnz as usize], vec![0f64; stats.nnz as usize]);
    reader.offsets(0, &mut offsets).unwrap();
    reader.entries(0, &mut columns, bytemuck::cast_slice_mut(&mut weights), Dtype::F64).unwrap();
    let rows =
        (0..).zip(offsets.windows(2)).flat_map(|(row, ends)| (ends[0]..ends[1]).map(move |_| row));
    rows.zip(columns).zip(weights).map(|((row, column), weight)| (row, column, weight)).collect()
}

/// Asserts that `result` is an error whose message has all of `words`.
#[track_caller]
pub fn assert_says<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let message = spmill_matrix::FrontEnd::Program.spell(&result.unwrap_err().to_string());
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not all in: {message}");
}
