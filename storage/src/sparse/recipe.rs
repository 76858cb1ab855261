//! What a [`Reading`] asks to be done with one source's entries.

use spmill_matrix::{Dtype, Duplicates, MAX_AXIS, Reading};

use super::{Outline, Weights};
use crate::entries::Entry;

/// A reading, with the format's defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recipe {
    /// The result's shape. If it is not known, it is square and just holds the largest id.
    pub shape: Option<[u64; 2]>,
    pub transpose: bool,
    /// Each entry off the diagonal is listed in both directions.
    pub mirror: bool,
    /// Whether the source's weights are used.
    pub weighted: bool,
    /// The result's weights. Summing an unweighted source gives counts.
    pub weights: Weights,
    /// What becomes of repeats, mirrored ones included. With no rule, they are one entry and must
    /// agree on its weight.
    pub rule: Option<Duplicates>,
    edges: bool,
}

impl Recipe {
    pub fn new(outline: &Outline, reading: &Reading) -> Result<Self, String> {
        let &Reading { undirected, transpose, nodes, unweighted, duplicates } = reading;
        let [rows, columns] = outline.shape;
        let shape = match nodes {
            Some(nodes) if nodes > MAX_AXIS => {
                return Err(format!("{nodes} nodes are past the limit of {MAX_AXIS}"));
            }
            _ if outline.edges => nodes.map(|nodes| [nodes; 2]),
            Some(nodes) if outline.shape != [nodes; 2] => {
                return Err(format!(
                    "the matrix is {rows} x {columns}, not {nodes} x {nodes}; a matrix file has \
                     its own shape, so drop --nodes"
                ));
            }
            _ if undirected && rows != columns => {
                return Err(format!(
                    "--undirected needs a square matrix, and this is {rows} x {columns}"
                ));
            }
            _ => Some(if transpose { [columns, rows] } else { [rows, columns] }),
        };

        let weighted = !unweighted && outline.weights != Weights::None;
        let rule = match duplicates {
            Some(rule) => Some(rule),
            // What the format would have merged into one weight is one entry without it.
            None if undirected || !weighted && outline.repeats != Duplicates::Keep => None,
            None => Some(outline.repeats),
        };
        let weights = match rule {
            _ if weighted => outline.weights,
            Some(Duplicates::Sum) => Weights::Narrowest { likely: Dtype::F32 },
            _ => Weights::None,
        };
        let (transpose, edges) = (transpose && !undirected, outline.edges);
        Ok(Self { shape, transpose, mirror: undirected, weighted, weights, rule, edges })
    }

    /// Whether the result is the source, entry for entry.
    pub fn changes_nothing(&self, outline: &Outline) -> bool {
        !self.transpose && !self.mirror && self.keeps_repeats() && self.weights == outline.weights
    }

    pub fn keeps_repeats(&self) -> bool {
        self.rule == Some(Duplicates::Keep)
    }

    /// The weight of `held` once it is listed again with `weight`, unless repeats are kept.
    #[inline]
    pub fn merge(&self, held: Entry, weight: f64) -> Result<f64, String> {
        match self.rule {
            Some(Duplicates::Sum) => Ok(held.weight + weight),
            Some(Duplicates::Max) if weight > held.weight || weight.is_nan() => Ok(weight),
            Some(Duplicates::Max | Duplicates::First) => Ok(held.weight),
            None if weight == held.weight || weight.is_nan() && held.weight.is_nan() => {
                Ok(held.weight)
            }
            _ => Err(self.conflict(held, weight)),
        }
    }

    #[cold]
    fn conflict(&self, held: Entry, weight: f64) -> String {
        let Entry { row, column, .. } = if self.transpose { held.mirrored() } else { held };
        let place = match (self.mirror, self.edges) {
            (true, _) => format!("the pair of nodes {row} and {column}"),
            (false, true) => format!("the edge from {column} to {row}"),
            (false, false) => format!("the entry ({row}, {column})"),
        };
        let advice = "use --duplicates sum, max, first or keep";
        match self.rule {
            Some(_) => format!("{place} is listed more than once; to allow that, {advice}"),
            None => format!(
                "{place} is listed with the weights {:?} and {weight:?}, and --undirected needs one; \
                 {advice}, or --unweighted",
                held.weight
            ),
        }
    }
}
