//! The operands and results that steps read and write.

pub mod graph;
pub mod row_values;
