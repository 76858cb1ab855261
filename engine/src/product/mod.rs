//! Runs the schedule of a sparse-by-dense product, or of a series of hops.
//!
//! The phases come one after another, and each has the whole budget: the operator's scales, the
//! tiles, the staged operand, the hops of each panel in turn, and the assembly of the results.

mod hop;
mod inner;
mod operator;
mod panel;
mod tiling;

use std::{collections::BTreeMap, mem};

use hop::{Hop, Next, Operand, Strip};
use inner::InnerPass;
pub use operator::{Operator, RowValues, without_loops};
use panel::PanelPass;
use spmill_kernels::Arithmetic;
use spmill_matrix::{Reduce, Shape, Split};
use spmill_planner::{
    cut::Weights,
    schedule::{Schedule, Sweep, Work},
};
use spmill_storage::{File, Unit, dense::Dense};
use tiling::Tiles;

use crate::{Error, Result, copy::copy, graph::Graph, host::Workshop, pipeline::Pipeline};

/// What is multiplied, and where the results go.
pub struct Product<'a> {
    pub graph: Graph<'a>,
    pub operator: Operator,
    pub reduce: Reduce,
    pub x: Dense<'a>,
    /// The hops that are wanted, from 1.
    pub results: BTreeMap<u64, Dense<'a>>,
    pub arg: Option<Dense<'a>>,
}

/// How each hop goes over the graph.
enum Route {
    Panel(Weights),
    Inner(Tiles),
}

impl Product<'_> {
    pub fn run(mut self, work: &Work, schedule: &Schedule, shop: &Workshop<'_>) -> Result<()> {
        let in_panels = |shape: &Shape, dtype| -> Result<Dense<'_>> {
            Ok(Dense::scratch(shop.site.scratch_file()?, shape.clone(), dtype, schedule.panels))
        };
        let route = match schedule.sweep {
            Sweep::Panel { weights } => Route::Panel(weights),
            Sweep::Inner(grid) => {
                Route::Inner(tiling::cut(&self.graph, work, schedule.row_chunks, grid, shop.site)?)
            }
        };
        if schedule.stages {
            let staged = in_panels(self.x.shape(), work.operand())?;
            let scales = self.operator.operand_scales.as_ref();
            copy(shop, "laying out the features", &self.x, scales, &staged)?;
            self.x = staged;
        }
        // A file takes a panel's rows only if they are its whole rows, so scratch stands in for it.
        let mut assemblies = Vec::new();
        for result in self.results.values_mut().chain(&mut self.arg) {
            if schedule.assembles && !result.in_memory() {
                let panels = in_panels(result.shape(), result.dtype())?;
                assemblies.push((panels.clone(), mem::replace(result, panels)));
            }
        }
        self.multiply(work, schedule, route, shop)?;
        assemblies.into_iter().try_for_each(|(panels, result)| {
            copy(shop, "assembling the result", &panels, None, &result)
        })
    }

    fn multiply(
        self,
        work: &Work,
        schedule: &Schedule,
        route: Route,
        shop: &Workshop<'_>,
    ) -> Result<()> {
        let (site, passes) = (shop.site, schedule.panels.parts() * work.hops);
        site.progress.begin("multiplying", work.graph.nnz.saturating_mul(passes), Unit::Entries);
        let arithmetic = |width: u64| Arithmetic {
            reduce: self.reduce,
            arg: work.arg,
            operand: work.operand(),
            width: width as usize,
            nnz: work.graph.nnz,
        };
        let backend = shop.backend(&schedule.resident, &arithmetic(schedule.panels.widest()))?;
        let mut pipeline = Pipeline::new(backend, schedule.ring, site.progress)?;

        // A hop that cannot stay on the device goes to one of two files, and the next reads it there.
        let relays = if schedule.resident.panels == 2 { 0 } else { (work.hops - 1).min(2) };
        let relays: Vec<File> =
            (0..relays).map(|_| Ok(site.scratch_file()?)).collect::<Result<_>>()?;
        let x_scales = self.operator.operand_scales.as_ref().filter(|_| !schedule.stages);

        for columns in schedule.panels.iter() {
            let width = columns.end - columns.start;
            let mut operand = Operand::Stored(Strip::of(&self.x, &columns), x_scales);
            for number in 1..=work.hops {
                let _span = tracing::info_span!("hop", number, ?columns).entered();
                let next = match relays.get((number as usize - 1) % 2) {
                    _ if number == work.hops => Next::Nowhere,
                    None => Next::Panel(number as usize % 2),
                    Some(file) => {
                        let shape = Shape::new(&[work.graph.rows, width]).map_err(Error::job)?;
                        let relay =
                            Dense::scratch(file.clone(), shape, work.real(), Split::even(width, 1));
                        Next::Stored(Strip::of(&relay, &(0..width)))
                    }
                };
                let hop = Hop {
                    graph: &self.graph,
                    operator: &self.operator,
                    arithmetic: arithmetic(width),
                    processor: shop.machine.processor(),
                    operand,
                    out: self.results.get(&number).map(|out| Strip::of(out, &columns)),
                    arg: self.arg.as_ref().map(|arg| Strip::of(arg, &columns)),
                    next,
                };
                match &route {
                    Route::Panel(weights) => {
                        pipeline.run(&PanelPass::new(&hop, schedule, *weights)?)?
                    }
                    Route::Inner(tiles) => pipeline.run(&InnerPass { hop: &hop, tiles })?,
                }
                operand = match hop.next {
                    Next::Nowhere => break,
                    Next::Panel(panel) => Operand::Panel(panel),
                    Next::Stored(strip) => Operand::Stored(strip, None),
                };
            }
        }
        Ok(())
    }
}
