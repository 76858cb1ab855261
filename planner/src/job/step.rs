//! The operations, and the step that names one.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use spmill_matrix::{Codec, Distribution, Dtype, Norm, Reduce, SelfLoops, named};

use super::{Chunks, Keep, is_default, setters};

/// An operation, its name, and where its result goes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// What later steps call the result.
    pub name: String,
    /// The operation.
    #[serde(flatten)]
    pub op: Op,
    /// The file to write or, for [`Propagate`], the folder of `hop_k.npy` files.
    pub output: Option<PathBuf>,
    /// The type of the result. The default is that of the dense operand.
    pub dtype: Option<Dtype>,
    /// Counts that replace the job's.
    #[serde(skip_serializing_if = "is_default")]
    pub chunks: Chunks,
}

impl Step {
    /// A step whose result goes only to later steps, or to memory.
    pub fn new(name: impl Into<String>, op: impl Into<Op>) -> Self {
        Self { name: name.into(), op: op.into(), output: None, dtype: None, chunks: Chunks::new() }
    }

    setters! {
        /// Writes the result.
        output: impl Into<PathBuf>,
        /// Sets the type of the result.
        dtype: Dtype,
    }

    /// Sets the step's own chunk counts.
    #[must_use]
    pub fn chunks(self, chunks: Chunks) -> Self {
        Self { chunks, ..self }
    }
}

macro_rules! ops {
    ($($(#[$doc:meta])+ $Op:ident = $name:literal,)+) => {
        /// What a step does.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(tag = "op")]
        #[non_exhaustive]
        pub enum Op {
            $($(#[$doc])+ #[serde(rename = $name)] $Op($Op),)+
        }

        impl Op {
            pub(super) const NAMES: &[&str] = &[$($name),+];

            /// Its name in a plan.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$Op(_) => $name,)+ }
            }
        }

        $(impl From<$Op> for Op {
            fn from(op: $Op) -> Self {
                Self::$Op(op)
            }
        })+
    };
}

ops! {
    /// One product.
    Matmul = "matmul",
    /// Several hops over a graph.
    Propagate = "propagate",
    /// A change of format.
    Convert = "convert",
    /// Random data.
    Generate = "generate",
}

impl Op {
    /// The values that it reads.
    #[doc(hidden)]
    pub fn operands(&self) -> Vec<&Operand> {
        match self {
            Self::Matmul(op) => vec![&op.a, &op.b],
            Self::Propagate(op) => vec![&op.graph, &op.x],
            Self::Convert(op) => vec![&op.x],
            Self::Generate(_) => vec![],
        }
    }
}

/// A value that a step reads: an input or an earlier step, by name, or one hop, as `name[2]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Operand(String);

impl Operand {
    /// The input or step, and the hop if one is given.
    #[doc(hidden)]
    pub fn parts(&self) -> (&str, Option<u32>) {
        let indexed = self.0.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
        let indexed = indexed.and_then(|(name, hop)| Some((name, Some(hop.parse().ok()?))));
        indexed.unwrap_or((&self.0, None))
    }
}

impl From<&str> for Operand {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl From<String> for Operand {
    fn from(name: String) -> Self {
        Self(name)
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `Y[i, :]` = the reduction, over the entries of row `i`, of `A[i, j] * B[j, :]`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Matmul {
    /// The sparse operand.
    pub a: Operand,
    /// The dense operand.
    pub b: Operand,
    /// The reduction. The default is the sum.
    pub reduce: Option<Reduce>,
    /// A file for the position of each minimum or maximum among the entries of `a`.
    pub arg_output: Option<PathBuf>,
}

impl Matmul {
    /// The product of a sparse `a` and a dense `b`.
    pub fn new(a: impl Into<Operand>, b: impl Into<Operand>) -> Self {
        Self { a: a.into(), b: b.into(), reduce: None, arg_output: None }
    }

    setters! {
        /// Sets the reduction.
        reduce: Reduce,
        /// Writes the position of each minimum or maximum too.
        arg_output: impl Into<PathBuf>,
    }
}

named! {
    /// A published choice of loops and scaling.
    #[derive(Default)]
    Recipe as "recipe" {
        /// Fill the loops, and scale symmetrically.
        #[default]
        Sgc = "sgc",
        /// Keep the loops, and scale symmetrically.
        Sign = "sign",
        /// Keep the loops, and scale rows.
        Mean = "mean",
    }
}

/// Hop `k` = S times hop `k - 1`, where hop 0 is `x` and S is the graph with its loops and scaling.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Propagate {
    /// The graph, which is square.
    pub graph: Operand,
    /// The features.
    pub x: Operand,
    /// The number of hops.
    pub hops: u32,
    /// The defaults for `norm` and `self_loops`. Its own is SGC.
    pub recipe: Option<Recipe>,
    /// The scaling.
    pub norm: Option<Norm>,
    /// The loops.
    pub self_loops: Option<SelfLoops>,
    /// The hops that go to the step's output. The default is 1 to `hops`.
    pub keep: Option<Keep>,
}

impl Propagate {
    /// `hops` hops of SGC.
    pub fn new(graph: impl Into<Operand>, x: impl Into<Operand>, hops: u32) -> Self {
        let (graph, x) = (graph.into(), x.into());
        Self { graph, x, hops, recipe: None, norm: None, self_loops: None, keep: None }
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
    }

    /// The loops and scaling that the recipe and its overrides come to.
    #[doc(hidden)]
    pub fn operator(&self) -> (SelfLoops, Norm) {
        let (loops, norm) = match self.recipe.unwrap_or_default() {
            Recipe::Sgc => (SelfLoops::Fill, Norm::Sym),
            Recipe::Sign => (SelfLoops::Keep, Norm::Sym),
            Recipe::Mean => (SelfLoops::Keep, Norm::Row),
        };
        (self.self_loops.unwrap_or(loops), self.norm.unwrap_or(norm))
    }
}

/// The same matrix, in the format that the output's name says: an import or an export.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Convert {
    /// The matrix.
    pub x: Operand,
    /// The codec of an `.spm` output.
    pub codec: Option<Codec>,
}

impl Convert {
    /// Converts `x`.
    pub fn new(x: impl Into<Operand>) -> Self {
        Self { x: x.into(), codec: None }
    }

    setters! {
        /// Sets the codec of an `.spm` output.
        codec: Codec,
    }
}

/// Random data, which depends on these fields alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Generate {
    /// What it looks like.
    pub kind: Distribution,
    /// A graph's nodes.
    pub nodes: Option<u64>,
    /// A graph's entries.
    pub edges: Option<u64>,
    /// A dense matrix's axes.
    pub shape: Option<Vec<u64>>,
    /// The seed. The default is 0.
    pub seed: Option<u64>,
}

impl Generate {
    /// A graph needs `nodes` and `edges`, and a dense matrix its `shape`.
    pub fn new(kind: Distribution) -> Self {
        Self { kind, nodes: None, edges: None, shape: None, seed: None }
    }

    setters! {
        /// Sets a graph's nodes.
        nodes: u64,
        /// Sets a graph's entries.
        edges: u64,
        /// Sets a dense matrix's axes.
        shape: impl Into<Vec<u64>>,
        /// Sets the seed.
        seed: u64,
    }
}
