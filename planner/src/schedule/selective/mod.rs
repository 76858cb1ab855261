//! Chooses how a selective product is cut.
//!
//! The right operand is held a panel of columns at a time, so that every sum is complete and can be
//! judged at once. Rows of the left operand, and of any patterns, sweep past each panel. What they
//! keep is joined to what the earlier panels kept, which waits in scratch.

mod gpu;

use std::iter::successors;

use spmill_matrix::{
    Dtype, LINE, Split,
    footprint::{self, DENSE_BLOCK},
};

use super::{
    DenseLocation, Extent, Forecast, Machine, Problem, Quota, READER, Resident, Ring, Summary,
    dense::CORE_TERMS,
    forecast::{Load, Phase},
    growing_counts, name, quickest,
    ring::PADDING,
};
use crate::job::Chunks;

/// The usual size of a slot, and the least that is tried.
const SLOT: u64 = 2 << 20;
const LEAST_SLOT: u64 = 128 << 10;

/// Pieces take about this many seconds, so that threads end together even if rows are uneven.
const PIECE_SECONDS: f64 = 2e-3;

/// The seconds of work that repay starting a thread.
const LEAST_FOR_THREAD: f64 = 200e-6;

/// Seconds for a core to add and judge a term of a sparse product, to visit an entry of an operand,
/// and to carry a kept entry from one panel to the next.
const TERM: f64 = 4e-9;
const ENTRY: f64 = 5e-9;
const CARRY: f64 = 30e-9;

/// Bytes a second at which a core reads a panel from memory.
const PANEL_RATE: f64 = 10e9;

/// What joining panels keeps resident: a reader of the earlier entries, and a second writer.
const JOINING: u64 = 5 << 20;

/// The parallel entries that a column of a sparse panel may have under any budget.
const PARALLEL: u64 = 32 << 10;

/// The bytes of a dense panel that are rearranged into strips at a time, unless one strip is larger.
pub const STRIPS_AT_ONCE: u64 = 256 << 10;

/// The operands of a selective product.
#[derive(Clone, Copy, Debug)]
pub enum SelectiveFactors {
    /// Two sparse matrices.
    Sparse {
        /// The left one.
        a: Extent,
        /// The right one, as it is held if it is whole.
        b: Extent,
        /// The likely number of terms in the full product.
        terms: u64,
        /// The sizes of their files.
        file_bytes: [u64; 2],
    },
    /// Two dense matrices.
    Dense {
        /// The shared dimension.
        depth: u64,
        /// The left one. It counts as in memory only if it lies there row by row.
        x: DenseLocation,
        /// The right one. It counts as in memory only if it lies there column by column.
        w: DenseLocation,
    },
}

/// What is to be computed.
#[derive(Clone, Debug)]
pub struct SelectiveWork {
    /// The product's rows.
    pub rows: u64,
    /// Its columns.
    pub width: u64,
    /// The type that is computed in.
    pub real: Dtype,
    /// The operands.
    pub factors: SelectiveFactors,
    /// The pattern outside which nothing is computed.
    pub mask: Option<Extent>,
    /// The patterns that are left out.
    pub excluded: Vec<Extent>,
    /// The most entries that a row keeps.
    pub top_k: Option<u64>,
    /// The likely number of entries that are kept.
    pub kept: u64,
}

/// How a selective product runs.
#[derive(Clone, Copy, Debug)]
pub struct SelectiveSchedule {
    /// The slots, and the threads. Those that read also compute.
    pub ring: Ring,
    /// The size of a piece.
    pub piece: Quota,
    /// About how many pieces there are.
    pub pieces: u64,
    /// The most entries that a piece may keep.
    pub piece_kept: u64,
    /// The panels. A sparse one ends early if it has more than `panel_entries`.
    pub panels: Split,
    /// The most entries in a sparse panel.
    pub panel_entries: u64,
    /// The memory that holds a panel.
    pub panel_bytes: u64,
    /// The bytes of each thread's scratch.
    pub scratch: u64,
    /// A GPU's own buffers.
    pub resident: Resident,
    /// The rows of a GPU's panel that one task places there.
    pub placed_rows: u64,
    /// What it will cost.
    pub forecast: Forecast,
}

impl Problem for SelectiveWork {
    type Schedule = SelectiveSchedule;

    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<SelectiveSchedule> {
        quickest(self.candidates(machine, given), |schedule| &schedule.forecast)
    }

    /// The given counts are minimums. Only the columns of the right operand are cut, so inner chunks
    /// count as panels too.
    fn candidates(
        &self,
        machine: &Machine,
        given: Chunks,
    ) -> impl Iterator<Item = SelectiveSchedule> {
        let most = self.width.max(1);
        let fewest = given.columns.max(given.inner).unwrap_or(1).min(most);
        let useful = (self.arithmetic_seconds() / LEAST_FOR_THREAD) as u64;
        growing_counts(fewest, most).flat_map(move |count| {
            let panels = Split::even(self.width, count);
            let teams = machine.team_sizes(useful).filter(|_| machine.gpu.is_none());
            let on_cpu =
                teams.filter_map(move |threads| self.fit(machine, given.rows, panels, threads));
            on_cpu.chain(self.fit_gpu(machine, given.rows, panels))
        })
    }

    fn summary(schedule: &SelectiveSchedule) -> Summary {
        Summary {
            name: name(schedule.panels, false),
            chunks: [schedule.pieces, schedule.panels.parts(), 1],
            sorts: false,
            forecast: schedule.forecast,
        }
    }
}

impl SelectiveWork {
    /// Returns the most entries that compete in one row of so many `columns`.
    pub fn candidates_in(&self, columns: u64) -> u64 {
        match (self.mask, self.factors) {
            (Some(mask), _) => mask.longest,
            (None, SelectiveFactors::Sparse { a, b, .. }) => {
                a.longest.saturating_mul(b.longest).min(columns)
            }
            (None, SelectiveFactors::Dense { .. }) => columns,
        }
    }

    /// Returns the most entries that one row keeps of so many `columns`, or 1 if it keeps none.
    pub fn kept_in(&self, columns: u64) -> u64 {
        self.candidates_in(columns).min(self.top_k.unwrap_or(u64::MAX)).max(1)
    }

    /// Returns the keys that the search of one row of so many `columns` holds.
    pub fn capacity_in(&self, columns: u64) -> u64 {
        footprint::ranking_capacity(self.kept_in(columns), self.candidates_in(columns).max(1))
    }

    /// Returns the memory in which whole rows are ranked after they have been computed.
    pub fn ranking_bytes(&self) -> u64 {
        let keys = self.top_k.map_or(0, |_| self.capacity_in(self.width));
        keys * footprint::ranking_key(Dtype::F64)
    }

    /// Returns the memory in which a full product is filtered as it goes by.
    pub fn filtering_bytes(&self) -> u64 {
        self.patterns().count() as u64 * READER * 2 / 3 + self.ranking_bytes()
    }

    fn patterns(&self) -> impl Iterator<Item = &Extent> {
        self.mask.iter().chain(&self.excluded)
    }

    fn entry_bytes(&self) -> u64 {
        4 + self.real.size() as u64
    }

    /// Returns whether every value is computed, in blocks of rows.
    fn is_gemm(&self) -> bool {
        matches!(self.factors, SelectiveFactors::Dense { .. }) && self.mask.is_none()
    }

    /// Describes what goes through the slots beside a panel of `width` columns. That includes the
    /// result, where its size follows from the rows or from a mask. A row of a dense left operand takes
    /// `x_row_bytes`.
    fn streamed(&self, width: u64, x_row_bytes: u64) -> Extent {
        let mut all = match self.factors {
            SelectiveFactors::Sparse { a, .. } => a,
            SelectiveFactors::Dense { .. } => {
                Extent { rows: self.rows, row_bytes: x_row_bytes, ..Extent::default() }
            }
        };
        for pattern in self.patterns() {
            all.row_bytes += pattern.row_bytes;
            all.entry_bytes += pattern.entry_bytes;
            all.entries = all.entries.max(pattern.entries);
            all.longest = all.longest.max(pattern.longest);
        }
        all.row_bytes += 8;
        if self.mask.is_some() {
            all.entry_bytes += self.entry_bytes();
        } else if self.is_gemm() {
            all.row_bytes += self.kept_in(width) * self.entry_bytes();
        }
        all
    }

    /// Returns the most entries in a panel, and the memory that holds it.
    fn panel(&self, panels: Split) -> (u64, u64) {
        let (size, width) = (self.real.size() as u64, panels.widest());
        match self.factors {
            SelectiveFactors::Sparse { b, .. } if panels.parts() == 1 => {
                (b.entries, b.part(1).bytes)
            }
            SelectiveFactors::Sparse { b, .. } => {
                // Panels are uneven, and each must hold at least its first column.
                let share = (b.entries / panels.parts()).saturating_mul(5) / 4;
                let copied = Extent {
                    entry_bytes: self.entry_bytes(),
                    longest: b.entries.min(b.rows + PARALLEL),
                    entries: share,
                    ..b
                };
                let Quota { entries, bytes, .. } = copied.part(1);
                (entries, bytes)
            }
            SelectiveFactors::Dense { depth, w, .. } if self.mask.is_some() => {
                let is_in_place = w.in_memory && w.dtype == self.real;
                let copied = if is_in_place { 0 } else { width.saturating_mul(depth * size) };
                (0, copied.saturating_add(PADDING))
            }
            SelectiveFactors::Dense { depth, .. } => {
                let strip = 2 * LINE as u64;
                let strips = (width * size).next_multiple_of(strip).saturating_mul(depth);
                (0, strips.saturating_add(STRIPS_AT_ONCE.max(depth * strip) + PADDING))
            }
        }
    }

    /// Returns the schedule with the largest slots that fit, for these panels and threads.
    fn fit(
        &self,
        machine: &Machine,
        row_chunks: Option<u64>,
        panels: Split,
        threads: u64,
    ) -> Option<SelectiveSchedule> {
        let (width, (panel_entries, panel_bytes)) = (panels.widest(), self.panel(panels));
        let x_row_bytes = match self.factors {
            SelectiveFactors::Dense { depth, x, .. } if !x.in_memory || x.dtype != self.real => {
                depth * self.real.size() as u64
            }
            _ => 0,
        };
        let (streamed, capacity) = (self.streamed(width, x_row_bytes), self.capacity_in(width));

        // Each thread reads each streamed file, and so does the cutting of pieces.
        let files = (1 + self.patterns().count() as u64) * (threads + 1) + 2;
        let joining = if panels.parts() > 1 { JOINING + self.ranking_bytes() } else { 0 };
        let fixed = panel_bytes.saturating_add(machine.overhead() + files * READER / 2 + joining);

        let least_rows = if self.is_gemm() { DENSE_BLOCK[0] as u64 } else { 1 };
        let timely = (self.arithmetic_seconds() / panels.parts() as f64 / PIECE_SECONDS) as u64;
        let shared = timely.max(if threads > 1 { 4 * threads } else { 1 });
        let wanted = shared.min(self.rows / least_rows).max(row_chunks.unwrap_or(1));

        let largest = SLOT.max(least_rows * streamed.row_bytes);
        let smaller = |&slot: &u64| (slot > LEAST_SLOT).then_some(slot / 4);
        successors(Some(largest), smaller).find_map(|slot| {
            let pieces = wanted.min(self.rows).max(streamed.filling(slot)).max(1);
            let mut piece = streamed.part(pieces);
            let full_rows = piece.rows.saturating_mul(self.kept_in(width));
            let (piece_kept, scratch) = match self.factors {
                SelectiveFactors::Dense { .. } => {
                    let rows = piece.rows.min(least_rows);
                    (full_rows, footprint::dense_selection(rows, capacity, self.real))
                }
                SelectiveFactors::Sparse { .. } if self.mask.is_some() => {
                    (full_rows, footprint::sparse_selection(width, capacity, self.real))
                }
                SelectiveFactors::Sparse { .. } => {
                    let kept = full_rows.min(slot / self.entry_bytes()).max(self.kept_in(width));
                    piece.bytes += kept * self.entry_bytes();
                    (kept, footprint::sparse_selection(width, capacity, self.real))
                }
            };
            let ring = Ring::for_sweep(threads, piece.bytes);
            let working =
                [piece.bytes.checked_mul(ring.slots as u64 + 1)?, scratch.checked_mul(threads)?];
            let host_bytes = working.into_iter().try_fold(fixed, u64::checked_add)?;
            (host_bytes <= machine.memory).then(|| {
                let mut schedule = SelectiveSchedule {
                    ring,
                    piece,
                    pieces,
                    piece_kept,
                    panels,
                    panel_entries,
                    panel_bytes,
                    scratch,
                    resident: Resident::default(),
                    placed_rows: 0,
                    forecast: Forecast { host_bytes, ..Forecast::default() },
                };
                schedule.forecast = self.forecast(machine, &schedule);
                schedule
            })
        })
    }

    /// Returns the time that one core takes for the product's arithmetic.
    fn arithmetic_seconds(&self) -> f64 {
        let sampled = self.mask.map(|mask| mask.entries as f64);
        match self.factors {
            SelectiveFactors::Sparse { a, terms, .. } => {
                // Each entry of A searches its row of B for the columns of its row of the mask.
                let searches = sampled.map(|all| a.entries as f64 * all / self.rows.max(1) as f64);
                let searching = searches.map_or(f64::INFINITY, |count| 4.0 * count * ENTRY);
                (terms as f64 * TERM).min(searching) + a.entries as f64 * ENTRY
            }
            SelectiveFactors::Dense { depth, .. } => {
                let bytes = (depth * self.real.size() as u64) as f64;
                let values = self.rows as f64 * self.width as f64;
                sampled.map_or(values * (bytes / 4.0 + 2.0) / CORE_TERMS, |entries| {
                    entries * (2.0 * ENTRY + bytes / PANEL_RATE)
                })
            }
        }
    }

    /// Returns the reading and writing of files that so many `panels` take, on any device. Adds their
    /// scratch to the forecast.
    fn traffic<'m>(&self, machine: &'m Machine, panels: u64, forecast: &mut Forecast) -> Load<'m> {
        let (mut load, passes) = (Load::on(machine), panels as f64);
        let mut read = |bytes: f64, times: f64| {
            load.read(times * bytes, bytes <= machine.page_cache as f64, machine.rates.cache_read)
        };
        match self.factors {
            SelectiveFactors::Sparse { file_bytes, .. } => {
                file_bytes.into_iter().for_each(|bytes| read(bytes as f64, passes));
            }
            SelectiveFactors::Dense { depth, x, w } => {
                let file_bytes = |place: DenseLocation, vectors: u64| match place.in_memory {
                    true => 0.0,
                    false => vectors as f64 * depth as f64 * place.dtype.size() as f64,
                };
                read(file_bytes(x, self.rows), passes);
                read(file_bytes(w, self.width), 1.0);
            }
        }
        for pattern in self.patterns() {
            read(4.0 * pattern.entries as f64 + 8.0 * pattern.rows as f64, passes);
        }
        // The best of a row are there from the first panel on. Other entries add up panel by panel.
        let result = self.kept as f64 * self.entry_bytes() as f64 + 8.0 * self.rows as f64;
        let carries = (passes - 1.0) * if self.top_k.is_some() { 1.0 } else { 0.5 };
        read(result, carries);
        load.write(result * carries, result <= machine.page_cache as f64);
        load.write(result, false);
        load.core_seconds = self.kept as f64 * carries * CARRY;
        forecast.scratch_bytes = (result * (passes - 1.0).min(2.0)) as u64;
        load
    }

    fn forecast(&self, machine: &Machine, schedule: &SelectiveSchedule) -> Forecast {
        let (mut forecast, panels) = (schedule.forecast, schedule.panels.parts());
        let mut load = self.traffic(machine, panels, &mut forecast);
        let visited = self.patterns().fold(self.rows, |all, pattern| all + pattern.entries) as f64;
        let mut seconds = self.arithmetic_seconds() + panels as f64 * visited * ENTRY;
        match self.factors {
            SelectiveFactors::Sparse { a, b, .. } => {
                seconds += (panels - 1) as f64 * (a.entries as f64 + b.entries as f64) * ENTRY;
            }
            SelectiveFactors::Dense { .. } if self.is_gemm() => {
                let blocks = self.rows.div_ceil(schedule.piece.rows.min(DENSE_BLOCK[0] as u64));
                seconds += blocks as f64 * panels as f64 * schedule.panel_bytes as f64 / PANEL_RATE;
            }
            SelectiveFactors::Dense { .. } => {}
        }
        // The load is spread over all the machine's threads, of which only the readers work.
        load.core_seconds += seconds * machine.threads as f64 / schedule.ring.readers as f64;
        load.tasks = schedule.pieces as f64 * panels as f64;
        load.add_to(&mut forecast, Phase::Work);
        forecast
    }
}
