//! What pandas records of a frame's index, as JSON in the footer.

use std::{
    io::{BufReader, Read},
    ops::Range,
};

use serde::Deserialize;
use serde_json::Value;

use crate::io::File;

/// One level of an index.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum IndexLevel {
    /// The name of the column that holds it.
    StoredColumn(String),
    Range(RangeIndex),
}

/// An index that no column holds.
#[derive(Clone, Deserialize)]
pub(super) struct RangeIndex {
    name: Value,
    start: i64,
    stop: i64,
    step: i64,
}

impl RangeIndex {
    pub fn name(&self) -> Option<String> {
        match &self.name {
            Value::Null => None,
            Value::String(name) => Some(name.clone()),
            number => Some(number.to_string()),
        }
    }

    /// Whether it has a label for each of so many rows. It does not in a file that holds only some
    /// of the frame, as each part of a partitioned one does.
    pub fn fits(&self, rows: u64) -> bool {
        let span =
            (i128::from(self.stop) - i128::from(self.start)) * i128::from(self.step.signum());
        let span = span.max(0) as u128;
        let stride = u128::from(self.step.unsigned_abs());
        stride > 0 && span.div_ceil(stride) == rows.into()
    }

    pub fn label(&self, row: u64) -> i64 {
        self.start.wrapping_add(self.step.wrapping_mul(row as i64))
    }
}

/// The levels of the index that these bytes of `file` describe.
pub(super) fn index(file: &File, bytes: Range<u64>) -> Vec<IndexLevel> {
    #[derive(Deserialize)]
    struct PandasMetadata {
        index_columns: Vec<IndexLevel>,
    }
    let json = BufReader::new(file.reader(bytes.start).take(bytes.end - bytes.start));
    serde_json::from_reader(json).map_or(Vec::new(), |found: PandasMetadata| found.index_columns)
}

/// Whether pandas or Dask made up this name for a level that has none.
pub(super) fn is_placeholder(name: &[u8]) -> bool {
    name.starts_with(b"__index_level_") || name == b"__null_dask_index__"
}
