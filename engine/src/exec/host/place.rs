//! The choice of a device and a schedule for a step.

use spmill_planner::{
    job::{Chunks, Device},
    schedule::{self, Machine, Problem, Rates, Schedule, Summary, Verdict},
};

use super::{
    Host,
    cards::{Cards, LIKELY_CONTEXT},
};
use crate::Result;

/// The memory that `auto` expects a GPU to have, before it has loaded the driver.
const LIKELY_GPU: u64 = 32 << 30;

/// Where a step runs, and how.
pub struct Placement<S = Schedule> {
    pub machine: Machine,
    pub schedule: S,
    pub summary: Summary,
    /// Why `auto` chose as it did.
    pub reason: Option<String>,
    /// Why the schedule won, if anyone has asked.
    pub verdict: Option<Verdict>,
}

impl Host {
    /// Chooses the device and the schedule.
    pub fn place<P: Problem>(&self, work: &P, chunks: Chunks) -> Result<Placement<P::Schedule>> {
        let on = |machine| self.plan(work, chunks, machine);
        match (&self.device, self.open_cards()) {
            (Device::Auto, _) => {}
            (_, Some(cards)) => return self.on_cards(work, chunks, cards),
            (_, None) => return on(self.machine()),
        }

        let seconds = |placement: &Result<Placement<_>>| {
            placement.as_ref().map_or(f64::INFINITY, |p| p.summary.forecast.seconds)
        };
        let on_cpu = |why: String| {
            Ok(Placement { reason: Some(format!("using the CPU: {why}")), ..on(self.machine())? })
        };
        let cpu_seconds = seconds(&on(self.machine()));
        if self.cards.get().is_none() {
            let room = self
                .device_memory
                .map_or(LIKELY_GPU, |budget| self.described.unwrap_or(budget.0.min(LIKELY_GPU)));
            let memory = self.machine().memory.saturating_sub(LIKELY_CONTEXT);
            let likely = on(Machine { memory, ..self.with_gpus(room, 1) });
            if self.memory < LIKELY_CONTEXT + schedule::PROGRAM {
                return on_cpu("a GPU's context would not fit --memory".into());
            } else if seconds(&likely) >= cpu_seconds {
                return on_cpu("this job would gain nothing from a GPU".into());
            }
        }
        let cards = match self.cards() {
            Ok(cards) => cards,
            Err(why) => return on_cpu(why.to_string()),
        };
        let name = cards.roomiest(1)[0]
            .gpu
            .as_ref()
            .map_or("the GPU that is described", |gpu| &gpu.card().name);
        let placement = self.on_cards(work, chunks, cards);
        let gain = cpu_seconds / seconds(&placement);
        match placement {
            Ok(placement) if gain > 1.0 => {
                let why = if gain.is_finite() {
                    format!("about {gain:.1} times as fast as the CPU")
                } else {
                    "the only device that fits".into()
                };
                Ok(Placement {
                    reason: Some(format!("using {name}: it should be {why}")),
                    ..placement
                })
            }
            _ => on_cpu(format!("{name} would be no faster")),
        }
    }

    /// Whether the cards of a placement have the memory that it needs. If not, the next needs less.
    pub fn confirm<S>(&self, placement: &Placement<S>) -> Result<bool> {
        let bytes = placement.summary.forecast.device_bytes;
        self.cards_of(&placement.machine)
            .iter()
            .try_fold(true, |all, card| Ok(card.confirm(bytes)? && all))
    }

    fn plan<P: Problem>(
        &self,
        work: &P,
        chunks: Chunks,
        machine: Machine,
    ) -> Result<Placement<P::Schedule>> {
        let schedule = schedule::plan(work, &machine, chunks)
            .map_err(|budget_error| self.budget_error(budget_error))?;
        Ok(Placement {
            machine,
            summary: P::summary(&schedule),
            schedule,
            reason: None,
            verdict: None,
        })
    }

    /// One schedule for as many of the cards as it can fit.
    fn on_cards<P: Problem>(
        &self,
        work: &P,
        chunks: Chunks,
        cards: &Cards,
    ) -> Result<Placement<P::Schedule>> {
        let on = |count: usize| {
            let machine = self.with_gpus(cards.roomiest(count)[count - 1].room.get(), count);
            let mut placement = self.plan(work, chunks, machine)?;
            let host_bytes = &mut placement.summary.forecast.host_bytes;
            *host_bytes += (count as u64 - 1) * host_bytes.saturating_sub(machine.overhead());
            Ok(placement)
        };
        (2..=cards.count()).rev().find_map(|count| on(count).ok()).map_or_else(|| on(1), Ok)
    }

    /// Each card has a ring of its own in its share of the memory, and a link of its own.
    fn with_gpus(&self, room: u64, cards: usize) -> Machine {
        let machine = self.machine();
        Machine {
            memory: machine.memory - (machine.spare() - machine.spare() / cards as u64),
            gpu: Some(schedule::Gpu { memory: room, streams: self.streams, cards }),
            rates: Rates { link: self.rates.link * cards as f64, ..self.rates },
            ..machine
        }
    }
}
