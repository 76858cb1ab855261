//! Sequential passes over all of a store's entries.

use spmill_matrix::{Dtype, SparseStats};

use super::{Store, StoreReader};
use crate::{
    checkpoint::IoContext,
    entries::{CsrArrays, CsrScan, EntrySource, EntryStream, ScanRequest, SourceMeta, Weights},
    io::{Error, Progress, Result, Unit},
};

impl Store {
    /// Streams every entry in order, with its weight if `weighted`, and reports the entries as
    /// progress.
    pub(crate) fn scan<'a>(
        &'a self,
        weighted: bool,
        progress: &'a dyn Progress,
    ) -> impl EntryStream + 'a {
        self.scan_from(0, weighted, progress)
    }

    /// As [`scan`](Self::scan), but skips the first `entries`.
    pub(crate) fn scan_from<'a>(
        &'a self,
        entries: u64,
        weighted: bool,
        progress: &'a dyn Progress,
    ) -> impl EntryStream + 'a {
        let weighted = weighted && self.stats().weights.is_some();
        let scan = StoreScan { store: self, reader: self.reader(), weighted, offsets: 0, entries };
        CsrScan::new(scan, [self.stats().rows, self.stats().nnz], entries, progress)
    }
}

/// A reader, with the numbers of offsets and entries that it has read.
struct StoreScan<'a> {
    store: &'a Store,
    reader: StoreReader,
    weighted: bool,
    offsets: u64,
    entries: u64,
}

impl CsrArrays for StoreScan<'_> {
    fn offsets(&mut self, into: &mut [u64]) -> Result<()> {
        self.reader.offsets(self.offsets, into)?;
        self.offsets += into.len() as u64;
        Ok(())
    }

    fn entries(&mut self, columns: &mut [u32], weights: &mut [f64]) -> Result<()> {
        let weights = if self.weighted { bytemuck::cast_slice_mut(weights) } else { &mut [][..] };
        self.reader.entries(self.entries, columns, weights, Dtype::F64)?;
        self.entries += columns.len() as u64;
        Ok(())
    }

    fn broken(&self, problem: String) -> Error {
        self.store.damaged(problem)
    }
}

impl EntrySource for Store {
    fn meta(&self) -> SourceMeta {
        let &SparseStats { rows, columns, nnz, weights, .. } = self.stats();
        let weights = weights.map_or(Weights::None, Weights::Typed);
        SourceMeta { weights, sorted: true, ..SourceMeta::matrix([rows, columns], nnz) }
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        io.progress.begin("reading the store", self.stats().nnz, Unit::Entries);
        io.progress.advance(wanted.from.at)?;
        Ok(Box::new(self.scan_from(wanted.from.at, wanted.weighted, io.progress)))
    }
}
