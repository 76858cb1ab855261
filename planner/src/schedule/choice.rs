//! Picks the fastest of a product's schedules, and says why it won or why none fits.

use spmill_matrix::{Bytes, first_where};

use super::{BudgetError, Forecast, GpuBudget, Machine};
use crate::job::Chunks;

/// A kind of product.
pub trait Problem {
    /// How one runs.
    type Schedule;

    /// The schedules that obey `given` and fit, as far as they are worth trying.
    fn candidates(&self, machine: &Machine, given: Chunks) -> impl Iterator<Item = Self::Schedule>;

    /// The fastest of them.
    fn fastest(&self, machine: &Machine, given: Chunks) -> Option<Self::Schedule>;

    /// What is reported of a schedule.
    fn summary(schedule: &Self::Schedule) -> Summary;
}

/// What is reported of any product's schedule.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// Which of the three schedules it is.
    pub name: &'static str,
    /// Its row, column and inner chunks.
    pub chunks: [u64; 3],
    /// Whether it sorts, which takes all the memory that it can use.
    pub sorts: bool,
    /// What it will cost.
    pub forecast: Forecast,
}

/// The fastest schedule that obeys `given`. A count past the length of its axis is capped.
pub fn plan<P: Problem>(
    work: &P,
    machine: &Machine,
    given: Chunks,
) -> Result<P::Schedule, BudgetError> {
    if let Some(schedule) = work.fastest(machine, given) {
        return Ok(schedule);
    }
    // Keep as many of the given counts as can be kept.
    let Chunks { rows, columns, inner } = given;
    let relaxed =
        [(None, columns, inner), (rows, columns, None), (None, columns, None), (None, None, None)];
    let fitting = relaxed
        .into_iter()
        .find_map(|(rows, columns, inner)| work.fastest(machine, Chunks { rows, columns, inner }));
    if let Some(schedule) = fitting {
        return Err(BudgetError::Counts { fitting: P::summary(&schedule).chunks });
    }
    let fits = |machine: Machine| work.fastest(&machine, Chunks::new()).is_some();
    let with_device = |memory| machine.gpu.map(|gpu| GpuBudget { memory, ..gpu });
    Err(match fits(Machine { gpu: with_device(1 << 60), ..*machine }) {
        true => BudgetError::DeviceMemory(least(1 << 10, |size| {
            fits(Machine { gpu: with_device(size), ..*machine })
        })),
        false => BudgetError::Memory(least(1 << 20, |memory| {
            fits(Machine { memory, gpu: with_device(1 << 60), ..*machine })
        })),
    })
}

/// The least multiple of `unit` that `fits`.
fn least(unit: u64, fits: impl Fn(u64) -> bool) -> Bytes {
    Bytes(unit * first_where(1..(1 << 60) / unit, |count| fits(count * unit)))
}

/// Why a schedule was chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// The given counts allow no other.
    Given,
    /// No other fits.
    Alone,
    /// It is taken wherever it fits, since the others only add work.
    Preferred,
    /// It is faster than the best of the others.
    Faster {
        /// That one's name.
        than: &'static str,
        /// Its row, column and inner chunks.
        chunks: [u64; 3],
        /// Its time beyond the winner's.
        by_seconds: f64,
    },
}

/// Why [`plan`] chose `winner`.
pub fn verdict<P: Problem>(
    work: &P,
    machine: &Machine,
    given: Chunks,
    winner: &Summary,
) -> Verdict {
    let runner_up = |given| {
        let all = work.candidates(machine, given).map(|schedule| P::summary(&schedule));
        quickest(all.filter(|other| other.name != winner.name), |other| &other.forecast)
    };
    match runner_up(given) {
        Some(Summary { name, chunks, forecast, .. }) => {
            match forecast.seconds - winner.forecast.seconds {
                by_seconds @ 0.0.. => Verdict::Faster { than: name, chunks, by_seconds },
                _ => Verdict::Preferred,
            }
        }
        None if runner_up(Chunks::new()).is_some() => Verdict::Given,
        None => Verdict::Alone,
    }
}

pub(super) fn quickest<S>(
    all: impl Iterator<Item = S>,
    forecast: impl Fn(&S) -> &Forecast,
) -> Option<S> {
    all.min_by(|a, b| forecast(a).seconds.total_cmp(&forecast(b).seconds))
}
