//! A selective dense product on one GPU.
//!
//! For top-k, each stream multiplies a piece into scores of its own on the device, and ranks them
//! there. For a mask, each of its entries is one dot product.

use spmill_matrix::{Split, footprint::Processor};

use super::{JOINING, SelectiveFactors, SelectiveSchedule, SelectiveWork};
use crate::schedule::{
    Forecast, Machine, READER, Resident, Ring, dense::GPU_TERMS, forecast::Phase, ring::PADDING,
};

/// The usual size of a slot, and that of one stream's scores.
const SLOT: u64 = 16 << 20;
const SCORES: u64 = 512 << 20;

/// The rows of one of the GEMM's blocks.
const BLOCK_ROWS: u64 = 128;

/// Bytes a second at which a GPU gathers from its own memory.
const GATHER_RATE: f64 = 300e9;

/// Seconds for a GPU to settle one rank of one row, with other rows beside it.
const TOURNAMENT: f64 = 5e-9;

/// Seconds for a core to list an entry for the GPU, and to take one back.
const HAND_OVER: f64 = 15e-9;

impl SelectiveWork {
    /// Returns whether a GPU has kernels for it, and there is anything to compute.
    pub fn suits_gpu(&self) -> bool {
        let has_terms = matches!(self.factors, SelectiveFactors::Dense { depth: 1.., .. });
        let keeps_few = self.mask.is_some() || self.top_k.is_some();
        has_terms && keeps_few && self.rows > 0 && self.width > 0
    }

    /// Returns the schedule with the largest pieces that fit, for these panels.
    pub(super) fn fit_gpu(
        &self,
        machine: &Machine,
        row_chunks: Option<u64>,
        panels: Split,
    ) -> Option<SelectiveSchedule> {
        // The pieces are written in order, which takes one pipeline.
        let gpu = machine.gpu.filter(|gpu| gpu.cards == 1)?;
        let SelectiveFactors::Dense { depth, .. } = self.factors else { return None };
        let (width, size) = (panels.widest(), self.real.size() as u64);
        let padded = |len: u64| Processor::Gpu.padded(len as usize) as u64 * size;
        let (panel_rows, panel_row_bytes, scores_row) = match self.mask {
            Some(_) => (width, padded(depth), 0),
            None => (depth, padded(width), width * size),
        };
        let panel_bytes = panel_rows.checked_mul(panel_row_bytes)?;

        let mut streamed = self.streamed(width, padded(depth));
        streamed.entry_bytes += self.mask.map_or(0, |_| 4);
        let tallest = (SCORES / scores_row.max(1)).max(BLOCK_ROWS);
        let filling = streamed.filling(SLOT);
        let fewest = filling.max(self.rows.div_ceil(tallest)).max(row_chunks.unwrap_or(1));
        let most = self.rows.max(filling);
        let more = |&pieces: &u64| (pieces < most).then(|| most.min(2 * pieces));

        let rings = Ring { writers: 1, ..Ring::staffed(machine) }.or_lean();
        let counts = std::iter::successors(Some(fewest.min(most)), more);
        counts.flat_map(|pieces| rings.map(|ring| (pieces, ring))).find_map(|(pieces, ring)| {
            let piece = streamed.part(pieces);
            let placing = panel_bytes.min(piece.bytes).max(panel_row_bytes) + PADDING;
            let ring = Ring { slot_bytes: piece.bytes.max(placing), ..ring };
            let partial_bytes = piece.rows.checked_mul(scores_row)?;
            let twins = ring.slot_bytes.checked_mul(ring.slots as u64)?;
            let scores = partial_bytes.checked_mul(gpu.streams as u64)?;
            let device_bytes =
                [twins, scores, PADDING].into_iter().try_fold(panel_bytes, u64::checked_add)?;

            let readers = ring.readers as u64;
            let patterns = self.patterns().count() as u64 * (readers + 1) * READER / 2;
            let writing = READER + JOINING + 2 * self.ranking_bytes();
            let host_bytes =
                machine.overhead() + ring.footprint() + readers * piece.bytes + patterns + writing;
            (host_bytes <= machine.memory && device_bytes <= gpu.memory).then(|| {
                let mut schedule = SelectiveSchedule {
                    ring,
                    piece,
                    pieces,
                    piece_kept: piece.rows * self.kept_in(width),
                    panels,
                    panel_entries: 0,
                    panel_bytes: 0,
                    scratch: 0,
                    resident: Resident {
                        panels: 1,
                        panel_bytes,
                        partial_bytes,
                        ..Resident::default()
                    },
                    placed_rows: (ring.slot_bytes - PADDING) / panel_row_bytes,
                    forecast: Forecast { host_bytes, device_bytes, ..Forecast::default() },
                };
                schedule.forecast = self.forecast_on_gpu(machine, depth, &schedule);
                schedule
            })
        })
    }

    fn forecast_on_gpu(
        &self,
        machine: &Machine,
        depth: u64,
        schedule: &SelectiveSchedule,
    ) -> Forecast {
        let (mut forecast, panels) = (schedule.forecast, schedule.panels.parts());
        let mut load = self.traffic(machine, panels, &mut forecast);
        let [rows, width, passes] = [self.rows, self.width, panels].map(|count| count as f64);
        let (size, vector) = (self.real.size() as f64, (depth * self.real.size() as u64) as f64);
        let returned = match self.mask {
            Some(mask) => {
                load.gpu_seconds = mask.entries as f64 * 2.0 * vector / GATHER_RATE;
                mask.entries as f64
            }
            None => {
                let winners = rows * passes * self.kept_in(schedule.panels.widest()) as f64;
                let padded_rows =
                    schedule.pieces * schedule.piece.rows.next_multiple_of(BLOCK_ROWS);
                let multiplying = padded_rows as f64 * width * vector / 4.0 / GPU_TERMS;
                let scanning = (2.0 * rows + winners / passes / BLOCK_ROWS as f64) * width * size;
                load.gpu_seconds = multiplying + scanning / GATHER_RATE + winners * TOURNAMENT;
                winners
            }
        };
        let listed = self.patterns().map(|pattern| pattern.entries as f64).sum::<f64>() * passes;
        load.uploaded = (rows * passes + width) * vector + 8.0 * listed;
        load.downloaded = returned * (4.0 + size);
        load.core_seconds +=
            (listed + returned) * HAND_OVER + load.uploaded / machine.rates.cache_read;
        load.tasks = schedule.pieces as f64 * passes;
        forecast.add_gpu_setup(machine, &schedule.ring);
        load.add_to(&mut forecast, Phase::Work);
        forecast
    }
}
