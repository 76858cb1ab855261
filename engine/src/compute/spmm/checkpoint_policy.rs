//! Which of a panel's hops are worth saving.
//!
//! A panel may spend a share of its time on saves. That sets their number, and they are spread evenly,
//! since the panel's last hop keeps everything anyway.

use std::time::{Duration, Instant};

use spmill_planner::schedule::{Machine, Schedule, SpmmProblem};

/// The share of the time that saves may take.
const SHARE: f64 = 0.035;

/// A save is taken to cost at least this many seconds.
const LEAST_COST: f64 = 0.008;

pub struct CheckpointPolicy {
    /// The seconds that a save costs, and that a hop takes without one.
    cost: f64,
    hop: f64,
    began: Instant,
    /// When the hop before ended, and the last that a later run could start from.
    ended: Option<Instant>,
    safe: Instant,
    saves: f64,
    /// A time between saves that the user has fixed, whatever they cost.
    wait: Option<Duration>,
}

impl CheckpointPolicy {
    /// For a panel whose hop takes `bytes` to save.
    pub fn new(
        bytes: u64,
        wait: Option<Duration>,
        problem: &SpmmProblem,
        schedule: &Schedule,
        machine: &Machine,
    ) -> Self {
        // Saving a hop that would have stayed in memory costs a whole write. One that goes to scratch
        // anyway costs only fresh pages of the cache, and nothing if it bypasses the cache.
        let extra = match schedule.resident.panels {
            2 => 1.0,
            _ if 3 * bytes <= machine.page_cache => 0.5,
            _ => 0.0,
        };
        let cost = (extra * bytes as f64 / machine.rates.cache_write).max(LEAST_COST);
        let (hop, began) = (
            schedule.forecast.seconds / (problem.hops * schedule.panels.parts()) as f64,
            Instant::now(),
        );
        Self { cost, hop, began, ended: None, safe: began, saves: 0.0, wait }
    }

    /// Whether to save the next hop, of the `left` that the panel still has.
    pub fn is_due(&self, left: u64) -> bool {
        if let Some(wait) = self.wait {
            return self.safe.elapsed() >= wait;
        }
        let whole = self.began.elapsed().as_secs_f64() + self.hop * left as f64;
        self.fits(whole, self.safe.elapsed().as_secs_f64())
    }

    /// A hop has ended. It may have been `saved`, or be `safe` because a result holds it.
    pub fn hop_ended(&mut self, saved: bool, safe: bool) {
        let now = Instant::now();
        // The first hop is slowed by touching its memory, and so does not count.
        if let Some(before) = self.ended.replace(now) {
            self.hop = (now - before).as_secs_f64() - if saved { self.cost } else { 0.0 };
        }
        self.saves += f64::from(saved);
        self.safe = if safe { now } else { self.safe };
    }

    /// Whether a save suits a panel whose hops take `whole` seconds, of which `at_stake` are not yet safe.
    fn fits(&self, whole: f64, at_stake: f64) -> bool {
        let saves = (whole * SHARE / self.cost).floor();
        let interval = whole / (saves + 1.0);
        // The next hop is saved if its end is nearer to the interval's than the end of the one after.
        let at_stake_after_next = at_stake + self.hop;
        self.saves < saves && at_stake_after_next + self.hop / 2.0 >= interval
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of `hops` that take a second each, those that are saved at this `cost`.
    fn saved(hops: u32, cost: f64) -> Vec<u32> {
        let now = Instant::now();
        let (mut policy, mut last) = (
            CheckpointPolicy {
                cost,
                hop: 1.0,
                began: now,
                ended: None,
                safe: now,
                saves: 0.0,
                wait: None,
            },
            0,
        );
        let is_saved = |&hop: &u32| {
            let due = policy.fits(hops.into(), (hop - 1 - last).into());
            (policy.saves, last) = (policy.saves + f64::from(due), if due { hop } else { last });
            due
        };
        (1..hops).filter(is_saved).collect()
    }

    #[test]
    fn saves_are_spread_evenly_and_keep_within_their_share() {
        assert_eq!(saved(20, 1.0), [0; 0]);
        assert_eq!(saved(20, 0.5), [10]);
        assert_eq!(saved(20, 0.2), [5, 10, 15]);
        assert_eq!(saved(4, 0.01), [1, 2, 3]);
    }
}
