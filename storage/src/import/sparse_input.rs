//! A sparse input that has been opened but not yet imported.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Codec, Dtype, Reading, SparseStats};

use super::{
    import_source,
    plan::ImportPlan,
    relabel::{NumberedEdges, Relabeler},
};
use crate::{
    checkpoint::IoContext,
    entries::EntrySource,
    ids::Ids,
    io::{Error, File, Result},
    store::{Store, StoreWriter},
};

/// A sparse input that must be imported before it is used. Clones share it.
#[derive(Clone)]
pub struct Listed {
    source: Arc<dyn EntrySource>,
    name: PathBuf,
    /// The relabelling that is still to be done, if the edges have ids. Once it is done, `numbered`
    /// holds its result.
    relabeler: Option<Arc<Relabeler>>,
    numbered: Option<Arc<NumberedEdges>>,
    reading: Reading,
    plan: ImportPlan,
    /// The notes that the user gets when the input is imported.
    notes: Vec<String>,
    /// The name of the format that the input is read as.
    pub format: &'static str,
    /// The size in bytes of what will be read.
    pub bytes: u64,
}

impl Listed {
    /// Fails if `reading` makes no sense for the source, which messages call `name`.
    pub(crate) fn new(
        source: impl EntrySource + 'static,
        name: &Path,
        format: &'static str,
        bytes: u64,
        reading: Reading,
    ) -> Result<Self> {
        Self::shared(Arc::new(source), None, name, format, bytes, reading)
    }

    /// As [`new`](Self::new), for edges whose ids may have to be relabelled first.
    pub(crate) fn shared(
        source: Arc<dyn EntrySource>,
        relabeler: Option<Relabeler>,
        name: &Path,
        format: &'static str,
        bytes: u64,
        reading: Reading,
    ) -> Result<Self> {
        let plan = ImportPlan::new(&source.meta(), &reading);
        let plan = plan.map_err(|problem| Error::invalid(name, problem))?;
        let (name, relabeler) = (name.into(), relabeler.map(Arc::new));
        Ok(Self {
            source,
            name,
            relabeler,
            numbered: None,
            reading,
            plan,
            notes: Vec::new(),
            format,
            bytes,
        })
    }

    pub(crate) fn with_notes(self, notes: Vec<String>) -> Self {
        Self { notes, ..self }
    }

    /// Numbers the edges' ids, which settles the matrix's size. Returns `None` if there is nothing
    /// to number.
    pub fn numbered(&self, io: IoContext<'_>) -> Result<Option<Self>> {
        let Some(relabeler) = &self.relabeler else { return Ok(None) };
        let edges = Arc::new(relabeler.number(io)?);
        let Self { name, format, bytes, reading, .. } = self;
        let listed = Self::shared(edges.clone(), None, name, format, *bytes, *reading)?;
        Ok(Some(Self { numbered: Some(edges), notes: self.notes.clone(), ..listed }))
    }

    /// The number of lists of ids that relabelling makes: none, one for both ends, or one each for
    /// the sources and the targets.
    pub fn maps(&self) -> usize {
        self.relabeler.as_ref().map_or(self.sorted_ids().len(), |relabeler| relabeler.maps())
    }

    /// The lists of ids that relabelling made, once the edges are numbered.
    pub fn sorted_ids(&self) -> &[Ids] {
        self.numbered.as_ref().map_or(&[], |edges| edges.maps())
    }

    /// The ids of the rows and of the columns, once the edges are numbered.
    pub fn ids(&self) -> [Option<Ids>; 2] {
        let edges = self.numbered.as_ref().filter(|_| self.plan.offset == [0; 2]);
        let mut ids = edges.map(|edges| edges.ids.clone()).unwrap_or_default();
        ids.rotate_left(self.plan.transpose.into());
        ids
    }

    /// Estimates the statistics of the imported matrix, from the input's header or from a sample of
    /// its start.
    pub fn estimate(&self) -> SparseStats {
        let (meta, plan) = (self.source.meta(), &self.plan);
        let [rows, columns] = plan.shape.unwrap_or_else(|| plan.likely_shape(&meta));
        let nnz = meta.nnz.saturating_mul(1 + u64::from(plan.mirror));
        SparseStats::estimate(rows, columns, nnz, plan.weights.likely())
    }

    /// Whether the shape is certain. For edges without a size of their own, it is estimated from
    /// the sampled ids.
    pub fn shape_known(&self) -> bool {
        self.plan.shape.is_some()
    }

    pub(crate) fn changes_nothing(&self) -> bool {
        self.plan.changes_nothing(&self.source.meta())
    }

    /// Writes the matrix as a store in the empty file `to`. `nodes` is the size of edges that have
    /// none of their own. Weights are stored as `dtype`, or by default in a type that keeps them
    /// exact.
    pub fn import(
        &self,
        nodes: Option<u64>,
        to: File,
        codec: Codec,
        dtype: Option<Dtype>,
        io: IoContext<'_>,
    ) -> Result<Store> {
        StoreWriter::check_weights(&to, dtype)?;
        if let Some(numbered) =
            self.numbered(IoContext { checkpoint: &io.checkpoint.child("ids"), ..io })?
        {
            return numbered.import(nodes, to, codec, dtype, io);
        }
        for note in &self.notes {
            io.progress.note(&format!("{}: {note}", self.name.display()));
        }
        let reading = Reading { nodes: nodes.or(self.reading.nodes), ..self.reading };
        import_source(&*self.source, &self.name, &reading, to, codec, dtype, io)
    }
}
