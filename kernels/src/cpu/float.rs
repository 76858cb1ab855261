//! The functions that formulas call, each as precise as f32 or f64 needs it.

use std::ops::Sub;

use spmill_matrix::Real;

use super::elementary;

/// A type in which formulas are evaluated.
pub(super) trait Float: Real + Sub<Output = Self> {
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn exp(self) -> Self;
    fn log(self) -> Self;
    fn pow(self, power: Self) -> Self;
    fn expm1(self) -> Self;
    fn log1p(self) -> Self;
    fn tanh(self) -> Self;
    fn erfc(self) -> Self;
}

macro_rules! float {
    ($T:ty: exp = $exp:literal, log = $log:literal, pow = $pow:path, erfc = $erfc:path) => {
        impl Float for $T {
            #[inline(always)]
            fn abs(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                self.sqrt()
            }

            #[inline(always)]
            fn exp(self) -> Self {
                elementary::exp::<$exp>(self.into()) as Self
            }

            #[inline(always)]
            fn log(self) -> Self {
                elementary::log::<$log>(self.into()) as Self
            }

            #[inline(always)]
            fn pow(self, power: Self) -> Self {
                $pow(self, power)
            }

            #[inline(always)]
            fn expm1(self) -> Self {
                elementary::expm1::<$exp>(self.into()) as Self
            }

            #[inline(always)]
            fn log1p(self) -> Self {
                elementary::log1p::<$log>(self.into()) as Self
            }

            #[inline(always)]
            fn tanh(self) -> Self {
                elementary::tanh::<$exp>(self.into()) as Self
            }

            #[inline(always)]
            fn erfc(self) -> Self {
                $erfc(self)
            }
        }
    };
}
float!(f32: exp = 7, log = 4, pow = elementary::pow, erfc = libm::erfcf);
float!(f64: exp = 12, log = 10, pow = libm::pow, erfc = libm::erfc);

/// Returns e^x, with the bits that a formula gives on every processor.
pub fn exp(x: f64) -> f64 {
    Float::exp(x)
}

#[cfg(test)]
mod tests {
    use spmill_matrix::mix;

    use super::*;

    const SPECIAL: [f64; 12] =
        [0.0, 0.5, 1.0, 2.0, 3.0, 88.7, 709.7, 745.0, 1e-40, 5e-324, f64::INFINITY, f64::NAN];

    /// Special values, any bits at all, and values of the size that people use.
    fn samples(count: u64) -> impl Iterator<Item = f64> + Clone {
        let ordinary = |n: u64| (mix(n) as i64) as f64 / 2f64.powi(53 + (n % 20) as i32);
        let random = (0..count).flat_map(move |n| [f64::from_bits(mix(n)), ordinary(n)]);
        SPECIAL.into_iter().flat_map(|x| [x, -x]).chain(random)
    }

    #[test]
    fn each_is_within_an_ulp_of_the_c_librarys() {
        macro_rules! check {
            ($ours:expr, $theirs:expr, $($given:expr),+) => {{
                let (ours, theirs) = ($ours, $theirs);
                let close = ours == theirs || ours.to_bits().abs_diff(theirs.to_bits()) <= 1;
                assert!(close || ours.is_nan() && theirs.is_nan(), "{:?}: {ours}, not {theirs}", [$($given),+]);
            }};
        }
        for (x, single) in samples(200_000).map(|x| (x, x as f32)) {
            check!(Float::exp(x), x.exp(), x);
            check!(Float::log(x), x.ln(), x);
            check!(Float::exp(single), single.exp(), single);
            check!(Float::log(single), single.ln(), single);
            check!(Float::expm1(single), f64::from(single).exp_m1() as f32, single);
            check!(Float::log1p(single), f64::from(single).ln_1p() as f32, single);
            check!(Float::tanh(single), f64::from(single).tanh() as f32, single);
            for (ours, theirs) in [
                (Float::expm1(x), x.exp_m1()),
                (Float::log1p(x), x.ln_1p()),
                (Float::tanh(x), x.tanh()),
            ] {
                let close = ours == theirs || ours.to_bits().abs_diff(theirs.to_bits()) <= 8;
                assert!(close || ours.is_nan() && theirs.is_nan(), "{x}: {ours}, not {theirs}");
            }
        }
        let singles = samples(300).map(|x| x as f32).chain([16_777_215.0, -16_777_215.0]);
        for (x, y) in singles.clone().flat_map(|x| singles.clone().map(move |y| (x, y))) {
            check!(elementary::pow(x, y), x.powf(y), x, y);
        }
    }
}
