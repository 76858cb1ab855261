//! Small sparse matrices with everything awkward in them, and their algebra, place by place.

use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*, sample::select};
use spmill::{Chunks, Real, SparseView};

use super::Sparse;

/// The sum of what is stored in each place that has anything.
pub type Places = BTreeMap<(usize, u32), f64>;

/// Stored zeros, and values that cancel. Their sums and products are exact.
pub const EXACT: &[f64] = &[0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, 3.0];

/// Values whose sums depend on their order.
pub const ROUGH: &[f64] = &[0.1, -0.7, 1e8, -1e8, 1.0, 3e-9, -0.0, 1e30, f64::NAN];

/// A matrix, and whether it is given with its weights or with none, which are then 1.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub sparse: Sparse,
    pub weighted: bool,
}

/// Its entries fall on every `stride`th column.
pub fn matrix(
    [rows, columns]: [usize; 2],
    stride: usize,
    values: &'static [f64],
    parallel: bool,
) -> impl Strategy<Value = Matrix> {
    let row = select(&[0, 1, 3, 12][..]).prop_flat_map(move |degree| {
        vec((0..columns.max(1), select(values)), if columns == 0 { 0 } else { degree })
    });
    (vec(row, rows), prop::bool::weighted(0.75)).prop_map(move |(rows, weighted)| {
        let rows = rows.into_iter().map(|row| {
            let entry =
                |(column, weight)| ((column * stride) as u32, if weighted { weight } else { 1.0 });
            let mut row: Vec<_> = row.into_iter().map(entry).collect();
            row.sort_by_key(|entry| entry.0);
            row.dedup_by(|a, b| !parallel && a.0 == b.0);
            row
        });
        Matrix { sparse: Sparse { rows: rows.collect(), columns: columns * stride }, weighted }
    })
}

pub fn chunks() -> impl Strategy<Value = Chunks> {
    [1..12u64, 1..4, 1..6]
        .prop_map(|[rows, columns, inner]| Chunks::new().rows(rows).columns(columns).inner(inner))
}

/// A matrix as the caller of the library holds it.
pub struct Arrays<T> {
    shape: [usize; 2],
    offsets: Vec<u64>,
    columns: Vec<u32>,
    weights: Option<Vec<T>>,
}

impl<T: Real> Arrays<T> {
    pub fn view(&self) -> SparseView<'_> {
        match &self.weights {
            Some(weights) => SparseView::new(self.shape, &self.offsets, &self.columns, weights),
            None => SparseView::unweighted(self.shape, &self.offsets, &self.columns),
        }
        .unwrap()
    }
}

impl Matrix {
    pub fn arrays<T: Real>(&self) -> Arrays<T> {
        let (offsets, columns, weights) = self.sparse.csr();
        let weights = self.weighted.then(|| weights.into_iter().map(T::round_from).collect());
        Arrays { shape: [self.sparse.rows.len(), self.sparse.columns], offsets, columns, weights }
    }
}

impl Sparse {
    pub fn entries(&self) -> impl Iterator<Item = ((usize, u32), f64)> {
        let rows = self.rows.iter().enumerate();
        rows.flat_map(|(row, listed)| {
            listed.iter().map(move |&(column, weight)| ((row, column), weight))
        })
    }
}

pub fn summed(terms: impl Iterator<Item = ((usize, u32), f64)>) -> Places {
    let mut places = Places::new();
    terms.for_each(|(place, term)| *places.entry(place).or_default() += term);
    places
}

/// `matmul`, `add` or `mul`, by trying every pair of places.
pub fn reference(op: &str, a: &Sparse, b: &Sparse) -> Places {
    if op == "add" {
        return summed(a.entries().chain(b.entries()));
    }
    let pairs = a.entries().flat_map(|left| b.entries().map(move |right| (left, right)));
    summed(pairs.filter_map(|(((i, k), a), ((l, j), b))| match op {
        "matmul" => (k as usize == l).then_some(((i, j), a * b)),
        _ => ((i, k) == (l, j)).then_some(((i, j), a * b)),
    }))
}
