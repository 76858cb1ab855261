//! A chain with its operands, which computes any rows of its results.

use std::sync::{Arc, Mutex};

use spmill_kernels::cpu::{Chain, ChainOutput, Link};
use spmill_matrix::{Block, BlockMut, lock};
use spmill_planner::schedule::ChainSize;
use spmill_storage::{Buffer, Result, dense::Dense};

use crate::{
    compute::fetch::fetch,
    data::row_values::Wanted,
    exec::{backend::cpu::Cpu, slot::Packer},
};

pub struct RowProgram<'a> {
    cpu: Arc<Cpu>,
    pub(super) links: Vec<Link>,
    /// The moving operands. One with no matrix stands for the rows that a product hands over.
    pub(super) moving: Vec<Option<Dense<'a>>>,
    pub(super) resident: Vec<Dense<'static>>,
    /// The links whose results are wanted.
    pub(super) results: Vec<usize>,
    pub(super) size: ChainSize,
    /// The thread that holds the kernel's scratch computes on all threads, while others read and
    /// write. The scratch is allocated when it is first needed.
    scratch: Mutex<Option<Buffer>>,
}

impl RowProgram<'_> {
    pub(super) fn new(cpu: Arc<Cpu>) -> Self {
        let (links, moving, resident, results, size, scratch) = Default::default();
        Self { cpu, links, moving, resident, results, size, scratch }
    }

    /// Returns the bytes of a slot that each row takes, for the operands and for the results' `drafts`.
    pub(super) fn row_bytes(&self, drafts: &[Dense<'_>]) -> u64 {
        let bytes = |matrix: &Dense<'_>| matrix.shape().columns() * matrix.dtype().size() as u64;
        self.moving.iter().flatten().map(bytes).chain(drafts.iter().map(bytes)).sum()
    }

    /// Computes some `rows` of each result, from `column` on, into its block among the `outputs`.
    /// Operands are read into the `slot`, but for the rows that are `handed_over`.
    pub(super) fn compute<'o>(
        &self,
        rows: &Wanted<'_>,
        handed_over: Option<Block<&[u8]>>,
        (column, outputs): (usize, impl IntoIterator<Item = BlockMut<'o>>),
        mut slot: Packer<'_>,
    ) -> Result<()> {
        let Cpu { isa, pool } = &*self.cpu;
        let read = |matrix: &Dense<'_>| {
            let shape = [rows.len(), matrix.shape().columns() as usize];
            let mut block = slot.block(matrix.dtype(), shape);
            match rows {
                Wanted::Range(rows) => fetch(*isa, matrix, [rows.start, 0], block.view_mut()),
                Wanted::Picked(rows) => matrix.read_picked(rows, 0, &mut block),
            }
            .map(|()| block)
        };
        let stored = self.moving.iter().flatten().map(read).collect::<Result<Vec<_>>>()?;
        let mut stored = stored.iter().map(Block::view);
        let moving = self.moving.iter().map(|matrix| match matrix {
            Some(_) => stored.next().expect("each has been read"),
            None => handed_over.expect("only a product runs a chain that reads its rows"),
        });
        let moving = Vec::from_iter(moving);

        let whole = |x: &Dense<'static>| x.view(0..x.shape().rows(), 0..x.shape().columns());
        let resident = self.resident.iter().map(whole).collect::<Result<Vec<_>>>()?;
        let resident = Vec::from_iter(resident.iter().map(Block::view));

        let outputs = self.results.iter().zip(outputs);
        let outputs = outputs.map(|(&link, to)| ChainOutput { link, column, to }).collect();
        let mut scratch = lock(&self.scratch);
        let scratch = match &mut *scratch {
            Some(scratch) => scratch,
            none => none.insert(Buffer::new(pool.threads() * self.size.thread_bytes() as usize)?),
        };
        let (links, block_rows) = (&self.links[..], self.size.block_rows() as usize);
        let chain =
            Chain { isa: *isa, pool, links, moving: &moving, resident: &resident, block_rows };
        chain.run(outputs, scratch);
        Ok(())
    }
}
