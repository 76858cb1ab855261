//! A writer's state on a shelf, from which a later run goes on to the same bytes.
//!
//! Ending the open blocks would change the store, so a snapshot holds them as they are.

use std::io::{BufWriter, Read, Write};

use bytemuck::Pod;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spmill_matrix::{Census, Codec, Dtype};

use super::{Pending, StoreWriter};
use crate::{
    Error, File, IoContext, Result,
    checkpoint::{CheckpointScope, Prefix, Trail},
};

/// All but the writer's lists, which lie end to end in the snapshot's file.
#[derive(Serialize, Deserialize)]
struct Snapshot<T> {
    kind: Kind,
    written: Prefix,
    census: Census,
    counts: [u64; 4],
    placed: [usize; 3],
    lengths: Vec<usize>,
    position: T,
}

/// A store's shape, the size of its weights, and whether it is compressed.
type Kind = ([u64; 2], Option<usize>, bool);

impl StoreWriter {
    /// As [`new`](Self::new), unless an earlier run has [saved](Self::save) some of this store. The
    /// writer then goes on from there, and the caller from the position that it gave.
    ///
    /// It takes the name `snapshots` on `io.checkpoint`.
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
        let (trail, position) =
            Trail::follow(checkpoint, |found, own| writer.restore(found, own, io))?;
        if position.is_none() {
            writer.begin()?;
        }
        Ok((Self { trail, ..writer }, position))
    }

    /// Whether a checkpoint has passed since the last save, so that another would be kept.
    pub fn is_due(&self) -> bool {
        self.trail.age() > 0
    }

    /// Keeps its state with the caller's small `position`, from which the entries that follow can be
    /// made under any budget. It costs nothing unless it [is due](Self::is_due).
    pub fn save<T: Serialize>(&mut self, position: &T, io: IoContext<'_>) -> Result<()> {
        if !self.is_due() {
            return Ok(());
        }
        let snapshot = Snapshot {
            kind: self.kind(),
            written: Prefix::of(self.file()),
            census: self.census.clone(),
            counts: [self.last, self.rows, self.row_start, self.nnz],
            placed: self.output.streams.each_ref().map(|pending| pending.placed),
            lengths: self.lists().0.iter().map(|list| list.bytes().len()).collect(),
            position,
        };
        let (lists, trail) = self.lists();
        trail.leave_with(|own| {
            let file = own.file(io)?;
            let mut to = BufWriter::new(file.writer(0));
            let written = lists.iter().try_for_each(|list| to.write_all(list.bytes()));
            written.and_then(|()| to.flush()).map_err(Error::io("write", file.path()))?;
            Ok(snapshot)
        })
    }

    /// Takes on the state of a snapshot, if its own file and the store's bear it out.
    fn restore<T>(
        &mut self,
        found: Snapshot<T>,
        own: &CheckpointScope,
        io: IoContext<'_>,
    ) -> Result<Option<T>> {
        let Snapshot { kind, written, census, counts, placed, lengths, position } = found;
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
        (self.output.end, self.census) = (written.len, census);
        self.output.streams.iter_mut().zip(placed).for_each(|(pending, len)| pending.placed = len);
        Ok(Some(position))
    }

    fn kind(&self) -> Kind {
        (self.shape, self.dtype.map(Dtype::size), self.output.packer.is_some())
    }

    fn lists(&mut self) -> (Vec<&mut dyn List>, &mut Trail) {
        let mut lists: Vec<&mut dyn List> =
            vec![&mut self.offsets, &mut self.columns, &mut self.weights];
        for Pending { extent, page, pages, .. } in &mut self.output.streams {
            lists.extend([extent as &mut dyn List, page, pages]);
        }
        (lists, &mut self.trail)
    }
}

/// A vector of any plain values, as bytes.
trait List {
    fn bytes(&self) -> &[u8];
    fn resized(&mut self, bytes: usize) -> &mut [u8];
}

impl<T: Pod> List for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn resized(&mut self, bytes: usize) -> &mut [u8] {
        self.resize(bytes / size_of::<T>(), T::zeroed());
        bytemuck::cast_slice_mut(self)
    }
}
