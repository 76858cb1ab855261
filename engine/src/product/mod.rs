//! Runs the schedule of a sparse-by-dense product, or of a series of hops.
//!
//! The phases come one after another, and each has the whole budget: the operator's scales, the
//! tiles, the staged operand, the hops of each panel in turn, and the assembly of the results.

mod formed;
mod hop;
mod inner;
mod operator;
mod outlet;
mod panel;
mod picked;
mod tiles;
mod tiling;

use std::{collections::BTreeMap, mem, ops::Range};

pub use formed::{formed, with_loops};
use hop::{Hop, Next, Operand, Strip};
use inner::InnerPass;
pub use operator::Operator;
use outlet::{Outlet, Term};
use panel::PanelPass;
use picked::Subgraph;
use spmill_kernels::{Arithmetic, Blend};
use spmill_matrix::{Reduce, Shape, Split};
use spmill_planner::{
    cut::Weights,
    schedule::{Schedule, Sweep, Work},
};
use spmill_storage::{File, Site, Unit, dense::Dense};
use tiles::Tiles;

pub use crate::row_values::RowValues;
use crate::{
    Error, Result, copy::copy, graph::Graph, host::Workshop, pipeline::Pipeline, select::Picks,
};

/// What is multiplied, and where the results go.
pub struct Product<'a> {
    pub graph: Graph<'a>,
    pub operator: Operator,
    pub reduce: Reduce,
    pub blend: Blend,
    /// Whether each row is reset to `x` after each hop.
    pub fixed: Option<RowValues>,
    pub x: Dense<'a>,
    /// The rows that results have, if not all.
    pub picks: Option<&'a Picks>,
    /// The hops that are wanted, from 1.
    pub results: BTreeMap<u64, Dense<'a>>,
    /// The weight of each hop from 0, and their sum.
    pub sum: Option<(Vec<f64>, Dense<'a>)>,
    pub arg: Option<Dense<'a>>,
}

/// A graph, and how a hop goes over it.
struct Route<'a> {
    graph: Graph<'a>,
    way: Way,
}

enum Way {
    Panel { weights: Weights, chunks: u64 },
    Inner(Tiles),
}

impl<'a> Route<'a> {
    /// Over all of the planned graph, or over some of its rows in as many fewer chunks.
    fn new(graph: Graph<'a>, work: &Work, schedule: &Schedule, site: Site<'_>) -> Result<Self> {
        let chunks = |part: u128, whole: u128| {
            (part * u128::from(schedule.row_chunks)).div_ceil(whole) as u64
        };
        let way = match schedule.sweep {
            Sweep::Panel { weights } => Way::Panel {
                weights,
                chunks: chunks(weights.total(graph.stats()), weights.total(&work.graph)),
            },
            Sweep::Inner(grid) => {
                let chunks = chunks(graph.stats().segments.into(), work.graph.segments.into());
                Way::Inner(tiling::cut(&graph, work, chunks, grid, site)?)
            }
        };
        Ok(Self { graph, way })
    }
}

/// What the hops of every panel share.
struct Passes<'a> {
    work: &'a Work,
    schedule: &'a Schedule,
    /// For the hops that compute every row, and for a last one that does not.
    whole: Option<Route<'a>>,
    picked: Option<(Route<'a>, Option<RowValues>)>,
    /// Hop 0, unscaled.
    origin: Dense<'a>,
    /// A hop that cannot stay on the device goes to one of two files, and the next reads it there.
    relays: Vec<File>,
}

impl Product<'_> {
    pub fn run(mut self, work: &Work, schedule: &Schedule, shop: &Workshop<'_>) -> Result<()> {
        let site = shop.site;
        let in_panels = |shape: &Shape, dtype| -> Result<Dense<'_>> {
            Ok(Dense::scratch(site.scratch_file()?, shape.clone(), dtype, schedule.panels))
        };
        let route = |graph| Route::new(graph, work, schedule, site);
        let whole = (self.picks.is_none() || work.hops > 1)
            .then(|| route(self.graph.clone()))
            .transpose()?;
        let picked = self.picks.map(|picks| -> Result<_> {
            let Subgraph { graph, shifts } = Subgraph::new(&self.graph, picks, work.arg, site)?;
            Ok((route(graph)?, shifts))
        });
        let picked = picked.transpose()?;

        let (x, scales) = (self.x.clone(), self.operator.operand_scales.as_ref());
        let stage = |scales| -> Result<Dense<'_>> {
            let staged = in_panels(x.shape(), work.operand())?;
            copy(shop, "laying out the features", &x, scales, &staged).map(|()| staged)
        };
        if schedule.stages {
            self.x = stage(scales)?;
        }
        let origin = match (schedule.stages_origin, scales) {
            (true, _) => stage(None)?,
            (false, Some(_)) => x.clone(),
            (false, None) => self.x.clone(),
        };

        // A file takes a panel's rows only if they are its whole rows, so scratch stands in for it.
        let mut assemblies = Vec::new();
        let sum = self.sum.as_mut().map(|(_, sum)| sum);
        for result in self.results.values_mut().chain(sum).chain(&mut self.arg) {
            if schedule.assembles && !result.in_memory() {
                let panels = in_panels(result.shape(), result.dtype())?;
                assemblies.push((panels.clone(), mem::replace(result, panels)));
            }
        }
        let relays = if schedule.resident.panels == 2 { 0 } else { (work.hops - 1).min(2) };
        let relays = (0..relays).map(|_| Ok(site.scratch_file()?)).collect::<Result<_>>()?;
        self.multiply(&Passes { work, schedule, whole, picked, origin, relays }, shop)?;
        drop(self);
        assemblies.into_iter().try_for_each(|(panels, result)| {
            copy(shop, "assembling the result", &panels, None, &result)
        })
    }

    fn multiply(&self, passes: &Passes<'_>, shop: &Workshop<'_>) -> Result<()> {
        let Passes { work, schedule, .. } = passes;
        let last =
            passes.picked.as_ref().map_or(work.graph.nnz, |(route, _)| route.graph.stats().nnz);
        let entries = work.graph.nnz.saturating_mul(work.hops - 1).saturating_add(last);
        shop.site.progress.begin(
            "multiplying",
            entries.saturating_mul(schedule.panels.parts()),
            Unit::Entries,
        );
        let backend =
            shop.backend(&schedule.resident, &self.arithmetic(work, schedule.panels.widest()))?;
        let mut pipeline = Pipeline::new(backend, schedule.ring, shop.site.progress)?;
        schedule
            .panels
            .iter()
            .try_for_each(|columns| self.panel(columns, passes, &mut pipeline, shop))
    }

    /// All the hops of one panel.
    fn panel(
        &self,
        columns: Range<u64>,
        passes: &Passes<'_>,
        pipeline: &mut Pipeline<'_>,
        shop: &Workshop<'_>,
    ) -> Result<()> {
        let (&Passes { work, schedule, .. }, width) = (passes, columns.end - columns.start);
        let strip = |matrix| Strip::of(matrix, &columns);
        let shape = |rows| Shape::new(&[rows, width]).map_err(Error::job);
        let running = self
            .sum
            .as_ref()
            .map(|(_, sum)| shop.scratch(shape(sum.shape().rows())?, work.real()))
            .transpose()?;
        let x_scales = self.operator.operand_scales.as_ref().filter(|_| !schedule.stages);
        let mut operand = Operand::Stored(strip(&self.x), x_scales);

        for number in 1..=work.hops {
            let _span = tracing::info_span!("hop", number, ?columns).entered();
            let last = number == work.hops;
            let next = match passes.relays.get((number as usize - 1) % 2) {
                _ if last => Next::Nowhere,
                None => Next::Panel(number as usize % 2),
                Some(file) => {
                    let relay = Dense::scratch(
                        file.clone(),
                        shape(work.graph.rows)?,
                        work.real(),
                        Split::even(width, 1),
                    );
                    Next::Stored(Strip::of(&relay, &(0..width)))
                }
            };
            let picked = passes.picked.as_ref().filter(|_| last);
            let route =
                picked.map(|(route, _)| route).or(passes.whole.as_ref()).expect("each hop has one");
            let term =
                self.sum.as_ref().zip(running.clone()).map(|((weights, sum), running)| Term {
                    weight: weights[number as usize],
                    first: (number == 1).then(|| (strip(&passes.origin), weights[0])),
                    running,
                    last: last.then(|| strip(sum)),
                });
            let (out, picks) = (self.results.get(&number).map(strip), self.picks);
            let hop = Hop {
                graph: &route.graph,
                picks: picks.filter(|_| last),
                operator: &self.operator,
                arithmetic: self.arithmetic(work, width),
                processor: shop.machine.processor(),
                operand,
                origin: work.revisits_x.then(|| strip(&passes.origin)),
                blend: self.blend,
                fixed: self.fixed.as_ref(),
                outlet: Outlet {
                    isa: shop.cpu.isa,
                    out,
                    term,
                    picks,
                    sifts: picks.is_some() && !last,
                },
                arg: self.arg.as_ref().map(strip),
                shifts: picked.and_then(|(_, shifts)| shifts.as_ref()),
                next,
            };
            match &route.way {
                &Way::Panel { weights, chunks } => {
                    pipeline.run(&PanelPass::new(&hop, schedule, weights, chunks)?)?
                }
                Way::Inner(tiles) => pipeline.run(&InnerPass { hop: &hop, tiles })?,
            }
            operand = match hop.next {
                Next::Nowhere => break,
                Next::Panel(panel) => Operand::Panel(panel),
                Next::Stored(strip) => Operand::Stored(strip, None),
            };
        }
        Ok(())
    }

    fn arithmetic(&self, work: &Work, width: u64) -> Arithmetic {
        Arithmetic {
            reduce: self.reduce,
            arg: work.arg,
            operand: work.operand(),
            width: width as usize,
            nnz: work.graph.nnz,
        }
    }
}
