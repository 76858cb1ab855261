//! Takes a leg through its hops.

use std::{mem, ops::Range, slice};

use spmill_kernels::Arithmetic;
use spmill_matrix::{Shape, Split};
use spmill_planner::schedule::{Schedule, SpmmProblem};
use spmill_storage::{File, Unit, checkpoint::CheckpointScope, dense::Dense};

use super::{
    Product, RowValues, SpmmOutput,
    hop::{Hop, Next, Operand, Strip},
    legs::{Leg, Saves, Targets, serves},
    outlet::{Outlet, Term},
    pace::Pace,
    route::Route,
};
use crate::{
    Error, Result,
    exec::{device_group::DeviceGroup, host::ExecContext},
};

/// What the hops of every leg share.
pub struct Hops<'a> {
    pub product: &'a Product<'a>,
    pub work: &'a SpmmProblem,
    pub schedule: &'a Schedule,
    pub exec: &'a ExecContext<'a>,
    /// For the hops that compute every row, and for a last one that does not.
    pub whole: Option<Route<'a>>,
    pub picked: Option<(Route<'a>, Option<RowValues>)>,
    /// The operand of hop 1, and hop 0 unscaled.
    pub x: Dense<'a>,
    pub origin: Dense<'a>,
    pub targets: &'a Targets<'a>,
    pub saves: &'a Saves<'a>,
}

impl Hops<'_> {
    pub fn run(&self, legs: &[Leg<'_>]) -> Result<()> {
        let Self { schedule, exec, .. } = self;
        let hops = legs.iter().flat_map(|leg| leg.after() + 1..=leg.last);
        let entries =
            hops.map(|number| self.route(number).graph.stats().nnz).fold(0, u64::saturating_add);
        exec.io.progress.begin("multiplying", entries, Unit::Entries);

        let widest = self.arithmetic(schedule.panels.widest());
        let mut pipelines = exec.pipelines(&schedule.resident, &widest, schedule.ring)?;
        let (mut devices, legs) = (DeviceGroup(&mut pipelines), legs.iter().map(Ok));
        // Devices take a leg each if there are enough, and otherwise share the rows of every hop.
        if self.work.hops > 1 && schedule.panels.parts() >= devices.0.len() as u64 {
            return devices.share(legs, |pipeline, legs| {
                self.legs(legs.items(), &mut DeviceGroup(slice::from_mut(pipeline)))
            });
        }
        self.legs(legs, &mut devices)
    }

    fn legs<'l>(
        &self,
        mut legs: impl Iterator<Item = Result<&'l Leg<'l>>>,
        devices: &mut DeviceGroup<'_, '_>,
    ) -> Result<()> {
        let relays =
            if self.schedule.resident.panels == 2 { 0 } else { (self.work.hops - 1).min(2) };
        let relays =
            (0..relays).map(|_| Ok(self.exec.io.scratch_file()?)).collect::<Result<Vec<_>>>()?;
        legs.try_for_each(|leg| self.leg(leg?, &relays, devices))
    }

    /// A hop that cannot stay on the device goes to one of the `relays`, and the next reads it there.
    fn leg(
        &self,
        leg @ Leg { columns, start, .. }: &Leg<'_>,
        relays: &[File],
        devices: &mut DeviceGroup<'_, '_>,
    ) -> Result<()> {
        let (&Self { product, work, schedule, exec, saves, .. }, width) =
            (self, columns.end - columns.start);
        let in_scratch = |file: File, rows| -> Result<_> {
            let shape = Shape::new(&[rows, width]).map_err(Error::job)?;
            Ok(Strip {
                matrix: Dense::scratch(file, shape, work.real(), Split::even(width, 1)),
                columns: 0..width,
            })
        };
        let lacking =
            |part| self.targets.get(&part).filter(|target| !target.unwritten(columns).is_empty());
        let strip_of = |part| lacking(part).and_then(|target| target.strip(columns));
        let sum = product.weights.as_ref().zip(lacking(SpmmOutput::Sum));
        let unsaved_sum = sum
            .map(|(_, sum)| in_scratch(exec.io.scratch_file()?, sum.draft().shape().rows()))
            .transpose()?;

        let x_scales = product.operator.operand_scales.as_ref().filter(|_| !schedule.stages);
        let (mut operand, mut running, mut last_saved) = match start.clone() {
            Some(start) => (Operand::Stored(start.operand, None), start.running, start.checkpoint),
            None => (
                Operand::Stored(Strip::of(&self.x, columns), x_scales),
                None,
                CheckpointScope::NONE,
            ),
        };
        let keeps = product.checkpoint.is_enabled() && leg.last > leg.after() + 1;
        let wait = product.checkpoint.fixed_wait();
        let mut pace =
            keeps.then(|| Pace::new(saves.bytes(columns), wait, work, schedule, &exec.machine));

        for number in leg.after() + 1..=leg.last {
            let _span = tracing::info_span!("hop", number, ?columns).entered();
            let (is_final, part) = (number == work.hops, SpmmOutput::Hop(number as u32));
            let is_due =
                |pace: &Pace| saves.is_begun(number, columns) || pace.is_due(leg.last - number + 1);
            let due = number < leg.last && pace.as_ref().is_some_and(is_due);
            let saved = due.then(|| saves.open(number, columns, exec.io)).transpose()?;
            let next = match (&saved, relays.get((number as usize - 1) % 2), &operand) {
                _ if number == leg.last => Next::Nowhere,
                (Some(saved), ..) => Next::Stored(saved.operand.clone()),
                (None, Some(relay), _) => Next::Stored(in_scratch(relay.clone(), work.graph.rows)?),
                (None, None, Operand::Panel(1)) => Next::Panel(0),
                (None, None, _) => Next::Panel(1),
            };
            let term = sum.and_then(|(weights, sum)| {
                let to = match &saved {
                    _ if is_final => sum.strip(columns),
                    Some(saved) => saved.running.clone(),
                    None => unsaved_sum.clone(),
                }?;
                let from = running.replace(to.clone());
                let first = from.is_none().then_some(weights[0]);
                let from = from.unwrap_or_else(|| Strip::of(&self.origin, columns));
                Some(Term { weight: weights[number as usize], first, from, to })
            });
            let arg = strip_of(SpmmOutput::Arg);
            let hop = Hop {
                graph: &self.route(number).graph,
                picks: product.picks.filter(|_| is_final),
                operator: &product.operator,
                arithmetic: Arithmetic { arg: arg.is_some(), ..self.arithmetic(width) },
                processor: exec.machine.processor(),
                operand,
                origin: work.revisits_x.then(|| Strip::of(&self.origin, columns)),
                blend: product.blend,
                fixed: product.fixed.as_ref(),
                outlet: Outlet {
                    isa: exec.cpu.isa,
                    out: strip_of(part),
                    term,
                    picks: product.picks,
                    sifts: product.picks.is_some() && !is_final,
                },
                arg,
                shifts: self.picked.as_ref().and_then(|(_, shifts)| shifts.as_ref()),
                next,
            };
            let first = self.first_row(&hop, number, columns)?;
            self.route(number).run(&hop, first, schedule, devices)?;

            let safe = due || self.targets.get(&part).is_some_and(|target| serves(work, target));
            if safe {
                mem::replace(
                    &mut last_saved,
                    saved.map_or(CheckpointScope::NONE, |saved| saved.checkpoint),
                )
                .clear();
            }
            pace.iter_mut().for_each(|pace| pace.ended(due, safe));
            operand = match hop.next {
                Next::Nowhere => break,
                Next::Panel(panel) => Operand::Panel(panel),
                Next::Stored(strip) => Operand::Stored(strip, None),
            };
        }
        last_saved.clear();
        Ok(())
    }

    /// The first row that anything the hop writes is without.
    fn first_row(&self, hop: &Hop<'_>, number: u64, columns: &Range<u64>) -> Result<u64> {
        if !self.product.checkpoint.is_enabled() {
            return Ok(0);
        }
        let (rows, unwritten) = (hop.graph.stats().rows, |strip: &Strip<'_>| {
            strip.matrix.unwritten(0..strip.matrix.shape().rows(), &strip.columns)
        });
        let next = match &hop.next {
            Next::Nowhere => rows,
            Next::Panel(_) => 0,
            Next::Stored(strip) => unwritten(strip).start,
        };
        let results = [SpmmOutput::Hop(number as u32), SpmmOutput::Arg]
            .map(|part| Some(self.targets.get(&part)?.unwritten(columns)));
        let places = results
            .into_iter()
            .flatten()
            .chain(hop.outlet.term.as_ref().map(|term| unwritten(&term.to)));
        Ok(next.min(
            match (
                places.filter(|places| !places.is_empty()).map(|places| places.start).min(),
                hop.outlet.picks,
            ) {
                (None, _) => rows,
                (Some(place), Some(picks)) if hop.outlet.sifts => {
                    picks.0.get::<u32>(place..place + 1)?[0].into()
                }
                (Some(place), _) => place,
            },
        ))
    }

    fn route(&self, number: u64) -> &Route<'_> {
        let picked = self.picked.as_ref().filter(|_| number == self.work.hops);
        picked.map(|(route, _)| route).or(self.whole.as_ref()).expect("each hop has one")
    }

    fn arithmetic(&self, width: u64) -> Arithmetic {
        let (SpmmProblem { arg, graph, .. }, reduce) = (*self.work, self.product.reduce);
        Arithmetic {
            reduce,
            arg,
            operand: self.work.operand(),
            width: width as usize,
            nnz: graph.nnz,
        }
    }
}
