//! Reads one Parquet column as cells, and checks that none is null and that all rows are equally
//! long.

use std::{ops::Range, sync::Arc};

use super::{
    Footer,
    chunk::{self, ChunkDecoder, Levels},
    groups::RowGroup,
    label,
    pages::Pages,
    pandas::RangeIndex,
    schema::LeafColumn,
};
use crate::table::{
    Cell,
    heading::{Content, Heading},
};

/// The number of good rows before a bad one, and what is wrong with it.
pub(super) type BadRows = (u64, String);

/// The `type` of a dense vector of Spark's, and how many columns before the `values` it is stored.
const DENSE_VECTOR: i128 = 1;
const TYPE_BEFORE_VALUES: usize = 3;

pub(super) enum ColumnScan {
    StoredColumn(StoredColumn),
    /// A Spark vector's `values`, which are the whole vector only where its `type` says so.
    Vector {
        types: StoredColumn,
        values: StoredColumn,
    },
    /// pandas's range index, and the rows that were last read.
    Range(RangeIndex, Range<u64>),
}

impl ColumnScan {
    /// The column at `position` among a table's headings, if this file has it.
    pub fn new(footer: &Footer, position: usize, heading: &Heading) -> Option<Self> {
        if position == footer.leaves.len() {
            return Some(Self::Range(footer.range_index.clone()?, 0..0));
        }
        let label = label(heading);
        let stored = |position: usize, width| {
            Some(StoredColumn::new(*footer.leaves.get(position)?, position, label.clone(), width))
        };
        let values = stored(position, heading.width)?;
        Some(match heading.content {
            Content::Vector => {
                Self::Vector { types: stored(position - TYPE_BEFORE_VALUES, 1)?, values }
            }
            _ => Self::StoredColumn(values),
        })
    }

    /// Moves on to `group`.
    pub fn begin(&mut self, group: &RowGroup, pages: &Arc<Pages>) -> Result<(), String> {
        match self {
            Self::StoredColumn(values) => values.begin(group, pages),
            Self::Vector { types, values } => {
                types.begin(group, pages).and_then(|()| values.begin(group, pages))
            }
            Self::Range(_, rows) => {
                *rows = group.rows.start..group.rows.start;
                Ok(())
            }
        }
    }

    /// Decodes the next `count` rows.
    pub fn read(&mut self, count: usize) -> Result<(), BadRows> {
        match self {
            Self::StoredColumn(values) => values.read(count),
            Self::Vector { types, values } => {
                types.read(count)?;
                let is_sparse = |kind: &Cell<'_>| kind.integer() != Some(DENSE_VECTOR);
                let Some(row) = types.cells().iter().position(is_sparse) else {
                    return values.read(count);
                };
                let problem = "is of a sparse Spark vector; save the vectors as lists, with \
                               pyspark.ml.functions.vector_to_array";
                Err((row as u64, format!("{} {problem}", values.label)))
            }
            Self::Range(_, rows) => {
                *rows = rows.end..rows.end + count as u64;
                Ok(())
            }
        }
    }

    /// The values that were last read.
    pub fn cells(&self) -> Vec<Cell<'_>> {
        match self {
            Self::StoredColumn(values) | Self::Vector { values, .. } => values.cells(),
            Self::Range(index, rows) => {
                rows.clone().map(|row| Cell::Signed(index.label(row))).collect()
            }
        }
    }

    fn stored(&self) -> Option<&StoredColumn> {
        match self {
            Self::StoredColumn(values) | Self::Vector { values, .. } => Some(values),
            Self::Range(..) => None,
        }
    }

    /// The number of values in a row.
    pub fn width(&self) -> u64 {
        self.stored().map_or(1, |values| values.width)
    }

    /// What is wrong, if the rows that were read are not as long as the table's are on average.
    pub fn unevenness(&self) -> Option<String> {
        let StoredColumn { label, width, first, .. } = self.stored()?;
        let first = first.filter(|&first| first as u64 != *width)?;
        Some(format!("{label} has {first} values, unlike other rows; give every row as many"))
    }
}

/// A column that the file holds.
pub(super) struct StoredColumn {
    leaf: LeafColumn,
    position: usize,
    label: String,
    /// The number of values in a row, on average according to the footer. `first` is the number in
    /// the first row that was read.
    width: u64,
    first: Option<usize>,
    decoder: Option<Box<dyn ChunkDecoder>>,
    levels: Levels,
}

impl StoredColumn {
    fn new(leaf: LeafColumn, position: usize, label: String, width: u64) -> Self {
        Self { leaf, position, label, width, first: None, decoder: None, levels: Levels::default() }
    }

    fn begin(&mut self, group: &RowGroup, pages: &Arc<Pages>) -> Result<(), String> {
        self.decoder = None;
        if self.leaf.max_repetition > 1 {
            return Err(format!("{} holds lists of lists; flatten them", self.label));
        }
        let decoder = chunk::open(&self.leaf, group, self.position, pages);
        self.decoder = Some(decoder.map_err(|problem| format!("{} {problem}", self.label))?);
        Ok(())
    }

    fn read(&mut self, count: usize) -> Result<(), BadRows> {
        let label = &self.label;
        let decoder = self.decoder.as_mut().expect("a group is begun");
        let damaged = |why: &str| (0, format!("{label} is damaged ({why}); copy or save it again"));
        let (values, levels) =
            decoder.read(count, &mut self.levels).map_err(|why| damaged(&why))?;
        let Levels { definition, repetition } = &self.levels;
        if repetition.is_empty() && values == count {
            self.first = Some(1);
            return Ok(());
        }
        let mut starts =
            (0..levels).filter(|&at| repetition.get(at).is_none_or(|&level| level == 0));
        let mut start = starts.next().unwrap_or(0);
        for (row, end) in (0..).zip(starts.chain([levels])) {
            let len = end - start;
            let first = *self.first.get_or_insert(end - start);
            let is_missing = |&level: &i16| level < self.leaf.max_definition;
            if values < levels && definition[start..end].iter().any(is_missing) {
                return Err((
                    row,
                    format!("{label} is null or empty; fill it in, or drop the row"),
                ));
            } else if len != first {
                let problem = format!("{label} has {len} values where an earlier row has {first}");
                return Err((row, problem + "; give every row as many"));
            }
            start = end;
        }
        if Some(values) == self.first.map(|first| first * count) {
            Ok(())
        } else {
            Err(damaged("bad levels"))
        }
    }

    fn cells(&self) -> Vec<Cell<'_>> {
        self.decoder.as_ref().map_or(Vec::new(), |decoder| decoder.cells())
    }
}
