//! A sparse matrix in the caller's own arrays.

use std::ops::Range;

use crate::{Census, Dtype, MAX_AXIS, Real, SparseStats, stats::mix};

/// Row offsets of either width.
#[derive(Clone, Copy, Debug)]
pub enum Offsets<'a> {
    /// For up to 2³² - 1 entries.
    Narrow(&'a [u32]),
    /// For any number of entries.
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

/// Compressed sparse rows, checked: offsets rise from 0 to the number of entries, and each row's
/// columns are in order and inside the shape. Repeated columns are parallel entries.
#[derive(Clone, Copy, Debug)]
pub struct Csr<'a> {
    offsets: Offsets<'a>,
    columns: &'a [u32],
    weights: &'a [u8],
    stats: SparseStats,
}

impl<'a> Csr<'a> {
    /// Checks the arrays, in one pass.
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
        if let Some(weights) = weights.filter(|weights| weights.len() != columns.len()) {
            return Err(format!("there are {nnz} columns but {} weights", weights.len()));
        }
        let offsets = O::offsets(offsets);
        let (first, last) = (offsets.get(0), offsets.get(rows as usize));
        if (first, last) != (0, nnz) {
            return Err(format!("the offsets must run from 0 to {nnz}, not {first} to {last}"));
        }

        let mut census = Census::default();
        for row in 0..rows as usize {
            let (start, end) = (offsets.get(row) as usize, offsets.get(row + 1) as usize);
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
                census.entry(row as u32, column, weights.map_or(1.0, |w| w[entry].widen()));
            }
            census.row(listed.len() as u64);
        }
        let stats = census.stats(width, weights.map(|_| T::DTYPE));
        let weights = bytemuck::cast_slice(weights.unwrap_or_default());
        Ok(Self { offsets, columns, weights, stats })
    }

    /// The same pattern with other weights. Nothing is then known of its symmetry.
    pub fn reweighted<T: Real>(self, weights: &'a [T]) -> Result<Self, String> {
        if weights.len() != self.columns.len() {
            return Err(format!(
                "there are {} columns but {} weights",
                self.columns.len(),
                weights.len()
            ));
        }
        let stats = SparseStats { weights: Some(T::DTYPE), symmetric: false, ..self.stats };
        Ok(Self { weights: bytemuck::cast_slice(weights), stats, ..self })
    }

    /// Whether each is the other's transpose, as far as a 64-bit fingerprint of all their entries can
    /// tell. It takes one pass over each.
    pub fn mirrors(&self, other: &Csr<'_>) -> bool {
        let (a, b) = (&self.stats, &other.stats);
        (a.rows, a.columns, a.nnz) == (b.columns, b.rows, b.nnz)
            && self.fingerprint(false) == other.fingerprint(true)
    }

    /// The sum of a hash of each entry's place and weight, which no order of the entries changes.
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
                // Adding zero makes the two zeros one.
                sum = sum.wrapping_add(mix(mix(!place) ^ (weight(entry) + 0.0).to_bits()));
            }
        }
        sum
    }

    /// Its statistics.
    pub fn stats(&self) -> &SparseStats {
        &self.stats
    }

    /// Fills `into` with the offsets from that of row `first` on.
    pub fn copy_offsets(&self, first: u64, into: &mut [u64]) {
        let range = first as usize..first as usize + into.len();
        match self.offsets {
            Offsets::Wide(offsets) => into.copy_from_slice(&offsets[range]),
            Offsets::Narrow(offsets) => {
                into.iter_mut().zip(&offsets[range]).for_each(|(to, &from)| *to = from.into());
            }
        }
    }

    /// All the offsets, if they are 32-bit.
    pub fn narrow_offsets(&self) -> Option<&'a [u32]> {
        if let Offsets::Narrow(offsets) = self.offsets { Some(offsets) } else { None }
    }

    /// The columns of some entries, and the bytes of their weights, which may be none.
    pub fn entries(&self, range: Range<u64>) -> (&'a [u32], &'a [u8]) {
        let (start, end) = (range.start as usize, range.end as usize);
        let size = self.stats.weights.map_or(0, Dtype::size);
        (&self.columns[start..end], &self.weights[start * size..end * size])
    }
}
