//! The values that steps read and write: inputs, results, their metadata and their ids.

pub mod cached_graph;
pub mod cursor;
pub mod described;
pub mod graph;
pub mod ids;
pub mod input;
pub mod meta;
pub mod row_values;
pub mod stamps;
pub mod table;
pub mod value;
