//! `auto` is never worse than the CPU: it tests a GPU before it trusts it, and outlives its failure.

use serde_json::{Value, json};

use crate::support::{Call, Sandbox, faults::one_in};

const HOPS: &str = "propagate g.spm x.npy --hops 2 --keep last --row-chunks 2 --col-chunks 2";

/// A machine whose CPU is so slow that a GPU wins the smallest job.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 60 --edges 400 -o g.spm");
    sandbox.run("generate normal --shape 60,8 -o x.npy");
    sandbox.run("generate normal --shape 3,60 -o v.npy");
    set_kernel_rate(&sandbox, 10.0);
    sandbox
}

fn set_kernel_rate(sandbox: &Sandbox, rate: f64) {
    let rates = json!({
        "disk_read": 1e9, "disk_write": 1e9, "cache_read": 5e9, "cache_write": 1e9, "fresh_memory": 1e9,
        "kernel": rate, "narrow_kernel": rate, "link": 2e10,
    });
    let file = json!({ "version": 1, "link_measured": false, "bytes_per_second": rates });
    sandbox.write("cache/spmill/rates.json", file.to_string());
}

fn auto(sandbox: &Sandbox, job: &str) -> Call {
    let options = "--overwrite --memory 1GiB --streams 1 --threads 1 --report r.json";
    sandbox.spmill(&format!("{job} {options}")).on_stand_in(1)
}

fn device(sandbox: &Sandbox) -> Value {
    sandbox.json("r.json")["steps"][0]["device"].clone()
}

/// Runs a job under `auto`, and returns a figure of the driver's log.
fn logged(sandbox: &Sandbox, job: &str, key: &str) -> u64 {
    auto(sandbox, job).env("FAKE_CUDA_LOG", "log.json").succeeds();
    sandbox.json("log.json")[key].as_u64().unwrap()
}

#[test]
fn a_gpu_must_promise_half_as_much_again() {
    let (sandbox, job) = (sandbox(), format!("{HOPS} -o out --explain"));
    let seconds = |on: &str| {
        auto(&sandbox, &format!("{job} --device {on}")).succeeds();
        sandbox.json("r.json")["seconds"].as_f64().unwrap()
    };
    let gain = seconds("cpu") / seconds("cuda");
    for (wanted_gain, chosen) in [(1.3, "cpu"), (1.7, "cuda:0")] {
        set_kernel_rate(&sandbox, 10.0 * gain / wanted_gain);
        auto(&sandbox, &job).succeeds();
        assert_eq!(device(&sandbox), chosen);
    }
}

#[test]
fn a_self_test_is_run_once_and_its_outcome_is_remembered() {
    let (sandbox, job) = (sandbox(), format!("{HOPS} -o out"));
    sandbox.run(&format!("{HOPS} -o cpu --device cpu"));
    let [first, second] = [(); 2].map(|()| logged(&sandbox, &job, "launches"));
    assert!(device(&sandbox) == "cuda:0" && first > second + 20, "{first}, {second}");

    let faulty = |call: Call| call.env("FAKE_CUDA_CORRUPT", true);
    let shown = faulty(sandbox.spmill("devices --test").on_stand_in(0)).fails(&["self-test"]).out;
    assert!(shown.contains("FAILED: word 0 of hops") && shown.contains("CUDA 12.0"), "{shown}");
    assert_eq!(logged(&sandbox, &job, "launches"), 0);
    assert!(sandbox.spmill("devices --test").on_stand_in(0).succeeds().out.contains("passed"));
    assert_eq!(logged(&sandbox, &job, "launches"), second);

    std::fs::remove_dir_all(sandbox.path("cache/spmill/self-tests")).unwrap();
    let notes = faulty(auto(&sandbox, &job)).succeeds().err;
    assert!(notes.contains("has failed its self-test") && device(&sandbox) == "cpu", "{notes}");
    assert!(sandbox.read("out/hop_2.npy") == sandbox.read("cpu/hop_2.npy"));
}

#[test]
fn with_any_driver_call_failed_the_job_ends_with_the_cpus_bytes() {
    let sandbox = sandbox();
    for (job, result, stride) in [
        (format!("{HOPS} -o out"), "out/hop_2.npy", 5),
        (format!("{HOPS} -o out --inner-chunks 2 --weights mean"), "out/sum.npy", 29),
        ("matmul g.spm x.npy -o y.npy --row-chunks 3 --reduce max".into(), "y.npy", 11),
        ("matmul v.npy g.spm -o y.npy".into(), "y.npy", 11),
    ] {
        sandbox.run(&format!("{job} --overwrite --device cpu"));
        let want = sandbox.read(result);
        // Only the first job's first run has a self-test.
        let [_, calls] = [(); 2].map(|()| logged(&sandbox, &job, "calls"));
        let mut fallbacks = 0;
        for call in (0..calls).step_by(one_in(stride)) {
            // Every other run saves each hop, so that the CPU goes on from the GPU's checkpoint.
            let run = auto(&sandbox, &job).env("SPMILL_CHECKPOINT_SECONDS", call % 2 * 3600);
            let notes = run.env("FAKE_CUDA_FAIL", call).succeeds().err;
            assert!(sandbox.read(result) == want, "{job}, call {call}");
            if notes.contains("using the CPU: the GPU failed") {
                assert_eq!(device(&sandbox), "cpu");
                fallbacks += 1;
            }
        }
        assert!(fallbacks > 3, "{job}: {fallbacks}");
    }
}

#[test]
fn a_self_test_that_cannot_end_is_not_remembered() {
    let (sandbox, job) = (sandbox(), format!("{HOPS} -o out"));
    let notes = auto(&sandbox, &job).env("FAKE_CUDA_FAIL", 200).succeeds().err;
    assert!(notes.contains("using the CPU: CUDA cannot") && device(&sandbox) == "cpu", "{notes}");
    auto(&sandbox, &job).succeeds();
    assert_eq!(device(&sandbox), "cuda:0");
}
