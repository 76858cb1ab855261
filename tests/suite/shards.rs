//! Shards give one process's bytes, in any order, at any time, and whatever becomes of them.

use std::{fs, process::Stdio};

use serde_json::{Value, json};

use crate::{
    faults::sandbox,
    resume::hops_in,
    support::{
        Array, NEVER, Sandbox,
        faults::{Trial, one_in},
    },
};

const HOPS: &str = "propagate edges.csv x.npy -o out --hops 3";

/// Runs a shard, which must leave nothing wrong, and returns its report.
fn shard(trial: &Trial, shard: &str) -> Value {
    let call = trial
        .call(&format!("--json --shard {shard}"), None)
        .env("SPMILL_CHECKPOINT_SECONDS", NEVER);
    let report = serde_json::from_str(&call.succeeds().out).unwrap();
    assert!(
        trial.results().iter().all(|(path, bytes)| trial.right[path] == *bytes),
        "{} {shard}",
        trial.job
    );
    report
}

#[track_caller]
fn assert_complete(trial: &Trial) {
    assert!(trial.results() == trial.right, "{}", trial.job);
    assert!(trial.leftovers().is_empty(), "{}: {:?}", trial.job, trial.leftovers().keys());
}

#[test]
fn in_any_order_they_give_one_processs_bytes() {
    let mut sandbox = sandbox();
    let batch = Array::f32(&[2, 120, 3], (0..720).map(|at| f64::from(at % 17)));
    sandbox
        .write("batch.npy", batch.to_npy())
        .write("vector.npy", Array::f32(&[120], (0..120).map(f64::from)).to_npy());
    for job in [
        HOPS,
        "propagate g.spm x.npy -o out --hops 3 --keep 0,2 --weights mean --rows ids.csv --recipe appnp --dtype f16",
        "propagate g.spm batch.npy -o out --hops 2",
        "propagate g.spm vector.npy -o out --hops 2",
        "propagate named.csv x.npy -o out --hops 1 --keep 0-1 --relabel",
        "matmul g.spm x.npy -o out/y.npy --reduce max --arg-output out/arg.npy",
        "matmul g.spm x.npy -o out/y.csv --rows ids.csv",
        "matmul g.spm batch.npy -o out/y.safetensors",
    ] {
        let trial = Trial::new(sandbox, job);
        for order in [&[0, 1, 2][..], &[2, 0, 1], &[1, 0], &[0], &[8, 3, 7, 1, 0, 9, 2, 6, 5, 4]] {
            trial.reset();
            for (done, index) in order.iter().enumerate() {
                assert!(trial.results().is_empty());
                let options =
                    ["", "--memory 30MiB --row-chunks 3", "--col-chunks 2 --scratch local"]
                        [index % 3];
                let report = shard(&trial, &format!("{index}/{} {options}", order.len()));
                let mut missing = order[done + 1..].to_vec();
                missing.sort_unstable();
                assert_eq!(
                    (&report["missing_shards"], &report["complete"]),
                    (&json!(missing), &json!(missing.is_empty()))
                );
            }
            assert_complete(&trial);
            assert_eq!(shard(&trial, &format!("0/{}", order.len()))["up_to_date"], true);
            assert!(trial.sandbox.run(job).err.contains("nothing to do"));
        }
        sandbox = trial.sandbox;
    }
}

#[test]
fn each_does_a_third_and_says_who_is_missing() {
    let sandbox = sandbox();
    sandbox.run("generate normal --shape 120,48 -o x.npy --overwrite");
    let trial = Trial::new(sandbox, HOPS);
    trial.reset();
    for (index, says) in [(1, "shards 0, 2"), (2, "shard 0"), (0, "hop_3.npy")] {
        let call = trial.call(&format!("--shard {index}/3 -v"), None);
        let outcome = if index == 2 { call.on_gpu(3) } else { call }.succeeds();
        assert_eq!(hops_in(&outcome.err), [[1, 16], [2, 16], [3, 16]]);
        assert!((outcome.out + &outcome.err).contains(says));
        assert_eq!(outcome.err.contains("reading edges"), index == 1, "only the first imports");
    }
    assert_complete(&trial);

    let trial = Trial::new(trial.sandbox, "matmul g.spm x.npy -o out/y.npy");
    trial.reset();
    let written =
        (0..2).map(|index| shard(&trial, &format!("{index}/3"))["bytes_written"].as_u64().unwrap());
    let whole = 120 * 48 * 4 + 5000 * 4;
    written
        .for_each(|bytes| assert!((whole / 5..whole / 2).contains(&bytes), "{bytes} of {whole}"));
}

#[test]
fn together_and_each_twice_at_once() {
    for trial in [HOPS, "run plan.toml"].map(|job| Trial::new(sandbox(), job)) {
        for _ in (0..40).step_by(one_in(10)) {
            trial.reset();
            let stages = (0..4).take_while(|_| trial.results() != trial.right).map(|_| {
                let start = |index| {
                    let mut call =
                        trial.sandbox.spmill(&format!("{} --shard {index}/3", trial.job));
                    call.0.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
                };
                for child in [0, 1, 2, 0, 1, 2].map(start) {
                    let output = child.wait_with_output().unwrap();
                    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                }
            });
            assert!(stages.count() <= if trial.job == HOPS { 1 } else { 4 });
            assert_complete(&trial);
        }
    }
}

#[test]
fn they_may_all_report_to_one_file() {
    let told = "--report r.json --trace t.json --picture p.svg";
    let mut trial = Trial::new(sandbox(), HOPS);
    trial.job = format!("{HOPS} {told} --shard 0/2");
    let mut stopped = trial.stopped_at(10);
    for (index, complete) in [(0, false), (1, true)] {
        trial.sandbox.run(&format!("{HOPS} {told} --shard {index}/2"));
        assert_eq!(trial.sandbox.json("r.json")["complete"], complete);
    }
    assert!(trial.results() == trial.right);
    stopped.kill().and_then(|()| stopped.wait()).unwrap();
}

#[test]
fn a_plan_advances_a_stage_at_a_time() {
    let trial = Trial::new(sandbox(), "run plan.toml");
    trial.reset();
    let mut steps = Vec::new();
    for index in [0, 0, 1, 1, 0] {
        let report = shard(&trial, &format!("{index}/2"));
        let ran = report["steps"].as_array().unwrap().iter().filter(|step| step["seconds"] != 0.0);
        steps.push(ran.map(|step| step["name"].as_str().unwrap()).collect::<Vec<_>>().join(" "));
    }
    assert_eq!(steps, ["scaled hops", "hops", "hops twice both far", "far", "far wide some"]);
    assert_complete(&trial);
}

#[test]
fn a_shard_may_fail_at_any_call() {
    for trial in [HOPS, "run plan.toml"].map(|job| Trial::new(sandbox(), job)) {
        let faults =
            (0..trial.calls).flat_map(|call| ["error", "kill", "power"].map(|kind| (kind, call)));
        for (turn, fault) in
            faults.step_by(one_in(1) * one_in(trial.calls as usize / 5).max(5)).enumerate()
        {
            trial.reset();
            for run in 0..12 {
                let fault = Some(fault).filter(|_| run == turn % 5);
                let outcome = trial.call(&format!("--json --shard {}/2", run % 2), fault).outcome();
                assert!(outcome.status == Some(0) || fault.is_some(), "{outcome:?}");
                assert!(
                    trial.results().iter().all(|(path, bytes)| trial.right[path] == *bytes),
                    "{fault:?}"
                );
                if fault.is_none() && outcome.out.contains("\"complete\": true") {
                    break;
                }
            }
            assert!(trial.results() == trial.right, "{fault:?} in turn {turn} of {}", trial.job);
        }
    }
}

#[test]
fn a_killed_shard_resumes_and_a_damaged_part_is_asked_for_again() {
    let trial = Trial::new(sandbox(), "propagate g.spm x.npy -o out --hops 20 --keep last");
    trial.reset();
    assert_eq!(
        trial.call("--shard 0/2", Some(("kill", trial.calls / 2))).outcome().status,
        Some(137)
    );
    let log = trial.call("--shard 0/2 -v", None).succeeds().err;
    assert!(log.contains("resuming") && hops_in(&log).len() < 15, "{log}");

    let (path, mut bytes) =
        trial.leftovers().into_iter().find(|(_, bytes)| bytes.len() == 120 * 4 * 4).unwrap();
    bytes[77] ^= 4;
    fs::write(trial.sandbox.path(path), bytes).unwrap();
    assert_eq!(shard(&trial, "1/2")["missing_shards"], json!([0]));
    shard(&trial, "0/2");
    assert_complete(&trial);
}

#[test]
fn another_count_is_refused_and_a_changed_input_starts_afresh() {
    let trial = Trial::new(sandbox(), HOPS);
    trial.reset();
    shard(&trial, "0/3");
    for options in ["", "--overwrite"] {
        trial.call(&format!("--shard 1/2 {options}"), None).fails(&["1/2", "3 shards", "delete"]);
    }
    for wrong in ["3/3", "1", "0/0", "a/b"] {
        assert_eq!(trial.call(&format!("--shard {wrong}"), None).outcome().status, Some(2));
    }
    trial.sandbox.write("x.npy", trial.sandbox.read("x.npy"));
    assert_eq!(shard(&trial, "1/2")["missing_shards"], json!([0]));
    trial.finish(trial.call("", None), "some shards");
}

#[test]
fn overwrite_replaces_a_result_and_keeps_the_other_shards_parts() {
    let trial = Trial::new(sandbox(), HOPS);
    trial.sandbox.run(&format!("{HOPS} --recipe sign --overwrite"));
    let old = trial.results();
    trial.call("--shard 0/2", None).fails(&["--overwrite"]);
    trial.call("--shard 0/2 --overwrite", None).succeeds();
    assert!(trial.results() == old);
    trial.call("--shard 0/2 --dtype f64", None).fails(&["--overwrite"]);
    shard(&trial, "1/2 --overwrite");
    assert_complete(&trial);
}

#[test]
fn explain_gives_one_workers_cost_and_the_file_systems() {
    let sandbox = sandbox();
    let plan = r#"
        inputs.g = { path = "later.spm", shape = [1_000_000, 1_000_000], nnz = 20_000_000 }
        inputs.x = { path = "later.npy", shape = [1_000_000, 128], dtype = "f32" }
        step = [{ name = "hops", op = "propagate", graph = "g", x = "x", hops = 9, keep = "last", output = "out" }]
    "#;
    sandbox.write("later.toml", format!("version = 1\n{plan}"));
    let explain = |options: &str| -> Value {
        let job = format!(
            "explain later.toml --json --memory 4GiB --page-cache 4GiB --device cpu {options}"
        );
        serde_json::from_str(&sandbox.run(&job).out).unwrap()
    };
    let (whole, own) = (explain(""), explain("--shard 0/4 --scratch local"));
    for key in ["seconds", "bytes_written", "peak_memory_bytes"] {
        assert!(own[key].as_f64().unwrap() < 0.6 * whole[key].as_f64().unwrap(), "{key}: {own}");
    }
    // X is read, written in panels and read again. The result is written, read and written again.
    let (x, graph) = (512_000_000_u64, 88_000_000);
    assert_eq!(own["shared_bytes"], 4 * graph + 3 * x + 3 * x);
    assert!(whole["shared_bytes"].is_null() && own["joining_seconds"].as_f64().unwrap() > 0.0);
}

/// The job of docs/clusters.md.
#[test]
fn eight_workers_are_forecast_to_be_five_times_as_fast_as_one() {
    let sandbox = Sandbox::new();
    let plan = r#"
        version = 1
        inputs.g = { path = "later.spm", shape = [1_000_000_000, 1_000_000_000], nnz = 100_000_000_000 }
        inputs.x = { path = "later.npy", shape = [1_000_000_000, 128], dtype = "f32" }
        step = [{ name = "hops", op = "propagate", graph = "g", x = "x", hops = 3, keep = "last", output = "out" }]
    "#;
    sandbox.write("plan.toml", plan);
    let seconds = |shard: &str| {
        let worker =
            "--threads 32 --memory 192GiB --page-cache 512GiB --scratch local --device cpu";
        let job = format!("explain plan.toml --json {worker} {shard}");
        let forecast: Value = serde_json::from_str(&sandbox.run(&job).out).unwrap();
        forecast["seconds"].as_f64().unwrap() + forecast["joining_seconds"].as_f64().unwrap_or(0.0)
    };
    let (one, eight) = (seconds(""), seconds("--shard 0/8"));
    assert!(one >= 5.0 * eight, "{one} s against {eight} s");
}
