//! The ids of a value's rows and columns.

use serde::{Deserialize, Serialize};
use spmill_storage::Ids;

/// The position of the rows in a [`ValueIds`], or in any other pair that has an item for each axis.
pub const ROWS: usize = 0;
/// The position of the columns in such a pair.
pub const COLUMNS: usize = 1;

/// The ids of a value's rows, and the ids of its columns.
pub type ValueIds = [Option<AxisIds>; 2];

/// The ids along one axis of a value. An axis that was padded is longer than its list of ids.
#[derive(Clone)]
pub struct AxisIds {
    pub ids: Ids,
    pub origin: IdOrigin,
}

/// Where some ids came from. Checkpoints store this.
#[derive(Clone, Serialize, Deserialize)]
pub struct IdOrigin {
    /// The file that messages name.
    pub file: String,
    /// Whether tables of results carry the ids. Hidden ids are only compared, and saved beside stores.
    pub is_shown: bool,
    /// The `rows` or `columns` that picked the ids out of a longer list, if any did.
    pub chosen_by: Option<String>,
}

impl AxisIds {
    pub fn new(ids: Ids, file: impl ToString, is_shown: bool) -> Self {
        Self { ids, origin: IdOrigin { file: file.to_string(), is_shown, chosen_by: None } }
    }

    pub fn shown(mut self, is_shown: bool) -> Self {
        self.origin.is_shown = is_shown;
        self
    }
}

/// Returns whether an axis has ids that tables of results carry.
pub fn is_shown(axis: &Option<AxisIds>) -> bool {
    axis.as_ref().is_some_and(|axis| axis.origin.is_shown)
}

/// Keeps an axis's ids out of tables of results.
pub fn hidden(axis: Option<AxisIds>) -> Option<AxisIds> {
    axis.map(|axis| axis.shown(false))
}
