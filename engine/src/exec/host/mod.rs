//! The machine that a job runs on: its budgets and its devices.

mod context;
mod gpus;
mod place;
pub mod rates;
mod thread_count;
pub mod user_cache;
pub mod verdicts;

use std::{
    cell::{Cell, OnceCell},
    env,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

pub use context::ExecContext;
use gpus::{Gpu, GpuSet};
pub use place::Placement;
use spmill_kernels::cpu::{ForkJoinPool, Isa};
use spmill_matrix::{Bytes, option, unknown};
use spmill_planner::{
    job::{Device, Resources},
    schedule::{BudgetError, Machine, Rates, gpus::GpuSetup, step_cost},
};
use spmill_storage::{
    Disk, IoContext,
    sys::{cores, free_memory, has_gpu_driver},
};
use verdicts::SelfTest;

use super::backend::{cpu::Cpu, cuda};
use crate::{Error, ErrorKind, Result, observe::timing::Recorder};

const DEFAULT_STREAMS: usize = 4;
const MOST_STREAMS: usize = 64;
const MOST_THREADS: usize = 4096;

/// The resident memory of the Python interpreter, if the program runs inside one.
pub static GUEST_BYTES: AtomicU64 = AtomicU64::new(0);

pub struct Host {
    pub cpu: Arc<Cpu>,
    /// The threads that were asked for. The team has fewer if the budget is small.
    wanted_threads: usize,
    memory: u64,
    /// The part of `memory` that the description of a long plan takes.
    plan_bytes: u64,
    /// The part of `memory` that holds results between steps.
    pub reserved: u64,
    /// The part of `memory` that chains take inside the current step's passes.
    chain_bytes: Cell<u64>,
    page_cache: u64,
    device: Device,
    /// The most that may be allocated on each GPU.
    device_memory: u64,
    streams: usize,
    rates: Rates,
    /// The memory of a GPU that is only described.
    described: Option<u64>,
    gpus: OnceCell<Result<GpuSet>>,
    /// What it costs this job to begin using a GPU.
    gpu_setup: OnceCell<GpuSetup>,
    /// What `auto` runs before it trusts a GPU. Without it, `auto` takes none.
    self_test: Option<SelfTest>,
    /// Why `auto` has given its GPU up, if it has.
    gpu_failure: OnceCell<String>,
}

impl Host {
    pub fn new(resources: &Resources) -> Result<Self> {
        Self::with(resources, None)
    }

    /// Makes a host for a forecast. If the resources give a GPU's memory and its link's rate, those
    /// stand in for a real GPU.
    pub fn for_forecast(resources: &Resources) -> Result<Self> {
        Self::with(resources, resources.link_rate.and(resources.device_memory))
    }

    fn with(resources: &Resources, described: Option<Bytes>) -> Result<Self> {
        let count = |name: &str, given: Option<usize>, default: usize, most: usize| match given {
            Some(count) if !(1..=most).contains(&count) => {
                Err(Error::job(format!("{name} must be from 1 to {most}, not {count}")))
            }
            _ => Ok(given.unwrap_or(default)),
        };
        let wanted_threads = count("threads", resources.threads, cores(), MOST_THREADS)?;
        let (memory, free) = (budget(resources), free_memory());
        let rates = *rates::calibrated().unwrap_or(&Rates::DEFAULT);
        let link = resources.link_rate.map_or(rates.link, |rate| rate.0.max(1) as f64);
        let mut host = Self {
            cpu: Arc::new(Cpu { isa: isa()?, pool: ForkJoinPool::new(1) }),
            wanted_threads,
            memory,
            plan_bytes: 0,
            reserved: 0,
            chain_bytes: Cell::new(0),
            page_cache: page_cache(resources, free.saturating_sub(memory)),
            device: resources.device.clone().unwrap_or_default(),
            device_memory: resources.device_memory.map_or(u64::MAX, |budget| budget.0),
            streams: count("streams", resources.streams, DEFAULT_STREAMS, MOST_STREAMS)?,
            rates: Rates { link, ..rates },
            described: described.map(|memory| memory.0),
            gpus: OnceCell::new(),
            gpu_setup: OnceCell::new(),
            self_test: None,
            gpu_failure: OnceCell::new(),
        };
        if !matches!(host.device, Device::Auto | Device::Cpu) {
            host.gpus().map_err(|why| {
                let (asked, way_out) = (option!("device" = host.device), option!("device" = "cpu"));
                let why = why.marked_message();
                Error::new(
                    ErrorKind::Device,
                    format!("{asked} needs a usable GPU: {why}. Use {way_out} or auto"),
                )
            })?;
        }
        host.size_team();
        Ok(host)
    }

    /// Lets `auto` take a GPU that passes `test`.
    pub fn trust_gpus_that_pass(&mut self, test: SelfTest) {
        self.self_test = Some(test);
    }

    /// Leaves out of every step's memory what the job's own description takes.
    pub fn hold_plan(&mut self, bytes: u64) {
        self.plan_bytes = bytes;
        self.size_team();
    }

    fn size_team(&mut self) {
        let memory = self.memory.saturating_sub(self.context_bytes());
        let pool = ForkJoinPool::new(thread_count::affordable(self.wanted_threads, memory));
        self.cpu = Arc::new(Cpu { isa: self.cpu.isa, pool });
    }

    /// Whether asking for more threads would put more cores to work.
    pub fn has_idle_cores(&self) -> bool {
        self.cpu.pool.threads() == self.wanted_threads && self.wanted_threads < cores()
    }

    pub fn budget(&self) -> u64 {
        self.memory
    }

    /// Switches to another budget, for a forecast. No GPU driver is loaded for its sake.
    pub fn suppose(&mut self, memory: u64, resources: &Resources) {
        self.page_cache = page_cache(resources, free_memory().saturating_sub(memory));
        (self.memory, self.reserved) = (memory, 0);
        if self.described.is_none() {
            self.gpus.get_or_init(|| Err(Error::new(ErrorKind::Device, "no driver is loaded")));
        } else if self.device == Device::Auto {
            self.gpus.take();
        }
        self.size_team();
    }

    /// Does some `work` while chains take so many more `bytes` of the budget.
    pub fn beside_chains<T>(&self, bytes: u64, work: impl FnOnce() -> T) -> T {
        let before = self.chain_bytes.replace(self.chain_bytes.get() + bytes);
        let outcome = work();
        self.chain_bytes.set(before);
        outcome
    }

    /// Describes the CPU, with the memory that is not reserved, and that neither a GPU's context nor a
    /// chain has taken.
    pub fn machine(&self) -> Machine {
        let machine = self.machine_with_chains();
        Machine { memory: machine.memory.saturating_sub(self.chain_bytes.get()), ..machine }
    }

    /// As [`machine`](Self::machine), with the memory of any chains too.
    pub fn machine_with_chains(&self) -> Machine {
        let (memory, threads) = (
            self.memory.saturating_sub(self.context_bytes() + self.reserved),
            self.cpu.pool.threads(),
        );
        Machine { memory, page_cache: self.page_cache, threads, gpu: None, rates: self.rates }
    }

    /// The resident memory of the GPU's context, of an interpreter and of a long plan, where they count.
    pub fn context_bytes(&self) -> u64 {
        self.open_gpus().map_or(0, |gpus| gpus.host_bytes)
            + GUEST_BYTES.load(Relaxed)
            + self.plan_bytes
    }

    /// Whether there is a GPU, as far as can be told without loading a driver for the purpose.
    pub fn has_gpu(&self) -> bool {
        let is_there = || self.gpus.get().map_or_else(has_gpu_driver, Result::is_ok);
        self.gpu_failure.get().is_none() && (self.described.is_some() || is_there())
    }

    /// The bytes uploaded to the GPU, and downloaded from it.
    pub fn traffic(&self) -> [u64; 2] {
        self.open_gpus().map_or([0; 2], GpuSet::traffic)
    }

    /// Fails unless there is memory enough to import, sort or export.
    pub fn require_floor(&self) -> Result<()> {
        self.machine().require(IoContext::FLOOR.0).map_err(|error| self.budget_error(error))
    }

    /// Turns the planner's error into the user's. The budget that it suggests also covers importing,
    /// a GPU's context and the results that are held between steps.
    pub fn budget_error(&self, error: BudgetError) -> Error {
        let BudgetError::Memory(Bytes(planned)) = error else { return error.into() };
        let floor = self.machine().overhead() + IoContext::FLOOR.0;
        let (now, wanted) = (self.cpu.pool.threads(), self.wanted_threads);
        let mut needed = thread_count::enough_memory(planned.max(floor), now, wanted)
            + self.context_bytes()
            + self.chain_bytes.get();
        if self.reserved > 0 {
            needed = step_cost::budget_with_held_results(needed);
        }
        let error = Error::from(BudgetError::Memory(Bytes(needed.next_multiple_of(1 << 20))));
        error.under_budget(self.memory)
    }

    /// The name in reports of the device that `machine` computes on.
    pub fn device_name(&self, machine: &Machine) -> String {
        let mut numbers = Vec::from_iter(self.gpus_of(machine).iter().map(|gpu| gpu.number));
        numbers.sort_unstable();
        if numbers.is_empty() { Device::Cpu } else { Device::CudaList(numbers) }.to_string()
    }

    pub fn exec_context<'a>(
        &'a self,
        machine: Machine,
        io: IoContext<'a>,
        recorder: &'a Recorder,
    ) -> ExecContext<'a> {
        let gpus =
            self.gpus_of(&machine).into_iter().filter_map(|gpu| gpu.lease.as_ref()).collect();
        ExecContext { cpu: &self.cpu, gpus, machine, io, recorder }
    }

    fn gpus_of(&self, machine: &Machine) -> Vec<&Gpu> {
        self.open_gpus().zip(machine.gpu).map_or(Vec::new(), |(gpus, gpu)| gpus.largest(gpu.cards))
    }

    fn open_gpus(&self) -> Option<&GpuSet> {
        self.gpus.get()?.as_ref().ok()
    }

    /// This is settled before the job opens any GPU itself.
    fn gpu_setup(&self) -> GpuSetup {
        *self.gpu_setup.get_or_init(|| match self.described.is_none() && cuda::is_any_open() {
            true => rates::gpu_setup().warmed(),
            false => rates::gpu_setup(),
        })
    }

    /// Loads the driver and opens the GPUs, once.
    fn gpus(&self) -> Result<&GpuSet, &Error> {
        let context_bytes = self.gpu_setup().context_bytes;
        let open = || match self.described {
            Some(memory) => Ok(GpuSet::described(&self.device, self.memory, memory, context_bytes)),
            None => GpuSet::open(&self.device, self.memory, self.device_memory),
        };
        self.gpus.get_or_init(open).as_ref()
    }
}

/// The memory that was given, or else half of what is free.
pub fn budget(resources: &Resources) -> u64 {
    resources.memory.map_or_else(|| free_memory() / 2, |memory| memory.0)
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

/// Returns the disk through which a job with these resources reaches its files.
pub fn disk(resources: &Resources) -> Arc<Disk> {
    if resources.page_cache.is_some() {
        return Disk::new(resources.page_cache);
    }
    // A generous budget is seldom used up, so it is taken to leave half of the free memory at least.
    let free = free_memory();
    Disk::with_free_cache(Bytes(free - budget(resources).min(free / 2)))
}
