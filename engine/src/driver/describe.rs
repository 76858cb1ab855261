//! Says what a job's values would be, so that a front end which builds a plan step by step need not
//! know any rule of shapes or types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spmill_matrix::{Dtype, Shape, SparseStats};
use spmill_planner::job::{Job, Operand};

use super::{Bindings, Driver, Goal, resolve};
use crate::{
    Error, Result,
    data::{
        meta::{DenseMeta, SparseMeta, ValueMeta},
        table::ValueKey,
        value::Value,
    },
    observe::events::Monitor,
    step::bound::Destination,
};

/// What is known of a value before it exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ValueInfo {
    /// Its axes.
    pub shape: Vec<u64>,
    /// The type that it is written in. A sparse matrix without weights has none.
    pub dtype: Option<Dtype>,
    /// The likely number of its entries, if it is sparse.
    pub nnz: Option<u64>,
    /// Whether its shape is sure. That of a table or an edge list may be known only once it is read.
    pub exact: bool,
}

impl ValueInfo {
    fn of(meta: &ValueMeta, exact: bool) -> Self {
        match meta {
            ValueMeta::Dense(x) => {
                Self { shape: x.shape.axes().into(), dtype: Some(x.nominal), nnz: None, exact }
            }
            ValueMeta::Sparse(a) => Self {
                shape: a.axes().into(),
                dtype: a.stats.weights,
                nnz: Some(a.stats.nnz),
                exact: exact && a.shape_known,
            },
        }
    }

    pub(super) fn meta(&self) -> Result<ValueMeta> {
        let shape = Shape::new(&self.shape).map_err(Error::job)?;
        let Some(nnz) = self.nnz else {
            return Ok(ValueMeta::Dense(DenseMeta::in_scratch(
                shape,
                self.dtype.unwrap_or(Dtype::F32),
            )));
        };
        let stats = SparseStats::estimate(shape.rows(), shape.columns(), nnz, self.dtype);
        Ok(ValueMeta::Sparse(SparseMeta {
            shape_known: self.exact,
            ..SparseMeta::estimated(stats)
        }))
    }
}

/// Checks a job, and describes the inputs and results that have these `names`. A result that cannot be
/// planned until some size is counted has no description.
pub fn describe<'a>(
    job: &'a Job,
    mut bindings: Bindings<'a>,
    monitor: &'a Monitor<'_>,
    names: &[String],
) -> Result<BTreeMap<String, ValueInfo>> {
    let results = names.iter().filter(|name| !job.inputs.contains_key(*name));
    let results = results.filter(|name| !bindings.inputs.contains_key(*name));
    let results =
        Vec::from_iter(results.map(|name| (Operand::from(&**name), Destination::Scratch)));
    bindings.results = results;
    let mut driver = Driver::open(job, bindings, monitor, Goal::Explain)?;
    let estimate = driver.check()?;

    let mut described = BTreeMap::new();
    for name in names {
        let input = ValueKey::Input(name.clone());
        let info =
            match (driver.table.values.get(&input), resolve::result_key(name, &driver.resolved)) {
                (Some(value @ Value::Encoded(x)), _) => {
                    Some(ValueInfo::of(&value.meta(), x.decoder.sketch().exact))
                }
                (Some(value), _) => Some(ValueInfo::of(&value.meta(), true)),
                (None, Some(key @ ValueKey::Result(step, _))) => estimate
                    .values
                    .get(&key)
                    .map(|meta| ValueInfo::of(meta, !estimate.guessed.contains(&step))),
                (None, _) => estimate.values.get(&input).map(|meta| ValueInfo::of(meta, true)),
            };
        described.extend(info.map(|info| (name.clone(), info)));
    }
    Ok(described)
}
