//! What only the stand-in driver can show: that each wait is needed, that any driver call may fail,
//! and what the program does with a GPU.

use std::{fs, os::unix::fs::symlink};

use crate::support::{Array, Call, Sandbox, faults::one_in, stand_in_folder};

const SCHEDULES: [&str; 2] = ["--row-chunks 6", "--row-chunks 2 --inner-chunks 3"];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 300 --edges 3000 -o g.spm");
    sandbox.run("generate normal --shape 300,8 -o x.npy");
    sandbox
}

fn job(sandbox: &Sandbox, options: &str, seed: u64) -> Call {
    sandbox
        .spmill(&format!("matmul g.spm x.npy -o y.npy --overwrite --device cuda {options}"))
        .on_stand_in(seed)
}

/// A wait can be needless in one run, if the host happens to have waited for the same work.
#[test]
fn removing_any_kind_of_wait_is_caught() {
    let sandbox = sandbox();
    // Pages in flight are protected, so a write of them to a file fails in the kernel.
    let signs = ["fake-cuda: race", "fake-cuda: early reuse", "Bad address"];
    for schedule in SCHEDULES {
        (0..8).for_each(|seed| drop(job(&sandbox, schedule, seed).succeeds()));
        for wait in ["upload", "kernel", "download", "host"] {
            let mut outcomes = (0..200).map(|seed| {
                job(&sandbox, schedule, seed).env("FAKE_CUDA_DROP_WAIT", wait).outcome()
            });
            let caught =
                outcomes.any(|outcome| signs.iter().any(|sign| outcome.err.contains(sign)));
            assert!(caught, "no wait for {wait} is needed under {schedule}");
        }
    }
}

#[test]
fn going_past_the_device_budget_is_caught() {
    let sandbox = sandbox();
    job(&sandbox, "--report r.json", 1).succeeds();
    let planned = sandbox.json("r.json")["steps"][0]["device_memory_bytes"].as_u64().unwrap();
    job(&sandbox, "", 1).env("FAKE_CUDA_BUDGET", planned + 16).succeeds();
    let outcome = job(&sandbox, "", 1).env("FAKE_CUDA_BUDGET", planned - 16).outcome();
    assert!(outcome.status == Some(86) && outcome.err.contains("fake-cuda: budget"), "{outcome:?}");
}

#[test]
fn any_driver_call_may_fail_and_the_old_result_stays() {
    let (sandbox, options) = (sandbox(), "--row-chunks 2 --streams 2");
    job(&sandbox, options, 1).env("FAKE_CUDA_LOG", "log.json").succeeds();
    let (right, mut errors) = (sandbox.read("y.npy"), 0);
    // Calls come in threes, between a push and a pop, so any stride but a multiple of 3 meets each kind.
    for call in (0..sandbox.json("log.json")["calls"].as_u64().unwrap()).step_by(one_in(2)) {
        // A failure while things are being let go of changes nothing.
        let outcome = job(&sandbox, options, call).env("FAKE_CUDA_FAIL", call).outcome();
        assert!(
            outcome.status == Some(0)
                || (outcome.status == Some(1) && outcome.err.contains("CUDA cannot")),
            "call {call}: {outcome:?}"
        );
        assert!(
            sandbox.read("y.npy") == right && !sandbox.path(".y.npy.part").exists(),
            "call {call}"
        );
        errors += usize::from(outcome.status == Some(1));
    }
    assert!(errors > 50, "only {errors} calls mattered");
}

#[test]
fn hops_stay_on_the_card_and_use_every_stream() {
    let sandbox = sandbox();
    let job = "propagate g.spm x.npy -o out --hops 4 --keep last --row-chunks 8 --device cuda --streams 3 --report r.json";
    // The stand-in is so slow that hops would be worth saving.
    let call = sandbox.spmill(job).on_stand_in(5).env("SPMILL_CHECKPOINT_SECONDS", 3600);
    call.env("FAKE_CUDA_LOG", "log.json").succeeds();
    let log = |key: &str| sandbox.json("log.json")[key].as_u64().unwrap();
    let one_hop = 300 * 8 * 4;
    assert!((one_hop..2 * one_hop).contains(&log("bytes_downloaded")));
    for key in ["bytes_uploaded", "bytes_downloaded"] {
        assert_eq!(sandbox.json("r.json")[key], log(key));
    }
    assert_eq!((log("streams_used"), log("leaked_allocations")), (3 + 2, 0));
    assert_eq!(log("context_waits"), 0);
}

#[test]
fn a_card_with_little_memory_gets_a_smaller_plan() {
    let sandbox = sandbox();
    job(&sandbox, "", 1).succeeds();
    let right = sandbox.read("y.npy");
    job(&sandbox, "", 2).env("FAKE_CUDA_MEMORY", 48 << 10).succeeds();
    assert!(sandbox.read("y.npy") == right);
    job(&sandbox, "--device-memory 1KiB", 1).fails(&["--device-memory"]);
}

#[test]
fn auto_loads_the_driver_only_for_a_job_that_can_gain() {
    let sandbox = sandbox();
    let auto = |job: &str| {
        fs::remove_file(sandbox.path("log.json")).ok();
        let call = sandbox.spmill(job).on_stand_in(0).env("FAKE_CUDA_LOG", "log.json");
        (call.env("FAKE_CUDA_MEMORY", 16u64 << 30).succeeds(), sandbox.path("log.json").exists())
    };
    let (small, loaded) = auto("matmul g.spm x.npy -o y.npy");
    assert!(
        !loaded && small.err.contains("using the CPU: this job would gain nothing"),
        "{small:?}"
    );

    sandbox.run("generate uniform --nodes 20000 --edges 2000000 -o big.spm");
    sandbox.write("wide.npy", Array::header("<f4", false, &[20_000, 512]));
    let wide = fs::File::options().write(true).open(sandbox.path("wide.npy")).unwrap();
    wide.set_len(128 + 20_000 * 512 * 4).unwrap();
    let large = "propagate big.spm wide.npy -o out --hops 50 --keep last --threads 2 --explain";
    let (gains, loaded) = auto(&format!("{large} --memory 2GiB"));
    assert!(
        loaded && gains.out.contains("on cuda:0") && gains.err.contains("times as fast"),
        "{gains:?}"
    );
    let (cramped, loaded) = auto(&format!("{large} --memory 256MiB"));
    assert!(!loaded && cramped.err.contains("context would not fit"), "{cramped:?}");

    let broken = sandbox
        .spmill(&format!("{large} --memory 2GiB"))
        .on_stand_in(0)
        .env("FAKE_CUDA_INIT_ERROR", 100)
        .succeeds();
    assert!(broken.out.contains("on cpu") && broken.err.contains("error 100"), "{broken:?}");
}

#[test]
fn devices_lists_the_card_and_a_missing_one_is_refused() {
    let sandbox = sandbox();
    let listed: serde_json::Value =
        serde_json::from_str(&sandbox.spmill("devices --json").on_stand_in(0).succeeds().out)
            .unwrap();
    assert_eq!(listed["cuda"][0]["device"], "cuda:0");
    sandbox
        .spmill("matmul g.spm x.npy -o y.npy --device cuda:3")
        .on_stand_in(0)
        .fails(&["no GPU 3"]);
    job(&sandbox, "", 0).env("FAKE_CUDA_INIT_ERROR", 34).fails(&["stubs", "--device cpu"]);
    job(&sandbox, "", 0).env("FAKE_CUDA_INIT_ERROR", 12_345).fails(&["error 12345"]);
}

#[test]
fn a_busy_card_is_passed_over_unless_it_is_named() {
    let sandbox = sandbox();
    let busy =
        |call: Call| call.env("FAKE_CUDA_MEMORY", "4000000,4000000").env("FAKE_CUDA_BUSY", 0);
    busy(job(&sandbox, "--report r.json", 1)).succeeds();
    assert_eq!(sandbox.json("r.json")["steps"][0]["device"], "cuda:1");
    let named = sandbox.spmill("matmul g.spm x.npy -o z.npy --device cuda:0,1").on_stand_in(1);
    busy(named).fails(&["busy"]);
    job(&sandbox, "", 1).env("FAKE_CUDA_BUSY", 0).fails(&["busy"]);
}

#[test]
fn an_installed_driver_comes_before_a_stub() {
    let sandbox = sandbox();
    // Any other library serves as a stub that can do nothing.
    let stub = std::env::current_exe().unwrap().with_file_name("libfake_disk.so");
    symlink(stub, sandbox.path("libcuda.so")).unwrap();
    let folders = format!("{}:{}", sandbox.path("").display(), stand_in_folder().display());
    job(&sandbox, "", 1).env("LD_LIBRARY_PATH", folders).succeeds();
}
