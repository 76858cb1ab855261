//! Standard normal values by Box and Muller's method.
//!
//! The logarithm, sine and cosine are polynomials of our own. They use only operations that IEEE
//! 754 rounds exactly, so no C library decides a bit, and they have no branch, so they vectorise.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, PI};

use super::Random;

/// The number of pairs of values that are computed together.
const PAIRS: usize = 32;

/// Fills `into` with the values of the standard normal stream `seed`, from position `first` on.
pub fn normal(seed: u64, first: u64, mut into: &mut [f32]) {
    let random = Random::new(seed, b"normal  ");
    let mut group = first / (2 * PAIRS as u64);
    let mut skip = first as usize % (2 * PAIRS);
    while !into.is_empty() {
        let bits: [u64; PAIRS] =
            std::array::from_fn(|i| random.at(group * PAIRS as u64 + i as u64));
        let mut values = [[0.0; PAIRS]; 2];
        for (i, bits) in bits.into_iter().enumerate() {
            (values[0][i], values[1][i]) = pair(bits as u32, (bits >> 32) as u32);
        }
        let values = &values.as_flattened()[skip..];
        let len = values.len().min(into.len());
        into.split_off_mut(..len).expect("it fits").copy_from_slice(&values[..len]);
        (group, skip) = (group + 1, 0);
    }
}

/// Turns two random words into two independent normal values. The angle covers half the circle, and
/// a spare bit picks the half.
#[inline(always)]
fn pair(radial: u32, angular: u32) -> (f32, f32) {
    let uniform = ((radial >> 1) as i32 as f32 + 0.5) / (1u32 << 31) as f32;
    let radius = f32::from_bits((-2.0 * ln(uniform)).sqrt().to_bits() ^ radial << 31);
    let x = angular as i32 as f32 * (PI / (1u64 << 32) as f32);
    let sin = x * series(-x * x, [1.0, 6.0, 120.0, 5040.0, 362_880.0, 39_916_800.0]);
    let cos = series(-x * x, [1.0, 2.0, 24.0, 720.0, 40_320.0, 3_628_800.0, 479_001_600.0]);
    (radius * cos, radius * sin)
}

/// With x = 2ᵉ m and m within √2 of 1, ln x = e ln 2 + 2 artanh((m - 1) / (m + 1)).
#[inline(always)]
fn ln(x: f32) -> f32 {
    let exponent = (x.to_bits() as i32 - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let m = f32::from_bits((x.to_bits() as i32 - (exponent << 23)) as u32);
    let s = (m - 1.0) / (m + 1.0);
    exponent as f32 * LN_2 + 2.0 * s * series(s * s, [1.0, 3.0, 5.0, 7.0, 9.0])
}

/// The sum of xᵏ over `divisors[k]`.
#[inline(always)]
fn series<const N: usize>(x: f32, divisors: [f32; N]) -> f32 {
    divisors[..N - 1].iter().rfold(1.0 / divisors[N - 1], |sum, divisor| sum * x + 1.0 / divisor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_polynomials_agree_with_the_library() {
        let random = Random::new(0, b"accuracy");
        let edges = [(0, 0), (1, 1 << 31), (u32::MAX, u32::MAX >> 1)];
        let sample =
            (0..100_000).map(|i| (random.at(i) as u32 >> (i % 32), (random.at(i) >> 32) as u32));
        for (radial, angular) in sample.chain(edges) {
            let uniform = f64::from(((radial >> 1) as f32 + 0.5) / 2f32.powi(31));
            let radius = (-2.0 * uniform.ln()).sqrt() * [1.0, -1.0][radial as usize & 1];
            let (sin, cos) =
                (f64::from(angular as i32) * std::f64::consts::PI / 2f64.powi(32)).sin_cos();
            let (x, y) = pair(radial, angular);
            assert!((f64::from(x) - radius * cos).hypot(f64::from(y) - radius * sin) < 3e-6);
        }
    }
}
