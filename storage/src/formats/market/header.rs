//! The header of a Matrix Market file, which is its banner and its line of sizes.

use spmill_matrix::MAX_AXIS;

use super::line::{is_void, words};
use crate::{
    io::{File, Progress, Result},
    text::{Text, integer, quote},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Real,
    Integer,
    Pattern,
}

/// What a file says before its entries.
#[derive(Clone, Copy, Debug)]
pub(super) struct MarketHeader {
    /// Whether the file holds a vector, whose entries have one index. It is read as a column.
    pub vector: bool,
    pub field: Field,
    /// If only one triangle is stored, the factor that gives an entry's mirror image: 1, or -1 for
    /// a skew-symmetric matrix.
    pub mirror: Option<f64>,
    pub shape: [u64; 2],
    /// The number of entries of the `coordinate` form. The `array` form gives none.
    pub entries: Option<u64>,
}

/// Skips any blank lines. If the next is a banner, returns what follows its first word, in lower case.
pub(super) fn peek_banner(text: &mut Text<'_>) -> Result<Option<Vec<u8>>> {
    let kinds = |line: &[u8]| {
        let line = line.trim_ascii_start().strip_prefix(b"%")?.to_ascii_lowercase();
        Some(line.strip_prefix(b"%").unwrap_or(&line).strip_prefix(b"matrixmarket")?.to_vec())
    };
    Ok(text.peek_past(|line| line.trim_ascii().is_empty())?.and_then(kinds))
}

impl MarketHeader {
    /// Reads the header, and returns the text after it.
    pub fn read<'a>(file: &File, progress: &'a dyn Progress) -> Result<(Self, Text<'a>)> {
        let mut text = Text::open(file, &[], progress)?;
        let kinds = peek_banner(&mut text)?.ok_or_else(|| {
            "there is no banner; start the file with a line such as `%%MatrixMarket matrix \
             coordinate real general`"
                .into()
        });
        let header = kinds.and_then(|kinds| Self::of(&kinds));
        let header = header.map_err(|problem| text.invalid(0, &problem))?;
        let header = match text.peek_past(is_void)? {
            Some(line) => header.sized(line),
            None => Err("the file ends before its line of sizes; copy or save it again".into()),
        };
        let header = header.map_err(|problem| text.invalid(0, &problem))?;
        text.skip();
        Ok((header, text))
    }

    fn of(kinds: &[u8]) -> std::result::Result<Self, String> {
        let mut words = words(kinds);
        let mut word = || words.next().unwrap_or_default();
        let unknown = |word: &[u8], known| {
            Err(format!("the banner has {} where it needs one of: {known}", quote(word)))
        };
        let vector = match word() {
            b"matrix" => false,
            b"vector" => true,
            other => return unknown(other, "matrix, vector"),
        };
        let entries = match word() {
            b"coordinate" => Some(0),
            b"array" => None,
            other => return unknown(other, "coordinate, array"),
        };
        let field = match word() {
            b"real" | b"double" => Field::Real,
            b"integer" | b"unsigned-integer" => Field::Integer,
            b"pattern" if entries.is_some() => Field::Pattern,
            b"complex" => return Err("complex values are not read; save a real matrix".into()),
            other => return unknown(other, "real, integer, or for coordinates pattern"),
        };
        let mirror = match word() {
            b"general" => None,
            other if vector => return unknown(other, "general, for a vector"),
            b"symmetric" | b"hermitian" => Some(1.0),
            b"skew-symmetric" => Some(-1.0),
            other => return unknown(other, "general, symmetric, skew-symmetric, hermitian"),
        };
        Ok(Self { vector, field, mirror, shape: [0, 1], entries })
    }

    fn sized(mut self, line: &[u8]) -> std::result::Result<Self, String> {
        let axes = if self.vector { 1 } else { 2 };
        let count = axes + usize::from(self.entries.is_some());
        let sizes: Option<Vec<u64>> =
            words(line).take(4).map(|word| integer(word)?.try_into().ok()).collect();
        let Some(sizes) = sizes.filter(|sizes| sizes.len() == count) else {
            let shape = if self.vector { "the length" } else { "the rows, the columns" };
            let entries = if self.entries.is_some() { " and the entries" } else { "" };
            return Err(format!(
                "{} should give {shape}{entries}, as whole numbers from 0",
                quote(line)
            ));
        };
        self.shape[..axes].copy_from_slice(&sizes[..axes]);
        self.entries = sizes.get(axes).copied();
        match self.shape {
            [rows, columns] if rows.max(columns) > MAX_AXIS => {
                Err(format!("{rows} x {columns} is past the limit of {MAX_AXIS} an axis"))
            }
            [rows, columns] if self.mirror.is_some() && rows != columns => {
                Err(format!("{rows} x {columns} is not square, so the banner should say `general`"))
            }
            _ => Ok(self),
        }
    }

    /// The number of entries or values that should follow the header.
    pub fn count(&self) -> u64 {
        let [rows, columns] = self.shape;
        self.entries.unwrap_or(match self.mirror {
            None => rows * columns,
            Some(1.0) => rows * (rows + 1) / 2,
            Some(_) => rows * rows.saturating_sub(1) / 2,
        })
    }

    /// Fails if the entries `found` so far are more than the header gives or, at the `end`, fewer.
    pub fn check(&self, found: u64, end: bool, file: &File) -> Result<()> {
        let count = self.count();
        if found > count {
            Err(file
                .invalid(format!("the header gives {count} entries, but more follow; correct it")))
        } else if end && found < count {
            Err(file.invalid(format!(
                "the header gives {count} entries, but the file ends after {found}; it was cut off, \
                 so copy or save it again"
            )))
        } else {
            Ok(())
        }
    }
}
