//! Parquet, as edges and as dense values. `seeds.py` writes its first inputs.

#![no_main]

use std::panic;

use spmill_fuzz::read;

/// The reader turns the Parquet library's panics into errors, so only one that escapes may end the run.
fn let_panics_unwind() {
    drop(panic::take_hook());
}

libfuzzer_sys::fuzz_target!(init: let_panics_unwind(), |input: &[u8]| read(".parquet", input));
