//! Makes a row-wise step a link of a chain, in place of executing it.

use std::collections::BTreeMap;

use spmill_kernels::cpu::{Argument, Link};
use spmill_matrix::Dtype;
use spmill_planner::{job::ResultName, schedule::ChainRoom};
use spmill_storage::dense::Dense;

use super::{
    context::StepContext,
    job_context::JobContext,
    operation::Operation,
    plan::StepPlan,
    row_step::{ArgumentSource, RowArgument, RowStep},
};
use crate::{
    Error, Result,
    compute::chain::{ChainBuilder, RowProgram},
    data::{meta::DenseMeta, table::ValueKey, value::Value},
};

/// A chain, and the job's values that it makes and reads.
#[derive(Default)]
pub struct StepChain<'a> {
    builder: ChainBuilder<'a>,
    /// The results that it computes or is handed, which are in no table.
    results: BTreeMap<ValueKey, (Argument, DenseMeta)>,
    /// Each stored value that it reads, under its view and shape, and with its type if it is resident.
    operands: Vec<(OperandUse, Argument)>,
}

type OperandUse = (ValueKey, bool, [u64; 2], Option<Dtype>);

impl<'a> StepChain<'a> {
    /// Says that a product will hand over the rows of this result.
    pub fn expect_rows(&mut self, key: ValueKey, meta: DenseMeta) {
        self.results.insert(key, (self.builder.handed_over(), meta));
    }

    /// Returns the memory that the chain takes inside another step's pass.
    fn room(&self, job: &JobContext<'_>) -> ChainRoom {
        self.builder.size().room(&job.host.machine_with_chains())
    }

    /// Makes the program that computes some of its results.
    pub fn program<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k ValueKey>,
        job: &JobContext<'_>,
    ) -> RowProgram<'a> {
        let results = Vec::from_iter(keys.into_iter().map(|key| self.results[key].0));
        self.builder.program(&results, &job.exec(job.host.machine()))
    }

    /// Returns one of its results as a value that is computed when it is read.
    pub fn value(&self, key: &ValueKey, job: &JobContext<'_>) -> Value<'a> {
        let DenseMeta { shape, place, nominal, .. } = self.results[key].1.clone();
        let matrix = self.program([key], job).into_operand((shape, place.dtype), self.room(job));
        Value::Dense { matrix, nominal }
    }

    /// Returns the matrix that takes the rows which are `handed_over`, and fills the `drafts` of some results.
    pub fn sink(
        &self,
        handed_over: &ValueKey,
        results: &[ValueKey],
        drafts: Vec<Dense<'a>>,
        job: &JobContext<'_>,
    ) -> Result<Dense<'a>> {
        let DenseMeta { shape, place, .. } = &self.results[handed_over].1;
        let shape = shape.with_rows(drafts[0].shape().rows()).map_err(Error::job)?;
        Ok(self.program(results, job).into_result(drafts, (shape, place.dtype), self.room(job)))
    }
}

impl<'a> StepContext<'_, 'a> {
    /// Adds the step to a `chain`, and returns the plan of its result. A step that chooses rows limits
    /// the whole chain to those.
    pub fn link(&mut self, op: &dyn Operation, chain: &mut StepChain<'a>) -> Result<StepPlan> {
        let reductions = op.reduce(self)?;
        let row_step = op
            .row_step(&self.planning())?
            .ok_or_else(|| Error::job("an operand has turned out to have no rows"))?;
        let size = row_step.size();
        let RowStep { plan, op, arguments: wanted, chosen, .. } = row_step;

        let arguments = wanted.iter().map(|argument| self.argument(argument, &reductions, chain));
        let arguments = arguments.collect::<Result<_>>()?;
        if let Some(chosen) = &chosen {
            let rows = self.index_list(chosen, (wanted[0].shape[0], "row"))?;
            chain.builder.choose(&rows, &self.exec())?;
        }
        let meta = plan.dense().clone();
        let (dtype, width) = (meta.place.dtype, meta.shape.columns() as usize);
        let result = chain.builder.link(Link { op, arguments, dtype, width }, size);
        chain.results.insert(ValueKey::Result(self.bound.index, ResultName::Main), (result, meta));
        Ok(plan)
    }

    /// Finds an argument in the chain, or adds it there.
    fn argument(
        &mut self,
        argument: &RowArgument,
        reductions: &[Dense<'_>],
        chain: &mut StepChain<'a>,
    ) -> Result<Argument> {
        let (&RowArgument { shape, dtype, moves, .. }, exec) = (argument, self.exec());
        let flat = argument.flat_shape()?;
        let operand = match &argument.source {
            ArgumentSource::Operand(operand) => operand,
            ArgumentSource::Reduction(index) => {
                return chain.builder.resident(&reductions[*index].reshaped(flat), dtype, &exec);
            }
            ArgumentSource::Columns(columns, among) => {
                let list = self.index_list(columns, (*among, "column"))?.into_vector();
                return chain.builder.resident(&list, dtype, &exec);
            }
        };
        let key = self.bound.key(operand).clone();
        if let Some(&(result, _)) = chain.results.get(&key).filter(|_| moves) {
            return Ok(result);
        }
        let usage = (key, operand.transpose, shape, (!moves).then_some(dtype));
        if let Some(&(_, known)) = chain.operands.iter().find(|(own, _)| *own == usage) {
            return Ok(known);
        }
        let matrix = self.dense(operand)?.reshaped(flat);
        let added = match moves {
            true => chain.builder.moving(matrix),
            false => chain.builder.resident(&matrix, dtype, &exec)?,
        };
        chain.operands.push((usage, added));
        Ok(added)
    }
}
