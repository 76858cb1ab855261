//! The ids of a value's rows and columns.

use serde::{Deserialize, Serialize};
use spmill_matrix::UnknownIds;
use spmill_planner::job::Input;
use spmill_storage::Ids;

use super::input;
use crate::Result;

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
    /// Whether tables of results carry the ids. Hidden ids are only matched, and kept in stores.
    pub is_shown: bool,
    /// The `rows` or `columns` that picked the ids out of a longer list, if any did.
    pub chosen_by: Option<String>,
    /// Whether they are a sparse matrix's, whose order a table of values then takes.
    pub is_of_graph: bool,
    /// Whether an id that is not on both sides of a match is left out, rather than an error.
    pub drops_unknown: bool,
}

impl IdOrigin {
    /// Describes the ids of an input, which are those of a table until more is said.
    pub fn of(input: &Input) -> Self {
        Self {
            file: input::name(input),
            is_shown: true,
            chosen_by: None,
            is_of_graph: false,
            drops_unknown: input.reading.unknown == Some(UnknownIds::Drop),
        }
    }

    /// Whether two different lists chose these ids and `other`'s. Such lists, like the two ends of
    /// some edges, pair nodes by position on purpose.
    pub fn is_paired_with(&self, other: &Self) -> bool {
        self.chosen_by.is_some() && other.chosen_by.is_some() && self.chosen_by != other.chosen_by
    }
}

impl AxisIds {
    /// Returns the id at a position, as a message shows it.
    pub fn quoted(&self, position: u64) -> Result<String> {
        let id = self.ids.get(position)?;
        Ok(format!("`{}`", String::from_iter(String::from_utf8_lossy(&id).escape_debug().take(80))))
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

/// Drops the ids of an axis that has fewer positions than ids, and hides those of a padded axis.
pub fn fitted(ids: ValueIds, lengths: [u64; 2]) -> ValueIds {
    [ROWS, COLUMNS].map(|axis| {
        let own = ids[axis].clone().filter(|own| own.ids.count() <= lengths[axis])?;
        let is_shown = own.origin.is_shown && own.ids.count() == lengths[axis];
        Some(own.shown(is_shown))
    })
}
