//! A dense matrix as a source of entries, which are its values that are not zero.

use std::sync::{Arc, OnceLock};

use spmill_matrix::Block;

use super::array::to_reals;
use crate::{
    checkpoint::IoContext,
    dense::{Decoder, Dense},
    entries::{BATCH, Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta, Weights},
    io::{Buffer, Progress, Result, Unit},
};

/// The values of a dense matrix that are not zero. The matrix is not a batch, and a vector is a
/// column.
pub(crate) enum NonZeros<'a> {
    Ready(Dense<'a>),
    /// A matrix that is decoded on first use. The decoder knows its shape and type exactly.
    Encoded(Arc<dyn Decoder>, OnceLock<Dense<'static>>),
}

impl EntrySource for NonZeros<'_> {
    fn meta(&self) -> SourceMeta {
        let (shape, dtype) = match self {
            Self::Ready(matrix) => (matrix.shape().clone(), matrix.dtype()),
            Self::Encoded(decoder, _) => (decoder.sketch().shape, decoder.sketch().dtype),
        };
        SourceMeta {
            weights: Weights::of(dtype),
            sorted: true,
            ..SourceMeta::matrix([shape.rows(), shape.columns()], shape.count())
        }
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let matrix = match self {
            Self::Ready(matrix) => matrix,
            Self::Encoded(decoder, decoded) => match decoded.get() {
                Some(matrix) => matrix,
                None => decoder.decode(io).map(|made| decoded.get_or_init(|| made.matrix))?,
            },
        };
        io.progress.begin("dropping the zeros", matrix.shape().count(), Unit::Entries);
        io.progress.advance(wanted.from.at)?;
        Ok(Box::new(NonZeroScan {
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

struct NonZeroScan<'a> {
    matrix: &'a Dense<'a>,
    weighted: bool,
    progress: &'a dyn Progress,
    /// The number of values that have been read, in C order.
    done: u64,
    bytes: Buffer,
    values: Vec<f64>,
    batch: Vec<Entry>,
}

impl EntryStream for NonZeroScan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let (shape, dtype) = (self.matrix.shape(), self.matrix.dtype());
        if self.done == shape.count() {
            return Ok(None);
        }
        // A batch is some whole rows, or a part of one long row.
        let row = self.done / shape.columns();
        let column = self.done % shape.columns();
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

    fn position(&self) -> Position {
        Position::at(self.done)
    }
}
