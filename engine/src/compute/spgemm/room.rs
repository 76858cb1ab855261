//! The parts of a slot in which a reader leaves some rows of a sparse result for the writer.

use bytemuck::cast_slice;
use spmill_kernels::cpu::sparse::Room;
use spmill_matrix::Real;

use super::RowBatch;
use crate::exec::slot::{Packer, Part, Slot};

/// Where a [`Room`] lies in its slot.
pub struct RoomParts {
    ends: Part,
    columns: Part,
    weights: Part,
}

impl RoomParts {
    /// Makes room for so many `rows`, with at most so many `entries` among them.
    pub fn take<'s, T: Real>(
        slot: &mut Packer<'s>,
        rows: usize,
        entries: usize,
    ) -> (Self, Room<'s, T>) {
        let (ends, columns, weights) = (slot.input(rows), slot.input(entries), slot.input(entries));
        let room = Room { ends: ends.1, columns: columns.1, weights: weights.1 };
        (Self { ends: ends.0, columns: columns.0, weights: weights.0 }, room)
    }

    /// Returns the rows that were left there, of which the first is row number `first`.
    pub fn rows<'s, T: Real>(&self, slot: &'s Slot, first: u64) -> RowBatch<'s> {
        let ends: &[u64] = cast_slice(slot.bytes(&self.ends));
        let len = ends[ends.len() - 1] as usize;
        let columns = &cast_slice(slot.bytes(&self.columns))[..len];
        let weights = &slot.bytes(&self.weights)[..len * size_of::<T>()];
        RowBatch { first, ends, columns, weights, dtype: T::DTYPE }
    }
}
