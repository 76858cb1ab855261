//! One of several processes that share a job.

use std::{fmt, ops::Range, str::FromStr, thread, time::Duration};

use spmill_matrix::{Shape, Split};
use spmill_storage::{
    Progress, Unit,
    checkpoint::{CheckpointScope, Turn},
};

use crate::{Error, Result};

/// A larger number of shards is surely a mistake.
const MOST: u32 = 1 << 16;

/// One of the processes that share a job through a file system. It parses from `I/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u32,
    count: u32,
}

impl Shard {
    /// Shard `index` of `count`, counting from 0.
    pub fn new(index: u32, count: u32) -> Result<Self> {
        match count {
            1..=MOST if index < count => Ok(Self { index, count }),
            1..=MOST => Err(Error::job(format!(
                "shards count from 0, so the last of {count} is {}/{count}",
                count - 1
            ))),
            _ => Err(Error::job(format!("a job has from 1 to {MOST} shards, not {count}"))),
        }
    }

    /// Its number, from 0.
    pub fn index(self) -> u32 {
        self.index
    }

    /// The number of shards.
    pub fn count(self) -> u32 {
        self.count
    }

    /// Returns the shard's even share of an axis, which is empty if there are more shards than `len`.
    pub(crate) fn of(self, len: u64) -> Range<u64> {
        let (split, index) = (Split::even(len, self.count.into()), self.index.into());
        if index < split.parts() { split.part(index) } else { len..len }
    }

    /// Returns the shape of the shard's columns of a matrix.
    pub(crate) fn columns_of(self, matrix: &Shape) -> Result<Shape> {
        let own = self.of(matrix.columns());
        Shape::new(&[matrix.rows(), own.end - own.start]).map_err(Error::job)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let (index, count) = numbers.ok_or_else(|| {
            Error::job(format!("write a shard as I/N, such as 0/4, not `{text}`"))
        })?;
        Self::new(index, count)
    }
}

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
