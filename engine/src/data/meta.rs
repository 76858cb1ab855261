//! The metadata of a value: all that planning needs to know of it, even before it exists.

use spmill_matrix::{Dtype, LINE, Shape, SparseStats};
use spmill_planner::{job::Operand, schedule::DenseLocation};

use super::graph::Graph;

/// A row that is cut by columns still keeps this many entries together, so that a run of parallel
/// entries fits in one piece.
const UNCUT_RUN: u64 = 32 << 10;

#[derive(Clone)]
pub enum ValueMeta {
    Sparse(SparseMeta),
    Dense(DenseMeta),
}

#[derive(Clone, Copy)]
pub struct SparseMeta {
    pub stats: SparseStats,
    /// This is false for an edge list, which has no shape of its own and takes that of the features.
    pub shape_known: bool,
    /// Whether `stats` were counted rather than estimated.
    pub exact: bool,
    pub in_memory: bool,
    /// The size of the file that has still to be imported to make the value, if there is one.
    pub listed: Option<u64>,
}

#[derive(Clone)]
pub struct DenseMeta {
    pub shape: Shape,
    pub place: DenseLocation,
    /// The type of results that are made from the value, which may be narrower than the stored type.
    pub nominal: Dtype,
    pub row_major: bool,
    /// The largest power of two, up to a cache line, that divides the address of the first value.
    pub alignment: usize,
    /// Whether the value is never stored, but passed between steps that are fused.
    pub is_fused: bool,
}

impl ValueMeta {
    /// Returns the lengths of the last two axes. A vector counts as a column.
    pub fn lengths(&self) -> [u64; 2] {
        match self {
            Self::Sparse(a) => a.axes(),
            Self::Dense(x) => match *x.shape.axes() {
                [.., rows, columns] => [rows, columns],
                _ => [x.shape.rows(), 1],
            },
        }
    }

    pub fn is_vector(&self) -> bool {
        matches!(self, Self::Dense(x) if x.shape.axes().len() == 1)
    }

    pub fn is_fused(&self) -> bool {
        matches!(self, Self::Dense(x) if x.is_fused)
    }

    /// Returns the size that the value has in a file.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Sparse(a) => a.bytes(),
            Self::Dense(x) => x.shape.count() * x.place.dtype.size() as u64,
        }
    }

    /// Returns the metadata as `view` shows it. An error completes a sentence that begins with the
    /// value's name.
    pub fn through(self, view: &Operand) -> Result<Self, &'static str> {
        match self {
            Self::Dense(_) if *view != view.bare() => {
                Err("is dense, and `norm` and `self_loops` are for sparse values")
            }
            Self::Dense(x) if view.transpose && x.shape.axes().len() > 2 => {
                Err("is a batch, which has no transpose")
            }
            Self::Dense(x) if view.transpose => {
                let shape = x.shape.reversed();
                let row_major = !x.row_major || shape.columns() <= 1;
                Ok(Self::Dense(DenseMeta { row_major, shape, ..x }))
            }
            Self::Sparse(a) if view.transpose && !(a.exact && a.stats.symmetric) => {
                let SparseStats { rows, columns, nnz, weights, .. } = a.stats;
                Ok(Self::Sparse(SparseMeta {
                    stats: SparseStats::estimate(columns, rows, nnz, weights),
                    exact: false,
                    in_memory: false,
                    // Transposing sorts the entries, and so costs as much as an import.
                    listed: a.listed.or(Some(a.bytes())),
                    ..a
                }))
            }
            unchanged => Ok(unchanged),
        }
    }
}

impl SparseMeta {
    pub fn of(graph: &Graph<'_>) -> Self {
        let in_memory = matches!(graph, Graph::Borrowed(_));
        Self { exact: true, in_memory, ..Self::estimated(*graph.stats()) }
    }

    /// Describes a store that is yet to be written.
    pub fn estimated(stats: SparseStats) -> Self {
        Self { stats, shape_known: true, exact: false, in_memory: false, listed: None }
    }

    /// Returns the size of the matrix as an uncompressed store.
    pub fn bytes(&self) -> u64 {
        let entry = 4 + self.stats.weights.map_or(0, Dtype::size) as u64;
        self.stats.nnz.saturating_mul(entry).saturating_add(8 * self.stats.rows)
    }

    /// Returns the bytes that one pass over the matrix reads from files.
    pub fn file_bytes(&self) -> u64 {
        if self.in_memory { 0 } else { self.bytes() }
    }

    /// Returns the entries of the longest row. A guess must not refuse a job, so until the rows are
    /// counted this is 1.
    pub fn longest_row(&self) -> u64 {
        if self.exact { self.stats.max_degree } else { 1 }
    }

    /// Returns the entries that a piece must hold if long rows may be cut.
    pub fn longest_run(&self) -> u64 {
        self.longest_row().min(UNCUT_RUN)
    }

    /// Returns the bytes that an entry takes in a slot, which are 0 if it can be read in place.
    pub fn entry_bytes(&self, real: Dtype) -> u64 {
        match self.stats.weights {
            weights if self.in_memory && weights.is_none_or(|stored| stored == real) => 0,
            weights => 4 + weights.map_or(0, |_| real.size() as u64),
        }
    }

    pub fn axes(&self) -> [u64; 2] {
        [self.stats.rows, self.stats.columns]
    }

    /// Formats the shape for a message.
    pub fn shape(&self) -> String {
        format!("{} x {}", self.stats.rows, self.stats.columns)
    }
}

impl DenseMeta {
    /// Describes a matrix that is yet to be written to scratch.
    pub fn in_scratch(shape: Shape, dtype: Dtype) -> Self {
        let (place, row_major) = (DenseLocation { dtype, in_memory: false }, shape.batch() <= 1);
        Self { shape, place, nominal: dtype, row_major, alignment: LINE, is_fused: false }
    }

    /// Describes some of these values, or all in another order, once they are copied to scratch.
    pub fn copied_as(&self, shape: Shape) -> Self {
        Self { nominal: self.nominal, ..Self::in_scratch(shape, self.place.dtype) }
    }

    /// Describes the same values, if they are never stored.
    pub fn fused(self) -> Self {
        Self { place: DenseLocation { in_memory: false, ..self.place }, is_fused: true, ..self }
    }

    /// Returns the types of a result that copies these values.
    pub fn types(&self) -> ResultTypes {
        ResultTypes { nominal: self.nominal, exact: self.place.dtype }
    }

    pub fn is_column_major(&self) -> bool {
        !self.row_major && self.shape.axes().len() == 2
    }

    /// Returns whether the values are in memory, row by row, and so need no copy to be read.
    pub fn is_readable_in_place(&self) -> bool {
        self.place.in_memory && !self.is_column_major()
    }

    /// Returns the bytes that a row takes in a slot as `dtype`, which are 0 if it can be read in place.
    pub fn row_bytes(&self, dtype: Dtype) -> u64 {
        let in_place = self.place.in_memory && self.place.dtype == dtype && self.row_major;
        if in_place { 0 } else { self.shape.columns() * dtype.size() as u64 }
    }

    /// Returns the bytes that one pass over the matrix reads from files.
    pub fn file_bytes(&self) -> u64 {
        if self.place.in_memory { 0 } else { self.shape.count() * self.place.dtype.size() as u64 }
    }
}

/// The types of a dense result, unless its step asks for another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResultTypes {
    /// The type in which the result is written to a file.
    pub nominal: Dtype,
    /// The type that holds the result unrounded, for later steps.
    pub exact: Dtype,
}

impl ResultTypes {
    pub fn of(dtype: Dtype) -> Self {
        Self { nominal: dtype, exact: dtype }
    }

    /// Returns the types of arithmetic on one such value. Integers give f32.
    pub fn floating(self) -> Self {
        let nominal = if self.nominal.is_float() { self.nominal } else { Dtype::F32 };
        Self { nominal, exact: self.exact.real() }
    }

    /// Returns the types of arithmetic on several values: the widest float among them, or else f32.
    pub fn computed_from(operands: impl Iterator<Item = Self>) -> Self {
        let floats = operands.filter(|types| types.nominal.is_float());
        Self::joining(floats).floating()
    }

    /// Returns the types that can hold the values of all the parts.
    pub fn joining(parts: impl Iterator<Item = Self>) -> Self {
        let (nominal, exact): (Vec<_>, Vec<_>) = parts.map(|x| (x.nominal, x.exact)).unzip();
        Self { nominal: common_dtype(&nominal), exact: common_dtype(&exact) }
    }
}

fn common_dtype(dtypes: &[Dtype]) -> Dtype {
    let signed = |dtype: &Dtype| matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64);
    match dtypes {
        [] => Dtype::F32,
        [first, others @ ..] if others.iter().all(|other| other == first) => *first,
        _ if dtypes.contains(&Dtype::F64) => Dtype::F64,
        _ if dtypes.iter().any(|dtype| dtype.is_float()) => Dtype::F32,
        _ if !dtypes.contains(&Dtype::U64) => Dtype::I64,
        // No integer type has the range of both u64 and a signed type. NumPy chooses f64 too.
        _ if dtypes.iter().any(signed) => Dtype::F64,
        _ => Dtype::U64,
    }
}
