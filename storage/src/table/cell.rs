//! One value of a table, and the ways to read it.

use std::{borrow::Cow, fmt};

use crate::text::{Number, bare, integer, quote, truth, unquoted};

/// Floats from here on have lost a whole number's last digits.
const EXACT: f64 = (1u64 << 53) as f64;

/// A value as its file holds it.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(crate) enum Cell<'a> {
    /// A field of text with its quotes, which may be anything, and its file's decimal mark.
    Field(&'a [u8], u8),
    String(&'a [u8]),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Truth(bool),
}

impl<'a> Cell<'a> {
    /// Its characters and decimal mark, if it is written out.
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

    /// Its value, if it is of an integer type or is written as an integer.
    #[inline]
    pub fn integer(self) -> Option<i128> {
        match self {
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
            _ => integer(self.spelling()?.0),
        }
    }

    /// Its value, if it is a number or a truth, or why that is in doubt.
    #[inline]
    pub fn number(self) -> Result<Option<f64>, String> {
        let value = match self {
            Self::Field(field, mark) => Number::read(bare(field), mark)?,
            Self::String(text) => Number::read(text, b'.')?,
            Self::Signed(value) => Some(value as f64),
            Self::Unsigned(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            Self::Truth(_) => None,
        };
        Ok(value.or_else(|| self.truth().map(f64::from)))
    }

    /// Its value, if it is a whole number of any spelling. Fails if its last digits are lost.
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

    /// Its text, as it stands.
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
