//! SIMD vectors of four sizes behind one trait, with prefetches and non-temporal stores.
//!
//! The largest vector is a cache line on every instruction set: one AVX-512 register, two of AVX2,
//! or four of NEON. So all of them run the same loops over the same columns.

#![allow(unsafe_code)]

use std::convert::identity;

use bytemuck::{cast, cast_slice, cast_slice_mut};
use fearless_simd::{Simd, f32x4, f32x8, f32x16, f64x2, f64x4, f64x8, prelude::*};
use spmill_matrix::{Dtype, Number, Real, SEGMENT, bf16, f16};

/// Neighbouring columns of one row.
pub trait Vector<S: Simd>: Copy {
    type Real: Real;
    const LANES: usize;

    fn splat(simd: S, value: Self::Real) -> Self;
    fn load(simd: S, from: &[Self::Real]) -> Self;
    fn store(self, to: &mut [Self::Real]);
    fn stream(self, streamer: &Streamer, to: &mut [Self::Real]);

    /// Replaces every NaN with the canonical one.
    fn canonical(self, simd: S) -> Self;

    /// `self + weight * x`, rounded twice: fusing would give other bits than a GPU without it.
    fn add_term(self, weight: Self, x: Self) -> Self;

    fn divide(self, by: Self) -> Self;

    /// Keeps the lanes in which `count` is below `limit`, and makes the others +0.
    fn where_below(self, simd: S, count: Self, limit: Self) -> Self;

    /// One step of an argmax. Lanes in which `weight * x` [`beats`] `self` return that term and
    /// `at`, and the others return `self` and `position`.
    fn challenge(self, position: Self, weight: Self, x: Self, at: Self) -> (Self, Self);
}

/// Replaces a NaN with the canonical one. Processors disagree on a NaN's sign and payload, so
/// results hold only that one.
#[inline(always)]
pub fn canonical<T: Real>(value: T) -> T {
    if value.is_nan() { T::NAN } else { value }
}

/// Whether a term replaces the maximum so far. The first of equal terms wins, and so does the first
/// NaN.
#[inline(always)]
pub fn beats<T: Real>(term: T, best: T) -> bool {
    !best.is_nan() & ((term > best) | term.is_nan())
}

macro_rules! vectors {
    ($T:ty: $($V:ident),+) => {$(
        impl<S: Simd> Vector<S> for $V<S> {
            type Real = $T;
            const LANES: usize = <Self as SimdBase<S>>::LEN;

            #[inline(always)]
            fn splat(simd: S, value: $T) -> Self {
                SimdBase::splat(simd, value)
            }

            #[inline(always)]
            fn load(simd: S, from: &[$T]) -> Self {
                Self::from_slice(simd, &from[..Self::LANES])
            }

            #[inline(always)]
            fn store(self, to: &mut [$T]) {
                self.store_slice(&mut to[..Self::LANES]);
            }

            #[inline(always)]
            fn stream(self, streamer: &Streamer, to: &mut [$T]) {
                streamer.copy(cast_slice(self.as_slice()), cast_slice_mut(&mut to[..Self::LANES]));
            }

            #[inline(always)]
            fn canonical(self, simd: S) -> Self {
                self.simd_eq(self).select(self, SimdBase::splat(simd, <$T as Real>::NAN))
            }

            #[inline(always)]
            fn add_term(self, weight: Self, x: Self) -> Self {
                self + weight * x
            }

            #[inline(always)]
            fn divide(self, by: Self) -> Self {
                self / by
            }

            #[inline(always)]
            fn where_below(self, simd: S, count: Self, limit: Self) -> Self {
                count.simd_lt(limit).select(self, SimdBase::splat(simd, <$T as Real>::ZERO))
            }

            #[inline(always)]
            fn challenge(self, position: Self, weight: Self, x: Self, at: Self) -> (Self, Self) {
                let term = weight * x;
                let wins = !term.simd_le(self) & self.simd_eq(self);
                (wins.select(term, self), wins.select(at, position))
            }
        }
    )+};
}
vectors!(f32: f32x16, f32x8, f32x4);
vectors!(f64: f64x8, f64x4, f64x2);

/// One column, for panels narrower than any register.
#[derive(Clone, Copy)]
pub struct Scalar<T>(T);

impl<S: Simd, T: Real> Vector<S> for Scalar<T> {
    type Real = T;
    const LANES: usize = 1;

    #[inline(always)]
    fn splat(_: S, value: T) -> Self {
        Self(value)
    }

    #[inline(always)]
    fn load(_: S, from: &[T]) -> Self {
        Self(from[0])
    }

    #[inline(always)]
    fn store(self, to: &mut [T]) {
        to[0] = self.0;
    }

    #[inline(always)]
    fn stream(self, _: &Streamer, to: &mut [T]) {
        to[0] = self.0;
    }

    #[inline(always)]
    fn canonical(self, _: S) -> Self {
        Self(canonical(self.0))
    }

    #[inline(always)]
    fn add_term(self, weight: Self, x: Self) -> Self {
        Self(self.0 + weight.0 * x.0)
    }

    #[inline(always)]
    fn divide(self, by: Self) -> Self {
        Self(self.0 / by.0)
    }

    #[inline(always)]
    fn where_below(self, _: S, count: Self, limit: Self) -> Self {
        if count.0 < limit.0 { self } else { Self(T::ZERO) }
    }

    #[inline(always)]
    fn challenge(self, position: Self, weight: Self, x: Self, at: Self) -> (Self, Self) {
        let term = weight.0 * x.0;
        std::hint::select_unpredictable(beats(term, self.0), (Self(term), at), (self, position))
    }
}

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

macro_rules! source {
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
source!(bf16 as Bf16 => f32: f32x16, f32x8, f32x4; shift_up, fetch_bf16);
source!(f16 as F16 => f32: f32x16, f32x8, f32x4; widen, fetch_f16);
source!(f32 as F32 => f32: f32x16, f32x8, f32x4; identity, V::load);
source!(f64 as F64 => f64: f64x8, f64x4, f64x2; identity, V::load);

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

/// The cache level that a prefetch targets.
#[derive(Clone, Copy, PartialEq)]
pub enum Cache {
    First,
    /// L2 can have several times as many misses outstanding as L1. On Zen 4, that more than doubles
    /// the rate of gathers from memory.
    Second,
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T, into: Cache) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match into {
            Cache::First => _mm_prefetch(address.cast(), _MM_HINT_T0),
            Cache::Second => _mm_prefetch(address.cast(), _MM_HINT_T1),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register.
    unsafe {
        use std::arch::asm;
        match into {
            Cache::First => {
                asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
            }
            Cache::Second => {
                asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
            }
        }
    }
}

/// Copies with non-temporal stores, which avoid reading the destination and do not evict the
/// operand's hub rows. The stores are weakly ordered, so dropping this issues a fence.
pub struct Streamer;

impl Streamer {
    #[inline(always)]
    pub fn copy(&self, from: &[u8], to: &mut [u8]) {
        #[cfg(target_arch = "x86_64")]
        if let Ok(to) = bytemuck::try_cast_slice_mut::<_, std::arch::x86_64::__m128i>(to) {
            for (to, from) in to.iter_mut().zip(from.as_chunks::<16>().0) {
                // SAFETY: `to` is an aligned, exclusive reference, SSE2 is part of x86-64, and the
                // caller does not look at the bytes again before the fence.
                unsafe { std::arch::x86_64::_mm_stream_si128(to, cast(*from)) }
            }
            return;
        }
        to.copy_from_slice(from);
    }
}

impl Drop for Streamer {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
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
