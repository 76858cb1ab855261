//! A job on a GPU fills the card, then the host's budget, and only then the disk.

use serde_json::Value;

use crate::support::Sandbox;

const HOPS: &str = "propagate g.spm x.npy --hops 3 --keep last --overwrite --report r.json";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 600 --edges 12000 -o g.spm");
    sandbox.run("generate normal --shape 600,16 -o x.npy");
    sandbox
}

/// Runs the hops on the stand-in, checks their bytes, and returns a reader of the report's figures.
fn on_card(sandbox: &Sandbox, options: &str, cut: &str) -> impl Fn(&str) -> usize + use<> {
    sandbox.run(&format!("{HOPS} {options} -o cpu --device cpu"));
    let job = format!("{HOPS} {options} {cut} -o gpu --device cuda");
    sandbox.spmill(&job).on_stand_in(3).succeeds();
    assert!(sandbox.read("gpu/hop_3.npy") == sandbox.read("cpu/hop_3.npy"), "{options} {cut}");
    let report = sandbox.json("r.json");
    move |key| report[key].as_u64().unwrap() as usize
}

#[test]
fn hops_in_panels_upload_their_inputs_once_and_write_only_their_result() {
    let sandbox = sandbox();
    let figure = on_card(&sandbox, "", "--col-chunks 4");
    let inputs = sandbox.read("g.spm").len() + sandbox.read("x.npy").len();
    assert!(figure("bytes_uploaded") <= inputs * 3 / 2, "{}", figure("bytes_uploaded"));
    let result = sandbox.read("gpu/hop_3.npy").len();
    assert!(figure("bytes_written") < result * 9 / 8, "{} for {result}", figure("bytes_written"));
}

#[test]
fn a_card_keeps_as_much_of_the_graph_as_it_has_room_for() {
    let (sandbox, cut) = (sandbox(), "--col-chunks 4 --row-chunks 12 --inner-chunks 1 --streams 2");
    for options in ["", "--rows 5:9 --recipe appnp"] {
        let roomy = on_card(&sandbox, options, cut)("bytes_uploaded");
        let planned = sandbox.json("r.json")["steps"][0]["device_memory_bytes"].as_u64().unwrap();
        let short = if options.is_empty() { 50_000 } else { 130_000 };
        let cramped = format!("{cut} --device-memory {}", planned - short);
        let uploaded = on_card(&sandbox, options, &cramped)("bytes_uploaded");
        assert!((roomy + 1..roomy * 5).contains(&uploaded), "{options}: {uploaded} after {roomy}");
    }
}

#[test]
fn a_vector_crosses_the_link_unpadded() {
    let sandbox = Sandbox::new();
    sandbox.write("g.txt", "0 1\n").run("generate normal --shape 5000,1 -o x.npy");
    let job = "matmul g.txt x.npy -o y.npy --rows 0:2 --device cuda --json";
    let report: Value =
        serde_json::from_str(&sandbox.spmill(job).on_stand_in(1).succeeds().out).unwrap();
    assert!(report["bytes_uploaded"].as_u64().unwrap() < 5000 * 5, "{report}");
}
