//! The machine that a job runs on: its budgets, and the choice of a device for each step.

mod cards;
mod workshop;

use std::{
    cell::OnceCell,
    env,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use cards::{Card, Cards, LIKELY_CONTEXT};
use spmill_kernels::cpu::{Isa, Team};
use spmill_matrix::{Bytes, unknown};
use spmill_planner::{
    job::{Chunks, Device, Resources},
    schedule::{self, Machine, Misfit, Problem, Rates, Schedule, Summary, Verdict},
};
use spmill_storage::Site;
pub use workshop::Workshop;

use crate::{
    Error, ErrorKind, Result,
    backend::cpu::Cpu,
    calibrate,
    system::{cores, free_memory},
};

/// The memory that `auto` expects a GPU to have, before it has loaded the driver.
const LIKELY_GPU: u64 = 32 << 30;

const DEFAULT_STREAMS: usize = 4;
const MOST_STREAMS: usize = 64;
const MOST_THREADS: usize = 4096;

/// The resident memory of an interpreter in which the program is a guest.
pub static GUEST_BYTES: AtomicU64 = AtomicU64::new(0);

pub struct Host {
    pub cpu: Cpu,
    memory: u64,
    /// The part of it that holds results between steps.
    pub reserved: u64,
    page_cache: u64,
    device: Device,
    device_memory: Option<Bytes>,
    streams: usize,
    rates: Rates,
    /// The memory of a GPU that is only described.
    described: Option<u64>,
    cards: OnceCell<Result<Cards>>,
}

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
    pub fn new(resources: &Resources) -> Result<Self> {
        Self::with(resources, None)
    }

    /// For a forecast, where a GPU's memory and link stand in for it.
    pub fn foreseen(resources: &Resources) -> Result<Self> {
        Self::with(resources, resources.link_rate.and(resources.device_memory))
    }

    fn with(resources: &Resources, described: Option<Bytes>) -> Result<Self> {
        let count = |name: &str, given: Option<usize>, default: usize, most: usize| match given {
            Some(count) if !(1..=most).contains(&count) => {
                Err(Error::job(format!("{name} must be from 1 to {most}, not {count}")))
            }
            _ => Ok(given.unwrap_or(default)),
        };
        let threads = count("threads", resources.threads, cores(), MOST_THREADS)?;
        let free = free_memory();
        let memory = resources.memory.map_or(free / 2, |memory| memory.0);
        let rates = *calibrate::rates().unwrap_or(&Rates::DEFAULT);
        let link = resources.link_rate.map_or(rates.link, |rate| rate.0.max(1) as f64);
        let host = Self {
            cpu: Cpu { isa: isa()?, team: Team::new(threads) },
            memory,
            reserved: 0,
            page_cache: page_cache(resources, free.saturating_sub(memory)),
            device: resources.device.clone().unwrap_or_default(),
            device_memory: resources.device_memory,
            streams: count("streams", resources.streams, DEFAULT_STREAMS, MOST_STREAMS)?,
            rates: Rates { link, ..rates },
            described: described.map(|memory| memory.0),
            cards: OnceCell::new(),
        };
        if !matches!(host.device, Device::Auto | Device::Cpu) {
            let unusable = |why| {
                format!(
                    "--device {} needs a usable GPU: {why}. Use --device cpu or auto",
                    host.device
                )
            };
            host.cards().map_err(|why| Error::new(ErrorKind::Device, unusable(why)))?;
        }
        Ok(host)
    }

    pub fn budget(&self) -> u64 {
        self.memory
    }

    /// Takes another budget, for a forecast. That is not worth loading a driver for.
    pub fn suppose(&mut self, memory: u64, resources: &Resources) {
        self.page_cache = page_cache(resources, free_memory().saturating_sub(memory));
        (self.memory, self.reserved) = (memory, 0);
        if self.described.is_none() {
            self.cards.get_or_init(|| Err(Error::new(ErrorKind::Device, "no driver is loaded")));
        } else if self.device == Device::Auto {
            self.cards.take();
        }
    }

    /// The CPU, with the memory that is not reserved and that no GPU's context has taken.
    pub fn machine(&self) -> Machine {
        let (memory, threads) = (
            self.memory.saturating_sub(self.context_bytes() + self.reserved),
            self.cpu.team.threads(),
        );
        Machine { memory, page_cache: self.page_cache, threads, gpu: None, rates: self.rates }
    }

    /// The resident memory of the GPU's context and of an interpreter, where they count.
    pub fn context_bytes(&self) -> u64 {
        self.open_cards().map_or(0, |cards| cards.host_bytes) + GUEST_BYTES.load(Relaxed)
    }

    /// The bytes uploaded to the GPU, and downloaded from it.
    pub fn traffic(&self) -> [u64; 2] {
        self.open_cards().map_or([0; 2], Cards::traffic)
    }

    /// Fails unless there is memory enough to import, sort or export.
    pub fn require_floor(&self) -> Result<()> {
        self.machine().require(Site::FLOOR.0).map_err(|misfit| self.misfit(misfit))
    }

    /// An error for a budget that is too small, which counts the floor and the context.
    pub fn misfit(&self, misfit: Misfit) -> Error {
        let Misfit::Memory(Bytes(least)) = misfit else { return misfit.into() };
        let least = least.max(self.machine().overhead() + Site::FLOOR.0) + self.context_bytes();
        // A larger budget reserves more.
        let least = least + if self.reserved > 0 { least / 8 } else { 0 };
        Misfit::Memory(Bytes(least.next_multiple_of(1 << 20))).into()
    }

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

    /// The name in reports of the device that `machine` computes on.
    pub fn device_name(&self, machine: &Machine) -> String {
        let mut numbers = Vec::from_iter(self.cards_of(machine).iter().map(|card| card.number));
        numbers.sort_unstable();
        if numbers.is_empty() { Device::Cpu } else { Device::CudaList(numbers) }.to_string()
    }

    pub fn workshop<'a>(&'a self, machine: Machine, site: Site<'a>) -> Workshop<'a> {
        let gpus =
            self.cards_of(&machine).into_iter().filter_map(|card| card.gpu.as_ref()).collect();
        Workshop { cpu: &self.cpu, gpus, machine, site }
    }

    fn plan<P: Problem>(
        &self,
        work: &P,
        chunks: Chunks,
        machine: Machine,
    ) -> Result<Placement<P::Schedule>> {
        let schedule =
            schedule::plan(work, &machine, chunks).map_err(|misfit| self.misfit(misfit))?;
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

    fn cards_of(&self, machine: &Machine) -> Vec<&Card> {
        self.open_cards()
            .zip(machine.gpu)
            .map_or(Vec::new(), |(cards, gpu)| cards.roomiest(gpu.cards))
    }

    fn open_cards(&self) -> Option<&Cards> {
        self.cards.get()?.as_ref().ok()
    }

    /// Loads the driver and opens the GPUs, once.
    fn cards(&self) -> Result<&Cards, &Error> {
        let open = || match self.described {
            Some(room) => Ok(Cards::described(&self.device, room)),
            None => Cards::open(
                &self.device,
                self.memory,
                self.device_memory.map_or(u64::MAX, |budget| budget.0),
            ),
        };
        self.cards.get_or_init(open).as_ref()
    }
}

fn page_cache(resources: &Resources, left: u64) -> u64 {
    resources.page_cache.map_or(left, |size| size.0)
}

/// The best instruction set, unless `SPMILL_ISA` names another.
fn isa() -> Result<Isa> {
    let available = Isa::available();
    let Ok(wanted) = env::var("SPMILL_ISA") else { return Ok(available[0]) };
    let names: Vec<_> = available.iter().map(Isa::name).collect();
    let missing = || {
        Error::job(format!(
            "SPMILL_ISA: on this processor, {}",
            unknown("instruction set", &wanted, &names)
        ))
    };
    available.iter().copied().find(|isa| isa.name() == wanted).ok_or_else(missing)
}
