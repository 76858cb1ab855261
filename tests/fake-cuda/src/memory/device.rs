//! The memory of all the devices, in one address space, and a kernel's view of it.
//!
//! An address holds the number of its allocation above bit 40, and an offset below. Numbers are
//! not reused, so neither an overrun nor a stale pointer lands in a neighbour.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::footprint::Footprint;
use super::history::{History, Use};
use super::{Access, POISON};
use crate::clock::{Clock, Operation};
use crate::error::wrong_device;
use crate::ptx::{Global, Launch};
use crate::{Error, Kind, Result};

const OFFSET_BITS: u32 = 40;
/// The bytes of a kernel's widest access.
const WIDEST: usize = size_of::<u128>();

/// Bytes that lie within one allocation.
#[derive(Clone)]
pub struct Span {
    number: usize,
    bytes: Range<usize>,
}

#[derive(Default)]
struct Allocation {
    owner: usize,
    /// Zero once it is freed.
    len: usize,
    /// Each byte XOR [`POISON`], so that the system's zero pages are poison without being touched.
    /// [`WIDEST`] spare bytes follow, so that every load can be of that width.
    cells: Vec<u8>,
    history: History,
}

#[derive(Default)]
pub struct Memory {
    /// Every allocation ever made. Number 0 is at address `1 << OFFSET_BITS`.
    allocations: Vec<Allocation>,
}

impl Memory {
    pub fn bytes(&self, owner: usize) -> usize {
        self.allocations.iter().filter(|a| a.owner == owner).map(|a| a.len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.allocations.iter().all(|allocation| allocation.len == 0)
    }

    pub fn owner_of(&self, address: u64) -> Option<usize> {
        let (number, offset) = split(address);
        self.allocations.get(number).filter(|a| offset < a.len).map(|a| a.owner)
    }

    pub fn allocate(&mut self, len: usize, owner: usize) -> u64 {
        let cells = vec![0; len + WIDEST];
        self.allocations.push(Allocation { owner, len, cells, history: History::default() });
        (self.allocations.len() as u64) << OFFSET_BITS
    }

    /// Frees an allocation, all of whose users have run and must be in `known`.
    pub fn free(&mut self, address: u64, known: &Clock) -> Result {
        let (number, offset) = split(address);
        if offset > 0 || self.allocations.get(number).is_none_or(|allocation| allocation.len == 0) {
            return Err(Kind::Misuse.because(format!("{address:#x} is not a live allocation")));
        }
        if let Some(operation) = self.allocations[number].history.in_flight(known) {
            let details = format!("{} is freed with no wait for {operation}", self.name(number));
            return Err(Kind::EarlyReuse.because(details));
        }
        self.allocations[number] = Allocation::default();
        Ok(())
    }

    /// Frees the allocations of an idle device, and counts them.
    pub fn free_all(&mut self, owner: usize) -> usize {
        let live = self.allocations.iter_mut().filter(|a| a.owner == owner && a.len > 0);
        live.map(mem::take).count()
    }

    /// The bytes that `device` finds at `address`.
    #[inline]
    pub fn span(&self, address: u64, len: usize, device: usize) -> Result<Span> {
        let (number, start) = split(address);
        let bytes = start..start.saturating_add(len);
        match self.allocations.get(number) {
            Some(a) if bytes.end <= a.len && a.owner == device => Ok(Span { number, bytes }),
            _ => Err(self.fault(address, Span { number, bytes }, device)),
        }
    }

    /// Checks a copy's use of `span` for races.
    pub fn claim(
        &mut self,
        span: &Span,
        access: Access,
        operation: &Arc<Operation>,
        settled: &Clock,
    ) -> Result {
        let ranges = vec![span.bytes.clone()];
        self.record(span.number, Use { operation: operation.clone(), access, ranges }, settled)
    }

    pub fn read(&self, span: &Span) -> Vec<u8> {
        let cells = &self.allocations[span.number].cells[span.bytes.clone()];
        cells.iter().map(|cell| cell ^ POISON).collect()
    }

    pub fn write(&mut self, span: &Span, bytes: &[u8]) {
        let cells = &mut self.allocations[span.number].cells[span.bytes.clone()];
        cells.iter_mut().zip(bytes).for_each(|(cell, byte)| *cell = byte ^ POISON);
    }

    /// Runs a kernel, and checks the bytes that it used for races.
    pub fn run(&mut self, launch: &Launch, operation: &Arc<Operation>, settled: &Clock) -> Result {
        let footprints = self.allocations.iter().map(|_| None).collect();
        let device = operation.device;
        let mut view = View {
            memory: self,
            device,
            threads: Vec::new(),
            running: 0,
            atomic: Vec::new(),
            footprints,
        };
        let outcome = launch.run(&mut view).and_then(|()| view.end_atomics());

        // A kernel that runs ahead of its input tends to fault on what it finds there. The race is
        // the cause, so it is looked for first, among the accesses made up to the fault.
        (0..view.threads.len()).for_each(|thread| view.retire(thread));
        for (number, footprint) in view.footprints.into_iter().enumerate() {
            let Some(mut footprint) = footprint else { continue };
            for access in [Access::Read, Access::Write] {
                let ranges = footprint.ranges(access);
                self.record(number, Use { operation: operation.clone(), access, ranges }, settled)?;
            }
        }
        outcome.map_err(|error| error.at(operation))
    }

    fn record(&mut self, number: usize, new: Use, settled: &Clock) -> Result {
        let outcome = self.allocations[number].history.record(new, settled);
        outcome.map_err(|error| error.at(self.name(number)))
    }

    fn name(&self, number: usize) -> String {
        match self.allocations[number].len {
            0 => format!("the freed device allocation {number}"),
            len => format!("device allocation {number} of {len} bytes"),
        }
    }

    #[cold]
    fn fault(&self, address: u64, Span { number, bytes }: Span, device: usize) -> Error {
        match self.allocations.get(number) {
            Some(&Allocation { owner, len: 1.., .. }) if owner != device => {
                wrong_device(self.name(number), owner, "used on a stream", device)
            }
            Some(_) => {
                Kind::StrayAccess.because(format!("bytes {bytes:?} of {}", self.name(number)))
            }
            None => Kind::StrayAccess.because(format!("{address:#x} is not device memory")),
        }
    }
}

/// The number of an address's allocation, and its offset there.
#[inline]
fn split(address: u64) -> (usize, usize) {
    (((address >> OFFSET_BITS) as usize).wrapping_sub(1), (address % (1 << OFFSET_BITS)) as usize)
}

/// Memory as one launch sees it. Nothing orders its threads, so no two may conflict.
struct View<'a> {
    memory: &'a mut Memory,
    device: usize,
    /// The accesses of each thread that has not ended, kept apart because they may overlap each other.
    threads: Vec<Vec<(Span, Access)>>,
    running: usize,
    /// The words that atomics have written.
    atomic: Vec<(Span, Access)>,
    /// The finished threads' accesses, by allocation.
    footprints: Vec<Option<Footprint>>,
}

impl View<'_> {
    #[inline]
    fn touch(&mut self, address: u64, len: usize, access: Access) -> Result<Span> {
        let span = self.memory.span(address, len, self.device)?;
        self.check(&span, access)?;
        self.threads[self.running].push((span.clone(), access));
        Ok(span)
    }

    #[inline]
    fn check(&self, Span { number, bytes }: &Span, access: Access) -> Result {
        if self.footprints[*number].as_ref().is_some_and(|others| others.conflicts(bytes, access)) {
            let name = self.memory.name(*number);
            let details = format!("two threads use bytes {bytes:?} of {name}, and one writes them");
            return Err(Kind::Race.because(details));
        }
        Ok(())
    }

    /// Checks the atomics against all other accesses, as if one more thread had made them.
    fn end_atomics(&mut self) -> Result {
        self.switch_to(0);
        self.threads[0] = mem::take(&mut self.atomic);
        self.end_thread()
    }

    fn retire(&mut self, thread: usize) {
        for (Span { number, bytes }, access) in self.threads[thread].drain(..) {
            let empty = || Footprint::new(self.memory.allocations[number].len);
            self.footprints[number].get_or_insert_with(empty).add(&bytes, access);
        }
    }
}

impl Global for View<'_> {
    #[inline]
    fn load(&mut self, address: u64, len: usize) -> Result<u128> {
        let Span { number, bytes } = self.touch(address, len, Access::Read)?;
        let cells = &self.memory.allocations[number].cells[bytes.start..];
        let cells = cells.first_chunk().expect("spare bytes follow every allocation");
        Ok(u128::from_le_bytes(*cells) ^ u128::from_le_bytes([POISON; WIDEST]))
    }

    fn store(&mut self, address: u64, len: usize, value: u128) -> Result {
        let span = self.touch(address, len, Access::Write)?;
        self.memory.write(&span, &value.to_le_bytes());
        Ok(())
    }

    fn set_bits(&mut self, address: u64, bits: u32) -> Result {
        let span = self.memory.span(address, size_of::<u32>(), self.device)?;
        let old = u32::from_le_bytes(self.memory.read(&span).try_into().expect("it is a word"));
        self.memory.write(&span, &(old | bits).to_le_bytes());
        self.atomic.push((span, Access::Write));
        Ok(())
    }

    fn switch_to(&mut self, thread: usize) {
        self.threads.resize_with(self.threads.len().max(thread + 1), Vec::new);
        self.running = thread;
    }

    /// Others may have ended while it waited at a barrier, so its accesses are checked again.
    fn end_thread(&mut self) -> Result {
        self.threads[self.running]
            .iter()
            .try_for_each(|(span, access)| self.check(span, *access))?;
        self.retire(self.running);
        Ok(())
    }
}
