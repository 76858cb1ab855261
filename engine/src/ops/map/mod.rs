//! `map`, and the `add` and `mul` of dense operands, which are evaluated as expressions.
//!
//! An expression is one pass, after those for its reductions along a whole axis. The step's
//! *values* are the expression's leaves, followed by the results of those reductions.

mod folds;
mod pass;

use folds::{ColumnFold, FoldPass, as_vector};
use pass::MapPass;
use spmill_kernels::cpu::LinkOp;
use spmill_matrix::{Dtype, Node, Shape};
use spmill_planner::{
    expression::{Expression, Lowered, Mistake, Reduction, Stage},
    job::{Map, Operand, ResultName, Role},
    schedule::Tiles,
};
use spmill_storage::dense::Dense;

use crate::{
    Error, Result,
    compute::reduce::{column_sums, row_sums},
    data::{
        graph::Graph,
        ids::{COLUMNS, ROWS, ValueIds},
        meta::{DenseMeta, ResultTypes, ValueMeta},
    },
    exec::host::ExecContext,
    step::{
        Operation, PlanContext, SizeGuesses, StepContext, StepPlan,
        ids::{OperandIds, broadcast_ids, common_ids},
        row_step::{ArgumentSource, RowArgument, RowStep},
        shared_axes::SharedAxis,
    },
};

/// The whole numbers that an f32 holds without a gap.
pub const EXACT_IN_F32: u64 = 1 << 24;

/// An expression, and the operand that each of its leaves stands for.
pub struct Evaluation<'j> {
    expression: Expression<'j>,
    operands: Vec<Operand>,
    /// The user's text, in which errors point at mistakes. A built-in expression has none.
    text: Option<&'j str>,
}

struct MapSchedule {
    real: Dtype,
    /// The shape of each reduction.
    reduced: Vec<Shape>,
    folds: Vec<FoldPass>,
    last: (MapPass, Tiles),
}

/// A step's operands, once they are fetched.
struct Fetched<'j, 'a> {
    reductions: Vec<Reduction<'j>>,
    /// The step's values so far. A sparse leaf has one only if some pass reads it as dense.
    values: Vec<Option<Dense<'a>>>,
    /// Each leaf that is sparse.
    graphs: Vec<Option<Graph<'a>>>,
}

impl Fetched<'_, '_> {
    /// Adds the result of each reduction to the values.
    fn reduce(&mut self, schedule: &MapSchedule, exec: &ExecContext<'_>) -> Result<()> {
        for (reduction, shape) in self.reductions.iter().zip(&schedule.reduced) {
            self.values.push(Some(exec.scratch(shape.clone(), schedule.real)?));
            let place = &self.values[self.values.len() - 1];
            if let &Reduction::SparseSums { leaf, of_rows, mean } = reduction {
                let graph = self.graphs[leaf].as_ref().expect("it is sparse");
                let count = if of_rows { graph.stats().columns } else { graph.stats().rows };
                let (sums, to) =
                    (if of_rows { row_sums } else { column_sums }, as_vector(place.as_ref()));
                sums(exec, graph, if mean { count as f64 } else { 1.0 }, &to)?;
            }
        }
        schedule.folds.iter().try_for_each(|pass| pass.run(&self.values, schedule.real, exec))
    }
}

impl<'j> Evaluation<'j> {
    fn of(op: &'j Map) -> Result<Self> {
        let expression = op.parsed()?;
        let operands = expression.leaves.iter().map(|leaf| leaf.operand.clone()).collect();
        Ok(Self { expression, operands, text: Some(&op.expr) })
    }

    /// Evaluates a built-in expression over `a` and `b`.
    pub fn binary(text: &'j str, operands: [&Operand; 2]) -> Self {
        let expression = Expression::parse(text).expect("it is our own");
        Self { expression, operands: operands.map(Clone::clone).into(), text: None }
    }

    fn stages(&self, context: &PlanContext<'_, '_>) -> (Vec<Reduction<'j>>, Stage<'j>) {
        let is_sparse = |operand| matches!(context.meta(operand), Ok(ValueMeta::Sparse(_)));
        self.expression.stages(&Vec::from_iter(self.operands.iter().map(is_sparse)))
    }

    /// Returns whether any pass reads a leaf's values one by one, so that it has to be dense.
    fn reads_densely((reductions, last): &(Vec<Reduction<'_>>, Stage<'_>), leaf: usize) -> bool {
        dense_stages(reductions, last).any(|stage| stage.inputs.contains(&leaf))
    }

    fn fetch<'a>(&self, step: &mut StepContext<'_, 'a>) -> Result<Fetched<'j, 'a>> {
        // Stages depend on which operands are sparse, so those stay so in planning's eyes.
        let stages = self.stages(&step.planning());
        let (mut values, mut graphs) = (Vec::new(), Vec::new());
        for operand in &self.operands {
            let is_sparse = step.planning().sparse(operand).is_ok();
            let graph = is_sparse.then(|| step.graph(operand, None)).transpose()?;
            let is_read = Self::reads_densely(&stages, values.len());
            values.push(is_read.then(|| step.dense(operand)).transpose()?);
            graph.iter().for_each(|graph| step.substitute(operand, graph.clone().into()));
            graphs.push(graph);
        }
        Ok(Fetched { reductions: stages.0, values, graphs })
    }

    fn error(&self, mistake: Mistake) -> Error {
        match self.text {
            Some(text) => Error::job(mistake.shown_in(text)),
            None => Error::job(mistake.problem),
        }
    }

    /// Holds a stage to the shapes of the step's `values`.
    fn lower(
        &self,
        stage: &Stage<'_>,
        values: &[DenseMeta],
        context: &PlanContext<'_, '_>,
    ) -> Result<Lowered> {
        let leaves = stage.inputs.iter().zip(&stage.expression.leaves);
        let shapes = leaves.map(|(&input, leaf)| match self.text {
            Some(_) => (format!("`{}`", leaf.operand), values[input].shape.clone()),
            None => (context.name(&self.operands[input]), values[input].shape.clone()),
        });
        let lowered = stage.expression.lower(&Vec::from_iter(shapes));
        let lowered = lowered.map_err(|mistake| self.error(mistake))?;
        lowered.warning.iter().for_each(|warning| context.note(warning));
        Ok(lowered)
    }

    fn schedule(&self, context: &PlanContext<'_, '_>) -> Result<(StepPlan, MapSchedule)> {
        let values = self.operands.iter().map(|operand| context.dense(operand));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        let floating = ResultTypes::computed_from(values.iter().map(|x| x.types()));
        let (leaves, (reductions, last)) = (values.len(), self.stages(context));

        let mut folded = Vec::new();
        for reduction in &reductions {
            let (shape, stage) = match reduction {
                Reduction::Columns { of, fold, span } => {
                    let lowered = self.lower(of, &values, context)?;
                    let shape = fold.shape(&lowered.shape, lowered.flat(None)[1], span);
                    (shape.map_err(|mistake| self.error(mistake))?, Some((of, lowered)))
                }
                &Reduction::SparseSums { leaf, of_rows, .. } => {
                    let whole = &values[leaf].shape;
                    let axes = if of_rows { [whole.rows(), 1] } else { [1, whole.columns()] };
                    (Shape::new(&axes).map_err(Error::job)?, None)
                }
            };
            values.push(DenseMeta::in_scratch(shape, floating.exact));
            folded.push(stage);
        }
        let lowered = self.lower(&last, &values, context)?;
        let types = lowered.whole.map_or(floating, ResultTypes::of);
        let mut plan = context.dense_result(&lowered.shape, types)?;
        // A mean that is rounded to f32 would swamp a small spread.
        let has_folds = folded.iter().any(Option::is_some);
        let is_wide = has_folds || needs_f64(&lowered, &values);
        let real = if is_wide { Dtype::F64 } else { plan.real(floating.exact) };
        values[leaves..].iter_mut().for_each(|reduced| reduced.place.dtype = real);

        let (host, machine) = (context.host(), context.host().machine());
        let pass = |stage: &Stage<'_>, lowered| MapPass {
            lowered,
            inputs: stage.inputs.clone(),
            operands: stage.inputs.iter().map(|&input| values[input].clone()).collect(),
        };
        let last = pass(&last, lowered);
        let demand = last.demand(plan.place(), real, &machine);
        let tiles = context.schedule_tiles(&mut plan, demand, &last.operands)?;

        let (mut folds, mut traffic) = (Vec::new(), Vec::new());
        for ((value, reduction), stage) in (leaves..).zip(&reductions).zip(folded) {
            match (reduction, stage) {
                (&Reduction::Columns { fold, .. }, Some((stage, lowered))) => {
                    folds.push(ColumnFold { value, fold, of: pass(stage, lowered) });
                }
                (&Reduction::SparseSums { leaf, .. }, _) => {
                    let read = context.meta(&self.operands[leaf])?.bytes();
                    traffic.push((read, values[value].file_bytes()));
                }
                (Reduction::Columns { .. }, None) => unreachable!("each fold has its stage"),
            }
        }
        let folds =
            FoldPass::group(folds, real, &machine).map_err(|error| host.budget_error(error))?;
        traffic.extend(folds.iter().map(|pass| (pass.read_bytes(), 8 * pass.result_len())));
        if let Some(forecast) = &mut plan.execution.forecast {
            traffic
                .into_iter()
                .for_each(|(read, made)| forecast.add_reduction(&machine, read, made));
        }
        let reduced = values[leaves..].iter().map(|value| value.shape.clone()).collect();
        Ok((plan, MapSchedule { real, reduced, folds, last: (last, tiles) }))
    }
}

/// Lists the stages that read dense values: those that are folded, and then the `last`.
fn dense_stages<'s, 't>(
    reductions: &'s [Reduction<'t>],
    last: &'s Stage<'t>,
) -> impl Iterator<Item = &'s Stage<'t>> {
    let folded = reductions.iter().filter_map(|reduction| match reduction {
        Reduction::Columns { of, .. } => Some(of),
        Reduction::SparseSums { .. } => None,
    });
    folded.chain([last])
}

/// Returns whether f32 would round whole numbers that a mask or a position depends on.
fn needs_f64(lowered: &Lowered, operands: &[DenseMeta]) -> bool {
    let registers = &lowered.formula.registers;
    let has_wide_argmax = registers.iter().any(|register| {
        matches!(register.node, Node::RowArgmax(x) if registers[x].width as u64 > EXACT_IN_F32)
    });
    has_wide_argmax || (lowered.whole.is_some() && operands.iter().any(has_wide_integers))
}

/// Returns whether an operand may hold whole numbers that f32 would round.
pub fn has_wide_integers(x: &DenseMeta) -> bool {
    !x.place.dtype.is_float() && x.place.dtype.size() > 2
}

impl Operation for Evaluation<'_> {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        self.schedule(context).map(|(plan, _)| plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let mut fetched = self.fetch(step)?;
        let (plan, schedule) = self.schedule(&step.planning())?;
        let MapSchedule { real, last: (last, tiles), .. } = &schedule;
        let (to, exec) = (step.draft_dense(plan)?.reshaped(last.flat(None)?), step.exec());
        fetched.reduce(&schedule, &exec)?;
        last.bind(&fetched.values, *real, &exec)?.fill(*tiles, &to)
    }

    fn row_step(&self, context: &PlanContext<'_, '_>) -> Result<Option<RowStep>> {
        if !context.has_only_matrices() {
            return Ok(None);
        }
        let (plan, MapSchedule { real, folds, last: (last, _), .. }) = self.schedule(context)?;
        let [rows, _] = last.lowered.flat(None);
        let arguments = last.inputs.iter().enumerate().map(|(index, &input)| {
            let (shape, dtype) = (last.lowered.flat(Some(index)), last.operands[index].place.dtype);
            let (source, moves) = match self.operands.get(input) {
                Some(operand) => (ArgumentSource::Operand(operand.clone()), shape[0] == rows),
                None => (ArgumentSource::Reduction(input - self.operands.len()), false),
            };
            RowArgument { source, shape, dtype, moves }
        });
        let folded = folds.iter().flat_map(FoldPass::inputs);
        let reduced = folded.filter_map(|input| self.operands.get(input).cloned()).collect();
        let op = LinkOp::Formula(last.lowered.formula.clone(), real);
        Ok(RowStep::new(plan, op, arguments.collect()).map(|step| RowStep { reduced, ..step }))
    }

    fn reduce<'a>(&self, step: &mut StepContext<'_, 'a>) -> Result<Vec<Dense<'a>>> {
        if self.stages(&step.planning()).0.is_empty() {
            return Ok(Vec::new());
        }
        let mut fetched = self.fetch(step)?;
        fetched.reduce(&self.schedule(&step.planning())?.1, &step.exec())?;
        Ok(fetched.values.into_iter().skip(self.operands.len()).flatten().collect())
    }
}

impl Operation for Map {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        Evaluation::of(self)?.plan(context)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        Evaluation::of(self)?.execute(step)
    }

    fn row_step(&self, context: &PlanContext<'_, '_>) -> Result<Option<RowStep>> {
        Evaluation::of(self)?.row_step(context)
    }

    fn reduce<'a>(&self, step: &mut StepContext<'_, 'a>) -> Result<Vec<Dense<'a>>> {
        Evaluation::of(self)?.reduce(step)
    }

    fn shared_axes(&self, context: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
        let expression = self.parsed()?;
        let axis_of = |members: Vec<usize>, axis: usize| {
            let leaves = members.into_iter().map(|member| &expression.leaves[member]);
            let (operands, as_columns): (Vec<_>, Vec<_>) =
                leaves.map(|leaf| (leaf.operand.clone(), leaf.column)).unzip();
            Ok(context.broadcast_axes(&operands, &as_columns)?.swap_remove(axis))
        };
        let rows =
            leaves_that_share_rows(&expression).into_iter().map(|group| axis_of(group, ROWS));
        rows.chain([axis_of(Vec::from_iter(0..expression.leaves.len()), COLUMNS)]).collect()
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        Ok(common_ids(&leaf_ids(self, step)?))
    }

    fn size_guesses(&self, context: &PlanContext<'_, '_>) -> SizeGuesses<'_> {
        let mut guesses = context.guesses_of_dense(|role| role != Role::Graph);
        if let Ok(evaluation) = Evaluation::of(self) {
            let (stages, leaves) = (evaluation.stages(context), evaluation.operands.iter());
            let read =
                leaves.enumerate().filter(|(leaf, _)| Evaluation::reads_densely(&stages, *leaf));
            let read = Vec::from_iter(read.map(|(_, operand)| operand));
            guesses.made_dense.retain(|operand| read.contains(&operand));
        }
        guesses
    }
}

/// Groups the leaves whose rows are paired in some pass, directly or through other leaves.
fn leaves_that_share_rows(expression: &Expression<'_>) -> Vec<Vec<usize>> {
    let count = expression.leaves.len();
    let (reductions, last) = expression.stages(&vec![false; count]);
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for stage in dense_stages(&reductions, &last) {
        let mut joined =
            Vec::from_iter(stage.inputs.iter().copied().filter(|&input| input < count));
        let overlapping =
            |group: &mut Vec<usize>| group.iter().any(|leaf| stage.inputs.contains(leaf));
        joined.extend(groups.extract_if(.., overlapping).flatten());
        joined.sort_unstable();
        joined.dedup();
        groups.push(joined);
    }
    groups
}

/// Returns the ids of each leaf of the expression, as it is broadcast. A leaf whose rows are all folded
/// away counts as one row.
fn leaf_ids(op: &Map, step: &StepContext<'_, '_>) -> Result<Vec<OperandIds>> {
    let expression = op.parsed()?;
    let leaves = &expression.leaves;
    let mut operands = step.all_operand_ids(leaves.iter().map(|leaf| &leaf.operand))?;
    let (_, last) = expression.stages(&vec![false; leaves.len()]);
    for (_, folded) in operands.iter_mut().enumerate().filter(|(at, _)| !last.inputs.contains(at)) {
        (folded.ids[ROWS], folded.lengths[ROWS]) = (None, 1);
    }
    Ok(broadcast_ids(operands, &Vec::from_iter(leaves.iter().map(|leaf| leaf.column))))
}
