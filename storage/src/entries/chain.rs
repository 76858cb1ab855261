//! The entries of several sources, one source after another.

use std::{path::PathBuf, sync::Arc};

use spmill_matrix::Bytes;

use super::{Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta};
use crate::{
    checkpoint::{CheckpointScope, IoContext},
    io::{Error, Result},
};

/// Sources, each with its name in messages.
pub(crate) struct Chain(pub Vec<(PathBuf, Arc<dyn EntrySource>)>);

impl EntrySource for Chain {
    fn meta(&self) -> SourceMeta {
        SourceMeta::of_all(self.0.iter().map(|(_, source)| source.meta()))
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let (index, from) = wanted.from.split_input();
        // One scope cannot serve them all, so what a source decodes for itself is only scratch.
        let io = IoContext { checkpoint: const { &CheckpointScope::NONE }, ..io };
        let wanted = ScanRequest { from, ..wanted };
        Ok(Box::new(ChainScan { chain: self, wanted, io, index, open: None, batch: Vec::new() }))
    }

    fn memory_needed(&self) -> Bytes {
        self.0.iter().map(|(_, source)| source.memory_needed()).max().unwrap_or(Bytes(0))
    }

    fn least_nodes(&self) -> u64 {
        let least = |source: &dyn EntrySource| match source.meta() {
            SourceMeta { shape_known: true, shape: [rows, columns], .. } => rows.max(columns),
            _ => source.least_nodes(),
        };
        self.0.iter().map(|(_, source)| least(&**source)).max().unwrap_or(0)
    }
}

struct ChainScan<'a> {
    chain: &'a Chain,
    /// The request for the source at `index`, which is being read if it is `open`.
    wanted: ScanRequest,
    io: IoContext<'a>,
    index: usize,
    open: Option<Box<dyn EntryStream + 'a>>,
    batch: Vec<Entry>,
}

impl<'a> ChainScan<'a> {
    fn open_next(&self) -> Result<Option<Box<dyn EntryStream + 'a>>> {
        let Some((name, source)) = self.chain.0.get(self.index) else { return Ok(None) };
        let (SourceMeta { shape, shape_known, .. }, room) = (source.meta(), self.wanted.bounds);
        if shape_known && (shape[0] > room[0] || shape[1] > room[1]) {
            let problem = format!(
                "it is {} x {}, which is past {} x {}; that size comes from \0--nodes\0 or \
                 \0--shape\0, or else from the rows of the features",
                shape[0], shape[1], room[0], room[1]
            );
            return Err(Error::invalid(name, problem));
        }
        let bounds = if shape_known { shape } else { room };
        source.read(ScanRequest { bounds, ..self.wanted }, self.io).map(Some)
    }
}

impl EntryStream for ChainScan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        if self.open.is_none() {
            self.open = self.open_next()?;
        }
        let Some(open) = &mut self.open else { return Ok(None) };
        self.batch.clear();
        match open.next()? {
            Some(batch) => self.batch.extend_from_slice(batch),
            None => {
                (self.open, self.wanted.from) = (None, Position::default());
                self.index += 1;
            }
        }
        Ok(Some(&mut self.batch))
    }

    fn position(&self) -> Position {
        self.open.as_ref().map_or(self.wanted.from, |open| open.position()).in_input(self.index)
    }
}
