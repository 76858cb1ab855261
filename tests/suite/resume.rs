//! A job that is stopped goes on from where it was, and never publishes what it should not.

use std::{
    fs,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{
    faults::sandbox,
    support::{
        Sandbox,
        faults::{Trial, one_in},
        is_portable,
    },
};

const HOPS: &str = "propagate g.spm x.npy -o out --hops 6";

fn send(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Lets a stopped program go on, and returns its status and what it says.
fn outcome(child: Child) -> (Option<i32>, String) {
    send(&child, Signal::CONT);
    let output = child.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

/// The hops that a log shows were computed, each as its number and its count of columns.
pub fn hops_in(log: &str) -> Vec<[u64; 2]> {
    let hop = |line: &str| {
        let (number, rest) = line.split_once("hop{number=")?.1.split_once(" columns=")?;
        let (start, end) = rest.split_once('}')?.0.split_once("..")?;
        Some([number.parse().ok()?, end.parse::<u64>().ok()? - start.parse::<u64>().ok()?])
    };
    log.lines().filter(|line| line.contains("close")).filter_map(hop).collect()
}

#[test]
fn hops_go_on_under_any_other_schedule() {
    let cuts = ["--col-chunks 1", "--col-chunks 3", "--col-chunks 2 --inner-chunks 2"];
    for options in ["", "--keep last", "--weights mean --rows ids.csv"] {
        for first in cuts {
            let trial = Trial::new(sandbox(), &format!("{HOPS} {options} {first}"));
            for (second, on_card) in cuts.into_iter().zip([false, true, false]) {
                trial.killed_at(65);
                let call = trial.other(&format!("{HOPS} {options} {second} -v"), None);
                let log = trial.finish(if on_card { call.on_gpu(1) } else { call }, second).err;
                let left: u64 = hops_in(&log).iter().map(|[_, columns]| columns).sum();
                assert!(
                    log.contains("resuming") && left <= 6 * 7 * 3 / 5,
                    "{options} {first}, {second}: {log}"
                );
            }
        }
    }
}

#[test]
fn a_kept_hop_serves_where_no_other_was_saved() {
    let trial = Trial::new(sandbox(), &format!("{HOPS} --col-chunks 1"));
    trial.killed_at(50);
    let saved = trial
        .leftovers()
        .into_keys()
        .filter(|path| path.starts_with("out/.spmill") && !path.ends_with("checkpoint"));
    saved.for_each(|path| fs::remove_file(trial.sandbox.path(path)).unwrap());
    let log = trial.finish(trial.other(&format!("{HOPS} --col-chunks 2 -v"), None), "").err;
    assert!(hops_in(&log).iter().all(|&[number, _]| number > 2) && log.contains("hop{"), "{log}");
}

#[test]
fn one_pass_goes_on_from_its_last_row() {
    let (mut sandbox, read) =
        (Sandbox::new(), |report: &Value| report["bytes_read"].as_u64().unwrap());
    sandbox.run("generate uniform --nodes 20000 --edges 1000000 -o g.spm");
    sandbox.run("generate normal --shape 20000,4 -o x.npy");
    sandbox.run("generate uniform --nodes 20000 --edges 30000 -o few.spm");
    sandbox.run("generate normal --shape 4,3 -o w.npy");
    for job in [
        "matmul g.spm x.npy -o out/y.npy --row-chunks 30",
        "matmul g.spm x.npy -o out/y.npy --row-chunks 30 --inner-chunks 2",
        "matmul x.npy w.npy -o out/y.npy --row-chunks 30",
        "add x.npy x.npy -o out/y.npy --row-chunks 30",
        "add g.spm g.spm -o out/y.spm --row-chunks 30",
        "matmul g.spm few.spm -o out/y.spm --row-chunks 30",
    ] {
        let trial = Trial::new(sandbox, job);
        trial.killed_at(80);
        let report: Value =
            serde_json::from_str(&trial.finish(trial.call("--json", None), job).out).unwrap();
        let checked = trial.right.values().map(Vec::len).sum::<usize>() as u64;
        assert_eq!(report["resumed"], true);
        assert!(
            read(&report) < checked + read(&trial.report) * 2 / 3,
            "{job}: {report} after {}",
            trial.report
        );
        let [resumed, clean] =
            [&report, &trial.report].map(|report| report["bytes_written"].as_u64().unwrap());
        assert!(resumed < clean / 2, "{job}: {resumed} of {clean} bytes");
        sandbox = trial.sandbox;
    }
}

#[test]
fn steps_that_are_done_are_left_out() {
    let trial = Trial::new(sandbox(), "run plan.toml");
    let steps_run = || {
        let report: Value =
            serde_json::from_str(&trial.finish(trial.call("--json", None), "").out).unwrap();
        let steps =
            report["steps"].as_array().unwrap().iter().filter(|step| step["seconds"] != 0.0);
        steps.map(|step| step["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    trial.killed_at(85);
    let left = steps_run();
    assert!((1..=4).contains(&left.len()) && left.ends_with(&["some".into()]), "{left:?}");
    fs::remove_file(trial.sandbox.path("out/both.spm")).unwrap();
    assert_eq!(steps_run(), ["twice", "both"]);
}

#[test]
fn a_changed_input_another_job_and_overwrite_start_afresh() {
    let trial = Trial::new(sandbox(), HOPS);
    trial.killed_at(60);
    let afresh = trial.finish(trial.call("--overwrite -v", None), "").err;
    assert!(!afresh.contains("resuming") && hops_in(&afresh).len() == 6, "{afresh}");

    trial.killed_at(60);
    trial.sandbox.spmill("propagate g.spm w.npy -o out --hops 2").fails(&["must have 120 rows"]);
    assert!(trial.finish(trial.call("", None), "a mistake").err.contains("resuming"));

    trial.killed_at(60);
    assert!(
        trial.sandbox.run("propagate g.spm x.npy -o out --hops 2").err.contains("another job's")
    );
    assert!(trial.leftovers().is_empty() && trial.results().len() == 2);

    trial.killed_at(60);
    trial.sandbox.run("generate normal --shape 120,7 -o x.npy --seed 9 --overwrite");
    assert!(trial.sandbox.run(HOPS).err.contains("an input has changed"));
    let resumed = trial.results();
    assert!(resumed != trial.right && resumed == Trial::new(trial.sandbox, HOPS).right);
}

#[test]
fn a_second_run_is_told_and_harms_nothing() {
    let trial = Trial::new(sandbox(), HOPS);
    let first = trial.stopped_at(50);
    for options in ["", "--overwrite", "--scratch elsewhere"] {
        trial
            .sandbox
            .spmill(&format!("{HOPS} {options}"))
            .fails(&["another run is writing", "out"]);
    }
    assert_eq!(outcome(first).0, Some(0));
    assert!(trial.results() == trial.right && trial.leftovers().is_empty());
}

#[test]
fn a_signal_keeps_the_checkpoint() {
    let trial = Trial::new(sandbox(), "propagate g.spm x.npy -o out --hops 300 --keep last");
    for signal in [Signal::INT, Signal::TERM] {
        let child = trial.stopped_at(50);
        send(&child, signal);
        assert!(outcome(child).0 == Some(130) && trial.results().is_empty());
        let log = trial.finish(trial.call("-v", None), "a signal").err;
        assert!((1..200).contains(&hops_in(&log).len()), "{log}");
    }
}

#[test]
fn an_input_that_changes_in_mid_run_gives_no_result() {
    let mut sandbox = Sandbox::new();
    for (input, cut) in [("x.npy", false), ("x.npy", true), ("g.spm", false), ("g.spm", true)] {
        sandbox.run("generate uniform --nodes 4000 --edges 200000 -o g.spm --overwrite");
        sandbox.run("generate normal --shape 4000,16 -o x.npy --overwrite");
        let trial = Trial::new(sandbox, "matmul g.spm x.npy -o out/y.npy --row-chunks 40");
        let child = trial.stopped_at(20);
        let mut bytes = trial.sandbox.read(input);
        bytes[200] ^= 1;
        trial.sandbox.write(input, &bytes[..if cut { 300 } else { bytes.len() }]);
        let (status, message) = outcome(child);
        // The portable layer cannot name the mapped file that has raised a signal.
        let is_named = message.contains(input) || (is_portable() && cut);
        assert!(
            status == Some(1) && is_named && message.contains("while the job was reading it"),
            "{message}"
        );
        assert!(trial.results().is_empty());
        sandbox = trial.sandbox;
    }
}

/// With the usual checkpoints, and real signals. Only what is written is held to anything, never a time.
#[test]
fn the_real_program_is_killed_at_seeded_moments() {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 100000 --edges 2000000 -o edges.csv");
    sandbox.run("generate normal --shape 100000,48 -o x.npy");
    let job = "propagate edges.csv x.npy -o out --hops 24 --keep 12,24 --undirected --device cpu";
    let began = Instant::now();
    sandbox.run(job);
    let (clean, right) = (
        began.elapsed(),
        ["out/hop_12.npy", "out/hop_24.npy"].map(|name| (name, sandbox.read(name))),
    );
    for seed in (0..20u32).step_by(one_in(20)) {
        fs::remove_dir_all(sandbox.path("out")).unwrap();
        for kill in 0..4 {
            let memory = ["32MiB", "1GiB", "48MiB"][(seed + kill) as usize % 3];
            let mut call =
                sandbox.spmill(&format!("{job} --memory {memory}")).with_timed_checkpoints();
            let mut child = call.0.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            thread::sleep(
                Duration::from_millis(100) + clean * ((seed * 13 + kill * 29 + 20) % 40) / 100,
            );
            child.kill().and_then(|()| child.wait()).unwrap();
            assert!(
                right
                    .iter()
                    .all(|(name, bytes)| !sandbox.path(name).exists()
                        || sandbox.read(name) == *bytes)
            );
        }
        sandbox.run(job);
        assert!(right.iter().all(|(name, bytes)| sandbox.read(name) == *bytes), "seed {seed}");
    }
}
