//! Fused steps give the bytes that they give alone, and write less.

use std::fs;

use serde_json::Value;

use crate::support::{Array, Sandbox, faults::Trial};

/// Chains before and after products, with several results, chosen rows, and types that change.
pub const PLAN: &str = r#"
version = 1
inputs = { g = "g.spm", x = "x.npy", w = "w.npy", ids = "ids.csv" }
step = [
    { name = "unit", op = "map", expr = "(x - col_mean(x)) / row_l2(x)" },
    { name = "hops", op = "propagate", graph = "g", x = "unit", hops = 2, recipe = "appnp" },
    { name = "wide", op = "matmul", a = "hops", b = "w" },
    { name = "active", op = "map", expr = "gelu(wide)", dtype = "f16", output = "out/active.npy" },
    { name = "some", op = "select", x = "active", columns = ["90:99", "3:4"] },
    { name = "joined", op = "concat", parts = ["some", "x"], axis = "columns" },
    { name = "most", op = "matmul", a = "g", b = "joined", reduce = "max" },
    { name = "best", op = "map", expr = "row_argmax(joined)", output = "out/best.csv" },
    { name = "soft", op = "map", expr = "softmax(most + joined)" },
    { name = "few", op = "select", x = "soft", rows = "ids", output = "out/few.npy" },
    { name = "double", op = "convert", x = "x", dtype = "f64" },
    { name = "square", op = "mul", a = "double", b = "x" },
    { name = "last", op = "matmul", a = "square", b = "w", rows = "ids", output = "out/last.npy" },
]
"#;

const FILES: [&str; 4] = ["active.npy", "best.csv", "few.npy", "last.npy"];

fn leads(report: &Value) -> Vec<&str> {
    let steps = report["steps"].as_array().unwrap();
    steps.iter().map(|step| step["fused_into"].as_str().unwrap_or("")).collect()
}

#[test]
fn every_kind_of_group_keeps_its_bytes_under_any_cut() {
    let sandbox = crate::faults::sandbox();
    sandbox.write("plan.toml", PLAN);
    let results = || FILES.map(|name| sandbox.read(&format!("out/{name}")));
    sandbox.spmill("run plan.toml").env("SPMILL_FUSION", "off").succeeds();
    let alone = results();

    let explained = sandbox.run("explain plan.toml").out;
    assert!(explained.contains("wide: matmul, fused into `hops`"), "{explained}");
    sandbox.run("run plan.toml --overwrite --report r.json");
    let wanted = [
        "hops", "", "hops", "hops", "hops", "hops", "", "hops", "most", "most", "last", "last", "",
    ];
    assert_eq!(leads(&sandbox.json("r.json")), wanted);
    assert!(results() == alone);

    for cut in
        ["--memory 22MiB", "--memory 30MiB --row-chunks 5", "--col-chunks 7", "--inner-chunks 3"]
    {
        // Inner chunks change the rounding of a dense product, fused or not.
        let job = format!("run plan.toml --overwrite {cut}");
        sandbox.spmill(&job).env("SPMILL_FUSION", "off").succeeds();
        let alone = results();
        sandbox.run(&job);
        assert!(results() == alone, "{cut}");
    }

    fs::remove_dir_all(sandbox.path("out")).unwrap();
    for (shard, memory) in [(0, "22MiB"), (1, "1GiB")].into_iter().cycle().take(12) {
        sandbox.run(&format!("run plan.toml --shard {shard}/2 --memory {memory}"));
    }
    assert!(results() == alone, "in shards");
}

#[test]
fn panels_of_all_rows_and_of_chosen_rows_are_not_taken_for_each_other() {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 60000 --edges 200000 -o g.spm");
    sandbox.run("generate normal --shape 60000,64 -o x.npy");
    let plan = "version = 1\ninputs = { g = 'g.spm', x = 'x.npy' }\nstep = [\
        { name = 'p', op = 'matmul', a = 'g', b = 'x' },\
        { name = 'y', op = 'select', x = 'p', rows = '1000:2000', output = 'out/y.npy' }]";
    sandbox.write("plan.toml", plan);
    let trial = Trial::new(sandbox, "run plan.toml --col-chunks 4 --memory 28MiB");
    for (first, then) in [("off", "on"), ("on", "off")] {
        for percent in [50, 65] {
            trial.reset();
            let kill = Some(("kill", trial.calls * percent / 100));
            assert_eq!(
                trial.call("", kill).env("SPMILL_FUSION", first).outcome().status,
                Some(137)
            );
            let context = format!("a kill at {percent}% with fusion {first}");
            trial.finish(trial.call("", None).env("SPMILL_FUSION", then), &context);
        }
    }
}

/// Runs a plan alone and fused within a budget, and returns the bytes that each run wrote.
fn written(sandbox: &Sandbox, result: &str, mib: u64) -> [f64; 2] {
    let job = format!("run plan.toml --memory {mib}MiB --page-cache 0 --overwrite --report r.json");
    let run = |fusion| {
        sandbox.spmill(&job).env("SPMILL_FUSION", fusion).stays_within(mib);
        (sandbox.json("r.json")["bytes_written"].as_f64().unwrap(), sandbox.read(result))
    };
    let [(alone, want), (fused, got)] = ["off", "on"].map(run);
    assert!(got == want);
    [alone, fused]
}

#[test]
fn graphsage_writes_well_under_half_as_much() {
    let (sandbox, nodes) = (Sandbox::new(), 300_000);
    sandbox.run(&format!("generate power-law --nodes {nodes} --edges {} -o graph.spm", 5 * nodes));
    let mut inputs = "graph = 'graph.spm'\n".to_owned();
    let weights = [("near_1", "100,256"), ("self_1", "100,256"), ("bias_1", "256")];
    let narrow = [("near_2", "256,47"), ("self_2", "256,47"), ("bias_2", "47")];
    let x = format!("{nodes},100");
    for (seed, (name, shape)) in weights.into_iter().chain(narrow).chain([("x", &*x)]).enumerate() {
        sandbox.run(&format!("generate normal --shape {shape} --seed {seed} -o {name}.npy"));
        inputs += &format!("{name} = '{name}.npy'\n");
    }
    let (_, steps) = include_str!("../../examples/graphsage.toml").split_once("[[step]]").unwrap();
    sandbox.write("plan.toml", format!("version = 1\n[inputs]\n{inputs}[[step]]{steps}"));
    let [alone, fused] = written(&sandbox, "out/logits.npy", 128);
    assert!(fused < 0.4 * alone, "{fused} of {alone}");
}

#[test]
fn a_normalisation_rides_on_the_layout_and_chosen_rows_are_all_that_is_read() {
    let (sandbox, bytes) = (Sandbox::new(), (40_000 * 128 * 4) as f64);
    sandbox.run("generate power-law --nodes 40000 --edges 200000 -o g.spm");
    sandbox.run("generate normal --shape 40000,128 -o x.npy");
    sandbox.write("ids.npy", Array::new("<i8", &[3], [39_000.0, 7.0, 7.0]).to_npy());
    let plan = |last: &str| {
        let inputs = "version = 1\ninputs = { g = 'g.spm', x = 'x.npy', ids = 'ids.npy' }";
        let unit = "{ name = 'unit', op = 'map', expr = 'x / row_l2(x)' }";
        sandbox.write("plan.toml", format!("{inputs}\nstep = [{unit}, {{ name = 'y', {last} }}]"));
    };
    plan(
        "op = 'propagate', graph = 'g', x = 'unit', hops = 2, keep = 'last', output = 'y', chunks.columns = 4",
    );
    let [alone, fused] = written(&sandbox, "y/hop_2.npy", 40);
    assert!(fused < alone - 0.7 * bytes, "{fused} of {alone}");

    plan("op = 'select', x = 'unit', rows = 'ids', output = 'y.npy'");
    let [_, fused] = written(&sandbox, "y.npy", 40);
    let read = sandbox.json("r.json")["bytes_read"].as_f64().unwrap();
    assert!(fused < 0.01 * bytes && read < 0.2 * bytes, "{fused} written, {read} read");
}
