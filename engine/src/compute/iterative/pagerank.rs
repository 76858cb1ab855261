//! The recurrence of PageRank, which is the power method in f64.
//!
//! Each node's rank is divided by the weight of its ways out, into the *share* that a unit of weight
//! carries. A hop is the plain product with those shares, and then one pass that adds the jumps and
//! makes the next shares. The rank of the nodes with no way out is *stranded*, and jumps too.

use std::{ops::Range, slice};

use spmill_matrix::{Dtype, Shape};
use spmill_planner::schedule::FixedPointWork;
use spmill_storage::dense::Dense;

use super::{
    fixed_point::{Panel, Recurrence, advance, with_width},
    operator::{HopRule, Matrix, PLAIN, Products},
    search::{Found, first_value},
    strips::{Strip, StripPass},
    workspace::{Unreported, Workspace},
};
use crate::{
    Error, ErrorKind, Result, compute::reduce::column_sums, data::graph::Graph,
    exec::host::ExecContext,
};

/// The columns of weights that are summed together.
const SUMMED_AT_ONCE: u64 = 256;

/// A rank can be divided by any of these degrees with neither overflow nor a loss of digits.
const SAFE_DEGREES: Range<f64> = 1e-250..1e250;

pub struct RandomWalk<'a> {
    teleport: f64,
    /// The weight of each node's ways out.
    degrees: Dense<'static>,
    /// The weights by which jumps choose a node, and the sum of each column, unless all nodes are alike.
    targets: Option<(Dense<'a>, Vec<f64>)>,
}

impl<'a> RandomWalk<'a> {
    /// The number of vectors that a panel takes, at most.
    pub fn vectors(is_personalised: bool) -> u64 {
        4 + u64::from(is_personalised)
    }

    /// Checks a graph, which errors call `name`, and sums its degrees.
    pub fn new(
        graph: &Graph<'_>,
        name: &str,
        teleport: f64,
        exec: &ExecContext<'_>,
    ) -> Result<Self> {
        check_weights(&Matrix::Sparse(graph.clone()), name, exec)?;
        let shape = Shape::new(&[graph.stats().columns]).map_err(Error::job)?;
        let degrees = exec.scratch(shape, Dtype::F64)?;
        column_sums(exec, graph, 1.0, &degrees)?;
        if graph.stats().weights == Some(Dtype::F64) {
            check_degrees(&degrees, name, exec)?;
        }
        Ok(Self { teleport, degrees, targets: None })
    }

    /// Makes jumps choose a node by the `weights` of each column. Errors call those `name`, and count
    /// their columns from `first`.
    pub fn personalise(
        &mut self,
        weights: Dense<'a>,
        (name, first): (&str, u64),
        exec: &ExecContext<'_>,
    ) -> Result<()> {
        check_weights(&Matrix::Dense(weights.clone()), name, exec)?;
        let unreported = Unreported(exec.io.progress);
        let space = Workspace {
            exec: unreported.context(exec),
            in_memory: false,
            real: Dtype::F64,
            strip_rows: FixedPointWork::STRIP_ROWS,
        };
        let mut sums = Vec::new();
        for columns in crate::ranges(0..weights.shape().columns(), SUMMED_AT_ONCE) {
            sums.extend(space.column_sums(&space.load(&weights, &columns)?)?);
        }
        if let Some(column) = sums.iter().position(|&sum| !sum.is_normal()) {
            let (sum, column) = (sums[column], first + column as u64);
            let problem = format!(
                "column {column} of {name} sums to {sum}, so a teleport has nowhere to go; give each \
                 column a positive weight"
            );
            return Err(Error::new(ErrorKind::Data, problem));
        }
        self.targets = Some((weights, sums));
        Ok(())
    }

    /// Returns the chances with which a jump reaches each node, for some columns.
    fn chances(&self, columns: &Range<u64>, space: &Workspace<'_>) -> Result<Dense<'static>> {
        let Some((weights, sums)) = &self.targets else {
            let (chances, nodes) = (space.like(&self.degrees)?, self.degrees.shape().rows() as f64);
            let pass = StripPass { writes: slice::from_ref(&chances), ..StripPass::default() };
            space.run(pass, &|strip| strip.outputs[0].values_mut().fill(1.0 / nodes))?;
            return Ok(chances);
        };
        let (chances, sums) = (space.load(weights, columns)?, &sums[columns.start as usize..]);
        let pass = StripPass { updates: slice::from_ref(&chances), ..StripPass::default() };
        space.run(pass, &|strip| {
            let width = strip.outputs[0].width();
            for row in strip.outputs[0].values_mut::<f64>().chunks_exact_mut(width) {
                row.iter_mut().zip(sums).for_each(|(weight, sum)| *weight /= sum);
            }
        })?;
        Ok(chances)
    }
}

fn check_weights(weights: &Matrix<'_>, name: &str, exec: &ExecContext<'_>) -> Result<()> {
    match first_value(weights, |weight| !(0.0..f64::INFINITY).contains(&weight), exec)? {
        None => Ok(()),
        Some(found) => Err(Error::new(
            ErrorKind::Data,
            format!(
                "{name} has {found}, but PageRank takes weights for chances, so they must be finite \
                 and not negative"
            ),
        )),
    }
}

fn check_degrees(degrees: &Dense<'_>, name: &str, exec: &ExecContext<'_>) -> Result<()> {
    let is_unsafe = |degree| degree != 0.0 && !SAFE_DEGREES.contains(&degree);
    let found = first_value(&Matrix::Dense(degrees.clone()), is_unsafe, exec)?;
    let Some(Found { row: node, value: degree, .. }) = found else { return Ok(()) };
    let problem = format!(
        "the edges that leave node {node} of {name} weigh {degree:e} in all, which is too far from 1 \
         to divide a rank by; scale the weights"
    );
    Err(Error::new(ErrorKind::Data, problem))
}

struct RankPanel {
    teleport: f64,
    degrees: Dense<'static>,
    /// The chances of a jump, unless all nodes are alike.
    chances: Option<Dense<'static>>,
    ranks: Dense<'static>,
    shares: Dense<'static>,
    /// What reaches each node along edges.
    arrivals: Dense<'static>,
    stranded: Vec<f64>,
}

impl Recurrence for RandomWalk<'_> {
    fn hop_rule(&self) -> HopRule<'_> {
        PLAIN
    }

    fn begin(
        &self,
        columns: &Range<u64>,
        ranks: Option<Dense<'static>>,
        space: &Workspace<'_>,
    ) -> Result<Box<dyn Panel>> {
        let ranks = ranks.map_or_else(|| self.chances(columns, space), Ok)?;
        let chances = self.targets.as_ref().map(|_| self.chances(columns, space)).transpose()?;
        let degrees = space.load(&self.degrees, &(0..1))?;
        let (shares, arrivals) = (space.like(&ranks)?, space.like(&ranks)?);
        let pass = StripPass {
            reads: &[degrees.clone(), ranks.clone()],
            writes: slice::from_ref(&shares),
            totals: ranks.shape().columns() as usize,
            ..StripPass::default()
        };
        let stranded = space.run(pass, &|Strip { inputs, outputs, totals }| {
            divide(inputs[1].values(), inputs[0].values(), outputs[0].values_mut(), totals);
        })?;
        let teleport = self.teleport;
        Ok(Box::new(RankPanel { teleport, degrees, chances, ranks, shares, arrivals, stranded }))
    }
}

impl Panel for RankPanel {
    fn values(&self) -> &Dense<'static> {
        &self.ranks
    }

    fn hop(
        &mut self,
        is_moving: &[bool],
        products: &mut Products<'_>,
        space: &Workspace<'_>,
    ) -> Result<Vec<f64>> {
        products.multiply(&self.shares, None, &self.arrivals)?;

        let (width, damping) = (is_moving.len(), 1.0 - self.teleport);
        let spread = if self.chances.is_some() { 1.0 } else { self.ranks.shape().rows() as f64 };
        let jump = |stranded: &f64| (self.teleport + damping * stranded) / spread;
        let jumps = Vec::from_iter(self.stranded.iter().map(jump));
        let reads = [&self.degrees, &self.arrivals].into_iter().chain(&self.chances);
        let pass = StripPass {
            reads: &Vec::from_iter(reads.cloned()),
            updates: slice::from_ref(&self.ranks),
            writes: slice::from_ref(&self.shares),
            totals: 2 * width,
            merge: None,
        };
        let mut changes = space.run(pass, &|Strip { inputs, outputs, totals }| {
            let [ranks, shares] = &mut outputs[..] else { unreachable!("the pass has two") };
            let (arrivals, chances) = (inputs[1].values(), inputs.get(2).map(|own| own.values()));
            with_width!(width, width => {
                let (changes, stranded) = totals[..2 * width].split_at_mut(width);
                let hop = Blend { damping, jumps: &jumps[..width], is_moving: &is_moving[..width] };
                hop.apply(arrivals, chances, ranks.values_mut(), changes);
                divide(ranks.values_mut(), inputs[0].values(), shares.values_mut(), stranded);
            });
        })?;
        self.stranded = changes.split_off(width);
        Ok(changes)
    }
}

/// How a hop's ranks are made of what arrives along edges and of what jumps.
struct Blend<'a> {
    damping: f64,
    /// For each column, the rank that jumps, or each node's part of it if there are no chances.
    jumps: &'a [f64],
    is_moving: &'a [bool],
}

impl Blend<'_> {
    #[inline(always)]
    fn apply(
        &self,
        arrivals: &[f64],
        chances: Option<&[f64]>,
        ranks: &mut [f64],
        changes: &mut [f64],
    ) {
        let width = changes.len();
        let rows = arrivals.chunks_exact(width).zip(ranks.chunks_exact_mut(width));
        for (row, (arrivals, ranks)) in rows.enumerate() {
            let chances = chances.map(|chances| &chances[row * width..][..width]);
            for column in 0..width {
                let jumped = self.jumps[column] * chances.map_or(1.0, |chances| chances[column]);
                let next = self.damping * arrivals[column] + jumped;
                advance(&mut ranks[column], next, self.is_moving[column], &mut changes[column]);
            }
        }
    }
}

/// Makes the shares of some ranks, and adds up those that are stranded.
#[inline(always)]
fn divide(ranks: &[f64], degrees: &[f64], shares: &mut [f64], stranded: &mut [f64]) {
    let width = stranded.len();
    let rows = ranks.chunks_exact(width).zip(shares.chunks_exact_mut(width));
    for ((ranks, shares), &degree) in rows.zip(degrees) {
        // Dead ends come at random, so a branch on them would often be mispredicted.
        let is_dead_end = f64::from(u8::from(degree == 0.0));
        for column in 0..width {
            shares[column] = ranks[column] / (degree + is_dead_end);
            stranded[column] += is_dead_end * ranks[column];
        }
    }
}
