//! Takes each panel through its hops.

use std::{mem, ops::Range, slice};

use spmill_kernels::{Arithmetic, Blend};
use spmill_matrix::Reduce;
use spmill_planner::schedule::{Schedule, SpmmProblem};
use spmill_storage::{File, IoContext, Unit, checkpoint::CheckpointScope};

use super::{
    checkpoint_policy::CheckpointPolicy,
    column_slice::ColumnSlice,
    epilogue::{Epilogue, SumTerm},
    gpu_cache::GpuCache,
    hop::{Hop, Next, Operand},
    hop_plan::{self, HopPlans, Tasks},
    inner_pass::InnerPass,
    panel_load::PanelLoad,
    panel_pass::PanelPass,
    panel_run::PanelRun,
    result::{Results, SpmmOutput},
    saved_hops::{HopState, SavedHops},
    staged::DenseOperand,
    tiles::RowBlock,
};
use crate::{
    Result,
    compute::select::RowSelection,
    exec::{backend::Computer, device_group::DeviceGroup, host::ExecContext, overlap::overlap},
};

/// What every hop does to its sums.
#[derive(Clone, Copy)]
pub struct HopSettings<'a> {
    pub reduce: Reduce,
    pub blend: Blend,
    pub adds_loops: bool,
    /// The rows that results have, if not all.
    pub picks: Option<&'a RowSelection>,
    /// The weight of each hop from 0, if the hops are summed.
    pub sum_weights: Option<&'a [f64]>,
}

/// What the hops of every panel share.
pub struct HopRunner<'a> {
    pub settings: HopSettings<'a>,
    pub problem: &'a SpmmProblem,
    pub schedule: &'a Schedule,
    pub exec: &'a ExecContext<'a>,
    pub plans: &'a HopPlans<'a>,
    pub operand: &'a DenseOperand<'a>,
    pub results: &'a Results<'a>,
    pub saved: &'a SavedHops,
}

/// Some devices, with what each keeps of the graph.
struct Devices<'p, 'a> {
    group: DeviceGroup<'p, 'a>,
    caches: Vec<(Computer, GpuCache)>,
}

/// A panel between two of its hops.
struct PanelState<'a> {
    run: &'a PanelRun<'a>,
    operand: Operand<'a>,
    /// Hop 0, unscaled.
    origin: ColumnSlice<'a>,
    /// The weighted sum so far, and where it goes after a hop that is not saved.
    running_sum: Option<ColumnSlice<'a>>,
    unsaved_sum: Option<ColumnSlice<'a>>,
    /// The saved hop that a later run would start from.
    last_saved: CheckpointScope,
    policy: Option<CheckpointPolicy>,
}

impl<'a> HopRunner<'a> {
    pub fn run(&self, runs: &'a [PanelRun<'a>]) -> Result<()> {
        let Self { schedule, exec, .. } = self;
        let numbers = runs.iter().flat_map(|run| run.hops_done() + 1..=run.last);
        let entries = numbers.map(|number| self.plans.of(number).graph().stats().nnz);
        exec.io.progress.begin("multiplying", entries.fold(0, u64::saturating_add), Unit::Entries);

        let widest = self.arithmetic(schedule.panels.widest());
        let mut pipelines = exec.pipelines(&schedule.resident, &widest, schedule.ring)?;
        let (mut devices, runs) = (DeviceGroup(&mut pipelines), runs.iter().map(Ok));
        // Devices take a panel each if there are enough, and otherwise share the rows of every hop.
        if self.problem.hops > 1 && schedule.panels.parts() >= devices.0.len() as u64 {
            return devices.share(runs, |pipeline, runs| {
                self.run_panels(runs.items(), DeviceGroup(slice::from_mut(pipeline)))
            });
        }
        self.run_panels(runs, devices)
    }

    fn run_panels(
        &self,
        runs: impl Iterator<Item = Result<&'a PanelRun<'a>>>,
        group: DeviceGroup<'_, '_>,
    ) -> Result<()> {
        let room = self.schedule.resident.graph_bytes;
        let caches =
            group.0.iter().filter(|_| room > 0).map(|each| (each.computer(), GpuCache::new(room)));
        let devices = &mut Devices { caches: caches.collect(), group };
        let (io, staged) = (self.exec.io, self.operand.staged.as_ref());
        // A hop that cannot stay on the device goes to a relay file, and the next hop reads it there.
        let stays = self.schedule.resident.panels == 2;
        let relays = (0..if stays { 0 } else { (self.problem.hops - 1).min(2) })
            .map(|_| Ok(io.scratch_file()?))
            .collect::<Result<Vec<_>>>()?;

        let places_ahead = stays && self.exec.machine.gpu.is_some();
        let (mut runs, mut placed) = (runs.peekable(), None);
        while let Some(run) = runs.next() {
            let run = run?;
            let mut state = self.begin(run)?;
            if let Some(panel) = placed.take() {
                state.operand = Operand::Panel(panel);
            }
            let to_read = staged.and_then(|staged| Some((staged, staged.claim_upcoming()?)));
            // A panel that is still being read from scratch cannot be placed.
            let upcoming = || runs.peek()?.as_ref().ok().copied();
            let upcoming = (places_ahead && to_read.is_none()).then(upcoming).flatten();
            let run_hops = || self.run_hops(state, upcoming, &relays, devices);
            placed = match to_read {
                Some((staged, number)) => {
                    let read_ahead = |io: IoContext<'_>| staged.read_ahead(number, io.progress);
                    overlap(io, read_ahead, run_hops)?.1
                }
                None => run_hops()?,
            };
            staged.iter().for_each(|staged| staged.release(&run.columns));
        }
        Ok(())
    }

    /// The state of a panel before the first hop that it lacks.
    fn begin(&self, run: &'a PanelRun<'a>) -> Result<PanelState<'a>> {
        let (&Self { problem, schedule, exec, saved, .. }, columns) = (self, &run.columns);
        let x = self.operand.slice(columns);
        let origin = self.operand.origin.as_ref().map(|origin| ColumnSlice::of(origin, columns));
        let origin = origin.unwrap_or_else(|| x.clone());
        let (operand, running_sum, last_saved) = match run.start.clone() {
            Some(start) => {
                (Operand::Stored(start.operand, None), start.running_sum, start.checkpoint)
            }
            None => (Operand::Stored(x, self.operand.scales.as_ref()), None, CheckpointScope::NONE),
        };

        let unsaved_sum = self.results.lacking(SpmmOutput::Sum, columns).map(|sum| {
            let shape = [sum.rows(), columns.end - columns.start];
            ColumnSlice::in_scratch(exec.io.scratch_file()?, shape, problem.real())
        });
        let may_save = saved.checkpoint.is_enabled() && run.last > run.hops_done() + 1;
        let policy = may_save.then(|| {
            let wait = saved.checkpoint.fixed_wait();
            CheckpointPolicy::new(saved.bytes(columns), wait, problem, schedule, &exec.machine)
        });
        let unsaved_sum = unsaved_sum.transpose()?;
        Ok(PanelState { run, operand, origin, running_sum, unsaved_sum, last_saved, policy })
    }

    /// Takes a panel through its hops. The last leaves a buffer free, so the `upcoming` panel may go up
    /// the link while its results come down. Returns that buffer, if so.
    fn run_hops(
        &self,
        mut state: PanelState<'a>,
        upcoming: Option<&PanelRun<'_>>,
        relays: &[File],
        devices: &mut Devices<'_, '_>,
    ) -> Result<Option<usize>> {
        let (PanelRun { columns, last, .. }, mut placed) = (state.run, None);
        for number in state.run.hops_done() + 1..=*last {
            let _span = tracing::info_span!("hop", number, ?columns).entered();
            let save = self.save_if_due(number, &state)?;
            let next = self.next_operand(number, &state, save.as_ref(), relays)?;
            let term = self.sum_term(number, &mut state, save.as_ref());
            let hop = self.hop(number, &state, term, next);
            let first_row = self.first_unwritten_row(&hop, number, columns)?;
            let placement = upcoming
                .filter(|run| number == *last && first_row == 0 && run.start.is_none())
                .map(|run| self.first_placement(run, state.operand.other_panel()));
            self.compute_rows(&hop, first_row, placement.as_ref(), devices)?;
            placed = placement.map(|placement| placement.panel);

            self.record_progress(number, &mut state, save);
            state.operand = match hop.next {
                Next::Nowhere => break,
                Next::Panel(panel) => Operand::Panel(panel),
                Next::Stored(slice) => Operand::Stored(slice, None),
            };
        }
        state.last_saved.clear();
        Ok(placed)
    }

    fn first_placement(&self, run: &PanelRun<'_>, panel: usize) -> PanelLoad<'a> {
        let (from, scales) = (self.operand.slice(&run.columns), self.operand.scales.as_ref());
        PanelLoad { from, scales, rows: self.problem.graph.columns, panel }
    }

    /// Opens the checkpoint of a hop, if the hop is to be saved.
    fn save_if_due(
        &self,
        number: u64,
        state: &PanelState<'_>,
    ) -> Result<Option<HopState<'static>>> {
        let PanelRun { columns, last, .. } = state.run;
        let is_due = |policy: &CheckpointPolicy| {
            self.saved.is_begun(number, columns) || policy.is_due(last - number + 1)
        };
        let saves = number < *last && state.policy.as_ref().is_some_and(is_due);
        saves.then(|| self.saved.open(number, columns, self.exec.io)).transpose()
    }

    /// Where a hop leaves the operand of the next.
    fn next_operand(
        &self,
        number: u64,
        state: &PanelState<'_>,
        save: Option<&HopState<'static>>,
        relays: &[File],
    ) -> Result<Next<'static>> {
        if number == state.run.last {
            return Ok(Next::Nowhere);
        }
        if let Some(save) = save {
            return Ok(Next::Stored(save.operand.clone()));
        }
        let Some(relay) = relays.get((number as usize - 1) % 2) else {
            return Ok(Next::Panel(state.operand.other_panel()));
        };
        let shape = [self.plans.of(number).graph().stats().rows, state.origin.width() as u64];
        ColumnSlice::in_scratch(relay.clone(), shape, self.problem.operand()).map(Next::Stored)
    }

    /// A hop's part in the weighted sum, if the panel still lacks that sum.
    fn sum_term(
        &self,
        number: u64,
        state: &mut PanelState<'a>,
        save: Option<&HopState<'static>>,
    ) -> Option<SumTerm<'a>> {
        let (weights, columns) = (self.settings.sum_weights?, &state.run.columns);
        let result = self.results.lacking(SpmmOutput::Sum, columns)?;
        let to = match save {
            _ if number == self.problem.hops => result.slice(columns),
            Some(save) => save.running_sum.clone(),
            None => state.unsaved_sum.clone(),
        }?;
        let (from, first) = match state.running_sum.replace(to.clone()) {
            Some(so_far) => (so_far, None),
            None => (state.origin.clone(), Some(weights[0])),
        };
        Some(SumTerm { weight: weights[number as usize], first, from, to })
    }

    fn hop(
        &self,
        number: u64,
        state: &PanelState<'a>,
        term: Option<SumTerm<'a>>,
        next: Next<'a>,
    ) -> Hop<'a> {
        let (columns, plan, settings) = (&state.run.columns, self.plans.of(number), self.settings);
        let slice_of = |output| self.results.lacking(output, columns)?.slice(columns);
        let arg = slice_of(SpmmOutput::Arg);
        let arithmetic = self.arithmetic(columns.end - columns.start);
        Hop {
            graph: plan.graph(),
            plan,
            arithmetic: Arithmetic { arg: arg.is_some(), ..arithmetic },
            processor: self.exec.machine.processor(),
            maps_windows: self.schedule.ring.window_bytes > 0,
            operand: state.operand.clone(),
            adds_loops: settings.adds_loops,
            origin: self.problem.revisits_x.then(|| state.origin.clone()),
            blend: settings.blend,
            epilogue: Epilogue {
                isa: self.exec.cpu.isa,
                out: slice_of(SpmmOutput::Hop(number as u32)),
                term,
                picks: settings.picks,
                sieve: plan.sieve.as_ref(),
            },
            arg,
            next,
        }
    }

    /// Computes a hop's rows from `first` on, and perhaps a few before. Any `upcoming` panel is placed
    /// meanwhile.
    fn compute_rows(
        &self,
        hop: &Hop<'_>,
        first: u64,
        upcoming: Option<&PanelLoad<'_>>,
        devices: &mut Devices<'_, '_>,
    ) -> Result<()> {
        let Devices { group: devices, caches } = devices;
        let mut over_panel = |chunks: &mut (dyn Iterator<Item = _> + Send)| {
            devices.share(from_row(first, hop_plan::row_blocks(chunks)), |pipeline, chunks| {
                let own = caches.iter().find(|(computer, _)| *computer == pipeline.computer());
                let cache = own.map(|(_, cache)| cache);
                pipeline.run(&PanelPass::new(hop, upcoming, self.schedule, chunks, cache)?)
            })
        };
        match &hop.plan.tasks {
            &Tasks::Chunks { weights, count } => {
                over_panel(&mut hop_plan::chunks(&hop.graph, weights, count))
            }
            Tasks::Listed(chunks) => over_panel(&mut chunks.iter().copied().map(Ok)),
            Tasks::Tiles(tiles) => devices
                .share(from_row(first, tiles.row_blocks()), |pipeline, row_blocks| {
                    pipeline.run(&InnerPass { hop, tiles, row_blocks })
                }),
        }
    }

    /// Lets go of the saved hop before, if a later run could now start from this one.
    fn record_progress(&self, number: u64, state: &mut PanelState<'_>, save: Option<HopState<'_>>) {
        let result = self.results.get(SpmmOutput::Hop(number as u32));
        let was_saved = save.is_some();
        let is_safe = was_saved || result.is_some_and(|result| result.can_restart(self.problem));
        if is_safe {
            let saved = save.map_or(CheckpointScope::NONE, |save| save.checkpoint);
            mem::replace(&mut state.last_saved, saved).clear();
        }
        if let Some(policy) = &mut state.policy {
            policy.hop_ended(was_saved, is_safe);
        }
    }

    /// The first of the hop's rows that something it writes is still without.
    fn first_unwritten_row(&self, hop: &Hop<'_>, number: u64, columns: &Range<u64>) -> Result<u64> {
        if !self.saved.checkpoint.is_enabled() {
            return Ok(0);
        }
        let rows = hop.graph.stats().rows;
        let for_next = match &hop.next {
            Next::Nowhere => rows,
            Next::Panel(_) => 0,
            Next::Stored(slice) => slice.unwritten().start,
        };

        let results = [SpmmOutput::Hop(number as u32), SpmmOutput::Arg]
            .map(|output| self.results.get(output));
        let in_results = results.into_iter().flatten().map(|result| result.unwritten(columns));
        let in_sum = hop.epilogue.term.as_ref().map(|term| term.to.unwritten());
        let lacking = in_results.chain(in_sum).filter(|places| !places.is_empty());
        let for_results = match (lacking.map(|places| places.start).min(), hop.epilogue.sieve) {
            (None, _) => rows,
            (Some(place), None) => place,
            (Some(place), Some(sieve)) => sieve.row_at(place)?,
        };
        Ok(for_next.min(for_results))
    }

    fn arithmetic(&self, width: u64) -> Arithmetic {
        Arithmetic {
            reduce: self.settings.reduce,
            arg: self.problem.arg,
            operand: self.problem.operand(),
            width: width as usize,
            nnz: self.problem.graph.nnz,
        }
    }
}

/// The tasks of the blocks that have any row from `first` on.
fn from_row<T>(
    first: u64,
    blocks: impl Iterator<Item = Result<RowBlock<T>>> + Send,
) -> impl Iterator<Item = Result<T>> + Send {
    let is_done =
        move |block: &Result<RowBlock<T>>| block.as_ref().is_ok_and(|block| block.end_row <= first);
    blocks.filter(move |block| !is_done(block)).map(|block| Ok(block?.tasks))
}
