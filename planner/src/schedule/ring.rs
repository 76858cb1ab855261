//! The pipeline's slots and threads, and the memory that they take.

use spmill_matrix::footprint::ALIGN;

use super::{BudgetError, Machine};

/// What a thread that reads keeps resident: a store's window and blocks, and a dense window.
pub const READER: u64 = 3 << 20;

/// What a thread that writes keeps resident.
pub const WRITER: u64 = 1 << 20;

/// The threads that may copy for each direction of a GPU's link. At 4 to 7 GB/s each, they fill 50 GB/s.
const MOST_GPU_COPIERS: usize = 12;

/// Bytes that alignment can waste in a slot, which has at most this many parts.
pub(super) const PADDING: u64 = 24 * ALIGN as u64;

/// The slots and threads of the pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring {
    /// The tasks in flight.
    pub slots: usize,
    /// Bytes in each slot.
    pub slot_bytes: u64,
    /// Bytes of a file that each task may keep mapped, beside its slot.
    pub window_bytes: u64,
    /// Threads that fill slots.
    pub readers: usize,
    /// Threads that empty them.
    pub writers: usize,
}

impl Ring {
    /// Threads for the machine, and enough slots, as yet of no size, to keep every stage busy.
    /// Feeding a GPU's link is all copying, and takes most of the cores.
    pub(super) fn staffed(machine: &Machine) -> Self {
        let (wanted, most) = match machine.gpu {
            Some(_) => ([machine.threads * 3 / 4, machine.threads / 2], MOST_GPU_COPIERS),
            None => ([machine.threads / 4; 2], 8),
        };
        let affordable = (machine.spare() / (6 * (READER + WRITER))).max(1) as usize;
        // A second reader keeps the disk busy while the first computes checksums. Writes to one file
        // take turns anyway.
        let [readers, writers] = [(wanted[0], 2), (wanted[1], 1)]
            .map(|(wanted, least)| wanted.clamp(least, most).min(affordable));
        let slots = readers + writers + machine.gpu.map_or(2, |gpu| gpu.streams + 1);
        Self { slots, slot_bytes: 0, window_bytes: 0, readers, writers }
    }

    /// Returns this ring, and then the least that still overlaps two tasks. Fewer slots overlap less,
    /// but a schedule that runs is better than none.
    pub(super) fn or_lean(self) -> [Self; 2] {
        [self, Self { slots: 2, readers: 1, writers: 1, ..self }]
    }

    /// Returns the ring of a sweep, whose `threads` each read and compute whole pieces.
    pub(super) fn for_sweep(threads: u64, slot_bytes: u64) -> Self {
        let readers = threads as usize;
        let slots = if readers > 1 { readers + 2 } else { 1 };
        Self { slots, slot_bytes, window_bytes: 0, readers, writers: 1 }
    }

    /// For a pass that only moves rows of `row_bytes`, with the budget to itself.
    pub fn for_copy(
        machine: &Machine,
        row_bytes: u64,
        total_bytes: u64,
    ) -> Result<Self, BudgetError> {
        let ring = Self::staffed(&Machine { gpu: None, ..*machine });
        let least = row_bytes + PADDING;
        let lean = Self { slots: 1, slot_bytes: least, readers: 1, writers: 1, ..ring };
        machine.require(lean.footprint())?;
        let room = machine.spare().saturating_sub(ring.footprint()) / ring.slots as u64;
        let slot_bytes = room.min(8 << 20).min(total_bytes + PADDING).max(least);
        Ok(if room >= least { Self { slot_bytes, ..ring } } else { lean })
    }

    /// The resident memory of its threads and slots. The thread that lists tasks reads too.
    pub fn footprint(&self) -> u64 {
        let threads = (self.readers as u64 * 2 + 1) * READER / 2 + self.writers as u64 * WRITER;
        threads
            .saturating_add((self.slot_bytes + self.window_bytes).saturating_mul(self.slots as u64))
    }
}
