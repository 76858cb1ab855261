//! Shards lay out a large X together, and join a large result together, in bands.

use std::{
    fs,
    path::PathBuf,
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::{Value, json};

use crate::support::{
    NEVER, Sandbox,
    faults::{Trial, one_in},
};

const HOPS: &str = "propagate g.spm x.npy -o out --hops 2 --keep last";

/// X is just large enough for four bands. Neither its rows nor its columns divide evenly.
const X_BYTES: u64 = 70_001 * 17 * 4;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("generate uniform --nodes 70001 --edges 70000 -o g.spm");
    sandbox.run("generate normal --shape 70001,17 -o x.npy");
    sandbox
}

/// Runs one of four shards, perhaps with a fault. Returns its report, if it succeeds.
fn shard(trial: &Trial, index: u32, fault: Option<(&str, u64)>) -> Option<Value> {
    let call = trial.call(&format!("--json --shard {index}/4"), fault);
    let outcome = call.env("SPMILL_CHECKPOINT_SECONDS", NEVER).outcome();
    assert!(outcome.status == Some(0) || fault.is_some(), "{outcome:?}");
    assert!(trial.results().iter().all(|(path, bytes)| trial.right[path] == *bytes), "{fault:?}");
    (outcome.status == Some(0)).then(|| serde_json::from_str(&outcome.out).unwrap())
}

fn run(trial: &Trial, index: u32) -> Value {
    shard(trial, index, None).unwrap()
}

/// The calls to the disk that the last run made.
fn calls(trial: &Trial) -> u64 {
    String::from_utf8(trial.sandbox.read("disk/calls")).unwrap().parse().unwrap()
}

/// The files that shards are filling together.
fn joint_files(trial: &Trial) -> Vec<PathBuf> {
    let files = trial.files(|path| path.extension().is_some_and(|end| end == "joint"));
    files.into_keys().map(|path| trial.sandbox.path(path)).collect()
}

/// Starts a shard, and returns once it has stopped at one of its calls.
fn stopped(trial: &Trial, index: u32, call: u64) -> Child {
    let call = trial.call(&format!("--shard {index}/4"), Some(("stop", call)));
    let mut call = call.env("SPMILL_CHECKPOINT_SECONDS", NEVER);
    let child = call.0.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let (_, status) =
        waitpid(Some(Pid::from_child(&child)), WaitOptions::UNTRACED).unwrap().unwrap();
    assert!(status.stopped());
    child
}

fn let_finish(mut child: Child) {
    kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
    assert!(child.wait().unwrap().success());
}

#[track_caller]
fn assert_complete(trial: &Trial) {
    assert!(trial.results() == trial.right, "{}", trial.job);
    assert!(trial.leftovers().is_empty(), "{}: {:?}", trial.job, trial.leftovers().keys());
}

#[test]
fn one_round_gives_one_processs_bytes_in_turn_or_at_once() {
    let mut sandbox = sandbox();
    let plan = r#"
        inputs = { g = "g.spm", x = "x.npy" }
        step = [
            { name = "hops", op = "propagate", graph = "g", x = "x", hops = 2, keep = "last", output = "out" },
            { name = "some", op = "select", x = "hops[2]", rows = "17000:18000", output = "out/some.npy" },
        ]
    "#;
    sandbox.write("plan.toml", plan);
    for job in [
        "propagate g.spm x.npy -o out --hops 2 --keep 0,2 --dtype f16",
        "matmul g.spm x.npy -o out/y.safetensors --reduce max --arg-output out/arg.npy",
        "run plan.toml",
    ] {
        let trial = Trial::new(sandbox, job);
        trial.reset();
        let completes = [2, 0, 3, 1].map(|index| run(&trial, index)["complete"] == true);
        assert_eq!(completes, [false, false, false, true], "{job}");
        assert_complete(&trial);
        assert_eq!(run(&trial, 0)["up_to_date"], true);

        trial.reset();
        let start = |index| {
            let mut call = trial.sandbox.spmill(&format!("{job} --shard {index}/4"));
            call.0.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
        };
        for child in [0, 1, 2, 3, 1].map(start) {
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        assert_complete(&trial);
        sandbox = trial.sandbox;
    }
}

#[test]
fn x_is_laid_out_once_and_a_damaged_panel_is_not_used() {
    let trial = Trial::new(sandbox(), HOPS);
    trial.reset();
    let read = |index| run(&trial, index)["bytes_read"].as_u64().unwrap();
    let (first, second) = (read(1), read(2));
    assert!(first > second + X_BYTES * 9 / 10, "the second reads X too: {first} and {second}");

    let [panels] = &joint_files(&trial)[..] else { panic!("there is no layout") };
    let mut bytes = fs::read(panels).unwrap();
    bytes[77] ^= 4;
    fs::write(panels, bytes).unwrap();
    assert!(read(0) > second + X_BYTES / 2);
    run(&trial, 3);
    assert_complete(&trial);
}

#[test]
fn a_shard_that_stalls_in_the_layout_holds_up_no_other() {
    let trial = Trial::new(sandbox(), HOPS);
    let in_a_band = (0..).find_map(|call| {
        trial.reset();
        let mut child = stopped(&trial, 0, call);
        if joint_files(&trial).is_empty() {
            child.kill().and_then(|()| child.wait()).unwrap();
            return None;
        }
        Some(child)
    });
    for (index, missing) in [(1, json!([0, 2, 3])), (2, json!([0, 3])), (3, json!([0]))] {
        assert_eq!(run(&trial, index)["missing_shards"], missing);
    }
    let_finish(in_a_band.unwrap());
    assert_complete(&trial);
}

#[test]
fn each_band_of_a_result_is_joined_by_whoever_takes_it() {
    let trial = Trial::new(sandbox(), "matmul g.spm x.npy -o out/y.npy");
    let begin = || {
        trial.reset();
        (0..3).for_each(|index| drop(run(&trial, index)));
    };
    begin();
    run(&trial, 3);
    let last_call = calls(&trial);

    // The last shard stops at some call within a band, and another then joins the bands that are left.
    let mut stops = (last_call / 2..last_call).step_by(3);
    let shares_the_work = stops.any(|call| {
        begin();
        let joiner = stopped(&trial, 3, call);
        let report = run(&trial, 0);
        let_finish(joiner);
        assert_complete(&trial);
        let written = report["bytes_written"].as_u64().unwrap();
        (X_BYTES / 5..X_BYTES * 4 / 5).contains(&written)
            && (&report["complete"], &report["missing_shards"]) == (&json!(false), &json!([]))
    });
    assert!(shares_the_work);
}

#[test]
fn a_damaged_part_or_a_lost_draft_is_made_again() {
    let trial = Trial::new(sandbox(), "matmul g.spm x.npy -o out/y.npy");
    trial.reset();
    run(&trial, 2);
    let (part, mut bytes) =
        trial.leftovers().into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    bytes[777] ^= 4;
    fs::write(trial.sandbox.path(part), bytes).unwrap();
    let [.., last] = [0, 1, 3].map(|index| run(&trial, index));
    assert_eq!(last["missing_shards"], json!([2]));

    // The bands before the damage have their receipts, which must not vouch for a new file.
    let [draft] = &joint_files(&trial)[..] else { panic!("no band was joined") };
    fs::remove_file(draft).unwrap();
    run(&trial, 2);
    assert_complete(&trial);
}

#[test]
fn the_shard_that_lays_out_or_joins_may_fail_at_any_call() {
    let trial = Trial::new(sandbox(), HOPS);
    trial.reset();
    let calls = [0, 1, 2, 3].map(|index| (run(&trial, index), calls(&trial)).1);
    let faults = [0, 3].into_iter().flat_map(|victim| {
        let kinds = move |call| ["error", "kill", "power"].map(|kind| (victim, (kind, call)));
        (0..calls[victim as usize]).flat_map(kinds)
    });
    for (victim, fault) in faults.step_by(one_in(31)) {
        trial.reset();
        for index in 0..4 {
            shard(&trial, index, Some(fault).filter(|_| index == victim));
        }
        assert_eq!(run(&trial, victim)["complete"], true, "{fault:?} in shard {victim}");
        assert!(trial.results() == trial.right, "{fault:?} in shard {victim}");
    }
}
