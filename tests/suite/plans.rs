//! Plans, and the commands that are short ways to write them.

use serde_json::{Value, json};

use crate::support::{Array, Sandbox};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 900 --edges 7000 -o data/edges.csv");
    sandbox.run("generate normal --shape 900,20 --dtype f16 -o data/x.npy");
    sandbox
}

const PLAN: &str = r#"
version = 1

[resources]
memory = "64MiB"
device = "auto"
streams = 4

[chunks]
rows = 8
columns = 4
inner = 1

[inputs]
graph = { path = "edges.csv", undirected = true }
x = "x.npy"

[[step]]
name = "hops"
op = "propagate"
graph = "graph"
x = "x"
recipe = "sgc"
hops = 3
keep = "last"
output = "out/hops"

[[step]]
name = "neighbours"
op = "matmul"
a = "graph"
b = "hops[2]"
reduce = "mean"
chunks = { inner = 5 }
output = "out/neighbours.npy"
"#;

#[test]
fn later_steps_see_unwritten_results_unrounded() {
    let sandbox = sandbox();
    sandbox.write("data/plan.toml", PLAN).run("run data/plan.toml --row-chunks 7 --report r.json");
    let report = sandbox.json("r.json");
    let counts = |step: usize| {
        ["row", "col", "inner"].map(|axis| report["steps"][step][format!("{axis}_chunks")].clone())
    };
    assert_eq!([counts(0), counts(1)], [[7, 4, 1], [7, 4, 5]]);
    assert!(!sandbox.path("data/out/hops/hop_2.npy").exists());

    sandbox.run("propagate data/edges.csv data/x.npy -o wide --hops 2 --dtype f32 --undirected");
    sandbox.run(
        "matmul data/edges.csv wide/hop_2.npy -o y.npy --reduce mean --dtype f16 --undirected",
    );
    assert!(sandbox.read("data/out/neighbours.npy") == sandbox.read("y.npy"));
}

#[test]
fn explain_writes_nothing_and_has_the_keys_of_a_report() {
    let sandbox = sandbox();
    let forecast: Value = serde_json::from_str(
        &sandbox.write("data/plan.toml", PLAN).run("explain data/plan.toml --json").out,
    )
    .unwrap();
    assert!(!sandbox.path("data/out").exists());
    let (outcome, usage) = sandbox.spmill("run data/plan.toml --report r.json").measure();
    assert_eq!(outcome.status, Some(0), "{}", outcome.err);
    let report = sandbox.json("r.json");
    for key in ["seconds", "peak_memory_bytes", "bytes_read", "bytes_written"] {
        assert!(forecast[key].as_f64() > Some(0.0) && report[key].as_f64() > Some(0.0), "{key}");
    }
    for peak in [report["peak_memory_bytes"].as_u64().unwrap(), usage.peak_bytes] {
        assert!(peak <= forecast["peak_memory_bytes"].as_u64().unwrap());
    }
    for key in ["name", "op", "device", "row_chunks", "col_chunks", "inner_chunks"] {
        assert!(
            forecast["steps"][1][key] == report["steps"][1][key]
                && !report["steps"][1][key].is_null(),
            "{key}"
        );
    }
}

#[test]
fn a_printed_plan_is_the_same_job() {
    let sandbox = sandbox();
    let command = "propagate data/edges.csv data/x.npy -o out --hops 2 --keep 0,2 --norm row --transpose --memory 1GiB";
    let plan = sandbox.run(&format!("{command} --print-plan")).out;
    assert!(!sandbox.path("out").exists());
    assert_eq!(
        sandbox.write("plan.toml", plan).run("run plan.toml").out,
        "out/hop_0.npy\nout/hop_2.npy\n"
    );
    assert!(sandbox.run(command).err.contains("nothing to do"));

    sandbox.write("ones.npy", Array::f32(&[900], vec![1.0; 900]).to_npy());
    sandbox.run("run plan.toml --input x=ones.npy --overwrite");
    assert!(sandbox.array("out/hop_2.npy").values.iter().all(|value| (value - 1.0).abs() < 1e-5));
}

#[test]
fn a_mistake_in_the_last_step_stops_the_first() {
    let sandbox = sandbox();
    sandbox.run("generate normal --shape 7,2 -o data/small.npy");
    sandbox.run("import data/edges.csv -o data/g.spm --nodes 900");
    for (right, wrong, words) in [
        ("reduce = ", "reduec = ", &["plan.toml:33", "did you mean `reduce`"][..]),
        ("hops[2]", "hop[2]", &["step `neighbours`", "did you mean `hops`"]),
        ("hops[2]", "hops[4]", &["hops[4]"]),
        ("keep = \"last\"", "keep = \"2-5\"", &["hop 5"]),
        ("name = \"neighbours\"", "name = \"x\"", &["this name too"]),
        ("output = \"out/neighbours.npy\"", "", &["nothing uses its result"]),
        ("out/neighbours.npy", "out/hops/hop_3.npy", &["written twice"]),
    ] {
        sandbox
            .write("data/plan.toml", PLAN.replace(right, wrong))
            .spmill("run data/plan.toml")
            .fails(words);
        assert!(!sandbox.path("data/out").exists(), "{wrong}");
    }
    let plan = PLAN
        .replace("edges.csv", "g.spm")
        .replace("hops[2]", "small")
        .replace("[inputs]", "[inputs]\nsmall = 'small.npy'");
    sandbox
        .write("data/plan.toml", plan)
        .spmill("run data/plan.toml")
        .fails(&["900 x 900", "7 x 2"]);
    assert!(!sandbox.path("data/out").exists());
}

#[test]
fn a_matrix_survives_every_format() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "0 1 2.5\n2 1 -1\n2 2 4\n");
    for command in [
        "import a.txt -o b.spm --codec zstd",
        "export b.spm -o c.npz",
        "import c.npz -o d.spm",
        "export d.spm -o e.csv",
        "export e.csv -o f.npy",
    ] {
        sandbox.run(command);
    }
    assert_eq!(sandbox.array("f.npy"), Array::f32(&[3, 3], [0., 0., 0., 2.5, 0., -1., 0., 0., 4.]));
    for name in ["a.txt", "b.spm", "c.npz", "f.npy"] {
        assert_eq!(sandbox.run(&format!("verify {name}")).out, format!("{name}: ok\n"));
        let info: Value =
            serde_json::from_str(&sandbox.run(&format!("info {name} --json")).out).unwrap();
        let (kind, nnz) =
            if name == "f.npy" { ("dense", Value::Null) } else { ("sparse", json!(3)) };
        assert_eq!(
            [&info["kind"], &info["shape"], &info["dtype"], &info["nnz"]],
            [&json!(kind), &json!([3, 3]), &json!("f32"), &nnz]
        );
    }
}

#[test]
fn smtx_is_read_exactly_or_refused() {
    let sandbox = Sandbox::new();
    for text in ["2, 3, 3\n0 2 3 \n2 0 1 \n", "2,3,3\r\n0 2 3\r\n0 2 1"] {
        sandbox.write("a.SMTX", text).run("export a.SMTX -o a.npy --overwrite");
        assert_eq!(sandbox.array("a.npy"), Array::f32(&[2, 3], [1., 0., 1., 0., 1., 0.]));
    }
    assert!(sandbox.write("a.smtx", "1, 4, 0\n0 0\n").run("info a.smtx").out.contains("1 x 4"));
    for (text, words) in [
        ("2, 3\n0 0 0\n", ["line 1", "should have 3"]),
        ("2, 3, 900000000000000\n0 1 2\n", ["line 1", "cannot fit"]),
        ("2, 3, 3\n0 2\n0 2 1\n", ["line 2", "ends"]),
        ("2, 3, 3\n0 4 3\n0 2 1\n", ["line 2", "offsets rise"]),
        ("2, 3, 3\n0 2 3\n0 3 1\n", ["line 3, number 2", "past the 3 columns"]),
        ("2, 3, 3\n0 2 3\n0 -2 1\n", ["line 3", "`-2`"]),
        ("2, 3, 3\n0 2 3\n0 2", ["line 3", "ends"]),
        ("2, 3, 3\n0 2 3\n0 2 1\n0.5 0.1 0.2\n", ["line 3", "goes on"]),
    ] {
        sandbox.write("a.smtx", text).spmill("verify a.smtx").fails(&words);
    }
}

#[test]
fn notes_go_to_standard_error_and_scratch_where_it_is_told() {
    let sandbox = sandbox();
    let job = "propagate data/edges.csv data/x.npy -o out --hops 1 --overwrite --scratch elsewhere";
    assert!(sandbox.run(job).err.contains("--undirected"));
    assert!(!sandbox.run(&format!("{job} --undirected")).err.contains("--undirected"));
    assert!(sandbox.run(&format!("{job} --keep 0")).err.contains("does not write: hop_1.npy"));
    assert_eq!(sandbox.run(&format!("{job} --quiet")).err, "");
    assert!(sandbox.path("elsewhere").exists() && !sandbox.path("out/.spmill").exists());
}

#[test]
fn generated_data_depends_on_the_seed_alone() {
    let sandbox = Sandbox::new();
    for (what, name) in
        [("normal --shape 9000,300", "x.npy"), ("power-law --nodes 50000 --edges 1500000", "g.spm")]
    {
        let bytes = |options: &str| {
            sandbox.run(&format!("generate {what} -o {name} --overwrite {options}"));
            sandbox.read(name)
        };
        let first = bytes("--seed 3");
        assert!(
            first == bytes("--seed 3 --memory 20MiB --threads 3") && first != bytes("--seed 4"),
            "{what}"
        );
    }
}
