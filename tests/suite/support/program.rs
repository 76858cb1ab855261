//! Runs the built program in a folder of its own.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::Array;

/// A wait between checkpoints that no test lasts for, in seconds.
pub const NEVER: u64 = 1 << 30;

/// The folder of this test's own executable, in which cargo also leaves the stand-in driver.
fn deps() -> PathBuf {
    env::current_exe().unwrap().parent().unwrap().into()
}

fn built(variable: &str, default: PathBuf, file: &str) -> PathBuf {
    let folder = env::var_os(variable).map_or(default, PathBuf::from);
    assert!(
        folder.join(file).exists(),
        "{file} is not in {folder:?}; run `cargo test --workspace`"
    );
    folder
}

/// The folder of the stand-in driver. It gets an installed driver's name too, to come before a real one.
pub fn stand_in_folder() -> PathBuf {
    let folder = built("SPMILL_TEST_STAND_IN_DIR", deps(), "libcuda.so");
    std::os::unix::fs::symlink("libcuda.so", folder.join("libcuda.so.1")).ok();
    folder
}

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn array(&self, name: &str) -> Array {
        Array::from_npy(&self.read(name))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// The program, with arguments that hold no spaces. It does not see the stand-in driver, and takes
    /// no checkpoint by the clock, so what it leaves does not depend on how busy the machine is.
    pub fn spmill(&self, arguments: &str) -> Call {
        let folder = built("SPMILL_TEST_PROGRAM_DIR", deps().join(".."), "spmill");
        let mut command = Command::new(folder.join("spmill"));
        let libraries = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let cargos = |folder: &PathBuf| deps().starts_with(folder);
        let libraries =
            env::join_paths(env::split_paths(&libraries).filter(|f| !cargos(f))).unwrap();
        command
            .current_dir(&self.0)
            .args(arguments.split_whitespace())
            .env("LD_LIBRARY_PATH", libraries)
            .env("SPMILL_CHECKPOINT_SECONDS", NEVER.to_string())
            .env("XDG_CACHE_HOME", self.path("cache"));
        Call(command)
    }

    /// Runs the program, which must succeed.
    pub fn run(&self, arguments: &str) -> Outcome {
        self.spmill(arguments).succeeds()
    }

    /// Runs a job, which must stay inside its budget, and returns its peak. The report is `r.json`.
    #[track_caller]
    pub fn run_within(&self, job: &str, mib: u64) -> u64 {
        self.spmill(&format!("{job} --memory {mib}MiB --overwrite --report r.json"))
            .stays_within(mib)
    }
}

/// What the program's code and idle heap may add to a small budget where it cannot trim them.
const UNTRIMMED_MIB: u64 = 5;

pub struct Call(pub Command);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

/// What a run used, by the kernel's count.
#[derive(Debug)]
pub struct Usage {
    pub peak_bytes: u64,
    pub processor_time: Duration,
}

impl Call {
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.0.env(name, value.to_string());
        self
    }

    /// With checkpoints by the clock, as a user has them.
    pub fn with_timed_checkpoints(mut self) -> Self {
        self.0.env_remove("SPMILL_CHECKPOINT_SECONDS");
        self
    }

    /// With the stand-in driver, which runs streams in the order that `seed` picks.
    pub fn on_stand_in(self, seed: u64) -> Self {
        self.env("LD_LIBRARY_PATH", stand_in_folder().display()).env("FAKE_CUDA_SEED", seed)
    }

    /// With `--device cuda`: on the stand-in, unless `SPMILL_TEST_GPU` asks for the system's driver.
    pub fn on_gpu(mut self, seed: u64) -> Self {
        self.0.args(["--device", "cuda"]);
        if env::var_os("SPMILL_TEST_GPU").is_some() { self } else { self.on_stand_in(seed) }
    }

    pub fn outcome(&mut self) -> Outcome {
        let output = self.0.output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!err.contains("panicked"), "{:?}: {err}", self.0);
        Outcome { status: output.status.code(), out, err }
    }

    /// Runs it, and says what it used.
    pub fn measure(self) -> (Outcome, Usage) {
        let (file, mut command) =
            (NamedTempFile::new().unwrap(), Command::new(env!("CARGO_BIN_EXE_measure")));
        command.arg(file.path()).arg(self.0.get_program()).args(self.0.get_args());
        command.current_dir(self.0.get_current_dir().unwrap());
        for (name, value) in self.0.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let (outcome, figures) = (Self(command).outcome(), fs::read_to_string(file).unwrap());
        let (peak, time) = figures.split_once(' ').unwrap_or_else(|| panic!("{outcome:?}"));
        let processor_time = Duration::from_micros(time.parse().unwrap());
        (outcome, Usage { peak_bytes: peak.parse().unwrap(), processor_time })
    }

    /// It must succeed, and never have more than this much resident. Returns its peak.
    #[track_caller]
    pub fn stays_within(self, mib: u64) -> u64 {
        let arguments = format!("{:?}", Vec::from_iter(self.0.get_args()));
        let (outcome, Usage { peak_bytes, .. }) = self.with_timed_checkpoints().measure();
        assert_eq!(outcome.status, Some(0), "{arguments}: {}", outcome.err);
        let limit_mib = mib + if super::is_portable() { UNTRIMMED_MIB } else { 0 };
        assert!(
            (4 << 20..=limit_mib << 20).contains(&peak_bytes),
            "{arguments} peaked at {} KiB of {mib} MiB",
            peak_bytes >> 10
        );
        peak_bytes
    }

    #[track_caller]
    pub fn succeeds(mut self) -> Outcome {
        let outcome = self.outcome();
        assert_eq!(outcome.status, Some(0), "{:?}: {}", self.0, outcome.err);
        outcome
    }

    /// It must end with status 1, and a message that has all of `words`.
    #[track_caller]
    pub fn fails(mut self, words: &[&str]) -> Outcome {
        let outcome = self.outcome();
        assert_eq!(outcome.status, Some(1), "{:?}: {}", self.0, outcome.err);
        words.iter().for_each(|word| {
            assert!(outcome.err.contains(word), "no `{word}` in: {}", outcome.err)
        });
        outcome
    }
}
