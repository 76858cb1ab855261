//! Matrix Market, in both of its forms.

#![no_main]

use spmill_fuzz::{read, sow};

const SEEDS: [&str; 8] = [
    "coordinate real general\n% a note\n3 4 3\n1 1 2.5\n3 4 -1.5D+02\n2 1 inf\n",
    "coordinate integer symmetric\n3 3 3\n2 1 7\n2 1 16777217\n3 3 -1\n",
    "coordinate pattern general\r\n3 3 3\r\n1 2\r\n1 2\r\n3 1\r\n",
    "coordinate real skew-symmetric\n3 3 1\n3 1 .5\n",
    "coordinate complex hermitian\n2 2 1\n2 1 1 0\n",
    "array real general\n2 2\n1\n0\n3e0\nnan\n",
    "array integer symmetric\n2 2\n1\n2\n3\n",
    "array real skew-symmetric\n3 3\n1\n2\n3\n",
];

libfuzzer_sys::fuzz_target!(
    init: sow("market", SEEDS.map(|rest| format!("%%MatrixMarket matrix {rest}"))),
    |input: &[u8]| read(".mtx", input)
);
