//! The choice of a device and a schedule for a step.

use spmill_matrix::option;
use spmill_planner::{
    job::{Chunks, Device},
    schedule::{
        self, Machine, Problem, Schedule, Summary, Verdict,
        gpus::{LIKELY_GPU_BYTES, fits_a_context},
    },
};

use super::{Host, gpus::GpuSet};
use crate::Result;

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

    /// Chooses between the CPU and the GPU. The driver is loaded only if a GPU is likely to win.
    fn place_on_faster<P: Problem>(
        &self,
        work: &P,
        chunks: Chunks,
    ) -> Result<Placement<P::Schedule>> {
        let on_cpu = self.place_on(work, chunks, self.machine());
        let cpu_seconds = seconds(&on_cpu);
        let choose_cpu =
            |why: &str| Ok(Placement { reason: Some(format!("using the CPU: {why}")), ..on_cpu? });

        if self.gpus.get().is_none() {
            if !fits_a_context(self.memory) {
                return choose_cpu(concat!("a GPU's context would not fit ", option!("memory")));
            }
            let budget = self.device_memory.map_or(u64::MAX, |budget| budget.0);
            let memory = self.described.unwrap_or(budget.min(LIKELY_GPU_BYTES));
            let likely = self.machine().with_likely_gpu(memory, self.streams);
            if seconds(&self.place_on(work, chunks, likely)) >= cpu_seconds {
                return choose_cpu("this job would gain nothing from a GPU");
            }
        }
        let gpus = match self.gpus() {
            Ok(gpus) => gpus,
            Err(why) => return choose_cpu(why.marked_message()),
        };
        let device = gpus.largest(1)[0].device.as_ref();
        let name = device.map_or("the GPU that is described", |device| &device.properties().name);
        let on_gpus = self.place_on_gpus(work, chunks, gpus);
        let gain = cpu_seconds / seconds(&on_gpus);
        match on_gpus {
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
            _ => choose_cpu(&format!("{name} would be no faster")),
        }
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
            let machine = self.machine().with_gpus(count, least_memory, self.streams);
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
