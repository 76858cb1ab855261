//! Jobs that are made to go wrong, and what must hold of them afterwards.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Stdio},
};

use rustix::process::{Pid, WaitOptions, waitpid};

use super::{Call, Sandbox, program::Outcome};

/// Files by their paths.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// A job that writes to `out`, and what a clean run of it does.
pub struct Trial {
    pub sandbox: Sandbox,
    pub job: String,
    pub right: Files,
    /// The calls that could go wrong.
    pub calls: u64,
    pub report: serde_json::Value,
}

/// One in so many faults is tried, unless `SPMILL_TEST_FAULTS` asks for them all.
pub fn one_in(usual: usize) -> usize {
    if env::var_os("SPMILL_TEST_FAULTS").is_some() { 1 } else { usual }
}

impl Trial {
    pub fn new(sandbox: Sandbox, job: &str) -> Self {
        let mut trial = Self {
            sandbox,
            job: job.into(),
            right: Files::new(),
            calls: 0,
            report: Default::default(),
        };
        trial.reset();
        trial.report = serde_json::from_str(&trial.call("--json", None).succeeds().out).unwrap();
        trial.calls = String::from_utf8(trial.sandbox.read("disk/calls")).unwrap().parse().unwrap();
        trial.right = trial.results();
        assert!(trial.right.values().any(|bytes| !bytes.is_empty()), "{job}");
        trial
    }

    /// Deletes all that runs have left.
    pub fn reset(&self) {
        ["out", "disk"]
            .iter()
            .for_each(|folder| drop(fs::remove_dir_all(self.sandbox.path(folder))));
        fs::create_dir(self.sandbox.path("disk")).unwrap();
    }

    /// The job with a checkpoint after every write, and perhaps a fault.
    pub fn call(&self, options: &str, fault: Option<(&str, u64)>) -> Call {
        self.other(&format!("{} {options}", self.job), fault)
    }

    /// The same, for another command.
    pub fn other(&self, command: &str, fault: Option<(&str, u64)>) -> Call {
        let library = env::current_exe().unwrap().with_file_name("libfake_disk.so");
        assert!(library.exists(), "run `cargo test --workspace`");
        let call = self
            .sandbox
            .spmill(command)
            .env("LD_PRELOAD", library.display())
            .env("SPMILL_CHECKPOINT_SECONDS", 0);
        let call = call.env("FAKE_DISK", self.sandbox.path("disk").display());
        fault
            .into_iter()
            .fold(call, |call, (kind, at)| call.env("FAKE_DISK_FAULT", format!("{kind} {at}")))
    }

    /// Starts the job, and returns once it has stopped at a share of its calls.
    pub fn stopped_at(&self, percent: u64) -> Child {
        self.reset();
        let mut call = self.call("", Some(("stop", self.calls * percent / 100)));
        let child = call.0.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (_, status) =
            waitpid(Some(Pid::from_child(&child)), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped());
        child
    }

    /// Runs it from nothing, until it is killed at a share of its calls.
    pub fn killed_at(&self, percent: u64) {
        self.reset();
        assert_eq!(
            self.call("", Some(("kill", self.calls * percent / 100))).outcome().status,
            Some(137)
        );
    }

    /// The files that bear a result's name.
    pub fn results(&self) -> Files {
        self.files(|path| !path.iter().any(|part| part.as_encoded_bytes().starts_with(b".")))
    }

    /// Drafts, checkpoints and scratch.
    pub fn leftovers(&self) -> Files {
        self.files(|path| {
            path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."))
                && path.extension().is_none_or(|end| end != "job")
        })
    }

    pub fn files(&self, wanted: impl Fn(&Path) -> bool) -> Files {
        let (mut files, mut folders) = (Files::new(), vec![PathBuf::from("out")]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.sandbox.path(&folder)).into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                if entry.path().is_dir() {
                    folders.push(path);
                } else if wanted(&path) {
                    files.insert(path, fs::read(entry.path()).unwrap());
                }
            }
        }
        files
    }

    /// Whatever bears a result's name is right, and a run that says it is done is.
    #[track_caller]
    pub fn check(&self, outcome: &Outcome, context: &str) {
        let results = self.results();
        for (path, bytes) in &results {
            assert!(
                self.right.get(path) == Some(bytes),
                "{path:?} is wrong after {context}: {outcome:?}"
            );
        }
        assert!(
            outcome.status != Some(0) || results.len() == self.right.len(),
            "{context}: {outcome:?}"
        );
    }

    /// Runs a command that must complete the job, and leave nothing else.
    #[track_caller]
    pub fn finish(&self, mut call: Call, context: &str) -> Outcome {
        let outcome = call.outcome();
        assert_eq!(outcome.status, Some(0), "after {context}: {}", outcome.err);
        self.check(&outcome, &format!("resuming from {context}"));
        assert_eq!(
            Vec::from_iter(self.leftovers().into_keys()),
            [""; 0].map(PathBuf::from),
            "{context}"
        );
        outcome
    }
}
