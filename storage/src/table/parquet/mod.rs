//! A table in Parquet. It is read a page at a time and its footer a row group at a time, so neither
//! the size nor the number of row groups matters.

mod arrow;
mod checksums;
mod chunk;
mod column;
mod footer;
mod groups;
mod meaning;
mod pages;
mod pandas;
mod panics;
mod scan;
mod schema;
mod sizes;
mod survey;
mod thrift;
mod values;

pub(crate) use self::{
    checksums::verify, footer::Footer, sizes::ParquetSizes, survey::survey, values::each_value,
};
use super::Heading;
use crate::text::quote;

/// The number of values that are decoded at once, unless a row has more.
const BATCH: u64 = 8 << 10;

/// What messages call a column.
fn label(heading: &Heading) -> String {
    format!("column {}", quote(heading.name.as_deref().unwrap_or_default()))
}
