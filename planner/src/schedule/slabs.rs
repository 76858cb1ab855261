//! Sizes a sweep over the rows of sparse matrices, in which each thread computes whole pieces.
//!
//! Something else may be held beside the pieces, such as B in a sparse product. If it is too large,
//! it is held a block at a time, and each block has a sweep of its own.

use spmill_matrix::{Bytes, first_where};

use super::{BudgetError, Machine, READER, Ring, ring::PADDING};

/// The sizes of slot that are tried. The first is several blocks of a store, and the last is for
/// the tightest budgets.
const SLOTS: [u64; 3] = [2 << 20, 512 << 10, 128 << 10];

/// Pieces for each thread, so that all of them end together.
const PIECES: u64 = 6;

/// The nanoseconds of work that repay starting a thread, and that repay sending a piece round.
const LEAST_FOR_THREAD: u64 = 200_000;
const LEAST_FOR_PIECE: u64 = 50_000;

/// Rows and entries that can be cut into parts, and the memory that they take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    /// The rows.
    pub rows: u64,
    /// The bytes of each.
    pub row_bytes: u64,
    /// The entries.
    pub entries: u64,
    /// The bytes of each.
    pub entry_bytes: u64,
    /// The most entries that have to stay together.
    pub longest: u64,
}

/// The most that a part may have.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    /// Rows.
    pub rows: u64,
    /// Entries, of each matrix.
    pub entries: u64,
    /// The memory that those take.
    pub bytes: u64,
}

impl Extent {
    /// That of one of `parts`.
    pub fn part(&self, parts: u64) -> Quota {
        let rows = self.rows.div_ceil(parts).max(1);
        let entries = self.entries.div_ceil(parts).max(self.longest).max(1);
        let bytes = rows.saturating_mul(self.row_bytes).saturating_add(PADDING);
        Quota {
            rows,
            entries,
            bytes: bytes.saturating_add(entries.saturating_mul(self.entry_bytes)),
        }
    }

    fn least(&self) -> u64 {
        self.part(u64::MAX).bytes
    }

    /// The fewest parts that each fit in `room`, which holds the least.
    pub fn fewest(&self, room: u64) -> u64 {
        first_where(1..self.rows.max(self.entries).max(1), |parts| self.part(parts).bytes <= room)
    }

    /// Returns the fewest parts that each take at most a `slot` more than the least.
    pub(super) fn filling(&self, slot: u64) -> u64 {
        self.fewest(slot + self.least())
    }
}

/// What a sweep needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlabWork {
    /// What streams through the slots: the operands' rows, and their results.
    pub streamed: Extent,
    /// What is held meanwhile.
    pub held: Extent,
    /// The files that each thread reads.
    pub files: u64,
    /// The bytes of each thread's accumulator.
    pub scratch: u64,
    /// Its time on one core, roughly.
    pub nanoseconds: u64,
    /// Whether pieces add to the same sums, and so must take turns.
    pub serial: bool,
}

/// How it runs.
#[derive(Clone, Copy, Debug)]
pub struct SlabSchedule {
    /// The slots, and the threads. Those that read also compute.
    pub ring: Ring,
    /// The size of a piece.
    pub piece: Quota,
    /// That of a held block.
    pub block: Quota,
    /// The bytes of each thread's accumulator.
    pub scratch: u64,
    /// About how many pieces and blocks there are.
    pub counts: [u64; 2],
    /// Its resident memory.
    pub host_bytes: u64,
}

impl SlabWork {
    /// The schedule with the most threads and the largest slots, among those that hold everything
    /// or else leave most of the memory for blocks. Any number of row chunks fits, since each is
    /// cut into pieces.
    pub fn plan(
        &self,
        machine: &Machine,
        [rows, inner]: [Option<u64>; 2],
    ) -> Result<SlabSchedule, BudgetError> {
        let useful = if self.serial { 1 } else { self.nanoseconds / LEAST_FOR_THREAD };
        let teams = machine.team_sizes(useful);
        let options = teams.flat_map(|threads| SLOTS.map(|slot| self.option(threads, slot, rows)));
        let (spare, whole) = (machine.spare(), self.held.part(inner.unwrap_or(1)).bytes);
        let leaving = |bytes: u64| {
            options.clone().find(|option| option.host_bytes.saturating_add(bytes) <= spare)
        };
        let mut schedule = leaving(whole)
            .or_else(|| leaving(self.held.least().max(spare / 3 * 2)))
            .unwrap_or_else(|| self.option(1, SLOTS[2], rows));

        let least = schedule.host_bytes.saturating_add(self.held.least());
        if least > spare {
            return Err(BudgetError::Memory(Bytes(least.saturating_add(machine.overhead()))));
        }
        let fewest = self.held.fewest(spare - schedule.host_bytes);
        let blocks = match inner {
            Some(given) if given < fewest => {
                return Err(BudgetError::Counts { fitting: [schedule.counts[0], 1, fewest] });
            }
            Some(given) => given.min(self.held.rows).max(fewest),
            None => fewest,
        };
        (schedule.block, schedule.counts[1]) = (self.held.part(blocks), blocks);
        schedule.host_bytes += schedule.block.bytes + machine.overhead();
        Ok(schedule)
    }

    /// A schedule that holds nothing yet.
    fn option(&self, threads: u64, slot: u64, rows: Option<u64>) -> SlabSchedule {
        let Self { streamed, scratch, .. } = *self;
        let shared = if threads > 1 {
            (PIECES * threads).min(self.nanoseconds / LEAST_FOR_PIECE)
        } else {
            1
        };
        let given = rows.map(|given| given.min(streamed.rows).max(1));
        let pieces = streamed.filling(slot).max(shared).max(given.unwrap_or(1));
        let piece = streamed.part(pieces);
        let ring = Ring::for_sweep(threads, piece.bytes);
        // Cutting the pieces takes as much as a slot and a reader, and writing as much as two files.
        let files = (self.files * (threads + 1) + 2) * READER / 2;
        let host_bytes = [
            piece.bytes.saturating_mul(ring.slots as u64 + 1),
            scratch.saturating_mul(threads),
            files,
        ];
        let host_bytes = host_bytes.into_iter().fold(0, u64::saturating_add);
        SlabSchedule {
            ring,
            piece,
            block: piece,
            scratch,
            counts: [given.unwrap_or(pieces), 1],
            host_bytes,
        }
    }
}
