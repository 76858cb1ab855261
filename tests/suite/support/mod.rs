//! What the tests share. None of it computes with the code under test.

pub mod algebra;
pub mod case;
pub mod dense;
pub mod faults;
mod files;
mod program;
pub mod reference;

use std::{env, fs::File, io::Write};

pub use files::{Array, Sparse};
pub use program::{Call, NEVER, Sandbox, stand_in_folder};
use proptest::test_runner::{Config, RngSeed};

/// A seeded run of a property, which `SPMILL_TEST_CASES` can lengthen or shorten.
pub fn seeded(cases: u32) -> Config {
    let cases = env::var("SPMILL_TEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        max_shrink_iters: 40,
        failure_persistence: None,
        ..Config::default()
    }
}

/// Says why a test did nothing, past the harness's capture of output, and in any `SPMILL_TEST_SKIPS` file.
pub fn skip(why: &str) {
    let line = format!("{}: {why}\n", std::thread::current().name().unwrap());
    write!(std::io::stderr(), "SKIPPED {line}").ok();
    if let Some(path) = env::var_os("SPMILL_TEST_SKIPS") {
        let mut list = File::options().append(true).create(true).open(path).unwrap();
        list.write_all(line.as_bytes()).unwrap();
    }
}

/// Whether the program was built on the system layer that macOS uses.
pub fn is_portable() -> bool {
    option_env!("SPMILL_SYS") == Some("portable")
}

/// Whether a test may skip for want of a Python package. If `SPMILL_TEST_MAY_LACK` is set, it must name it.
pub fn may_lack(package: &str) -> bool {
    env::var("SPMILL_TEST_MAY_LACK")
        .map_or(true, |names| names.split(',').any(|name| name == package))
}
