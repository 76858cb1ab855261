//! Parquet, as edges and as dense values. `seeds.py` writes its first inputs.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| spmill_fuzz::read(".parquet", input));
