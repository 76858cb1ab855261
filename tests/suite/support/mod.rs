//! What the tests share. None of it computes with the code under test.

pub mod algebra;
pub mod case;
pub mod dense;
pub mod faults;
mod files;
mod program;
pub mod reference;

use std::{env, io::Write};

pub use files::{Array, Sparse};
pub use program::{Call, Sandbox};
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

/// Says why a test did nothing, past the harness's capture of output.
pub fn skip(why: &str) {
    let test = std::thread::current();
    writeln!(std::io::stderr(), "SKIPPED {}: {why}", test.name().unwrap()).ok();
}
