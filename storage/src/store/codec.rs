//! The compressed form of a block. Values are delta-coded and split into byte planes, and each
//! plane is a zstd frame.
//!
//! Sorted indices differ by little, so their high planes are nearly constant. A frame for each
//! plane gives it an entropy table of its own. Weights are not sorted, so they are not delta-coded.

use std::io;

use zstd::bulk::{Compressor, Decompressor};

use super::layout::Stream;

/// The zstd level. Planes have few repeats for a higher level to find, so the gain is all in the
/// entropy coder.
const LEVEL: i32 = 1;

#[derive(Default)]
pub(super) struct BlockCompressor {
    zstd: Compressor<'static>,
    plane: Vec<u8>,
    packed: Vec<u8>,
}

impl BlockCompressor {
    /// The compressed form of `values`, which are `width` bytes each.
    pub fn pack(&mut self, stream: Stream, width: usize, values: &[u8]) -> io::Result<&[u8]> {
        self.zstd.set_compression_level(LEVEL)?;
        self.plane.resize(values.len() / width, 0);
        self.packed.resize(width * zstd::zstd_safe::compress_bound(self.plane.len()), 0);
        let mut len = 0;
        for byte in 0..width {
            match width {
                4 => split::<4>(values, stream != Stream::Weights, byte, &mut self.plane),
                _ => split::<8>(values, stream != Stream::Weights, byte, &mut self.plane),
            }
            len += self.zstd.compress_to_buffer(&self.plane, &mut self.packed[len..])?;
        }
        Ok(&self.packed[..len])
    }
}

#[derive(Default)]
pub(super) struct BlockDecompressor {
    zstd: Decompressor<'static>,
    planes: Vec<u8>,
}

impl BlockDecompressor {
    /// Decompresses `packed` into `values`, and returns whether it held exactly that much.
    pub fn unpack(
        &mut self,
        stream: Stream,
        width: usize,
        packed: &[u8],
        values: &mut [u8],
    ) -> bool {
        self.planes.resize(values.len(), 0);
        let len = self.zstd.decompress_to_buffer(packed, &mut self.planes[..]);
        match width {
            4 => join::<4>(&self.planes, stream != Stream::Weights, values),
            _ => join::<8>(&self.planes, stream != Stream::Weights, values),
        }
        len.is_ok_and(|len| len == values.len())
    }
}

/// Puts one byte of each value, or of its difference from the value before, in `plane`.
fn split<const W: usize>(values: &[u8], differences: bool, byte: usize, plane: &mut [u8]) {
    let values = values.as_chunks::<W>().0;
    let kept = if differences { u64::MAX } else { 0 };
    plane[0] = values[0][byte];
    for ((to, value), before) in plane[1..].iter_mut().zip(&values[1..]).zip(values) {
        *to = (widen(value).wrapping_sub(widen(before) & kept) >> (8 * byte)) as u8;
    }
}

/// Undoes [`split`] for all the planes, in two loops so that the first is vectorised.
fn join<const W: usize>(planes: &[u8], differences: bool, values: &mut [u8]) {
    let values = values.as_chunks_mut::<W>().0;
    let len = values.len();
    let planes: [&[u8]; W] = std::array::from_fn(|byte| &planes[byte * len..][..len]);
    for index in 0..len {
        let value = (0..W).fold(0, |sum, byte| sum | u64::from(planes[byte][index]) << (8 * byte));
        values[index].copy_from_slice(&value.to_le_bytes()[..W]);
    }
    if differences {
        let mut sum = 0u64;
        for value in values {
            sum = sum.wrapping_add(widen(value));
            value.copy_from_slice(&sum.to_le_bytes()[..W]);
        }
    }
}

#[inline(always)]
fn widen<const W: usize>(value: &[u8; W]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..W].copy_from_slice(value);
    u64::from_le_bytes(bytes)
}
