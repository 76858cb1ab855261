//! The plans in `examples/`, on data that `examples.py` makes, against its NumPy and SciPy.

use std::{env, io::Write};

use crate::{public_data::python, support::Sandbox};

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
    mag240m: "mag240m.toml",
    lightgcn: "lightgcn.toml",
    graphsage: "graphsage.toml",
}
