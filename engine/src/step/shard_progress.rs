//! How one run of a shard gets on with the others: whose turn it is, and how long it waits for them.

use std::{thread, time::Duration};

use spmill_storage::{
    Progress, Unit,
    checkpoint::{CheckpointScope, Turn},
};

use crate::Result;

/// How far one run of a shard has got.
pub struct ShardProgress {
    /// Whether the run has done its one stage, and so leaves its part of the next divided step to a
    /// later run.
    pub has_worked: bool,
    /// Once the run has stopped, the shards whose parts the job needs next. The list is empty if
    /// another shard is at work on a step that is not divided, or on joining the parts.
    pub missing: Option<Vec<u32>>,
    /// The locks that give this run the sole right to complete the current steps.
    turns: Vec<Turn>,
}

impl ShardProgress {
    pub fn new(has_worked: bool) -> Self {
        Self { has_worked, missing: None, turns: Vec::new() }
    }

    pub fn has_stopped(&self) -> bool {
        self.missing.is_some()
    }

    /// Takes the right to complete a step, and returns true. Stops the run if another shard has it.
    pub fn take_turn(&mut self, step: &CheckpointScope) -> Result<bool> {
        self.take_turns(std::slice::from_ref(step))
    }

    /// As [`take_turn`](Self::take_turn), for all of some fused `steps`. Shards may fuse differently,
    /// so each lists its steps in the job's order.
    pub fn take_turns(&mut self, steps: &[CheckpointScope]) -> Result<bool> {
        let turns = steps.iter().map_while(|step| step.turn().transpose());
        self.turns = turns.collect::<Result<_, _>>()?;
        let has_all = self.turns.len() == steps.len();
        self.has_worked = true;
        self.missing = (!has_all).then(Vec::new);
        Ok(has_all)
    }
}

/// How much longer a shard will wait for others that are at work.
pub struct Patience {
    limit: Duration,
    waited: Duration,
}

impl Patience {
    /// A shard sleeps in steps of this length, so that it sees a cancellation soon.
    const STEP: Duration = Duration::from_millis(5);

    /// Each pause is the time waited so far divided by this, which spares the file system.
    const BACK_OFF: u32 = 32;

    pub fn new(seconds: f64) -> Self {
        let limit = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        Self { limit, waited: Duration::ZERO }
    }

    /// Pauses before the caller looks again, and returns true. Returns false once the time is up.
    pub fn wait(&mut self, progress: &dyn Progress) -> Result<bool> {
        if self.waited >= self.limit {
            return Ok(false);
        }
        if self.waited.is_zero() {
            progress.begin("waiting for other shards", 0, Unit::Bytes);
        }
        let until = self.waited + self.waited / Self::BACK_OFF;
        while self.waited <= until {
            thread::sleep(Self::STEP);
            self.waited += Self::STEP;
            progress.advance(0)?;
        }
        Ok(true)
    }
}
