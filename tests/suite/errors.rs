//! Each mistake gets a clear error, and leaves earlier results as they were.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Array, Sandbox, Sparse};

const JOB: &str = "matmul g.spm x.npy -o out/y.npy";

/// A folder in which `JOB` has been run.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 40000 --edges 200000 -o g.spm");
    sandbox.run("generate normal --shape 40000,128 -o x.npy");
    sandbox.run(JOB);
    sandbox
}

/// What is in `out`, and the bytes of the result.
fn results(sandbox: &Sandbox) -> (Vec<std::ffi::OsString>, Vec<u8>) {
    let mut names: Vec<_> = fs::read_dir(sandbox.path("out"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    names.sort();
    (names, sandbox.read("out/y.npy"))
}

#[test]
fn a_failed_job_harms_nothing_even_with_overwrite() {
    let sandbox = sandbox();
    let (before, store, x) = (results(&sandbox), sandbox.read("g.spm"), sandbox.read("x.npy"));
    let mut damaged = store.clone();
    damaged[store.len() / 2] ^= 1;
    sandbox
        .write("short.npy", Array::f32(&[3, 2], [0.0; 6]).to_npy())
        .write("past.txt", "0 1\n2 40000\n")
        .write("past.npz", Sparse::new(3, &[&[(3, 1.0)]]).to_npz())
        .write("cut.npy", &x[..x.len() - 1])
        .write("cut.spm", &store[..store.len() - 100])
        .write("cut.npz", &Sparse::new(3, &[&[(0, 1.0)]]).to_npz()[..300])
        .write("damaged.spm", damaged);
    std::os::unix::fs::symlink("past.txt", sandbox.path("link.json")).unwrap();
    for (inputs, words) in [
        ("g.spm short.npy", &["g.spm is 40000 x 40000", "short.npy is 3 x 2"][..]),
        ("past.txt x.npy", &["past.txt", "line 2", "40000"]),
        ("past.npz short.npy", &["past.npz", "3"]),
        ("g.spm cut.npy", &["cut.npy", "cut off"]),
        ("cut.spm x.npy", &["cut.spm", "cut off"]),
        ("cut.npz short.npy", &["cut.npz"]),
        ("damaged.spm x.npy", &["damaged.spm", "block"]),
        ("g.spm absent.npy", &["absent.npy", "No such file"]),
        ("g.spm g.spm", &["a sparse matrix is written as"]),
        ("x.npy x.npy --reduce max", &["x.npy is dense"]),
        ("g.spm x.npy --memory 1MiB", &["--memory"]),
        (
            "g.spm x.npy --memory 24MiB --row-chunks 1 --col-chunks 1",
            &["--row-chunks", "--col-chunks"],
        ),
        ("g.spm x.npy --arg-output out/arg.npy", &["--reduce min or max"]),
        ("g.spm x.npy --reduce max --arg-output out/./y.npy", &["written twice"]),
        ("g.spm x.npy --report x.npy", &["x.npy is an input"]),
        ("g.spm x.npy --report absent/../x.npy", &["does not exist"]),
        ("g.spm x.npy --report short.npy", &["short.npy is in the way"]),
        ("g.spm x.npy --report out", &["folder"]),
        ("g.spm x.npy --report link.json", &["link"]),
        ("g.spm out/y.npy", &["out/y.npy is an input"]),
    ] {
        sandbox.spmill(&format!("matmul {inputs} -o out/y.npy --overwrite")).fails(words);
        assert!(results(&sandbox) == before, "{inputs}");
    }
    sandbox.spmill("verify damaged.spm").fails(&["damaged.spm", "block"]);
    sandbox.spmill("matmul g.spm x.npy -o y.h5").fails(&["y.h5", ".npy"]);
}

#[test]
fn a_scale_that_f32_cannot_hold_asks_for_f64() {
    let (sandbox, job) = (Sandbox::new(), "propagate e.txt x.npy -o out --hops 1 --recipe mean");
    sandbox
        .write("e.txt", "0 1 1e-50\n1 0 1e60\n")
        .write("x.npy", Array::f32(&[2], [1.0; 2]).to_npy());
    sandbox.spmill(job).fails(&["--dtype f64"]);
    sandbox.run(&format!("{job} --dtype f64 --memory 1PiB"));
    assert!(sandbox.array("out/hop_1.npy").values.iter().all(|value| (value - 1.0).abs() < 1e-15));
}

#[test]
fn cuda_without_a_gpu_is_an_error() {
    let sandbox = sandbox();
    let call = sandbox.spmill(&format!("{JOB} --overwrite --device cuda"));
    call.env("CUDA_VISIBLE_DEVICES", "").fails(&["needs a usable GPU", "--device cpu"]);
}

#[test]
fn what_a_budget_error_suggests_works() {
    let sandbox = sandbox();
    let before = results(&sandbox);
    let suggestion = |options: &str, from: &str, words: usize| {
        let message = sandbox.spmill(&format!("{JOB} --overwrite {options}")).fails(&[from]).err;
        let suggested = message[message.find(from).unwrap()..].split_whitespace().take(words);
        suggested.collect::<Vec<_>>().join(" ").replace('.', "")
    };
    let counts = suggestion("--memory 24MiB --row-chunks 1 --col-chunks 1", "--row-chunks", 6);
    for options in [suggestion("--memory 1MiB", "--memory", 2), format!("--memory 24MiB {counts}")]
    {
        sandbox.run(&format!("{JOB} --overwrite {options}"));
        assert!(results(&sandbox) == before, "{options}");
    }
}

#[test]
fn a_job_is_done_once_and_does_not_replace_another() {
    let sandbox = sandbox();
    let before = results(&sandbox);
    let modified = || fs::metadata(sandbox.path("out/y.npy")).unwrap().modified().unwrap();
    let first = modified();
    let again =
        sandbox.run("matmul ./g.spm x.npy -o out/../out/y.npy --memory 40MiB --row-chunks 9");
    assert!(again.err.contains("nothing to do") && modified() == first);

    sandbox.spmill(&format!("{JOB} --reduce max")).fails(&[
        "out/y.npy",
        "another job",
        "--overwrite",
    ]);
    assert!(results(&sandbox) == before);

    fs::remove_file(sandbox.path("out/y.npy")).unwrap();
    sandbox.run(JOB);
    assert!(results(&sandbox) == before);

    sandbox.run("generate normal --shape 40000,128 -o x.npy --seed 1 --overwrite");
    sandbox.spmill(JOB).fails(&["--overwrite"]);
    sandbox.run(&format!("{JOB} --overwrite"));
    assert!(results(&sandbox) != before);

    sandbox.write("out/y.npy", "edited").spmill(JOB).fails(&["--overwrite"]);
    assert_eq!(sandbox.read("out/y.npy"), b"edited");
}

#[test]
fn a_signal_ends_a_run_with_130_and_a_second_run_is_told_of_the_first() {
    let sandbox = sandbox();
    let job = "propagate g.spm x.npy -o out --hops 100000 --keep last";
    let before = results(&sandbox);
    for signal in [Signal::INT, Signal::TERM] {
        let mut child = sandbox
            .spmill(&format!("{job} --device cpu -v"))
            .0
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(log.any(|line| line.contains("multiplying")));
        sandbox.spmill(job).fails(&["another run is writing"]);
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(log.last().unwrap(), "error: interrupted");
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert!(results(&sandbox) == before);
    }
}
