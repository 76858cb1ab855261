//! Cuts a dense result that is made in one pass into tiles that fit a slot.

use std::ops::Range;

use spmill_matrix::{Split, footprint::ALIGN};

use super::{BudgetError, DenseLocation, Machine, Ring, ring::PADDING};

/// Fewer rows than this make runs too short to read from an operand that is stored by columns.
const LEAST_RUN: u64 = 256;

/// What making a result takes.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// Its rows and columns.
    pub shape: [u64; 2],
    /// Its type and whereabouts.
    pub out: DenseLocation,
    /// The rows come in groups of this many, and no tile spans two.
    pub period: u64,
    /// The fewest row chunks.
    pub row_chunks: u64,
    /// Whether a tile must have whole rows.
    pub whole_rows: bool,
    /// Whether an operand is stored by columns, so that a tile should not be flat.
    pub crosswise: bool,
    /// The bytes of a slot that operands take for each of a tile's values, and for each of its rows.
    pub operand_bytes: [u64; 2],
    /// The most parts of the slot that they take.
    pub parts: u64,
    /// Bytes that are held beside the ring.
    pub scratch: u64,
}

/// How a result is cut.
#[derive(Clone, Copy, Debug)]
pub struct Tiles {
    /// The slots and threads.
    pub ring: Ring,
    /// Whether the result is memory that is filled where it lies.
    pub in_place: bool,
    first: u64,
    groups: u64,
    period: u64,
    rows: Split,
    columns: Split,
}

/// A rectangle of the result.
#[derive(Clone, Debug)]
pub struct Tile {
    /// Its rows.
    pub rows: Range<u64>,
    /// Its columns.
    pub columns: Range<u64>,
}

impl Demand {
    /// That of a result whose operands take no room.
    pub fn new(shape: [u64; 2], out: DenseLocation) -> Self {
        Self {
            shape,
            out,
            period: shape[0],
            row_chunks: 1,
            whole_rows: false,
            crosswise: false,
            operand_bytes: [0; 2],
            parts: 0,
            scratch: 0,
        }
    }

    /// The largest tiles that fit, of whole rows if they can be.
    pub fn cut(&self, machine: &Machine) -> Result<Tiles, BudgetError> {
        let ([rows, width], [operand_value, row]) = (self.shape, self.operand_bytes);
        let period = self.period.max(1);
        // Memory that is filled in place is charged too, so that no task outlasts a cancellation.
        let value = operand_value + self.out.dtype.size() as u64;
        let whole_row = width.saturating_mul(value).saturating_add(row).max(1);
        let least = if self.whole_rows { whole_row } else { whole_row.min(value + row) };
        let padding = ((self.parts + 1) * ALIGN as u64).saturating_sub(PADDING);

        let all = rows.saturating_mul(whole_row).min(1 << 60);
        let ring = machine
            .beside(self.scratch, |rest| Ring::for_copy(rest, least + padding, all + padding))?;
        let room = ring.slot_bytes - PADDING - padding;
        let tall = if self.crosswise { period.min(LEAST_RUN) } else { 1 };
        let [height, breadth] = match room / whole_row {
            height if height >= tall || self.whole_rows => [height, width],
            _ => {
                let square = (room / (value + row)).isqrt();
                let height = if self.crosswise { period.min(square) } else { 1 };
                [height, (room / height - row) / value]
            }
        };
        let groups = rows / period;
        let chunks = period.div_ceil(height).max(self.row_chunks.div_ceil(groups.max(1)));
        let (rows, columns) =
            (Split::even(period, chunks), Split::even(width, width.div_ceil(breadth.max(1))));
        let tasks = (groups * rows.parts()).saturating_mul(columns.parts());
        let ring = Ring { slots: (ring.slots as u64).min(tasks).max(1) as usize, ..ring };
        let in_place = self.out.in_memory && columns.parts() == 1;
        Ok(Tiles {
            ring,
            in_place,
            first: 0,
            groups: if width == 0 { 0 } else { groups },
            period,
            rows,
            columns,
        })
    }
}

impl Tiles {
    /// The row and column chunks.
    pub fn counts(&self) -> [u64; 2] {
        [self.groups.max(1) * self.rows.parts(), self.columns.parts()]
    }

    /// The same tiles, of the rows of a taller matrix that start at `first`.
    pub fn below(self, first: u64) -> Self {
        Self { first, ..self }
    }

    /// The rows that they cover.
    pub fn rows(&self) -> Range<u64> {
        self.first..self.first + self.groups * self.period
    }

    /// Every tile, in the order of the result.
    pub fn iter(self) -> impl Iterator<Item = Tile> + Send {
        let firsts = (0..self.groups).map(move |group| self.first + group * self.period);
        let rows = firsts
            .flat_map(move |first| self.rows.iter().map(move |r| first + r.start..first + r.end));
        rows.flat_map(move |rows| {
            self.columns.iter().map(move |columns| Tile { rows: rows.clone(), columns })
        })
    }
}

impl Tile {
    /// Its first row and column.
    pub fn corner(&self) -> [u64; 2] {
        [self.rows.start, self.columns.start]
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        [&self.rows, &self.columns].map(|range| (range.end - range.start) as usize)
    }
}
