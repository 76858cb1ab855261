//! A sparse matrix in CSR form, borrowed from the caller's arrays.

use std::ops::Range;

use crate::{Dtype, MAX_AXIS, Real, SparseStats, StatsBuilder, stats::mix};

/// Row offsets of either width.
#[derive(Clone, Copy, Debug)]
pub enum Offsets<'a> {
    /// 32-bit offsets, for up to 2³² - 1 entries.
    Narrow(&'a [u32]),
    /// 64-bit offsets, for any number of entries.
    Wide(&'a [u64]),
}

/// A type that row offsets can have: `u32`, `u64` or `usize`.
pub trait Offset: Copy + sealed::Sealed {}

mod sealed {
    pub trait Sealed: Sized {
        fn offsets(slice: &[Self]) -> super::Offsets<'_>;
    }
}

macro_rules! offset {
    ($($T:ty => $Variant:ident),+) => {$(
        impl Offset for $T {}
        impl sealed::Sealed for $T {
            fn offsets(slice: &[Self]) -> Offsets<'_> {
                Offsets::$Variant(bytemuck::cast_slice(slice))
            }
        }
    )+};
}
offset!(u32 => Narrow, u64 => Wide, usize => Wide);

impl Offsets<'_> {
    fn get(&self, index: usize) -> u64 {
        match self {
            Self::Narrow(offsets) => offsets[index].into(),
            Self::Wide(offsets) => offsets[index],
        }
    }
}

/// A validated CSR matrix. Its offsets rise from 0 to the number of entries, and each row's columns
/// are sorted and inside the shape. A column that repeats within a row is a parallel entry.
#[derive(Clone, Copy, Debug)]
pub struct Csr<'a> {
    offsets: Offsets<'a>,
    columns: &'a [u32],
    weights: &'a [u8],
    stats: SparseStats,
}

impl<'a> Csr<'a> {
    /// Validates the arrays and gathers their statistics, in one pass.
    pub fn new<T: Real, O: Offset>(
        [rows, width]: [u64; 2],
        offsets: &'a [O],
        columns: &'a [u32],
        weights: Option<&'a [T]>,
    ) -> Result<Self, String> {
        let nnz = columns.len() as u64;
        if rows.max(width) > MAX_AXIS {
            return Err(format!("{rows} x {width} is past the limit of {MAX_AXIS} an axis"));
        }
        if offsets.len() as u64 != rows + 1 {
            return Err(format!("{rows} rows need {} offsets, not {}", rows + 1, offsets.len()));
        }
        if let Some(weights) = weights {
            check_weight_count(columns.len(), weights.len())?;
        }
        let offsets = O::offsets(offsets);
        let (first, last) = (offsets.get(0), offsets.get(rows as usize));
        if (first, last) != (0, nnz) {
            return Err(format!("the offsets must run from 0 to {nnz}, not {first} to {last}"));
        }

        let mut builder = StatsBuilder::default();
        for row in 0..rows as usize {
            let start = offsets.get(row) as usize;
            let end = offsets.get(row + 1) as usize;
            let Some(listed) = columns.get(start..end) else {
                return Err(format!("row {row} runs from entry {start} to {end}, of {nnz}"));
            };
            if !listed.is_sorted() {
                return Err(format!("the columns of row {row} are out of order; sort each row"));
            }
            if let Some(column) = listed.last().filter(|&&column| u64::from(column) >= width) {
                return Err(format!("row {row} has column {column}, past {rows} x {width}"));
            }
            for (entry, &column) in (start..).zip(listed) {
                builder.entry(row as u32, column, weights.map_or(1.0, |w| w[entry].widen()));
            }
            builder.row(listed.len() as u64);
        }
        let stats = builder.stats(width, weights.map(|_| T::DTYPE));
        let weights = bytemuck::cast_slice(weights.unwrap_or_default());
        Ok(Self { offsets, columns, weights, stats })
    }

    /// Takes arrays that were copied out of a store, whose reader has checked them against `stats`.
    pub fn of_store(
        stats: SparseStats,
        offsets: &'a [u64],
        columns: &'a [u32],
        weights: &'a [u8],
    ) -> Self {
        Self { offsets: Offsets::Wide(offsets), columns, weights, stats }
    }

    /// Returns the same pattern with other weights. The result is no longer known to be symmetric.
    pub fn reweighted<T: Real>(self, weights: &'a [T]) -> Result<Self, String> {
        check_weight_count(self.columns.len(), weights.len())?;
        let stats = SparseStats { weights: Some(T::DTYPE), symmetric: false, ..self.stats };
        Ok(Self { weights: bytemuck::cast_slice(weights), stats, ..self })
    }

    /// Whether `other` is this matrix's transpose, as far as a 64-bit fingerprint of all their
    /// entries can tell. It takes one pass over each.
    pub fn mirrors(&self, other: &Csr<'_>) -> bool {
        let (a, b) = (&self.stats, &other.stats);
        (a.rows, a.columns, a.nnz) == (b.columns, b.rows, b.nnz)
            && self.fingerprint(false) == other.fingerprint(true)
    }

    /// The sum of a hash of each entry's position and weight. It does not depend on the order of
    /// the entries.
    fn fingerprint(&self, transposed: bool) -> u64 {
        let weight = |entry: usize| match self.stats.weights {
            None => 1.0,
            Some(Dtype::F64) => bytemuck::cast_slice::<_, f64>(self.weights)[entry],
            Some(_) => bytemuck::cast_slice::<_, f32>(self.weights)[entry].into(),
        };
        let mut sum = 0u64;
        for row in 0..self.stats.rows as usize {
            for entry in self.offsets.get(row) as usize..self.offsets.get(row + 1) as usize {
                let place = (row as u64) << 32 | u64::from(self.columns[entry]);
                let place = if transposed { place.rotate_left(32) } else { place };
                // Adding zero turns -0 into +0.
                sum = sum.wrapping_add(mix(mix(!place) ^ (weight(entry) + 0.0).to_bits()));
            }
        }
        sum
    }

    /// The matrix's shape and statistics.
    pub fn stats(&self) -> &SparseStats {
        &self.stats
    }

    /// Fills `into` with consecutive row offsets, starting with the offset of row `first`.
    pub fn copy_offsets(&self, first: u64, into: &mut [u64]) {
        let range = first as usize..first as usize + into.len();
        match self.offsets {
            Offsets::Wide(offsets) => into.copy_from_slice(&offsets[range]),
            Offsets::Narrow(offsets) => {
                into.iter_mut().zip(&offsets[range]).for_each(|(to, &from)| *to = from.into());
            }
        }
    }

    /// The offset of a row, or for the row past the last, the number of entries.
    pub fn offset(&self, row: u64) -> u64 {
        self.offsets.get(row as usize)
    }

    /// All the offsets, if they are 32-bit.
    pub fn narrow_offsets(&self) -> Option<&'a [u32]> {
        if let Offsets::Narrow(offsets) = self.offsets { Some(offsets) } else { None }
    }

    /// The columns of the entries in `range`, and their weights as bytes. An unweighted matrix
    /// gives no bytes.
    pub fn entries(&self, range: Range<u64>) -> (&'a [u32], &'a [u8]) {
        let (start, end) = (range.start as usize, range.end as usize);
        let size = self.stats.weights.map_or(0, Dtype::size);
        (&self.columns[start..end], &self.weights[start * size..end * size])
    }
}

fn check_weight_count(columns: usize, weights: usize) -> Result<(), String> {
    if columns != weights {
        return Err(format!("there are {columns} columns but {weights} weights"));
    }
    Ok(())
}
