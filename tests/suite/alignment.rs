//! Operands that have ids are matched by them, and stores keep their ids.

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
    more = { path = 'more.csv', id = 'id' }
    less = { path = 'less.csv', id = 'id' }
    dropping = { path = 'less.csv', id = 'id', unknown = 'drop' }
    twice = { path = 'twice.csv', id = 'id' }
    other = 'other.spm'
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
    sandbox.write("mask.csv", "id,m\nc,true\na,false\nb,true\n").write("only.csv", "id\nc\nb\n");
    sandbox
        .write("more.csv", "id,f\nz,7\nc,100\na,1\nb,10\n")
        .write("less.csv", "id,f\nc,100\nb,10\n");
    sandbox.write("twice.csv", "id,f\nc,100\na,1\nb,10\na,2\n");
    sandbox
        .write("other.csv", "src,dst\nb,c\nc,d\n")
        .run("import other.csv --relabel -o other.spm");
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
fn every_shared_axis_is_matched() {
    let sandbox = sandbox();
    let gradient = "op = 'gradient'; of = 'matmul'; wrt = 'b'; a = 'g'";
    // Each gives the same with the table `abc` as with `cab`.
    for steps in [
        "op = 'matmul'; a = 'g'; b = 'X'",
        "op = 'matmul'; a = 'sorted'; b = 'X'",
        "op = 'matmul'; a = 'turned'; b = 'X'",
        "op = 'matmul'; a = 'buys'; b = 'X'",
        "op = 'matmul'; a = 'bought'; b = 'X'",
        "op = 'matmul'; a = { from = 'X', transpose = true }; b = 'g'",
        "op = 'matmul'; a = { from = 'X', transpose = true }; b = 'abc'",
        "op = 'matmul'; a = 'g'; b = 'plain' | op = 'concat'; parts = ['X', 's0']; axis = 'columns'",
        "op = 'propagate'; graph = 'g'; x = 'X'; hops = 2 | op = 'convert'; x = 's0'",
        "op = 'map'; expr = 'plain + abc * X'",
        "op = 'add'; a = 'abc'; b = 'X'",
        "op = 'mul'; a = 'abc'; b = 'X'",
        "op = 'concat'; parts = ['plain', 'abc', 'X']; axis = 'columns'",
        "op = 'concat'; parts = ['g', { from = 'X', transpose = true }]; axis = 'rows'",
        "op = 'matmul'; a = 'g'; b = 'plain' | op = 'map'; expr = 's0 + X'",
        "op = 'map'; expr = '2 * X' | op = 'matmul'; a = 'g'; b = 's0'",
        "op = 'matmul'; a = 'g'; b = 'g' | op = 'matmul'; a = 's0'; b = 'X'",
        &format!("{gradient}; b = 'X'; upstream = 'plain'"),
        &format!("{gradient}; b = 'plain'; upstream = 'X'"),
    ] {
        plan(&sandbox, &steps.replace('X', "abc"), "y.npy").succeeds();
        let in_order = sandbox.array("y.npy");
        plan(&sandbox, &steps.replace('X', "cab"), "y.npy").succeeds();
        assert_eq!(sandbox.array("y.npy"), in_order, "{steps}");
    }
}

#[test]
fn spare_rows_get_a_note_and_lacking_or_repeated_ones_an_error() {
    let sandbox = sandbox();
    for graph in ["g", "sorted"] {
        let product =
            |x: &str| plan(&sandbox, &format!("op = 'matmul'; a = '{graph}'; b = '{x}'"), "y.csv");
        assert!(product("more").succeeds().err.contains("(1 of 4), and those are passed over"));
        assert_eq!(text(&sandbox, "y.csv"), "id,s0_0\na,0.0\nb,1.0\nc,10.0\n");
        assert!(!sandbox.run("explain p.toml").err.contains("leaves out"));
        product("less").fails(&["less.csv", "the id `a`", "drop"]);
        product("twice").fails(&["twice.csv", "rows 1 and 3", "`a`"]);
        assert!(product("dropping").succeeds().err.contains("such as `a`"));
        assert_eq!(text(&sandbox, "y.csv"), "id,s0_0\nb,0.0\nc,10.0\n");
    }
}

#[test]
fn sparse_operands_are_matched_too() {
    let sandbox = sandbox();
    let edges = |steps: &str| {
        plan(&sandbox, &format!("{steps}; with_ids = true"), "z.csv").succeeds();
        let mut lines = Vec::from_iter(text(&sandbox, "z.csv").lines().skip(1).map(String::from));
        lines.sort();
        lines
    };
    assert_eq!(edges("op = 'add'; a = 'g'; b = 'by_cab'"), ["a,b,2.0", "b,c,2.0"]);
    assert_eq!(edges("op = 'add'; a = 'g'; b = 'other'"), ["a,b,1.0", "b,c,2.0", "c,d,1.0"]);
    assert_eq!(edges("op = 'mul'; a = 'other'; b = 'g'"), ["b,c,1.0"]);
    assert_eq!(edges("op = 'matmul'; a = 'by_cab'; b = 'sorted'"), ["a,c,1.0"]);
    let shared_items = "op = 'matmul'; a = { from = 'buys', transpose = true }; b = 'bought'";
    assert_eq!(edges(shared_items), ["a,a,1.0", "b,b,1.0", "b,c,1.0", "c,b,1.0", "c,c,1.0"]);

    let refused = |steps, words: &[&str]| plan(&sandbox, steps, "z.npy").fails(words);
    refused("op = 'matmul'; a = 'g'; b = 'other' | op = 'convert'; x = 's0'", &["the id `a`"]);
    let with_loops = "op = 'matmul'; a = 'g'; b = { from = 'by_cab', self_loops = 'add' } | op = 'convert'; x = 's0'";
    refused(with_loops, &["self_loops", "`convert`"]);
    let per_entry = "op = 'gradient'; of = 'add'; wrt = 'a'; a = 'g'; b = 'by_cab'; upstream = 'g'";
    refused(per_entry, &["another id", "source_ids"]);
}

#[test]
fn masks_and_lists_choose_by_id() {
    let sandbox = sandbox();
    let fixed =
        "op = 'propagate'; graph = 'g'; x = 'plain'; hops = 1; recipe = 'mean'; norm = 'none'";
    for (steps, expected) in [
        ("op = 'select'; x = 'abc'; rows = 'mask'", &[10.0, 100.0][..]),
        ("op = 'select'; x = 'abc'; rows = 'only'", &[100.0, 10.0]),
        ("op = 'select'; x = 'more'; rows = 'only'", &[100.0, 10.0]),
        ("op = 'select'; x = 'g'; rows = 'only'; columns = 'only'", &[0.0, 1.0, 0.0, 0.0]),
        ("op = 'matmul'; a = 'g'; b = 'plain'; rows = 'mask'", &[1.0, 10.0]),
        ("op = 'matmul'; a = 'sorted'; b = 'more'; rows = ['0:1', 'only']", &[0.0, 10.0, 1.0]),
        ("op = 'convert'; x = 'only' | op = 'select'; x = 'cab'; rows = 's0'", &[100.0, 10.0]),
        (&format!("{fixed}; fixed = 'only' | op = 'convert'; x = 's0'"), &[0.0, 10.0, 100.0]),
        (&format!("{fixed}; fixed = 'mask' | op = 'convert'; x = 's0'"), &[0.0, 10.0, 100.0]),
        (
            "op = 'select'; x = 'abc'; rows = '1:3' | op = 'scatter'; x = 's0'; rows = 'mask'",
            &[100.0, 0.0, 10.0],
        ),
        ("op = 'scatter'; x = 'more'; rows = 'mask'", &[100.0, 0.0, 10.0]),
    ] {
        plan(&sandbox, steps, "y.npy").succeeds();
        assert_eq!(sandbox.array("y.npy").values, expected, "{steps}");
    }
    plan(&sandbox, "op = 'select'; x = 'plain'; rows = 'only'", "y.npy")
        .fails(&["has no ids", "positions"]);
    plan(&sandbox, "op = 'select'; x = 'more'; rows = 'mask'", "y.npy").fails(&["mask.csv", "`z`"]);
    sandbox.write("only.csv", "id\nc\nzed\n");
    plan(&sandbox, "op = 'select'; x = 'abc'; rows = 'only'", "y.npy")
        .fails(&["only.csv", "`zed`"]);
    sandbox
        .spmill("matmul g.spm cab.csv --id id --rows only.csv --rows-id id -o w.csv")
        .fails(&["`zed`"]);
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
    sandbox.run("run p.toml --with-ids --update");
    assert_eq!(text(&sandbox, "y.csv"), "id,s1_0\na,0.0\nb,0.0\nc,1.0\n");
    plan(&sandbox, "op = 'matmul'; a = 'buys'; b = 'cab'", "y.csv").succeeds();
    assert_eq!(text(&sandbox, "y.csv"), "id,s0_0\ngin,110.0\ntea,1.0\n");
}

#[test]
fn a_store_saves_the_ids_that_it_has_and_no_others() {
    let sandbox = sandbox();
    plan(&sandbox, "op = 'convert'; x = 'by_cab'", "g.spm").succeeds();
    assert_eq!(text(&sandbox, "g.spm.ids.csv"), "id\nc\na\nb\n");
    plan(&sandbox, "op = 'matmul'; a = 'g'; b = 'abc'", "y.npy").succeeds();
    assert_eq!(sandbox.array("y.npy").values, [10.0, 0.0, 1.0]);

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
    sandbox.run("matmul h.spm abc.csv --id id -o y.csv");
    assert_eq!(text(&sandbox, "y.csv"), "id,matmul_0\nc,10.0\na,0.0\nb,1.0\n");
}

#[test]
fn a_store_of_the_first_version_has_the_ids_that_lie_beside_it() {
    let sandbox = sandbox();
    sandbox.write("n.txt", "0 1\n1 2\n").run("import n.txt -o old.spm");
    assert_eq!([sandbox.read("old.spm")[8], sandbox.read("g.spm")[8]], [1, 2]);
    sandbox
        .write("old.spm.ids.csv", "id\na\nb\nc\n")
        .run("matmul old.spm cab.csv --id id -o y.npy");
    assert_eq!(sandbox.array("y.npy").values, [0.0, 1.0, 10.0]);
    sandbox.run("import old.spm other.csv -o next.spm");
    sandbox.run("export next.spm -o next.csv --with-ids");
    assert_eq!(text(&sandbox, "next.csv"), "source,target\na,b\nb,c\nb,c\nc,d\n");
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
    plan(&sandbox, "op = 'matmul'; a = 'buys'; b = 'items'", "y.npy").succeeds();
    assert_eq!(sandbox.array("y.npy").values, [2.0, 3.0, 3.0, 0.0, 0.0]);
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
    (0..6).for_each(|run| drop(sandbox.run(&format!("run p.toml --shard {}/2", run % 2))));
    assert_eq!(sandbox.array("y.npy").values, [1.0, 12.0, 120.0]);
}
