//! Rows grouped by degree and padded to one length, so that dense code can take a group at a time.
//!
//! These work in the caller's memory, on the 64-bit indices that tensor libraries use.

use spmill_matrix::{Element, Real};
use spmill_storage::reserve;

use super::invalid;
use crate::Result;

/// What marks padding.
const PADDING: i64 = -1;

/// What [`padded_index`] returns. The bins come in order, and so do the rows within each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PaddedIndex {
    /// The rows that are in a bin.
    pub node_perm: Vec<i64>,
    /// For each of those, as many places as its bin's longest row has entries: the row in those
    /// that have an entry, and -1 in the rest.
    pub row_perm: Vec<i64>,
    /// The column of the entry in each place, or -1.
    pub col_perm: Vec<i64>,
    /// Whether each place is padding.
    pub mask: Vec<bool>,
    /// The rows in each bin.
    pub node_size: Vec<usize>,
    /// The places in each bin.
    pub edge_size: Vec<usize>,
}

/// Groups compressed rows into the bins `bins[b] <= degree < bins[b + 1]`, and pads each row to the
/// longest in its bin.
///
/// An empty bin has sizes of 0. A row of degree 0 is all padding. A row whose degree is in no bin is
/// left out.
///
/// ```
/// let index = spmill::padded_index(&[0, 2, 3, 7], &[0, 2, 1, 0, 1, 2, 3], &[0, 3])?;
/// assert_eq!((index.node_perm, index.col_perm), (vec![0, 1], vec![0, 2, 1, -1]));
/// # Ok::<(), spmill::Error>(())
/// ```
pub fn padded_index(offsets: &[i64], columns: &[i64], bins: &[i64]) -> Result<PaddedIndex> {
    let nnz = columns.len() as i64;
    if (offsets.first(), offsets.last()) != (Some(&0), Some(&nnz)) || !offsets.is_sorted() {
        return Err(invalid(format!(
            "the offsets must rise from 0 to the number of columns, {nnz}"
        )));
    }
    if let Some(entry) = columns.iter().position(|&column| column < 0) {
        return Err(invalid(format!("entry {entry} has the column {}", columns[entry])));
    }
    if !bins.is_sorted() {
        return Err(invalid(format!("the bounds of the bins must rise, but are {bins:?}")));
    }
    let mut groups = vec![(Vec::new(), 0); bins.len().saturating_sub(1)];
    for (row, &[start, end]) in offsets.array_windows().enumerate() {
        let bin = bins.partition_point(|&bound| bound <= end - start).wrapping_sub(1);
        if let Some((rows, longest)) = groups.get_mut(bin) {
            rows.push(row);
            *longest = usize::max(*longest, (end - start) as usize);
        }
    }

    let mut index = PaddedIndex::default();
    for (rows, longest) in groups {
        let places = rows.len().saturating_mul(longest);
        index.node_size.push(rows.len());
        index.edge_size.push(places);
        reserve(&mut index.row_perm, places)?;
        reserve(&mut index.col_perm, places)?;
        for row in rows {
            let (listed, start) =
                (&columns[offsets[row] as usize..offsets[row + 1] as usize], index.col_perm.len());
            index.node_perm.push(row as i64);
            index.row_perm.resize(start + listed.len(), row as i64);
            index.row_perm.resize(start + longest, PADDING);
            index.col_perm.extend_from_slice(listed);
            index.col_perm.resize(start + longest, PADDING);
        }
    }
    index.mask = index.col_perm.iter().map(|&column| column == PADDING).collect();
    Ok(index)
}

/// Row `i` of `out` becomes row `index[i]` of `x`, or all `fill` where that is -1. Both have rows of
/// `width` values, in C order.
pub fn padded_index_select<T: Element>(
    x: &[T],
    width: usize,
    index: &[i64],
    fill: T,
    out: &mut [T],
) -> Result<()> {
    check(x.len(), width, index, out.len())?;
    for (&row, out) in index.iter().zip(out.chunks_exact_mut(width.max(1))) {
        match row {
            PADDING => out.fill(fill),
            _ => out.copy_from_slice(&x[row as usize * width..][..width]),
        }
    }
    Ok(())
}

/// The gradient of [`padded_index_select`] with respect to `x`: each of its rows is the sum, in
/// order, of the rows of `upstream` that were selected from it.
pub fn padded_index_select_gradient<T: Real>(
    upstream: &[T],
    width: usize,
    index: &[i64],
    gradient: &mut [T],
) -> Result<()> {
    check(gradient.len(), width, index, upstream.len())?;
    gradient.fill(T::ZERO);
    let selected = index.iter().zip(upstream.chunks_exact(width.max(1)));
    for (&row, terms) in selected.filter(|&(&row, _)| row != PADDING) {
        let sums = &mut gradient[row as usize * width..][..width];
        sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = *sum + term);
    }
    Ok(())
}

/// Fails unless `index` selects `selected` values from `source`.
fn check(source: usize, width: usize, index: &[i64], selected: usize) -> Result<()> {
    if !source.is_multiple_of(width) || index.len().checked_mul(width) != Some(selected) {
        let count = index.len();
        return Err(invalid(format!(
            "{source} values must be whole rows of {width}, and {selected} must be {count} such rows"
        )));
    }
    let rows = source.checked_div(width).map_or(i64::MAX, |rows| rows as i64);
    match index.iter().position(|row| !(PADDING..rows).contains(row)) {
        Some(at) => Err(invalid(format!(
            "index {at} is {}, but there are {rows} rows, and -1 is padding",
            index[at]
        ))),
        None => Ok(()),
    }
}
