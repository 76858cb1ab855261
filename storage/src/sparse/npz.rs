//! SciPy's sparse `.npz`, as CSR, CSC or COO. Its arrays are streamed side by side.

use spmill_matrix::{Dtype, Duplicates, MAX_AXIS};

use super::{
    Outline, Source, Weights,
    archive::{Archive, Array, Vector},
};
use crate::{
    Error, File, Progress, Result, Site, Unit,
    entries::{BATCH, Batches, Compressed, Entry, Expanded},
};

pub(super) struct Npz {
    archive: Archive,
    layout: Layout,
    outline: Outline,
}

#[derive(Clone, Copy)]
enum Layout {
    Csr,
    Csc,
    Coo,
}

impl Npz {
    pub fn open(file: &File) -> Result<Self> {
        let archive = Archive::open(file)?;
        let layout = match &*member(&archive, "format")?.word()? {
            "csr" => Layout::Csr,
            "csc" => Layout::Csc,
            "coo" => Layout::Coo,
            other => {
                return Err(file.invalid(format!(
                    "SciPy's `{other}` format is not supported; save the matrix's `tocsr()`"
                )));
            }
        };

        let mut shape = [0; 2];
        integers(&archive, "shape", 2)?.integers(&mut shape)?;
        if shape[0].max(shape[1]) > MAX_AXIS {
            let [rows, columns] = shape.map(|axis| axis as i64);
            return Err(file.invalid(format!(
                "the shape is {rows} x {columns}, and an axis holds 0 to {MAX_AXIS}"
            )));
        }

        let Vector { scalar, len: nnz, .. } = member(&archive, "data")?.vector()?;
        let weights = match (scalar.kind, scalar.size) {
            (b'f', 8) => Weights::Typed(Dtype::F64),
            (b'f', _) | (b'b', _) => Weights::Typed(Dtype::F32),
            (_, size) => {
                Weights::Narrowest { likely: if size < 4 { Dtype::F32 } else { Dtype::F64 } }
            }
        };
        // To NumPy, true plus true is true.
        let repeats = if scalar.kind == b'b' { Duplicates::Max } else { Duplicates::Sum };
        let outline = Outline { edges: false, shape, nnz, weights, repeats, sorted: false };
        Ok(Self { archive, layout, outline })
    }

    fn indices(&self, name: &'static str, axis: usize) -> Result<Indices<'_>> {
        let vector = integers(&self.archive, name, self.outline.nnz)?;
        Ok(Indices {
            npz: self,
            vector,
            bound: self.outline.shape[axis],
            done: 0,
            wide: Vec::new(),
        })
    }

    fn broken(&self, problem: String) -> Error {
        self.archive
            .file()
            .invalid(format!("{problem}; the file is damaged, so copy or save it again"))
    }
}

fn member<'a>(archive: &'a Archive, name: &'static str) -> Result<Array<'a>> {
    match archive.array(name)? {
        Some(array) => Ok(array),
        None => Err(archive.file().invalid(format!(
            "this zip archive is not a SciPy sparse matrix: it has no `{name}`, but holds {}; \
             write the matrix with scipy.sparse.save_npz, or its edges as plain text",
            archive.names()?
        ))),
    }
}

/// The member that must hold `len` integers.
fn integers<'a>(archive: &'a Archive, name: &'static str, len: u64) -> Result<Vector<'a>> {
    let vector = member(archive, name)?.vector()?;
    let problem = match vector.scalar.kind {
        b'i' | b'u' if vector.len == len => return Ok(vector),
        b'i' | b'u' => format!("`{name}` has {} values where the matrix needs {len}", vector.len),
        _ => format!("`{name}` does not hold integers"),
    };
    Err(archive
        .file()
        .invalid(format!("{problem}; write a matrix of two axes with scipy.sparse.save_npz")))
}

impl Source for Npz {
    fn outline(&self) -> Outline {
        self.outline
    }

    fn read<'a>(&'a self, weighted: bool, site: Site<'a>) -> Result<Box<dyn Batches + 'a>> {
        let (Outline { shape, nnz, .. }, progress) = (self.outline, site.progress);
        progress.begin("reading the matrix", nnz, Unit::Entries);
        let data = weighted.then(|| member(&self.archive, "data")?.vector()).transpose()?;
        let major = match self.layout {
            Layout::Csr => 0,
            Layout::Csc => 1,
            Layout::Coo => {
                let axes = [self.indices("row", 0)?, self.indices("col", 1)?];
                let (weights, batch) = (vec![1.0; BATCH], Vec::new());
                return Ok(Box::new(Coordinates {
                    axes,
                    data,
                    left: nnz,
                    progress,
                    weights,
                    batch,
                }));
            }
        };
        let indptr = integers(&self.archive, "indptr", shape[major] + 1)?;
        let arrays = Arrays { indptr, indices: self.indices("indices", 1 - major)?, data };
        let rows = Expanded::new(arrays, shape[major], nnz, progress);
        Ok(if major == 0 { Box::new(rows) } else { Box::new(Mirrored(rows)) })
    }
}

/// Positions along an axis of `bound` places.
struct Indices<'a> {
    npz: &'a Npz,
    vector: Vector<'a>,
    bound: u64,
    done: u64,
    wide: Vec<u64>,
}

impl Indices<'_> {
    fn next(&mut self, len: usize) -> Result<impl Iterator<Item = u32>> {
        self.wide.resize(len, 0);
        self.vector.integers(&mut self.wide)?;
        if let Some(at) = self.wide.iter().position(|&index| index >= self.bound) {
            let [rows, columns] = self.npz.outline.shape;
            return Err(self.npz.broken(format!(
                "`{}[{}]` is {}, outside the shape {rows} x {columns}",
                self.vector.name(),
                self.done + at as u64,
                self.wide[at] as i64
            )));
        }
        self.done += len as u64;
        Ok(self.wide.iter().map(|&index| index as u32))
    }
}

/// CSR, or the transpose of CSC.
struct Arrays<'a> {
    indptr: Vector<'a>,
    indices: Indices<'a>,
    data: Option<Vector<'a>>,
}

impl Compressed for Arrays<'_> {
    fn offsets(&mut self, into: &mut [u64]) -> Result<()> {
        self.indptr.integers(into)
    }

    fn entries(&mut self, columns: &mut [u32], weights: &mut [f64]) -> Result<()> {
        self.indices.next(columns.len())?.zip(columns).for_each(|(index, to)| *to = index);
        self.data.as_mut().map_or(Ok(()), |data| data.reals(weights))
    }

    fn broken(&self, problem: String) -> Error {
        self.indices.npz.broken(format!("in `indptr`, {problem}"))
    }
}

struct Mirrored<B>(B);

impl<B: Batches> Batches for Mirrored<B> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let mut batch = self.0.next()?;
        batch.iter_mut().flat_map(|batch| batch.iter_mut()).for_each(|e| *e = e.mirrored());
        Ok(batch)
    }
}

/// COO.
struct Coordinates<'a> {
    axes: [Indices<'a>; 2],
    data: Option<Vector<'a>>,
    left: u64,
    progress: &'a dyn Progress,
    weights: Vec<f64>,
    batch: Vec<Entry>,
}

impl Batches for Coordinates<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let len = self.left.min(BATCH as u64) as usize;
        if let Some(data) = &mut self.data {
            data.reals(&mut self.weights[..len])?;
        }
        let [rows, columns] = &mut self.axes;
        let listed = rows.next(len)?.zip(columns.next(len)?).zip(&self.weights);
        self.batch.clear();
        self.batch.extend(listed.map(|((row, column), &weight)| Entry { row, column, weight }));
        self.left -= len as u64;
        self.progress.advance(len as u64)?;
        Ok((len > 0).then_some(&mut self.batch))
    }
}
