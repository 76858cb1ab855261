//! The layouts of a matrix for arithmetic in one type. Each is made when it is first asked for.

use std::borrow::Cow;

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_kernels::cpu::{ForkJoinPool, Lane, ReorderedRows, SlicedRows};
use spmill_matrix::{Csr, Element, Entries, Number, SparseStats, with_element};

use super::{
    allowance::Allowance,
    row_orders,
    tile::{Call, LongRows, Tile},
    tuning::Layout,
};

pub struct Layouts<'a, T: Lane> {
    stats: SparseStats,
    /// The caller's arrays, or copies of those that the kernels need in other types.
    offsets: Cow<'a, [u32]>,
    columns: &'a [u32],
    weights: Cow<'a, [T]>,
    long_rows: LongRows,
    /// The copies that are held, each with its bytes.
    copies: Vec<(Layout, Copied<T>, u64)>,
}

enum Copied<T> {
    Sliced(SlicedRows<T>),
    Reordered(ReorderedRows, LongRows),
}

impl<'a, T: Lane> Layouts<'a, T> {
    /// Returns `None` if even the given layout is past the allowance.
    pub fn new(matrix: &Csr<'a>, allowance: &mut Allowance) -> Option<Self> {
        let stats = *matrix.stats();
        let (columns, weights) = matrix.entries(0..stats.nnz);
        let other_type = stats.weights.filter(|&stored| stored != <T as Element>::DTYPE);
        let for_offsets = matrix.narrow_offsets().map_or(4 * (stats.rows + 1), |_| 0);
        let for_weights = other_type.map_or(0, |_| stats.nnz * size_of::<T>() as u64);
        allowance.take(for_offsets + for_weights + LongRows::bytes(&stats))?;

        let narrowed = || (0..=stats.rows).map(|row| matrix.offset(row) as u32).collect();
        let offsets = matrix.narrow_offsets().map_or_else(narrowed, Cow::Borrowed);
        let weights = match other_type {
            _ if weights.is_empty() => Cow::default(),
            None => Cow::Borrowed(cast_slice(weights)),
            Some(stored) => with_element!(stored, F => {
                cast_slice::<_, F>(weights).iter().map(|weight| T::round_from(weight.widen())).collect()
            }),
        };
        let long_rows = LongRows::of(&offsets);
        Some(Self { stats, offsets, columns, weights, long_rows, copies: Vec::new() })
    }

    /// Makes a layout unless it is there. Returns `false` if it does not fit, or cannot pay.
    pub fn make(&mut self, layout: Layout, pool: &ForkJoinPool, allowance: &mut Allowance) -> bool {
        if layout == Layout::Given || self.copied(layout).is_some() {
            return true;
        }
        let bytes = match layout {
            Layout::Sliced => SlicedRows::<T>::bytes(&self.stats, pool.threads()),
            _ => Some(
                ReorderedRows::bytes(&self.stats, size_of::<T>())
                    + LongRows::bytes(&self.stats)
                    + row_orders::BYTES_PER_ROW * self.stats.rows,
            ),
        };
        let Some(bytes) = bytes.filter(|&bytes| allowance.take(bytes).is_some()) else {
            return false;
        };
        let Some(copied) = self.copy(layout, pool) else {
            allowance.give_back(bytes);
            return false;
        };
        self.copies.push((layout, copied, bytes));
        true
    }

    fn copy(&self, layout: Layout, pool: &ForkJoinPool) -> Option<Copied<T>> {
        let (offsets, entries) = (&*self.offsets, self.entries());
        let order = match layout {
            Layout::Given => return None,
            Layout::Sliced => {
                let columns = self.stats.columns as usize;
                return Some(Copied::Sliced(SlicedRows::new(offsets, entries, columns, pool)));
            }
            Layout::ByLength => row_orders::by_length(offsets),
            Layout::ByCommunity => row_orders::by_community(offsets, self.columns)?,
        };
        let rows = ReorderedRows::new(offsets, entries, order);
        let long_rows = LongRows::of(rows.offsets());
        Some(Copied::Reordered(rows, long_rows))
    }

    pub fn discard(&mut self, layout: Layout, allowance: &mut Allowance) {
        for (.., bytes) in self.copies.extract_if(.., |(held, ..)| *held == layout) {
            allowance.give_back(bytes);
        }
    }

    /// Computes a product on a layout that has been made. Returns `false` if its scratch does not fit.
    pub fn multiply(&self, layout: Layout, call: Call<'_>, allowance: &mut Allowance) -> bool {
        let (stats, offsets) = (&self.stats, &*self.offsets);
        let tile = match self.copied(layout) {
            Some(Copied::Sliced(rows)) => {
                let Call { cpu, signature, x, y } = call;
                let Some(scratch) = allowance.scratch(cpu.pool.threads() * rows.scratch()) else {
                    return false;
                };
                let (x, y) = (cast_slice(x), cast_slice_mut(y));
                rows.multiply((cpu.isa, &cpu.pool), (signature.reduce, offsets), x, y, scratch);
                return true;
            }
            Some(Copied::Reordered(rows, long_rows)) => {
                let (offsets, entries) = (rows.offsets(), rows.entries());
                Tile { stats, offsets, entries, long_rows, reordered: Some(rows) }
            }
            None => {
                let (entries, long_rows) = (self.entries(), &self.long_rows);
                Tile { stats, offsets, entries, long_rows, reordered: None }
            }
        };
        tile.multiply(call, allowance).is_some()
    }

    fn entries(&self) -> Entries<'_> {
        Entries { columns: self.columns, weights: cast_slice(&self.weights) }
    }

    fn copied(&self, layout: Layout) -> Option<&Copied<T>> {
        self.copies.iter().find(|(held, ..)| *held == layout).map(|(_, copied, _)| copied)
    }
}
