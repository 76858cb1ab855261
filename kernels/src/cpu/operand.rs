//! Makes the dense operand of an SpMM: rows are scaled in the type of the computation, and then
//! rounded once if the operand has 16 bits.

#![allow(unsafe_code)]

use bytemuck::{cast, cast_slice, cast_slice_mut};
use fearless_simd::Simd;
use spmill_matrix::{Block, BlockMut, Dtype, f16};

use super::{
    Isa, convert,
    convert::{convert_inline, scale_rows},
    isa::vectorised,
    values,
};
use crate::Overflow;

/// The values that are converted, scaled and rounded at a time, within the L1 cache.
const PIECE: usize = 2048;

/// The values that one instruction rounds.
const LANES: usize = 8;

/// The least magnitude that rounds to an infinite f16.
const BEYOND_F16: f32 = 65520.0;

/// Writes `from` to `to`, with each row times its scale if there are `scales`.
pub fn make_operand(
    isa: Isa,
    from: Block<&[u8]>,
    scales: &[u8],
    mut to: BlockMut<'_>,
) -> Result<(), Overflow> {
    let (dtype, rows, width) = (to.dtype(), from.rows(), from.width());
    if dtype == dtype.real() {
        convert(isa, from, scales, to);
        return Ok(());
    }
    if dtype == from.dtype() && scales.is_empty() {
        to.copy_from(from);
        return Ok(());
    }
    let (breadth, mut room) = (width.clamp(1, PIECE), [0.0f32; PIECE]);
    let height = PIECE / breadth;
    for top in (0..rows).step_by(height) {
        for left in (0..width).step_by(breadth) {
            let (rows, columns) = (top..rows.min(top + height), left..width.min(left + breadth));
            let shape = [rows.len(), columns.len()];
            let piece = &mut room[..shape[0] * shape[1]];
            vectorised!(isa, simd => {
                let wide = Block::packed(cast_slice_mut(&mut *piece), Dtype::F32, shape);
                convert_inline(from.slice(rows.clone(), columns.clone()), wide);
                if let Some(scales) = values(scales).get(rows.clone()) {
                    scale_rows(piece, shape[1], shape[1], scales);
                }
                let narrow = Block::packed(narrow_in_place(simd, piece, dtype)?, dtype, shape);
                to.slice_mut(rows, columns).copy_from(narrow);
                Ok(())
            })?;
        }
    }
    Ok(())
}

/// Rounds `values` to f16 or bf16. The results take the first half of their memory, and are returned.
#[inline(always)]
pub(super) fn narrow_in_place<S: Simd>(
    simd: S,
    values: &mut [f32],
    dtype: Dtype,
) -> Result<&[u8], Overflow> {
    if dtype == Dtype::Bf16 {
        return Ok(compact(values, to_bf16));
    }
    let is_lost = |value: f32| (value.abs() >= BEYOND_F16) & value.is_finite();
    if values.iter().fold(false, |any, &value| any | is_lost(value)) {
        return Err(Overflow);
    }
    Ok(compact(
        values,
        #[inline(always)]
        |wide| to_f16(simd, wide),
    ))
}

#[inline(always)]
fn compact(values: &mut [f32], round: impl Fn([f32; LANES]) -> [u16; LANES]) -> &[u8] {
    let (len, whole) = (values.len(), values.len() / LANES * LANES);
    let mut tail = [0.0; LANES];
    tail[..len - whole].copy_from_slice(&values[whole..]);
    // Each group is read before it is overwritten, since its results lie no further on than it does.
    for first in (0..whole).step_by(LANES) {
        let narrow = round(*values[first..].first_chunk().expect("the group is whole"));
        values[first / 2..][..LANES / 2]
            .copy_from_slice(cast_slice(&cast::<_, [u32; LANES / 2]>(narrow)));
    }
    let halves: &mut [u16] = cast_slice_mut(values);
    halves[whole..len].copy_from_slice(&round(tail)[..len - whole]);
    cast_slice(&halves[..len])
}

#[inline(always)]
fn to_f16<S: Simd>(_simd: S, wide: [f32; LANES]) -> [u16; LANES] {
    #[cfg(target_arch = "x86_64")]
    if _simd.level().as_avx2().is_some() {
        use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtps_ph};
        // SAFETY: the AVX2 level includes F16C.
        return cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(wide)) });
    }
    wide.map(|value| f16::from_f32(value).to_bits())
}

/// Rounds to nearest, and ties to even, by a carry into the upper half of the bits.
#[inline(always)]
fn to_bf16(wide: [f32; LANES]) -> [u16; LANES] {
    let mut narrow = [0; LANES];
    for (narrow, value) in narrow.iter_mut().zip(wide) {
        let bits = if value.is_nan() { 0x7fc0_0000 } else { value.to_bits() };
        *narrow = ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16;
    }
    narrow
}

#[cfg(test)]
mod tests {
    use spmill_matrix::{Number, bf16};

    use super::*;

    fn rounded(isa: Isa, values: &[f32], dtype: Dtype) -> Result<Vec<u16>, Overflow> {
        let (shape, mut halves) = ([1, values.len()], vec![0u16; values.len()]);
        let from = Block::packed(cast_slice(values), Dtype::F32, shape);
        make_operand(isa, from, &[], Block::packed(cast_slice_mut(&mut halves), dtype, shape))?;
        Ok(halves)
    }

    #[test]
    fn every_tie_and_its_neighbours_round_as_a_lone_value_does() {
        let near_ties = (0..1u32 << 20).flat_map(|high| [0, 1, 0xfff].map(|low| high << 12 | low));
        let all: Vec<f32> = near_ties.map(f32::from_bits).collect();
        let mut small = all.clone();
        small.retain(|value| value.abs() < BEYOND_F16 || !value.is_finite());
        for isa in Isa::available() {
            let want = all.iter().map(|&value| bf16::round_from(value.into()).to_bits());
            assert!(want.eq(rounded(isa, &all, Dtype::Bf16).unwrap()), "{}", isa.name());
            let want = small.iter().map(|&value| f16::round_from(value.into()).to_bits());
            assert!(want.eq(rounded(isa, &small, Dtype::F16).unwrap()), "{}", isa.name());
            assert_eq!(rounded(isa, &[1.0, -BEYOND_F16], Dtype::F16), Err(Overflow));
        }
    }
}
