//! How many entries a sparse product will have.

use spmill_matrix::{Dtype, SparseStats, Split, mix};

use crate::{Result, data::graph::Graph};

/// The rows that are tried, and the most entries of A and terms that are read for each.
const ROWS: u64 = 256;
const ENTRIES: u64 = 64;
const TERMS: u64 = 64 << 10;

/// This many of the longest sampled rows are left out of the lower bound, as possible outliers.
const OUTLIERS: usize = 4;

#[derive(Clone, Copy)]
pub struct NnzEstimate {
    pub likely: u64,
    /// A count that the product is all but sure to reach.
    pub least: u64,
}

impl NnzEstimate {
    /// Counts the multiplications, assuming that the rows of B that A points at are of average length.
    pub fn terms(a: &SparseStats, b: &SparseStats) -> u64 {
        (a.nnz as f64 * b.nnz as f64 / b.rows.max(1) as f64) as u64
    }

    /// Returns an upper bound on the product's entries.
    pub fn most(a: &SparseStats, b: &SparseStats) -> u64 {
        a.nnz.saturating_mul(b.max_degree).min(a.rows * b.columns)
    }

    /// Estimates from the statistics alone, assuming that the terms fall on random positions.
    pub fn of_counts(a: &SparseStats, b: &SparseStats) -> Self {
        Self {
            likely: filled(Self::terms(a, b) as f64, (a.rows * b.columns) as f64) as u64,
            least: 0,
        }
    }

    /// Estimates from one row in each stretch of A. Unlike counts, a sample sees hubs and communities.
    pub fn of_sample(a: &Graph<'_>, b: &Graph<'_>) -> Result<Self> {
        let (rows, width) = (a.stats().rows, b.stats().columns as f64);
        let (mut a, mut b, mut tried, mut seen) = (a.reader(), b.reader(), Vec::new(), Vec::new());
        for stretch in Split::even(rows, ROWS).iter().filter(|stretch| !stretch.is_empty()) {
            let (stands_for, mut own) = (stretch.end - stretch.start, [0; 2]);
            a.offsets(stretch.start + mix(stretch.start) % stands_for, &mut own)?;
            let (degree, mut terms) = (own[1] - own[0], 0);
            let (stride, mut longest) = (degree.div_ceil(ENTRIES).max(1), 0);
            seen.clear();
            for entry in (own[0]..own[1]).step_by(stride as usize) {
                let (mut inner, mut theirs) = ([0], [0; 2]);
                a.entries(entry, &mut inner, &mut [], Dtype::F32)?;
                b.offsets(inner[0].into(), &mut theirs)?;
                let (len, first) = (theirs[1] - theirs[0], seen.len());
                seen.resize((first as u64 + len).min(TERMS) as usize, 0);
                b.entries(theirs[0], &mut seen[first..], &mut [], Dtype::F32)?;
                // What is not read of a row is taken to be as free of repeats as what is.
                let distinct = seen[first..].chunk_by(u32::eq).count() as u64;
                longest = longest.max(len * distinct / (seen.len() - first).max(1) as u64);
                terms += len * stride;
            }
            let read = seen.len().max(1) as f64;
            seen.sort_unstable();
            let distinct = seen.chunk_by(u32::eq).count() as f64;
            // The unread terms are assumed to collide at the same rate as the terms that were read.
            let likely = filled(terms as f64, width) * distinct / filled(read, width).max(1.0);
            let least = distinct.max(longest as f64).min(width);
            tried.push([least, likely.clamp(least, width)].map(|count| count * stands_for as f64));
        }
        tried.sort_by(|a, b| b[0].total_cmp(&a[0]));
        let sure = tried.iter().skip(if rows > ROWS { OUTLIERS } else { 0 });
        Ok(Self {
            likely: tried.iter().map(|counts| counts[1]).sum::<f64>() as u64,
            least: sure.map(|counts| counts[0]).sum::<f64>() as u64,
        })
    }
}

/// Returns the expected number of `places` that are hit by so many uniformly random `throws`.
fn filled(throws: f64, places: f64) -> f64 {
    -places * (-throws / places.max(1.0)).exp_m1()
}
