//! Text as programs and spreadsheets save it: compression, rows, fields and numbers.
//!
//! A row is a line, unless a quoted field holds line breaks. Text is cut between rows, so that
//! threads can parse the pieces independently.

mod comments;
mod compression;
mod dialect;
mod foreign;
mod header;
mod hints;
mod konect;
mod marks;
mod number;
mod parsing;
mod rows;
mod sample;
mod stream;

pub(crate) use self::{
    comments::{Marked, RowPattern},
    compression::{Compression, inner_extension},
    dialect::{Dialect, Separator, bare, is_blank, is_void, unquoted},
    hints::TableHints,
    konect::{Konect, Structure},
    marks::is_marked,
    number::{ParsedNumber, integer, leading_digits, truth},
    parsing::{Batch, ParallelParser, RowError, TextParser, each_row},
    rows::Text,
    sample::Sample,
};

/// Quotes bytes from a file for a message, shortened and without control characters.
pub(crate) fn quote(bytes: &[u8]) -> String {
    const SHOWN: usize = 60;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
    let text = text.replace('\t', " ").replace(char::is_control, "\u{fffd}");
    format!("`{text}{}`", if bytes.len() > SHOWN { "..." } else { "" })
}

/// Lists at `most` so many of the `items` for a message, with dots for any others.
pub(crate) fn first_few(mut items: impl Iterator<Item = String>, most: usize) -> String {
    let shown = Vec::from_iter(items.by_ref().take(most)).join(", ");
    if items.next().is_some() { shown + ", ..." } else { shown }
}
