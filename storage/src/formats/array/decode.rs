//! Opens an array as a dense matrix, in place if its layout allows and otherwise by decoding it
//! into scratch.

use spmill_matrix::{Shape, Split};

use super::Array;
use crate::{
    checkpoint::{CheckpointScope, IoContext},
    dense::{Decoded, Decoder, Dense, Sketch},
    io::{File, Result, Unit},
};

/// The number of values that are decoded at a time.
const ROUND: u64 = 128 << 10;

/// An uncompressed member of up to this size is copied, which checks its CRC. A larger one is used
/// in place and, like an `.npy` file, is not verified.
const CHECKED_BYTES: u64 = 64 << 20;

/// The most offsets at which a checkpointed file may grow at once. Every checkpoint lists an extent
/// for each.
const MAX_CHECKPOINTED_COLUMNS: u64 = 64;

pub(crate) struct ArrayDecoder {
    array: Array,
    shape: Shape,
}

impl Array {
    /// Returns the decoder that copies the array into scratch as a dense matrix.
    pub fn into_decoder(self) -> Result<ArrayDecoder> {
        let shape = Shape::new(&self.axes).map_err(|problem| self.invalid(problem))?;
        Ok(ArrayDecoder { array: self, shape })
    }
}

impl ArrayDecoder {
    /// The array as a matrix that is used in place, if it needs no decoding. If `thorough`, an archive's
    /// member is always decoded, which checks its CRC.
    pub fn in_place(&self, thorough: bool) -> Option<Dense<'static>> {
        let Array { file, scalar, member, start, .. } = &self.array;
        let start = match member {
            Some(member) if member.deflated || thorough || member.size <= CHECKED_BYTES => {
                return None;
            }
            Some(member) => member.start + start,
            None => *start,
        };
        let is_aligned = start.is_multiple_of(scalar.size as u64);
        let is_usable = is_aligned
            && scalar.is_native()
            && self.interleaved() == 1
            && self.array.strides.is_none();
        is_usable.then(|| self.stored_in(file.clone(), start))
    }

    /// The number of columns whose values alternate in the file. Only a batch in Fortran order has
    /// more than one.
    fn interleaved(&self) -> u64 {
        if self.array.fortran_order { self.shape.batch() } else { 1 }
    }

    fn stored_in(&self, file: File, start: u64) -> Dense<'static> {
        let Self { array, shape } = self;
        let panels = if array.fortran_order { shape.columns() } else { shape.batch() };
        let panels = Split::even(shape.columns(), panels);
        Dense::in_file(file, start, shape.clone(), array.scalar.dtype, panels)
    }

    /// Reads the values after the first `done`, in rounds whose lengths `round` gives. Calls
    /// `visit` with each round's position and bytes.
    fn each_round(
        &self,
        mut done: u64,
        io: IoContext<'_>,
        round: impl Fn(u64) -> u64,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let count = self.shape.count();
        let size = self.array.scalar.size as u64;
        let phase = format!("reading {}", self.array.name.display());
        io.progress.begin(&phase, count * size, Unit::Bytes);
        let mut values = self.array.values(done, io.progress)?;
        values.read_ahead();
        io.progress.advance(done * size)?;
        while done < count {
            let len = round(done).min(count - done);
            visit(done, values.native(len as usize)?)?;
            io.progress.advance(len * size)?;
            done += len;
        }
        Ok(())
    }

    /// De-interleaves a batch in Fortran order, so that each column is contiguous in `to`.
    fn deinterleave(&self, to: &File, io: IoContext<'_>) -> Result<()> {
        let (batch, rows) = (self.shape.batch(), self.shape.rows());
        let width = self.shape.columns() / batch;
        let size = self.array.scalar.dtype.size();
        let leading = &self.shape.axes()[..self.shape.axes().len() - 2];
        // A round is whole rows of one column of every matrix, or else a part of one such row.
        let round = |done: u64| match ROUND / batch {
            0 => ROUND.min(batch - done % batch),
            most => most.min(rows - done / batch % rows) * batch,
        };
        let mut run = Vec::new();
        self.each_round(0, io, round, |first, bytes| {
            let (row, column) = (first / batch % rows, first / batch / rows);
            for index in 0..(batch as usize).min(bytes.len() / size) {
                let in_c_order = |(matrix, rest): (u64, u64), &axis: &u64| {
                    (matrix * axis + rest % axis, rest / axis)
                };
                let (matrix, _) =
                    leading.iter().fold((0, first % batch + index as u64), in_c_order);
                run.clear();
                run.extend(bytes.chunks(size).skip(index).step_by(batch as usize).flatten());
                to.write_at(((matrix * width + column) * rows + row) * size as u64, &run)?;
            }
            Ok(())
        })
    }
}

impl Decoder for ArrayDecoder {
    fn sketch(&self) -> Sketch {
        let Self { array, shape } = self;
        let format = array.format;
        let dtype = array.scalar.dtype;
        let bytes = array.bytes();
        Sketch::exactly(format, shape.clone(), dtype, bytes)
    }

    fn decode(&self, io: IoContext<'_>) -> Result<Decoded> {
        let checkpoint = if self.interleaved() <= MAX_CHECKPOINTED_COLUMNS {
            io.checkpoint
        } else {
            &CheckpointScope::NONE
        };
        let to = checkpoint.file(io)?;
        let dtype = self.array.scalar.dtype;
        let size = dtype.size() as u64;
        let (done, write) = (to.reach(0) / size, |at, bytes: &[u8]| to.write_at(at * size, bytes));
        match self.interleaved() {
            _ if done == self.shape.count() => {}
            0 | 1 => self.each_round(done, io, |_| ROUND, write)?,
            _ => self.deinterleave(&to, io)?,
        }
        Ok(Decoded { matrix: self.stored_in(to, 0), nominal: dtype })
    }

    fn is_serial(&self) -> bool {
        true
    }

    fn check(&self, io: IoContext<'_>) -> Result<()> {
        self.each_round(0, io, |_| ROUND, |_, _| Ok(()))
    }
}
