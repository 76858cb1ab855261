//! The operations that multiply.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use spmill_matrix::{Dtype, Norm, Reduce, SelfLoops, named, option};

use super::solve::{Stopping, check_hops, check_tol};
use crate::{
    job::{
        JobError,
        description::{Description, OperandList, Outputs, ResultName, Results},
        indices::Indices,
        keep::Keep,
        keys::{key_values, operation},
        table::{ParseError, PlanTable},
    },
    operand::Operand,
    setters::setters,
};

/// The result of a [`Matmul`] that holds the position of each minimum or maximum.
pub const ARG: ResultName = ResultName::Named("arg");

/// The result of a [`Propagate`] that holds the weighted sum of its hops.
pub const HOP_SUM: ResultName = ResultName::Named("sum");

/// The result of a [`Propagate`] with a `tol`, which holds the hop at which each column stopped.
pub const LAST_HOP: ResultName = ResultName::Named("last");

operation! {
    /// `Y[i, :]` = the reduction, over the entries of row `i`, of `A[i, j] * B[j, :]`. Only a sparse `a`
    /// by a dense `b` has reductions other than the sum. If both are sparse or both are dense, `mask`,
    /// `exclude`, `diagonal`, `threshold` and `top_k` keep a part of the product, in that order.
    Matmul {
        /// The left operand.
        a: Operand,
        /// The right operand.
        b: Operand,
        /// The reduction. The default is the sum.
        reduce: Option<Reduce>,
        /// A file for the position of each minimum or maximum among the entries of `a`.
        arg_output: Option<PathBuf>,
        /// The rows of the result that are wanted.
        rows: Option<Indices>,
        /// A sparse matrix, exactly whose entries are computed. Its weights are ignored.
        mask: Option<Operand>,
        /// A sparse matrix whose positions are left out.
        exclude: Option<Operand>,
        /// Whether the diagonal is left out, or is all that is computed.
        diagonal: Option<Diagonal>,
        /// The least value that is kept. NaN is kept too.
        threshold: Option<f64>,
        /// The number of largest entries that each row keeps. The lower column wins a tie.
        top_k: Option<u64> { "minimum": 1 },
    }
}

named! {
    /// What a product does with its diagonal.
    Diagonal as "rule for the diagonal" {
        /// The diagonal is left out.
        Drop = "drop",
        /// The result is the diagonal alone, as a dense vector.
        Only = "only",
    }
}

impl Matmul {
    /// The product of `a` and `b`.
    pub fn new(a: impl Into<Operand>, b: impl Into<Operand>) -> Self {
        Self {
            a: a.into(),
            b: b.into(),
            reduce: None,
            arg_output: None,
            rows: None,
            mask: None,
            exclude: None,
            diagonal: None,
            threshold: None,
            top_k: None,
        }
    }

    setters! {
        /// Sets the reduction.
        reduce: Reduce,
        /// Writes the position of each minimum or maximum too.
        arg_output: impl Into<PathBuf>,
        /// Computes only these rows.
        rows: impl Into<Indices>,
        /// Computes only the entries of this sparse matrix.
        mask: impl Into<Operand>,
        /// Leaves out the positions of this sparse matrix.
        exclude: impl Into<Operand>,
        /// Leaves out the diagonal, or computes only that.
        diagonal: Diagonal,
        /// Keeps only the values that reach this one, and NaN.
        threshold: f64,
        /// Keeps only so many of each row's largest entries.
        top_k: u64,
    }

    /// Returns whether any key keeps only a part of the product.
    #[doc(hidden)]
    pub fn is_selective(&self) -> bool {
        let by_position = self.mask.is_some() || self.exclude.is_some() || self.diagonal.is_some();
        by_position || self.threshold.is_some() || self.top_k.is_some()
    }
}

impl Description for Matmul {
    fn operands(&self) -> Result<OperandList, JobError> {
        let factors = OperandList::default().graphs([&self.a]).values([&self.b]);
        Ok(factors.indices(&self.rows).graphs(&self.mask).graphs(&self.exclude))
    }

    fn results(&self) -> Results {
        Results { named: &["arg"], ..Results::SINGLE }
    }

    fn is_ranked(&self, _: &dyn Fn(&Operand) -> bool) -> bool {
        self.top_k.is_some()
    }

    fn extra_output(&self) -> Option<(ResultName, &Path)> {
        Some((ARG, self.arg_output.as_ref()?))
    }

    fn check_wanted(&self, result: ResultName) -> Result<(), JobError> {
        if result == ARG && !matches!(self.reduce, Some(Reduce::Min | Reduce::Max)) {
            let way_out = option!("reduce" = "min");
            return Err(JobError(format!(
                "only a minimum or a maximum has an arg; use {way_out} or max"
            )));
        }
        Ok(())
    }

    fn fixed_dtype(&self, result: ResultName) -> Option<Dtype> {
        (result == ARG).then_some(Dtype::I64)
    }
}

named! {
    /// A published choice of loops, scaling, teleport and clamp.
    #[derive(Default)]
    Recipe as "recipe" {
        /// Fill the loops, and scale symmetrically.
        #[default]
        Sgc = "sgc",
        /// Keep the loops, and scale symmetrically.
        Sign = "sign",
        /// Keep the loops, and scale rows.
        Mean = "mean",
        /// As SGC, with a teleport of 0.1.
        Appnp = "appnp",
        /// As SIGN, with a teleport of 0.1, clamped to 0..1.
        LabelProp = "label-prop",
    }
}

operation! {
    /// Hop `k` = S times hop `k - 1`, where hop 0 is `x` and S is the graph with its loops and scaling.
    Propagate {
        /// The graph, which is square.
        graph: Operand,
        /// The features.
        x: Operand,
        /// The number of hops or, with `tol`, the most.
        hops: u32 { "minimum": 1 },
        /// The defaults for `norm`, `self_loops`, `teleport` and `clamp`. Its own is SGC.
        recipe: Option<Recipe>,
        /// The scaling.
        norm: Option<Norm>,
        /// The loops.
        self_loops: Option<SelfLoops>,
        /// The hops that go to the step's output. The default is 1 to `hops` or, with a teleport, the last.
        keep: Option<Keep>,
        /// With a teleport T, hop `k` is (1 - T) S times hop `k - 1`, plus T `x`.
        teleport: Option<f64> { "minimum": 0, "maximum": 1 },
        /// The least and the greatest value, to which each hop is cut.
        clamp: Option<[f64; 2]>,
        /// The rows that are reset to `x` after each hop.
        fixed: Option<Indices>,
        /// The weights of hops 0 to `hops`, whose sum is then the one result.
        weights: Option<HopWeights>,
        /// The rows of the results that are wanted.
        rows: Option<Indices>,
        /// The 16-bit type to which each hop's operand is rounded, after its scale. Sums are f32.
        hop_dtype: Option<Dtype> { "enum": ["f16", "float16", "bf16", "bfloat16"] } => read_hop_dtype,
        /// Each column stops at the first hop at which the sum of its absolute changes is under this.
        tol: Option<f64> { "exclusiveMinimum": 0 },
    }
}

named! {
    /// The types that `hop_dtype` takes in a plan.
    HopDtype as "type for hops" {
        /// Half precision.
        F16 = "f16" | "float16",
        /// The upper half of an f32.
        Bf16 = "bf16" | "bfloat16",
    }
}

fn read_hop_dtype(
    table: &mut PlanTable<'_>,
    key: &'static str,
) -> Result<Option<Dtype>, ParseError> {
    Ok(table.get(key)?.map(|given| match given {
        HopDtype::F16 => Dtype::F16,
        HopDtype::Bf16 => Dtype::Bf16,
    }))
}

impl Propagate {
    /// `hops` hops of SGC.
    pub fn new(graph: impl Into<Operand>, x: impl Into<Operand>, hops: u32) -> Self {
        let (graph, x) = (graph.into(), x.into());
        Self {
            graph,
            x,
            hops,
            recipe: None,
            norm: None,
            self_loops: None,
            keep: None,
            teleport: None,
            clamp: None,
            fixed: None,
            weights: None,
            rows: None,
            hop_dtype: None,
            tol: None,
        }
    }

    setters! {
        /// Sets the recipe.
        recipe: Recipe,
        /// Sets the scaling, whatever the recipe.
        norm: Norm,
        /// Sets the loops, whatever the recipe.
        self_loops: SelfLoops,
        /// Sets the hops that are written.
        keep: Keep,
        /// Sets the share of `x` in each hop, whatever the recipe.
        teleport: f64,
        /// Cuts each hop to these bounds, whatever the recipe.
        clamp: [f64; 2],
        /// Resets these rows to `x` after each hop.
        fixed: impl Into<Indices>,
        /// Makes the result a weighted sum of the hops.
        weights: impl Into<HopWeights>,
        /// Keeps only these rows of the results.
        rows: impl Into<Indices>,
        /// Rounds each hop's operand to f16 or bf16, which halves what is held and moved.
        hop_dtype: Dtype,
        /// Stops each column once a hop changes it by less than this in all. Only that hop is kept.
        tol: f64,
    }

    /// Returns when a column stops, if that depends on its changes.
    #[doc(hidden)]
    pub fn stopping(&self) -> Option<Stopping> {
        self.tol.map(|tol| Stopping { tol, most_hops: self.hops })
    }

    /// Combines the recipe with the keys that override it, and with the view of the graph.
    #[doc(hidden)]
    pub fn rule(&self) -> Rule {
        let (loops, norm, teleport, clamp) = match self.recipe.unwrap_or_default() {
            Recipe::Sgc => (SelfLoops::Fill, Norm::Sym, 0.0, None),
            Recipe::Sign => (SelfLoops::Keep, Norm::Sym, 0.0, None),
            Recipe::Mean => (SelfLoops::Keep, Norm::Row, 0.0, None),
            Recipe::Appnp => (SelfLoops::Fill, Norm::Sym, 0.1, None),
            Recipe::LabelProp => (SelfLoops::Keep, Norm::Sym, 0.1, Some([0.0, 1.0])),
        };
        let own_loops = self.self_loops.filter(|&loops| loops != SelfLoops::Keep);
        let own_norm = self.norm.filter(|&norm| norm != Norm::None);
        Rule {
            loops: own_loops.or(self.graph.self_loops).or(self.self_loops).unwrap_or(loops),
            norm: own_norm.or(self.graph.norm).or(self.norm).unwrap_or(norm),
            teleport: self.teleport.unwrap_or(teleport),
            clamp: self.clamp.or(clamp),
        }
    }
}

impl Description for Propagate {
    fn operands(&self) -> Result<OperandList, JobError> {
        let operands = OperandList::default().graphs([&self.graph]).values([&self.x]);
        Ok(operands.indices(&self.rows).indices(&self.fixed))
    }

    fn results(&self) -> Results {
        if self.tol.is_some() {
            return Results { default: Some(LAST_HOP), hops: None, named: &["last"] };
        }
        let default = if self.weights.is_some() { HOP_SUM } else { ResultName::Hop(self.hops) };
        Results { default: Some(default), hops: Some(self.hops), named: &[] }
    }

    fn outputs(&self) -> Result<Outputs, JobError> {
        let hops = self.hops;
        check_hops(hops)?;
        if let Some(tol) = self.tol {
            if self.weights.is_some() || self.keep.as_ref().is_some_and(|keep| *keep != Keep::Last)
            {
                let [tol, keep, weights] = [option!("tol"), option!("keep"), option!("weights")];
                return Err(JobError(format!(
                    "with {tol}, only the last hop is kept; leave out {keep} and {weights}"
                )));
            }
            return check_tol(tol).map(|()| Outputs::Folder([LAST_HOP].into()));
        }
        let keep = match &self.keep {
            Some(keep) => keep.clone(),
            None if self.weights.is_some() => Keep::from_iter([]),
            None if self.rule().teleport != 0.0 => Keep::Last,
            None => Keep::All,
        };
        let mut kept = BTreeSet::from_iter(self.weights.as_ref().map(|_| HOP_SUM));
        for range in keep.ranges(hops) {
            let last = *range.end();
            if last > hops {
                return Err(JobError(format!("hop {last} cannot be kept: there are {hops} hops")));
            }
            kept.extend(range.map(ResultName::Hop));
        }
        Ok(Outputs::Folder(kept))
    }

    fn dtype_source(&self) -> Option<&Operand> {
        Some(&self.x)
    }
}

/// What one hop does, beside multiplying by the graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    /// What happens to the diagonal.
    pub loops: SelfLoops,
    /// How the graph is scaled.
    pub norm: Norm,
    /// The share of `x`, or 0.
    pub teleport: f64,
    /// The bounds of each value.
    pub clamp: Option<[f64; 2]>,
}

/// The weights of hops 0 to K in their sum.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(expecting = "expected \"mean\", or a number for each hop from 0")]
#[non_exhaustive]
pub enum HopWeights {
    /// 1 / (K + 1) for each.
    #[serde(rename = "mean")]
    Mean,
    /// One for each hop.
    #[serde(untagged)]
    Each(Vec<f64>),
}

impl<W: Into<Vec<f64>>> From<W> for HopWeights {
    fn from(weights: W) -> Self {
        Self::Each(weights.into())
    }
}

key_values! {
    Diagonal,
    Recipe,
    HopWeights => { "anyOf": [{ "const": "mean" }, { "type": "array", "items": { "type": "number" } }] },
}
