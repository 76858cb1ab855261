//! Tables, as text or Parquet, in one file or in a folder of parts.
//!
//! A reader chooses some columns, and supplies a [`RowParser`] that receives their cells row by
//! row. The parser fills batches, on any thread, and the scan returns them in the table's order.

mod cell;
pub(crate) mod edge;
mod folder;
pub(crate) mod heading;
mod notes;
#[cfg_attr(not(feature = "parquet"), path = "without_parquet.rs")]
pub(crate) mod parquet;
pub(crate) mod partition;
mod text;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Bytes, Column, unknown};

use self::partition::WithKeys;
pub(crate) use self::{
    cell::Cell,
    folder::{TableParts, natural_order},
    heading::{ColumnOrigin, Heading},
};
use crate::{
    checkpoint::IoContext,
    entries::Position,
    io::{Disk, Error, File, Result, Unit},
    text::{Batch, Compression, Sample, TableHints, quote},
};

/// The most columns or lines that a message names.
const SHOWN: usize = 5;

/// Converts a table's rows into batches.
pub(crate) trait RowParser: Send + Sync {
    type Batch: Batch;

    /// Adds a row, given its chosen cells. A list gives a cell for each of its values.
    fn row(&self, cells: &[Cell<'_>], batch: &mut Self::Batch) -> std::result::Result<(), String>;

    /// An optional fast path. If `text` starts with a plain row, it adds the row and returns its
    /// length.
    #[inline(always)]
    fn quick(&self, _text: &[u8], _batch: &mut Self::Batch) -> Option<usize> {
        None
    }
}

/// One pass over the rows of one file.
pub(crate) trait PartScan<B> {
    /// Moves on to the next batch, which may be empty, and returns whether there is one.
    fn advance(&mut self) -> Result<bool>;

    fn batch(&mut self) -> &mut B;

    /// The position after the last batch.
    fn position(&self) -> Position;
}

/// One of a table's files. Those of a folder are open only while they are read.
#[derive(Clone)]
pub(crate) enum TablePart {
    Open(File),
    Closed(Arc<Disk>, PathBuf),
}

impl TablePart {
    fn path(&self) -> &Path {
        match self {
            Self::Open(file) => file.path(),
            Self::Closed(_, path) => path,
        }
    }

    pub fn open(&self) -> Result<File> {
        match self {
            Self::Open(file) => Ok(file.clone()),
            Self::Closed(disk, path) => disk.open(path),
        }
    }
}

pub(crate) enum TableFormat {
    Text(Box<Sample>, Compression),
    Parquet(parquet::ParquetSizes),
}

/// A table whose start has been read.
pub(crate) struct Table {
    pub name: PathBuf,
    pub parts: TableParts,
    pub form: TableFormat,
    /// The columns that the files store, followed by those that they do not, such as partition
    /// keys.
    pub headings: Vec<Heading>,
    /// The total size of the table's files.
    pub bytes: u64,
    /// The number of rows. It is an estimate unless `exact` is true.
    pub rows: u64,
    pub exact: bool,
}

impl Table {
    /// Opens the table that messages call `name`. There is at least one part.
    pub fn open(
        name: &Path,
        parts: impl Into<TableParts>,
        expected: &TableHints<'_>,
    ) -> Result<Self> {
        let parts = parts.into();
        let mut bytes = 0;
        let mut is_parquet = false;
        let files = &parts.files[..];
        for part in files {
            let file = part.open()?;
            bytes += file.size();
            is_parquet |= starts_as_parquet(&file)?;
        }
        let mut keys = partition::headings(name, files);
        let (form, mut headings, rows, exact) = if is_parquet {
            let (sizes, headings, rows) = parquet::survey(files)?;
            (TableFormat::Parquet(sizes), headings, rows, true)
        } else {
            let (sample, compression) = partition::sample(files, &keys, expected)?;
            let sampled = sample.rows.len() as u64;
            let exact = sample.complete && files.len() == 1;
            let seen: u64 = sample.rows.iter().map(|row| row.text.len() as u64 + 1).sum();
            let likely = compression.unpacked(bytes).saturating_mul(sampled) / seen.max(1);
            let headings = text::headings(&sample);
            let rows = if exact { sampled } else { likely };
            (TableFormat::Text(sample.into(), compression), headings, rows, exact)
        };
        // Polars keeps a key's column in the files too.
        keys.retain(|key| !headings.iter().flat_map(Heading::names).any(|name| key.is_named(name)));
        headings.extend(keys);
        if headings.is_empty() && rows > 0 {
            let problem = format!("it has {rows} rows but no columns; copy or save it again");
            return Err(Error::invalid(name, problem));
        }
        Ok(Self { name: name.into(), parts, form, headings, bytes, rows, exact })
    }

    /// The table's first lines, if it is text.
    pub fn sample(&self) -> Option<&Sample> {
        if let TableFormat::Text(sample, _) = &self.form { Some(sample) } else { None }
    }

    pub fn invalid(&self, problem: impl Into<String>) -> Error {
        Error::invalid(&self.name, problem)
    }

    /// The position of the column that the user gives for `key`. A name is matched exactly, or else
    /// ignoring case. Digits that are not a column's name are a position.
    pub fn find(&self, column: &Column, key: &str) -> Result<usize> {
        let name = if let Column::Name(name) = column { name } else { &column.to_string() };
        let named = |same: fn(&[u8], &[u8]) -> bool| {
            let fits =
                |at: &usize| self.headings[*at].names().any(|own| same(own, name.as_bytes()));
            let all = (0..self.headings.len()).filter(|_| matches!(column, Column::Name(_)));
            Some(all.filter(fits).collect::<Vec<_>>()).filter(|found| !found.is_empty())
        };
        let found = named(|a, b| a == b).or_else(|| named(<[u8]>::eq_ignore_ascii_case));
        let names: Vec<_> = self.headings.iter().flat_map(|heading| &heading.name).collect();
        let problem = match (found.as_deref(), name.parse::<usize>()) {
            (Some(&[at]), _) => return Ok(at),
            (Some(_), _) => format!("more than one column is named `{name}`; give its position"),
            (None, Ok(at)) if at < self.headings.len() => return Ok(at),
            (None, Ok(at)) => {
                format!("there is no column {at} among {}, counted from 0", self.headings.len())
            }
            _ if names.is_empty() => {
                format!("no header names a column `{name}`; give its position, counted from 0")
            }
            _ => {
                let names: Vec<_> = names.iter().map(|name| quote(name)).collect();
                let names: Vec<_> = names.iter().map(|name| name.trim_matches('`')).collect();
                let near = spmill_matrix::nearest(name, names.iter().copied()).map(|near| [near]);
                unknown("column", name, near.as_ref().map_or(&names[..names.len().min(20)], |n| n))
            }
        };
        Err(self.invalid(format!("`{key}`: {problem}")))
    }

    /// The name of a column in messages.
    pub fn label(&self, column: usize) -> String {
        self.headings[column].name.as_ref().map_or(column.to_string(), |name| quote(name))
    }

    /// The memory that a pass over this many columns needs.
    pub fn memory_needed(&self, columns: usize) -> Bytes {
        match &self.form {
            TableFormat::Text(_, compression) => compression.memory_needed(),
            TableFormat::Parquet(sizes) => Bytes(sizes.memory_needed(columns)),
        }
    }

    /// Begins a pass over the `chosen` columns, and a phase of progress.
    pub fn scan<'a, R: RowParser + 'a>(
        &'a self,
        phase: &str,
        chosen: &[usize],
        rows: R,
        from: Position,
        io: IoContext<'a>,
    ) -> Result<TableScan<'a, R>> {
        if let Some(&list) = chosen.iter().find(|&&at| chosen.len() > 1 && self.is_list(at)) {
            let problem = format!("column {} holds lists; name another", self.label(list));
            return Err(self.invalid(problem));
        }
        self.require_readable(chosen)?;
        match self.form {
            TableFormat::Text(..) => io.progress.begin(phase, self.bytes, Unit::Bytes),
            TableFormat::Parquet(_) => io.progress.begin(phase, self.rows, Unit::Rows),
        }
        for part in &self.parts.files[..from.part] {
            io.progress.advance(match self.form {
                TableFormat::Text(..) => part.open()?.size(),
                TableFormat::Parquet(_) => parquet::Footer::read(part.open()?)?.rows(),
            })?;
        }
        let (chosen, rows) = (chosen.into(), Arc::new(rows));
        Ok(TableScan { table: self, from, chosen, rows, io, part: None })
    }

    pub fn require_readable(&self, chosen: &[usize]) -> Result<()> {
        let Some(&lost) =
            chosen.iter().find(|&&at| self.headings[at].origin == ColumnOrigin::LostIndex)
        else {
            return Ok(());
        };
        Err(self.invalid(format!(
            "the index {} was saved as a range that does not fit the rows of each file; save the \
             frame with `index=True`, or after `reset_index()`",
            self.label(lost)
        )))
    }

    pub fn is_list(&self, column: usize) -> bool {
        self.headings[column].width != 1
    }
}

/// A pass over each of a table's parts in turn.
pub(crate) struct TableScan<'a, R: RowParser> {
    table: &'a Table,
    /// The position at which the open part was begun, or at which the next one will be.
    from: Position,
    chosen: Vec<usize>,
    rows: Arc<R>,
    io: IoContext<'a>,
    part: Option<Box<dyn PartScan<R::Batch> + 'a>>,
}

impl<'a, R: RowParser + 'a> TableScan<'a, R> {
    /// Returns the next batch, which may be empty, or `None` once all of the table has been read.
    pub fn next(&mut self) -> Result<Option<&mut R::Batch>> {
        while !self.part.as_mut().map_or(Ok(false), |part| part.advance())? {
            if self.part.take().is_some() {
                self.from = Position { part: self.from.part + 1, ..Position::default() };
            }
            let Self { from, io, .. } = *self;
            let Some(part) = self.table.parts.files.get(from.part) else { return Ok(None) };
            let (rows, stored) = WithKeys::new(self.table, part, &self.chosen, self.rows.clone());
            let (file, headings) = (part.open()?, &self.table.headings);
            self.part = Some(match &self.table.form {
                TableFormat::Text(sample, _) => text::scan(&file, sample, &stored, rows, from, io)?,
                TableFormat::Parquet(_) => {
                    parquet::Footer::read(file)?.scan(headings, &stored, rows, from.at, io)?
                }
            });
        }
        Ok(self.part.as_mut().map(|part| part.batch()))
    }

    /// The position after the last batch.
    pub fn position(&self) -> Position {
        self.part
            .as_ref()
            .map_or(self.from, |open| Position { part: self.from.part, ..open.position() })
    }
}

fn starts_as_parquet(file: &File) -> Result<bool> {
    // A CSV header could start with the magic too, but in Parquet no printable character follows
    // it.
    let mut start = [0; 5];
    if file.size() >= 5 {
        file.read_at(0, &mut start)?;
    }
    let named = crate::io::extension(file.path()) == "parquet";
    Ok(named || start.starts_with(b"PAR1") && !start[4].is_ascii_graphic() && start[4] != b'\t')
}
