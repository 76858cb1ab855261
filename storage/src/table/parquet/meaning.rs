//! Stored values as cells, by their column's logical type.

use std::fmt::Write;

use spmill_matrix::f16;

use crate::table::Cell;

/// What starts an id that is written in hexadecimal, as in PostgreSQL.
const HEX_PREFIX: &str = "\\x";

/// How a column's logical type interprets its physical values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LogicalKind {
    Plain,
    Unsigned,
    Half,
    Decimal {
        scale: i32,
    },
    Uuid,
    /// Bytes that may be anything. Some writers save their strings so.
    Binary,
}

impl LogicalKind {
    #[inline]
    pub fn integer(self, value: i64) -> Cell<'static> {
        match self {
            Self::Unsigned => Cell::Unsigned(value as u64),
            Self::Decimal { scale } => decimal(value.into(), scale),
            _ => Cell::Signed(value),
        }
    }

    #[inline]
    pub fn bytes(self, bytes: &[u8]) -> Cell<'_> {
        match (self, bytes) {
            (Self::Half, &[low, high]) => Cell::Float(f16::from_le_bytes([low, high]).into()),
            (Self::Decimal { scale }, &[sign, ref rest @ ..]) => {
                long_decimal(sign as i8, rest, scale)
            }
            _ => Cell::String(bytes),
        }
    }

    /// The text that stands for a value which is not text itself. No two values get the same.
    pub fn spelling(self, bytes: &[u8]) -> Option<String> {
        let is_text = || {
            str::from_utf8(bytes)
                .is_ok_and(|text| !text.contains(char::is_control) && !text.starts_with(HEX_PREFIX))
        };
        let (mut text, dashes): (String, &[usize]) = match self {
            Self::Uuid => (String::new(), &[4, 6, 8, 10]),
            Self::Binary if !is_text() => (HEX_PREFIX.into(), &[]),
            _ => return None,
        };
        for (at, byte) in bytes.iter().enumerate() {
            let dash = if dashes.contains(&at) { "-" } else { "" };
            write!(text, "{dash}{byte:02x}").expect("a string takes any text");
        }
        Some(text)
    }
}

/// A decimal whose digits are a big-endian integer of any length.
fn long_decimal(first: i8, rest: &[u8], scale: i32) -> Cell<'static> {
    let append = |sum: i128, &byte: &u8| sum.checked_mul(256)?.checked_add(byte.into());
    if let Some(digits) = rest.iter().try_fold(first.into(), append) {
        return decimal(digits, scale);
    }
    let digits = rest.iter().fold(f64::from(first), |sum, &byte| sum * 256.0 + f64::from(byte));
    Cell::Float(digits / 10f64.powi(scale))
}

/// An integer if the decimal is whole and fits 64 bits, and otherwise the nearest float.
fn decimal(digits: i128, scale: i32) -> Cell<'static> {
    let one = u32::try_from(scale).ok().and_then(|scale| 10i128.checked_pow(scale));
    let whole = one.filter(|one| digits % one == 0).map(|one| digits / one);
    match (whole.map(i64::try_from), whole.map(u64::try_from), one) {
        (Some(Ok(value)), ..) => Cell::Signed(value),
        (_, Some(Ok(value)), _) => Cell::Unsigned(value),
        // Both operands are exact as floats, so the quotient is rounded only once.
        (.., Some(one)) if digits.unsigned_abs() < 1 << 53 && scale <= 22 => {
            Cell::Float(digits as f64 / one as f64)
        }
        _ => Cell::Float(format!("{digits}e{}", -i64::from(scale)).parse().expect("it is a float")),
    }
}
