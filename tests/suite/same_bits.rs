//! A result is right, and has the same bytes however the CPU goes about it.

use proptest::{prelude::*, sample::select};

use crate::support::{
    Array, Sandbox, Sparse,
    case::{cases, cuts},
    seeded,
};

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn under_any_chunks_threads_and_instruction_set(
        case in cases(300),
        ways in prop::collection::vec((cuts(), select(spmill::devices().cpu.instruction_sets)), 3),
    ) {
        let sandbox = case.sandbox();
        case.call(&sandbox, "whole", "").succeeds();
        case.assert_right(&sandbox, "whole");
        for (cut, isa) in ways {
            case.call(&sandbox, "cut", &cut).env("SPMILL_ISA", isa).succeeds();
            case.assert_same_bytes(&sandbox, ["whole", "cut"], &format!("{cut} on {isa}"));
        }
    }
}

/// The order of the additions is part of what we promise, so this pins it, at every width that
/// takes another path through the kernel.
#[test]
fn a_sum_is_taken_in_segments_of_256_with_no_fused_step() {
    let noise = |i: usize| f64::from((i as f32 * 0.37).sin());
    let a = Sparse {
        columns: 700,
        rows: vec![(0..700).map(|j| (j as u32, noise(j + 9000))).collect()],
    };
    let sandbox = Sandbox::new();
    sandbox.write("a.npz", a.to_npz());
    for width in (1..=36).chain([63, 64, 65, 100, 127, 128, 129, 143, 145, 256, 257]) {
        let x = Array::f32(&[700, width], (0..700 * width).map(noise));
        let want = (0..width).map(|column| {
            let term = |&(j, weight): &(u32, f64)| {
                weight as f32 * x.values[j as usize * width + column] as f32
            };
            let segments = a.rows[0]
                .chunks(256)
                .map(|segment| segment.iter().map(term).fold(0.0, |sum, term| sum + term));
            f64::from(segments.fold(0.0f32, |total, sum| total + sum))
        });
        sandbox.write("x.npy", x.to_npy()).run("matmul a.npz x.npy -o y.npy --overwrite");
        assert_eq!(sandbox.array("y.npy"), Array::f32(&[1, width], want));
    }
}

/// Large enough for work to be shared among threads, and for the planner to cut it unasked.
#[test]
fn on_a_power_law_graph_under_any_budget() {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 60000 --edges 900000 -o g.spm");
    sandbox.run("generate normal --shape 60000,100 -o x.npy");
    for (job, results) in [
        ("propagate g.spm x.npy -o out --hops 3 --keep 1,3", ["out/hop_1.npy", "out/hop_3.npy"]),
        ("matmul g.spm x.npy -o y.npy --reduce min --arg-output arg.npy", ["y.npy", "arg.npy"]),
    ] {
        sandbox.run(&format!("{job} --threads 1"));
        let want = results.map(|name| sandbox.read(name));
        for how in [
            "--threads 7",
            "--memory 48MiB",
            "--memory 24MiB --page-cache 0",
            "--memory 32MiB --col-chunks 1",
        ] {
            sandbox.run(&format!("{job} --overwrite {how}"));
            assert!(results.map(|name| sandbox.read(name)) == want, "{job} differs under {how}");
        }
    }
}
