//! `cvt`. The source is widened without loss, to an `i128` or an `f64`, and then rounded once.

use half::f16;

use super::arithmetic::Word;
use super::types::{Class, Type};

#[derive(Clone, Copy)]
pub struct Conversion {
    to: Type,
    from: Type,
    /// Rounds a float to a whole number.
    whole: Option<fn(f64) -> f64>,
}

impl Conversion {
    /// Reads the modifiers of a `cvt`, such as `["rn", "f16", "f64"]`.
    pub fn parse(modifiers: &[&str]) -> Option<Self> {
        let [rounding @ .., to, from] = modifiers else { return None };
        let (to, from) = (Type::parse(to)?, Type::parse(from)?);
        let whole: Option<fn(f64) -> f64> = match (rounding, from.class, to.class) {
            (["rni"], Class::Float, _) => Some(f64::round_ties_even),
            (["rzi"], Class::Float, _) => Some(f64::trunc),
            (["rmi"], Class::Float, _) => Some(f64::floor),
            (["rpi"], Class::Float, _) => Some(f64::ceil),
            (["rn"], _, Class::Float) => None,
            ([], Class::Float, Class::Float) if to.bits >= from.bits => None,
            ([], Class::Signed | Class::Unsigned, Class::Signed | Class::Unsigned) => None,
            _ => return None,
        };
        Some(Self { to, from, whole })
    }

    #[inline]
    pub fn apply(&self, word: u64) -> u64 {
        let word = self.from.extend(word);
        match (self.from.class, self.from.bits) {
            (Class::Unsigned, _) => self.integer(word.into()),
            (Class::Signed, _) => self.integer(word.cast_signed().into()),
            (Class::Float, 16) => self.float(f16::from_bits(word as u16).to_f64_const()),
            (Class::Float, 32) => self.float(f32::read(word).into()),
            (Class::Float, _) => self.float(f64::read(word)),
        }
    }

    #[inline]
    fn integer(&self, value: i128) -> u64 {
        match (self.to.class, self.to.bits) {
            // An integer that an `f64` cannot hold is far beyond the largest `f16`.
            (Class::Float, 16) => to_f16(value as f64),
            (Class::Float, 32) => (value as f32).write(),
            (Class::Float, _) => (value as f64).write(),
            _ => self.to.extend(value as u64),
        }
    }

    #[inline]
    fn float(&self, value: f64) -> u64 {
        let value = self.whole.map_or(value, |round| round(value));
        let saturate = |least: i128, end: i128| (value as i128).clamp(least, end - 1).write();
        match (self.to.class, self.to.bits) {
            (Class::Float, 16) => to_f16(value),
            (Class::Float, 32) => (value as f32).write(),
            (Class::Float, _) => value.write(),
            (Class::Unsigned, bits) => saturate(0, 1 << bits),
            (Class::Signed, bits) => saturate(-1 << (bits - 1), 1 << (bits - 1)),
        }
    }
}

/// Rounds to nearest, once. `f16::from_f64` may round to `f32` first, which can make a false tie.
/// Rounding that step to odd cannot: an inexact result is never left on a tie.
fn to_f16(value: f64) -> u64 {
    if value.is_nan() {
        return 0x7fff;
    }
    let nearest = value as f32;
    let towards_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    let odd = towards_zero | u32::from(f64::from(nearest) != value);
    f16::from_f32(f32::from_bits(odd)).to_bits().into()
}
