//! Pinned host memory. A copy borrows its bytes from when it is enqueued until the host has waited
//! for it, however early it happens to run.
//!
//! Borrowed bytes are compared with a snapshot, which finds any change, even one by a system call.
//! A read leaves no such trace, so a download's destination is also poisoned and made to trap.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::history::{History, Use};
use super::mapping::{Mapping, Trap};
use super::{Access, POISON, overlap};
use crate::clock::{Clock, Operation};
use crate::error::wrong_device;
use crate::{Code, Error, Kind, Result, Violation};

/// Bytes that lie within one allocation.
#[derive(Clone)]
pub struct Span {
    base: usize,
    bytes: Range<usize>,
}

struct Loan {
    operation: Arc<Operation>,
    access: Access,
    bytes: Range<usize>,
}

struct Allocation {
    name: String,
    owner: usize,
    /// Whether other devices may copy it too.
    portable: bool,
    mapping: Mapping,
    /// What each borrowed byte must be.
    snapshot: Vec<u8>,
    loans: Vec<Loan>,
    history: History,
}

#[derive(Default)]
pub struct Memory {
    /// By address.
    live: BTreeMap<usize, Allocation>,
    made: usize,
}

impl Memory {
    pub fn bytes(&self, owner: usize) -> usize {
        self.live.values().filter(|a| a.owner == owner).map(|a| a.snapshot.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    pub fn allocate(&mut self, len: usize, owner: usize, portable: bool) -> Result<*mut u8> {
        let mut mapping = Mapping::new(len).ok_or(Code::OUT_OF_MEMORY)?;
        mapping.bytes_mut(0..len).fill(POISON);
        let address = mapping.address();
        let allocation = Allocation {
            name: format!("pinned allocation {} of {len} bytes", self.made),
            owner,
            portable,
            mapping,
            snapshot: vec![0; len],
            loans: Vec::new(),
            history: History::default(),
        };
        self.live.insert(address.addr(), allocation);
        self.made += 1;
        Ok(address)
    }

    pub fn free(&mut self, address: usize) -> Result {
        let Some(Allocation { name, loans, .. }) = self.live.remove(&address) else {
            return Err(Kind::Misuse.because(format!("{address:#x} is not a pinned allocation")));
        };
        loans.first().map_or(Ok(()), |Loan { operation, .. }| {
            Err(Kind::EarlyReuse.because(format!("{name} is freed with no wait for {operation}")))
        })
    }

    /// Frees a device's allocations, and counts them.
    pub fn free_all(&mut self, owner: usize) -> Result<usize> {
        let own = self.live.iter().filter(|(_, allocation)| allocation.owner == owner);
        let own: Vec<_> = own.map(|(&address, _)| address).collect();
        own.iter().try_for_each(|&address| self.free(address)).map(|()| own.len())
    }

    /// The bytes that `device` finds at `address`.
    pub fn span(&self, address: usize, len: usize, device: usize) -> Result<Span> {
        let below = self.live.range(..=address).next_back();
        let Some((&base, allocation)) =
            below.filter(|(base, a)| address - *base < a.snapshot.len())
        else {
            let details = format!("an asynchronous copy uses {address:#x}, which is not pinned");
            return Err(Kind::Misuse.because(details));
        };
        if allocation.owner != device && !allocation.portable {
            let what = format!("the unportable {}", allocation.name);
            return Err(wrong_device(what, allocation.owner, "used on a stream", device));
        }
        let bytes = address - base..(address - base).saturating_add(len);
        if bytes.end > allocation.snapshot.len() {
            return Err(
                Kind::StrayAccess.because(format!("bytes {bytes:?} of {}", allocation.name))
            );
        }
        Ok(Span { base, bytes })
    }

    /// Lends `span` to a copy that has just been enqueued.
    pub fn lend(
        &mut self,
        span: &Span,
        access: Access,
        operation: &Arc<Operation>,
        settled: &Clock,
    ) -> Result {
        let (allocation, bytes) = (self.checked(span)?, &span.bytes);
        let new = Use { operation: operation.clone(), access, ranges: vec![bytes.clone()] };
        allocation.history.record(new, settled).map_err(|error| error.at(&allocation.name))?;

        // An earlier copy that has borrowed some of these bytes still needs them.
        let shared = allocation.loans.iter().any(|loan| overlap(&loan.bytes, bytes).is_some());
        if access == Access::Write && !shared {
            allocation.mapping.bytes_mut(bytes.clone()).fill(POISON);
        }
        allocation.snapshot[bytes.clone()].copy_from_slice(allocation.mapping.bytes(bytes.clone()));
        allocation.loans.push(Loan { operation: operation.clone(), access, bytes: bytes.clone() });
        allocation.set_traps();
        Ok(())
    }

    /// Ends the loans of the copies in `known`.
    pub fn give_back(&mut self, known: &Clock) -> Result {
        for allocation in self.live.values_mut() {
            let is_over = |loan: &mut Loan| known.includes(&loan.operation);
            let over: Vec<_> = allocation.loans.extract_if(.., is_over).collect();
            over.iter().try_for_each(|loan| allocation.check(loan))?;
            if over.iter().any(|loan| loan.access == Access::Write) {
                allocation.set_traps();
            }
        }
        Ok(())
    }

    pub fn read(&mut self, span: &Span) -> Result<&[u8]> {
        Ok(&self.checked(span)?.snapshot[span.bytes.clone()])
    }

    pub fn write(&mut self, span: &Span, bytes: &[u8]) -> Result {
        let allocation = self.checked(span)?;
        allocation.snapshot[span.bytes.clone()].copy_from_slice(bytes);
        allocation.mapping.bytes_mut(span.bytes.clone()).copy_from_slice(bytes);
        Ok(())
    }

    /// The allocation of `span`, if the host has left the loans that meet `span` alone.
    fn checked(&mut self, span: &Span) -> Result<&mut Allocation> {
        let allocation = self.live.get_mut(&span.base).expect("borrowed memory cannot be freed");
        let mut met = allocation.loans.iter().filter(|l| overlap(&l.bytes, &span.bytes).is_some());
        met.try_for_each(|loan| allocation.check(loan))?;
        Ok(allocation)
    }
}

impl Allocation {
    fn check(&self, loan: &Loan) -> Result {
        if self.mapping.bytes(loan.bytes.clone()) == &self.snapshot[loan.bytes.clone()] {
            return Ok(());
        }
        Err(Error::Violation(self.early_reuse("wrote", loan)))
    }

    fn set_traps(&mut self) {
        let downloads = self.loans.iter().filter(|loan| loan.access == Access::Write);
        let traps = downloads.map(|loan| Trap {
            bytes: loan.bytes.clone(),
            report: format!("{}\n", self.early_reuse("touched", loan)),
        });
        self.mapping.set_traps(traps.collect());
    }

    fn early_reuse(&self, verb: &str, Loan { operation, bytes, .. }: &Loan) -> Violation {
        let name = &self.name;
        let details = format!(
            "the host {verb} within bytes {bytes:?} of {name} with no wait for {operation}"
        );
        Violation { kind: Kind::EarlyReuse, details }
    }
}
