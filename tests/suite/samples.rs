//! Every public sample against the values that SciPy and NumPy find in it.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{public_data::data, support::Sandbox};

/// What the program says of a file, and its entries as a row, a column and a value.
struct Read {
    info: Value,
    entries: Vec<[f64; 3]>,
}

fn read(sandbox: &Sandbox, path: &Path, options: &str) -> Option<Read> {
    let call = |command: &str| {
        let mut call = sandbox.spmill(format!("{command} {options}").trim());
        call.0.arg(path);
        call.outcome()
    };
    let exported = call("export -o out.mtx --overwrite");
    if exported.status != Some(0) {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(exported.status == Some(1) && exported.err.contains(name), "{exported:?}");
        return None;
    }
    let info: Value = serde_json::from_str(&call("info --json").out).unwrap();
    let text = String::from_utf8(sandbox.read("out.mtx")).unwrap();
    let rows = info["shape"][0].as_u64().unwrap();
    let entry = |(at, line): (u64, &str)| {
        let mut numbers = line.split(' ').map(|number| number.parse::<f64>().unwrap());
        match info["kind"] == "dense" {
            true => [(at % rows + 1) as f64, (at / rows + 1) as f64, numbers.next().unwrap()],
            false => [(); 3].map(|()| numbers.next().unwrap_or(1.0)),
        }
    };
    let entries = (0..).zip(text.lines().skip(2)).map(entry).collect();
    Some(Read { info, entries })
}

impl Read {
    /// Checks a sum over the entries, if `facts` give it.
    fn sums(&self, facts: &Value, key: &str, term: impl Fn([f64; 3]) -> f64) {
        let Some(want) = facts[key].as_f64().or_else(|| facts[key].as_str()?.parse().ok()) else {
            return;
        };
        let terms = || self.entries.iter().map(|&entry| term(entry));
        let (sum, size) = (terms().sum::<f64>(), terms().map(f64::abs).sum::<f64>());
        let same =
            sum == want || sum.is_nan() && want.is_nan() || (sum - want).abs() <= 1e-12 * size;
        assert!(same, "{key} is {sum}, not {want}");
    }

    fn is_matrix(&self, facts: &Value) {
        assert_eq!(self.info["shape"], facts["shape"]);
        assert_eq!(
            self.info["kind"],
            facts["kind"].as_str().unwrap_or(self.info["kind"].as_str().unwrap())
        );
        self.sums(facts, "nnz", |[.., value]| {
            (self.info["kind"] == "sparse" || value != 0.0).into()
        });
        self.sums(facts, "sum", |[.., value]| value);
        self.sums(facts, "abs_sum", |[.., value]| value.abs());
        self.sums(facts, "sum_v_times_row1", |[row, _, value]| row * value);
        self.sums(facts, "sum_v_times_col1", |[_, column, value]| column * value);
    }
}

fn check_edges(sandbox: &Sandbox, path: &Path, facts: &Value) {
    let options = if facts["max_id"].is_null() { "--relabel" } else { "" };
    let edges = read(sandbox, path, options).unwrap();
    let nodes =
        facts["max_id"].as_u64().map_or(facts["distinct_ids"].clone(), |id| (id + 1).into());
    assert_eq!(
        (&edges.info["shape"], &edges.info["nnz"]),
        (&json!([nodes, nodes]), &facts["edge_lines"])
    );
    assert_eq!(edges.info["max_degree"], facts["max_in_degree"]);
    edges.sums(facts, "sum_dst", |[row, ..]| row - 1.0);
    edges.sums(facts, "sum_src", |[_, column, _]| column - 1.0);
    edges.sums(facts, "weight_sum", |[.., value]| value);
    let mut call =
        sandbox.spmill(format!("info --json --undirected --unweighted {options}").trim());
    call.0.arg(path);
    let both: Value = serde_json::from_str(&call.succeeds().out).unwrap();
    assert_eq!(both["nnz"], facts["nnz_symmetrised"]);
}

/// An array, or a member of an archive. One of strings or with no axis is refused.
fn check_array(sandbox: &Sandbox, path: &Path, facts: &Value) {
    match read(sandbox, path, "--kind dense") {
        Some(array) => array.is_matrix(facts),
        None => assert!(facts["sum"].is_null()),
    }
}

#[test]
fn every_sample_reads_to_its_values_or_is_refused() {
    let (Some(root), sandbox) = (data(""), Sandbox::new()) else { return };
    let expected: Value =
        serde_json::from_slice(&fs::read(root.join("expected.json")).unwrap()).unwrap();
    let files = &expected["files"];
    for (name, facts) in files.as_object().unwrap() {
        println!("{name}");
        let path = root.join(name);
        let has = |key: &str| !facts[key].is_null();
        let complex = facts["dtype"] == "complex128" || name.contains("complex");
        if has("must_refuse") || complex || name.contains("/invalid/") || name.contains("noheader")
        {
            assert!(read(&sandbox, &path, "").is_none());
        } else if has("edge_lines") {
            check_edges(&sandbox, &path, facts);
        } else if has("members") {
            for (member, facts) in facts["members"].as_object().unwrap() {
                check_array(
                    &sandbox,
                    &root.join(format!("{name}:{}", member.trim_end_matches(".npy"))),
                    facts,
                );
            }
            read(&sandbox, &path, "")
                .filter(|_| facts["load_npz"]["scipy"] == "reads")
                .inspect(|a| a.is_matrix(&facts["load_npz"]));
        } else if has("numpy") || has("first_line") {
            check_array(&sandbox, &path, facts);
        } else if has("scipy") || has("sparsity") {
            // These are what SciPy refuses and we read.
            let diagonal = json!({"shape": [3, 3], "nnz": 3, "sum_v_times_row1": 6});
            let facts = match name.rsplit('/').next().unwrap() {
                "west0067_jumbled.mtx" => files["mtx/lagraph/west0067.mtx"].clone(),
                "windows_newlines.mtx" => diagonal,
                "matrix_fp64.mtx" => json!({"shape": [7, 7], "nnz": 12, "abs_sum": "inf"}),
                "vector_array.mtx" => json!({"shape": [4], "sum_v_times_row1": 2121}),
                vector if vector.starts_with("vector_") => {
                    json!({"shape": [4, 1], "sum_v_times_row1": 2121})
                }
                _ => facts.clone(),
            };
            read(&sandbox, &path, "").unwrap().is_matrix(&facts);
        } else {
            assert!(name.ends_with(".txt"), "nothing checks it");
        }
    }
}

#[test]
fn ogb_folders_are_read_as_they_come() {
    let (Some(ogb), sandbox) = (data("ogb"), Sandbox::new()) else { return };
    let molecules = read(&sandbox, &ogb.join("ogbg_molbace"), "--undirected").unwrap();
    assert_eq!(
        (&molecules.info["shape"], &molecules.info["nnz"]),
        (&json!([51577, 51577]), &json!(2 * 55768))
    );
    let drugs = read(&sandbox, &ogb.join("ogbl_ddi/raw"), "").unwrap();
    assert_eq!(
        (&drugs.info["shape"], &drugs.info["nnz"]),
        (&json!([4267, 4267]), &json!(1_067_911))
    );
}
