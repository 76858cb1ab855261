//! The choice of a device and a schedule for a step.

use spmill_matrix::option;
use spmill_planner::{
    job::{Chunks, Device},
    schedule::{
        self, GpuBudget, Machine, Problem, Schedule, Summary, Verdict,
        gpus::{LEAST_GAIN, LIKELY_GPU_BYTES},
    },
};

use super::{Host, gpus::GpuSet, verdicts};
use crate::{Error, ErrorKind, Result, exec::backend::cuda::GpuLease};

/// Where a step runs, and how.
pub struct Placement<S = Schedule> {
    pub machine: Machine,
    pub schedule: S,
    pub summary: Summary,
    /// Why the device was chosen, if the job left that open.
    pub reason: Option<String>,
    /// Why the schedule won. This is worked out only when the job is explained.
    pub verdict: Option<Verdict>,
}

/// Returns a placement's expected time, which is infinite if nothing fits.
fn seconds<S>(placement: &Result<Placement<S>>) -> f64 {
    placement.as_ref().map_or(f64::INFINITY, |placement| placement.summary.forecast.seconds)
}

/// Gives a placement on the CPU its reason.
fn using_the_cpu<S>(placement: Result<Placement<S>>, why: &str) -> Result<Placement<S>> {
    Ok(Placement { reason: Some(format!("using the CPU: {why}")), ..placement? })
}

impl Host {
    /// Chooses the device and the schedule.
    pub fn place<P: Problem>(&self, work: &P, chunks: Chunks) -> Result<Placement<P::Schedule>> {
        match (&self.device, self.open_gpus()) {
            (Device::Auto, _) => self.place_on_faster(work, chunks),
            (_, Some(gpus)) => self.place_on_gpus(work, chunks, gpus),
            (_, None) => self.place_on(work, chunks, self.machine()),
        }
    }

    /// Returns whether a placement's GPUs have the memory that it needs. If they do not, the next
    /// placement asks for less.
    pub fn confirm<S>(&self, placement: &Placement<S>) -> Result<bool> {
        let bytes = placement.summary.forecast.device_bytes;
        self.gpus_of(&placement.machine)
            .iter()
            .try_fold(true, |all, gpu| Ok(gpu.confirm(bytes)? && all))
    }

    /// Leaves the rest of the job to the CPU, if `error` is a GPU's and the job did not ask for one.
    /// Any other error is returned.
    pub fn give_up_gpu(&self, error: Error) -> Result<()> {
        if self.device != Device::Auto || !error.is_of_driver() {
            return Err(error);
        }
        self.gpu_failure.get_or_init(|| format!("the GPU failed. {}", error.marked_message()));
        Ok(())
    }

    /// Chooses between the CPU and the GPU. The driver is loaded only if a GPU is likely to win.
    fn place_on_faster<P: Problem>(
        &self,
        work: &P,
        chunks: Chunks,
    ) -> Result<Placement<P::Schedule>> {
        let on_cpu = self.place_on(work, chunks, self.machine());
        let cpu_seconds = seconds(&on_cpu);
        let choose_cpu = |why: &str| using_the_cpu(on_cpu, why);

        if let Some(why) = self.gpu_failure.get() {
            return choose_cpu(why);
        }
        if self.gpus.get().is_none() {
            if !self.gpu_setup().fits(self.memory) {
                return choose_cpu(concat!("a GPU's context would not fit ", option!("memory")));
            }
            let memory = self.described.unwrap_or(self.device_memory.min(LIKELY_GPU_BYTES));
            let likely = self.machine().with_likely_gpu(self.gpu_budget(1, memory));
            if seconds(&self.place_on(work, chunks, likely)) * LEAST_GAIN >= cpu_seconds {
                return choose_cpu("this job would gain nothing from a GPU, or too little");
            }
        }
        // From here on, a GPU's context may have taken some of the CPU's memory.
        let choose_cpu =
            |why: &str| using_the_cpu(self.place_on(work, chunks, self.machine()), why);
        let gpus = match self.gpus() {
            Ok(gpus) => gpus,
            Err(why) => return choose_cpu(why.marked_message()),
        };
        let lease = gpus.largest(1)[0].lease.as_ref();
        let name =
            lease.map_or("the GPU that is described", |lease| &lease.device.properties().name);
        let on_gpus = self.place_on_gpus(work, chunks, gpus);
        let gain = cpu_seconds / seconds(&on_gpus);
        let Some(placement) = on_gpus.ok().filter(|_| gain >= LEAST_GAIN) else {
            return choose_cpu(&format!("{name} would not be {LEAST_GAIN} times as fast"));
        };
        if let Some(Err(why)) = lease.map(|lease| self.require_sound(lease)) {
            return choose_cpu(self.gpu_failure.get_or_init(|| why.marked_message().into()));
        }
        let why = match gain.is_finite() {
            true => format!("about {gain:.1} times as fast as the CPU"),
            false => "the only device that fits".into(),
        };
        Ok(Placement { reason: Some(format!("using {name}: it should be {why}")), ..placement })
    }

    /// Fails unless a GPU passes the self-test, or has passed it before.
    fn require_sound(&self, GpuLease { device, .. }: &GpuLease) -> Result<()> {
        if self.self_test.map_or(Ok(false), |test| verdicts::is_sound(device, test))? {
            return Ok(());
        }
        let name = &device.properties().name;
        let why = format!("{name} has failed its self-test; `spmill devices --test` runs it again");
        Err(Error::new(ErrorKind::Device, why))
    }

    fn gpu_budget(&self, cards: usize, memory: u64) -> GpuBudget {
        GpuBudget { memory, streams: self.streams, cards, setup: self.gpu_setup() }
    }

    /// Finds one schedule for as many of the GPUs as it fits.
    fn place_on_gpus<P: Problem>(
        &self,
        work: &P,
        chunks: Chunks,
        gpus: &GpuSet,
    ) -> Result<Placement<P::Schedule>> {
        let on = |count: usize| {
            let least_memory = gpus.largest(count)[count - 1].available.get();
            let machine = self.machine().with_gpus(self.gpu_budget(count, least_memory));
            let mut placement = self.place_on(work, chunks, machine)?;
            placement.summary.forecast.add_rings(&machine, count);
            Ok(placement)
        };
        (2..=gpus.count()).rev().find_map(|count| on(count).ok()).map_or_else(|| on(1), Ok)
    }

    /// Chooses the schedule on one machine.
    pub fn place_on<P: Problem>(
        &self,
        work: &P,
        chunks: Chunks,
        machine: Machine,
    ) -> Result<Placement<P::Schedule>> {
        let schedule = schedule::plan(work, &machine, chunks).map_err(|error| {
            self.budget_error(error).under_gpu_budget(machine.gpu.map(|gpu| gpu.memory))
        })?;
        let summary = P::summary(&schedule);
        Ok(Placement { machine, schedule, summary, reason: None, verdict: None })
    }
}
