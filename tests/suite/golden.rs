//! Pins what a later release must recognise: the identity of a job, and the names in its checkpoints.
//! The files in `golden/` were written by the first release, and must never be regenerated.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::symlink,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use crate::support::Sandbox;

/// The folder that holds the journal, which is beside the job's first output.
const JOURNAL: &str = "out/hops/.spmill";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", include_str!("golden/every_operation.toml"));
    for (name, text) in [("edges.txt", "0 1\n1 2\n2 3\n3 1\n"), ("x.csv", "1,2\n3,4\n5,6\n7,8\n")] {
        let file = fs::File::options().write(true).open(sandbox.write(name, text).path(name));
        file.unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
    }
    sandbox
}

/// Returns the contents of every file under a folder, as text.
fn contents(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    entries
        .flat_map(|path| if path.is_dir() { contents(&path) } else { vec![read(&path)] })
        .collect()
}

/// Finds the names in a job's checkpoints. Those under `decoded` are a reader's own, and are cut off.
fn checkpoint_names(sandbox: &Sandbox) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for text in contents(&sandbox.path(JOURNAL)) {
        for printable in text.split(|letter| !matches!(letter, ' '..='~')) {
            let Some(start) = printable.find("steps/").or(printable.find("forms/")) else {
                continue;
            };
            let decoded = printable.find("/decoded/").map(|at| at + "/decoded".len());
            let end = decoded.or(printable.rfind('/')).unwrap();
            names.insert(printable[start..=end].into());
        }
    }
    names
}

fn lines(text: &str) -> BTreeSet<String> {
    text.lines().map(Into::into).collect()
}

#[test]
fn a_job_has_the_identity_that_the_first_release_gave_it() {
    let sandbox = sandbox();
    sandbox.run("run p.toml");
    let folder = sandbox.path("").canonicalize().unwrap();
    let identity = include_str!("golden/identity.txt").replace("DIR", folder.to_str().unwrap());
    // A record stores the length of the identity before it, so nothing can be added at either end.
    let length = (identity.len() as u64).to_le_bytes();
    let expected = [&length, identity.as_bytes()].concat();
    let records = Vec::from_iter(fs::read_dir(sandbox.path("out/.spmill")).unwrap());
    assert_eq!(records.len(), 2);
    for record in records {
        let bytes = fs::read(record.unwrap().path()).unwrap();
        let found = bytes.windows(expected.len()).any(|window| window == expected);
        assert!(found, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn checkpoints_have_the_names_that_the_first_release_gave_them() {
    let sandbox = sandbox();
    // The step `stop` cannot make its folder, so the job ends there and keeps its journal.
    symlink("nowhere", sandbox.path("late")).unwrap();
    sandbox.spmill("run p.toml").env("SPMILL_CHECKPOINT_SECONDS", 0).fails(&["late/stop.spm"]);
    assert_eq!(checkpoint_names(&sandbox), lines(include_str!("golden/checkpoint_names.txt")));
}

#[test]
fn shards_share_work_under_the_names_that_the_first_release_gave_it() {
    let sandbox = sandbox();
    // Each run does one stage, and the job then needs the other shard.
    for _ in 0..4 {
        sandbox.spmill("run p.toml --shard 0/2").env("SPMILL_CHECKPOINT_SECONDS", 0).succeeds();
    }
    assert_eq!(checkpoint_names(&sandbox), lines(include_str!("golden/shard_names.txt")));
}
