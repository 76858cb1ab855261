//! Several GPUs give the CPU's bytes, and each does a part of the work.

use std::env;

use serde_json::Value;

use crate::support::{Sandbox, skip};

/// Between them, they share panels, row chunks, row chunks of sums, and the rows of a dense product.
const JOBS: [(&str, &str); 8] = [
    ("propagate g.spm wide.npy --hops 3 --keep last -o", "/hop_3.npy"),
    ("propagate g.spm wide.npy --hops 2 --weights mean --recipe appnp --rows 7:200 -o", "/sum.npy"),
    ("propagate g.spm narrow.npy --hops 3 -o", "/hop_3.npy"),
    ("propagate g.spm narrow.npy --hops 2 --inner-chunks 3 --row-chunks 12 -o", "/hop_2.npy"),
    ("matmul g.spm wide.npy --reduce max -o", ".npy"),
    ("matmul g.spm narrow.npy --row-chunks 60 --col-chunks 2 -o", ".npy"),
    ("matmul wide.npy w.npy -o", ".npy"),
    ("matmul v.npy g.spm -o", ".npy"),
];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 300 --edges 4000 -o g.spm");
    for (name, shape) in [("wide", "300,50"), ("narrow", "300,3"), ("w", "50,5"), ("v", "4,300")] {
        sandbox.run(&format!("generate normal --shape {shape} -o {name}.npy"));
    }
    sandbox
}

/// Runs each job on the CPU and has `on_cards` run it too, with an output of the given name.
fn compare(sandbox: &Sandbox, mut on_cards: impl FnMut(&str)) {
    for (number, (job, file)) in JOBS.into_iter().enumerate() {
        let output =
            |name| format!("{name}{number}{}", if file.starts_with('/') { "" } else { file });
        sandbox.run(&format!("{job} {} --device cpu", output("cpu")));
        on_cards(&format!("{job} {} --overwrite --report r.json", output("gpu")));
        assert!(
            sandbox.read(&format!("cpu{number}{file}"))
                == sandbox.read(&format!("gpu{number}{file}")),
            "{job}"
        );
    }
}

fn launches(sandbox: &Sandbox) -> Vec<u64> {
    let log = sandbox.json("log.json");
    log["devices"]
        .as_array()
        .unwrap()
        .iter()
        .map(|device| device["launches"].as_u64().unwrap())
        .collect()
}

#[test]
fn one_two_and_three_of_unequal_sizes() {
    let sandbox = sandbox();
    for (device, used) in
        [("cuda:1", [false, true, false]), ("cuda:2,0", [true, false, true]), ("cuda", [true; 3])]
    {
        let mut seed = 0;
        compare(&sandbox, |job| {
            seed += 1;
            let call = sandbox.spmill(&format!("{job} --device {device}")).on_stand_in(seed);
            call.env("FAKE_CUDA_MEMORY", "4000000,600000,1500000")
                .env("FAKE_CUDA_LOG", "log.json")
                .succeeds();
            assert!(
                launches(&sandbox).iter().map(|&count| count > 0).eq(used),
                "{job} on {device}"
            );
            assert_eq!(
                sandbox.json("r.json")["bytes_uploaded"],
                sandbox.json("log.json")["bytes_uploaded"]
            );
        });
    }
    assert_eq!(sandbox.json("r.json")["steps"][0]["device"], "cuda:0,1,2");
}

#[test]
fn every_real_card() {
    if env::var_os("SPMILL_TEST_GPU").is_none() {
        return skip("SPMILL_TEST_GPU is not set");
    }
    let sandbox = sandbox();
    let listed: Value = serde_json::from_str(&sandbox.run("devices --json").out).unwrap();
    for count in 1..=listed["cuda"].as_array().unwrap().len().min(3) {
        let device = format!(
            "cuda:{}",
            Vec::from_iter((0..count).map(|number| number.to_string())).join(",")
        );
        compare(&sandbox, |job| {
            sandbox.run(&format!("{job} --device {device}"));
            assert_eq!(sandbox.json("r.json")["steps"][0]["device"], device);
        });
    }
}

#[test]
fn one_product_reads_the_graph_once_and_wide_hops_stay_on_their_cards() {
    let sandbox = sandbox();
    let traffic = |job: &str, device: &str| {
        let call = sandbox.spmill(&format!("{job} --overwrite --report r.json --device {device}"));
        // A run that is slow enough would download a hop to save it.
        let call = call.env("SPMILL_CHECKPOINT_SECONDS", 3600);
        call.on_stand_in(1).env("FAKE_CUDA_MEMORY", "4000000,4000000").succeeds();
        ["bytes_uploaded", "bytes_downloaded"]
            .map(|key| sandbox.json("r.json")[key].as_u64().unwrap())
    };
    let [one, two] =
        ["cuda:0", "cuda"].map(|device| traffic("matmul g.spm narrow.npy -o y.npy", device)[0]);
    assert!(two < one + 4000 * 4 / 2, "{two} after {one}");
    let downloaded = traffic("propagate g.spm wide.npy -o out --hops 5 --keep last", "cuda")[1];
    assert!(downloaded < 2 * 300 * 50 * 4, "{downloaded}");
}

#[test]
fn a_card_that_is_too_small_is_left_out_and_one_that_shrinks_gets_a_smaller_plan() {
    let (sandbox, job) =
        (sandbox(), "propagate g.spm wide.npy --hops 2 --keep last --report r.json -o");
    sandbox.run(&format!("{job} cpu --device cpu"));
    let on_cards =
        |name: &str| sandbox.spmill(&format!("{job} {name} --device cuda")).on_stand_in(2);
    on_cards("few").env("FAKE_CUDA_MEMORY", "900000,1000,800000").succeeds();
    assert_eq!(sandbox.json("r.json")["steps"][0]["device"], "cuda:0,2");

    let outcome = on_cards("less").env("FAKE_CUDA_REAL_MEMORY", 90_000).succeeds();
    assert!(outcome.err.contains("planned again"), "{outcome:?}");
    assert!(sandbox.json("r.json")["steps"][0]["device_memory_bytes"].as_u64().unwrap() <= 90_000);
    assert!(["few", "less"].iter().all(|name| sandbox.read(&format!("{name}/hop_2.npy")) == sandbox.read("cpu/hop_2.npy")));
    on_cards("none").env("FAKE_CUDA_REAL_MEMORY", 100).fails(&["GPU's budget is too small"]);
    assert_eq!(sandbox.spmill(&format!("{job} twice --device cuda:0,0")).outcome().status, Some(2));
}
