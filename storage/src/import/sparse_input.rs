//! A sparse input that has been opened but not yet imported.

mod several;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Codec, Dtype, Reading, SparseStats};

pub(crate) use self::several::{Part, Several};
use super::{import_source, plan::ImportPlan, prepared::Prepared, relabel::Relabeler};
use crate::{
    checkpoint::IoContext,
    entries::EntrySource,
    formats::Adjacency,
    ids::{AxesIds, Ids},
    io::{Error, File, Result},
    store::{Store, StoreWriter},
};

/// A sparse input that must be imported before it is used. Clones share it.
#[derive(Clone)]
pub struct Listed {
    source: Arc<dyn EntrySource>,
    name: PathBuf,
    /// What has still to be done before the entries can be read, if anything.
    preparation: Option<Arc<Preparation>>,
    /// The ids of the source's rows and columns, and the lists among them that numbering made.
    ids: AxesIds,
    maps: Vec<Ids>,
    reading: Reading,
    plan: ImportPlan,
    /// The notes that the user gets when the input is imported.
    notes: Vec<String>,
    /// The name of the format that the input is read as.
    pub format: &'static str,
    /// The size in bytes of what will be read.
    pub bytes: u64,
}

/// A pass that gives an input's nodes their numbers, and so settles its size.
pub(crate) enum Preparation {
    Relabel(Relabeler),
    Measure(Arc<Adjacency>),
    Join(Several),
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

    /// As [`new`](Self::new), for a source that may need a `preparation`, and is only an estimate
    /// until then.
    pub(crate) fn shared(
        source: Arc<dyn EntrySource>,
        preparation: Option<Preparation>,
        name: &Path,
        format: &'static str,
        bytes: u64,
        reading: Reading,
    ) -> Result<Self> {
        let mut meta = source.meta();
        meta.shape_known &= preparation.is_none();
        let plan = ImportPlan::new(&meta, &reading);
        Ok(Self {
            source,
            name: name.into(),
            preparation: preparation.map(Arc::new),
            ids: [None, None],
            maps: Vec::new(),
            reading,
            plan: plan.map_err(|problem| Error::invalid(name, problem))?,
            notes: Vec::new(),
            format,
            bytes,
        })
    }

    pub(crate) fn with_notes(self, notes: Vec<String>) -> Self {
        Self { notes, ..self }
    }

    /// Numbers the nodes, which settles the matrix's size. Returns `None` if that has been done, or
    /// is not needed.
    pub fn numbered(&self, io: IoContext<'_>) -> Result<Option<Self>> {
        let Prepared { source, reading, ids, maps } = match self.preparation.as_deref() {
            None => return Ok(None),
            Some(Preparation::Relabel(relabeler)) => relabeler.number(io)?,
            Some(Preparation::Measure(lists)) => {
                let is_square = self.reading.undirected && self.reading.offset.is_none();
                Prepared::of(lists.measured(is_square, io)?)
            }
            Some(Preparation::Join(several)) => several.prepare(io)?,
        };
        let reading = reading.unwrap_or(self.reading);
        let listed = Self::shared(source, None, &self.name, self.format, self.bytes, reading)?;
        Ok(Some(Self { ids, maps, notes: self.notes.clone(), ..listed }))
    }

    /// The number of lists of ids that numbering makes: none, one for both ends, or one each for the
    /// sources and the targets.
    pub fn maps(&self) -> usize {
        match self.preparation.as_deref() {
            Some(Preparation::Relabel(relabeler)) => relabeler.maps(),
            Some(Preparation::Join(several)) => several.maps(),
            Some(Preparation::Measure(_)) | None => self.maps.len(),
        }
    }

    /// The lists of ids that numbering made, once it is done.
    pub fn sorted_ids(&self) -> &[Ids] {
        &self.maps
    }

    /// The ids of the rows and of the columns, once the nodes are numbered.
    pub fn ids(&self) -> AxesIds {
        self.oriented(self.ids.clone())
    }

    /// Whether the rows, and whether the columns, have ids or will have them.
    pub fn axes_with_ids(&self) -> [bool; 2] {
        self.oriented(match self.preparation.as_deref() {
            Some(Preparation::Relabel(relabeler)) => relabeler.axes_with_ids(),
            Some(Preparation::Join(several)) => several.axes_with_ids(),
            Some(Preparation::Measure(_)) | None => self.ids.each_ref().map(Option::is_some),
        })
    }

    /// Turns facts about the ids of the source's axes into facts about the matrix's. An offset moves
    /// the nodes away from their ids.
    fn oriented<T: Default>(&self, mut axes: [T; 2]) -> [T; 2] {
        axes.rotate_left(self.plan.transpose.into());
        if self.plan.offset == [0; 2] { axes } else { Default::default() }
    }

    /// Estimates the statistics of the imported matrix, from the input's header or from a sample of
    /// its start.
    pub fn estimate(&self) -> SparseStats {
        let (meta, plan) = (self.source.meta(), &self.plan);
        let [rows, columns] = plan.shape.unwrap_or_else(|| plan.likely_shape(&meta));
        let nnz = plan.likely_nnz(&meta);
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
