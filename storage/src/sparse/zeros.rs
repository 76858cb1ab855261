//! A dense matrix without its zeros, and a sparse one with them.

use std::sync::{Arc, OnceLock};

use spmill_matrix::{Block, Codec, Dtype, Duplicates, Reading, Shape, Split};

use super::{Listed, Outline, Source, Wanted, Weights, import_source};
use crate::{
    Buffer, File, IoContext, Progress, Result, Store, Unit,
    array::to_reals,
    dense::Dense,
    entries::{BATCH, Batches, Entry, Place},
    input::{Decoded, Decoder, Sketch},
};

/// Writes the values of `matrix` that are not zero as a store in the empty file `to`.
pub fn sparsify(
    matrix: &Dense<'_>,
    to: File,
    codec: Codec,
    dtype: Option<Dtype>,
    io: IoContext<'_>,
) -> Result<Store> {
    let source = NonZeros::Ready(matrix.clone());
    import_source(&source, to.path(), &Reading::default(), to.clone(), codec, dtype, io)
}

/// The values that are not zero, of a matrix that is not a batch. A vector is a column.
pub(crate) enum NonZeros<'a> {
    Ready(Dense<'a>),
    /// Its sketch is exact.
    Encoded(Arc<dyn Decoder>, OnceLock<Dense<'static>>),
}

impl Source for NonZeros<'_> {
    fn outline(&self) -> Outline {
        let (shape, dtype) = match self {
            Self::Ready(matrix) => (matrix.shape().clone(), matrix.dtype()),
            Self::Encoded(decoder, _) => (decoder.sketch().shape, decoder.sketch().dtype),
        };
        Outline {
            edges: false,
            shape_known: true,
            shape: [shape.rows(), shape.columns()],
            nnz: shape.count(),
            weights: Weights::of(dtype),
            repeats: Duplicates::Keep,
            sorted: true,
        }
    }

    fn read<'a>(&'a self, wanted: Wanted, io: IoContext<'a>) -> Result<Box<dyn Batches + 'a>> {
        let matrix = match self {
            Self::Ready(matrix) => matrix,
            Self::Encoded(_, decoded) if let Some(matrix) = decoded.get() => matrix,
            Self::Encoded(decoder, decoded) => {
                decoder.decode(io).map(|made| decoded.get_or_init(|| made.matrix))?
            }
        };
        io.progress.begin("dropping the zeros", matrix.shape().count(), Unit::Entries);
        io.progress.advance(wanted.from.at)?;
        Ok(Box::new(Scan {
            matrix,
            weighted: wanted.weighted,
            progress: io.progress,
            done: wanted.from.at,
            bytes: Buffer::new(BATCH * matrix.dtype().size())?,
            values: vec![0.0; BATCH],
            batch: Vec::new(),
        }))
    }
}

struct Scan<'a> {
    matrix: &'a Dense<'a>,
    weighted: bool,
    progress: &'a dyn Progress,
    /// Values seen, in C order.
    done: u64,
    bytes: Buffer,
    values: Vec<f64>,
    batch: Vec<Entry>,
}

impl Batches for Scan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let (shape, dtype) = (self.matrix.shape(), self.matrix.dtype());
        if self.done == shape.count() {
            return Ok(None);
        }
        // Whole rows, or a part of one.
        let (row, column) = (self.done / shape.columns(), self.done % shape.columns());
        let width = (shape.columns() - column).min(BATCH as u64);
        let height = (BATCH as u64 / shape.columns()).clamp(1, shape.rows() - row);
        let mut block =
            Block::packed(&mut self.bytes[..], dtype, [height as usize, width as usize]);
        self.matrix.read([row, column], &mut block)?;
        let values = &mut self.values[..(height * width) as usize];
        to_reals(block.bytes(), dtype, values);

        self.batch.clear();
        for (row, values) in (row..).zip(values.chunks(width as usize)) {
            let kept = (column..).zip(values).filter(|(_, value)| **value != 0.0);
            self.batch.extend(kept.map(|(column, &value)| Entry {
                row: row as u32,
                column: column as u32,
                weight: if self.weighted { value } else { 1.0 },
            }));
        }
        self.done += height * width;
        self.progress.advance(height * width)?;
        Ok(Some(&mut self.batch))
    }

    fn place(&self) -> Place {
        Place::at(self.done)
    }
}

/// A sparse file that is read as dense. Parallel entries are summed.
pub(crate) struct Filled {
    pub listed: Listed,
    pub shape: Shape,
}

impl Decoder for Filled {
    fn sketch(&self) -> Sketch {
        let Listed { format, bytes, .. } = self.listed;
        let dtype = self.listed.estimate().weights.unwrap_or(Dtype::F32);
        Sketch { format, shape: self.shape.clone(), dtype, nominal: dtype, exact: true, bytes }
    }

    fn decode(&self, io: IoContext<'_>) -> Result<Decoded> {
        let Sketch { shape, dtype, .. } = self.sketch();
        let import = |to, io: IoContext<'_>| self.listed.import(None, to, Codec::Raw, None, io);
        let checkpoint = io.checkpoint.child("sparse");
        let store = Store::once(&checkpoint, checkpoint.file(io)?, io, import)?;
        io.progress.begin("writing out the zeros", store.stats().nnz, Unit::Entries);
        let (to, mut batches) = (io.scratch_file()?, store.scan(true, io.progress));
        let (mut first, mut window) = (0, vec![0.0; BATCH]);
        // Windows with no entries are never written, and stay holes in the file.
        let write = |first: u64, window: &[f64]| {
            let values = &window[..(shape.count() - first).min(BATCH as u64) as usize];
            let narrow: Vec<_> = values.iter().map(|&value| value as f32).collect();
            match dtype {
                Dtype::F32 => to.write_at(4 * first, bytemuck::cast_slice(&narrow)),
                _ => to.write_at(8 * first, bytemuck::cast_slice(values)),
            }
        };
        if let Some(last) = shape.count().checked_sub(1) {
            write(last, &window)?;
        }
        while let Some(batch) = batches.next()? {
            for &mut Entry { row, column, weight } in batch {
                let at = u64::from(row) * shape.columns() + u64::from(column);
                if at - first >= BATCH as u64 {
                    write(first, &window)?;
                    window.fill(0.0);
                    first = at;
                }
                window[(at - first) as usize] += weight;
            }
        }
        write(first, &window)?;
        let panels = Split::even(shape.columns(), 1);
        Ok(Decoded { matrix: Dense::scratch(to, shape, dtype, panels), nominal: dtype })
    }
}
