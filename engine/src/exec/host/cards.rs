//! The GPUs that a job has open, and how much of each it may use.

use std::{cell::Cell, cmp::Reverse};

use spmill_planner::job::Device;

use crate::{
    Error, ErrorKind, Result,
    exec::{
        backend::cuda::{self, Gpu},
        system::resident_bytes,
    },
};

/// The host memory that a context is expected to take, before the driver is loaded.
pub const LIKELY_CONTEXT: u64 = 384 << 20;

/// Host memory that the driver may take after a context is measured.
const DRIVER_GROWTH: u64 = 16 << 20;

/// GPU memory that is left for the driver, and for its rounding of allocations.
const RESERVE: u64 = 256 << 20;

pub struct Cards {
    all: Vec<Card>,
    /// What opening them added to the resident memory.
    pub host_bytes: u64,
}

pub struct Card {
    /// Unless it is only described.
    pub gpu: Option<Gpu>,
    pub number: usize,
    /// The bytes that may be allocated on it.
    pub room: Cell<u64>,
}

impl Cards {
    /// Those that `device` names. `cuda` takes each that opens, while their contexts leave half of `memory`.
    pub fn open(device: &Device, memory: u64, budget: u64) -> Result<Self> {
        let (before, listed) = (resident_bytes(), cuda::cards()?);
        let mut cards = Self { all: Vec::new(), host_bytes: 0 };
        for number in device.numbers(listed.len()) {
            let count = cards.all.len() as u64;
            let is_extra = *device == Device::Cuda && count > 0;
            if is_extra && cards.host_bytes / count * (count + 1) > memory / 2 {
                break;
            }
            let missing = || {
                Error::new(
                    ErrorKind::Device,
                    format!("there is no GPU {number}; the driver lists {}", listed.len()),
                )
            };
            let opened = listed.get(number).cloned().ok_or_else(missing).and_then(Gpu::open);
            let (free, gpu) = match opened.and_then(|gpu| Ok((gpu.free_memory()?, Some(gpu)))) {
                Err(_) if is_extra => continue,
                opened => opened?,
            };
            cards.all.push(Card {
                gpu,
                number,
                room: budget.min(free - RESERVE.min(free / 8)).into(),
            });
            cards.host_bytes =
                resident_bytes().saturating_sub(before) + DRIVER_GROWTH * (count + 1);
        }
        Ok(cards)
    }

    /// Stand-ins with so much `room`, for a forecast.
    pub fn described(device: &Device, room: u64) -> Self {
        let all = Vec::from_iter(device.numbers(1).into_iter().map(|number| Card {
            gpu: None,
            number,
            room: room.into(),
        }));
        Self { host_bytes: LIKELY_CONTEXT * all.len() as u64, all }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// So many of them, with the roomiest first.
    pub fn roomiest(&self, count: usize) -> Vec<&Card> {
        let mut cards = Vec::from_iter(&self.all);
        cards.sort_by_key(|card| Reverse(card.room.get()));
        cards.truncate(count);
        cards
    }

    /// The bytes uploaded to them all, and downloaded.
    pub fn traffic(&self) -> [u64; 2] {
        let each = self.all.iter().filter_map(|card| card.gpu.as_ref()).map(Gpu::traffic);
        each.fold([0; 2], |[up, down], [more_up, more_down]| [up + more_up, down + more_down])
    }
}

impl Card {
    /// Whether it really has `bytes` to give, which another process may have taken. If not, it is
    /// counted on for less from now on.
    pub fn confirm(&self, bytes: u64) -> Result<bool> {
        match self.gpu.as_ref().map_or(Ok(()), |gpu| gpu.try_allocating(bytes)) {
            Err(error) if error.kind() == ErrorKind::Memory => {
                self.room.set(bytes / 4 * 3);
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }
}
