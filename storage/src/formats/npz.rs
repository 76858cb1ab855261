//! SciPy's sparse `.npz`, as CSR, CSC or COO. Its arrays are streamed side by side.

use std::path::Path;

use spmill_matrix::{Dtype, Duplicates, MAX_AXIS};

use super::{
    array::{
        Archive, Array, ValueReader,
        torch::{Indices, SparseTensor},
    },
    edge_array::first_outside,
};
use crate::{
    checkpoint::IoContext,
    entries::{
        BATCH, CsrArrays, CsrScan, Entry, EntrySource, EntryStream, Position, ScanRequest,
        SourceMeta, Weights,
    },
    io::{Error, NoProgress, Progress, Result, Unit},
};

pub(crate) struct Npz {
    layout: NpzLayout,
    data: Array,
    meta: SourceMeta,
}

enum NpzLayout {
    /// CSR, whose `major` axis is 0, or CSC, whose `major` axis is 1.
    Compressed { major: usize, indptr: Array, indices: Array },
    /// COO, with an array of rows and one of columns. A matrix of one axis has only the first.
    Coordinates(Array, Option<Array>),
    /// One array of shape (2, entries), with the rows above the columns.
    Stacked(Array),
}

impl Npz {
    /// Opens the archive as a sparse matrix, if it is one. With the `member` `adj`, opens the CSR
    /// matrix whose arrays are `adj_data`, `adj_indices` and so on, as in gnn-benchmark's files.
    pub fn find(archive: &Archive, member: Option<&str>) -> Result<Option<Self>> {
        let prefixes = match member {
            Some(name) if archive.has(name)? => vec![],
            Some(name) => vec![format!("{name}_"), format!("{name}.")],
            None => vec![String::new()],
        };
        for prefix in prefixes {
            let has = |name: &str| archive.has(&format!("{prefix}{name}"));
            let format = match archive.word(&format!("{prefix}format"))? {
                Some(format) if has("data")? || has("shape")? => format,
                None if member.is_some() && has("indptr")? => "csr".into(),
                // The `sparse` package writes no format.
                None if has("coords")? && has("fill_value")? => "coo".into(),
                _ => continue,
            };
            return Self::open(archive, &prefix, &format).map(Some);
        }
        Ok(None)
    }

    fn open(archive: &Archive, prefix: &str, format: &str) -> Result<Self> {
        let (file, array) =
            (archive.file(), |name| archive.choose(Some(&format!("{prefix}{name}"))));
        if !matches!(format, "csr" | "csc" | "coo") {
            return Err(file.invalid(format!(
                "SciPy's `{format}` format is not supported; save the matrix's `tocsr()`"
            )));
        }
        // A matrix of one axis is read as a column, as a dense vector is.
        let (axes, mut shape) = (array("shape")?, [1; 2]);
        if axes.count() > 2 {
            return Err(file.invalid(format!(
                "this sparse array has {} axes; reshape it to two axes, and save it again",
                axes.count()
            )));
        }
        let vector = axes.count() == 1;
        let given = &mut shape[..if vector { 1 } else { 2 }];
        integers(axes, given.len() as u64)?.values(0, &NoProgress)?.integers(given)?;
        check_shape(shape, file.path())?;

        let has = |name| archive.has(&format!("{prefix}{name}"));
        if has("fill_value")? {
            check_zero_fill(&array("fill_value")?)?;
        }
        let data = array("data")?;
        let nnz = data.count();
        let indices = |name| integers(array(name)?, nnz);
        let layout = match format {
            "coo" if vector => {
                let name = if has("coords")? { "coords" } else { "col" };
                NpzLayout::Coordinates(indices(name)?, None)
            }
            "coo" if has("coords")? => NpzLayout::Stacked(stacked(array("coords")?, nnz)?),
            "coo" => NpzLayout::Coordinates(indices("row")?, Some(indices("col")?)),
            _ => {
                let major = usize::from(format == "csc" || vector);
                let indptr = integers(array("indptr")?, shape[major] + 1)?;
                NpzLayout::Compressed { major, indptr, indices: indices("indices")? }
            }
        };
        Ok(Self::new(shape, layout, data))
    }

    /// Opens a matrix from a file of torch's, whose arrays are laid out as SciPy's are.
    pub fn of_tensor(SparseTensor { shape, indices, data }: SparseTensor) -> Result<Self> {
        check_shape(shape, data.name())?;
        let nnz = data.count();
        let layout = match indices {
            Indices::Coordinates(both) => NpzLayout::Stacked(stacked(both, nnz)?),
            Indices::Compressed { major, offsets, indices } => {
                let indptr = integers(offsets, shape[major] + 1)?;
                NpzLayout::Compressed { major, indptr, indices: integers(indices, nnz)? }
            }
        };
        Ok(Self::new(shape, layout, data))
    }

    fn new(shape: [u64; 2], layout: NpzLayout, data: Array) -> Self {
        let nnz = data.count();
        // NumPy sums booleans with a logical or.
        let repeats =
            if data.scalar.dtype == Dtype::Bool { Duplicates::Max } else { Duplicates::Sum };
        let weights = Weights::of(data.scalar.dtype);
        let meta = SourceMeta { weights, repeats, ..SourceMeta::matrix(shape, nnz) };
        Self { layout, data, meta }
    }

    fn indices(
        &self,
        array: &Array,
        axis: usize,
        done: u64,
        io: IoContext<'_>,
    ) -> Result<IndexReader> {
        let values = array.values(done, io.progress)?;
        let shape = self.meta.shape;
        Ok(IndexReader { values, shape, axis, done, stride: 1, wide: Vec::new() })
    }

    /// The positions along one `axis` in stacked coordinates.
    fn layer(
        &self,
        array: &Array,
        axis: usize,
        done: u64,
        io: IoContext<'_>,
    ) -> Result<IndexReader> {
        let SourceMeta { shape, nnz, .. } = self.meta;
        let (first, stride) =
            if array.fortran_order { (2 * done, 2) } else { (axis as u64 * nnz + done, 1) };
        let values = array.values(first, io.progress)?;
        Ok(IndexReader { values, shape, axis, done, stride, wide: Vec::new() })
    }
}

/// Fails if the matrix called `name` has an axis that is too long, or negative and so wrapped around.
fn check_shape(shape: [u64; 2], name: &Path) -> Result<()> {
    if shape[0].max(shape[1]) <= MAX_AXIS {
        return Ok(());
    }
    let [rows, columns] = shape.map(|axis| axis as i64);
    let problem = format!("the shape is {rows} x {columns}, and an axis holds 0 to {MAX_AXIS}");
    Err(Error::invalid(name, problem))
}

/// Checks that `array` holds exactly `len` integers.
fn integers(array: Array, len: u64) -> Result<Array> {
    let problem = match array.count() {
        _ if !array.scalar.is_integer() => "it does not hold integers".into(),
        count if count == len => return Ok(array),
        count => format!("it has {count} values where the matrix needs {len}"),
    };
    Err(array.invalid(format!("{problem}; write a matrix of two axes with scipy.sparse.save_npz")))
}

fn stacked(coords: Array, nnz: u64) -> Result<Array> {
    if coords.axes != [2, nnz] {
        return Err(coords.invalid(format!(
            "it is {} where the matrix needs 2 x {nnz}; write it with scipy.sparse.save_npz",
            coords.shape_text()
        )));
    }
    integers(coords, nnz.saturating_mul(2))
}

fn check_zero_fill(fill: &Array) -> Result<()> {
    let mut value = [0.0];
    fill.values(0, &NoProgress)?.reals(&mut value)?;
    match value {
        [0.0] => Ok(()),
        [other] => Err(fill.invalid(format!(
            "entries that are not listed are {other}, not 0; save the array with a fill value of 0"
        ))),
    }
}

fn broken(values: &ValueReader, problem: String) -> Error {
    values.array.invalid(format!("{problem}; the file is damaged, so copy or save it again"))
}

impl EntrySource for Npz {
    fn meta(&self) -> SourceMeta {
        self.meta
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let SourceMeta { shape, nnz, .. } = self.meta;
        let progress = io.progress;
        progress.begin("reading the matrix", nnz, Unit::Entries);
        let done = wanted.from.at;
        let data = wanted.weighted.then(|| self.data.values(done, progress)).transpose()?;
        let open = |array, axis| self.indices(array, axis, done, io);
        progress.advance(done)?;
        Ok(match &self.layout {
            NpzLayout::Compressed { major, indptr, indices } => {
                let indptr = indptr.values(0, progress)?;
                let indices = open(indices, 1 - major)?;
                let rows = CsrScan::new(
                    NpzArrays { indptr, indices, data },
                    [shape[*major], nnz],
                    done,
                    progress,
                );
                if *major == 0 { Box::new(rows) } else { Box::new(Mirrored(rows)) }
            }
            NpzLayout::Coordinates(rows, columns) => {
                let columns = columns.as_ref().map(|columns| open(columns, 1)).transpose()?;
                Box::new(CooScan::new(open(rows, 0)?, columns, data, nnz - done, progress))
            }
            NpzLayout::Stacked(coords) => {
                let layer = |axis| self.layer(coords, axis, done, io);
                Box::new(CooScan::new(layer(0)?, Some(layer(1)?), data, nnz - done, progress))
            }
        })
    }
}

/// A reader of indices along one axis, which checks them against the shape.
struct IndexReader {
    values: ValueReader,
    shape: [u64; 2],
    axis: usize,
    done: u64,
    /// The step between indices, which is 2 where rows and columns alternate and otherwise 1.
    stride: usize,
    wide: Vec<u64>,
}

impl IndexReader {
    fn next(&mut self, len: usize) -> Result<impl Iterator<Item = u32>> {
        self.wide.resize(len * self.stride, 0);
        self.values.integers(&mut self.wide)?;
        if self.stride > 1 {
            (0..len).for_each(|at| self.wide[at] = self.wide[at * self.stride + self.axis]);
            self.wide.truncate(len);
        }
        if let Some(at) = first_outside(&self.wide, self.shape[self.axis]) {
            let [rows, columns] = self.shape;
            let index = self.wide[at] as i64;
            return Err(broken(
                &self.values,
                format!(
                    "[{}] is {index}, outside the shape {rows} x {columns}",
                    self.done + at as u64
                ),
            ));
        }
        self.done += len as u64;
        Ok(self.wide.iter().map(|&index| index as u32))
    }
}

/// The arrays of a CSR matrix, or of the transpose of a CSC matrix.
struct NpzArrays {
    indptr: ValueReader,
    indices: IndexReader,
    data: Option<ValueReader>,
}

impl CsrArrays for NpzArrays {
    fn offsets(&mut self, into: &mut [u64]) -> Result<()> {
        self.indptr.integers(into)
    }

    fn entries(&mut self, columns: &mut [u32], weights: &mut [f64]) -> Result<()> {
        self.indices.next(columns.len())?.zip(columns).for_each(|(index, to)| *to = index);
        self.data.as_mut().map_or(Ok(()), |data| data.reals(weights))
    }

    fn broken(&self, problem: String) -> Error {
        broken(&self.indptr, problem)
    }
}

struct Mirrored<B>(B);

impl<B: EntryStream> EntryStream for Mirrored<B> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let mut batch = self.0.next()?;
        batch.iter_mut().flat_map(|batch| batch.iter_mut()).for_each(|e| *e = e.mirrored());
        Ok(batch)
    }

    fn position(&self) -> Position {
        self.0.position()
    }
}

/// A pass over the entries of a COO matrix.
struct CooScan<'a> {
    rows: IndexReader,
    columns: Option<IndexReader>,
    data: Option<ValueReader>,
    left: u64,
    progress: &'a dyn Progress,
    weights: Vec<f64>,
    batch: Vec<Entry>,
}

impl<'a> CooScan<'a> {
    fn new(
        rows: IndexReader,
        columns: Option<IndexReader>,
        data: Option<ValueReader>,
        left: u64,
        progress: &'a dyn Progress,
    ) -> Self {
        Self { rows, columns, data, left, progress, weights: vec![1.0; BATCH], batch: Vec::new() }
    }
}

impl EntryStream for CooScan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let len = self.left.min(BATCH as u64) as usize;
        if let Some(data) = &mut self.data {
            data.reals(&mut self.weights[..len])?;
        }
        self.batch.clear();
        let listed = self.rows.next(len)?.zip(&self.weights);
        self.batch.extend(listed.map(|(row, &weight)| Entry { row, column: 0, weight }));
        if let Some(columns) = &mut self.columns {
            columns.next(len)?.zip(&mut self.batch).for_each(|(column, to)| to.column = column);
        }
        self.left -= len as u64;
        self.progress.advance(len as u64)?;
        Ok((len > 0).then_some(&mut self.batch))
    }

    fn position(&self) -> Position {
        Position::at(self.rows.done)
    }
}
