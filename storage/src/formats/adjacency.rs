//! Adjacency lists: each line is a row's id and then its columns' ids, parted by spaces, tabs or commas.

use std::{ops::Range, sync::Arc};

use spmill_matrix::{Bytes, MAX_AXIS};

use crate::{
    checkpoint::IoContext,
    entries::{BATCH, Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta},
    io::{File, NoProgress, Progress, Result, Unit},
    table::{Cell, edge::named_node},
    text::{Compression, Text},
};

/// The number of bytes of ids at which a batch ends. A row's id counts once for each of its entries.
const BATCH_BYTES: usize = 4 * BATCH;

#[derive(Clone)]
pub(crate) struct Adjacency {
    file: File,
    compression: Compression,
    /// The id of row 0 and of column 0.
    first: u64,
    meta: SourceMeta,
}

impl Adjacency {
    /// Estimates the size from the first lines.
    pub fn open(file: File, first: u64) -> Result<Self> {
        let compression = Compression::of(&file)?;
        let mut pairs = Pairs::new(&file, Position::default(), &NoProgress)?;
        let (mut shape, mut sampled) = ([0; 2], 0);
        pairs.next_batch(|row, column| {
            sampled += u64::from(column.is_some());
            // The ids may be words, and are checked when they are read.
            grow(&mut shape, row, column, first).or(Ok(()))
        })?;
        let Position { at, count, .. } = pairs.position();
        let bytes = compression.unpacked(file.size());
        let meta = SourceMeta::edges(shape, bytes.saturating_mul(sampled) / (at + count).max(1));
        Ok(Self { file, compression, first, meta })
    }

    /// Reads the lists once, and returns them with the smallest shape that holds them. It is `square`
    /// if that is asked for.
    pub fn measured(&self, square: bool, io: IoContext<'_>) -> Result<Arc<Self>> {
        let (mut shape, mut nnz) = ([0; 2], 0);
        if let Some(known) = io.checkpoint.state() {
            (shape, nnz) = known;
        } else {
            let mut pairs = self.pairs(Position::default(), io)?;
            while pairs.next_batch(|row, column| {
                nnz += u64::from(column.is_some());
                grow(&mut shape, row, column, self.first)
            })? {}
            io.checkpoint.set_state(&(shape, nnz));
        }
        let shape = if square { [shape[0].max(shape[1]); 2] } else { shape };
        let meta = SourceMeta { shape, shape_known: true, nnz, ..self.meta };
        Ok(Arc::new(Self { meta, ..self.clone() }))
    }

    /// Begins a pass over the ids as they are written, and its phase of progress.
    pub fn pairs<'a>(&self, from: Position, io: IoContext<'a>) -> Result<Pairs<'a>> {
        self.compression.leaves(io.memory, &self.file)?;
        io.progress.begin("reading adjacency lists", self.file.size(), Unit::Bytes);
        Pairs::new(&self.file, from, io.progress)
    }
}

/// Parses a row's id and any column's, which count from `first` and are below the `bounds` after that.
fn nodes(
    row: Cell<'_>,
    column: Option<Cell<'_>>,
    first: u64,
    bounds: [u64; 2],
) -> std::result::Result<(u32, Option<u32>), String> {
    let ids = |axis: usize| first..first.saturating_add(bounds[axis]);
    let column = column.map(|column| named_node(column, "column", ids(1)));
    Ok((named_node(row, "row", ids(0))?, column.transpose()?))
}

/// Makes `shape` large enough for a row and any column.
fn grow(
    shape: &mut [u64; 2],
    row: Cell<'_>,
    column: Option<Cell<'_>>,
    first: u64,
) -> std::result::Result<(), String> {
    let (row, column) = nodes(row, column, first, [MAX_AXIS; 2])?;
    shape[0] = shape[0].max(u64::from(row) + 1);
    shape[1] = shape[1].max(column.map_or(0, |column| u64::from(column) + 1));
    Ok(())
}

/// A pass over the entries, as pairs of ids.
pub(crate) struct Pairs<'a> {
    text: Text<'a>,
    /// The number of bytes of the current line that earlier batches have taken.
    taken: usize,
    /// The number of comments that look like rows, as `#rust #gpu` does.
    doubtful: u64,
    file: File,
    progress: &'a dyn Progress,
}

impl<'a> Pairs<'a> {
    fn new(file: &File, from: Position, progress: &'a dyn Progress) -> Result<Self> {
        let text = Text::open_at(file, from, &[], progress)?;
        Ok(Self { text, taken: from.count as usize, doubtful: 0, file: file.clone(), progress })
    }

    /// Calls `visit` with the row and the column of some more entries, and with each row that has no
    /// columns. Returns false if there were none left.
    pub fn next_batch(
        &mut self,
        mut visit: impl FnMut(Cell<'_>, Option<Cell<'_>>) -> std::result::Result<(), String>,
    ) -> Result<bool> {
        let mut bytes = 0;
        while bytes < BATCH_BYTES {
            let Some(line) = self.text.peek()? else { break };
            let is_comment = line.starts_with(b"#") || line.starts_with(b"%");
            let mut outcome = Ok(());
            if is_comment {
                self.doubtful += u64::from(line.get(1).is_some_and(u8::is_ascii_alphanumeric));
            } else if let Some(row) = next_field(line, 0) {
                let cell = |field: Range<usize>| Cell::Field(&line[field], b'.');
                let mut column = next_field(line, self.taken.max(row.end));
                if column.is_none() {
                    bytes += row.len();
                    outcome = visit(cell(row.clone()), None);
                }
                while let Some(field) =
                    column.clone().filter(|_| bytes < BATCH_BYTES && outcome.is_ok())
                {
                    (self.taken, bytes) = (field.end, bytes + row.len() + field.len());
                    column = next_field(line, field.end);
                    outcome = visit(cell(row.clone()), Some(cell(field)));
                }
                if column.is_some() && outcome.is_ok() {
                    break;
                }
            }
            outcome.map_err(|problem| self.text.invalid(0, &problem))?;
            self.text.skip();
            self.taken = 0;
        }
        if bytes == 0 && self.doubtful > 0 {
            let (name, count) = (self.file.path().display(), std::mem::take(&mut self.doubtful));
            self.progress.note(&format!(
                "{name}: lines that start with `#` or `%` and then a word are skipped as comments \
                 ({count}); to read one as a row, put its first id in double quotes"
            ));
        }
        Ok(bytes > 0)
    }

    /// The position after the last batch.
    pub fn position(&self) -> Position {
        Position { count: self.taken as u64, ..self.text.position() }
    }
}

/// The first id of a line that starts at `from` or later.
fn next_field(line: &[u8], from: usize) -> Option<Range<usize>> {
    let is_separator = |byte: &u8| matches!(byte, b' ' | b'\t' | b',');
    let start = from + line[from..].iter().position(|byte| !is_separator(byte))?;
    let len = line[start..].iter().position(is_separator).unwrap_or(line.len() - start);
    Some(start..start + len)
}

impl EntrySource for Adjacency {
    fn meta(&self) -> SourceMeta {
        self.meta
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let (pairs, first) = (self.pairs(wanted.from, io)?, self.first);
        Ok(Box::new(AdjacencyScan { pairs, first, bounds: wanted.bounds, batch: Vec::new() }))
    }

    fn memory_needed(&self) -> Bytes {
        self.compression.memory_needed()
    }
}

struct AdjacencyScan<'a> {
    pairs: Pairs<'a>,
    first: u64,
    bounds: [u64; 2],
    batch: Vec<Entry>,
}

impl EntryStream for AdjacencyScan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let Self { pairs, first, bounds, batch } = self;
        batch.clear();
        let has_more = pairs.next_batch(|row, column| {
            let (row, column) = nodes(row, column, *first, *bounds)?;
            batch.extend(column.map(|column| Entry { row, column, weight: 1.0 }));
            Ok(())
        })?;
        Ok(has_more.then_some(&mut batch[..]))
    }

    fn position(&self) -> Position {
        self.pairs.position()
    }
}
