//! DLMC's `.smtx`.

#![no_main]

use spmill_fuzz::{read, sow};

const SEEDS: [&str; 3] =
    ["3, 3, 4\n0 2 2 4\n0 2 1 2\n", "3, 4, 3\r\n0 3 3 3 \r\n3 0 0 \r\n", "2, 2, 0\n0 0 0\n"];

libfuzzer_sys::fuzz_target!(init: sow("smtx", SEEDS), |input: &[u8]| read(".smtx", input));
