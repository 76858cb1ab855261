//! SIMD vectors of four sizes behind one trait.
//!
//! The largest vector is a cache line on every instruction set: one AVX-512 register, two of AVX2,
//! or four of NEON. So all of them run the same loops over the same columns.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{Simd, f32x4, f32x8, f32x16, f64x2, f64x4, f64x8, prelude::*};
use spmill_matrix::Real;

use super::cache::Streamer;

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
