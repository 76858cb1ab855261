//! The machine that a job runs on: its budgets, and the choice of a device for each step.

use std::{
    cell::OnceCell,
    env,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use spmill_kernels::{
    Arithmetic,
    cpu::{Isa, Team},
};
use spmill_matrix::{Bytes, Dtype, Shape, Split, unknown};
use spmill_planner::{
    job::{Chunks, Device, Resources},
    schedule::{self, Machine, Misfit, Problem, Rates, Resident, Schedule, Summary, Verdict},
};
use spmill_storage::{Site, dense::Dense};

use crate::{
    Error, ErrorKind, Result,
    backend::{
        Backend,
        cpu::{Cpu, CpuBackend},
        cuda::{self, CudaBackend, Gpu},
    },
    calibrate,
    system::{cores, free_memory, resident_bytes},
    timing::Recorder,
};

/// What `auto` expects of a GPU before it has loaded the driver: the host memory that its context
/// takes, and its own.
const LIKELY_CONTEXT: u64 = 384 << 20;
const LIKELY_GPU: u64 = 32 << 30;

/// Host memory that the driver may take after its context is measured.
const DRIVER_GROWTH: u64 = 16 << 20;

/// GPU memory that is left for the driver, and for its rounding of allocations.
const GPU_RESERVE: u64 = 256 << 20;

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
    gpu: OnceCell<Result<OpenGpu>>,
}

struct OpenGpu {
    /// Unless it is only described.
    gpu: Option<Gpu>,
    number: usize,
    /// What opening it added to the resident memory.
    host_bytes: u64,
    free: u64,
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
            gpu: OnceCell::new(),
        };
        if let Device::Cuda | Device::CudaAt(_) = host.device {
            let unusable = |why| {
                format!(
                    "--device {} needs a usable GPU: {why}. Use --device cpu or auto",
                    host.device
                )
            };
            host.gpu().map_err(|why| Error::new(ErrorKind::Device, unusable(why)))?;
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
            self.gpu.get_or_init(|| Err(Error::new(ErrorKind::Device, "no driver is loaded")));
        } else if self.device == Device::Auto {
            self.gpu.take();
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
        self.open_gpu().map_or(0, |open| open.host_bytes) + GUEST_BYTES.load(Relaxed)
    }

    /// The bytes uploaded to the GPU, and downloaded from it.
    pub fn traffic(&self) -> [u64; 2] {
        self.real_gpu().map_or([0; 2], Gpu::traffic)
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
        let on = |machine: Machine| {
            let schedule =
                schedule::plan(work, &machine, chunks).map_err(|misfit| self.misfit(misfit))?;
            let summary = P::summary(&schedule);
            Ok(Placement { machine, summary, schedule, reason: None, verdict: None })
        };
        let with_gpu = |free: u64| {
            let memory = self.device_memory.map_or(free, |budget| budget.0.min(free));
            Machine { gpu: Some(schedule::Gpu { memory, streams: self.streams }), ..self.machine() }
        };
        match (&self.device, self.open_gpu()) {
            (Device::Auto, _) => {}
            (_, Some(open)) => return on(with_gpu(open.free)),
            (_, None) => return on(self.machine()),
        }

        let seconds = |placement: &Result<Placement<_>>| {
            placement.as_ref().map_or(f64::INFINITY, |p| p.summary.forecast.seconds)
        };
        let on_cpu = |why: String| {
            Ok(Placement { reason: Some(format!("using the CPU: {why}")), ..on(self.machine())? })
        };
        let cpu_seconds = seconds(&on(self.machine()));
        if self.gpu.get().is_none() {
            let likely = on(Machine {
                memory: self.machine().memory.saturating_sub(LIKELY_CONTEXT),
                ..with_gpu(self.described.unwrap_or(LIKELY_GPU))
            });
            if self.memory < LIKELY_CONTEXT + schedule::PROGRAM {
                return on_cpu("a GPU's context would not fit --memory".into());
            } else if seconds(&likely) >= cpu_seconds {
                return on_cpu("this job would gain nothing from a GPU".into());
            }
        }
        let open = match self.gpu() {
            Ok(open) => open,
            Err(why) => return on_cpu(why.to_string()),
        };
        let name = open.gpu.as_ref().map_or("the GPU that is described", |gpu| &gpu.card().name);
        let placement = on(with_gpu(open.free));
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

    /// The name in reports of the device that `machine` computes on.
    pub fn device_name(&self, machine: &Machine) -> String {
        let open = self.open_gpu().filter(|_| machine.gpu.is_some());
        open.map_or(Device::Cpu, |open| Device::CudaAt(open.number)).to_string()
    }

    pub fn workshop<'a>(&'a self, machine: Machine, site: Site<'a>) -> Workshop<'a> {
        Workshop { cpu: &self.cpu, gpu: self.real_gpu(), machine, site }
    }

    fn open_gpu(&self) -> Option<&OpenGpu> {
        self.gpu.get()?.as_ref().ok()
    }

    fn real_gpu(&self) -> Option<&Gpu> {
        self.open_gpu()?.gpu.as_ref()
    }

    /// Loads the driver and opens the GPU, once.
    fn gpu(&self) -> Result<&OpenGpu, &Error> {
        let open = || {
            let number = if let Device::CudaAt(number) = self.device { number } else { 0 };
            if let Some(free) = self.described {
                return Ok(OpenGpu { gpu: None, number, host_bytes: LIKELY_CONTEXT, free });
            }
            let (before, cards) = (resident_bytes(), cuda::cards()?);
            let count = cards.len();
            let missing = || {
                Error::new(
                    ErrorKind::Device,
                    format!("there is no GPU {number}; the driver lists {count}"),
                )
            };
            let gpu = Gpu::open(cards.into_iter().nth(number).ok_or_else(missing)?)?;
            let free = gpu.free_memory()?;
            let host_bytes = resident_bytes().saturating_sub(before) + DRIVER_GROWTH;
            Ok(OpenGpu {
                gpu: Some(gpu),
                number,
                host_bytes,
                free: free - GPU_RESERVE.min(free / 8),
            })
        };
        self.gpu.get_or_init(open).as_ref()
    }
}

/// Everything that a step works with.
pub struct Workshop<'a> {
    pub cpu: &'a Cpu,
    gpu: Option<&'a Gpu>,
    pub machine: Machine,
    pub site: Site<'a>,
}

impl<'a> Workshop<'a> {
    /// A matrix in scratch, in C order.
    pub fn scratch(&self, shape: Shape, dtype: Dtype) -> Result<Dense<'static>> {
        let panels = Split::even(shape.columns(), shape.batch());
        Ok(Dense::scratch(self.site.scratch_file()?, shape, dtype, panels))
    }

    /// The back end of the step's device, for panels no wider than `widest` says.
    pub fn backend(
        &self,
        resident: &Resident,
        widest: &Arithmetic,
    ) -> Result<Box<dyn Backend + 'a>> {
        Ok(match self.gpu.zip(self.machine.gpu) {
            Some((gpu, budget)) => {
                let recorder = Recorder::of(self.site.progress);
                Box::new(CudaBackend::new(gpu, budget.streams, resident, widest, recorder)?)
            }
            None => Box::new(CpuBackend::new(self.cpu, resident, widest)?),
        })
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
