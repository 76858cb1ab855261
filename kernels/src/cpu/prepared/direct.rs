//! SpMM from a list of rows straight into the result.
//!
//! A row's sum goes from the registers to its place, with no batch and no second pass. The operand is
//! either gathered where it lies, or first *packed*: each thread copies some of its columns into a panel
//! of whole, aligned cache lines, which stays in that thread's own cache while all the rows go past.

#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::cast_slice_mut;
use fearless_simd::Simd;
use spmill_matrix::{LINE, SparseStats};

use super::{
    Lane, Product, RowList, SHARED_WORK,
    strip::{Operand, SharedResult},
};
use crate::cpu::{gather::cut_strips, isa::vectorised, vector::Vector};

/// The most cache lines in a row of a packed panel, and the most bytes in all of it.
const PANEL_LINES: usize = 4;
const PANEL_BYTES: usize = 4 << 20;

/// Packing can pay only if each row of the operand is gathered this often.
const REUSE_TO_PACK: u64 = 8;

/// An operand or a result of up to this size is in the nearest caches, and is not prefetched.
const CACHED_BYTES: usize = 400 << 10;

/// Up to this work, each thread has one share, and so finds the same rows in its cache every time.
/// Beyond it, each has several, so that all end together.
const STEADY_WORK: usize = 512 << 10;
const SHARES_PER_THREAD: usize = 16;

impl<T: Lane> RowList<'_, T> {
    /// Computes a product from the operand where it lies.
    pub fn multiply(&self, product: Product<'_, T>) {
        let Product { pool, width, x, .. } = product;
        let (work, result) = (self.work(width), SharedResult::new(self, product));
        let parts = match work {
            ..SHARED_WORK => 1,
            SHARED_WORK..STEADY_WORK => pool.threads(),
            _ => pool.threads() * SHARES_PER_THREAD,
        };
        let prefetches = size_of_val(x) > CACHED_BYTES;
        pool.share(0..parts, parts > 1, &mut [], |part, _| {
            for strip in strips::<T>(width, result.most_lines()) {
                let operand = Operand { x: &x[strip.start..], stride: width, prefetches };
                // SAFETY: no other share has these rows.
                unsafe { result.compute(self.part(part, parts), strip, operand) };
            }
        });
    }

    /// The bytes that each thread needs to pack an operand, or `None` if that cannot pay.
    pub fn panel_bytes(stats: &SparseStats, width: usize) -> Option<usize> {
        let lines = (width * size_of::<T>()).div_ceil(LINE).min(PANEL_LINES);
        let bytes = stats.columns as usize * lines * LINE;
        let is_reused = stats.nnz >= REUSE_TO_PACK * stats.columns;
        (is_reused && width * size_of::<T>() >= LINE && bytes <= PANEL_BYTES).then_some(bytes)
    }

    /// Computes a product from packed panels. `scratch` has [`panel_bytes`](Self::panel_bytes) for each thread.
    pub fn multiply_packed(&self, product: Product<'_, T>, scratch: &mut [u8]) {
        let Product { isa, pool, width, x, .. } = product;
        let threads = if self.work(width) < SHARED_WORK { 1 } else { pool.threads() };
        let (result, panels) =
            (SharedResult::new(self, product), strips::<T>(width, PANEL_LINES).count());
        // The work is each panel with each of `threads` parts of the rows, in that order. A thread takes
        // an equal stretch of it, and so shares at most two panels with others.
        pool.share(0..threads, threads > 1, scratch, |thread, scratch| {
            let stretch = thread * panels..(thread + 1) * panels;
            for (panel, strip) in strips::<T>(width, PANEL_LINES).enumerate() {
                let [first, end] = [stretch.start, stretch.end]
                    .map(|at| at.saturating_sub(panel * threads).min(threads));
                if first == end {
                    continue;
                }
                let stride = strip.len().next_multiple_of(LINE / size_of::<T>());
                let packed = &mut cast_slice_mut(scratch)[..self.column_count() * stride];
                vectorised!(isa, simd => pack(simd, x.chunks_exact(width), strip.clone(), packed, stride));

                let prefetches = size_of_val(packed) > 2 * CACHED_BYTES;
                let rows = self.part(first, threads).start..self.part(end - 1, threads).end;
                // SAFETY: no other stretch has these rows of this panel.
                unsafe { result.compute(rows, strip, Operand { x: packed, stride, prefetches }) };
            }
        });
    }

    fn work(&self, width: usize) -> usize {
        self.work_before(self.rows()) * (width * size_of::<T>()).div_ceil(LINE)
    }
}

fn strips<T>(width: usize, most_lines: usize) -> impl Iterator<Item = Range<usize>> {
    cut_strips(width, LINE / size_of::<T>(), most_lines)
}

/// Copies a strip of each row, which is at least a line long, to the start of a row of `panel`.
#[inline(always)]
fn pack<'x, S: Simd, T: Lane>(
    simd: S,
    rows: impl Iterator<Item = &'x [T]>,
    strip: Range<usize>,
    panel: &mut [T],
    stride: usize,
) {
    let lanes = T::Line::<S>::LANES;
    for (from, to) in rows.zip(panel.chunks_exact_mut(stride)) {
        let from = &from[strip.clone()];
        for at in (0..stride).step_by(lanes).map(|at| at.min(from.len() - lanes)) {
            T::Line::<S>::load(simd, &from[at..]).store(&mut to[at..]);
        }
    }
}
