//! Text, as edges and as dense values.

#![no_main]

use spmill_fuzz::{read, sow};

const TEXTS: [&str; 11] = [
    "# source target weight\n0 1 2.5\n1\t2  -1\n\n% end\n",
    "target,src,w\r\n\"0\",1,0.1\r\n2, 7.0 ,1e3\r\n",
    "A title\n\nfrom;to;value\n0;1;1,5\n1;2;1.234,5\n",
    ",source,target\n0,1,2\n1,2,0\n",
    "a|b|w\rann|\"b\"\"o\nb\"|1\r'=c|007|2\r",
    "\u{feff}id\tw\tx\nu\ttrue\t1\nv\tFalse\tnan\n",
    "1.5\n-inf\n9007199254740993\n",
    "sep=;\n0;1;#N/A\n",
    "-5,18446744073709551615\n1.23E+17,+44\n",
    "% bip multiweighted\n% 2 2 3\n1 1 5 99\n2 3 1 99\n",
    "0 1 2 3\n1\n2 0\n",
];

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let utf16 = "\u{feff}0,1\n1,2\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    // The first 500 lines settle the dialect, and later ones may break with it.
    let long = ["0 1\n", "0,1,2\n"].map(|row| row.repeat(510).into_bytes());
    TEXTS.map(Vec::from).into_iter().chain([utf16]).chain(long)
}

libfuzzer_sys::fuzz_target!(init: sow("table", seeds()), |input: &[u8]| read(".txt", input));
