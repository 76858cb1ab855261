//! Operands that have ids are never paired in different orders, and stores keep their ids.

use std::{fmt::Write, fs};

use crate::support::{Call, Sandbox};

const INPUTS: &str = "
    g = 'g.spm'
    turned = { path = 'g.spm', transpose = true }
    buys = 'buys.spm'
    abc = { path = 'abc.csv', id = 'id' }
    cab = { path = 'cab.csv', id = 'id' }
    items = { path = 'items.csv', id = 'id' }
    mask = { path = 'mask.csv', id = 'id' }
    only = { path = 'only.csv', id = 'id' }
    plain = 'plain.txt'
    sorted = { path = 'e.csv', relabel = true }
    by_cab = { path = 'e.csv', source_ids = 'cab', target_ids = 'cab' }
    bought = { path = 'buys.csv', source_ids = 'abc', target_ids = 'items' }";

/// The edges a > b > c, as a store too, and tables of their nodes in two orders.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("e.csv", "src,dst\na,b\nb,c\n").write("plain.txt", "1\n10\n100\n");
    sandbox
        .write("abc.csv", "id,f\na,1\nb,10\nc,100\n")
        .write("cab.csv", "id,f\nc,100\na,1\nb,10\n");
    sandbox.write("mask.csv", "id,m\nc,true\na,false\nb,true\n").write("only.csv", "id\nb\nc\n");
    sandbox.write("items.csv", "id,f\ntea,2\ngin,3\n");
    sandbox.write("buys.csv", "src,dst\na,tea\nb,gin\nc,gin\n");
    sandbox.run("import e.csv --relabel -o g.spm");
    sandbox.run("import buys.csv --relabel --shape 2,3 -o buys.spm");
    sandbox
}

/// Steps are parted by `|`, and their keys by `;`. They are named s0, s1 and so on.
fn plan(sandbox: &Sandbox, steps: &str, output: &str) -> Call {
    let inputs = INPUTS.lines().filter(|input| !input.contains(&format!("'{output}'")));
    let mut text = format!("[inputs]{}\n", Vec::from_iter(inputs).join("\n"));
    for (index, step) in steps.split('|').enumerate() {
        writeln!(text, "[[step]]\nname = 's{index}'\n{}", step.replace(';', "\n")).unwrap();
    }
    sandbox.write("p.toml", format!("{text}output = '{output}'")).spmill("run p.toml --overwrite")
}

fn text(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap()
}

#[test]
fn every_shared_axis_is_compared() {
    let sandbox = sandbox();
    let gradient = "op = 'gradient'; of = 'matmul'; wrt = 'b'; a = 'g'";
    // Each is right with the table `abc`, and wrong with `cab`.
    for steps in [
        "op = 'matmul'; a = 'g'; b = 'X'",
        "op = 'matmul'; a = 'sorted'; b = 'X'",
        "op = 'matmul'; a = 'turned'; b = 'X'",
        "op = 'matmul'; a = 'buys'; b = 'X'",
        "op = 'matmul'; a = 'bought'; b = 'X'",
        "op = 'matmul'; a = { from = 'X', transpose = true }; b = 'g'",
        "op = 'matmul'; a = { from = 'X', transpose = true }; b = 'abc'",
        "op = 'propagate'; graph = 'g'; x = 'X'; hops = 2 | op = 'convert'; x = 's0'",
        "op = 'map'; expr = 'plain + abc * X'",
        "op = 'add'; a = 'abc'; b = 'X'",
        "op = 'mul'; a = 'X'; b = 'abc'",
        "op = 'concat'; parts = ['plain', 'abc', 'X']; axis = 'columns'",
        "op = 'concat'; parts = ['g', { from = 'X', transpose = true }]; axis = 'rows'",
        "op = 'matmul'; a = 'g'; b = 'plain' | op = 'map'; expr = 's0 + X'",
        "op = 'map'; expr = '2 * X' | op = 'matmul'; a = 'g'; b = 's0'",
        "op = 'matmul'; a = 'g'; b = 'g' | op = 'matmul'; a = 's0'; b = 'X'",
        "op = 'select'; x = 'abc'; rows = ':2' | op = 'select'; x = 'X'; rows = ':2' | op = 'add'; a = 's0'; b = 's1'",
        &format!("{gradient}; b = 'X'; upstream = 'plain'"),
        &format!("{gradient}; b = 'plain'; upstream = 'X'"),
    ] {
        plan(&sandbox, &steps.replace('X', "abc"), "y.npy").succeeds();
        let words = ["`a`", "`c`", "cab.csv", "source_ids"];
        plan(&sandbox, &steps.replace('X', "cab"), "y.npy").fails(&words);
    }
    let differing = |steps, words: &[&str]| plan(&sandbox, steps, "z.npz").fails(words);
    differing("op = 'add'; a = 'g'; b = 'by_cab'", &["row 0", "g.spm.ids.csv"]);
    differing("op = 'matmul'; a = 'by_cab'; b = 'sorted'", &["column 0"]);
    differing("op = 'matmul'; a = { from = 'buys', transpose = true }; b = 'bought'", &["`gin`"]);
}

#[test]
fn a_mask_is_in_the_order_of_what_it_chooses_from() {
    let sandbox = sandbox();
    for steps in [
        "op = 'select'; x = 'abc'; rows = 'mask'",
        "op = 'select'; x = 'g'; columns = ['0:1', 'mask']",
        "op = 'matmul'; a = 'g'; b = 'plain'; rows = 'mask'",
        "op = 'propagate'; graph = 'g'; x = 'plain'; hops = 1; fixed = 'mask' | op = 'convert'; x = 's0'",
        "op = 'select'; x = 'abc'; rows = '1:3' | op = 'scatter'; x = 's0'; rows = 'mask'",
    ] {
        plan(&sandbox, steps, "y.npy").fails(&["mask.csv", "another id"]);
    }
    let there_and_back =
        "op = 'select'; x = 'cab'; rows = 'mask' | op = 'scatter'; x = 's0'; rows = 'mask'";
    plan(&sandbox, there_and_back, "y.npy").succeeds();
    assert_eq!(sandbox.array("y.npy").values, [100.0, 0.0, 10.0]);
}

#[test]
fn nothing_is_chosen_by_id() {
    let sandbox = sandbox();
    for steps in [
        "op = 'select'; x = 'cab'; rows = 'only'",
        "op = 'select'; x = 'g'; columns = 'only'",
        "op = 'matmul'; a = 'g'; b = 'plain'; rows = ['0:1', 'only']",
        "op = 'propagate'; graph = 'g'; x = 'plain'; hops = 1; fixed = 'only' | op = 'convert'; x = 's0'",
        "op = 'convert'; x = 'only' | op = 'select'; x = 'plain'; rows = 's0'",
    ] {
        plan(&sandbox, steps, "y.npy").fails(&["chosen by id", "positions"]);
    }
}

#[test]
fn rows_that_two_lists_chose_are_paired_by_position() {
    let sandbox = sandbox();
    let steps = "op = 'select'; x = 'abc'; rows = [0, 1] | op = 'select'; x = 'abc'; rows = [1, 2] \
                 | op = 'mul'; a = 's0'; b = 's1'";
    assert!(plan(&sandbox, steps, "y.npy").succeeds().err.contains("by position"));
    assert_eq!(sandbox.array("y.npy").values, [10.0, 1000.0]);
}

#[test]
fn a_table_has_the_ids_of_its_features_and_not_those_of_a_store() {
    let sandbox = sandbox();
    plan(&sandbox, "op = 'matmul'; a = 'g'; b = 'abc'", "y.csv").succeeds();
    assert_eq!(text(&sandbox, "y.csv"), "id,s0_0\na,0.0\nb,1.0\nc,10.0\n");
    let twice = "op = 'matmul'; a = 'g'; b = 'plain' | op = 'matmul'; a = 'g'; b = 's0'";
    plan(&sandbox, twice, "y.csv").succeeds();
    assert_eq!(text(&sandbox, "y.csv"), "0.0\n0.0\n1.0\n");
}

#[test]
fn a_store_saves_the_ids_that_it_has_and_no_others() {
    let sandbox = sandbox();
    plan(&sandbox, "op = 'convert'; x = 'by_cab'", "g.spm").succeeds();
    assert_eq!(text(&sandbox, "g.spm.ids.csv"), "id\nc\na\nb\n");
    plan(&sandbox, "op = 'matmul'; a = 'g'; b = 'cab'", "y.npy").succeeds();
    plan(&sandbox, "op = 'matmul'; a = 'g'; b = 'abc'", "y.npy").fails(&["g.spm.ids.csv"]);

    plan(&sandbox, "op = 'convert'; x = { from = 'bought', transpose = true }", "g.spm").succeeds();
    assert_eq!(text(&sandbox, "g.spm.source_ids.csv"), "id\ntea\ngin\n");
    assert_eq!(text(&sandbox, "g.spm.target_ids.csv"), "id\na\nb\nc\n");
    assert!(!sandbox.path("g.spm.ids.csv").exists());

    sandbox.write("n.txt", "0 1\n1 2\n").run("import n.txt -o g.spm --overwrite");
    assert!(!sandbox.path("g.spm.source_ids.csv").exists());
    plan(&sandbox, "op = 'matmul'; a = 'g'; b = 'cab'", "y.npy").succeeds();
}

#[test]
fn a_finished_job_is_up_to_date_without_the_ids_of_its_store() {
    let sandbox = sandbox();
    plan(&sandbox, "op = 'convert'; x = 'by_cab'", "h.spm").succeeds();
    fs::remove_file(sandbox.path("h.spm.ids.csv")).unwrap();
    sandbox.run("run p.toml --report r.json");
    assert_eq!(sandbox.json("r.json")["up_to_date"], true);
}

#[test]
fn ids_that_an_earlier_store_left_are_passed_over() {
    let sandbox = sandbox();
    // Moving a file keeps its time, so its record still says which job wrote it.
    fs::rename(sandbox.path("g.spm.ids.csv"), sandbox.path("aside")).unwrap();
    sandbox.write("n.txt", "0 1\n1 2\n").run("import n.txt -o g.spm --overwrite");
    fs::rename(sandbox.path("aside"), sandbox.path("g.spm.ids.csv")).unwrap();
    let product = || plan(&sandbox, "op = 'matmul'; a = 'g'; b = 'cab'", "y.npy").succeeds().err;
    assert!(product().contains("passed over"));
    sandbox.write("g.spm.ids.csv", "id\na\nb\nc\nd\n");
    assert!(product().contains("passed over"));
}

#[test]
fn a_store_that_was_transposed_or_padded_on_import_keeps_its_axes_apart() {
    let sandbox = sandbox();
    sandbox.write("items.csv", "id,f\ngin,3\ntea,2\nrum,0\nale,0\n");
    sandbox.run("import buys.csv --relabel --shape 5,4 --transpose -o buys.spm --overwrite");
    plan(&sandbox, "op = 'matmul'; a = 'buys'; b = 'items'", "y.npy").succeeds();
    assert_eq!(sandbox.array("y.npy").values, [2.0, 3.0, 3.0, 0.0, 0.0]);
    sandbox.write("items.csv", "id,f\ngin,3\nrum,0\ntea,2\nale,0\n");
    plan(&sandbox, "op = 'matmul'; a = 'buys'; b = 'items'", "y.npy").fails(&["`tea`", "`rum`"]);
}

#[test]
fn awkward_ids_are_read_back_as_they_were_written() {
    let sandbox = sandbox();
    let ids = ["\"#x\"", "=1+1", "\"say \"\"hi\"\",\nthen\""];
    sandbox.write("cab.csv", format!("id,f\n{},1\n{},2\n{},3\n", ids[0], ids[1], ids[2]));
    sandbox.write("e.csv", format!("src,dst\n{},{}\n{1},{}\n", ids[0], ids[1], ids[2]));
    plan(&sandbox, "op = 'convert'; x = 'by_cab'", "g.spm").succeeds();
    assert!(
        !plan(&sandbox, "op = 'matmul'; a = 'g'; b = 'cab'", "y.npy")
            .succeeds()
            .err
            .contains("passed over")
    );
    assert_eq!(sandbox.array("y.npy").values, [0.0, 1.0, 2.0]);
}

#[test]
fn ids_pass_from_one_shard_to_the_next() {
    let sandbox = sandbox();
    let steps = "op = 'matmul'; a = 'g'; b = 'plain' | op = 'map'; expr = '2 * s0' | op = 'add'; a = 's1'; b = 'cab'";
    drop(plan(&sandbox, steps, "y.npy"));
    let mut runs = (0..6).map(|run| sandbox.spmill(&format!("run p.toml --shard {}/2", run % 2)));
    assert!(runs.any(|mut run| run.outcome().err.contains("another id")));
    assert!(!sandbox.path("y.npy").exists());
}
