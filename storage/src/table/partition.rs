//! Hive's partition keys: columns whose values are in the names of folders, such as `year=2024`.

use std::{borrow::Cow, path::Path, sync::Arc};

use spmill_matrix::Dtype;

use super::{Cell, ColumnOrigin, Heading, RowParser, Table, TablePart, text};
use crate::text::{Compression, ParsedNumber, Sample, TableHints, integer};

/// What Hive, Spark and pyarrow write for a null or empty value.
const NULL: &[u8] = b"__HIVE_DEFAULT_PARTITION__";

/// The key and the value in a folder's name, if it is a partition's.
pub(super) fn key_and_value(folder: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let at = memchr::memchr(b'=', folder).filter(|&at| at > 0)?;
    Some((unescape(&folder[..at]), unescape(&folder[at + 1..])))
}

/// Replaces each `%` and two hexadecimal digits with the byte that they stand for.
pub(super) fn unescape(mut text: &[u8]) -> Vec<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut plain = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        let escaped = match *text {
            [b'%', high, low, ..] => digit(high).zip(digit(low)),
            _ => None,
        };
        plain.push(escaped.map_or(*first, |(high, low)| (high << 4 | low) as u8));
        text = if escaped.is_some() { &rest[2..] } else { rest };
    }
    plain
}

/// The keys and values in the folders between the table's own and `file`.
pub(super) fn keys(table: &Path, file: &Path) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
    let folders = file.strip_prefix(table).ok().and_then(Path::parent).into_iter().flatten();
    folders.filter_map(|folder| key_and_value(folder.as_encoded_bytes()))
}

/// A heading for each key that any of the table's parts has, the outermost first.
pub(super) fn headings(table: &Path, parts: &[TablePart]) -> Vec<Heading> {
    let mut headings: Vec<Heading> = Vec::new();
    for (key, value) in parts.iter().flat_map(|part| keys(table, part.path())) {
        let is_integer = integer(&value).is_some_and(|value| i64::try_from(value).is_ok());
        let name = Some(key);
        let dtype = is_integer.then_some(Dtype::I64);
        match headings.iter_mut().find(|heading| heading.name == name) {
            Some(heading) => heading.dtype = heading.dtype.and(dtype),
            None => {
                let origin = ColumnOrigin::Partition;
                headings.push(Heading { name, aside: true, dtype, origin, ..Heading::default() });
            }
        }
    }
    headings
}

/// Samples parts in text, whose headers lack the table's `keys` and so may have a single name.
pub(super) fn sample(
    parts: &[TablePart],
    keys: &[Heading],
    expected: &TableHints<'_>,
) -> crate::io::Result<(Sample, Compression)> {
    let is_stored = |name: &&str| !keys.iter().any(|key| key.is_named(name.as_bytes()));
    let asked: Vec<_> = expected.asked.iter().copied().filter(is_stored).collect();
    let (sample, compression) =
        text::sample(parts, &TableHints { asked: asked.clone(), ..*expected })?;
    let top = sample.preamble.last().or(sample.rows.first());
    let Some(top) = top.filter(|_| !keys.is_empty() && sample.header.is_none()) else {
        return Ok((sample, compression));
    };
    // The line is a header if it has a usual name, or is a lone word above a column of numbers.
    let fields = sample.fields(top);
    let is_lone = fields.len() == 1 && sample.width == 1 && !sample.preamble.is_empty();
    let is_usual = |name: &str| expected.usual.iter().any(|usual| usual.eq_ignore_ascii_case(name));
    let names = fields.iter().filter_map(|field| str::from_utf8(field).ok());
    let names = names.filter(|name| is_lone || is_usual(name));
    text::sample(
        parts,
        &TableHints { asked: asked.into_iter().chain(names).collect(), ..*expected },
    )
}

/// Adds a part's keys to the cells that its file holds, and passes its rows on.
pub(crate) struct WithKeys<R> {
    rows: Arc<R>,
    /// Each chosen key's place among the chosen columns, and its value or why it has none.
    keys: Vec<(usize, Result<Vec<u8>, String>)>,
}

impl<R> WithKeys<R> {
    /// Also returns those of the `chosen` columns that are to be read from the file.
    pub fn new(
        table: &Table,
        part: &TablePart,
        chosen: &[usize],
        rows: Arc<R>,
    ) -> (Arc<Self>, Vec<usize>) {
        let (mut own, mut stored) = (Vec::new(), Vec::new());
        for (place, &column) in chosen.iter().enumerate() {
            let Heading { origin: ColumnOrigin::Partition, name, .. } = &table.headings[column]
            else {
                stored.push(column);
                continue;
            };
            let found =
                keys(&table.name, part.path()).filter(|(key, _)| Some(key) == name.as_ref());
            let value = found.last().map(|(_, value)| value).filter(|value| value != NULL);
            let missing = || {
                let key = table.label(column);
                format!("the partition key {key} is null or absent; fill it in, or drop the part")
            };
            own.push((place, value.ok_or_else(missing)));
        }
        (Arc::new(Self { rows, keys: own }), stored)
    }
}

/// A folder's name has no type. A number in it is read as one in a CSV file would be.
fn cell(value: &[u8]) -> Cell<'_> {
    if ParsedNumber::parse(value).is_some() {
        Cell::Field(value, b'.')
    } else {
        Cell::String(value)
    }
}

impl<R: RowParser> RowParser for WithKeys<R> {
    type Batch = R::Batch;

    #[inline]
    fn row(&self, cells: &[Cell<'_>], batch: &mut R::Batch) -> Result<(), String> {
        let mut cells = Cow::Borrowed(cells);
        for (place, value) in &self.keys {
            cells.to_mut().insert(*place, cell(value.as_ref()?));
        }
        self.rows.row(&cells, batch)
    }

    #[inline(always)]
    fn quick(&self, text: &[u8], batch: &mut R::Batch) -> Option<usize> {
        if self.keys.is_empty() { self.rows.quick(text, batch) } else { None }
    }
}
