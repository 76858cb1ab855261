//! A table as a dense matrix: features, labels, ids or a mask.
//!
//! Text has no type. It is read as the narrowest of bool, i64 and float that its first rows allow,
//! and read again in the rare case that a later row needs more.

use std::sync::Arc;

use spmill_matrix::{Block, Dtype, Number, Role, Shape, Split, flags, with_number};

use super::Keys;
use crate::{
    checkpoint::{IoContext, ResumeLog},
    dense::{Decoded, Decoder, Dense, Sketch},
    entries::Position,
    io::{Result, Unit},
    table::{
        Cell, ColumnOrigin, RowParser, Table, TableFormat, heading::Content, parquet,
        partition::WithKeys,
    },
    text::{Batch, Separator},
};

pub(crate) struct TableValues {
    table: Table,
    chosen: Vec<usize>,
    width: u64,
    /// The type that is tried first. `float` is the type for numbers that are not integers.
    dtype: Dtype,
    float: Dtype,
    /// Whether the table is a list of indices, which must be whole numbers in any notation.
    whole: bool,
    notes: Vec<String>,
}

impl TableValues {
    pub fn new(table: Table, keys: &Keys) -> Result<Self> {
        let id = keys.fields.id.as_ref().map(|id| table.find(id, "id")).transpose()?;
        let all = (0..table.headings.len()).filter(|&at| !table.headings[at].aside);
        let chosen: Vec<_> = match &keys.fields.columns {
            Some(names) => names.iter().map(|x| table.find(x, "columns")).collect::<Result<_>>()?,
            None => all.filter(|&at| Some(at) != id).collect(),
        };
        table.require_readable(&chosen)?;
        let nested = chosen.iter().find(|&&at| table.headings[at].content == Content::Nested);
        if let Some(&at) = nested.filter(|_| keys.fields.columns.is_none()) {
            return Err(table.invalid(format!(
                "column {} is in a map, a list of structs or a sparse vector, whose members are \
                 not a row of values; save each row as a list, or name the columns of values with \
                 `columns`{}",
                table.label(at),
                flags!("--columns")
            )));
        }
        let mut notes = table.notes(&[&chosen, id.as_slice()].concat(), "");
        let is_id = |&&at: &&usize| table.headings[at].is_named(b"id");
        if let Some(&at) = chosen.iter().find(is_id).filter(|_| chosen.len() > 1) {
            let name = table.label(at);
            notes
                .push(format!("column {name} is read as values; if it holds ids, give it as `id`"));
        }
        if let Some((line, names)) = table.sample().and_then(|sample| sample.header.as_ref())
            && names[0] == b"0"
        {
            notes.push(format!("line {line}, which counts the columns, is taken for a header"));
        }

        let float = if keys.wide { Dtype::F64 } else { Dtype::F32 };
        let whole = keys.role == Role::Indices;
        let dtype = match table.sample() {
            Some(sample) => {
                let rows = sample.row_fields();
                let fields = rows.iter().flat_map(|row| chosen.iter().flat_map(|&at| row.get(at)));
                let types = fields.map(|field| narrowest(Cell::String(field), float));
                let keys = chosen.iter().map(|&at| &table.headings[at]);
                let keys = keys.filter(|heading| heading.origin == ColumnOrigin::Partition);
                types.chain(keys.map(|key| key.dtype.unwrap_or(float))).reduce(common)
            }
            None => {
                chosen.iter().map(|&at| table.headings[at].dtype.unwrap_or(float)).reduce(common)
            }
        };
        let dtype = match dtype.unwrap_or(float) {
            dtype if whole && dtype != Dtype::Bool => Dtype::I64,
            // The job may ask for f64, and then a mix of integers and narrow floats keeps all its
            // digits too.
            Dtype::F32 => float,
            dtype => dtype,
        };
        let width = chosen.iter().map(|&at| table.headings[at].width).sum();
        let values = Self { table, chosen, width, dtype, float, whole, notes };
        values.shape(if values.table.exact { values.table.rows } else { 0 }).map(|_| values)
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The columns that hold the values.
    pub fn columns(&self) -> &[usize] {
        &self.chosen
    }

    fn shape(&self, rows: u64) -> Result<Shape> {
        Shape::new(&[rows, self.width]).map_err(|problem| self.table.invalid(problem))
    }

    /// The default type of results. For text it is f32, even if the values are stored as f64.
    fn nominal(&self, dtype: Dtype) -> Dtype {
        let is_f64 = |&at: &usize| self.table.headings[at].dtype == Some(Dtype::F64);
        if dtype == Dtype::F64 && !self.chosen.iter().any(is_f64) { Dtype::F32 } else { dtype }
    }

    fn reader(&self, chosen: &[usize], dtype: Dtype) -> CellConverter<'_> {
        let plain = self.table.sample().filter(|sample| {
            sample.dialect.mark == b'.'
                && dtype.is_float()
                && chosen.iter().copied().eq(0..sample.width)
        });
        let quick = plain.map(|sample| sample.dialect.separator);
        CellConverter { values: self, chosen: chosen.into(), dtype, quick }
    }

    /// Writes all the columns at once, in C order. It stops early if a value needs a wider type.
    fn by_rows(&self, dtype: Dtype, io: IoContext<'_>) -> Result<Attempt> {
        let to = io.checkpoint.file(io)?;
        let row_bytes = self.width * dtype.size() as u64;
        // A mark holds the number of rows that are written, and the position of any unread ones.
        let (mut resume_log, mark) =
            ResumeLog::recover(io.checkpoint.child("marks"), |mark: (u64, _), _| {
                Ok((mark.0 * row_bytes <= to.reach(0)).then_some(mark))
            })?;
        let (mut rows, from) = mark.unwrap_or((0, Some(Position::default())));
        if let Some(from) = from {
            let reader = self.reader(&self.chosen, dtype);
            let mut scan = self.table.scan("reading values", &self.chosen, reader, from, io)?;
            while let Some(batch) = scan.next()? {
                if let Some(needed) = batch.needs {
                    return Ok(Err(needed));
                }
                to.write_at(rows * row_bytes, &batch.bytes)?;
                rows += batch.rows;
                if resume_log.checkpoints_since_mark() > 0 {
                    resume_log.append(&(rows, Some(scan.position())));
                }
            }
            resume_log.append(&(rows, None::<Position>));
        }
        Ok(Ok(Dense::scratch(to, self.shape(rows)?, dtype, Split::even(self.width, 1))))
    }

    /// Writes each row group a column at a time, in Fortran order, so that only one's pages are resident.
    fn by_columns(&self, dtype: Dtype, io: IoContext<'_>) -> Result<Attempt> {
        let table = &self.table;
        let panels = Split::even(self.width, self.width);
        // Lists are written in pieces that are too small and too many to checkpoint.
        let has_lists = self.chosen.iter().any(|&column| table.is_list(column));
        let to = if has_lists { io.scratch_file()? } else { io.checkpoint.file(io)? };
        let matrix = Dense::scratch(to.clone(), self.shape(table.rows)?, dtype, panels);
        io.progress.begin("reading values", table.rows * self.chosen.len() as u64, Unit::Rows);
        let mut top = 0;
        for part in table.parts.files.iter() {
            for group in parquet::Footer::read(part.open()?)?.by_group() {
                let (group, mut left) = (group?, 0);
                for &column in &self.chosen {
                    let reader = Arc::new(self.reader(&[column], dtype));
                    let (reader, stored) = WithKeys::new(table, part, &[column], reader);
                    let at = (left * table.rows + top) * dtype.size() as u64;
                    let written = (to.reach(at) - at) / dtype.size() as u64;
                    let mut scan = group.scan(&table.headings, &stored, reader, written, io)?;
                    let mut row = top + scan.position().at;
                    let width = table.headings[column].width;
                    while scan.advance()? {
                        let batch = scan.batch();
                        if let Some(needed) = batch.needs {
                            return Ok(Err(needed));
                        }
                        let shape = [batch.rows as usize, width as usize];
                        matrix.write([row, left], Block::packed(&batch.bytes[..], dtype, shape))?;
                        row += batch.rows;
                    }
                    left += width;
                }
                top += group.rows();
            }
        }
        Ok(Ok(matrix))
    }
}

/// A matrix, or the wider type that it turned out to need.
type Attempt = std::result::Result<Dense<'static>, Dtype>;

impl Decoder for TableValues {
    fn sketch(&self) -> Sketch {
        let Table { rows, exact, bytes, form, .. } = &self.table;
        let format =
            if let TableFormat::Text(..) = form { "table in text" } else { "Parquet table" };
        let shape = self.shape((*rows).min(spmill_matrix::MAX_AXIS));
        let (dtype, nominal) = (self.dtype, self.nominal(self.dtype));
        // A shape is invalid only if the table is too large to be read, and decoding reports that.
        let shape = shape.or_else(|_| self.shape(0)).expect("it was checked");
        Sketch { format, shape, dtype, nominal, exact: *exact, bytes: *bytes }
    }

    fn decode(&self, io: IoContext<'_>) -> Result<Decoded> {
        self.table.tell(&self.notes, io);
        let apart = self.table.sample().is_none() && self.chosen.len() > 1;
        let read = if apart { Self::by_columns } else { Self::by_rows };
        let needed = io.checkpoint.state::<String>().and_then(|name| name.parse().ok());
        let mut dtype = needed.unwrap_or(self.dtype);
        loop {
            match read(
                self,
                dtype,
                IoContext { checkpoint: &io.checkpoint.only_child(dtype), ..io },
            )? {
                Ok(matrix) => return Ok(Decoded { matrix, nominal: self.nominal(dtype) }),
                Err(needed) => dtype = needed,
            }
            io.checkpoint.set_state(&dtype.to_string());
        }
    }
}

fn narrowest(cell: Cell<'_>, float: Dtype) -> Dtype {
    match cell.integer().map(i64::try_from) {
        Some(Ok(_)) => Dtype::I64,
        _ if cell.truth().is_some() => Dtype::Bool,
        _ => float,
    }
}

/// The type that holds the values of both types.
fn common(one: Dtype, other: Dtype) -> Dtype {
    match [one, other] {
        _ if one == other => one,
        [Dtype::F64, _] | [_, Dtype::F64] => Dtype::F64,
        _ if one.is_float() || other.is_float() => Dtype::F32,
        _ => Dtype::I64,
    }
}

#[derive(Default)]
struct ValueBatch {
    bytes: Vec<u8>,
    rows: u64,
    /// A wider type, if some value needs one.
    needs: Option<Dtype>,
}

impl Batch for ValueBatch {
    const EXPANSION: usize = 4;

    fn clear(&mut self) {
        self.bytes.clear();
        self.rows = 0;
    }
}

struct CellConverter<'a> {
    values: &'a TableValues,
    chosen: Vec<usize>,
    dtype: Dtype,
    /// The separator, if the fast path applies because every field is a float with a decimal point.
    quick: Option<Separator>,
}

impl CellConverter<'_> {
    #[cold]
    fn refuse(&self, at: usize, cell: Cell<'_>, what: &str) -> String {
        let column = self.values.table.label(self.chosen[at.min(self.chosen.len() - 1)]);
        match cell.is_empty() || matches!(&*cell.text(), b"NA" | b"#N/A") {
            true => format!("the value in column {column} is missing; fill it in, or write `nan`"),
            false => format!(
                "{cell} in column {column} is not {what}; correct it, or name the columns of \
                 values with `columns`{} and one of ids with `id`",
                flags!("--columns")
            ),
        }
    }
}

impl RowParser for CellConverter<'_> {
    type Batch = ValueBatch;

    fn row(&self, cells: &[Cell<'_>], batch: &mut ValueBatch) -> std::result::Result<(), String> {
        let TableValues { whole, float, .. } = self.values;
        let dtype = self.dtype;
        let number =
            |at, cell: Cell<'_>| cell.number()?.ok_or_else(|| self.refuse(at, cell, "a number"));
        batch.rows += 1;
        if dtype.is_float() {
            with_number!(dtype, T => for (at, &cell) in cells.iter().enumerate() {
                batch.bytes.extend_from_slice(bytemuck::bytes_of(&T::round_from(number(at, cell)?)));
            });
            return Ok(());
        }
        for (at, &cell) in cells.iter().enumerate() {
            let value = match dtype {
                Dtype::Bool => cell.truth().map(i128::from),
                _ if *whole => cell.whole()?,
                _ => cell.integer().or_else(|| cell.truth().map(i128::from)),
            };
            match value.filter(|&value| dtype != Dtype::I64 || i64::try_from(value).is_ok()) {
                Some(value) => batch.bytes.extend_from_slice(&value.to_le_bytes()[..dtype.size()]),
                None if *whole && dtype == Dtype::Bool => {
                    return Err(self.refuse(at, cell, "true or false"));
                }
                None if *whole => return Err(self.refuse(at, cell, "a whole number")),
                None => batch.needs = number(at, cell).map(|_| Some(narrowest(cell, *float)))?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn quick(&self, text: &[u8], batch: &mut ValueBatch) -> Option<usize> {
        let separator = self.quick?;
        let start = batch.bytes.len();
        let mut at = 0;
        for left in (0..self.chosen.len()).rev() {
            let Ok((value, len)) = fast_float2::parse_partial::<f64, _>(&text[at..]) else { break };
            match self.dtype {
                Dtype::F64 => batch.bytes.extend_from_slice(&f64::round_from(value).to_le_bytes()),
                _ => batch.bytes.extend_from_slice(&f32::round_from(value).to_le_bytes()),
            }
            match text.get(at + len) {
                Some(b'\n' | b'\r') if left == 0 => {
                    batch.rows += 1;
                    return Some(at + len);
                }
                Some(&byte) if separator.is(byte) => at += len + 1,
                _ => break,
            }
        }
        batch.bytes.truncate(start);
        None
    }
}
