//! The layouts of a matrix for arithmetic in one type. Each is made when it is first asked for.

use std::borrow::Cow;

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_kernels::cpu::{
    ForkJoinPool,
    prepared::{Lane, Product, RowList, SlicedRows},
};
use spmill_matrix::{Csr, Element, Entries, Number, SparseStats, with_element};

use super::{
    Signature,
    allowance::Allowance,
    row_orders,
    tile::{Call, Tile},
    tuning::Layout,
};
use crate::compute::long_rows::LongRows;

pub struct Layouts<'a, T: Lane> {
    stats: SparseStats,
    /// The caller's arrays, or copies of those that the kernels need in other types.
    given: RowList<'a, T>,
    long_rows: LongRows,
    /// The copies that are held, each with its bytes.
    copies: Vec<(Layout, Copied<'a, T>, u64)>,
}

enum Copied<'a, T: Lane> {
    Sliced(SlicedRows<T>),
    Reordered(RowList<'a, T>),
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
        let given = RowList::new(offsets, columns, weights, stats.columns as usize);
        Some(Self { stats, given, long_rows, copies: Vec::new() })
    }

    /// Makes a layout unless it is there. Returns `false` if it does not fit, or cannot pay.
    pub fn make(&mut self, layout: Layout, pool: &ForkJoinPool, allowance: &mut Allowance) -> bool {
        if !layout.is_copy() || self.copied(layout).is_some() {
            return true;
        }
        let bytes = match layout {
            Layout::Sliced => SlicedRows::<T>::bytes(&self.stats, pool.threads()),
            _ => Some(
                RowList::<T>::copy_bytes(&self.stats) + row_orders::BYTES_PER_ROW * self.stats.rows,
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

    fn copy(&self, layout: Layout, pool: &ForkJoinPool) -> Option<Copied<'a, T>> {
        let (given, offsets) = (&self.given, self.given.offsets());
        let order = match layout {
            Layout::Tile | Layout::Direct | Layout::Packed => return None,
            Layout::Sliced => return Some(Copied::Sliced(SlicedRows::new(given, pool))),
            Layout::ByLength => row_orders::by_length(offsets),
            Layout::ByCommunity => row_orders::by_community(offsets, given.columns())?,
        };
        Some(Copied::Reordered(given.reordered(order)))
    }

    pub fn discard(&mut self, layout: Layout, allowance: &mut Allowance) {
        for (.., bytes) in self.copies.extract_if(.., |(held, ..)| *held == layout) {
            allowance.give_back(bytes);
        }
    }

    /// Computes a product on a layout that has been made, unless its scratch is past the allowance.
    pub fn multiply(
        &self,
        layout: Layout,
        call: &mut Call<'_>,
        allowance: &mut Allowance,
    ) -> Option<()> {
        let (stats, given, offsets) = (&self.stats, &self.given, self.given.offsets());
        if layout == Layout::Tile {
            let entries =
                Entries { columns: given.columns(), weights: cast_slice(given.weights()) };
            return Tile { stats, offsets, entries, long_rows: &self.long_rows }
                .multiply(call, allowance);
        }
        let (Signature { width, reduce, .. }, pool) = (call.signature, &call.cpu.pool);
        let (x, y) = (cast_slice(call.x), cast_slice_mut(call.y));
        let product = Product { isa: call.cpu.isa, pool, reduce, width, x, y };
        match self.copied(layout) {
            Some(Copied::Sliced(rows)) => {
                rows.multiply(
                    product,
                    offsets,
                    allowance.scratch(pool.threads() * rows.scratch())?,
                );
            }
            Some(Copied::Reordered(rows)) => rows.multiply(product),
            None if layout == Layout::Packed => {
                let panels = pool.threads() * RowList::<T>::panel_bytes(stats, width)?;
                given.multiply_packed(product, allowance.scratch(panels)?);
            }
            None => given.multiply(product),
        }
        Some(())
    }

    fn copied(&self, layout: Layout) -> Option<&Copied<'a, T>> {
        self.copies.iter().find(|(held, ..)| *held == layout).map(|(_, copied, _)| copied)
    }
}
