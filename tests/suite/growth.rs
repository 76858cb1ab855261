//! Work that holds an operand in blocks must grow as a sort does, and not with blocks times rows.

use serde_json::Value;

use crate::support::Sandbox;

/// Runs a job that writes `output` in 24 MiB and roomily, for the same bytes. Returns the tight report.
fn tight(sandbox: &Sandbox, job: &str, output: &str) -> Value {
    sandbox.run(&format!("{job} --overwrite"));
    let roomy = sandbox.read(output);
    sandbox.run_within(&format!("{job} --page-cache 1GiB"), 24);
    assert!(sandbox.read(output) == roomy, "{job}");
    sandbox.json("r.json")
}

fn traffic(report: &Value) -> f64 {
    report["bytes_read"].as_f64().unwrap() + report["bytes_written"].as_f64().unwrap()
}

#[test]
fn a_gradient_of_values_moves_bytes_in_proportion_to_its_size() {
    let sandbox = Sandbox::new();
    let plan = "inputs = { a = 'a.spm', x = 'x.npy' }\n[[step]]\nname = 'd'\nop = 'gradient'\n\
                of = 'matmul'\nwrt = 'a'\na = 'a'\nb = 'x'\nupstream = 'x'\noutput = 'd.npy'";
    sandbox.write("p.toml", plan);
    let [small, large] = [100_000, 400_000].map(|nodes| {
        let edges = 2 * nodes;
        sandbox
            .run(&format!("generate uniform --nodes {nodes} --edges {edges} -o a.spm --overwrite"));
        sandbox.run(&format!("generate normal --shape {nodes},64 -o x.npy --overwrite"));
        tight(&sandbox, "run p.toml", "d.npy")
    });
    assert_eq!(large["steps"][0]["schedule"], "distributed runs");
    assert!(traffic(&large) < 6.0 * traffic(&small), "{small} {large}");
}

#[test]
fn so_does_the_square_of_a_nearly_empty_matrix() {
    let sandbox = Sandbox::new();
    let [small, large] = [1_500_000, 6_000_000].map(|nodes| {
        let edges = nodes / 50;
        sandbox
            .run(&format!("generate uniform --nodes {nodes} --edges {edges} -o a.spm --overwrite"));
        tight(&sandbox, "matmul a.spm a.spm -o c.spm", "c.spm")
    });
    assert!(large["steps"][0]["inner_chunks"].as_u64() > Some(12));
    assert!(traffic(&large) < 6.0 * traffic(&small), "{small} {large}");
}

/// So many blocks are more than the queues of a tight budget, so the runs are distributed twice. Some
/// rows are longer than a run may be.
#[test]
fn every_gradient_of_a_product_has_the_same_bytes_when_it_is_distributed() {
    let sandbox = Sandbox::new();
    for (seed, name) in ["a", "b"].into_iter().enumerate() {
        let graph = format!("power-law --nodes 6000 --edges 20000 --seed {seed}");
        sandbox.run(&format!("generate {graph} -o {name}.csv"));
        sandbox.run(&format!("import {name}.csv --nodes 6000 --duplicates sum -o {name}.spm"));
    }
    sandbox.run("generate normal --shape 6000,21 -o x.npy");
    sandbox.run("generate normal --shape 6000,21 -o g.npy --seed 1");
    sandbox.run("matmul a.spm x.npy -o y.npy --reduce max --arg-output arg.npy");
    sandbox.run("matmul a.spm b.spm -o c.spm");
    let inputs = "a = 'a.spm', b = 'b.spm', c = 'c.spm', x = 'x.npy', g = 'g.npy', arg = 'arg.npy'";
    let (max, sparse) =
        ("b = 'x'\nupstream = 'g'\nreduce = 'max'\narg = 'arg'", "b = 'b'\nupstream = 'c'");
    for (wrt, keys) in [
        ("a", "b = 'x'\nupstream = 'g'\nreduce = 'mean'"),
        ("a", max),
        ("b", max),
        ("a", sparse),
        ("b", sparse),
    ] {
        for dtype in ["f16", "f32", "f64"] {
            let step = format!(
                "name = 'd'\nop = 'gradient'\nof = 'matmul'\nwrt = '{wrt}'\na = 'a'\n{keys}\n\
                 output = 'd.npy'\ndtype = '{dtype}'"
            );
            sandbox.write("p.toml", format!("inputs = {{ {inputs} }}\n[[step]]\n{step}"));
            sandbox.run("run p.toml --overwrite");
            let whole = sandbox.read("d.npy");
            sandbox.run_within("run p.toml --inner-chunks 500 --row-chunks 3", 26);
            assert_eq!(
                sandbox.json("r.json")["steps"][0]["schedule"],
                "distributed runs",
                "{step}"
            );
            assert!(sandbox.read("d.npy") == whole, "{step}");
        }
    }
}
