//! NumPy's `.npy`, as dense values and as edges.

#![no_main]

use std::iter;

use spmill_fuzz::{Choices, read, sow};
use spmill_storage::npy::Header;

/// A type, whether it is in Fortran order, and the axes.
const ARRAYS: [(&str, bool, &[u64]); 8] = [
    ("<f4", false, &[3, 2]),
    (">f8", true, &[2, 2]),
    ("<f2", true, &[2, 1, 3, 2]),
    ("<i8", false, &[2, 3]),
    (">u2", true, &[3, 2]),
    ("|b1", false, &[5]),
    ("|i1", true, &[2, 2, 0]),
    ("<u4", false, &[4_000_000_000, 0]),
];

fn seed((descr, fortran_order, axes): (&str, bool, &[u64])) -> Vec<u8> {
    let mut bytes = Header { descr: descr.into(), fortran_order, shape: axes.into() }.to_bytes();
    let size: usize = descr[2..].parse().unwrap();
    for value in 0..axes.iter().product() {
        bytes.extend(&u64::to_le_bytes(value % 3)[..size]);
    }
    bytes
}

libfuzzer_sys::fuzz_target!(init: sow("npy", ARRAYS.map(seed)), |input: &[u8]| {
    read(".npy", input);
    if let Some(input) = fitted(input).filter(|fitted| fitted != input) {
        read(".npy", &input);
    }
});

/// `input`, cut or padded to what its header describes. Chance seldom changes both together.
fn fitted(input: &[u8]) -> Option<Vec<u8>> {
    let (_, mut rest) = Choices::split(input)?;
    let (Header { descr, shape, .. }, _) = Header::read(&mut rest).ok()?;
    let size = descr.get(2..)?.parse().ok()?;
    let bytes = shape.into_iter().fold(size, u64::saturating_mul);
    let len = input.len() - rest.len() + usize::from(u16::try_from(bytes).ok()?);
    Some(input.iter().copied().chain(iter::repeat(0)).take(len).collect())
}
