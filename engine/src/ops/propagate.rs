//! `propagate`: hops of features over a graph. This module checks the keys, and a [`Series`] computes.

use spmill_matrix::{Dtype, Norm, Reduce, SelfLoops, option};
use spmill_planner::job::{HopWeights, Indices, Operand, Propagate, ResultName, Rule};

use super::series::Series;
use crate::{
    Error, Result,
    data::ids::{COLUMNS, ROWS, ValueIds},
    step::{
        Operation, PlanContext, StepContext, StepPlan, row_step::SparseProduct,
        shared_axes::SharedAxis,
    },
};

impl Operation for Propagate {
    fn plan(&self, context: &PlanContext<'_, '_>) -> Result<StepPlan> {
        check_square(&self.graph, context)?;
        if self.tol.is_some() && context.dense(&self.x)?.shape.axes().len() > 2 {
            let (x, tol) = (context.name(&self.x), option!("tol"));
            return Err(Error::job(format!(
                "{x} is a batch, but {tol} needs a vector or a matrix"
            )));
        }
        series(self)?.plan(context)
    }

    fn execute(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        let features = step.dense(&self.x)?.shape().rows();
        step.graph(&self.graph.bare(), Some(features))?;
        check_square(&self.graph, &step.planning())?;
        series(self)?.execute(step)
    }

    fn shared_axes(&self, context: &PlanContext<'_, '_>) -> Result<Vec<SharedAxis>> {
        let rule = self.rule();
        // All but a single plain hop treat the graph's rows and its columns as the same nodes.
        let reuses_x = rule.teleport != 0.0 || self.fixed.is_some() || self.weights.is_some();
        let is_one_set =
            self.hops > 1 || self.tol.is_some() || reuses_x || rule.loops != SelfLoops::Keep;
        let nodes =
            is_one_set.then(|| SharedAxis::of([(&self.graph, ROWS), (&self.graph, COLUMNS)]));
        Ok(nodes.into_iter().chain([context.inner_axis(&self.graph, &self.x)?]).collect())
    }

    fn check_ids(&self, step: &mut StepContext<'_, '_>) -> Result<()> {
        step.match_product_rows(&self.graph, &self.x, &[&self.rows, &self.fixed])
    }

    fn result_ids(&self, _: ResultName, step: &mut StepContext<'_, '_>) -> Result<ValueIds> {
        step.product_ids(&self.graph, &self.x, self.rows.as_ref())
    }

    fn sparse_product(&self, _: &PlanContext<'_, '_>) -> Option<SparseProduct<'_>> {
        // An iteration reads `x` for each panel, and computes every row.
        self.tol
            .is_none()
            .then_some(SparseProduct { x: &self.x, has_all_rows: self.rows.is_none() })
    }

    fn with_rows(&self, rows: &Indices) -> Option<Box<dyn Operation>> {
        Some(Box::new(self.clone().rows(rows.clone())))
    }

    fn compares_graph_axes(&self) -> bool {
        true
    }

    fn graph_and_features(&self) -> Option<[&Operand; 2]> {
        Some([&self.graph, &self.x])
    }

    fn is_divisible(&self, _: &PlanContext<'_, '_>) -> bool {
        true
    }
}

pub fn check_square(operand: &Operand, context: &PlanContext<'_, '_>) -> Result<()> {
    let graph = context.sparse(&operand.bare())?;
    match [graph.stats.rows, graph.stats.columns] {
        [rows, columns] if graph.shape_known && rows != columns => Err(Error::job(format!(
            "{} is {rows} x {columns}, but hops need a square graph; use matmul",
            context.name(operand)
        ))),
        _ => Ok(()),
    }
}

pub fn check_teleport(teleport: f64) -> Result<()> {
    match (0.0..=1.0).contains(&teleport) {
        true => Ok(()),
        false => Err(Error::job(format!("a teleport is from 0 to 1, not {teleport}"))),
    }
}

/// Checks the step's keys, and translates them into a series of products.
fn series(op: &Propagate) -> Result<Series<'_>> {
    let (mut rule, mut graph) = (op.rule(), op.graph.bare());
    check_rule(op, &rule)?;
    // A hop can scale only by degrees as it goes. Any other norm is written out first, as a view.
    if !rule.norm.is_by_degree() {
        graph = graph.self_loops(rule.loops).norm(rule.norm);
        (rule.loops, rule.norm) = (SelfLoops::Keep, Norm::None);
    }
    Ok(Series {
        graph,
        x: &op.x,
        rule,
        hop_dtype: op.hop_dtype,
        mean_of: None,
        stopping: op.stopping(),
        reduce: Reduce::Sum,
        rows: op.rows.as_ref(),
        fixed: op.fixed.as_ref(),
        weights: op.weights.as_ref().map(|weights| hop_weights(weights, op.hops)).transpose()?,
    })
}

fn check_rule(op: &Propagate, rule: &Rule) -> Result<()> {
    let view = &op.graph;
    let norms_differ = view.norm.is_some_and(|norm| ![rule.norm, Norm::None].contains(&norm));
    let loops_differ =
        view.self_loops.is_some_and(|loops| ![rule.loops, SelfLoops::Keep].contains(&loops));
    if norms_differ || loops_differ {
        return Err(Error::job(
            "the step and its graph's view disagree on `norm` or `self_loops`; give each once",
        ));
    }
    check_teleport(rule.teleport)?;
    if let Some(dtype) = op.hop_dtype.filter(|dtype| ![Dtype::F16, Dtype::Bf16].contains(dtype)) {
        return Err(Error::job(format!("{} is f16 or bf16, not {dtype}", option!("hop_dtype"))));
    }
    // The range is also empty if either bound is NaN.
    if let Some([low, high]) = rule.clamp.filter(|&[low, high]| (low..=high).is_empty()) {
        return Err(Error::job(format!("a clamp is [least, greatest], not [{low}, {high}]")));
    }
    Ok(())
}

/// Returns the weight of each hop from 0 to `hops`.
fn hop_weights(given: &HopWeights, hops: u32) -> Result<Vec<f64>> {
    let terms = hops as usize + 1;
    let HopWeights::Each(weights) = given else { return Ok(vec![1.0 / terms as f64; terms]) };
    if weights.len() != terms || !weights.iter().all(|weight| weight.is_finite()) {
        return Err(Error::job(format!(
            "`weights` takes {terms} finite numbers, for hops 0 to {hops}, not {weights:?}"
        )));
    }
    Ok(weights.clone())
}
