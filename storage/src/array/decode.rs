//! An array as a dense matrix: where it lies if it can be, and otherwise in scratch.

use std::sync::Arc;

use spmill_matrix::{Shape, Split};

use super::Array;
use crate::{
    File, IoContext, Result, Unit,
    checkpoint::CheckpointScope,
    dense::Dense,
    input::{Decoded, Decoder, Opened, Sketch},
};

/// Values that are decoded at a time.
const ROUND: u64 = 64 << 10;

/// A stored member of up to this size is copied, which checks its CRC. A larger one is used where
/// it lies and, like an `.npy` file, is taken on trust.
const CHECKED_BYTES: u64 = 64 << 20;

/// The most places at which a kept file grows at once. Each is listed in every checkpoint.
const KEPT_FRONTS: u64 = 64;

struct Encoded {
    array: Array,
    shape: Shape,
}

impl Array {
    /// If `thorough`, a member is always read through.
    pub fn into_dense(self, thorough: bool) -> Result<Opened> {
        let shape = Shape::new(&self.axes).map_err(|problem| self.invalid(problem))?;
        let start = match self.member {
            Some(member) if member.deflated || thorough || member.size <= CHECKED_BYTES => None,
            Some(member) => Some(member.start + self.start),
            None => Some(self.start),
        };
        let encoded = Encoded { array: self, shape };
        let Self { file, scalar, format, .. } = &encoded.array;
        Ok(match start.filter(|start| start.is_multiple_of(scalar.size as u64)) {
            Some(start) if scalar.is_native() && encoded.interleaved() == 1 => {
                Opened::Dense(encoded.lying_in(file.clone(), start), format)
            }
            _ => Opened::Encoded(Arc::new(encoded)),
        })
    }
}

impl Encoded {
    /// How many columns take turns, a value at a time: those of a batch in Fortran order.
    fn interleaved(&self) -> u64 {
        if self.array.fortran_order { self.shape.batch() } else { 1 }
    }

    fn lying_in(&self, file: File, start: u64) -> Dense<'static> {
        let Self { array, shape } = self;
        let panels = if array.fortran_order { shape.columns() } else { shape.batch() };
        let panels = Split::even(shape.columns(), panels);
        Dense::in_file(file, start, shape.clone(), array.scalar.dtype, panels)
    }

    /// Shows `visit` the values that are not `done` in rounds, each with the position of its first.
    fn each_round(
        &self,
        mut done: u64,
        io: IoContext<'_>,
        round: impl Fn(u64) -> u64,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (count, size) = (self.shape.count(), self.array.scalar.size as u64);
        let phase = format!("reading {}", self.array.name.display());
        io.progress.begin(&phase, count * size, Unit::Bytes);
        let mut values = self.array.values(done, io.progress)?;
        io.progress.advance(done * size)?;
        while done < count {
            let len = round(done).min(count - done);
            visit(done, values.native(len as usize)?)?;
            io.progress.advance(len * size)?;
            done += len;
        }
        Ok(())
    }

    /// Gives each column of a Fortran batch its values, which lie a batch apart.
    fn separate(&self, to: &File, io: IoContext<'_>) -> Result<()> {
        let (batch, rows) = (self.shape.batch(), self.shape.rows());
        let (width, size) = (self.shape.columns() / batch, self.array.scalar.dtype.size());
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

impl Decoder for Encoded {
    fn sketch(&self) -> Sketch {
        let Self { array, shape } = self;
        let (format, dtype, bytes) = (array.format, array.scalar.dtype, array.bytes());
        Sketch { format, shape: shape.clone(), dtype, nominal: dtype, exact: true, bytes }
    }

    fn decode(&self, io: IoContext<'_>) -> Result<Decoded> {
        let checkpoint =
            if self.interleaved() <= KEPT_FRONTS { io.checkpoint } else { &CheckpointScope::NONE };
        let (to, dtype) = (checkpoint.file(io)?, self.array.scalar.dtype);
        let size = dtype.size() as u64;
        let (done, write) = (to.reach(0) / size, |at, bytes: &[u8]| to.write_at(at * size, bytes));
        match self.interleaved() {
            _ if done == self.shape.count() => {}
            0 | 1 => self.each_round(done, io, |_| ROUND, write)?,
            _ => self.separate(&to, io)?,
        }
        Ok(Decoded { matrix: self.lying_in(to, 0), nominal: dtype })
    }

    fn check(&self, io: IoContext<'_>) -> Result<()> {
        self.each_round(0, io, |_| ROUND, |_, _| Ok(()))
    }
}
