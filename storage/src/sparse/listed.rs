//! A sparse input between its opening and its import.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Codec, Dtype, Reading, SparseStats};

use super::{Source, import_source, recipe::Recipe};
use crate::{Error, File, Result, Site, Store, StoreWriter};

/// A sparse input that must be imported before it is used. Clones share it.
#[derive(Clone)]
pub struct Listed {
    source: Arc<dyn Source>,
    name: PathBuf,
    reading: Reading,
    recipe: Recipe,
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
        let recipe = Recipe::new(&source.outline(), &reading);
        let recipe = recipe.map_err(|problem| Error::invalid(name, problem))?;
        Ok(Self { source: Arc::new(source), name: name.into(), reading, recipe, format, bytes })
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
        site: Site<'_>,
    ) -> Result<Store> {
        StoreWriter::check_weights(&to, dtype)?;
        let reading = Reading { nodes: nodes.or(self.reading.nodes), ..self.reading };
        import_source(&*self.source, &self.name, &reading, to, codec, dtype, site)
    }
}
