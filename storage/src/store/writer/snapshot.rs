//! Checkpoints of a store writer, from which a later run goes on to write the same bytes.
//!
//! Flushing the unfinished blocks would change the store's layout, so a snapshot saves them as they
//! are.

use std::io::{BufWriter, Read, Write};

use bytemuck::Pod;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spmill_matrix::{Codec, Dtype, StatsBuilder};

use super::{StoreWriter, StreamBuffer};
use crate::{
    checkpoint::{CheckpointScope, FilePrefix, IoContext, ResumeLog},
    io::{Error, File, Result},
};

/// The writer's state without its vectors, which lie end to end in the snapshot's file.
#[derive(Serialize, Deserialize)]
struct Snapshot<T> {
    kind: StoreKind,
    written: FilePrefix,
    stats_builder: StatsBuilder,
    counts: [u64; 4],
    placed: [usize; 3],
    lengths: Vec<usize>,
    position: T,
}

/// A store's shape, the size of its weights, and whether it is compressed.
type StoreKind = ([u64; 2], Option<usize>, bool);

impl StoreWriter {
    /// As [`new`](Self::new), unless an earlier run has [saved](Self::save) a part of this store.
    /// The writer then resumes from there, and the position that was saved with it is returned.
    ///
    /// It uses the child scope `snapshots` of `io.checkpoint`.
    pub fn resume<T: DeserializeOwned>(
        file: File,
        shape: [u64; 2],
        weights: Option<Dtype>,
        codec: Codec,
        io: IoContext<'_>,
    ) -> Result<(Self, Option<T>)> {
        let checkpoint =
            if file.is_kept() { io.checkpoint.child("snapshots") } else { CheckpointScope::NONE };
        let mut writer = Self::blank(file, shape, weights, codec)?;
        let (resume_log, position) =
            ResumeLog::recover(checkpoint, |found, own| writer.restore(found, own, io))?;
        if position.is_none() {
            writer.begin()?;
        }
        Ok((Self { resume_log, ..writer }, position))
    }

    /// Whether a checkpoint has been committed since the last save, so that another save is worth
    /// its cost.
    pub fn is_due(&self) -> bool {
        self.resume_log.checkpoints_since_mark() > 0
    }

    /// Saves the writer's state with the caller's small `position`, from which the remaining
    /// entries can be produced under any budget. It does nothing unless a save [is
    /// due](Self::is_due).
    pub fn save<T: Serialize>(&mut self, position: &T, io: IoContext<'_>) -> Result<()> {
        if !self.is_due() {
            return Ok(());
        }
        let snapshot = Snapshot {
            kind: self.kind(),
            written: FilePrefix::of(self.file()),
            stats_builder: self.stats_builder.clone(),
            counts: [self.last, self.rows, self.row_start, self.nnz],
            placed: self.output.streams.each_ref().map(|pending| pending.placed),
            lengths: self.lists().0.iter().map(|list| list.bytes().len()).collect(),
            position,
        };
        let (lists, resume_log) = self.lists();
        resume_log.append_with(|own| {
            let file = own.file(io)?;
            let mut to = BufWriter::new(file.writer(0));
            let written = lists.iter().try_for_each(|list| to.write_all(list.bytes()));
            written.and_then(|()| to.flush()).map_err(Error::io("write", file.path()))?;
            Ok(snapshot)
        })
    }

    /// Restores a snapshot and returns its position, if both the snapshot's file and the store's
    /// file are intact.
    fn restore<T>(
        &mut self,
        found: Snapshot<T>,
        own: &CheckpointScope,
        io: IoContext<'_>,
    ) -> Result<Option<T>> {
        let Snapshot { kind, written, stats_builder, counts, placed, lengths, position } = found;
        if kind != self.kind() || !written.rewind(self.file())? {
            return Ok(None);
        }
        let file = own.file(io)?;
        if file.reach(0) != lengths.iter().sum::<usize>() as u64 {
            return Ok(None);
        }
        let mut from = file.reader(0);
        for (list, len) in self.lists().0.into_iter().zip(lengths) {
            from.read_exact(list.resized(len)).map_err(Error::io("read", file.path()))?;
        }
        [self.last, self.rows, self.row_start, self.nnz] = counts;
        self.output.end = written.len;
        self.stats_builder = stats_builder;
        self.output.streams.iter_mut().zip(placed).for_each(|(pending, len)| pending.placed = len);
        Ok(Some(position))
    }

    fn kind(&self) -> StoreKind {
        (self.shape, self.dtype.map(Dtype::size), self.output.compressor.is_some())
    }

    fn lists(&mut self) -> (Vec<&mut dyn PodVec>, &mut ResumeLog) {
        let mut lists: Vec<&mut dyn PodVec> =
            vec![&mut self.offsets, &mut self.columns, &mut self.weights];
        for StreamBuffer { extent, page, pages, .. } in &mut self.output.streams {
            lists.extend([extent as &mut dyn PodVec, page, pages]);
        }
        (lists, &mut self.resume_log)
    }
}

/// A vector of any plain values, viewed as bytes.
trait PodVec {
    fn bytes(&self) -> &[u8];
    fn resized(&mut self, bytes: usize) -> &mut [u8];
}

impl<T: Pod> PodVec for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn resized(&mut self, bytes: usize) -> &mut [u8] {
        self.resize(bytes / size_of::<T>(), T::zeroed());
        bytemuck::cast_slice_mut(self)
    }
}
