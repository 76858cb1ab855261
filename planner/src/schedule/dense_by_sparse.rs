//! A dense X by a sparse A, as the transpose of Aᵀ Xᵀ.
//!
//! The rows of X are the columns of that product, and a sparse product needs room for a few whole
//! rows. So X is taken in blocks, each of which is turned, multiplied and turned back.

use super::{Forecast, Machine, Problem, Schedule, SpmmProblem, Summary};
use crate::job::Chunks;

/// The spare memory for each row of a block.
const ROW_ROOM: u64 = 128;

/// Aᵀ Xᵀ, for all of X, with its operand and its result in scratch.
#[derive(Clone, Copy, Debug)]
pub struct DenseBySparse(pub SpmmProblem);

/// How it runs.
#[derive(Clone, Debug)]
pub struct DenseBySparseSchedule {
    /// The blocks. They are of one size, so the last may overlap the one before.
    pub blocks: u64,
    /// The product of one block.
    pub work: SpmmProblem,
    /// How that runs.
    pub schedule: Schedule,
    /// The cost of it all.
    pub forecast: Forecast,
}

impl DenseBySparse {
    /// The blocks, the product of one, and the counts that it is given.
    fn block(&self, machine: &Machine, given: Chunks) -> Option<(u64, SpmmProblem, Chunks)> {
        let Self(all) = self;
        let least = all.width.div_ceil((machine.spare() / ROW_ROOM).max(1));
        // A block is some of the row chunks, so their count is a multiple of the blocks'.
        let blocks = match given.rows.map(|count| count.min(all.width)) {
            Some(count) => (least..=count).find(|blocks| count % blocks == 0)?,
            None => least,
        };
        let work = SpmmProblem { width: all.width.div_ceil(blocks), ..*all };
        let columns = given.rows.map(|count| count / blocks);
        Some((blocks, work, Chunks { rows: given.columns, columns, ..given }))
    }

    fn whole(
        &self,
        machine: &Machine,
        blocks: u64,
        work: SpmmProblem,
        one: Schedule,
    ) -> DenseBySparseSchedule {
        let (Self(all), mut forecast) = (self, one.forecast.repeated(blocks));
        for (len, place) in [(all.graph.columns, all.x), (all.graph.rows, all.out)] {
            let bytes = len * all.width * place.dtype.size() as u64;
            forecast.add_transfer(machine, bytes, bytes, 0);
            forecast.scratch_bytes = forecast.scratch_bytes.saturating_add(bytes / blocks);
        }
        DenseBySparseSchedule { blocks, work, schedule: one, forecast }
    }
}

impl Problem for DenseBySparse {
    type Schedule = DenseBySparseSchedule;

    fn candidates(
        &self,
        machine: &Machine,
        given: Chunks,
    ) -> impl Iterator<Item = DenseBySparseSchedule> {
        self.block(machine, given).into_iter().flat_map(move |(blocks, work, given)| {
            let ones = work.candidates(machine, given);
            Vec::from_iter(ones.map(|one| self.whole(machine, blocks, work, one)))
        })
    }

    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<DenseBySparseSchedule> {
        let (blocks, work, given) = self.block(machine, given)?;
        Some(self.whole(machine, blocks, work, work.fastest(machine, given)?))
    }

    fn summary(turned: &DenseBySparseSchedule) -> Summary {
        let one @ Summary { chunks: [rows, columns, inner], .. } =
            SpmmProblem::summary(&turned.schedule);
        Summary { chunks: [turned.blocks * columns, rows, inner], forecast: turned.forecast, ..one }
    }
}
