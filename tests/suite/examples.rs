//! The plans in `examples/`, on data that `examples.py` makes, against its NumPy and SciPy.

use std::{env, io::Write};

use crate::{
    public_data::{data, python},
    support::Sandbox,
};

const BUDGET_MIB: u64 = 32;

fn example(name: &str, plan: &str) {
    let Some(python) = python("scipy, pyarrow, safetensors") else { return };
    let (sandbox, large) = (Sandbox::new(), env::var_os("SPMILL_TEST_LARGE").is_some());
    let bytes = if large { (10 * BUDGET_MIB) << 20 } else { 400_000 }.to_string();
    sandbox.write("plan.toml", plan).write("examples.py", include_str!("examples.py"));
    python(&sandbox, &["examples.py", "make", name, &bytes]);
    sandbox.run("explain plan.toml");
    let peak = sandbox.run_within("run plan.toml", BUDGET_MIB);
    if large {
        let (peak, seconds) =
            (peak as f64 / f64::from(1 << 20), &sandbox.json("r.json")["seconds"]);
        writeln!(std::io::stderr(), "{name}: {peak:.1} MiB of {BUDGET_MIB}, {seconds} s").ok();
    }
    python(&sandbox, &["examples.py", "check", name, &bytes]);
}

macro_rules! examples {
    ($($name:ident: $file:literal,)+) => {$(
        #[test]
        fn $name() {
            example(stringify!($name), include_str!(concat!("../../examples/", $file)));
        }
    )+};
}

examples! {
    sgc: "sgc.toml",
    sign: "sign.toml",
    correct_and_smooth: "correct-and-smooth.toml",
    fastrp: "fastrp.toml",
    spectral: "spectral.toml",
    mag240m: "mag240m.toml",
    lightgcn: "lightgcn.toml",
    graphsage: "graphsage.toml",
    similar_items: "similar-items.toml",
    recommend: "recommend.toml",
    link_scores: "link-scores.toml",
    metapath: "metapath.toml",
}

#[test]
fn metapath_on_dblp() {
    let (Some(dblp), Some(python)) = (data("dblp"), python("scipy, pyarrow, safetensors")) else {
        return;
    };
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(dblp, sandbox.path("data")).unwrap();
    sandbox.write("plan.toml", include_str!("../../examples/metapath.toml")).run("run plan.toml");
    sandbox.write("examples.py", include_str!("examples.py"));
    python(&sandbox, &["examples.py", "check", "metapath", "0"]);
}

#[test]
fn neighbours_and_recommendations_on_amazon_book_keep_their_budgets() {
    let (Some(books), sandbox) = (data("graphs/amazon-book.txt.gz"), Sandbox::new()) else {
        return;
    };
    std::os::unix::fs::symlink(books, sandbox.path("books.txt.gz")).unwrap();
    sandbox.run("import books.txt.gz --kind adjacency -o books.spm");
    let plan = include_str!("../../examples/similar-items.toml").replace(".csv", ".spm");
    sandbox.write("plan.toml", plan).run_within("run plan.toml --input chosen=books.txt.gz", 48);

    sandbox.run("generate normal --shape 52643,64 -o users.npy");
    sandbox.run("generate normal --shape 91599,64 --seed 1 -o items.npy");
    let some = if env::var_os("SPMILL_TEST_LARGE").is_some() { "" } else { "--rows 0:2000" };
    let job = "matmul users.npy items.npy --transpose-b --exclude books.spm --top-k 10 -o best.spm";
    sandbox.run_within(&format!("{job} {some}"), 64);
    // Chosen rows of the users and of what they have seen are copied to scratch first.
    let written = sandbox.json("r.json")["bytes_written"].as_u64().unwrap();
    assert!(written < sandbox.read("best.spm").len() as u64 + (2 << 20), "{written}");
}
