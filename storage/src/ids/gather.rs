//! The first half of numbering: ids go into dictionaries, and ends are written down as places.
//!
//! A mark does not end the open chunk, which would add a dictionary's keys to the merge each time.
//! It writes down the keys that are new, and a later run fills its own dictionary from those.

use std::{mem, ops::Range};

use serde::{Deserialize, Serialize};

use super::{
    BUFFER, Replay, Tape,
    dictionary::Dictionary,
    key::{self, Keys},
    numbered::Chunk,
    runs::Runs,
};
use crate::{
    File, IoContext, Result,
    checkpoint::{CheckpointScope, Prefix, Trail},
    entries::Place,
    worker_pool::WorkerPool,
};

/// The names of its files.
const TAPES: [&str; 4] = ["runs", "keys", "places", "weights"];

pub(super) struct Gather<'a> {
    io: IoContext<'a>,
    pool: WorkerPool,
    trail: Trail,
    pub dictionary: Dictionary,
    runs: Runs,
    keys: Tape,
    places: Tape,
    weights: Tape,
    counts: Counts,
}

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    starts: Vec<u64>,
    chunks: Vec<Chunk>,
    /// The open chunk's edges, its first slot, and where its keys start on their tape.
    edges: u64,
    first_slot: u64,
    first_key: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Mark {
    /// Where the edges go on, if there are more.
    rest: Option<Place>,
    tapes: [Prefix; 4],
    runs: Vec<Range<u64>>,
    slots: u64,
    open_ids: u32,
    counts: Counts,
}

/// What reading the ids leaves behind.
pub(super) struct Gathered {
    pub runs: Runs,
    /// Each space's first slot, which is that of its table's first row, and then the edges' first.
    pub starts: Vec<u64>,
    pub places: File,
    pub weights: File,
    pub chunks: Vec<Chunk>,
}

impl<'a> Gather<'a> {
    /// Takes up what is on `io.checkpoint`, and says where any more edges start.
    pub fn resume(dictionary: Dictionary, io: IoContext<'a>) -> Result<(Self, Option<Place>)> {
        let files = TAPES.map(|name| io.checkpoint.child(name).file(io));
        let files = files.into_iter().collect::<Result<Vec<_>>>()?;
        let (trail, found) = Trail::follow(io.checkpoint.child("marks"), |(), own| {
            let Some(mark) = own.fetch::<Mark>(io)? else { return Ok(None) };
            let sizes = mark.counts.chunks.iter().map(|chunk| chunk.ids).chain([mark.open_ids]);
            let mut is_sound = Chunk::fit(sizes, io.memory);
            for (prefix, file) in mark.tapes.iter().zip(&files) {
                is_sound = is_sound && prefix.rewind(file)?;
            }
            Ok(is_sound.then_some(mark))
        })?;
        if found.is_none() {
            files.iter().try_for_each(File::clear)?;
        }
        let Mark { rest, tapes, runs, slots, open_ids, counts } =
            found.unwrap_or(Mark { rest: Some(Place::default()), ..Mark::default() });
        let [tape, keys, places, weights] =
            [0, 1, 2, 3].map(|at| Tape::after(files[at].clone(), tapes[at].len));
        let (runs, pool) = (Runs { tape, runs, slots }, WorkerPool::new(io.threads));
        let mut gather = Self { io, pool, trail, dictionary, runs, keys, places, weights, counts };
        gather.reopen(open_ids).map(|()| (gather, rest))
    }

    /// Whether the node tables are still to come. No mark is left before the edges.
    pub fn is_new(&self) -> bool {
        self.counts.starts.is_empty()
    }

    /// Begins a space's node table, or after the last of them the edges.
    pub fn begin_space(&mut self) {
        self.counts.starts.push(self.runs.slots);
        self.counts.first_slot = self.runs.slots;
    }

    /// Empties the dictionary into a run.
    pub fn end_run(&mut self) -> Result<()> {
        self.runs.add(&mut self.dictionary, &self.pool)
    }

    /// Adds the edges that start at `place`.
    pub fn add(&mut self, keys: &Keys, place: Place) -> Result<()> {
        if self.trail.age() > 0 {
            self.mark(Some(place))?;
        }
        for ((key, hash), is_target) in keys.iter().zip([false, true].into_iter().cycle()) {
            self.places.put(&self.dictionary.place(key, hash)?.to_le_bytes())?;
            self.counts.edges += u64::from(is_target);
            if is_target && self.dictionary.is_full() {
                self.end_chunk()?;
            }
        }
        self.weights.put(bytemuck::cast_slice(&keys.weights))
    }

    /// Ends the edges.
    pub fn seal(&mut self) -> Result<()> {
        self.end_chunk()?;
        if self.io.checkpoint.is_enabled() { self.mark(None) } else { Ok(()) }
    }

    pub fn finish(self) -> Result<Gathered> {
        let Self { runs, places, weights, counts: Counts { starts, chunks, .. }, .. } = self;
        Ok(Gathered { runs, starts, places: places.finish()?, weights: weights.finish()?, chunks })
    }

    /// Lets go of what numbered edges have no use for.
    pub fn release(checkpoint: &CheckpointScope) {
        ["marks", "runs", "keys"].iter().for_each(|name| checkpoint.child(name).clear());
    }

    fn end_chunk(&mut self) -> Result<()> {
        self.end_run()?;
        let Counts { chunks, edges, first_slot, first_key, .. } = &mut self.counts;
        let ids = self.runs.slots - mem::replace(first_slot, self.runs.slots);
        chunks.push(Chunk { edges: mem::take(edges), ids: ids as u32 });
        *first_key = self.keys.len;
        Ok(())
    }

    fn mark(&mut self, rest: Option<Place>) -> Result<()> {
        self.dictionary.news().try_for_each(|key| self.keys.put_counted(key))?;
        let mark = Mark {
            rest,
            tapes: [
                self.runs.tape.prefix()?,
                self.keys.prefix()?,
                self.places.prefix()?,
                self.weights.prefix()?,
            ],
            runs: self.runs.runs.clone(),
            slots: self.runs.slots,
            open_ids: self.dictionary.len(),
            counts: mem::take(&mut self.counts),
        };
        self.trail.leave_with(|own| own.store(&mark, self.io))?;
        self.counts = mark.counts;
        Ok(())
    }

    /// Gives the open chunk's keys their places again. If they take several runs, it ends there.
    fn reopen(&mut self, ids: u32) -> Result<()> {
        let (mut keys, mut key) =
            (Replay::new(&self.keys.file, self.counts.first_key, BUFFER), Vec::new());
        for _ in 0..ids {
            keys.take_counted(&mut key)?;
            self.dictionary.place(&key, key::hash(&key))?;
            if self.dictionary.is_full() {
                self.io.progress.advance(0).and_then(|()| self.end_run())?;
            }
        }
        self.dictionary.news().for_each(drop);
        if self.runs.slots > self.counts.first_slot { self.end_chunk() } else { Ok(()) }
    }
}
