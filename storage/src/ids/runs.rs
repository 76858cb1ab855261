//! Sorted runs of keys in a scratch file, and their merge. Keys have any length, which is why the
//! sorter cannot do this.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    ops::Range,
};

use super::{BUFFER, Replay, Tape, dictionary::Dictionary, key::MAX_ID};
use crate::{File, IoContext, Result, worker_pool::WorkerPool};

/// Each key comes with a *slot*: its place in its dictionary, after all those of earlier ones.
pub(super) struct Runs {
    pub tape: Tape,
    /// The bytes of each run.
    pub runs: Vec<Range<u64>>,
    pub slots: u64,
}

impl Runs {
    fn new(io: IoContext<'_>) -> Result<Self> {
        Ok(Self { tape: Tape::new(io)?, runs: Vec::new(), slots: 0 })
    }

    /// Empties `dictionary` into a run.
    pub fn add(&mut self, dictionary: &mut Dictionary, pool: &WorkerPool) -> Result<()> {
        let (start, first) = (self.tape.len, self.slots);
        self.slots += u64::from(dictionary.len());
        dictionary.drain(pool, |key, place| self.put(key, first + u64::from(place)))?;
        self.runs.push(start..self.tape.len);
        Ok(())
    }

    fn put(&mut self, key: &[u8], slot: u64) -> Result<()> {
        self.tape.put_counted(key).and_then(|()| self.tape.put(&slot.to_le_bytes()))
    }

    /// Shows `visit` all the keys in order, and equal ones by their slots, in as many passes as
    /// `io.memory` calls for.
    pub fn merge(
        self,
        io: IoContext<'_>,
        visit: impl FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let fan_in = (io.memory.0 as usize / (BUFFER + MAX_ID)).max(2);
        let (mut file, mut runs) = (self.tape.finish()?, self.runs);
        while runs.len() > fan_in {
            let mut longer = Self::new(io)?;
            for group in runs.chunks(fan_in) {
                let start = longer.tape.len;
                merge(&file, group, |key, slot| {
                    io.progress.advance(0).and_then(|()| longer.put(key, slot))
                })?;
                longer.runs.push(start..longer.tape.len);
            }
            (file, runs) = (longer.tape.finish()?, longer.runs);
        }
        merge(&file, &runs, visit)
    }
}

fn merge(
    file: &File,
    runs: &[Range<u64>],
    mut visit: impl FnMut(&[u8], u64) -> Result<()>,
) -> Result<()> {
    let open = |run: &Range<u64>| (Replay::new(file, run.start, BUFFER), run.end - run.start);
    let mut unread: Vec<_> = runs.iter().map(open).collect();
    // Moves a run's head on, and says whether there was more.
    let mut advance = |(key, slot, run): &mut (Vec<u8>, u64, usize)| -> Result<bool> {
        let (replay, left) = &mut unread[*run];
        if *left == 0 {
            return Ok(false);
        }
        replay.take_counted(key)?;
        replay.take(bytemuck::bytes_of_mut(slot))?;
        *left -= key.len() as u64 + 10;
        Ok(true)
    };
    let mut heads = BinaryHeap::new();
    for mut head in (0..runs.len()).map(|run| (Vec::new(), 0, run)) {
        heads.extend(advance(&mut head)?.then_some(Reverse(head)));
    }
    while let Some(mut least) = heads.peek_mut() {
        visit(&least.0.0, least.0.1)?;
        if !advance(&mut least.0)? {
            PeekMut::pop(least);
        }
    }
    Ok(())
}
