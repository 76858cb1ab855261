//! The first pass of numbering, which puts ids into dictionaries and writes each edge as two
//! dictionary indices.
//!
//! A resume point does not end the current chunk, which would add a dictionary's keys to the merge
//! each time. It saves the new keys instead, and a later run refills its own dictionary from them.

use std::{mem, ops::Range};

use serde::{Deserialize, Serialize};

use super::{edge_chunk::EdgeChunk, runs::KeyRuns};
use crate::{
    checkpoint::{CheckpointScope, FilePrefix, IoContext, ResumeLog},
    entries::Position,
    ids::{
        dictionary::Dictionary,
        key::{self, KeyBatch},
        spool::{BUFFER, SpoolReader, SpoolWriter},
    },
    io::{File, Result, WorkerPool},
};

/// The checkpoint scopes of the pass's files.
const SPOOLS: [&str; 4] = ["runs", "keys", "places", "weights"];

pub(super) struct IdCollector<'a> {
    io: IoContext<'a>,
    pool: WorkerPool,
    resume_log: ResumeLog,
    pub dictionary: Dictionary,
    runs: KeyRuns,
    keys: SpoolWriter,
    indices: SpoolWriter,
    weights: SpoolWriter,
    counts: ChunkCounts,
}

#[derive(Default, Serialize, Deserialize)]
struct ChunkCounts {
    starts: Vec<u64>,
    chunks: Vec<EdgeChunk>,
    /// The number of edges in the current chunk. The next two fields are the chunk's first slot,
    /// and the offset of its keys in their file.
    edges: u64,
    first_slot: u64,
    first_key: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct CollectMark {
    /// The position of the unread edges, or `None` at the end.
    rest: Option<Position>,
    spools: [FilePrefix; 4],
    runs: Vec<Range<u64>>,
    slots: u64,
    open_ids: u32,
    counts: ChunkCounts,
}

/// The output of the first pass.
pub(super) struct CollectedIds {
    pub runs: KeyRuns,
    /// The first slot of each id space's node table, followed by the first slot of the edges.
    pub starts: Vec<u64>,
    pub indices: File,
    pub weights: File,
    pub chunks: Vec<EdgeChunk>,
}

impl<'a> IdCollector<'a> {
    /// Resumes the pass in `io.checkpoint`. Also returns the position of the unread edges, if there
    /// are any.
    pub fn resume(dictionary: Dictionary, io: IoContext<'a>) -> Result<(Self, Option<Position>)> {
        let files = SPOOLS.map(|name| io.checkpoint.child(name).file(io));
        let files = files.into_iter().collect::<Result<Vec<_>>>()?;
        let (resume_log, found) = ResumeLog::recover(io.checkpoint.child("marks"), |(), own| {
            let Some(mark) = own.fetch::<CollectMark>(io)? else { return Ok(None) };
            let sizes = mark.counts.chunks.iter().map(|chunk| chunk.ids).chain([mark.open_ids]);
            let mut is_sound = EdgeChunk::fit(sizes, io.memory);
            for (prefix, file) in mark.spools.iter().zip(&files) {
                is_sound = is_sound && prefix.rewind(file)?;
            }
            Ok(is_sound.then_some(mark))
        })?;
        if found.is_none() {
            files.iter().try_for_each(File::clear)?;
        }
        let CollectMark { rest, spools, runs, slots, open_ids, counts } = found
            .unwrap_or(CollectMark { rest: Some(Position::default()), ..CollectMark::default() });
        let [spool, keys, indices, weights] =
            [0, 1, 2, 3].map(|at| SpoolWriter::after(files[at].clone(), spools[at].len));
        let runs = KeyRuns { spool, runs, slots };
        let pool = WorkerPool::new(io.threads);
        let mut collector =
            Self { io, pool, resume_log, dictionary, runs, keys, indices, weights, counts };
        collector.reopen(open_ids).map(|()| (collector, rest))
    }

    /// Whether the node tables have still to be read. Resume points are saved only after them.
    pub fn is_new(&self) -> bool {
        self.counts.starts.is_empty()
    }

    /// Begins the next id space's node table or, after the last of them, the edges.
    pub fn begin_space(&mut self) {
        self.counts.starts.push(self.runs.slots);
        self.counts.first_slot = self.runs.slots;
    }

    /// Empties the dictionary into a run.
    pub fn end_run(&mut self) -> Result<()> {
        self.runs.add(&mut self.dictionary, &self.pool)
    }

    /// Adds a batch of edges that starts at `place` in the input.
    pub fn add(&mut self, keys: &KeyBatch, place: Position) -> Result<()> {
        if self.resume_log.checkpoints_since_mark() > 0 {
            self.mark(Some(place))?;
        }
        for ((key, hash), is_target) in keys.iter().zip([false, true].into_iter().cycle()) {
            self.indices.put(&self.dictionary.index_of(key, hash)?.to_le_bytes())?;
            self.counts.edges += u64::from(is_target);
            if is_target && self.dictionary.is_full() {
                self.end_chunk()?;
            }
        }
        self.weights.put(bytemuck::cast_slice(&keys.weights))
    }

    /// Ends the last chunk, and records that all edges have been read.
    pub fn seal(&mut self) -> Result<()> {
        self.end_chunk()?;
        if self.io.checkpoint.is_enabled() { self.mark(None) } else { Ok(()) }
    }

    pub fn finish(self) -> Result<CollectedIds> {
        let Self { runs, indices, weights, counts: ChunkCounts { starts, chunks, .. }, .. } = self;
        Ok(CollectedIds {
            runs,
            starts,
            indices: indices.finish()?,
            weights: weights.finish()?,
            chunks,
        })
    }

    /// Clears the scopes that are no longer needed once the edges are numbered.
    pub fn release(checkpoint: &CheckpointScope) {
        ["marks", "runs", "keys"].iter().for_each(|name| checkpoint.child(name).clear());
    }

    fn end_chunk(&mut self) -> Result<()> {
        self.end_run()?;
        let ChunkCounts { chunks, edges, first_slot, first_key, .. } = &mut self.counts;
        let ids = self.runs.slots - mem::replace(first_slot, self.runs.slots);
        chunks.push(EdgeChunk { edges: mem::take(edges), ids: ids as u32 });
        *first_key = self.keys.len;
        Ok(())
    }

    fn mark(&mut self, rest: Option<Position>) -> Result<()> {
        self.dictionary.new_keys().try_for_each(|key| self.keys.put_with_length(key))?;
        let mark = CollectMark {
            rest,
            spools: [
                self.runs.spool.prefix()?,
                self.keys.prefix()?,
                self.indices.prefix()?,
                self.weights.prefix()?,
            ],
            runs: self.runs.runs.clone(),
            slots: self.runs.slots,
            open_ids: self.dictionary.len(),
            counts: mem::take(&mut self.counts),
        };
        self.resume_log.append_with(|own| own.store(&mark, self.io))?;
        self.counts = mark.counts;
        Ok(())
    }

    /// Refills the dictionary with the current chunk's keys. If this budget needs several runs for
    /// them, the chunk ends there.
    fn reopen(&mut self, ids: u32) -> Result<()> {
        let mut keys = SpoolReader::new(&self.keys.file, self.counts.first_key, BUFFER);
        let mut key = Vec::new();
        for _ in 0..ids {
            keys.take_with_length(&mut key)?;
            self.dictionary.index_of(&key, key::hash(&key))?;
            if self.dictionary.is_full() {
                self.io.progress.advance(0).and_then(|()| self.end_run())?;
            }
        }
        self.dictionary.new_keys().for_each(drop);
        if self.runs.slots > self.counts.first_slot { self.end_chunk() } else { Ok(()) }
    }
}
