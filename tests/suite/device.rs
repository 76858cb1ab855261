//! The GPU gives the CPU's bytes. These run on the stand-in driver, and in the bundle on a real card.

use proptest::prelude::*;

use crate::support::{
    Array, Sandbox, Sparse,
    case::{cases, cuts},
    seeded,
};

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_operation_gives_the_cpus_bytes(case in cases(70), cut in cuts(), streams in 1..5, seed in 0..1000u64) {
        let sandbox = case.sandbox();
        case.call(&sandbox, "cpu", "--device cpu").succeeds();
        case.call(&sandbox, "gpu", &format!("{cut} --streams {streams}")).on_gpu(seed).succeeds();
        case.assert_same_bytes(&sandbox, ["cpu", "gpu"], &cut);
    }
}

#[test]
fn a_small_device_budget_is_kept_under_each_schedule() {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 2000 --edges 16000 -o g.spm");
    sandbox.run("generate normal --shape 2000,32 -o x.npy");
    let job = "propagate g.spm x.npy --hops 2 --keep last --overwrite";
    sandbox.run(&format!("{job} -o cpu --device cpu"));
    for (kib, counts, schedule) in [
        (32768, "", "whole"),
        (448, "--col-chunks 1 --inner-chunks 1", "whole"),
        (224, "--inner-chunks 1", "panels"),
        (160, "--col-chunks 1", "inner chunks"),
    ] {
        let call = sandbox
            .spmill(&format!("{job} -o gpu --device-memory {kib}KiB {counts} --report r.json"));
        call.on_gpu(kib).env("FAKE_CUDA_BUDGET", kib << 10).succeeds();
        let step = &sandbox.json("r.json")["steps"][0];
        assert_eq!(
            (step["device"].as_str(), step["schedule"].as_str()),
            (Some("cuda:0"), Some(schedule))
        );
        assert!(sandbox.read("gpu/hop_2.npy") == sandbox.read("cpu/hop_2.npy"), "under {kib} KiB");
    }
}

#[test]
fn a_row_wider_than_a_grid_in_fortran_order() {
    const WIDTH: usize = 1_048_577;
    let sandbox = Sandbox::new();
    let ones = bytemuck::cast_slice(&[1f32]).repeat(WIDTH);
    sandbox.write("x.npy", [Array::header("<f4", true, &[1, WIDTH]), ones].concat());
    sandbox.write("a.npz", Sparse::new(1, &[&[(0, 2.0)]]).to_npz());
    sandbox.spmill("matmul a.npz x.npy -o y.npy").on_gpu(1).succeeds();
    assert!(sandbox.array("y.npy") == Array::f32(&[1, WIDTH], vec![2.0; WIDTH]));
}

#[test]
fn subnormals_survive_and_f16_is_rounded_once() {
    let sandbox = Sandbox::new();
    let above_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
    sandbox.write("a.npz", Sparse::new(1, &[&[(0, 0.5)]]).to_npz());
    for (x, dtype, want) in [
        (Array::f32(&[1], [2f64.powi(-140)]), "f32", 2f64.powi(-141)),
        (Array::new("<f2", &[1], [2f64.powi(-23)]), "f16", 2f64.powi(-24)),
        (Array::new("<f8", &[1], [2.0 * above_a_tie]), "f16", 1.0 + 2f64.powi(-10)),
    ] {
        let job = format!("matmul a.npz x.npy -o y.npy --overwrite --dtype {dtype}");
        sandbox.write("x.npy", x.to_npy()).run(&job);
        assert_eq!(sandbox.array("y.npy").values, [want]);
        sandbox.spmill(&job).on_gpu(1).succeeds();
        assert_eq!(sandbox.array("y.npy").values, [want]);
    }
}
