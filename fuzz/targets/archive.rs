//! Files of several arrays: NumPy's and SciPy's `.npz`, and safetensors. `seeds.py` writes its first inputs.

#![no_main]

use spmill_fuzz::{Choices, read};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let is_zip = Choices::split(input).is_some_and(|(_, bytes)| bytes.starts_with(b"PK"));
    read(if is_zip { ".npz" } else { ".safetensors" }, input);
});
