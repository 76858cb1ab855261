//! The number types, and the rounding rule that all conversions between them follow.

use std::ops::{Add, Div, Mul, Neg};

use bytemuck::Pod;
use half::{bf16, f16};

use crate::Dtype;

/// A type that dense matrices are stored in. A boolean is a `u8`.
pub trait Number: Pod + Send + Sync {
    /// Converts to f64. The conversion is exact, except for an integer past 2⁵³.
    #[doc(hidden)]
    fn widen(self) -> f64;

    /// Rounds `value` to this type in a single step, and turns every NaN into the same quiet,
    /// positive one. For an integer type, the caller must pass a value that the type holds.
    #[doc(hidden)]
    fn round_from(value: f64) -> Self;
}

/// A type that kernels read and write: [`f16`](struct@f16), `f32` or `f64`.
pub trait Element: Number + sealed::Sealed {
    /// The run-time tag of this type.
    const DTYPE: Dtype;
}

/// A type in which products are computed.
pub trait Real:
    Element
    + PartialOrd
    + Add<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// Positive zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;
    /// Minus infinity.
    const LOWEST: Self;
    /// The canonical NaN, which is the only one that results contain.
    const NAN: Self;

    /// The nearest value to `count`.
    fn from_count(count: u64) -> Self;

    /// Whether this is a NaN.
    fn is_nan(self) -> bool;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for half::f16 {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
}

macro_rules! real {
    ($T:ty, $dtype:ident, nan = $nan:literal) => {
        impl Element for $T {
            const DTYPE: Dtype = Dtype::$dtype;
        }

        impl Number for $T {
            #[inline(always)]
            fn widen(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn round_from(value: f64) -> Self {
                if value.is_nan() { <Self as Real>::NAN } else { value as Self }
            }
        }

        impl Real for $T {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const LOWEST: Self = Self::NEG_INFINITY;
            const NAN: Self = Self::from_bits($nan);

            #[inline(always)]
            fn from_count(count: u64) -> Self {
                count as Self
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }
        }
    };
}
real!(f32, F32, nan = 0x7fc0_0000);
real!(f64, F64, nan = 0x7ff8_0000_0000_0000);

macro_rules! integers {
    ($($T:ty),+) => {$(
        impl Number for $T {
            #[inline(always)]
            fn widen(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn round_from(value: f64) -> Self {
                value as Self
            }
        }
    )+};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! halves {
    ($($T:ty: nan = $nan:literal),+) => {$(
        impl Number for $T {
            #[inline(always)]
            fn widen(self) -> f64 {
                self.to_f32_const().into()
            }

            #[inline(always)]
            fn round_from(value: f64) -> Self {
                if value.is_nan() { Self::from_bits($nan) } else { Self::from_f32_const(to_odd(value)) }
            }
        }
    )+};
}
halves!(f16: nan = 0x7e00, bf16: nan = 0x7fc0);

impl Element for f16 {
    const DTYPE: Dtype = Dtype::F16;
}

/// Narrows to f32 with round-to-odd. Converting to a half through the nearest f32 would round
/// twice, as `f16::from_f64` does. The odd neighbour records that bits were lost, so only the
/// second step rounds.
#[inline(always)]
fn to_odd(value: f64) -> f32 {
    let near = value as f32;
    let truncated = near.to_bits() - u32::from(f64::from(near).abs() > value.abs());
    f32::from_bits(truncated | u32::from(f64::from(near) != value))
}

/// Runs `$body` with `$T` as the [`Element`] type of `$dtype`, which must have one.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_type!($dtype, $T => $body, F16: $crate::f16, F32: f32, F64: f64)
    };
}

/// Runs `$body` with `$T` as the [`Number`] type of any `$dtype`.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_type!(
            $dtype, $T => $body,
            F16: $crate::f16, Bf16: $crate::bf16, F32: f32, F64: f64, I8: i8, I16: i16, I32: i32,
            I64: i64, U8: u8, U16: u16, U32: u32, U64: u64, Bool: u8
        )
    };
}

/// Runs `$body` with `$T` as the type that the list gives for `$dtype`.
#[macro_export]
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr, $($Variant:ident: $Type:ty),+) => {
        match $dtype {
            $($crate::Dtype::$Variant => {
                type $T = $Type;
                $body
            })+
            #[allow(unreachable_patterns, reason = "the list may be complete")]
            other => unreachable!("{other} has no place here"),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f16_is_rounded_once() {
        let tie = 1.0 + 2f64.powi(-11);
        for (value, bits) in [
            (tie, 0x3c00),
            (tie + 2f64.powi(-40), 0x3c01),
            (-(tie + 2f64.powi(-10) - 2f64.powi(-40)), 0xbc01),
            (1e300, 0x7c00),
            (1e-300, 0),
            (f64::NEG_INFINITY, 0xfc00),
            (-f64::NAN, 0x7e00),
        ] {
            assert_eq!(f16::round_from(value).to_bits(), bits, "{value}");
        }
    }
}
