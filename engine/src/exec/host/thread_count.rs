//! How many threads a budget can afford.
//!
//! Each thread has a stack, scratch and a heap of its own, which is not given back between phases. So a
//! small budget gets fewer threads than were asked for. That changes no bit of a result.

use spmill_planner::schedule::PROGRAM;
use spmill_storage::IoContext;

/// The memory above the floor that earns one thread.
const EARNS_A_THREAD: u64 = 1 << 20;

/// The most that one more thread adds to a step's least memory.
const MOST_FOR_A_THREAD: u64 = EARNS_A_THREAD / 2;

/// The floor itself has room for this many.
const AT_THE_FLOOR: usize = 2;

/// As many of the `wanted` threads as `memory` affords.
pub fn affordable(wanted: usize, memory: u64) -> usize {
    let earned = memory.saturating_sub(PROGRAM + IoContext::FLOOR.0) / EARNS_A_THREAD;
    wanted.min((earned as usize).max(AT_THE_FLOOR))
}

/// A step needs `least` memory on the threads that it has `now`, but more memory brings more threads.
/// This much has room for those too, even once it is rounded up to a mebibyte.
pub fn enough_memory(least: u64, now: usize, wanted: usize) -> u64 {
    let mut memory = least;
    loop {
        let more = affordable(wanted, memory.saturating_add(EARNS_A_THREAD)).saturating_sub(now);
        let needed = least.saturating_add(more as u64 * MOST_FOR_A_THREAD);
        if needed <= memory {
            return memory;
        }
        memory = needed;
    }
}
