//! A dense X by a sparse A, as the transpose of Aᵀ Xᵀ.
//!
//! The rows of X are the columns of that product, and a sparse product needs room for a few whole
//! rows. So X is taken in blocks, each of which is turned, multiplied and turned back.

use super::{Forecast, Machine, Problem, Schedule, Summary, Work};
use crate::job::Chunks;

/// The spare memory for each row of a block.
const ROW_ROOM: u64 = 128;

/// Aᵀ Xᵀ, for all of X, with its operand and its result in scratch.
#[derive(Clone, Copy, Debug)]
pub struct Turned(pub Work);

/// How it runs.
#[derive(Clone, Debug)]
pub struct TurnedSchedule {
    /// The blocks. They are of one size, so the last may overlap the one before.
    pub blocks: u64,
    /// The product of one block.
    pub work: Work,
    /// How that runs.
    pub schedule: Schedule,
    /// The cost of it all.
    pub forecast: Forecast,
}

impl Problem for Turned {
    type Schedule = TurnedSchedule;

    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<TurnedSchedule> {
        let Self(all) = self;
        let least = all.width.div_ceil((machine.spare() / ROW_ROOM).max(1));
        // A block is some of the row chunks, so their count is a multiple of the blocks'.
        let blocks = match given.rows.map(|count| count.min(all.width)) {
            Some(count) => (least..=count).find(|blocks| count % blocks == 0)?,
            None => least,
        };
        let work = Work { width: all.width.div_ceil(blocks), ..*all };
        let columns = given.rows.map(|count| count / blocks);
        let schedule = work.fastest(machine, Chunks { rows: given.columns, columns, ..given })?;

        let one = schedule.forecast;
        let mut forecast = Forecast {
            seconds: one.seconds * blocks as f64,
            bytes_read: one.bytes_read.saturating_mul(blocks),
            bytes_written: one.bytes_written.saturating_mul(blocks),
            bytes_uploaded: one.bytes_uploaded.saturating_mul(blocks),
            bytes_downloaded: one.bytes_downloaded.saturating_mul(blocks),
            ..one
        };
        for (len, place) in [(all.graph.columns, all.x), (all.graph.rows, all.out)] {
            let bytes = len * all.width * place.dtype.size() as u64;
            forecast.add_transfer(machine, bytes, bytes, 0);
        }
        Some(TurnedSchedule { blocks, work, schedule, forecast })
    }

    fn summary(turned: &TurnedSchedule) -> Summary {
        let one @ Summary { chunks: [rows, columns, inner], .. } = Work::summary(&turned.schedule);
        Summary { chunks: [turned.blocks * columns, rows, inner], forecast: turned.forecast, ..one }
    }
}
