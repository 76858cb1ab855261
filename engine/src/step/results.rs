//! Checks that a step's results fit their destinations, and decides their types.

use spmill_matrix::{Dtype, Shape, SparseStats};
use spmill_planner::{
    job::{Operand, ResultName},
    schedule::DenseLocation,
};

use super::{
    bound::{Destination, OutputBuffer},
    formats,
    plan::{Execution, StepPlan},
    plan_context::PlanContext,
};
use crate::{
    Error, Result,
    data::meta::{DenseMeta, ResultTypes, SparseMeta, ValueMeta},
};

impl PlanContext<'_, '_> {
    /// Plans one pass that makes dense results, which all have this shape and these types.
    pub fn dense_result(&self, shape: &Shape, types: ResultTypes) -> Result<StepPlan> {
        self.dense_results(|_| (shape.clone(), types))
    }

    /// Plans one pass that makes dense results. `describe` is asked about each result that is wanted.
    pub fn dense_results(
        &self,
        describe: impl Fn(ResultName) -> (Shape, ResultTypes),
    ) -> Result<StepPlan> {
        let results = self.bound.results.iter().map(|(&name, to)| {
            let (shape, types) = describe(name);
            Ok((name, ValueMeta::Dense(self.dense_meta(name, to, shape, types)?)))
        });
        let results = results.collect::<Result<_>>()?;
        Ok(StepPlan { results, execution: Execution::plain(self.host()) })
    }

    fn dense_meta(
        &self,
        name: ResultName,
        to: &Destination<'_>,
        shape: Shape,
        types: ResultTypes,
    ) -> Result<DenseMeta> {
        let step = self.bound.step;
        if let Some(asked) = step.dtype.filter(|&asked| !asked.is_float() && asked != types.nominal)
        {
            return Err(Error::job(format!("a result is f16, bf16, f32 or f64, not {asked}")));
        }
        let fixed = step.op.description().fixed_dtype(name);
        let asked = fixed.or(step.dtype);
        let mut nominal = asked.unwrap_or(types.nominal);
        let place = match to {
            Destination::File(path) => {
                formats::check_dense(step, path, &shape, nominal)?;
                DenseLocation { dtype: nominal, in_memory: false }
            }
            Destination::Scratch | Destination::Chain(_) => {
                // Later steps read the result unrounded.
                let dtype = match nominal {
                    _ if nominal == Dtype::F64 || fixed.is_some() => nominal,
                    _ if nominal.is_float() => types.exact.real(),
                    _ => types.exact,
                };
                // Where nothing may stay in memory, an empty result must not either: shards and later
                // runs find only files.
                let bytes = (shape.count() * dtype.size() as u64).max(1);
                DenseLocation { dtype, in_memory: bytes <= self.job.held_result_bytes }
            }
            Destination::Memory(buffer) => {
                check_buffer(buffer, &shape, nominal, asked)?;
                nominal = buffer.dtype;
                DenseLocation { dtype: nominal, in_memory: true }
            }
            Destination::Allocated(_) => DenseLocation { dtype: nominal, in_memory: true },
            Destination::Csr { .. } => {
                return Err(Error::job("the result is dense; give it a slice, with `result_into`"));
            }
        };
        let meta = DenseMeta { place, nominal, ..DenseMeta::in_scratch(shape, place.dtype) };
        Ok(if matches!(to, Destination::Chain(_)) { meta.fused() } else { meta })
    }

    /// Plans a step that sorts entries into one sparse result.
    pub fn sparse_result(&self, a: SparseMeta) -> Result<StepPlan> {
        self.bound
            .results
            .values()
            .try_for_each(|to| formats::check_sparse(self.bound.step, to))?;
        if self.dtype().is_some_and(|asked| asked != asked.real()) {
            return Err(Error::job("weights are f32 or f64"));
        }
        let meta = SparseMeta { shape_known: a.shape_known, ..SparseMeta::estimated(a.stats) };
        let execution = Execution { sorts: true, ..Execution::plain(self.host()) };
        Ok(StepPlan { results: [(ResultName::Main, ValueMeta::Sparse(meta))].into(), execution })
    }

    /// Plans a step that makes the rows of one sparse result in order, from two sparse operands. The
    /// type of the weights in `stats` is decided here. Also returns the type to compute in.
    pub fn rows_result(
        &self,
        operands: [&Operand; 2],
        stats: SparseStats,
    ) -> Result<(StepPlan, Dtype)> {
        let shape_known =
            self.sparse(operands[0])?.shape_known || self.sparse(operands[1])?.shape_known;
        self.weighted_result(stats, self.widest_weights(&operands)?, shape_known)
    }

    /// As [`rows_result`](Self::rows_result), from any operands whose `widest` type is f32 or f64.
    pub fn weighted_result(
        &self,
        stats: SparseStats,
        widest: Dtype,
        shape_known: bool,
    ) -> Result<(StepPlan, Dtype)> {
        let callers_dtype = self.bound.results.values().find_map(|to| match to {
            Destination::Csr { arrays, .. } => Some(arrays.dtype()),
            _ => None,
        });
        let dtype = self.dtype().or(callers_dtype).unwrap_or(widest);
        let meta = SparseMeta::estimated(SparseStats { weights: Some(dtype), ..stats });
        let mut plan = self.sparse_result(SparseMeta { shape_known, ..meta })?;
        plan.execution.sorts = false;
        Ok((plan, if widest == Dtype::F64 { widest } else { dtype }))
    }
}

/// Fails unless the caller's buffer can take a result. A buffer of floats sets the result's type,
/// unless the step has `asked` for one.
fn check_buffer(
    buffer: &OutputBuffer<'_>,
    shape: &Shape,
    nominal: Dtype,
    asked: Option<Dtype>,
) -> Result<()> {
    let (dtype, len) = (buffer.dtype, buffer.count());
    if let Some(axes) = buffer.axes.as_ref().filter(|axes| *axes != shape.axes()) {
        let problem =
            format!("the result has the shape {:?}, but `out` has {axes:?}", shape.axes());
        return Err(Error::job(problem).with_shapes(shape.axes(), axes));
    }
    if !dtype.is_float() && dtype != nominal {
        return Err(Error::job(format!("the result is of {nominal}, but `out` is of {dtype}")));
    }
    let wanted = asked.unwrap_or(dtype);
    if len != shape.count() || wanted != dtype {
        let problem =
            format!("the result is {shape} of {wanted}, but its slice has {len} of {dtype}");
        return Err(Error::job(problem).with_shapes(shape.axes(), &[len]));
    }
    Ok(())
}
