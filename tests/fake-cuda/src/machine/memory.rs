//! Allocations, and copies between them. A copy's bytes are known when it is enqueued, and are
//! checked for races then.

use super::Machine;
use crate::memory::Access;
use crate::schedule::Work;
use crate::{Capacity, Code, Handle, Kind, Result};

impl Machine {
    /// Bytes of the current device's memory in all.
    pub fn total_memory(&self) -> usize {
        self.capacities[self.current].memory
    }

    /// Bytes of it that are said to be left.
    pub fn free_memory(&self) -> usize {
        self.total_memory() - self.device.bytes(self.current)
    }

    /// Allocates memory on the current device, filled with poison.
    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        let owner = self.current;
        let Capacity { memory, real_memory, budget } = self.capacities[owner];
        let held = self.device.bytes(owner).saturating_add(not_empty(bytes)?);
        if let Some(budget) = budget.filter(|&budget| held > budget) {
            return Err(Kind::Budget.because(format!(
                "allocating {bytes} bytes makes {held}, of {budget} allowed on device {owner}"
            )));
        }
        if held > memory || real_memory.is_some_and(|real| held > real) {
            return Err(Code::OUT_OF_MEMORY.into());
        }
        let peak = &mut self.counts[owner].peak_device_bytes;
        *peak = held.max(*peak);
        Ok(self.device.allocate(bytes, owner))
    }

    /// The device that owns the memory at an address.
    pub fn owner_of(&self, address: u64) -> Option<usize> {
        self.device.owner_of(address)
    }

    /// Frees device memory. The host must have waited for all the work that uses it.
    pub fn free(&mut self, address: u64) -> Result {
        // Only running the queued kernels shows whether they use it. The host is not told.
        self.run_all()?;
        self.device.free(address, self.schedule.known())
    }

    /// Allocates pinned host memory, filled with poison. If `portable`, any device may copy it.
    pub fn allocate_pinned(&mut self, bytes: usize, portable: bool) -> Result<*mut u8> {
        let address = self.pinned.allocate(not_empty(bytes)?, self.current, portable)?;
        let peak = &mut self.counts[self.current].pinned_bytes;
        *peak = self.pinned.bytes(self.current).max(*peak);
        Ok(address)
    }

    /// Frees pinned memory. The host must have waited for all the copies that use it.
    pub fn free_pinned(&mut self, address: *mut u8) -> Result {
        self.pinned.free(address.addr())
    }

    /// Enqueues a copy from pinned memory to the stream's device.
    pub fn upload(&mut self, to: u64, from: *const u8, bytes: usize, stream: Handle) -> Result {
        let (stream, device) = self.stream(stream)?;
        if bytes == 0 {
            return Ok(());
        }
        let from = self.pinned.span(from.addr(), bytes, device)?;
        let to = self.device.span(to, bytes, device)?;
        let operation = self.enqueue(stream, Work::Upload(from.clone(), to.clone()));
        let settled = self.schedule.settled();
        self.pinned.lend(&from, Access::Read, &operation, &settled)?;
        self.device.claim(&to, Access::Write, &operation, &settled)?;
        self.counts[device].bytes_uploaded += bytes;
        self.run_unasked()
    }

    /// Enqueues a copy from the stream's device to pinned memory.
    pub fn download(&mut self, to: *mut u8, from: u64, bytes: usize, stream: Handle) -> Result {
        let (stream, device) = self.stream(stream)?;
        if bytes == 0 {
            return Ok(());
        }
        let from = self.device.span(from, bytes, device)?;
        let to = self.pinned.span(to.addr(), bytes, device)?;
        let operation = self.enqueue(stream, Work::Download(from.clone(), to.clone()));
        let settled = self.schedule.settled();
        self.pinned.lend(&to, Access::Write, &operation, &settled)?;
        self.device.claim(&from, Access::Read, &operation, &settled)?;
        self.counts[device].bytes_downloaded += bytes;
        self.run_unasked()
    }
}

fn not_empty(bytes: usize) -> Result<usize> {
    if bytes == 0 { Err(Kind::Misuse.because("an allocation of no bytes")) } else { Ok(bytes) }
}
