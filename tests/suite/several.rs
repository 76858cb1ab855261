//! Several inputs as one, edges that are added to a store, and results that are updated.

use std::{fmt::Write, fs};

use crate::support::{Array, Sandbox};

fn text(sandbox: &Sandbox, name: &str) -> String {
    String::from_utf8(sandbox.read(name)).unwrap()
}

/// Scatters numbers over all 64 bits.
fn mix(number: u64) -> u64 {
    let spread = (number ^ number >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (spread ^ spread >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 8
}

/// Writes the edges of three days, each with more nodes than the last, and all of them as one file.
fn write_days(sandbox: &Sandbox, prefix: &str, weighted: bool) {
    let header = if weighted { "src,dst,weight\n" } else { "src,dst\n" };
    let mut all = String::from(header);
    for (day, count) in [(1, 20_000), (2, 300), (3, 3_000)] {
        let mut edges = String::new();
        for edge in 0..count {
            let [source, target] =
                [0, 1].map(|end| mix(day << 32 | edge << 1 | end) % (100 + 50 * day));
            write!(edges, "{prefix}{source},{prefix}{target}").unwrap();
            // Only the last day has weights that need f64.
            let weight = (mix(edge) % 9) as f64 / if day < 3 { 4.0 } else { 10.0 };
            if weighted { writeln!(edges, ",{weight}") } else { writeln!(edges) }.unwrap();
        }
        sandbox.write(&format!("day{day}.csv"), format!("{header}{edges}"));
        all += &edges;
    }
    sandbox.write("all.csv", all);
}

const RULES: [(bool, &str); 7] = [
    (false, ""),
    (false, "--undirected"),
    (false, "--duplicates sum"),
    (true, "--duplicates first --transpose"),
    (true, "--duplicates sum --undirected"),
    (true, "--duplicates max --codec zstd"),
    (true, "--duplicates sum --unweighted"),
];

#[test]
fn adding_to_a_store_gives_the_bytes_of_one_import() {
    let sandbox = Sandbox::new();
    for (weighted, rule) in RULES {
        write_days(&sandbox, "", weighted);
        let import = |inputs: &str, store: &str| {
            sandbox.run(&format!("import {inputs} -o {store} {rule} --update"));
            sandbox.read(store)
        };
        let whole = import("all.csv", "all.spm");
        import("day1.csv", "1.spm");
        import("1.spm day2.csv", "2.spm");
        assert!(import("2.spm day3.csv", "3.spm") == whole, "{rule}");
        assert!(import("1.spm day[23].csv", "3.spm") == whole, "{rule}");
        assert!(import("day*.csv", "3.spm") == whole, "{rule}");
    }
}

#[test]
fn nodes_keep_their_numbers_as_edges_are_added() {
    let sandbox = Sandbox::new();
    let edges = |store: &str| {
        sandbox.run(&format!("export {store} -o e.csv --with-ids --update"));
        let mut lines = Vec::from_iter(text(&sandbox, "e.csv").lines().map(String::from));
        lines.sort();
        lines
    };
    for ((weighted, rule), relabel) in
        RULES.into_iter().zip(["--relabel=separate", "--relabel"].into_iter().cycle())
    {
        let relabel = if rule.contains("undirected") { "--relabel" } else { relabel };
        write_days(&sandbox, if weighted { "n" } else { "" }, weighted);
        let import = |inputs: &str, store: &str| {
            sandbox.run(&format!("import {inputs} -o {store} {rule} --update"))
        };
        import(&format!("all.csv {relabel}"), "all.spm");
        import(&format!("day?.csv {relabel}"), "days.spm");
        assert!(sandbox.read("days.spm") == sandbox.read("all.spm"), "{rule}");

        import(&format!("day1.csv {relabel}"), "1.spm");
        import("1.spm day2.csv", "2.spm");
        import("2.spm day3.csv", "3.spm");
        sandbox.run("verify 3.spm");
        assert!(edges("3.spm") == edges("all.spm"), "{rule}");
        let list = if relabel == "--relabel" { "ids.csv" } else { "source_ids.csv" };
        let [first, last] = [1, 3].map(|day| text(&sandbox, &format!("{day}.spm.{list}")));
        assert!(last.starts_with(&first) && last.len() > first.len(), "{rule}");
    }
}

#[test]
fn users_and_items_stay_apart_though_their_ids_were_once_the_same() {
    let sandbox = Sandbox::new();
    sandbox.write("1.csv", "user,item\n0,1\n1,0\n").write("2.csv", "user,item\n2,0\n");
    sandbox.run("import 1.csv --row user --col item --relabel=separate -o 1.spm");
    sandbox.run("import 1.spm 2.csv --row user --col item -o 2.spm");
    assert_eq!(text(&sandbox, "2.spm.target_ids.csv"), "id\n0\n1\n2\n");
    assert_eq!(text(&sandbox, "2.spm.source_ids.csv"), "id\n0\n1\n");
}

#[test]
fn a_mask_is_matched_by_id() {
    let sandbox = Sandbox::new();
    sandbox.write("g.csv", "src,dst\na,b\nb,c\nc,a\n");
    sandbox.write("1.csv", "src,dst\nc,b\n").write("2.csv", "src,dst\na,b\n");
    sandbox.run("import g.csv --relabel -o g.spm");
    sandbox.run("import 1.csv --relabel -o 1.spm");
    sandbox.run("import 1.spm 2.csv -o mask.spm");
    sandbox.run("matmul g.spm g.spm --mask mask.spm --with-ids -o kept.csv");
    assert_eq!(text(&sandbox, "kept.csv"), "source,target,weight\na,b,0.0\nc,b,1.0\n");
}

#[test]
fn stores_tables_and_arrays_are_mixed_in_any_order() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.csv", "src,dst,weight\nb,c,1\n")
        .write("b.csv", "weight,dst,src\n2,c,b\n3,b,a\n");
    sandbox.write("c.csv", "src,dst\nd,a\n");
    sandbox.run("import a.csv --relabel -o a.spm");
    sandbox.run("import b.csv --relabel -o b.spm");
    for (inputs, weight) in
        [("a.spm b.spm c.csv", 1), ("c.csv b.csv a.spm", 2), ("a.spm c.csv b.spm", 1)]
    {
        sandbox.run(&format!("import {inputs} --duplicates first -o g.spm --update"));
        sandbox.run("export g.spm --with-ids -o g.csv --update");
        let expected = format!("source,target,weight\na,b,3.0\nb,c,{weight}.0\nd,a,1.0\n");
        assert_eq!(text(&sandbox, "g.csv"), expected, "{inputs}");
    }

    sandbox
        .write("n.txt", "0 1\n")
        .write("e.npy", Array::new("<i8", &[3, 2], [1.0, 0.0, 2.0, 2.0, 0.0, 1.0]).to_npy());
    sandbox.run("import n.txt --shape 2,5 -o n.spm");
    sandbox.run("import n.spm e.npy -o m.spm");
    assert!(sandbox.run("info m.spm").out.contains("3 x 5"));
    sandbox.spmill("import a.spm n.spm -o bad.spm").fails(&["n.spm", "numbers"]);
    sandbox.spmill("import n.spm e.npy --duplicates error -o bad.spm").fails(&["more than once"]);
    sandbox.spmill("import nothing/*.csv -o bad.spm").fails(&["nothing/*.csv", "matches"]);
}

#[test]
fn a_pattern_stands_for_its_files_in_natural_order() {
    let sandbox = Sandbox::new();
    for part in 0..40 {
        sandbox.write(&format!("run[1]/e{part}.csv"), format!("src,dst\nn{part},hub\n"));
        sandbox.write(&format!("run[1]/x{part}.csv"), format!("id,f\nn{part},{part}\n"));
        sandbox.write(
            &format!("run[1]/y{part}.npy"),
            Array::f32(&[1, 2], [part.into(), 0.5]).to_npy(),
        );
    }
    let plan = "[inputs]\ng = { path = 'e*.csv', relabel = true }\nx = { path = ['x*.csv', 'hub.csv'], id = 'id' }\n\
                [[step]]\nname = 'sum'\nop = 'matmul'\na = 'g'\nb = 'x'\nrows = '0:1'\noutput = '../sum.csv'";
    sandbox
        .write("run[1]/hub.csv", "id,f\nhub,0\n")
        .write("run[1]/p.toml", plan)
        .run("run run[1]/p.toml");
    assert_eq!(text(&sandbox, "sum.csv"), "id,sum_0\nhub,780.0\n");

    sandbox.run("export run[1]/y*.npy -o y.npy");
    assert_eq!(
        sandbox.array("y.npy"),
        Array::f32(&[40, 2], (0..40).flat_map(|part| [part.into(), 0.5]))
    );
    sandbox
        .write("z[1].npy", Array::f32(&[1], [1.0]).to_npy())
        .write("z1.npy", "")
        .run("export z[1].npy -o z.csv");
    sandbox.write("run[1]/y40.npy", Array::f32(&[1], [1.0]).to_npy());
    sandbox
        .spmill("export run[1]/y*.npy -o y.npy --update")
        .fails(&["y40.npy", "only in their rows"]);
}

#[test]
fn update_replaces_only_results_that_are_out_of_date() {
    let sandbox = Sandbox::new();
    let is_done = || {
        sandbox.run("export day*.txt -o g.csv --update --report r.json");
        sandbox.json("r.json")["up_to_date"] == true
    };
    sandbox.write("day1.txt", "0 1\n");
    assert!(!is_done() && is_done());
    sandbox.write("day2.txt", "1 2\n").spmill("export day*.txt -o g.csv").fails(&["--update"]);
    assert!(!is_done() && is_done());
    assert_eq!(text(&sandbox, "g.csv"), "source,target\n0,1\n1,2\n");

    fs::remove_dir_all(sandbox.path(".spmill")).unwrap();
    sandbox.spmill("export day*.txt -o g.csv --update").fails(&["no record", "--overwrite"]);
}
