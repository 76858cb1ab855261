//! `map_entries`: new weights for a sparse matrix's entries, and a choice of those that stay.

use spmill_matrix::{Dtype, SparseStats};
use spmill_planner::{
    expression::{EntryExpression, EntryInput},
    job::{MapEntries, Operand, ResultName},
    schedule::{EntrySchedule, EntryWork, Extent},
};
use spmill_storage::dense::Dense;

use super::{
    SHAPE_ADVICE,
    map::{EXACT_IN_F32, has_wide_integers},
    selective::check_top_k,
};
use crate::{
    Error, Result,
    compute::{
        entries::{ByColumn, EntryFormula, EntryMap, EntrySource, scratch_bytes},
        selective::{Ranking, with_top_k},
        spgemm::{Sweep, with_real},
    },
    data::{
        graph::Graph,
        ids::{COLUMNS, ROWS, ValueIds},
        meta::{DenseMeta, SparseMeta},
    },
    step::{Operation, PlanContext, StepContext, StepPlan, SweepSummary, shared_axes::SharedAxis},
};

/// The step's expression, and then its condition if it has one, each with the type that it is
/// computed in.
type Typed = Vec<(EntryExpression, Dtype)>;

struct Planned {
    plan: StepPlan,
    expressions: Typed,
    /// The type in which weights are read and ranked.
    real: Dtype,
    ranking: Option<Ranking>,
    schedule: EntrySchedule,
}

/// Lists what the expressions read.
fn inputs(expressions: &[EntryExpression]) -> impl Iterator<Item = &EntryInput> {
    expressions.iter().flat_map(|expression| &expression.inputs).map(|(input, _)| input)
}

/// Returns the matrix's metadata. An edge list with no size takes that of the first vector.
fn matrix(
    op: &MapEntries,
    expressions: &[EntryExpression],
    context: &PlanContext<'_, '_>,
) -> Result<SparseMeta> {
    let a = context.sparse(&op.a)?;
    let Some(vector) = inputs(expressions).find_map(EntryInput::vector).filter(|_| !a.shape_known)
    else {
        return Ok(a);
    };
    let shape = context.dense(vector)?.shape;
    let nodes = if let &[1, width] = shape.axes() { width } else { shape.rows() };
    let stats = SparseStats::estimate(nodes, nodes, a.stats.nnz, a.stats.weights);
    Ok(SparseMeta { stats, shape_known: true, ..a })
}

/// Returns the metadata of the vector that an input reads, which must have a value for each row or
/// each column of `a`.
fn vector(
    (op, a): (&MapEntries, &SparseMeta),
    input: &EntryInput,
    context: &PlanContext<'_, '_>,
) -> Result<Option<DenseMeta>> {
    let (vector, len, member) = match input {
        EntryInput::AtRow(vector) => (vector, a.stats.rows, "row"),
        EntryInput::AtColumn(vector) => (vector, a.stats.columns, "column"),
        _ => return Ok(None),
    };
    let x = context.dense(vector)?;
    if [&[len][..], &[len, 1], &[1, len]].contains(&x.shape.axes()) {
        return Ok(Some(x));
    }
    Err(Error::job(format!(
        "{} is {} and {} is {}, but it must be a vector or one column of {len} values, one for each \
         {member} of the first; {SHAPE_ADVICE}",
        context.name(&op.a),
        a.shape(),
        context.name(vector),
        x.shape
    ))
    .with_shapes(&a.axes(), x.shape.axes()))
}

fn schedule(op: &MapEntries, context: &PlanContext<'_, '_>) -> Result<Planned> {
    check_top_k(op.top_k)?;
    let parsed = op.parsed()?;
    let a = matrix(op, &parsed, context)?;
    let vectors = |expression: &EntryExpression| {
        let inputs = expression.inputs.iter();
        let vectors = inputs.map(|(input, _)| vector((op, &a), input, context).transpose());
        vectors.flatten().collect::<Result<Vec<_>>>()
    };
    let is_double = |x: &DenseMeta| x.place.dtype == Dtype::F64;
    let stored = context.widest_weights(&[&op.a])?;
    let widest = if vectors(&parsed[0])?.iter().any(is_double) { Dtype::F64 } else { stored };

    let SparseStats { rows, columns, nnz, .. } = a.stats;
    let kept = nnz.min(op.top_k.map_or(u64::MAX, |each| each.saturating_mul(rows)));
    let stats = SparseStats::estimate(rows, columns, kept, None);
    let (mut plan, real) = context.weighted_result(stats, widest, a.shape_known)?;

    let (mut expressions, mut scratch, mut by_column, mut read) =
        (Vec::new(), 0, 0, a.file_bytes());
    for expression in parsed {
        let vectors = vectors(&expression)?;
        let count = |is_wanted: fn(&EntryInput) -> bool| {
            expression.inputs.iter().filter(|(input, _)| is_wanted(input)).count() as u64
        };
        // Whole numbers must stay apart, as in `label[row] == label[col]`.
        let has_positions =
            count(|input| matches!(input, EntryInput::Row | EntryInput::Column)) > 0;
        let needs_f64 = vectors.iter().any(|x| is_double(x) || has_wide_integers(x))
            || (has_positions && rows.max(columns) > EXACT_IN_F32);
        // The condition does not depend on the type that the result is to have.
        let least = if expressions.is_empty() { real } else { stored };
        let own_real = if needs_f64 { Dtype::F64 } else { least };
        by_column +=
            count(|input| matches!(input, EntryInput::AtColumn(_))) * own_real.size() as u64;
        read += vectors.iter().map(DenseMeta::file_bytes).sum::<u64>();
        scratch = scratch.max(scratch_bytes(&expression.formula, expression.inputs.len()));
        expressions.push((expression, own_real));
    }

    let ranking = op.top_k.map(|top_k| Ranking { top_k, candidates: a.longest_row() });
    let entry_bytes = a.entry_bytes(real) + 4 + real.size() as u64;
    let work = EntryWork {
        streamed: Extent { rows, row_bytes: 2 * 8, entries: nnz, entry_bytes, longest: 0 },
        columns,
        column_bytes: by_column,
        registers: expressions.iter().map(|(own, _)| own.formula.registers.len() as u64).sum(),
        scratch,
        ranking_bytes: ranking.map_or(0, |ranking| ranking.bytes()),
    };
    let schedule = context.fit(a.exact, |machine, [rows, _]| work.plan(machine, rows))?;
    let (counts, host_bytes) = (schedule.sweep.counts, schedule.host_bytes);
    let nanoseconds = work.nanoseconds();
    let summary = SweepSummary { name: "row sweep", counts, host_bytes, read, nanoseconds };
    context.record_sweep(&mut plan, summary)?;
    if let Some(forecast) = &mut plan.execution.forecast {
        work.add_gathering(&schedule, &context.host().machine(), forecast);
    }
    Ok(Planned { plan, expressions, real, ranking, schedule })
}

/// Returns the axis of the matrix along which an input reads a vector of these `lengths`, and the
/// axis of the vector that goes with it.
fn paired_axes(input: &EntryInput, lengths: [u64; 2]) -> [usize; 2] {
    let of_matrix = if matches!(input, EntryInput::AtRow(_)) { ROWS } else { COLUMNS };
    [of_matrix, if lengths[COLUMNS] > 1 { COLUMNS } else { ROWS }]
}

/// Fetches a vector as one column.
fn fetch_vector<'a>(operand: &Operand, step: &mut StepContext<'_, 'a>) -> Result<Dense<'a>> {
    let vector = step.dense(operand)?;
    let is_row = matches!(vector.shape().axes(), &[1, width] if width > 1);
    Ok(if is_row { vector.transposed() } else { vector })
}

/// Prepares an expression to be evaluated on the entries of `a`.
fn bind<'e, 'a: 'e>(
    (expression, real): &'e (EntryExpression, Dtype),
    a: &Graph<'_>,
    schedule: &EntrySchedule,
    step: &mut StepContext<'_, 'a>,
) -> Result<EntryFormula<'e>> {
    let mut source = |input: &EntryInput| {
        Ok(match input {
            EntryInput::Value => EntrySource::Value,
            EntryInput::Row => EntrySource::Row,
            EntryInput::Column => EntrySource::Column,
            EntryInput::Random(seed) => EntrySource::Random(*seed),
            EntryInput::AtRow(vector) => EntrySource::AtRow(fetch_vector(vector, step)?),
            EntryInput::AtColumn(vector) => {
                let (vector, exec) = (fetch_vector(vector, step)?, step.exec());
                EntrySource::AtColumn(with_real!(*real, R => match schedule.vector_block {
                    Some(bytes) => ByColumn::gathered::<R>(&vector, a, bytes, &exec)?,
                    None => ByColumn::held::<R>(&vector, &exec)?,
                }))
            }
        })
    };
    let sources =
        expression.inputs.iter().map(|(input, _)| source(input)).collect::<Result<_>>()?;
    Ok(EntryFormula { formula: &expression.formula, sources, real: *real })
}

impl Operation for MapEntries {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        schedule(self, context).map(|planned| planned.plan)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let mut nodes = None;
        for vector in inputs(&self.parsed()?).filter_map(EntryInput::vector) {
            nodes = nodes.or(Some(step.dense(vector)?.shape().count()));
        }
        step.graph(&self.a.bare(), nodes)?;
        let a = step.graph(&self.a, nodes)?;
        let Planned { plan, expressions, real, ranking, schedule } =
            schedule(self, &step.planning())?;
        let map = EntryMap {
            weight: bind(&expressions[0], &a, &schedule, step)?,
            condition: expressions.get(1).map(|own| bind(own, &a, &schedule, step)).transpose()?,
        };
        step.draft_rows(plan, |sink, exec| {
            let graphs = [&a];
            let sweep = Sweep::begin("evaluating", exec, &schedule.sweep, &graphs);
            with_top_k(
                ranking,
                a.stats().rows,
                sink,
                |sink| with_real!(real, T => map.run::<T>(&sweep, sink)),
            )
        })
    }

    fn shared_axes(&self, context: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
        let mut axes = Vec::new();
        for input in inputs(&self.parsed()?) {
            let Some(vector) = input.vector() else { continue };
            let [axis, own_axis] = paired_axes(input, context.meta(vector)?.lengths());
            axes.push(SharedAxis::of([(&self.a, axis), (vector, own_axis)]));
        }
        Ok(axes)
    }

    /// A vector that is read at both `row` and `col` cannot follow two different lists of ids.
    fn check_ids(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let a = step.operand_ids(&self.a)?;
        for input in inputs(&self.parsed()?) {
            let Some(vector) = input.vector() else { continue };
            let vector = step.operand_ids(vector)?;
            let [axis, own_axis] = paired_axes(input, vector.lengths);
            step.check_same_ids([a.along(axis), vector.along(own_axis)])?;
        }
        Ok(())
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        Ok(step.operand_ids(&self.a)?.ids)
    }
}
