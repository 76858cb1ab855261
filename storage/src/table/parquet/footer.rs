//! The footer of a Parquet file. Only the schema is kept in memory.

use std::{io, ops::Range, sync::Arc};

use spmill_matrix::Dtype;

use super::{
    arrow,
    groups::{RowGroup, RowGroups},
    pandas::{self, IndexLevel, RangeIndex},
    schema::{self, LeafColumn},
    thrift::{BINARY, LIST, Thrift, malformed},
};
use crate::{
    io::{Error, File, Result},
    table::heading::{ColumnOrigin, Content, Heading},
};

/// The most columns in a file. A schema is read before the budget is known, so it must be small.
const MAX_COLUMNS: usize = 100_000;

#[derive(Clone)]
pub(crate) struct Footer {
    pub(super) file: File,
    pub(super) leaves: Arc<Vec<LeafColumn>>,
    /// The rows that the footer describes, which are all of the file's or those of one group.
    pub(super) rows: Range<u64>,
    /// The unpacked size of the largest column chunk.
    pub(super) largest_chunk: u64,
    /// pandas's index, if it is a range with a name.
    pub(super) range_index: Option<RangeIndex>,
    /// Where the list of row groups and the Arrow schema lie in the file.
    group_list: Range<u64>,
    arrow_schema: Option<Range<u64>>,
    /// The row group, if the footer describes only one.
    only: Option<Arc<RowGroup>>,
}

impl Footer {
    pub fn read(file: File) -> Result<Self> {
        Self::decode(file, None)
    }

    /// Reads the footer, and describes each column that the file stores.
    pub(super) fn with_headings(file: File) -> Result<(Self, Vec<Heading>)> {
        let mut headings = Vec::new();
        Self::decode(file, Some(&mut headings)).map(|footer| (footer, headings))
    }

    fn decode(file: File, headings: Option<&mut Vec<Heading>>) -> Result<Self> {
        let mut thrift = Thrift::new(&file, locate(&file)?);
        let mut footer = Self {
            file,
            leaves: Arc::default(),
            rows: 0..0,
            largest_chunk: 0,
            range_index: None,
            group_list: 0..0,
            arrow_schema: None,
            only: None,
        };
        match footer.read_fields(&mut thrift, headings) {
            Ok(()) => Ok(footer),
            Err(error) => Err(damaged(&footer.file, error)),
        }
    }

    /// Reads a `FileMetaData`.
    fn read_fields(
        &mut self,
        thrift: &mut Thrift,
        mut headings: Option<&mut Vec<Heading>>,
    ) -> io::Result<()> {
        let mut values = Vec::new();
        let mut index = Vec::new();
        let mut id = 0;
        while let Some(field) = thrift.field(&mut id)? {
            match field {
                (2, LIST) if self.leaves.is_empty() => self.read_schema(thrift, &mut headings)?,
                (4, LIST) => values = self.read_groups(thrift)?,
                (5, LIST) => index = self.read_pairs(thrift)?,
                (_, kind) => thrift.skip(kind)?,
            }
        }
        if self.group_list.is_empty() {
            return Err(malformed("it lists no row groups"));
        }
        if let [IndexLevel::Range(range)] = &index[..] {
            self.range_index = range.name().map(|_| range.clone());
        }
        let headings = headings.into_iter().flatten();
        for ((heading, leaf), values) in headings.zip(&*self.leaves).zip(values) {
            if leaf.max_repetition > 0 {
                heading.width = values.checked_div(self.rows.end).unwrap_or(1);
            }
            mark_index(heading, &index);
        }
        Ok(())
    }

    fn read_schema(
        &mut self,
        thrift: &mut Thrift,
        headings: &mut Option<&mut Vec<Heading>>,
    ) -> io::Result<()> {
        let mut leaves = Vec::new();
        schema::read(thrift, |leaf, heading| {
            if leaves.len() == MAX_COLUMNS {
                return Err(io::Error::other(self.file.invalid(format!(
                    "it has more than the limit of {MAX_COLUMNS} columns; save each row as a list"
                ))));
            }
            leaves.push(leaf);
            if let Some(headings) = headings {
                headings.push(heading);
            }
            Ok(())
        })?;
        self.leaves = leaves.into();
        Ok(())
    }

    /// Skips over the row groups, and counts each column's values.
    fn read_groups(&mut self, thrift: &mut Thrift) -> io::Result<Vec<u64>> {
        let start = thrift.position();
        let mut values = vec![0u64; self.leaves.len()];
        let mut groups = RowGroups::begin(thrift, values.len())?;
        while let Some(group) = groups.next(thrift)? {
            self.rows.end = group.rows.end;
            for (values, chunk) in values.iter_mut().zip(&group.chunks) {
                *values = values.saturating_add(chunk.values);
                self.largest_chunk = self.largest_chunk.max(chunk.unpacked);
            }
        }
        self.group_list = start..thrift.position();
        Ok(values)
    }

    /// Reads the writer's own keys and values, and returns the levels of pandas's index.
    fn read_pairs(&mut self, thrift: &mut Thrift) -> io::Result<Vec<IndexLevel>> {
        let mut index = Vec::new();
        for _ in 0..thrift.list()?.0 {
            let (mut key, mut id) = (String::new(), 0);
            while let Some(field) = thrift.field(&mut id)? {
                match (field, &*key) {
                    ((1, BINARY), _) => key = thrift.name()?,
                    ((2, BINARY), "pandas") => index = pandas::index(&self.file, thrift.span()?),
                    ((2, BINARY), "ARROW:schema") => self.arrow_schema = Some(thrift.span()?),
                    ((_, kind), _) => thrift.skip(kind)?,
                }
            }
        }
        Ok(index)
    }

    /// Marks the `headings` that hold durations.
    pub(super) fn mark_durations(&self, headings: &mut [Heading]) {
        let may_have = headings.iter().any(|heading| heading.dtype == Some(Dtype::I64));
        let bytes = self.arrow_schema.clone().filter(|_| may_have);
        let found = bytes.and_then(|bytes| arrow::durations(&self.file, bytes, headings.len()));
        for (heading, is_duration) in headings.iter_mut().zip(found.into_iter().flatten()) {
            if is_duration && heading.content == Content::Plain {
                heading.content = Content::Duration;
            }
        }
    }

    pub fn rows(&self) -> u64 {
        self.rows.end - self.rows.start
    }

    /// The row groups, in order.
    pub(super) fn groups(&self) -> Box<dyn Iterator<Item = Result<Arc<RowGroup>>>> {
        if let Some(only) = self.only.clone() {
            return Box::new(std::iter::once(Ok(only)));
        }
        let file = self.file.clone();
        let mut thrift = Thrift::new(&self.file, self.group_list.clone());
        let mut groups = match RowGroups::begin(&mut thrift, self.leaves.len()) {
            Ok(groups) => groups,
            Err(error) => return Box::new(std::iter::once(Err(damaged(&file, error)))),
        };
        let groups = std::iter::from_fn(move || groups.next(&mut thrift).transpose());
        Box::new(
            groups.map(move |group| group.map(Arc::new).map_err(|error| damaged(&file, error))),
        )
    }

    /// A footer for each row group, over which any number of passes cost no more decoding.
    pub fn by_group(&self) -> impl Iterator<Item = Result<Self>> {
        let narrowed = |group: Arc<RowGroup>| Self {
            rows: group.rows.clone(),
            only: Some(group),
            ..self.clone()
        };
        self.groups().map(move |group| group.map(narrowed))
    }
}

/// Where the footer lies in the file.
fn locate(file: &File) -> Result<Range<u64>> {
    let (mut tail, end) = ([0; 8], file.size().saturating_sub(8));
    if end >= 4 {
        file.read_at(end, &mut tail)?;
    }
    let len = u64::from(u32::from_le_bytes(*tail.first_chunk().expect("eight bytes")));
    match &tail[4..] {
        b"PAR1" if len <= end => Ok(end - len..end),
        b"PARE" => Err(file.invalid("it is encrypted; save it without encryption")),
        _ => Err(file.invalid(
            "it has no Parquet footer, so it was cut off or is something else; copy or save it again",
        )),
    }
}

fn damaged(file: &File, error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        file.invalid(format!("its footer is damaged ({error}); copy or save it again"))
    })
}

/// Sets a column aside if it is a level of pandas's index.
fn mark_index(heading: &mut Heading, index: &[IndexLevel]) {
    let name = heading.name.as_deref().unwrap_or_default();
    let is_it = |level: &IndexLevel| matches!(level, IndexLevel::StoredColumn(own) if own.as_bytes() == name);
    let is_unnamed = pandas::is_placeholder(name);
    if is_unnamed || index.iter().any(is_it) {
        // A lone level of integers without a name is only the rows' numbers.
        let numbers_rows = is_unnamed
            && index.len() < 2
            && (heading.dtype, heading.content) == (Some(Dtype::I64), Content::Plain);
        heading.aside = true;
        heading.origin = if numbers_rows { ColumnOrigin::Column } else { ColumnOrigin::Index };
    }
}
