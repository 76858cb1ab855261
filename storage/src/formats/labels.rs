//! A table's column of class labels that are words. The classes are numbered in sorted order.

use std::{collections::BTreeSet, sync::Arc};

use spmill_matrix::{Bytes, Dtype, Shape, Split};

use super::TableValues;
use crate::{
    checkpoint::IoContext,
    dense::{Decoded, Decoder, Dense, Sketch},
    entries::Position,
    io::Result,
    table::{Cell, RowParser},
    text::{Batch, first_few, quote},
};

/// The most classes that a note names.
const SHOWN: usize = 12;

/// The bytes that a class takes in memory, beside its name.
const CLASS_BYTES: u64 = 64;

/// A column that may hold words. If it turns out to hold only numbers, those are the classes.
pub(crate) struct Labels {
    values: TableValues,
    column: usize,
}

impl Labels {
    /// Reads the values as labels if they are one column of text, with a word among any sampled rows.
    pub fn decoder(values: TableValues) -> Arc<dyn Decoder> {
        let table = values.table();
        let &[column] = values.columns() else { return Arc::new(values) };
        let has_word = table.sample().is_none_or(|sample| {
            let mut fields =
                sample.rows.iter().flat_map(|row| sample.fields(row).get(column).copied());
            fields.any(|field| is_word(Cell::Field(field, sample.dialect.mark)))
        });
        let is_text = table.headings[column].dtype.is_none() && !table.is_list(column);
        if is_text && has_word { Arc::new(Self { values, column }) } else { Arc::new(values) }
    }

    /// Visits the labels in batches. A row without a label has an empty one.
    fn each(
        &self,
        io: IoContext<'_>,
        mut visit: impl FnMut(&LabelBatch) -> Result<()>,
    ) -> Result<()> {
        let (table, from) = (self.values.table(), Position::default());
        let io = IoContext { memory: Bytes(io.memory.0 / 2), ..io };
        let mut scan = table.scan("reading labels", &[self.column], LabelParser, from, io)?;
        while let Some(batch) = scan.next()? {
            visit(batch)?;
        }
        Ok(())
    }

    /// Returns the distinct labels in sorted order, or `None` if all are numbers.
    fn classes(&self, io: IoContext<'_>) -> Result<Option<Vec<Vec<u8>>>> {
        let (mut classes, mut bytes, mut has_word) = (BTreeSet::new(), 0, false);
        self.each(io, |batch| {
            has_word |= batch.has_word;
            for label in batch.labels().filter(|label| !label.is_empty()) {
                if !classes.contains(label) {
                    bytes += label.len() as u64 + CLASS_BYTES;
                    classes.insert(label.to_vec());
                }
            }
            match bytes <= io.memory.0 / 4 {
                true => Ok(()),
                false => Err(self.values.table().invalid(format!(
                    "it has over {} different labels, whose names do not fit the budget; name the \
                     column of labels with `columns`, or raise \0--memory\0",
                    classes.len()
                ))),
            }
        })?;
        Ok(has_word.then(|| classes.into_iter().collect()))
    }
}

impl Decoder for Labels {
    fn sketch(&self) -> Sketch {
        Sketch { exact: false, ..self.values.sketch() }
    }

    fn decode(&self, io: IoContext<'_>) -> Result<Decoded> {
        let Some(classes) = self.classes(io)? else { return self.values.decode(io) };
        let table = self.values.table();
        let names = first_few(classes.iter().map(|class| quote(class)), SHOWN);
        let note =
            format!("its {} labels are the classes, in sorted order: {names}", classes.len());
        table.tell(&[note], io);

        let to = io.scratch_file()?;
        self.each(io, |batch| {
            let class = |label: &[u8]| classes.binary_search_by(|class| class[..].cmp(label));
            let numbers = batch.labels().map(|label| class(label).map_or(f64::NAN, |at| at as f64));
            to.write_at(to.size(), bytemuck::cast_slice(&Vec::from_iter(numbers)))
        })?;
        let shape = Shape::new(&[to.size() / 8, 1]).map_err(|problem| table.invalid(problem))?;
        let matrix = Dense::scratch(to, shape, Dtype::F64, Split::even(1, 1));
        Ok(Decoded { matrix, nominal: Dtype::F32 })
    }
}

fn is_word(cell: Cell<'_>) -> bool {
    !is_missing(cell) && matches!(cell.number(), Ok(None))
}

/// Whether a cell is empty, or is how R, a spreadsheet or NumPy writes a missing value.
fn is_missing(cell: Cell<'_>) -> bool {
    matches!(&*cell.text(), b"" | b"NA" | b"#N/A" | b"nan" | b"NaN")
}

#[derive(Default)]
struct LabelBatch {
    text: Vec<u8>,
    lengths: Vec<u32>,
    has_word: bool,
}

impl LabelBatch {
    fn labels(&self) -> impl Iterator<Item = &[u8]> {
        let mut text = &self.text[..];
        self.lengths.iter().map(move |&len| text.split_off(..len as usize).expect("it was written"))
    }
}

impl Batch for LabelBatch {
    /// A letter and its line break become the letter, its length and its class.
    const EXPANSION: usize = 7;

    fn clear(&mut self) {
        self.text.clear();
        self.lengths.clear();
    }
}

struct LabelParser;

impl RowParser for LabelParser {
    type Batch = LabelBatch;

    fn row(&self, cells: &[Cell<'_>], batch: &mut LabelBatch) -> std::result::Result<(), String> {
        let label = if is_missing(cells[0]) { Default::default() } else { cells[0].text() };
        batch.has_word = batch.has_word || is_word(cells[0]);
        batch.text.extend_from_slice(&label);
        batch.lengths.push(label.len() as u32);
        Ok(())
    }
}
