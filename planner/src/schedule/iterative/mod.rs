//! Schedules for the methods that repeat a product: iterations to a fixed point, and the SVD.
//!
//! Between products they make passes over tall *vectors*. What they keep from one product to the next
//! is a [`Holding`], and each product is scheduled in the memory that this leaves.

mod fixed_point;
mod repeated;
mod svd;

pub use fixed_point::{FixedPointSchedule, FixedPointWork};
pub use repeated::{Holding, Repeated, RepeatedSchedule};
pub use svd::{SvdSchedule, SvdWork};

use super::{
    Forecast, Machine, Ring,
    forecast::{Load, Phase},
};

/// What is always left for the phases that sort or copy, unless nothing large is held.
const LEAST_LEFT: u64 = 16 << 20;

/// All the passes over a method's vectors.
struct VectorPasses {
    read: f64,
    written: f64,
    core_seconds: f64,
    /// The most bytes of vectors that exist at once.
    footprint: u64,
    /// The fewest bytes that a pass must hold.
    strip_bytes: u64,
}

impl VectorPasses {
    /// Adds their cost to that of the products, which ran on what is `left` beside so many `held` bytes.
    fn add_to(
        &self,
        mut forecast: Forecast,
        holding: Holding,
        (left, held): (&Machine, u64),
    ) -> Option<Forecast> {
        let ring = Ring::for_copy(left, self.strip_bytes, self.footprint).ok()?;
        let mut load = Load::on(left);
        load.core_seconds = self.core_seconds;
        if holding.vectors {
            load.core_seconds += (self.read + self.written) / left.rates.cache_read;
        } else {
            let is_cached = self.footprint <= left.page_cache;
            load.read(self.read, is_cached, left.rates.cache_read);
            load.write(self.written, is_cached);
            forecast.scratch_bytes = forecast.scratch_bytes.saturating_add(self.footprint);
        }
        load.add_to(&mut forecast, Phase::Work);
        forecast.host_bytes = held + forecast.host_bytes.max(left.overhead() + ring.footprint());
        Some(forecast)
    }
}

/// Returns what is left of a machine beside the bytes of a holding, if that is enough.
fn beside(machine: &Machine, held: u64) -> Option<Machine> {
    let fits = held == 0 || held.saturating_add(LEAST_LEFT) <= machine.spare();
    fits.then(|| Machine { memory: machine.memory - held, ..*machine })
}
