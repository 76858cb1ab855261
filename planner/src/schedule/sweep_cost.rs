//! The arithmetic of the operations that sweep over sparse rows, in nanoseconds of one core.

/// The time to merge one entry, or to start one row, of a sparse sum or entrywise product.
const MERGE: u64 = 3;

/// The time to add one term of a sparse product to its accumulator.
const ACCUMULATE: u64 = 3;

/// The time to take one term of a sparse product through the external sort.
const SORT: u64 = 60;

/// The time to look one entry up in a sparse upstream gradient.
const LOOK_UP: u64 = 8;

/// Prices `add` or `mul` of sparse operands that have so many `entries` between them.
pub fn merge(rows: u64, entries: u64) -> u64 {
    entries.saturating_add(rows).saturating_mul(MERGE)
}

/// Prices a sparse product whose terms are summed in accumulators.
pub fn accumulated_product(terms: u64) -> u64 {
    terms.saturating_mul(ACCUMULATE)
}

/// Prices a sparse product whose terms are sorted.
pub fn sorted_product(terms: u64) -> u64 {
    terms.saturating_mul(SORT)
}

/// Prices a gradient of a sparse-by-dense product, which takes a dot product of `width` values for
/// each entry. With an arg it visits only the winners, which cost about eight entries a row.
pub fn spmm_gradient(rows: u64, entries: u64, width: u64, has_arg: bool) -> u64 {
    let dot_products = if has_arg { 8 * rows } else { entries };
    dot_products.saturating_mul(4 + width / 8)
}

/// Prices a gradient between sparse matrices. Only a product has `terms`.
pub fn sparse_gradient(entries: u64, terms: u64) -> u64 {
    entries.saturating_mul(LOOK_UP).saturating_add(terms)
}
