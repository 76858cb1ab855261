//! One of several processes that share a job.

use std::{fmt, ops::Range, str::FromStr};

use spmill_matrix::{Shape, Split};

use crate::{Error, Result};

/// A larger number of shards is surely a mistake.
const MOST: u32 = 1 << 16;

/// One of the processes that share a job through a file system. It parses from `I/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u32,
    count: u32,
}

impl Shard {
    /// Shard `index` of `count`, counting from 0.
    pub fn new(index: u32, count: u32) -> Result<Self> {
        match count {
            1..=MOST if index < count => Ok(Self { index, count }),
            1..=MOST => Err(Error::job(format!(
                "shards count from 0, so the last of {count} is {}/{count}",
                count - 1
            ))),
            _ => Err(Error::job(format!("a job has from 1 to {MOST} shards, not {count}"))),
        }
    }

    /// Its number, from 0.
    pub fn index(self) -> u32 {
        self.index
    }

    /// The number of shards.
    pub fn count(self) -> u32 {
        self.count
    }

    /// Returns the shard's even share of an axis, which is empty if there are more shards than `len`.
    pub(crate) fn of(self, len: u64) -> Range<u64> {
        let (split, index) = (Split::even(len, self.count.into()), self.index.into());
        if index < split.parts() { split.part(index) } else { len..len }
    }

    /// Returns the shape of the shard's columns of a matrix.
    pub(crate) fn columns_of(self, matrix: &Shape) -> Result<Shape> {
        let own = self.of(matrix.columns());
        Shape::new(&[matrix.rows(), own.end - own.start]).map_err(Error::job)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let (index, count) = numbers.ok_or_else(|| {
            Error::job(format!("write a shard as I/N, such as 0/4, not `{text}`"))
        })?;
        Self::new(index, count)
    }
}
