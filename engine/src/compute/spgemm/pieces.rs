//! Cuts sparse matrices of one height at the same rows.

use std::{mem, ops::Range};

use spmill_matrix::{Dtype, option};
use spmill_planner::schedule::Quota;

use crate::{
    Error, ErrorKind, Result,
    data::graph::{Graph, GraphReader},
};

/// Some rows, and each matrix's entries in them. A row may go on in the next piece.
pub struct Piece {
    pub rows: Range<u64>,
    pub entries: Vec<Range<u64>>,
}

impl Piece {
    /// Counts the entries of the first matrix.
    pub fn len(&self) -> u64 {
        self.entries[0].end - self.entries[0].start
    }
}

/// What becomes of a row that has more entries than a piece may.
#[derive(Clone, Copy, PartialEq)]
pub enum Hubs {
    /// The row becomes one oversized piece.
    Whole,
    /// The row is cut, at the same column in every matrix.
    Split,
}

/// An iterator that cuts matrices into pieces.
pub struct Pieces<'a> {
    cursors: Vec<MatrixCursor<'a>>,
    rows: Range<u64>,
    quota: Quota,
    hubs: Hubs,
}

/// How far one matrix has been cut.
struct MatrixCursor<'a> {
    reader: GraphReader<'a>,
    entry: u64,
    /// Where the rows that come next end.
    ends: Vec<u64>,
}

impl<'a> Pieces<'a> {
    pub fn new(graphs: &[&Graph<'a>], quota: Quota, hubs: Hubs) -> Self {
        let cursor = |graph: &&Graph<'a>| MatrixCursor {
            reader: graph.reader(),
            entry: 0,
            ends: Vec::new(),
        };
        let (cursors, rows) = (graphs.iter().map(cursor).collect(), 0..graphs[0].stats().rows);
        Self { cursors, rows, quota, hubs }
    }

    /// Leaves out the rows before `first`.
    pub fn starting_at(mut self, first: u64) -> Result<Self> {
        self.rows.start = first;
        for MatrixCursor { reader, entry, .. } in &mut self.cursors {
            *entry = reader.offset(first)?;
        }
        Ok(self)
    }

    fn cut(&mut self) -> Result<Piece> {
        let (first, quota) = (self.rows.start, self.quota);
        let mut fitting = 0;
        // Offsets are read in steps, as a held block may have very many rows.
        let ends = loop {
            let len = (quota.rows.min(self.rows.end - first) - fitting).min(STEP) as usize;
            let mut more = len;
            for MatrixCursor { reader, entry, ends } in &mut self.cursors {
                ends.resize(len + 1, 0);
                reader.offsets(first + fitting, ends)?;
                more = more.min(ends[1..].partition_point(|end| end - *entry <= quota.entries));
            }
            if fitting == 0 && more == 0 && self.hubs == Hubs::Split {
                break self.split()?;
            }
            let full = more < STEP as usize;
            more = more.max(usize::from(fitting == 0));
            fitting += more as u64;
            if full {
                break self.cursors.iter().map(|cursor| cursor.ends[more]).collect();
            }
        };
        self.rows.start += fitting;
        let entries = self
            .cursors
            .iter_mut()
            .zip(ends)
            .map(|(cursor, end)| mem::replace(&mut cursor.entry, end)..end);
        Ok(Piece { rows: first..first + fitting.max(1), entries: entries.collect() })
    }

    /// Cuts inside a long row, at the first column that does not fit some matrix's quota. Returns
    /// the entry at which each matrix reaches that column.
    fn split(&mut self) -> Result<Vec<u64>> {
        let most = self.quota.entries;
        if let [only] = &self.cursors[..] {
            return Ok(vec![only.entry + most]);
        }
        let ahead = self.cursors.iter_mut().map(|MatrixCursor { reader, entry, ends }| {
            let mut columns = vec![0; (ends[1] - *entry).min(most + 1) as usize];
            reader.entries(*entry, &mut columns, &mut [], Dtype::F32).map(|()| columns)
        });
        let ahead = ahead.collect::<Result<Vec<_>, _>>()?;
        let pivot = ahead.iter().filter_map(|columns| columns.get(most as usize)).min();
        let pivot = *pivot.expect("one has too many");
        let before = ahead.iter().map(|columns| columns.partition_point(|&column| column < pivot));
        if before.clone().all(|count| count == 0) {
            let problem = format!(
                "the entry ({}, {pivot}) is listed more than {most} times, which is more than the \
                 budget holds; merge them with `duplicates = \"sum\"`, or raise {}",
                self.rows.start,
                option!("memory"),
            );
            return Err(Error::new(ErrorKind::Memory, problem));
        }
        Ok(self
            .cursors
            .iter()
            .zip(before)
            .map(|(cursor, count)| cursor.entry + count as u64)
            .collect())
    }
}

/// The offsets that are read at a time.
const STEP: u64 = 8 << 10;

impl Iterator for Pieces<'_> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Result<Piece>> {
        (!self.rows.is_empty()).then(|| self.cut())
    }
}
