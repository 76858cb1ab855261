//! Dense matrices, in a file or in the caller's memory, read and written a rectangle at a time.
//!
//! Every layout is a row of *panels*: ranges of columns that are each stored row by row, one after
//! another. C order is one panel, Fortran order is a panel for each column, a batch is a panel for
//! each of its matrices, and scratch has whatever panels the planner chose.

mod lent;
mod picked;
mod strided;

use std::{ops::Range, sync::Arc};

pub use lent::Claim;
use lent::{Lent, Region};
use spmill_matrix::{Block, BlockMut, Dtype, LINE, Shape, Split};
pub use strided::Strided;

use crate::{Buffer, File, Result, Window};

/// The most that one call to [`Dense::read`] or [`Dense::write`] keeps resident.
pub const TRANSIT: usize = 1 << 20;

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
    Lent(Arc<Lent<'a>>),
    Strided(Arc<Strided<'a>>),
}

/// Bytes of a [`Dense`], where they lie.
#[derive(Debug)]
pub enum View<'a> {
    /// In a file.
    Mapped(Window),
    /// In the caller's input.
    Borrowed(&'a [u8]),
    /// In the caller's output.
    Claimed(Claim<'a, false>),
    /// Copied from where they are scattered.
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
struct Piece {
    /// Its bytes, from the start of the values.
    bytes: Range<u64>,
    /// Its columns, counted from the rectangle's first.
    columns: Range<usize>,
    stride: usize,
}

impl Piece {
    /// Its bytes in memory, if it leaves columns of its rows to others, which may be writing them.
    fn among_others(&self, dtype: Dtype) -> Option<Region> {
        (self.columns.len() < self.stride).then(|| Region {
            span: self.bytes.start as usize..self.bytes.end as usize,
            width: self.columns.len() * dtype.size(),
            stride: self.stride * dtype.size(),
        })
    }
}

impl<'a> Dense<'a> {
    /// The values from byte `start` of a file on, which is a multiple of their size.
    pub fn in_file(file: File, start: u64, shape: Shape, dtype: Dtype, panels: Split) -> Self {
        Self { backing: Backing::File { file, start }, shape, dtype, panels }
    }

    /// Begins a matrix with no header in an empty file, in `panels`.
    pub fn scratch(file: File, shape: Shape, dtype: Dtype, panels: Split) -> Self {
        Self { backing: Backing::File { file, start: 0 }, shape, dtype, panels }
    }

    /// The caller's values, in C order.
    pub fn borrowed(bytes: &'a [u8], shape: Shape, dtype: Dtype) -> Self {
        Self::in_c_order(Backing::Borrowed(bytes), shape, dtype)
    }

    /// The caller's values, in any order. Like a file's, they are brought a rectangle at a time.
    pub fn strided(array: Strided<'a>, shape: Shape, dtype: Dtype) -> Self {
        Self::in_c_order(Backing::Strided(Arc::new(array)), shape, dtype)
    }

    /// The caller's room for a result, in C order.
    pub fn lent(bytes: &'a mut [u8], shape: Shape, dtype: Dtype) -> Self {
        Self::in_c_order(Backing::Lent(Arc::new(Lent::new(bytes))), shape, dtype)
    }

    /// Zeros in memory of its own, in C order.
    pub fn held(shape: Shape, dtype: Dtype) -> Result<Self> {
        let buffer = Buffer::new(shape.count() as usize * dtype.size())?;
        Ok(Self::in_c_order(Backing::Lent(Arc::new(Lent::owning(buffer))), shape, dtype))
    }

    /// The same bytes with the axes reversed: C order becomes Fortran order, and back. It must be
    /// in one of the two, and not a batch.
    pub fn transposed(&self) -> Self {
        let shape = self.shape.reversed();
        let parts = if self.panels.parts() == 1 { shape.columns() } else { 1 };
        Self { panels: Split::even(shape.columns(), parts), shape, ..self.clone() }
    }

    /// The same values, counted in C order, under other axes. Only a matrix or a vector that keeps
    /// its rows and columns can be in any other order.
    pub fn reshaped(&self, shape: Shape) -> Self {
        assert_eq!(shape.count(), self.shape.count(), "the values are the same");
        let grid = |shape: &Shape| [shape.batch(), shape.rows(), shape.columns()];
        match grid(&shape) == grid(&self.shape) {
            true => Self { shape, ..self.clone() },
            false => Self { panels: shape.panels(), shape, ..self.clone() },
        }
    }

    /// Some of its rows. It must be one panel, in a file.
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

    /// Its axes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The type of its values.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// How its columns are stored.
    pub fn panels(&self) -> Split {
        self.panels
    }

    /// The largest power of two, up to a cache line, that divides the address of its first value.
    pub fn alignment(&self) -> usize {
        let start = match &self.backing {
            Backing::File { start, .. } => *start as usize,
            Backing::Borrowed(bytes) => bytes.as_ptr().addr(),
            Backing::Lent(lent) => lent.address(),
            Backing::Strided(_) => 0,
        };
        1 << (start | LINE).trailing_zeros()
    }

    /// The file that it lies in, if it does.
    pub fn file(&self) -> Option<&File> {
        if let Backing::File { file, .. } = &self.backing { Some(file) } else { None }
    }

    /// Those of `rows` that are still to be written in these columns: all from the first that its
    /// file is not known to have.
    pub fn unwritten(&self, rows: Range<u64>, columns: &Range<u64>) -> Range<u64> {
        let Backing::File { file, start } = &self.backing else { return rows };
        let mut written = rows.end - rows.start;
        for piece in self.pieces(&rows, columns) {
            let (size, first) = (self.dtype.size() as u64, start + piece.bytes.start);
            let beside = (piece.stride - piece.columns.len()) as u64;
            written =
                written.min(((file.reach(first) - first) / size + beside) / piece.stride as u64);
            if written == 0 {
                break;
            }
        }
        rows.start + written..rows.end
    }

    /// Whether its file is known to have all of it.
    pub fn is_written(&self) -> bool {
        self.unwritten(0..self.shape.rows(), &(0..self.shape.columns())).is_empty()
    }

    /// Lets all its values be written again, as others.
    pub fn forget(&self) -> Result<()> {
        let Backing::File { file, start } = &self.backing else { return Ok(()) };
        file.forget(*start..start + self.shape.count() * self.dtype.size() as u64)
    }

    /// Whether it is in memory, where it can be used.
    pub fn in_memory(&self) -> bool {
        matches!(self.backing, Backing::Borrowed(_) | Backing::Lent(_))
    }

    /// Whether these columns lie in one panel, as [`view`](Self::view) needs.
    pub fn is_viewable(&self, columns: &Range<u64>) -> bool {
        self.panels.locate(columns.start).0 == self.panels.locate(columns.end - 1).0
    }

    /// A rectangle within one panel, uncopied. A file's whole rows are mapped, and count as resident.
    pub fn view(&self, rows: Range<u64>, columns: Range<u64>) -> Result<Block<View<'a>>> {
        assert!(self.is_viewable(&columns), "a view lies in one panel");
        let piece = self.piece(self.panels.locate(columns.start).0, &rows, &columns);
        let span = piece.bytes.start as usize..piece.bytes.end as usize;
        let view = match &self.backing {
            Backing::File { file, start } => {
                View::Mapped(file.window(start + piece.bytes.start..start + piece.bytes.end)?)
            }
            Backing::Borrowed(bytes) => View::Borrowed(&bytes[span]),
            Backing::Lent(lent) => View::Claimed(lent.claim(span)),
            Backing::Strided(_) => {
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

    /// A rectangle to be written in place, if it is within one panel of the caller's memory. As with a
    /// view, the columns beside it must be left alone meanwhile.
    pub fn claim(&self, rows: Range<u64>, columns: Range<u64>) -> Option<Block<Claim<'a, true>>> {
        let Backing::Lent(lent) = &self.backing else { return None };
        self.is_viewable(&columns).then(|| {
            let piece = self.piece(self.panels.locate(columns.start).0, &rows, &columns);
            let claim = lent.claim(piece.bytes.start as usize..piece.bytes.end as usize);
            Block::new(claim, self.dtype, [len(&rows), piece.columns.len()], piece.stride)
        })
    }

    /// Copies out the rectangle whose corner is at `[row, column]`.
    pub fn read(&self, [row, column]: [u64; 2], into: &mut BlockMut<'_>) -> Result<()> {
        let (rows, columns) = (row..row + into.rows() as u64, column..column + into.width() as u64);
        for piece in self.pieces(&rows, &columns) {
            let mut into = into.slice_mut(0..len(&rows), piece.columns.clone());
            if let Backing::Strided(array) = &self.backing {
                let (size, width, stride) = (self.dtype.size(), into.width(), into.stride());
                let starts = (piece.bytes.start as usize / size..).step_by(piece.stride);
                let rows =
                    into.bytes_mut().chunks_mut(stride * size).map(|row| &mut row[..width * size]);
                array.gather(starts.zip(rows), size);
                continue;
            }
            if let Backing::Lent(lent) = &self.backing
                && let Some(region) = piece.among_others(self.dtype)
            {
                copy_out(&lent.claim_rows(region), 0.., &mut into);
                continue;
            }
            let packed = len(&rows) == 1 || [into.stride(), piece.stride] == [into.width(); 2];
            if let (Backing::File { file, start }, true) = (&self.backing, packed) {
                file.read_at(start + piece.bytes.start, into.bytes_mut())?;
                continue;
            }
            let columns = column + piece.columns.start as u64..column + piece.columns.end as u64;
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
        let (rows, columns) = (row..row + from.rows() as u64, column..column + from.width() as u64);
        let mut transit = Vec::new();
        for piece in self.pieces(&rows, &columns) {
            let from = from.slice(0..from.rows(), piece.columns.clone());
            if let Backing::Lent(lent) = &self.backing
                && let Some(region) = piece.among_others(self.dtype)
            {
                let (width, mut place) = (region.width, lent.claim_rows(region));
                let rows = from.bytes().chunks(from.stride() * self.dtype.size()).take(from.rows());
                (0..)
                    .zip(rows)
                    .for_each(|(at, row)| place.row_mut(at).copy_from_slice(&row[..width]));
                continue;
            }
            let Backing::File { file, start } = &self.backing else {
                let columns =
                    column + piece.columns.start as u64..column + piece.columns.end as u64;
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
                    transit.resize(part.rows() * row_bytes, 0);
                    let shape = [part.rows(), part.width()];
                    Block::packed(&mut transit[..], self.dtype, shape).copy_from(part);
                    file.write_at(at, &transit)?;
                }
            }
        }
        Ok(())
    }

    fn pieces(&self, rows: &Range<u64>, columns: &Range<u64>) -> impl Iterator<Item = Piece> {
        let panels = match rows.is_empty() || columns.is_empty() {
            true => 0..0,
            false => self.panels.locate(columns.start).0..self.panels.locate(columns.end - 1).0 + 1,
        };
        panels.map(move |panel| self.piece(panel, rows, columns))
    }

    fn piece(&self, panel: u64, rows: &Range<u64>, columns: &Range<u64>) -> Piece {
        let panel = self.panels.part(panel);
        let (from, to) = (columns.start.max(panel.start), columns.end.min(panel.end));
        let (stride, size) = (panel.end - panel.start, self.dtype.size() as u64);
        let first = panel.start * self.shape.rows() + rows.start * stride + (from - panel.start);
        let count = (rows.end - rows.start).checked_sub(1).map_or(0, |n| n * stride + (to - from));
        // A matrix of no rows has no place for its later columns either.
        let first = if rows.is_empty() { 0 } else { first };
        Piece {
            bytes: first * size..(first + count) * size,
            columns: (from - columns.start) as usize..(to - columns.start) as usize,
            stride: stride as usize,
        }
    }
}

/// Fills each row of `into` from the next of the `wanted` rows of a claim.
fn copy_out(
    claim: &lent::Rows<'_, false>,
    wanted: impl Iterator<Item = usize>,
    into: &mut BlockMut<'_>,
) {
    let (size, count) = (into.dtype().size(), into.rows());
    let (width, stride) = (into.width() * size, into.stride() * size);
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
    use crate::Disk;

    #[test]
    fn any_rectangle_reads_back_under_any_panels() {
        let (folder, [rows, columns]) = (tempfile::tempdir().unwrap(), [5, 7]);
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
