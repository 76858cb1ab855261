//! The cost before a run, and the bottleneck, trace and picture after it.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use crate::support::{Call, Sandbox};

const PAPERS: &str = include_str!("../../examples/sgc.toml");
const HOPS: &str = "propagate g.spm x.npy -o out --hops 2 --overwrite";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 2000 --edges 16000 -o g.spm");
    sandbox.run("generate normal --shape 2000,32 -o x.npy");
    sandbox
}

fn json(call: Call) -> Value {
    serde_json::from_str(&call.succeeds().out).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn papers100m_is_explained_before_it_is_downloaded() {
    let sandbox = Sandbox::new();
    sandbox.write("sgc.toml", PAPERS);
    for gib in [4, 16, 64] {
        let job = format!("explain sgc.toml --memory {gib}GiB --page-cache 0 --device cpu");
        let (outcome, usage) = sandbox.spmill(&job).measure();
        assert!(
            outcome.status == Some(0) && usage.processor_time < Duration::from_secs(1),
            "{usage:?}"
        );
        let text = outcome.out;
        for words in ["why: ", "of scratch", "half the budget", "twice the budget", "default rates"]
        {
            assert!(text.contains(words) && text.lines().count() < 10, "{text}");
        }

        let forecast = json(sandbox.spmill(&format!("{job} --json")));
        let [half, own, twice] = [&forecast["half_budget"], &forecast, &forecast["twice_budget"]];
        assert!([twice, own, half].map(|each| number(&each["seconds"])).is_sorted());
        assert_eq!(number(&half["budget_bytes"]), f64::from(gib) * 2f64.powi(29));
        assert!(number(&own["peak_memory_bytes"]) <= number(&own["budget_bytes"]));
        assert!(number(&own["steps"][0]["scratch_bytes"]) > 13e9, "the graph alone is that large");
    }
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
    sandbox.spmill("run sgc.toml").fails(&["data.npz", "No such file"]);
    sandbox.write("sgc.toml", PAPERS.replace(", nnz = 1_615_685_872", ""));
    sandbox.spmill("explain sgc.toml").fails(&["data.npz", "No such file", "`nnz`"]);
}

#[test]
fn a_gpu_is_described_by_its_memory_and_its_link() {
    let sandbox = Sandbox::new();
    let gpu =
        "[resources]\ndevice = 'cuda'\ndevice_memory = '24GiB'\nlink_rate = '25GB/s'\n[inputs]";
    sandbox.write("sgc.toml", PAPERS.replace("[inputs]", gpu));
    let explain =
        |more| json(sandbox.spmill(&format!("explain sgc.toml --memory 16GiB --json {more}")));
    let (fast, slow) = (explain(""), explain("--link-rate 100MB/s"));
    let step = &fast["steps"][0];
    assert!(step["device"] == "cuda:0" && number(&step["bytes_uploaded"]) > 57e9, "{step}");
    assert!((1e9..24.0 * 2f64.powi(30)).contains(&number(&step["device_memory_bytes"])));
    assert!(number(&slow["seconds"]) > number(&fast["seconds"]));
    assert_eq!(slow["bottleneck"]["resource"], "link");
    assert_eq!(explain("--device cpu")["bytes_uploaded"], 0);
}

#[test]
fn a_description_gives_way_to_its_file() {
    let sandbox = sandbox();
    let plan = |graph: &str, x: &str| {
        let step = "[[step]]\nname = 'y'\nop = 'matmul'\na = 'g'\nb = 'x'\noutput = 'y.npy'";
        let inputs = format!("[inputs]\ng = {{ path = 'g.spm'{graph} }}\nx = {{ {x} }}\n{step}");
        sandbox.write("p.toml", inputs).spmill("run p.toml")
    };
    let x = "path = 'x.npy', shape = [9, 32], dtype = 'f32'";
    assert!(plan("", x).succeeds().err.contains("x.npy is 2000 x 32 of f32"));
    assert_eq!(sandbox.array("y.npy").values.len(), 2000 * 32);
    assert!(plan(", nnz = 5", x).succeeds().err.contains("nothing to do"));
    sandbox.write("x.bin", [0; 40]);
    plan("", &x.replace("npy", "bin")).fails(&["x.bin"]);
}

#[test]
fn a_schedule_says_why_it_won() {
    let sandbox = sandbox();
    for (job, why) in [
        (HOPS.into(), "why: the runner-up, "),
        (format!("{HOPS} --inner-chunks 3"), "why: the given chunk counts"),
        ("matmul g.spm g.spm -o y.spm".into(), "why: it fits"),
        (format!("{HOPS} --memory 24MiB"), "half the budget: too little"),
    ] {
        let text = sandbox.run(&format!("{job} --explain")).out;
        assert!(text.contains(why), "{text}");
    }
}

#[test]
fn a_job_that_cannot_fit_its_disk_is_refused() {
    let sandbox = Sandbox::new();
    let words = ["needs about 909.5 TiB", "free", "--scratch"];
    sandbox.spmill("generate normal --shape 1000000000,250000 -o x.npy").fails(&words);
    let plan = "[[step]]\nname = 'x'\nop = 'generate'\nkind = 'normal'\nshape = [1000000000, 250000]\n\
                [[step]]\nname = 'y'\nop = 'select'\nx = 'x'\nrows = '0:1'\noutput = 'y.npy'";
    sandbox.write("p.toml", plan).spmill("run p.toml").fails(&words);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}

#[test]
fn calibration_is_kept_and_used() {
    const FILE: &str = "cache/spmill/rates.json";
    let sandbox = sandbox();
    let explain = || json(sandbox.spmill(&format!("{HOPS} --explain --json")));
    let by_default = explain();
    sandbox.spmill("calibrate nowhere").fails(&["nowhere"]);
    let table = sandbox.spmill("calibrate").on_stand_in(0).succeeds().out;
    let lines = ["GPU link", "pinning memory", "GPU start", "GPU context", FILE];
    assert!(lines.iter().all(|line| table.contains(line)), "{table}");

    let mut rates = sandbox.json(FILE);
    rates["bytes_per_second"]["disk_write"] = 1000.into();
    sandbox.write(FILE, rates.to_string());
    assert!(explain()["calibrated"] == true && number(&explain()["seconds"]) > 500.0);
    rates["version"] = 2.into();
    for unusable in [rates.to_string(), "{".into()] {
        sandbox.write(FILE, unusable);
        assert!(explain()["calibrated"] == false && explain()["seconds"] == by_default["seconds"]);
    }
}

#[test]
fn a_run_names_its_bottleneck() {
    let sandbox = Sandbox::new();
    sandbox.run("generate uniform --nodes 20000 --edges 3000000 -o e.csv");
    sandbox.run("generate normal --shape 20000,64 -o x.npy");
    for (job, resource, stage) in [
        ("import e.csv -o g.spm", "parsing", "parse"),
        (
            "propagate g.spm x.npy -o out --hops 30 --keep last --threads 1 --device cpu",
            "kernel",
            "compute",
        ),
    ] {
        let forecast = json(sandbox.spmill(&format!("{job} --explain --json")));
        assert_eq!(forecast["bottleneck"]["resource"], resource);

        // Any stage may be the slowest on a busy machine, so a run is held to its own measurements.
        let said = sandbox.run(&format!("{job} --report r.json")).err;
        let report = sandbox.json("r.json");
        let share =
            |stage: &str| number(&report["busy_seconds"][stage]) / number(&report["seconds"]);
        let stages =
            [("parsing", "parse"), ("disk", "read"), ("disk", "write"), ("kernel", "compute")];
        let (slowest, its_stage) =
            stages.into_iter().max_by(|a, b| share(a.1).total_cmp(&share(b.1))).unwrap();
        assert!(said.contains(&format!("bottleneck: {slowest}, busy ")), "{said}");
        assert!((share(its_stage) - number(&report["bottleneck"]["share"])).abs() < 1e-9);
        assert!(share(stage) > 0.0 && (share("parse") > 0.0) == (stage == "parse"), "{report}");
        assert!(!sandbox.run(job).err.contains("bottleneck"), "it had nothing to do");
    }
}

#[test]
fn more_memory_is_advised_only_where_it_is_short() {
    let sandbox = Sandbox::new();
    sandbox.write("sgc.toml", PAPERS);
    let advises_memory = |options| {
        let report =
            json(sandbox.spmill(&format!("explain sgc.toml --device cpu --json {options}")));
        report["bottleneck"]["advice"] == "a larger --memory"
    };
    assert!(advises_memory("--memory 4GiB"));
    assert!(!advises_memory("--memory 1TiB --col-chunks 16"));
}

/// The names of each lane's slices, none of which may overlap.
fn lanes(trace: &Value) -> BTreeMap<&str, Vec<&str>> {
    let events = trace["traceEvents"].as_array().unwrap();
    let lanes = events.iter().filter(|event| event["name"] == "thread_name").map(|lane| {
        let slices =
            events.iter().filter(|event| event["ph"] == "X" && event["tid"] == lane["tid"]);
        let edges =
            |slice: &Value| [0.0, number(&slice["dur"])].map(|at| at + number(&slice["ts"]));
        assert!(slices.clone().flat_map(edges).is_sorted(), "{lane}");
        let names = slices.map(|slice| slice["name"].as_str().unwrap());
        (lane["args"]["name"].as_str().unwrap(), names.collect())
    });
    lanes.collect()
}

#[test]
fn a_trace_has_a_lane_for_each_stage_and_stream() {
    let sandbox = sandbox();
    let job = format!("{HOPS} --row-chunks 8 --trace t.json");
    sandbox.run(&format!("{job} --device cpu"));
    let trace = sandbox.json("t.json");
    let cpu = lanes(&trace);
    assert!(cpu["steps"] == ["propagate"] && cpu["phases"].contains(&"multiplying"));
    let read = cpu.iter().filter(|(lane, _)| lane.starts_with("read ")).map(|(_, all)| all.len());
    assert!(cpu["compute"].len() >= 16 && read.sum::<usize>() == cpu["compute"].len());

    let on_cpu = sandbox.read("out/hop_2.npy");
    sandbox.spmill(&format!("{job} --streams 2")).on_gpu(3).succeeds();
    let trace = sandbox.json("t.json");
    let gpu = lanes(&trace);
    for lane in ["submit", "upload", "stream 0", "stream 1", "download"] {
        assert!(gpu[&*format!("cuda:0 {lane}")].len() >= 8, "{lane}");
    }
    assert!(sandbox.read("out/hop_2.npy") == on_cpu);
}

#[test]
fn names_stay_text_in_traces_and_pictures() {
    let sandbox = sandbox();
    let plan = "[inputs]\ng = 'g.spm'\nx = 'x.npy'\n[[step]]\nname = \"<a>&\\\"\\u0001\"\n\
                op = 'matmul'\na = 'g'\nb = 'x'\noutput = 'y.npy'\nchunks = { rows = 5, inner = 3 }";
    sandbox.write("p.toml", plan);
    for command in ["explain", "run"] {
        sandbox.run(&format!("{command} p.toml --trace t.json --picture p.svg"));
        assert_eq!(lanes(&sandbox.json("t.json"))["steps"], ["<a>&\"\u{1}"]);
        let svg = String::from_utf8(sandbox.read("p.svg")).unwrap();
        for text in ["&lt;a&gt;&amp;\"\u{fffd}", "A: 5 × 3", ">compute<"] {
            assert!(svg.contains(text) && !svg.contains("<a>") && !svg.contains("NaN"), "{text}");
        }
    }
    sandbox.spmill("run p.toml --picture p.toml").fails(&["in the way", ".svg"]);
    sandbox.spmill("run p.toml --trace r.json --report r.json").fails(&["written twice"]);
}
