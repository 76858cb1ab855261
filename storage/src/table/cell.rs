//! One value of a table, and its conversions to numbers and text.

use std::{borrow::Cow, fmt};

use crate::text::{ParsedNumber, bare, integer, quote, truth, unquoted};

/// From this magnitude on, an f64 no longer holds every whole number.
const EXACT: f64 = (1u64 << 53) as f64;

/// A value as its file holds it.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(crate) enum Cell<'a> {
    /// A raw field of a text file, with any quotes, and the file's decimal mark.
    Field(&'a [u8], u8),
    String(&'a [u8]),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Truth(bool),
}

impl<'a> Cell<'a> {
    /// The characters and the decimal mark, if the cell is text.
    #[inline]
    fn spelling(self) -> Option<(&'a [u8], u8)> {
        match self {
            Self::Field(field, mark) => Some((bare(field), mark)),
            Self::String(text) => Some((text, b'.')),
            _ => None,
        }
    }

    pub fn is_empty(self) -> bool {
        self.spelling().is_some_and(|(text, _)| text.is_empty())
    }

    #[inline]
    pub fn truth(self) -> Option<bool> {
        if let Self::Truth(value) = self { Some(value) } else { truth(self.spelling()?.0) }
    }

    /// The value, if the cell has an integer type or is written as an integer.
    #[inline]
    pub fn integer(self) -> Option<i128> {
        match self {
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
            _ => integer(self.spelling()?.0),
        }
    }

    /// The value, if the cell is a number or a boolean. Fails if its decimal mark is ambiguous.
    #[inline]
    pub fn number(self) -> Result<Option<f64>, String> {
        let value = match self {
            Self::Field(field, mark) => ParsedNumber::read(bare(field), mark)?,
            Self::String(text) => ParsedNumber::read(text, b'.')?,
            Self::Signed(value) => Some(value as f64),
            Self::Unsigned(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            Self::Truth(_) => None,
        };
        Ok(value.or_else(|| self.truth().map(f64::from)))
    }

    /// The value, if the cell is a whole number in any notation. Fails if rounding has lost its
    /// last digits.
    #[inline]
    pub fn whole(self) -> Result<Option<i128>, String> {
        self.integer().map_or_else(|| self.whole_float(), |value| Ok(Some(value)))
    }

    fn whole_float(self) -> Result<Option<i128>, String> {
        let text = self.spelling().map_or(&[][..], |(text, _)| text);
        let value = self.number()?.filter(|value| value.fract() == 0.0 && self.truth().is_none());
        let Some(value) = value else { return Ok(None) };
        let point = text.iter().position(|byte| b".,".contains(byte));
        if let Some(at) = point.filter(|at| text[at + 1..].iter().all(|&byte| byte == b'0')) {
            return Ok(integer(&text[..at]));
        }
        // A spreadsheet saves twelve digits or more as six and an exponent.
        let shortened = point.is_some() && value.abs() >= 1e11 && text.len() < 12;
        match value.abs() < EXACT && !shortened {
            true => Ok(Some(value as i128)),
            false if point.is_none() && !text.is_empty() => Ok(None),
            false => Err(format!(
                "{self} has been rounded as a float, so ids may have run together; save them as \
                 integers or as text"
            )),
        }
    }

    /// The cell as text, without quotes.
    pub fn text(self) -> Cow<'a, [u8]> {
        match self {
            Self::Field(field, _) => unquoted(field),
            Self::String(text) => text.into(),
            Self::Signed(value) => value.to_string().into_bytes().into(),
            Self::Unsigned(value) => value.to_string().into_bytes().into(),
            Self::Float(value) => value.to_string().into_bytes().into(),
            Self::Truth(value) => value.to_string().into_bytes().into(),
        }
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quote(&self.text()))
    }
}
