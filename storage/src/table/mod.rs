//! Tables, as text or Parquet, in one file or in a folder of parts.
//!
//! A reader chooses some columns, and is shown their cells row by row. It fills batches, on any
//! thread, which a [`Scan`] hands back in the table's order.

mod cell;
mod folder;
mod heading;
mod notes;
#[cfg_attr(not(feature = "parquet"), path = "without_parquet.rs")]
mod parquet;
mod partition;
mod text;
mod values;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Bytes, Column, unknown};

use self::partition::WithKeys;
pub(crate) use self::{
    cell::Cell,
    folder::Parts,
    heading::{Heading, Origin},
    values::Values,
};
use crate::{
    Disk, Error, File, IoContext, Result, Unit,
    entries::Place,
    text::{Batch, Expected, Packing, Sample, quote},
};

/// The most columns or lines that a message names.
const SHOWN: usize = 5;

/// Makes batches of a table's rows.
pub(crate) trait Rows: Send + Sync {
    type Batch: Batch;

    /// Adds a row, given its chosen cells. A list gives a cell for each of its values.
    fn row(&self, cells: &[Cell<'_>], batch: &mut Self::Batch) -> std::result::Result<(), String>;

    /// May add the row that `text` starts with, if it is plain, and say where it ends.
    #[inline(always)]
    fn quick(&self, _text: &[u8], _batch: &mut Self::Batch) -> Option<usize> {
        None
    }
}

/// One pass over some rows.
pub(crate) trait Scan<B> {
    /// Moves on to the next batch, which may be empty. Says whether there is one.
    fn advance(&mut self) -> Result<bool>;

    fn batch(&mut self) -> &mut B;

    /// Where the last batch ends.
    fn place(&self) -> Place;
}

/// One of a table's files. Those of a folder are open only while they are read.
#[derive(Clone)]
pub(crate) enum Part {
    Open(File),
    Closed(Arc<Disk>, PathBuf),
}

impl Part {
    fn path(&self) -> &Path {
        match self {
            Self::Open(file) => file.path(),
            Self::Closed(_, path) => path,
        }
    }

    fn open(&self) -> Result<File> {
        match self {
            Self::Open(file) => Ok(file.clone()),
            Self::Closed(disk, path) => disk.open(path),
        }
    }
}

enum Form {
    Text(Box<Sample>, Packing),
    Parquet(parquet::Extent),
}

/// A table whose start has been read.
pub(crate) struct Table {
    pub name: PathBuf,
    parts: Parts,
    form: Form,
    /// Its columns: those that its files hold, and then those that they do not.
    pub headings: Vec<Heading>,
    /// The size of its files.
    pub bytes: u64,
    /// Its rows, and whether they were counted and not estimated.
    pub rows: u64,
    pub exact: bool,
}

impl Table {
    /// Opens the table that messages call `name`. There is at least one part.
    pub fn open(name: &Path, parts: impl Into<Parts>, expected: &Expected<'_>) -> Result<Self> {
        let (parts, mut bytes, mut is_parquet) = (parts.into(), 0, false);
        let files = &parts.files[..];
        for part in files {
            let file = part.open()?;
            bytes += file.size();
            is_parquet |= starts_as_parquet(&file)?;
        }
        let mut keys = partition::headings(name, files);
        let (form, mut headings, rows, exact) = if is_parquet {
            let (extent, headings, rows) = parquet::survey(files)?;
            (Form::Parquet(extent), headings, rows, true)
        } else {
            let (sample, packing) = partition::sample(files, &keys, expected)?;
            let (sampled, exact) = (sample.rows.len() as u64, sample.complete && files.len() == 1);
            let seen: u64 = sample.rows.iter().map(|row| row.text.len() as u64 + 1).sum();
            let likely = packing.unpacked(bytes).saturating_mul(sampled) / seen.max(1);
            let (headings, rows) = (text::headings(&sample), if exact { sampled } else { likely });
            (Form::Text(sample.into(), packing), headings, rows, exact)
        };
        // Polars keeps a key's column in the files too.
        keys.retain(|key| !headings.iter().flat_map(Heading::names).any(|name| key.is_named(name)));
        headings.extend(keys);
        Ok(Self { name: name.into(), parts, form, headings, bytes, rows, exact })
    }

    /// Its first lines, if it is text.
    pub fn sample(&self) -> Option<&Sample> {
        if let Form::Text(sample, _) = &self.form { Some(sample) } else { None }
    }

    pub fn invalid(&self, problem: impl Into<String>) -> Error {
        Error::invalid(&self.name, problem)
    }

    /// The position of the column that the user gives for `key`. A name is matched as it is, or else
    /// in any case. Digits that name nothing are a position.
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

    /// What messages call a column.
    pub fn label(&self, column: usize) -> String {
        self.headings[column].name.as_ref().map_or(column.to_string(), |name| quote(name))
    }

    /// The memory in which so many columns are read at once.
    pub fn appetite(&self, columns: usize) -> Bytes {
        Bytes(match &self.form {
            Form::Text(_, packing) => packing.footprint().saturating_add(2 << 20),
            Form::Parquet(extent) => extent.appetite(columns),
        })
    }

    /// Begins a pass over the `chosen` columns, and a phase of progress.
    pub fn scan<'a, R: Rows + 'a>(
        &'a self,
        phase: &str,
        chosen: &[usize],
        rows: R,
        from: Place,
        io: IoContext<'a>,
    ) -> Result<Chain<'a, R>> {
        if let Some(&list) = chosen.iter().find(|&&at| chosen.len() > 1 && self.is_list(at)) {
            let problem = format!("column {} holds lists; name another", self.label(list));
            return Err(self.invalid(problem));
        }
        self.require_readable(chosen)?;
        match self.form {
            Form::Text(..) => io.progress.begin(phase, self.bytes, Unit::Bytes),
            Form::Parquet(_) => io.progress.begin(phase, self.rows, Unit::Rows),
        }
        for part in &self.parts.files[..from.part] {
            io.progress.advance(match self.form {
                Form::Text(..) => part.open()?.size(),
                Form::Parquet(_) => parquet::Footer::read(part.open()?)?.rows(),
            })?;
        }
        let (chosen, rows) = (chosen.into(), Arc::new(rows));
        Ok(Chain { table: self, from, chosen, rows, io, part: None })
    }

    fn require_readable(&self, chosen: &[usize]) -> Result<()> {
        let Some(&lost) = chosen.iter().find(|&&at| self.headings[at].origin == Origin::LostIndex)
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
pub(crate) struct Chain<'a, R: Rows> {
    table: &'a Table,
    /// Where the open part was begun, or where the next will be.
    from: Place,
    chosen: Vec<usize>,
    rows: Arc<R>,
    io: IoContext<'a>,
    part: Option<Box<dyn Scan<R::Batch> + 'a>>,
}

impl<'a, R: Rows + 'a> Chain<'a, R> {
    /// Some more rows, perhaps none, or `None` once all of the table is read.
    pub fn next(&mut self) -> Result<Option<&mut R::Batch>> {
        while !self.part.as_mut().map_or(Ok(false), |part| part.advance())? {
            if self.part.take().is_some() {
                self.from = Place { part: self.from.part + 1, ..Place::default() };
            }
            let Self { from, io, .. } = *self;
            let Some(part) = self.table.parts.files.get(from.part) else { return Ok(None) };
            let (rows, stored) = WithKeys::new(self.table, part, &self.chosen, self.rows.clone());
            let (file, headings) = (part.open()?, &self.table.headings);
            self.part = Some(match &self.table.form {
                Form::Text(sample, _) => text::scan(&file, sample, &stored, rows, from, io)?,
                Form::Parquet(_) => {
                    parquet::Footer::read(file)?.scan(headings, &stored, rows, from.at, io)?
                }
            });
        }
        Ok(self.part.as_mut().map(|part| part.batch()))
    }

    /// Where the last batch ends.
    pub fn place(&self) -> Place {
        self.part.as_ref().map_or(self.from, |open| Place { part: self.from.part, ..open.place() })
    }
}

fn starts_as_parquet(file: &File) -> Result<bool> {
    // The magic alone could start a column's name. What follows it is never a letter.
    let mut start = [0; 5];
    if file.size() >= 5 {
        file.read_at(0, &mut start)?;
    }
    let named = crate::input::extension(file.path()) == "parquet";
    Ok(named || start.starts_with(b"PAR1") && !start[4].is_ascii_graphic() && start[4] != b'\t')
}
