//! The ways in which a product moves fewer bytes. Each must be taken, and must change no bit.

use crate::{
    public_data::python,
    support::{Array, Sandbox},
};

const NODES: usize = 60_000;
const WIDTH: usize = 48;

/// A graph so sparse that a few rows reach only a part of it in three hops.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("generate power-law --nodes {NODES} --edges 300000 -o g.spm"));
    sandbox.run(&format!("generate normal --shape {NODES},{WIDTH} -o x.npy"));
    sandbox
}

fn size_of_file(sandbox: &Sandbox, name: &str) -> f64 {
    sandbox.path(name).metadata().unwrap().len() as f64
}

#[test]
fn earlier_hops_compute_only_the_rows_that_are_read() {
    let (sandbox, rows) = (sandbox(), [59_999, 17, 31_000, 17, 4, 44_444]);
    sandbox.write("ids.npy", Array::new("<i8", &[6], rows.map(|row| row as f64)).to_npy());
    for recipe in ["--recipe sgc", "--recipe appnp --weights mean", "--norm row --fixed 0:9000"] {
        let job = format!("propagate g.spm x.npy --hops 4 --keep 0-4 {recipe} --overwrite");
        sandbox.run(&format!("{job} -o all"));
        for how in ["", "--col-chunks 3 --inner-chunks 1 --page-cache 0", "--inner-chunks 5"] {
            let said = sandbox.run(&format!("{job} -o some --rows ids.npy {how} -v")).err;
            assert!(said.contains("numbering the rows that are needed"), "{recipe} {how}: {said}");
            let sum = recipe.contains("--weights").then(|| "sum.npy".to_owned());
            for name in (0..=4).map(|hop| format!("hop_{hop}.npy")).chain(sum) {
                let [all, some] = ["all", "some"].map(|to| sandbox.read(&format!("{to}/{name}")));
                let want = rows.iter().flat_map(|row| &all[128 + 4 * WIDTH * row..][..4 * WIDTH]);
                assert!(some[128..].iter().eq(want), "{name}, {recipe} {how}");
            }
        }
    }
}

#[test]
fn spare_memory_takes_the_place_of_scratch_and_of_second_reads() {
    let sandbox = sandbox();
    let job = "propagate g.spm x.npy --hops 3 --keep last --col-chunks 3 --inner-chunks 1 \
               --page-cache 0 --device cpu --threads 2";
    let traffic = |folder: &str, mib| {
        sandbox.run_within(&format!("{job} -o {folder}"), mib);
        let report = sandbox.json("r.json");
        ["bytes_read", "bytes_written"].map(|key| report[key].as_f64().unwrap())
    };
    let ([tight_read, tight_written], [read, written]) =
        (traffic("tight", 28), traffic("ample", 128));
    assert!(sandbox.read("tight/hop_3.npy") == sandbox.read("ample/hop_3.npy"));

    let [graph, x] = ["g.spm", "x.npy"].map(|name| size_of_file(&sandbox, name));
    assert!(read < 1.5 * (x + 2.0 * graph) && written < 1.1 * x, "{read} read, {written} written");
    assert!(tight_read > 2.0 * x && tight_written > 2.0 * x, "{tight_read}, {tight_written}");
}

#[test]
fn a_deflated_archive_is_inflated_beside_its_import() {
    let (Some(python), sandbox) = (python("numpy"), Sandbox::new()) else { return };
    let save = "import numpy as np\n\
                random = np.random.default_rng(0)\n\
                edges, x = random.integers(0, 40_000, (2, 400_000)), random.random((40_001, 32), 'f4')\n\
                np.save('edges.npy', edges), np.save('x.npy', x)\n\
                np.savez_compressed('data.npz', edge_index=edges, node_feat=x)";
    python(&sandbox, &["-c", save]);
    let options = "--undirected --hops 2 --keep last --threads 2 --device cpu";
    sandbox.run(&format!("propagate edges.npy x.npy {options} -o plain"));

    let job = |[edges, x]: [&str; 2], how| format!("propagate {edges} {x} {options} {how} -o out");
    let members = ["data.npz:edge_index", "data.npz:node_feat"];
    for (inputs, how, mib) in [
        (members, "", 128),
        (members, "--page-cache 0", 128),
        (members, "--page-cache 0", 24),
        (["edges.npy", "x.npy"], "--page-cache 0", 64),
    ] {
        sandbox.run_within(&job(inputs, how), mib);
        assert!(sandbox.read("out/hop_2.npy") == sandbox.read("plain/hop_2.npy"), "{how} {mib}");
    }

    // The features fill the archive's second half.
    let mut archive = sandbox.read("data.npz");
    let within_features = archive.len() - 100_000;
    archive[within_features] ^= 1;
    let damaged = format!("{} --memory 128MiB --overwrite", job(members, ""));
    sandbox.write("data.npz", archive).spmill(&damaged).fails(&["data.npz:node_feat", "damaged"]);
}
