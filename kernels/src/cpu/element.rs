//! The types that the dense operand of an SpMM can have, and the loads that widen them.

#![allow(unsafe_code)]

use std::convert::identity;

use bytemuck::cast;
use fearless_simd::{Simd, f32x4, f32x8, f32x16, f64x2, f64x4, f64x8};
use spmill_matrix::{Dtype, Number, Real, SEGMENT, bf16, f16};

use super::vector::Vector;

/// A type that the dense operand can have.
pub trait DenseElement: Number {
    const DTYPE: Dtype;
    /// The type in which it is computed.
    type Real: Real;
    /// Vectors of 64 bytes of that type. `Half` and `Quarter` have 32 and 16.
    type Line<S: Simd>: Vector<S, Real = Self::Real>;
    type Half<S: Simd>: Vector<S, Real = Self::Real>;
    type Quarter<S: Simd>: Vector<S, Real = Self::Real>;

    /// The weights of an unweighted segment. Multiplying by 1 is exact, and hides behind the loads.
    const ONES: &[Self::Real; SEGMENT];

    /// The value, widened.
    fn real(self) -> Self::Real;

    /// Loads the first `V::LANES` values, widened.
    fn fetch<S: Simd, V: Vector<S, Real = Self::Real>>(simd: S, from: &[Self]) -> V;
}

macro_rules! dense_element {
    ($X:ty as $dtype:ident => $T:ty: $Line:ident, $Half:ident, $Quarter:ident; $real:path, $fetch:path) => {
        impl DenseElement for $X {
            const DTYPE: Dtype = Dtype::$dtype;
            type Real = $T;
            type Line<S: Simd> = $Line<S>;
            type Half<S: Simd> = $Half<S>;
            type Quarter<S: Simd> = $Quarter<S>;
            const ONES: &[$T; SEGMENT] = &[1.0; SEGMENT];

            #[inline(always)]
            fn real(self) -> $T {
                $real(self)
            }

            #[inline(always)]
            fn fetch<S: Simd, V: Vector<S, Real = $T>>(simd: S, from: &[Self]) -> V {
                $fetch(simd, from)
            }
        }
    };
}
dense_element!(bf16 as Bf16 => f32: f32x16, f32x8, f32x4; shift_up, fetch_bf16);
dense_element!(f16 as F16 => f32: f32x16, f32x8, f32x4; widen, fetch_f16);
dense_element!(f32 as F32 => f32: f32x16, f32x8, f32x4; identity, V::load);
dense_element!(f64 as F64 => f64: f64x8, f64x4, f64x2; identity, V::load);

/// Runs `$body` with `$X` as the [`DenseElement`] type of `$dtype`.
macro_rules! with_operand {
    ($dtype:expr, $X:ident => $body:expr) => {
        spmill_matrix::with_type!(
            $dtype, $X => $body,
            F16: spmill_matrix::f16, Bf16: spmill_matrix::bf16, F32: f32, F64: f64
        )
    };
}
pub(super) use with_operand;

#[inline(always)]
fn fetch_f16<S: Simd, V: Vector<S, Real = f32>>(simd: S, from: &[f16]) -> V {
    let [low, high] = groups_of_eight(from, V::LANES);
    V::load(simd, &cast::<_, [f32; 16]>([widen_f16(simd, low), widen_f16(simd, high)]))
}

#[inline(always)]
fn fetch_bf16<S: Simd, V: Vector<S, Real = f32>>(simd: S, from: &[bf16]) -> V {
    let [low, high] = groups_of_eight(from, V::LANES);
    V::load(simd, &cast::<_, [f32; 16]>([widen_bf16(simd, low), widen_bf16(simd, high)]))
}

/// The first `count` of up to sixteen values, and then zeros.
#[inline(always)]
fn groups_of_eight<H: Number>(from: &[H], count: usize) -> [[H; 8]; 2] {
    let (groups, _) = from[..count].as_chunks();
    let mut padded = [H::zeroed(); 8];
    match *groups {
        [low, high] => [low, high],
        [low] => [low, padded],
        _ => {
            padded[..count].copy_from_slice(&from[..count]);
            [padded, [H::zeroed(); 8]]
        }
    }
}

#[inline(always)]
fn widen_bf16<S: Simd>(_simd: S, halves: [bf16; 8]) -> [f32; 8] {
    #[cfg(target_arch = "x86_64")]
    if _simd.level().as_avx2().is_some() {
        use std::arch::x86_64::{_mm256_cvtepu16_epi32, _mm256_slli_epi32};
        // SAFETY: the processor has AVX2.
        return cast(unsafe { _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(cast(halves))) });
    }
    let mut wide = [0.0; 8];
    wide.iter_mut().zip(halves).for_each(|(wide, half)| *wide = shift_up(half));
    wide
}

#[inline(always)]
fn shift_up(half: bf16) -> f32 {
    f32::from_bits(u32::from(half.to_bits()) << 16)
}

#[inline(always)]
fn widen_f16<S: Simd>(_simd: S, halves: [f16; 8]) -> [f32; 8] {
    #[cfg(target_arch = "x86_64")]
    if _simd.level().as_avx2().is_some() {
        // SAFETY: the AVX2 level includes F16C.
        return cast(unsafe { std::arch::x86_64::_mm256_cvtph_ps(cast(halves)) });
    }
    let mut wide = [0.0; 8];
    wide.iter_mut().zip(halves).for_each(|(wide, half)| *wide = widen(half));
    wide
}

/// Widens an f16 by shifting its bits into place. A multiplication then corrects the exponent and
/// any subnormal. There is no branch, so loops over this vectorise.
#[inline(always)]
fn widen(half: f16) -> f32 {
    let bits = u32::from(half.to_bits());
    let magnitude = (bits & 0x7fff) << 13;
    let finite = (f32::from_bits(magnitude) * f32::from_bits((127 + 112) << 23)).to_bits();
    let beyond = if magnitude >= 0x7c00 << 13 { 0xff << 23 } else { 0 };
    f32::from_bits((bits & 0x8000) << 16 | finite | beyond)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::{Isa, isa::vectorised};

    #[test]
    fn every_f16_widens_exactly() {
        for isa in Isa::available() {
            for half in (0..=u16::MAX).map(f16::from_bits) {
                let wide = vectorised!(isa, simd => widen_f16(simd, [half; 8]))[7];
                let same = wide.to_bits() == half.to_f32().to_bits();
                assert!(same || (wide.is_nan() && half.is_nan()), "{half} on {}", isa.name());
            }
        }
    }
}
