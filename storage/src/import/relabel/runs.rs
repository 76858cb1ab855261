//! Sorted runs of keys in a scratch file, and their merge. Keys vary in length, so the external
//! sort cannot take them.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    ops::Range,
};

use crate::{
    checkpoint::IoContext,
    ids::{
        dictionary::Dictionary,
        key::MAX_ID,
        spool::{BUFFER, SpoolReader, SpoolWriter},
    },
    io::{File, Result, WorkerPool},
};

/// Runs of keys, each key with its *slot*. A slot is the key's dictionary index plus the sizes of
/// all earlier dictionaries.
pub(super) struct KeyRuns {
    pub spool: SpoolWriter,
    /// The byte range of each run.
    pub runs: Vec<Range<u64>>,
    pub slots: u64,
}

impl KeyRuns {
    fn new(io: IoContext<'_>) -> Result<Self> {
        Ok(Self { spool: SpoolWriter::new(io)?, runs: Vec::new(), slots: 0 })
    }

    /// Empties `dictionary` into a run.
    pub fn add(&mut self, dictionary: &mut Dictionary, pool: &WorkerPool) -> Result<()> {
        let (start, first) = (self.spool.len, self.slots);
        self.slots += u64::from(dictionary.len());
        dictionary.drain(pool, |key, index| self.put(key, first + u64::from(index)))?;
        self.runs.push(start..self.spool.len);
        Ok(())
    }

    fn put(&mut self, key: &[u8], slot: u64) -> Result<()> {
        self.spool.put_with_length(key).and_then(|()| self.spool.put(&slot.to_le_bytes()))
    }

    /// Calls `visit` with all the keys in order, and equal keys in the order of their slots. It
    /// takes as many merge passes as `io.memory` calls for.
    pub fn merge(
        self,
        io: IoContext<'_>,
        visit: impl FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let fan_in = (io.memory.0 as usize / (BUFFER + MAX_ID)).max(2);
        let (mut file, mut runs) = (self.spool.finish()?, self.runs);
        while runs.len() > fan_in {
            let mut longer = Self::new(io)?;
            for group in runs.chunks(fan_in) {
                let start = longer.spool.len;
                merge(&file, group, |key, slot| {
                    io.progress.advance(0).and_then(|()| longer.put(key, slot))
                })?;
                longer.runs.push(start..longer.spool.len);
            }
            (file, runs) = (longer.spool.finish()?, longer.runs);
        }
        merge(&file, &runs, visit)
    }
}

fn merge(
    file: &File,
    runs: &[Range<u64>],
    mut visit: impl FnMut(&[u8], u64) -> Result<()>,
) -> Result<()> {
    let open = |run: &Range<u64>| (SpoolReader::new(file, run.start, BUFFER), run.end - run.start);
    let mut unread: Vec<_> = runs.iter().map(open).collect();
    // Reads a run's next key and slot, and returns false at the run's end.
    let mut advance = |(key, slot, run): &mut (Vec<u8>, u64, usize)| -> Result<bool> {
        let (reader, left) = &mut unread[*run];
        if *left == 0 {
            return Ok(false);
        }
        reader.take_with_length(key)?;
        reader.take(bytemuck::bytes_of_mut(slot))?;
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
