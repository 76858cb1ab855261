//! Takes hops until each column stops changing.
//!
//! A column that has stopped keeps its values while the others of its panel go on, and its changes are
//! summed in a fixed order. So no bit depends on which columns share a panel.

use std::ops::Range;

use spmill_matrix::{Real, option};
use spmill_planner::{
    job::Stopping,
    schedule::{FixedPointSchedule, FixedPointWork},
};
use spmill_storage::{Progress, checkpoint::CheckpointScope, dense::Dense};

use super::{
    Convergence,
    operator::{HopRule, Matrix, Operator, Products},
    pacing::{Countdown, SaveClock},
    saved_panels::{PanelState, SavedPanels},
    workspace::{Unreported, Workspace},
};
use crate::{
    Result,
    compute::copy::{assemble, copy},
    data::graph::Graph,
    exec::host::ExecContext,
};

/// A rule that makes each hop from the one before.
pub trait Recurrence {
    /// What a hop's product does beside multiplying.
    fn hop_rule(&self) -> HopRule<'_>;

    /// Begins some columns, from the `values` that an earlier run reached or else from hop 0.
    fn begin(
        &self,
        columns: &Range<u64>,
        values: Option<Dense<'static>>,
        space: &Workspace<'_>,
    ) -> Result<Box<dyn Panel>>;
}

/// Some columns between two hops.
pub trait Panel {
    fn values(&self) -> &Dense<'static>;

    /// Takes each column that `is_moving` through a hop, and returns the sums of their absolute changes.
    fn hop(
        &mut self,
        is_moving: &[bool],
        products: &mut Products<'_>,
        space: &Workspace<'_>,
    ) -> Result<Vec<f64>>;
}

pub struct FixedPoint<'a> {
    pub graph: &'a Graph<'a>,
    pub recurrence: &'a dyn Recurrence,
}

/// An iteration while it runs.
struct Running<'a> {
    recurrence: &'a dyn Recurrence,
    stopping: Stopping,
    entries: u64,
    products: Products<'a>,
    space: &'a Workspace<'a>,
    saved: SavedPanels,
    clock: SaveClock,
    progress: &'a dyn Progress,
}

impl FixedPoint<'_> {
    /// Fills `to` with the hop at which each column stops, and warns if any has not.
    pub fn run(
        &self,
        to: &Dense<'_>,
        (work, schedule): (&FixedPointWork, &FixedPointSchedule),
        checkpoint: &CheckpointScope,
        exec: &ExecContext<'_>,
    ) -> Result<Convergence> {
        let (exec, unreported) =
            (&exec.with_less_memory(schedule.held_bytes), Unreported(exec.io.progress));
        let space = &Workspace {
            exec: unreported.context(exec),
            in_memory: schedule.holding.vectors,
            real: work.hop.real(),
            strip_rows: FixedPointWork::STRIP_ROWS,
        };
        let (matrix, tiles) = (Matrix::Sparse(self.graph.clone()), checkpoint.child("tiles"));
        let rule = self.recurrence.hop_rule();
        let operator = Operator::new(&matrix, rule, &schedule.hop, &tiles, exec.io)?;
        let (rows, width) = (to.shape().rows(), to.shape().columns());
        let mut running = Running {
            recurrence: self.recurrence,
            stopping: work.stopping,
            entries: matrix.entries(),
            products: operator.products(&space.exec),
            space,
            saved: SavedPanels::open(checkpoint.child("panels"), rows, space)?,
            clock: SaveClock::new(checkpoint),
            progress: exec.io.progress,
        };

        let (mut parts, mut hops, mut moving) = (Vec::new(), 0, 0);
        let mut start = 0;
        while start < width {
            let most = start..width.min(start + schedule.panel_width);
            let (state, values) = running.finish_panel(most, width)?;
            parts.push(([0, start], values));
            hops = hops.max(state.hops);
            moving += state.is_moving.iter().filter(|&&is_moving| is_moving).count();
            start = state.columns.end;
        }
        match &parts[..] {
            [(_, whole)] => copy(exec, "writing the result", whole, None, to)?,
            _ => assemble(exec, &parts, to)?,
        }
        if moving > 0 {
            let which = match width {
                1 => "the result".into(),
                _ => format!("{moving} of the {width} columns"),
            };
            exec.io.progress.warn(&format!(
                "{which} still changed by {:e} or more at hop {hops}, which is the limit; raise {} or {}",
                work.stopping.tol,
                option!("hops"),
                option!("tol")
            ));
        }
        Ok(Convergence { hops: hops.into(), converged: moving == 0 })
    }
}

impl Running<'_> {
    /// Takes a panel to its end. It starts where `most` does, and ends sooner or later than that if a
    /// saved panel does. Unless it has the whole `width`, it then waits in scratch.
    fn finish_panel(
        &mut self,
        most: Range<u64>,
        width: u64,
    ) -> Result<(PanelState, Dense<'static>)> {
        let (most_hops, space) = (self.stopping.most_hops, self.space);
        let (mut state, values) = match self.saved.furthest_with(most.start) {
            Some(saved)
                if saved.state.is_finished(most_hops)
                    && saved.state.columns.start == most.start =>
            {
                return Ok((saved.state, saved.values));
            }
            Some(saved) => {
                let (state, own) = saved.part(most.start..most.end.min(saved.state.columns.end));
                (state, Some(space.load(&saved.values, &own)?))
            }
            None => (PanelState::fresh(most), None),
        };
        let mut panel = self.recurrence.begin(&state.columns, values, space)?;
        let is_whole = state.columns == (0..width);
        self.iterate(&mut *panel, &mut state, is_whole)?;
        let values = match is_whole {
            true => panel.values().clone(),
            false => self.saved.save(&state, panel.values(), space)?,
        };
        Ok((state, values))
    }

    fn iterate(
        &mut self,
        panel: &mut dyn Panel,
        state: &mut PanelState,
        is_whole: bool,
    ) -> Result<()> {
        let Stopping { tol, most_hops } = self.stopping;
        let hops_left = |state: &PanelState| u64::from(most_hops - state.hops);
        let mut countdown = Countdown::begin(self.progress, self.entries, tol, hops_left(state));
        let place = if is_whole { String::new() } else { format!(", columns {:?}", state.columns) };
        while !state.is_finished(most_hops) {
            let changes = panel.hop(&state.is_moving, &mut self.products, self.space)?;
            state.hops += 1;
            for (is_moving, change) in state.is_moving.iter_mut().zip(&changes) {
                *is_moving &= *change >= tol || change.is_nan();
            }
            let change = changes.into_iter().fold(0.0, f64::max);
            let words = format!("hop {}, change {change:.1e}{place}", state.hops);
            countdown.report(&words, change, hops_left(state))?;
            if !state.is_finished(most_hops) {
                let save = || self.saved.save(state, panel.values(), self.space).map(drop);
                self.clock.save_if_due(save)?;
            }
        }
        Ok(())
    }
}

/// Replaces a `value` by the `next` if its column `is_moving`, and adds the size of that step to `change`.
#[inline(always)]
pub fn advance<T: Real>(value: &mut T, next: T, is_moving: bool, change: &mut f64) {
    let old = *value;
    *value = if is_moving { next } else { old };
    *change += (value.widen() - old.widen()).abs();
}

/// Calls `$kernel`, which is inlined, with a width. A single column gets a copy with no inner loop.
macro_rules! with_width {
    ($of:expr, $width:ident => $kernel:expr) => {
        match $of {
            1 => {
                let $width = 1;
                $kernel
            }
            $width => $kernel,
        }
    };
}
pub(super) use with_width;
