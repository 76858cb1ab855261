//! A chain inside another algorithm's pass. To that algorithm it is a dense matrix: an operand whose
//! rows are computed as its readers ask for them, or a result whose rows its writers hand over.

use std::{ops::Range, sync::Arc};

use crossbeam::channel::{Receiver, Sender, bounded};
use spmill_matrix::{Block, BlockMut, Dtype, Shape};
use spmill_planner::schedule::ChainRoom;
use spmill_storage::{
    Buffer, Result,
    dense::{Dense, RowSink, RowSource},
};

use super::{
    pass::{compute_tile, unwritten, write_tile},
    program::RowProgram,
};
use crate::{data::row_values::Wanted, exec::slot::Slot};

impl<'a> RowProgram<'a> {
    /// Returns its one result, which has this shape and type, as an operand.
    pub fn into_operand(self, (shape, dtype): (Shape, Dtype), room: ChainRoom) -> Dense<'a> {
        Dense::computed(Arc::new(Guest::new(self, Vec::new(), room)), shape, dtype)
    }

    /// Returns the matrix to which a product writes its rows, for the program to fill its `drafts`.
    pub fn into_result(
        self,
        drafts: Vec<Dense<'a>>,
        (shape, dtype): (Shape, Dtype),
        room: ChainRoom,
    ) -> Dense<'a> {
        Dense::consumed(Arc::new(Guest::new(self, drafts, room)), shape, dtype)
    }
}

/// A program that other threads call, with the slots in which it works for them.
struct Guest<'a> {
    program: RowProgram<'a>,
    /// The drafts of its results, unless the caller takes its result.
    drafts: Vec<Dense<'a>>,
    batch_rows: u64,
    batch_bytes: usize,
    /// The slots that are free. Each is allocated when it is first taken.
    free: (Sender<Option<Slot>>, Receiver<Option<Slot>>),
}

/// A slot that goes back among the free ones, even after a panic.
struct Taken<'g> {
    slot: Option<Slot>,
    free: &'g Sender<Option<Slot>>,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.free.send(self.slot.take()).ok();
    }
}

impl<'a> Guest<'a> {
    fn new(program: RowProgram<'a>, drafts: Vec<Dense<'a>>, room: ChainRoom) -> Self {
        let row = program.row_bytes(&drafts);
        let batch_rows = (room.batch_bytes - program.size.padding()) / row.max(1);
        let free = bounded(ChainRoom::BATCHES);
        (0..ChainRoom::BATCHES).for_each(|_| drop(free.0.send(None)));
        Self { program, drafts, batch_rows, batch_bytes: room.batch_bytes as usize, free }
    }

    /// Has `work` do each batch of some `rows`, in a slot that it waits for.
    fn in_batches(
        &self,
        rows: Range<u64>,
        mut work: impl FnMut(Range<u64>, &mut Slot) -> Result<()>,
    ) -> Result<()> {
        let mut taken = Taken { slot: self.free.1.recv().ok().flatten(), free: &self.free.0 };
        let slot = match &mut taken.slot {
            Some(slot) => slot,
            none => none.insert(Slot::new(0, Buffer::new(self.batch_bytes)?)),
        };
        crate::ranges(rows, self.batch_rows).try_for_each(|batch| work(batch, slot))
    }

    /// Fills `into`, from `column` on. `wanted` says which of the result's rows some of its rows are.
    fn read_rows<'r>(
        &self,
        wanted: impl Fn(Range<u64>) -> Wanted<'r>,
        column: u64,
        into: &mut BlockMut<'_>,
    ) -> Result<()> {
        let mut rest = into.view_mut();
        self.in_batches(0..rest.rows() as u64, |batch, slot| {
            let rows = wanted(batch);
            let outputs = (column as usize, [rest.take_rows(rows.len())]);
            self.program.compute(&rows, None, outputs, slot.pack())
        })
    }
}

impl RowSource for Guest<'_> {
    fn read(&self, [row, column]: [u64; 2], into: &mut BlockMut<'_>) -> Result<()> {
        self.read_rows(|batch| Wanted::Range(row + batch.start..row + batch.end), column, into)
    }

    fn read_picked(&self, rows: &[u32], column: u64, into: &mut BlockMut<'_>) -> Result<()> {
        let picked = |batch: Range<u64>| &rows[batch.start as usize..batch.end as usize];
        self.read_rows(|batch| Wanted::Picked(picked(batch)), column, into)
    }
}

impl RowSink for Guest<'_> {
    fn write(&self, first: u64, rows: Block<&[u8]>) -> Result<()> {
        self.in_batches(self.unwritten(first..first + rows.rows() as u64), |batch, slot| {
            let own = (batch.start - first) as usize..(batch.end - first) as usize;
            let handed_over = Some(rows.slice(own, 0..rows.width()));
            compute_tile(&self.program, &self.drafts, &batch, handed_over, slot.pack())?;
            write_tile(&self.drafts, &batch, slot)
        })
    }

    fn unwritten(&self, rows: Range<u64>) -> Range<u64> {
        unwritten(&self.drafts, rows)
    }
}
