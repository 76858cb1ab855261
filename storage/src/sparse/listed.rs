//! A sparse input between its opening and its import.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Codec, Dtype, Reading, SparseStats};

use super::{Source, import_source, recipe::Recipe};
use crate::{
    Error, File, Ids, IoContext, Result, Store, StoreWriter,
    ids::{Naming, Numbered},
};

/// A sparse input that must be imported before it is used. Clones share it.
#[derive(Clone)]
pub struct Listed {
    source: Arc<dyn Source>,
    name: PathBuf,
    /// If its nodes go by ids: how they are to get numbers, and then the edges that have them.
    naming: Option<Arc<Naming>>,
    numbered: Option<Arc<Numbered>>,
    reading: Reading,
    recipe: Recipe,
    /// What the user is told when it is imported.
    notes: Vec<String>,
    /// What the input was taken for.
    pub format: &'static str,
    /// The size of what will be read.
    pub bytes: u64,
}

impl Listed {
    /// Fails if `reading` makes no sense for the source, which messages call `name`.
    pub(crate) fn new(
        source: impl Source + 'static,
        name: &Path,
        format: &'static str,
        bytes: u64,
        reading: Reading,
    ) -> Result<Self> {
        Self::shared(Arc::new(source), None, name, format, bytes, reading)
    }

    /// The same, for edges that `naming` may have to number first.
    pub(crate) fn shared(
        source: Arc<dyn Source>,
        naming: Option<Naming>,
        name: &Path,
        format: &'static str,
        bytes: u64,
        reading: Reading,
    ) -> Result<Self> {
        let recipe = Recipe::new(&source.outline(), &reading);
        let recipe = recipe.map_err(|problem| Error::invalid(name, problem))?;
        let (name, naming) = (name.into(), naming.map(Arc::new));
        Ok(Self {
            source,
            name,
            naming,
            numbered: None,
            reading,
            recipe,
            notes: Vec::new(),
            format,
            bytes,
        })
    }

    pub(crate) fn with_notes(self, notes: Vec<String>) -> Self {
        Self { notes, ..self }
    }

    /// The same edges once their ids have numbers, if they have none yet. That settles their size.
    pub fn numbered(&self, io: IoContext<'_>) -> Result<Option<Self>> {
        let Some(naming) = &self.naming else { return Ok(None) };
        let (edges, Self { name, format, bytes, reading, .. }) =
            (Arc::new(naming.number(io)?), self);
        let listed = Self::shared(edges.clone(), None, name, format, *bytes, *reading)?;
        Ok(Some(Self { numbered: Some(edges), notes: self.notes.clone(), ..listed }))
    }

    /// How many lists of ids relabelling sorts: none, one, or those of the sources and the targets.
    pub fn maps(&self) -> usize {
        self.naming.as_ref().map_or(self.sorted_ids().len(), |naming| naming.maps())
    }

    /// Those lists, once it is numbered.
    pub fn sorted_ids(&self) -> &[Ids] {
        self.numbered.as_ref().map_or(&[], |edges| edges.maps())
    }

    /// The ids of its rows and of its columns, once it is numbered.
    pub fn ids(&self) -> [Option<Ids>; 2] {
        let edges = self.numbered.as_ref().filter(|_| self.recipe.offset == [0; 2]);
        let mut ids = edges.map(|edges| edges.ids.clone()).unwrap_or_default();
        ids.rotate_left(self.recipe.transpose.into());
        ids
    }

    /// What importing it is likely to give, from its header or from a sample of its start.
    pub fn estimate(&self) -> SparseStats {
        let (outline, recipe) = (self.source.outline(), &self.recipe);
        let [rows, columns] = recipe.shape.unwrap_or_else(|| recipe.likely_shape(&outline));
        let nnz = outline.nnz.saturating_mul(1 + u64::from(recipe.mirror));
        SparseStats::estimate(rows, columns, nnz, recipe.weights.likely())
    }

    /// False for edges with no size of their own, whose estimate is from the sampled ids.
    pub fn shape_known(&self) -> bool {
        self.recipe.shape.is_some()
    }

    pub(crate) fn changes_nothing(&self) -> bool {
        self.recipe.changes_nothing(&self.source.outline())
    }

    /// Writes it as a store in the empty file `to`. `nodes` is the size of edges that have none of
    /// their own. Weights are stored as `dtype`, or by default in a type that keeps them exact.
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
