//! Brings an operand from a file or the host's memory into one of the back end's panels.

use std::ops::Range;

use spmill_kernels::Arithmetic;
use spmill_matrix::footprint::ALIGN;
use spmill_planner::schedule::Ring;

use super::{column_slice::ColumnSlice, hop::Hop};
use crate::{
    Result,
    data::row_values::RowValues,
    exec::{
        backend::{Call, PanelRows},
        slot::Packer,
    },
};

/// The most bytes in memory that one task places, so that a cancellation is soon seen.
const LONGEST_VIEW: u64 = 256 << 20;

pub struct PanelLoad<'a> {
    pub from: ColumnSlice<'a>,
    /// The scales that its rows still lack.
    pub scales: Option<&'a RowValues>,
    pub rows: u64,
    pub panel: usize,
}

impl<'a> PanelLoad<'a> {
    /// Cuts the rows into pieces that fit a slot of a `hop`, and a window if they are mapped.
    pub fn pieces(
        &self,
        hop: &Hop<'_>,
        ring: Ring,
    ) -> impl Iterator<Item = Range<u64>> + Send + use<> {
        let matrix = &self.from.matrix;
        let (size, views) = (matrix.dtype().size() as u64, hop.views(&self.from));
        let copied = if views { 0 } else { hop.processor.padded(self.from.width()) as u64 * size };
        let scale = self.scales.map_or(0, |_| hop.arithmetic.real().size() as u64);
        // Aligning the rows and the scales wastes a little of the slot, and the back end keeps its last bytes.
        let room = ring.slot_bytes - 4 * ALIGN as u64;
        let mut step = room.checked_div(copied + scale).unwrap_or(u64::MAX);
        if views {
            let window = if matrix.in_memory() { LONGEST_VIEW } else { ring.window_bytes };
            step = step.min(window / (matrix.panels().widest() * size)).max(1);
        }
        crate::ranges(0..self.rows, step)
    }

    pub fn load(&self, hop: &Hop<'a>, rows: &Range<u64>, mut slot: Packer<'_>) -> Result<Call<'a>> {
        Ok(Call::Place {
            arithmetic: Arithmetic { width: self.from.width(), ..hop.arithmetic },
            from: hop.fetch(&self.from, rows.clone(), &mut slot)?,
            scales: RowValues::load(self.scales, rows, &mut slot)?.0,
            to: PanelRows { panel: self.panel, rows: rows.start as usize..rows.end as usize },
        })
    }
}
