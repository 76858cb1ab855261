//! The trait that each operation implements.

use spmill_planner::job::{Indices, Operand, ResultName, Role};
use spmill_storage::dense::Dense;

use super::{
    context::StepContext,
    guesses::SizeGuesses,
    ids::common_ids,
    plan::StepPlan,
    plan_context::PlanContext,
    row_step::{RowStep, SparseProduct},
    shared_axes::SharedAxis,
};
use crate::{Result, data::ids::ValueIds};

pub trait Operation {
    /// Checks the step against its operands' metadata, and says what it will make and how. This is
    /// called for every step before any step runs, and reads no more than lists of row numbers.
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan>;

    /// Fetches the operands, drafts the results and fills them.
    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()>;

    /// Lists the axes along which the operands are matched by id, in the order in which that is done.
    fn shared_axes(&self, _context: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
        Ok(Vec::new())
    }

    /// Matches the step's choices of rows and columns by id, and fails if it would still pair
    /// different ids. This is called just before `execute`, in a job that tracks ids.
    fn check_ids(&self, _step: &mut StepContext<'_, '_>) -> Result<()> {
        Ok(())
    }

    /// Returns the ids of one result. This is called once the operands are fetched, in a job that
    /// tracks ids, and only once for all hops. By default each value stays in its row and its column.
    fn result_ids(&self, _result: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        Ok(common_ids(&step.entrywise_ids()?))
    }

    /// Returns whether `shared_axes` may match a graph's rows with its own columns.
    fn compares_graph_axes(&self) -> bool {
        false
    }

    /// Returns whether a table of its results lists a store's ids, though the step does not ask for them.
    fn shows_ids(&self) -> bool {
        false
    }

    /// Says which sizes `plan` can only estimate. By default, all operands but graphs are read as dense.
    fn size_guesses(&self, context: &PlanContext<'_, '_>) -> SizeGuesses<'_> {
        context.guesses_of_dense(|role| role != Role::Graph)
    }

    /// Returns a graph that `execute` imports, and the features whose rows give its size. The driver
    /// may then import the one while it decodes the other.
    fn graph_and_features(&self) -> Option<[&Operand; 2]> {
        None
    }

    /// Describes the step as a link of a chain, if it is row-wise. A step that is fused as a link is not
    /// executed.
    fn row_step(&self, _context: &PlanContext<'_, '_>) -> Result<Option<RowStep>> {
        Ok(None)
    }

    /// Computes what a row-wise step needs to know of all the rows, before it becomes a link.
    fn reduce<'a>(&self, _step: &mut StepContext<'_, 'a>) -> Result<Vec<Dense<'a>>> {
        Ok(Vec::new())
    }

    /// Describes the step as a product whose passes chains can share, if it is one.
    fn sparse_product(&self, _context: &PlanContext<'_, '_>) -> Option<SparseProduct<'_>> {
        None
    }

    /// Returns such a product, limited to some `rows` of its results.
    fn with_rows(&self, _rows: &Indices) -> Option<Box<dyn Operation>> {
        None
    }

    /// Returns whether `execute` [divides](StepContext::divide) the step among shards.
    fn is_divisible(&self, _context: &PlanContext<'_, '_>) -> bool {
        false
    }

    /// Returns whether `execute` finds every mistake before it writes anything. A job that is only
    /// this step, on the caller's memory, is then not planned twice.
    fn checks_itself(&self) -> bool {
        false
    }
}
