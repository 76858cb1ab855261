//! Dense matrices, in a file or in the caller's memory, read and written a rectangle at a time.
//!
//! Every layout is a row of *panels*: ranges of columns that are each stored row by row, one after
//! another. C order is one panel, Fortran order is a panel for each column, a batch is a panel for
//! each of its matrices, and scratch has whatever panels the planner chose.

mod decoder;
mod selection;
mod shared_output;
mod strided;
mod unstored;

use std::{ops::Range, sync::Arc};

pub use decoder::{Decoded, Decoder, Sketch};
pub use shared_output::Claim;
use shared_output::{Region, SharedOutput};
use spmill_matrix::{Block, BlockMut, Dtype, LINE, Shape, Split};
pub use strided::Strided;
pub use unstored::{RowSink, RowSource};

pub use crate::io::TRANSIT;
use crate::io::{Buffer, Congruent, File, Result, Window};

/// A dense matrix. Clones share its bytes.
#[derive(Clone, Debug)]
pub struct Dense<'a> {
    backing: Backing<'a>,
    shape: Shape,
    dtype: Dtype,
    panels: Split,
}

#[derive(Clone, Debug)]
enum Backing<'a> {
    File { file: File, start: u64 },
    Borrowed(&'a [u8]),
    SharedOutput(Arc<SharedOutput<'a>>),
    Strided(Arc<Strided<'a>>),
    Computed(Arc<dyn RowSource + 'a>),
    Consumed(Arc<dyn RowSink + 'a>),
}

/// The bytes of a rectangle of a [`Dense`].
#[derive(Debug)]
pub enum View<'a> {
    /// They are mapped from a file.
    Mapped(Window),
    /// They are borrowed from the caller's input.
    Borrowed(&'a [u8]),
    /// They are borrowed from an output in memory.
    Claimed(Claim<'a, false>),
    /// They were copied out of a strided array, or computed.
    Gathered(Buffer),
}

impl AsRef<[u8]> for View<'_> {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Mapped(window) => window,
            Self::Borrowed(bytes) => bytes,
            Self::Claimed(claim) => claim.as_ref(),
            Self::Gathered(buffer) => buffer,
        }
    }
}

/// The part of a rectangle that lies in one panel.
struct PanelPiece {
    /// Its byte range, counted from the matrix's first value.
    bytes: Range<u64>,
    /// Its columns, counted from the rectangle's first.
    columns: Range<usize>,
    stride: usize,
}

impl PanelPiece {
    /// Its byte range in a matrix that is in memory.
    fn span(&self) -> Range<usize> {
        self.bytes.start as usize..self.bytes.end as usize
    }

    /// Its columns in the whole matrix, if the rectangle starts at column `left`.
    fn columns_from(&self, left: u64) -> Range<u64> {
        left + self.columns.start as u64..left + self.columns.end as u64
    }

    /// The piece's region of an output in memory, if it leaves other columns of its rows to threads
    /// that may be writing them.
    fn among_others(&self, dtype: Dtype) -> Option<Region> {
        (self.columns.len() < self.stride).then(|| Region {
            span: self.span(),
            width: self.columns.len() * dtype.size(),
            stride: self.stride * dtype.size(),
        })
    }
}

impl<'a> Dense<'a> {
    /// A matrix whose values begin at byte `start` of a file. `start` is a multiple of the size of
    /// a value.
    pub fn in_file(file: File, start: u64, shape: Shape, dtype: Dtype, panels: Split) -> Self {
        Self { backing: Backing::File { file, start }, shape, dtype, panels }
    }

    /// A matrix without a header, which begins at the start of `file`.
    pub fn scratch(file: File, shape: Shape, dtype: Dtype, panels: Split) -> Self {
        Self::in_file(file, 0, shape, dtype, panels)
    }

    /// A matrix over the caller's values, in C order.
    pub fn borrowed(bytes: &'a [u8], shape: Shape, dtype: Dtype) -> Self {
        Self::in_c_order(Backing::Borrowed(bytes), shape, dtype)
    }

    /// A matrix over the caller's values, with any strides. They are copied out a rectangle at a
    /// time, as a file's are.
    pub fn strided(array: Strided<'a>, shape: Shape, dtype: Dtype) -> Self {
        Self::in_c_order(Backing::Strided(Arc::new(array)), shape, dtype)
    }

    /// A writable matrix over the caller's output buffer, in C order.
    pub fn lent(bytes: &'a mut [u8], shape: Shape, dtype: Dtype) -> Self {
        Self::in_c_order(Backing::SharedOutput(Arc::new(SharedOutput::new(bytes))), shape, dtype)
    }

    /// A writable matrix of zeros that owns its memory, in C order.
    pub fn held(shape: Shape, dtype: Dtype) -> Result<Self> {
        let buffer = Buffer::new(shape.count() as usize * dtype.size())?;
        Ok(Self::in_c_order(
            Backing::SharedOutput(Arc::new(SharedOutput::owning(buffer))),
            shape,
            dtype,
        ))
    }

    /// Views the same bytes with the axes reversed, so C order becomes Fortran order and the
    /// reverse. The matrix must be in one of those two orders, and must not be a batch.
    pub fn transposed(&self) -> Self {
        assert!(!self.is_computed(), "a computed matrix has no bytes to view");
        let shape = self.shape.reversed();
        let parts = if self.panels.parts() == 1 { shape.columns() } else { 1 };
        Self { panels: Split::even(shape.columns(), parts), shape, ..self.clone() }
    }

    /// Views the same values, counted in C order, under another shape. The matrix must be in C
    /// order, unless the new shape keeps its rows and columns.
    pub fn reshaped(&self, shape: Shape) -> Self {
        assert_eq!(shape.count(), self.shape.count(), "the values are the same");
        let grid = |shape: &Shape| [shape.batch(), shape.rows(), shape.columns()];
        match grid(&shape) == grid(&self.shape) {
            true => Self { shape, ..self.clone() },
            false => Self { panels: shape.panels(), shape, ..self.clone() },
        }
    }

    /// Views a range of the rows. The matrix must be in a file, in one panel.
    pub fn rows(&self, rows: Range<u64>) -> Self {
        let (Backing::File { file, start }, 1) = (&self.backing, self.panels.parts()) else {
            panic!("only the rows of a file in C order lie together")
        };
        let start = start + rows.start * self.shape.columns() * self.dtype.size() as u64;
        let shape = self.shape.with_rows(rows.end - rows.start).expect("it is smaller");
        Self::in_file(file.clone(), start, shape, self.dtype, self.panels)
    }

    fn in_c_order(backing: Backing<'a>, shape: Shape, dtype: Dtype) -> Self {
        Self { backing, panels: shape.panels(), shape, dtype }
    }

    /// The shape of the matrix.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The type of the values.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The split of the columns into panels.
    pub fn panels(&self) -> Split {
        self.panels
    }

    /// The largest power of two, up to a cache line, that divides the address of its first value.
    pub fn alignment(&self) -> usize {
        let start = match &self.backing {
            Backing::File { start, .. } => *start as usize,
            Backing::Borrowed(bytes) => bytes.as_ptr().addr(),
            Backing::SharedOutput(output) => output.address(),
            Backing::Strided(_) | Backing::Computed(_) | Backing::Consumed(_) => 0,
        };
        1 << (start | LINE).trailing_zeros()
    }

    /// The file that holds the matrix, if it is not in memory.
    pub fn file(&self) -> Option<&File> {
        if let Backing::File { file, .. } = &self.backing { Some(file) } else { None }
    }

    /// Where the value at `[row, column]` lies in its file, if it is in one.
    pub fn file_offset(&self, [row, column]: [u64; 2]) -> Option<u64> {
        let Backing::File { start, .. } = &self.backing else { return None };
        let piece = self.pieces(&(row..row + 1), &(column..column + 1)).next()?;
        Some(start + piece.bytes.start)
    }

    /// The part of `rows` that is still to be written in these columns. It starts at the first row
    /// that the file is not known to have.
    pub fn unwritten(&self, rows: Range<u64>, columns: &Range<u64>) -> Range<u64> {
        let (file, start) = match &self.backing {
            Backing::File { file, start } => (file, start),
            Backing::Consumed(sink) => return sink.unwritten(rows),
            _ => return rows,
        };
        let mut written = rows.end - rows.start;
        for piece in self.pieces(&rows, columns) {
            let size = self.dtype.size() as u64;
            let first = start + piece.bytes.start;
            let beside = (piece.stride - piece.columns.len()) as u64;
            written =
                written.min(((file.reach(first) - first) / size + beside) / piece.stride as u64);
            if written == 0 {
                break;
            }
        }
        rows.start + written..rows.end
    }

    /// Whether the matrix is in a checkpointed file that has all its values.
    pub fn is_written(&self) -> bool {
        self.unwritten(0..self.shape.rows(), &(0..self.shape.columns())).is_empty()
    }

    /// Marks all the values as unwritten, so that a checkpointed file accepts new ones.
    pub fn forget(&self) -> Result<()> {
        let Backing::File { file, start } = &self.backing else { return Ok(()) };
        file.forget(*start..start + self.shape.count() * self.dtype.size() as u64)
    }

    /// Whether the values are in memory, in a layout that kernels can use in place.
    pub fn in_memory(&self) -> bool {
        matches!(self.backing, Backing::Borrowed(_) | Backing::SharedOutput(_))
    }

    /// Whether these columns lie in one panel, as [`view`](Self::view) needs.
    pub fn is_viewable(&self, columns: &Range<u64>) -> bool {
        self.panels.locate(columns.start).0 == self.panels.locate(columns.end - 1).0
    }

    /// Views a rectangle within one panel, without copying it unless it is strided or computed.
    /// In a file, whole rows of the panel are mapped, and they count as resident.
    pub fn view(&self, rows: Range<u64>, columns: Range<u64>) -> Result<Block<View<'a>>> {
        assert!(self.is_viewable(&columns), "a view lies in one panel");
        let piece = self.first_piece(&rows, &columns);
        let view = match &self.backing {
            Backing::File { file, start } => {
                View::Mapped(file.window(start + piece.bytes.start..start + piece.bytes.end)?)
            }
            Backing::Borrowed(bytes) => View::Borrowed(&bytes[piece.span()]),
            Backing::SharedOutput(output) => View::Claimed(output.claim(piece.span())),
            Backing::Consumed(_) => unreachable!("its rows are gone once they are written"),
            Backing::Strided(_) | Backing::Computed(_) => {
                let shape = [len(&rows), piece.columns.len()];
                let mut copy = Buffer::new(shape[0] * shape[1] * self.dtype.size())?;
                self.read(
                    [rows.start, columns.start],
                    &mut Block::packed(&mut copy[..], self.dtype, shape),
                )?;
                return Ok(Block::packed(View::Gathered(copy), self.dtype, shape));
            }
        };
        Ok(Block::new(view, self.dtype, [len(&rows), piece.columns.len()], piece.stride))
    }

    /// Borrows a rectangle for writing in place, if the matrix is in writable memory and the
    /// rectangle is within one panel. As with a view, the columns beside it must be left alone
    /// meanwhile.
    pub fn claim(&self, rows: Range<u64>, columns: Range<u64>) -> Option<Block<Claim<'a, true>>> {
        let Backing::SharedOutput(output) = &self.backing else { return None };
        self.is_viewable(&columns).then(|| {
            let piece = self.first_piece(&rows, &columns);
            let claim = output.claim(piece.span());
            Block::new(claim, self.dtype, [len(&rows), piece.columns.len()], piece.stride)
        })
    }

    /// Copies out the rectangle whose corner is at `[row, column]`.
    pub fn read(&self, [row, column]: [u64; 2], into: &mut BlockMut<'_>) -> Result<()> {
        if let Backing::Computed(source) = &self.backing {
            return source.read([row, column], into);
        }
        let rows = row..row + into.rows() as u64;
        let columns = column..column + into.width() as u64;
        for piece in self.pieces(&rows, &columns) {
            let mut into = into.slice_mut(0..len(&rows), piece.columns.clone());
            if let Backing::Strided(array) = &self.backing {
                let size = self.dtype.size();
                let width = into.width();
                let stride = into.stride();
                let starts = (piece.bytes.start as usize / size..).step_by(piece.stride);
                let rows =
                    into.bytes_mut().chunks_mut(stride * size).map(|row| &mut row[..width * size]);
                array.gather(starts.zip(rows), size);
                continue;
            }
            if let Backing::SharedOutput(output) = &self.backing
                && let Some(region) = piece.among_others(self.dtype)
            {
                copy_out(&output.claim_rows(region), 0.., &mut into);
                continue;
            }
            let packed = len(&rows) == 1 || [into.stride(), piece.stride] == [into.width(); 2];
            if let (Backing::File { file, start }, true) = (&self.backing, packed) {
                file.read_at(start + piece.bytes.start, into.bytes_mut())?;
                continue;
            }
            let columns = piece.columns_from(column);
            let step = (TRANSIT / (piece.stride * self.dtype.size())).max(1);
            for first in rows.clone().step_by(step) {
                let rows = first..rows.end.min(first + step as u64);
                let mut into = into.take_rows(len(&rows));
                match len(&rows) {
                    1 if !self.in_memory() => self.read([first, columns.start], &mut into)?,
                    _ => into.copy_from(self.view(rows, columns.clone())?.view()),
                }
            }
        }
        Ok(())
    }

    /// Writes the rectangle whose corner is at `[row, column]`. In a file it must be one row, or
    /// span whole panels.
    pub fn write(&self, [row, column]: [u64; 2], from: Block<&[u8]>) -> Result<()> {
        if let Backing::Consumed(sink) = &self.backing {
            assert_eq!(from.width() as u64, self.shape.columns(), "rows are handed over whole");
            return sink.write(row, from);
        }
        let rows = row..row + from.rows() as u64;
        let columns = column..column + from.width() as u64;
        for piece in self.pieces(&rows, &columns) {
            let from = from.slice(0..from.rows(), piece.columns.clone());
            if let Backing::SharedOutput(output) = &self.backing
                && let Some(region) = piece.among_others(self.dtype)
            {
                let width = region.width;
                let mut place = output.claim_rows(region);
                let rows = from.bytes().chunks(from.stride() * self.dtype.size()).take(from.rows());
                for (at, row) in rows.enumerate() {
                    place.row_mut(at).copy_from_slice(&row[..width]);
                }
                continue;
            }
            let Backing::File { file, start } = &self.backing else {
                let columns = piece.columns_from(column);
                let mut place = self.claim(rows.clone(), columns).expect("inputs are not written");
                place.view_mut().copy_from(from);
                continue;
            };
            assert!(from.rows() == 1 || piece.stride == from.width(), "rows are written whole");
            let row_bytes = from.width() * self.dtype.size();
            let packed = from.stride() == from.width();
            let step = if packed { from.rows() } else { (TRANSIT / row_bytes).max(1) };
            for first in (0..from.rows()).step_by(step) {
                let part = from.slice(first..from.rows().min(first + step), 0..from.width());
                let at = start + piece.bytes.start + (first * row_bytes) as u64;
                if packed || part.rows() == 1 {
                    file.write_at(at, part.bytes())?;
                } else {
                    let mut transit = Congruent::new(at, part.rows() * row_bytes);
                    let shape = [part.rows(), part.width()];
                    Block::packed(&mut transit[..], self.dtype, shape).copy_from(part);
                    file.write_at(at, &transit)?;
                }
            }
        }
        Ok(())
    }

    fn pieces(&self, rows: &Range<u64>, columns: &Range<u64>) -> impl Iterator<Item = PanelPiece> {
        let panels = match rows.is_empty() || columns.is_empty() {
            true => 0..0,
            false => self.panels.locate(columns.start).0..self.panels.locate(columns.end - 1).0 + 1,
        };
        panels.map(move |panel| self.piece(panel, rows, columns))
    }

    /// The part of a rectangle that lies in the panel of its first column.
    fn first_piece(&self, rows: &Range<u64>, columns: &Range<u64>) -> PanelPiece {
        self.piece(self.panels.locate(columns.start).0, rows, columns)
    }

    fn piece(&self, panel: u64, rows: &Range<u64>, columns: &Range<u64>) -> PanelPiece {
        let panel = self.panels.part(panel);
        let from = columns.start.max(panel.start);
        let to = columns.end.min(panel.end);
        let stride = panel.end - panel.start;
        let size = self.dtype.size() as u64;
        let first = panel.start * self.shape.rows() + rows.start * stride + (from - panel.start);
        let count = (rows.end - rows.start).checked_sub(1).map_or(0, |n| n * stride + (to - from));
        // A matrix without rows has no bytes, so every panel starts at 0.
        let first = if rows.is_empty() { 0 } else { first };
        PanelPiece {
            bytes: first * size..(first + count) * size,
            columns: (from - columns.start) as usize..(to - columns.start) as usize,
            stride: stride as usize,
        }
    }
}

/// Fills each row of `into` from the next of the `wanted` rows of a claim.
fn copy_out(
    claim: &shared_output::ClaimedRows<'_, false>,
    wanted: impl Iterator<Item = usize>,
    into: &mut BlockMut<'_>,
) {
    let (size, count) = (into.dtype().size(), into.rows());
    let width = into.width() * size;
    let stride = into.stride() * size;
    for (row, wanted) in into.bytes_mut().chunks_mut(stride).take(count).zip(wanted) {
        row[..width].copy_from_slice(claim.row(wanted));
    }
}

fn len(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::Disk;

    #[test]
    fn any_rectangle_reads_back_under_any_panels() {
        let folder = tempfile::tempdir().unwrap();
        let [rows, columns] = [5, 7];
        let values: Vec<f32> = (0..rows * columns).map(|i| i as f32).collect();
        let whole =
            Block::packed(bytemuck::cast_slice::<_, u8>(&values), Dtype::F32, [rows, columns]);
        for panels in 1..=7 {
            let file = Disk::new(None).scratch(folder.path()).unwrap();
            let shape = Shape::new(&[5, 7]).unwrap();
            let dense = Dense::scratch(file, shape, Dtype::F32, Split::even(7, panels));
            dense.write([2, 0], whole.slice(2..5, 0..7)).unwrap();
            dense.write([0, 0], whole.slice(0..2, 0..7)).unwrap();
            for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |c| (row, c))) {
                let shape = [rows - row, (columns - column).min(4)];
                let mut got = vec![0f32; shape[0] * shape[1]];
                let mut into = Block::packed(bytemuck::cast_slice_mut(&mut got), Dtype::F32, shape);
                dense.read([row as u64, column as u64], &mut into).unwrap();
                let want = (row..rows).flat_map(|r| &values[r * columns + column..][..shape[1]]);
                assert!(got.iter().eq(want), "{panels} panels, from ({row}, {column})");
            }
        }
    }
}
