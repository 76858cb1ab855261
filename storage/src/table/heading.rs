//! What is known of a column before its values are read.

use std::fmt;

use spmill_matrix::Dtype;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Heading {
    pub name: Option<Vec<u8>>,
    /// Whether the column is used only when it is named, as an index, a partition key or a
    /// spreadsheet's empty column is.
    pub aside: bool,
    /// The number of values in each row, which is more than 1 for a list.
    pub width: u64,
    /// The type of the values, if the file declares a numeric one.
    pub dtype: Option<Dtype>,
    pub origin: ColumnOrigin,
    pub content: Content,
}

impl Default for Heading {
    fn default() -> Self {
        let (origin, content) = (ColumnOrigin::Column, Content::Plain);
        Self { name: None, aside: false, width: 1, dtype: None, origin, content }
    }
}

impl Heading {
    /// Whether the column has this name, ignoring case.
    pub fn is_named(&self, name: &[u8]) -> bool {
        self.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }

    /// The column's name and, if it holds a Spark vector's values, the vector's name.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let name = self.name.as_deref();
        let vector = name.filter(|_| self.content == Content::Vector);
        name.into_iter().chain(vector.and_then(|name| name.strip_suffix(b".values")))
    }
}

/// What a column was to the program that wrote it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(crate) enum ColumnOrigin {
    Column,
    /// A level of pandas's index that is more than the rows' numbers.
    Index,
    /// A range index that was recorded for other rows than a file holds, so it cannot be read.
    LostIndex,
    /// A key whose values are in the names of the parts' folders.
    Partition,
}

/// What a column's values stand for, where their numbers alone would mislead.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(crate) enum Content {
    Plain,
    Date,
    Time(TimeUnit),
    Timestamp(TimeUnit),
    Duration,
    /// The values of a Spark ML vector.
    Vector,
    /// A member of a map, of a list of structs, or of a struct that may be a sparse vector.
    Nested,
}

impl Content {
    /// What a note says of a column that holds times.
    pub fn as_numbers(self) -> Option<String> {
        Some(match self {
            Self::Date => "dates, which are read as days since 1970".into(),
            Self::Time(unit) => format!("times of day, which are read as {unit} since midnight"),
            Self::Timestamp(unit) => format!("times, which are read as {unit} since 1970"),
            Self::Duration => "durations, which are read as counts of their unit".into(),
            Self::Plain | Self::Vector | Self::Nested => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(crate) enum TimeUnit {
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Milliseconds => "milliseconds",
            Self::Microseconds => "microseconds",
            Self::Nanoseconds => "nanoseconds",
        })
    }
}
