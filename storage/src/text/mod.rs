//! Tables in plain text, as programs and spreadsheets save them: lines, fields and numbers.
//!
//! A line is a row. That is what lets threads parse any two parts of a file apart from each other.

mod dialect;
mod lines;
mod number;
mod table;

pub(crate) use self::{
    dialect::Dialect,
    lines::{Text, cut, split_line},
    number::leading_digits,
    table::{Header, Table},
};

/// Some bytes of a file, made safe and short for a message.
pub(crate) fn quote(bytes: &[u8]) -> String {
    const SHOWN: usize = 60;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
    let text = text.replace('\t', " ").replace(char::is_control, "\u{fffd}");
    format!("`{text}{}`", if bytes.len() > SHOWN { "..." } else { "" })
}
