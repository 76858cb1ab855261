//! Hops until the columns stop changing. A panel of columns runs to its end before the next starts.

use spmill_matrix::{LINE, SEGMENT, Split};

use super::{Holding, Repeated, RepeatedSchedule, VectorPasses, beside};
use crate::{
    job::{Chunks, Stopping},
    schedule::{Machine, Problem, SpmmProblem, Summary, name, panel_counts, quickest},
};

/// What is to be iterated.
#[derive(Clone, Copy, Debug)]
pub struct FixedPointWork {
    /// One hop of all the columns.
    pub hop: SpmmProblem,
    /// The number of vectors, each with a panel's columns, that exist at once.
    pub vectors: u64,
    /// When a column stops.
    pub stopping: Stopping,
    /// The share of each hop that does not depend on the hop before.
    pub teleport: f64,
}

/// How an iteration runs.
#[derive(Clone, Debug)]
pub struct FixedPointSchedule {
    /// The most columns in a panel.
    pub panel_width: u64,
    /// One hop of one panel.
    pub hop: RepeatedSchedule,
    /// What stays in memory.
    pub holding: Holding,
    /// The bytes of that.
    pub held_bytes: u64,
    summary: Summary,
}

impl FixedPointWork {
    /// The rows whose changes are summed on their own. Those sums are then added in order.
    pub const STRIP_ROWS: u64 = SEGMENT as u64;

    /// With a teleport, the change falls at least by that share in each hop.
    fn likely_hops(&self) -> u64 {
        let Stopping { tol, most_hops } = self.stopping;
        let enough = (tol.ln() / (1.0 - self.teleport).ln()).ceil() as u64;
        if self.teleport > 0.0 { enough.clamp(1, most_hops.into()) } else { most_hops.into() }
    }

    fn fit(
        &self,
        machine: &Machine,
        given: Chunks,
        panels: Split,
        holding: Holding,
    ) -> Option<FixedPointSchedule> {
        let (width, rows) = (panels.widest(), self.hop.graph.rows);
        let row_bytes = width * self.hop.real().size() as u64;
        let vector_bytes = rows.saturating_mul(row_bytes);
        let footprint = vector_bytes.saturating_mul(self.vectors);
        let hop = Repeated::Sparse(SpmmProblem { width, ..self.hop });
        let held_bytes =
            hop.held_bytes(holding).saturating_add(if holding.vectors { footprint } else { 0 });
        let left = beside(machine, held_bytes)?;

        let products = self.likely_hops() * panels.parts();
        let (hop, mut summary) = hop.schedule(holding, &left, given.columns(1), products)?;
        let passes = VectorPasses {
            read: (products * self.vectors) as f64 * vector_bytes as f64,
            written: (products * (self.vectors / 2)) as f64 * vector_bytes as f64,
            core_seconds: 0.0,
            footprint,
            strip_bytes: (Self::STRIP_ROWS + 4) * (self.vectors + 1) * row_bytes,
        };
        let mut forecast = passes.add_to(summary.forecast, holding, (&left, held_bytes))?;
        // A panel that is saved, or finished, waits in scratch.
        let waiting = vector_bytes.saturating_mul(panels.parts());
        forecast.scratch_bytes = forecast.scratch_bytes.saturating_add(waiting);
        summary.chunks[1] = panels.parts();
        let summary = Summary { name: name(panels, summary.chunks[2] > 1), forecast, ..summary };
        Some(FixedPointSchedule { panel_width: width, hop, holding, held_bytes, summary })
    }
}

impl Problem for FixedPointWork {
    type Schedule = FixedPointSchedule;

    fn candidates(&self, machine: &Machine, given: Chunks) -> impl Iterator<Item = Self::Schedule> {
        let (width, line) = (self.hop.width, (LINE / self.hop.operand().size()) as u64);
        panel_counts(given.columns, width, line).into_iter().flat_map(move |count| {
            let panels = Split::grained(width, count, line);
            Holding::choices(machine)
                .filter_map(move |holding| self.fit(machine, given, panels, holding))
        })
    }

    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<Self::Schedule> {
        let all = Vec::from_iter(self.candidates(machine, given));
        // The prices leave out what layouts gain, so whatever has room for them wins.
        let has_layouts = all.iter().any(|schedule| schedule.holding.layouts);
        let best = all.into_iter().filter(|schedule| schedule.holding.layouts == has_layouts);
        quickest(best, |schedule| &schedule.summary.forecast)
    }

    fn summary(schedule: &Self::Schedule) -> Summary {
        schedule.summary
    }
}
