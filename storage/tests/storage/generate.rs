//! Random data: the same under any resources, and distributed as it says.

use spmill_matrix::{Bytes, Codec, Distribution};
use spmill_storage::{IoContext, NoProgress, generate_graph, normal};

use crate::rig::{Rig, assert_says, bytes_of, triples};

#[test]
fn a_graph_depends_only_on_its_seed() {
    let rig = Rig::new();
    for kind in [Distribution::PowerLaw, Distribution::Uniform] {
        let bytes = |seed, io| {
            let store =
                generate_graph(kind, 30_000, 500_000, seed, rig.scratch(), Codec::Raw, io).unwrap();
            store.verify(&NoProgress).unwrap();
            assert_eq!((store.stats().rows, store.stats().nnz), (30_000, 500_000));
            bytes_of(store.file())
        };
        let (small, large) = (rig.io(IoContext::FLOOR, 1), rig.io(Bytes::mib(64), 3));
        assert!(bytes(1, small) == bytes(1, large));
        assert!(bytes(1, large) != bytes(2, large));
    }
}

#[test]
fn both_ends_follow_a_power_law() {
    let (rig, nodes) = (Rig::new(), 100_000);
    let generate = |nodes| {
        generate_graph(
            Distribution::PowerLaw,
            nodes,
            3_000_000,
            1,
            rig.scratch(),
            Codec::Zstd,
            rig.io(Bytes::mib(64), 2),
        )
    };
    assert_says(generate(0), &["--nodes"]);
    let store = generate(nodes).unwrap();
    assert!(store.file().size() < 2 * store.stats().nnz);
    let mut degrees = [vec![0; nodes as usize], vec![0; nodes as usize]];
    for (row, column, _) in triples(&store) {
        degrees[0][row as usize] += 1;
        degrees[1][column as usize] += 1;
    }
    for degrees in degrees {
        let hubs =
            |least| (0..nodes).filter(|&node| degrees[node as usize] >= least).collect::<Vec<_>>();
        let exponent = 1.0 + (hubs(60).len() as f64 / hubs(600).len() as f64).log10();
        assert!((2.4..2.6).contains(&exponent), "{exponent}");
        let low = hubs(60).iter().filter(|&&node| node < nodes / 2).count() as f64;
        assert!((0.45..0.55).contains(&(low / hubs(60).len() as f64)), "hubs are scattered");
    }
}

#[test]
fn normal_values_are_normal_under_any_cut() {
    let mut values = vec![0.0; 1_000_000];
    normal(7, 0, &mut values);
    assert_eq!(values[..3], [-1.544339, 1.0532945, 1.1741279], "the stream never changes");
    for (first, len) in [(0, 0), (1, 1), (63, 2), (1001, 777)] {
        let mut part = vec![0.0; len];
        normal(7, first as u64, &mut part);
        assert_eq!(part, values[first..][..len]);
    }

    let mean = |term: &dyn Fn(usize) -> f32| {
        (0..999_000).map(|at| f64::from(term(at))).sum::<f64>() / 999e3
    };
    for (power, moment, margin) in
        [(1, 0.0, 0.004), (2, 1.0, 0.006), (3, 0.0, 0.016), (4, 3.0, 0.04)]
    {
        assert!((mean(&|at| values[at].powi(power)) - moment).abs() < margin, "moment {power}");
    }
    for lag in [1, 32, 64] {
        assert!(mean(&|at| values[at] * values[at + lag]).abs() < 0.004, "lag {lag}");
    }
}
