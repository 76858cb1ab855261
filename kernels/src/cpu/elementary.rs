//! `exp`, `log`, `pow` and their relatives, from arithmetic and moves of bits alone. They have no
//! branch, table or fused step, so loops over them vectorise, and give the same bits everywhere.
//! An f32 is computed in f64 with a shorter series, and so is nearly always rounded correctly.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

/// ln 2, split into a high part whose products with exponents are exact, and the remainder.
const LN_2: [f64; 2] = [f64::from_bits(0x3fe6_2e42_fee0_0000), 1.908_214_929_270_587_7e-10];

/// Adding this rounds a value to a whole number, which is left in the lowest bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

const TWO_TO_THE_54: f64 = (1u64 << 54) as f64;

/// Computes e^x by taking out a power of 2, and summing `TERMS` terms of the series for the
/// remainder.
#[inline(always)]
pub fn exp<const TERMS: usize>(x: f64) -> f64 {
    // Past these bounds the result is 0 or infinite anyway.
    let x = x.clamp(-760.0, 720.0);
    let power = (x * LOG2_E + ROUNDER) - ROUNDER;
    let rest = (x - power * LN_2[0]) - power * LN_2[1];
    let near_one = 1.0 + small_expm1::<TERMS>(rest);
    // The power is applied in two steps, since 2^power itself may be out of range.
    let half = (0.5 * power + ROUNDER) - ROUNDER;
    near_one * two_to_the(half) * two_to_the(power - half)
}

/// Sums the series of e^x - 1, for an x of at most half of ln 2 in size.
#[inline(always)]
fn small_expm1<const TERMS: usize>(x: f64) -> f64 {
    let inverse_factorials = const {
        let (mut all, mut n, mut factorial) = ([0.0; TERMS], 0, 1.0);
        while n < TERMS {
            factorial *= (n + 2) as f64;
            all[n] = 1.0 / factorial;
            n += 1;
        }
        all
    };
    x + x * x * polynomial(inverse_factorials, x)
}

/// e^x - 1, which keeps its precision near 0.
#[inline(always)]
pub fn expm1<const TERMS: usize>(x: f64) -> f64 {
    let (small, large) = (small_expm1::<TERMS>(x), exp::<TERMS>(x) - 1.0);
    if x.abs() < 0.5 * LN_2[0] { small } else { large }
}

/// tanh x, as t / (t + 2) with t = e^2x - 1.
#[inline(always)]
pub fn tanh<const TERMS: usize>(x: f64) -> f64 {
    // From here on the result is 1 anyway.
    let t = expm1::<TERMS>(2.0 * x.abs().clamp(0.0, 20.0));
    (t / (t + 2.0)).copysign(x)
}

/// ln(1 + x). The factor after the logarithm undoes the rounding of 1 + x.
#[inline(always)]
pub fn log1p<const TERMS: usize>(x: f64) -> f64 {
    let sum = 1.0 + x;
    let corrected = log::<TERMS>(sum) * (x / (sum - 1.0));
    if (sum == 1.0) | (x == f64::INFINITY) { x } else { corrected }
}

/// ln x. With x = 2^k (1 + f) and s = f / (2 + f), ln(1 + f) is 2 artanh s.
#[inline(always)]
pub fn log<const TERMS: usize>(x: f64) -> f64 {
    let subnormal = x < f64::MIN_POSITIVE;
    let bits = if subnormal { x * TWO_TO_THE_54 } else { x }.to_bits();
    // Rounding the exponent at √½ leaves 1 + f between √½ and √2.
    let counted = bits.wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let k = f64::from_bits(ROUNDER.to_bits() | counted >> 52) - (ROUNDER + 1023.0);
    let k = if subnormal { k - 54.0 } else { k };
    let f = f64::from_bits((counted & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits()) - 1.0;

    let odd_inverses = const {
        let (mut all, mut n) = ([0.0; TERMS], 0);
        while n < TERMS {
            all[n] = 2.0 / (2 * n + 3) as f64;
            n += 1;
        }
        all
    };
    let s = f / (2.0 + f);
    // 2s is f - sf, so the largest part, f, has no rounding error at all.
    let shortfall = s * (f - s * s * polynomial(odd_inverses, s * s));
    let finite = k * LN_2[0] + (f - (shortfall - k * LN_2[1]));
    let beyond = if x < 0.0 { f64::NAN } else { x };
    let beyond = if x == 0.0 { f64::NEG_INFINITY } else { beyond };
    if (x > 0.0) & (x < f64::INFINITY) { finite } else { beyond }
}

/// x^y, with the special cases of C and NumPy.
#[inline(always)]
pub fn pow(x: f32, y: f32) -> f32 {
    let (x, y) = (f64::from(x), f64::from(y));
    let is_whole = |y: f64| ((y + ROUNDER) - ROUNDER == y) | (y.abs() >= f64::from(1 << 24));
    let size = exp::<9>(y * log::<6>(x.abs()));
    let size = if (y == 0.0) | (x.abs() == 1.0) & (!y.is_nan() | (x > 0.0)) { 1.0 } else { size };
    let odd = is_whole(y) & !is_whole(0.5 * y);
    let signed = if odd { size.copysign(x) } else { size };
    (if (x < 0.0) & x.is_finite() & !is_whole(y) { f64::NAN } else { signed }) as f32
}

#[inline(always)]
fn polynomial<const TERMS: usize>(rising: [f64; TERMS], x: f64) -> f64 {
    let mut sum = rising[TERMS - 1];
    for n in (0..TERMS - 1).rev() {
        sum = sum * x + rising[n];
    }
    sum
}

/// Computes 2^power, for a whole number that is the exponent of a normal f64.
#[inline(always)]
fn two_to_the(power: f64) -> f64 {
    f64::from_bits((power + (ROUNDER + 1023.0)).to_bits() << 52)
}
