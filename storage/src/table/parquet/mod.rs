//! A table in Parquet. It is read a page at a time, so the size of a row group does not matter.

mod column;
mod pages;

use std::sync::Arc;

use parquet::{
    basic::{ConvertedType, LogicalType, Type},
    file::metadata::{ParquetMetaData, ParquetMetaDataReader},
    schema::types::ColumnDescriptor,
};
use spmill_matrix::{Bytes, Dtype};

use self::{column::Column, pages::Pages};
use super::{Heading, Part, Rows, Scan};
use crate::{
    Error, File, Result, Site,
    entries::Place,
    text::{Batch, quote},
};

/// The longest footer, and the memory that a byte of one takes once it is decoded.
const MAX_FOOTER: u64 = 64 << 20;
const FOOTER_EXPANSION: u64 = 6;

/// The pages that writers make by default are read under any budget.
const USUAL_PAGE: u64 = 3 << 19;

/// Values that are decoded at once, unless a row has more.
const BATCH: u64 = 8 << 10;

/// The sizes of a table's largest footer and largest column chunk.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    footer: u64,
    chunk: u64,
}

impl Extent {
    pub fn appetite(&self, columns: usize) -> u64 {
        let pages = self.chunk.max(USUAL_PAGE).saturating_mul(resident_pages(columns));
        pages.saturating_add(FOOTER_EXPANSION * self.footer)
    }
}

/// Each column has a dictionary and a page, and one has its next page too, packed and unpacked.
fn resident_pages(columns: usize) -> u64 {
    2 * columns as u64 + 2
}

/// The columns and the number of rows of all the parts together.
pub(super) fn survey(parts: &[Part]) -> Result<(Extent, Vec<Heading>, u64)> {
    let (mut extent, mut first, mut rows) = (Extent::default(), Vec::new(), 0u64);
    for part in parts {
        let footer = Footer::read(part.open()?)?;
        let chunks = footer.meta.row_groups().iter().flat_map(|group| group.columns());
        let sizes = chunks.map(|chunk| chunk.uncompressed_size() as u64);
        extent.chunk = sizes.fold(extent.chunk, u64::max);
        extent.footer = extent.footer.max(footer.len);
        if rows == 0 {
            first = footer.headings.clone();
        } else if footer.rows > 0 && footer.headings != first {
            let differs = |(at, own): &(usize, &Heading)| first.get(*at) != Some(own);
            let found = footer.headings.iter().enumerate().find(differs).map(|(at, _)| at);
            let column = found.map_or("the number of columns".into(), |at| footer.label(at));
            return Err(footer.file.invalid(format!(
                "{column} differs from the other parts in name, type or length; give them all the \
                 same columns"
            )));
        }
        rows = rows.saturating_add(footer.rows);
    }
    Ok((extent, first, rows))
}

/// What one file says of itself.
#[derive(Clone)]
pub(super) struct Footer {
    file: File,
    len: u64,
    meta: Arc<ParquetMetaData>,
    rows: u64,
    headings: Vec<Heading>,
}

impl Footer {
    pub fn read(file: File) -> Result<Self> {
        let (mut tail, end) = ([0; 8], file.size().saturating_sub(8));
        if end >= 4 {
            file.read_at(end, &mut tail)?;
        }
        let len = u64::from(u32::from_le_bytes(*tail.first_chunk().expect("eight bytes")));
        let problem = match &tail[4..] {
            b"PARE" => "it is encrypted; save it without encryption".into(),
            b"PAR1" if len > MAX_FOOTER => format!(
                "its footer is past the limit of {}; save it in larger row groups",
                Bytes(MAX_FOOTER)
            ),
            b"PAR1" if len <= end => {
                let mut bytes = vec![0; len as usize];
                file.read_at(end - len, &mut bytes)?;
                match ParquetMetaDataReader::decode_metadata(&bytes) {
                    Ok(meta) => return Self::new(file, len, meta),
                    Err(error) => format!("its footer is damaged ({error}); copy or save it again"),
                }
            }
            _ => {
                "it has no Parquet footer, so it was cut off or is something else; copy or save it \
                  again"
                    .into()
            }
        };
        Err(file.invalid(problem))
    }

    fn new(file: File, len: u64, meta: ParquetMetaData) -> Result<Self> {
        let (schema, groups) = (meta.file_metadata().schema_descr(), meta.row_groups());
        let total = |counts: &mut dyn Iterator<Item = i64>| {
            Iterator::try_fold(&mut { counts }, 0u64, |sum, count| {
                sum.checked_add(count.try_into().ok()?)
            })
        };
        let sound = groups.iter().flat_map(|group| group.columns()).all(|chunk| {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            total(&mut [start, chunk.compressed_size()].into_iter()).is_some()
        });
        let rows = total(&mut groups.iter().map(|group| group.num_rows())).filter(|_| sound);
        let rows =
            rows.ok_or_else(|| file.invalid("its footer is damaged; copy or save it again"))?;

        let (indexes, count) = (pandas_indexes(&meta), schema.num_columns());
        let heading = |(at, leaf): (usize, &Arc<ColumnDescriptor>)| {
            // A list goes by its own name, and a member of a struct by its path.
            let root = schema.get_column_root_idx(at);
            let mut near = [at.wrapping_sub(1), at + 1].into_iter().filter(|&near| near < count);
            let path = leaf.path().parts();
            let name = match near.any(|near| schema.get_column_root_idx(near) == root) {
                true if leaf.max_rep_level() > 0 && path.len() > 3 => {
                    path[..path.len() - 2].join(".")
                }
                true => path.join("."),
                false => path[0].clone(),
            };
            let values = total(&mut groups.iter().map(|group| group.column(at).num_values()));
            let width = values.filter(|_| leaf.max_rep_level() > 0 && rows > 0).map(|n| n / rows);
            let aside = name.starts_with("__index_level_") || indexes.contains(&name);
            Heading {
                name: Some(name.into()),
                aside,
                width: width.unwrap_or(1),
                dtype: dtype(leaf),
            }
        };
        let headings = schema.columns().iter().enumerate().map(heading).collect();
        Ok(Self { file, len, meta: Arc::new(meta), rows, headings })
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    fn label(&self, column: usize) -> String {
        format!("column {}", quote(self.headings[column].name.as_deref().unwrap_or_default()))
    }

    /// Begins a pass over one column, or over several that are not lists, at the row `first`.
    pub fn scan<'a, R: Rows + 'a>(
        &self,
        chosen: &[usize],
        rows: Arc<R>,
        first: u64,
        site: Site<'a>,
    ) -> Result<Box<dyn Scan<R::Batch> + 'a>> {
        let Some(room) = site.memory.0.checked_sub(FOOTER_EXPANSION * self.len) else {
            return Err(self.file.invalid(format!(
                "its footer of {} does not fit the budget; raise --memory, or save it in larger \
                 row groups",
                Bytes(self.len)
            )));
        };
        let limit = (room / resident_pages(chosen.len())).max(USUAL_PAGE);
        let pages = Arc::new(Pages::new(self.file.clone(), limit));
        // Only what is chosen is kept of the headings, of which there may be thousands.
        let headings = chosen.iter().map(|&at| self.headings.get(at).map(|heading| (at, heading)));
        let columns =
            headings.flatten().map(|(at, own)| Column::new(at, self.label(at), own.width));
        let (meta, columns, batch) = (self.meta.clone(), columns.collect(), R::Batch::default());
        let mut reading =
            Reading { meta, pages, columns, rows, site, batch, group: 0, left: 0, done: 0 };
        reading.pass(first)?;
        Ok(Box::new(reading))
    }
}

/// The columns that pandas made of an index.
fn pandas_indexes(meta: &ParquetMetaData) -> Vec<String> {
    let mut pairs = meta.file_metadata().key_value_metadata().into_iter().flatten();
    let text = pairs.find(|pair| pair.key == "pandas").and_then(|pair| pair.value.as_ref());
    let found = text.and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    let names = found.iter().flat_map(|found| found["index_columns"].as_array()).flatten();
    names.filter_map(|name| Some(name.as_str()?.into())).collect()
}

fn dtype(leaf: &ColumnDescriptor) -> Option<Dtype> {
    Some(match (leaf.physical_type(), leaf.converted_type()) {
        (_, ConvertedType::DECIMAL) if leaf.type_scale() > 0 => Dtype::F64,
        (_, ConvertedType::DECIMAL) => Dtype::I64,
        (_, ConvertedType::INT_8) => Dtype::I8,
        (_, ConvertedType::INT_16) => Dtype::I16,
        (_, ConvertedType::UINT_8) => Dtype::U8,
        (_, ConvertedType::UINT_16) => Dtype::U16,
        (_, ConvertedType::UINT_32) => Dtype::U32,
        (_, ConvertedType::UINT_64) => Dtype::U64,
        (Type::BOOLEAN, _) => Dtype::Bool,
        (Type::INT32, _) => Dtype::I32,
        (Type::INT64, _) => Dtype::I64,
        (Type::FLOAT, _) => Dtype::F32,
        (Type::DOUBLE, _) => Dtype::F64,
        _ if leaf.logical_type_ref() == Some(&LogicalType::Float16) => Dtype::F16,
        _ => return None,
    })
}

struct Reading<'a, R: Rows> {
    meta: Arc<ParquetMetaData>,
    pages: Arc<Pages>,
    columns: Vec<Column>,
    rows: Arc<R>,
    site: Site<'a>,
    batch: R::Batch,
    /// The row groups that are begun, the rows left in the last, and the rows before those.
    group: usize,
    left: u64,
    done: u64,
}

impl<R: Rows> Reading<'_, R> {
    fn at_row(&self, row: u64, problem: &str) -> Error {
        let found = self.pages.failure();
        found.unwrap_or_else(|| self.pages.file.invalid(format!("row {row} (from 0): {problem}")))
    }

    /// Moves on to `row`. Only the rows before it in its own group are decoded.
    fn pass(&mut self, row: u64) -> Result<()> {
        while let Some(group) = self.meta.row_groups().get(self.group)
            && self.done + group.num_rows() as u64 <= row
        {
            (self.group, self.done) = (self.group + 1, self.done + group.num_rows() as u64);
        }
        while self.done < row
            && let count @ 1.. = self.take(row - self.done)?
        {
            self.done += count as u64;
            self.site.progress.advance(0)?;
        }
        self.site.progress.advance(self.done)
    }

    fn take(&mut self, most: u64) -> Result<usize> {
        self.decode(most).map_err(|(row, problem)| self.at_row(self.done + row, &problem))
    }

    /// Decodes the next rows of each column, and counts them.
    fn decode(&mut self, most: u64) -> std::result::Result<usize, (u64, String)> {
        while self.left == 0 {
            let Some(group) = self.meta.row_groups().get(self.group) else { return Ok(0) };
            (self.group, self.left) = (self.group + 1, group.num_rows() as u64);
            for column in self.columns.iter_mut().filter(|_| self.left > 0) {
                column.begin(group, &self.pages).map_err(|problem| (0, problem))?;
            }
        }
        let width: u64 = self.columns.iter().map(|column| column.width).sum();
        let count = (BATCH / width.max(1)).clamp(1, self.left.min(most)) as usize;
        self.columns.iter_mut().try_for_each(|column| column.read(count))?;
        self.left -= count as u64;
        Ok(count)
    }
}

impl<R: Rows> Scan<R::Batch> for Reading<'_, R> {
    fn advance(&mut self) -> Result<bool> {
        let count = self.take(u64::MAX)?;
        self.batch.clear();
        if let Some(column) = self.columns.iter().find(|column| column.is_uneven()) {
            // Its rows are passed over, in search of the one that differs.
            if count == 0 {
                return Err(self.at_row(0, &column.uneven()));
            }
        } else if count > 0 {
            let (columns, mut row): (Vec<_>, _) =
                (self.columns.iter().map(Column::cells).collect(), vec![]);
            for at in 0..count {
                let cells = if let [only] = &columns[..] {
                    let width = self.columns[0].width as usize;
                    &only[at * width..][..width]
                } else {
                    row.clear();
                    row.extend(columns.iter().map(|cells| cells[at]));
                    &row[..]
                };
                if let Err(problem) = self.rows.row(cells, &mut self.batch) {
                    return Err(self.at_row(self.done + at as u64, &problem));
                }
            }
        }
        self.done += count as u64;
        self.site.progress.advance(count as u64).map(|()| count > 0)
    }

    fn batch(&mut self) -> &mut R::Batch {
        &mut self.batch
    }

    fn place(&self) -> Place {
        Place::at(self.done)
    }
}
