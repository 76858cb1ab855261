//! Converts and scales dense blocks. Every NaN in the output is the canonical one.

use half::slice::HalfFloatSliceExt;
use spmill_matrix::{Block, BlockMut, Dtype, Number, Real, f16, with_number, with_type};

use super::{Isa, isa::vectorised, values, vector::canonical};

/// Copies `from` to `to`, rounding once, and then multiplies each row by its scale if there are
/// `scales`.
pub fn convert(isa: Isa, from: Block<&[u8]>, scales: &[u8], mut to: BlockMut<'_>) {
    assert_eq!((from.rows(), from.width()), (to.rows(), to.width()));
    // Rows are converted a few at a time, so that they are still in the cache when they are scaled.
    let (width, size) = (from.width(), to.dtype().size());
    let step = ((16 << 10) / (width * size).max(1)).max(1);
    for first in (0..from.rows()).step_by(step) {
        let rows = first..from.rows().min(first + step);
        let scales = scales.get(rows.start * size..rows.end * size);
        let mut to = to.take_rows(rows.len());
        let stride = to.stride();
        vectorised!(isa, _ => {
            convert_inline(from.slice(rows, 0..width), to.view_mut());
            match (scales, to.dtype()) {
                (None, _) => {}
                (Some(scales), Dtype::F64) => scale_rows::<f64>(to.values_mut(), width, stride, values(scales)),
                (Some(scales), _) => scale_rows::<f32>(to.values_mut(), width, stride, values(scales)),
            }
        });
    }
}

/// As [`convert`] without scales, in the caller's instruction set.
#[inline(always)]
pub(super) fn convert_inline(from: Block<&[u8]>, mut to: BlockMut<'_>) {
    match (from.dtype(), to.dtype()) {
        (Dtype::F16, Dtype::F32) => each_row(from, &mut to, |from: &[f16], to| {
            from.convert_to_f32_slice(to);
            canonicalise(to);
        }),
        (Dtype::F32, Dtype::F16) => each_row(from, &mut to, |from, to: &mut [f16]| {
            to.convert_from_f32_slice(from);
            let nan = f16::round_from(f64::NAN);
            to.iter_mut().for_each(|value| *value = if value.is_nan() { nan } else { *value });
        }),
        (Dtype::F32, Dtype::F32) => each_row(from, &mut to, |from: &[f32], to: &mut [f32]| {
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = canonical(from));
        }),
        _ => convert_rare(from, to),
    }
}

/// The scalar path for the other pairs of types. Any type converts to a float, and an integer type
/// to itself, `i64` or `u64`.
#[inline(never)]
fn convert_rare(from: Block<&[u8]>, mut to: BlockMut<'_>) {
    let (source, target) = (from.dtype(), to.dtype());
    if target.is_float() {
        with_number!(source, F => with_type!(target, T => {
            each_row(from, &mut to, |from: &[F], to: &mut [T]| {
                to.iter_mut().zip(from).for_each(|(to, from)| *to = T::round_from(from.widen()));
            });
        }, F16: f16, Bf16: spmill_matrix::bf16, F32: f32, F64: f64));
    } else if source == target {
        to.copy_from(from);
    } else {
        with_type!(source, F => {
            each_row(from, &mut to, |from: &[F], to: &mut [i64]| {
                to.iter_mut().zip(from).for_each(|(to, &from)| *to = i128::from(from) as i64);
            });
        }, I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64, Bool: u8);
    }
}

/// Applies `convert` to each row, or once to all the values if neither block has padding.
#[inline(always)]
fn each_row<F: Number, T: Number>(
    from: Block<&[u8]>,
    to: &mut BlockMut<'_>,
    convert: impl Fn(&[F], &mut [T]),
) {
    let width = from.width();
    let from_stride = from.stride();
    let to_stride = to.stride();
    let (from, to) = (from.values(), to.values_mut());
    if [from_stride, to_stride] == [width; 2] {
        return convert(from, to);
    }
    for (from, to) in from.chunks(from_stride).zip(to.chunks_mut(to_stride)) {
        convert(&from[..width], &mut to[..width]);
    }
}

#[inline(always)]
pub(super) fn scale_rows<T: Real>(rows: &mut [T], width: usize, stride: usize, scales: &[T]) {
    for (row, &scale) in rows.chunks_mut(stride).zip(scales) {
        row[..width].iter_mut().for_each(|value| *value = *value * scale);
    }
}

/// Replaces every NaN with the canonical one. Checking first is much faster, because the compiler
/// turns the replacement into masked stores.
#[inline(always)]
pub(super) fn canonicalise<T: Real>(values: &mut [T]) {
    if values.iter().fold(false, |any, value| any | value.is_nan()) {
        values.iter_mut().for_each(|value| *value = canonical(*value));
    }
}
