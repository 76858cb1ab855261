//! `propagate` beyond the product: teleports, clamps, fixed rows, sums of hops and sparse features.

use crate::support::{Array, Sandbox, Sparse};

/// The path 0-1-2, and node 3 alone.
fn path() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("g.txt", "0 1\n1 2\n");
    sandbox.write("x.npy", Array::f32(&[4], [1.0, 10.0, 100.0, 1000.0]).to_npy());
    sandbox
}

#[track_caller]
fn assert_near(got: Array, want: &[f64]) {
    let near =
        got.values.iter().zip(want).all(|(got, want)| (got - want).abs() <= 1e-5 * want.abs());
    assert!(near && got.values.len() == want.len(), "{:?} is not {want:?}", got.values);
}

#[test]
fn appnp_keeps_its_last_hop() {
    let sandbox = path();
    sandbox.run("propagate g.txt x.npy -o out --hops 2 --recipe appnp --undirected");
    assert_near(sandbox.array("out/hop_2.npy"), &[17.105597, 36.443302, 51.508091, 1000.0]);
    assert!(!sandbox.path("out/hop_1.npy").exists());
}

#[test]
fn labels_spread_from_a_sparse_matrix() {
    let sandbox = path();
    sandbox.write("y.npz", Sparse::new(2, &[&[(0, 1.0)], &[], &[(1, 1.0)], &[]]).to_npz());
    sandbox.run("propagate g.txt y.npz -o out --hops 2 --recipe label-prop --undirected");
    let between = 0.09 * 0.5f64.sqrt();
    assert_near(
        sandbox.array("out/hop_2.npy"),
        &[0.505, 0.405, between, between, 0.405, 0.505, 0.0, 0.0],
    );
}

#[test]
fn a_sum_of_hops_is_the_one_result_and_hops_can_still_be_named() {
    let sandbox = path();
    sandbox.write("plan.toml", "inputs = { g = { path = 'g.txt', undirected = true }, x = 'x.npy' }
        step = [
            { name = 'hops', op = 'propagate', graph = 'g', x = 'x', hops = 2, recipe = 'mean', weights = 'mean', rows = [2, 0], fixed = '1:2', output = 'out' },
            { name = 'sum', op = 'convert', x = 'hops', output = 'sum.npy' },
            { name = 'one', op = 'convert', x = 'hops[1]', output = 'one.npy' },
        ]").run("run plan.toml");
    assert_near(sandbox.array("one.npy"), &[10.0, 10.0]);
    assert_near(sandbox.array("out/sum.npy"), &[40.0, 7.0]);
    assert!(sandbox.read("sum.npy") == sandbox.read("out/sum.npy"));
    assert!(!sandbox.path("out/hop_2.npy").exists());
}

#[test]
fn senseless_settings_are_refused() {
    let sandbox = path();
    for (flags, words) in [
        ("--teleport 1.5", "from 0 to 1, not 1.5"),
        ("--teleport NaN", "from 0 to 1, not NaN"),
        ("--clamp 1,-1", "not [1, -1]"),
        ("--weights 1,2", "takes 3 finite numbers"),
        ("--fixed 0:5", "within the 4 rows"),
    ] {
        sandbox.spmill(&format!("propagate g.txt x.npy -o out --hops 2 {flags}")).fails(&[words]);
    }
}
