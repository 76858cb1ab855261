//! Resolves a [`Reading`] into the steps that are applied to one source's entries.

use spmill_matrix::{Dtype, Duplicates, MAX_AXIS, Reading};

use crate::entries::{Entry, SourceMeta, Weights};

/// A [`Reading`] with the format's defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(super) struct ImportPlan {
    /// The result's shape. If it is not known, the result is the smallest square that holds the
    /// largest id.
    pub shape: Option<[u64; 2]>,
    /// Exclusive upper bounds on the source's rows and columns.
    pub bounds: [u64; 2],
    pub transpose: bool,
    /// The amounts that are added to each row and each column, after any transposition.
    pub offset: [u32; 2],
    /// Whether each entry off the diagonal is listed in both directions.
    pub mirror: bool,
    /// Whether the source's weights are used.
    pub weighted: bool,
    /// The result's weights. Summing an unweighted source gives counts.
    pub weights: Weights,
    /// The rule for repeats, including those that mirroring makes. Without a rule, repeats become
    /// one entry and must agree on its weight.
    pub rule: Option<Duplicates>,
    /// Whether the source is a pattern, which stays unweighted unless it turns out to have repeats
    /// to sum.
    pub counts_repeats: bool,
    /// Whether the user has said what the ids count from.
    pub has_first_id: bool,
    edges: bool,
}

impl ImportPlan {
    pub fn new(meta: &SourceMeta, reading: &Reading) -> Result<Self, String> {
        let &Reading { undirected, unweighted, duplicates, .. } = reading;
        let offset = reading.offset.unwrap_or([0; 2]);
        let transpose = reading.transpose && !(undirected && offset[0] == offset[1]);
        let shape = shape(meta, reading, transpose)?;
        let room = shape.unwrap_or([MAX_AXIS; 2]);
        let [Some(rows), Some(columns)] = [0, 1].map(|axis| room[axis].checked_sub(offset[axis]))
        else {
            return Err(format!("the offset {offset:?} is outside {} x {}", room[0], room[1]));
        };
        let bounds =
            if meta.shape_known { meta.shape } else { swapped_if([rows, columns], transpose) };

        let weighted = !unweighted && meta.weights != Weights::None;
        let rule = match duplicates {
            Some(rule) => Some(rule),
            // Where the format would have merged the repeats' weights, an unweighted import keeps
            // one entry.
            None if undirected || !weighted && meta.repeats != Duplicates::Keep => None,
            None => Some(meta.repeats),
        };
        let weights = match rule {
            _ if weighted => meta.weights,
            Some(Duplicates::Sum) => Weights::Narrowest { likely: Dtype::F32 },
            _ => Weights::None,
        };
        let offset = offset.map(|by| by as u32);
        let mirror = undirected;
        let edges = meta.edges;
        let counts_repeats = rule.is_none() && !undirected && !unweighted;
        Ok(Self {
            shape,
            bounds,
            transpose,
            offset,
            mirror,
            weighted,
            weights,
            rule,
            counts_repeats,
            has_first_id: reading.first_id.is_some(),
            edges,
        })
    }

    /// Estimates the shape of edges that have none of their own, from the largest ids that were
    /// sampled.
    pub fn likely_shape(&self, meta: &SourceMeta) -> [u64; 2] {
        let offset = self.offset[0].max(self.offset[1]);
        [(meta.shape[0].max(meta.shape[1]) + u64::from(offset)).min(MAX_AXIS); 2]
    }

    /// Estimates the number of entries once they are mirrored, and before repeats are merged.
    pub fn likely_nnz(&self, meta: &SourceMeta) -> u64 {
        meta.nnz.saturating_mul(1 + u64::from(self.mirror))
    }

    /// Whether the result is the source, entry for entry.
    pub fn changes_nothing(&self, meta: &SourceMeta) -> bool {
        let in_place = !self.transpose && self.shape == Some(meta.shape);
        in_place && !self.mirror && self.keeps_repeats() && self.weights == meta.weights
    }

    pub fn keeps_repeats(&self) -> bool {
        self.rule == Some(Duplicates::Keep)
    }

    /// The weight that the entry `held` has after merging a repeat of this `weight`. It is not for
    /// plans that keep repeats.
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
        let [row, column] = match self.mirror {
            true => [held.row, held.column],
            false => swapped_if(
                [held.row - self.offset[0], held.column - self.offset[1]],
                self.transpose,
            ),
        };
        let place = match (self.mirror, self.edges) {
            (true, _) => format!("the pair of nodes {row} and {column}"),
            (false, true) => format!("the edge from {column} to {row}"),
            (false, false) => format!("the entry ({row}, {column})"),
        };
        let advice = "use \0--duplicates=sum\0, max, first or keep";
        match self.rule {
            Some(_) => format!("{place} is listed more than once; to allow that, {advice}"),
            None => format!(
                "{place} is listed with the weights {:?} and {weight:?}, and \0--undirected=true\0 needs one; \
                 {advice}, or \0--unweighted=true\0",
                held.weight
            ),
        }
    }
}

/// The result's shape, if it is known before the entries are.
fn shape(
    meta: &SourceMeta,
    reading: &Reading,
    transpose: bool,
) -> Result<Option<[u64; 2]>, String> {
    let asked = match (reading.nodes, reading.shape) {
        (Some(nodes), Some(shape)) if shape != [nodes; 2] => {
            return Err(format!(
                "\0--nodes={nodes}\0 and \0--shape\0 {shape:?} disagree; give one of them"
            ));
        }
        (nodes, shape) => shape.or(nodes.map(|nodes| [nodes; 2])),
    };
    let own = swapped_if(meta.shape, transpose);
    let offset = reading.offset.unwrap_or([0; 2]);
    let reach @ [rows, columns] = [0, 1].map(|axis| own[axis].saturating_add(offset[axis]));
    // A matrix that is given an offset is a block of a larger one.
    let may_grow = meta.edges || reading.offset.is_some();
    let shape = match asked {
        _ if !meta.shape_known => asked,
        None if reading.undirected && reading.offset.is_some() => Some([rows.max(columns); 2]),
        None => Some(reach),
        Some(asked) if asked == reach || may_grow && asked[0] >= rows && asked[1] >= columns => {
            Some(asked)
        }
        Some([height, width]) if may_grow => {
            return Err(format!(
                "it reaches to {rows} x {columns}, which is past {height} x {width}, as rows (targets) \
                 by columns (sources); correct \
                 \0--nodes\0, \0--shape\0 or \0--offset\0"
            ));
        }
        Some([height, width]) => {
            return Err(format!(
                "the matrix is {rows} x {columns}, not {height} x {width}; a matrix file has its \
                 own shape, so drop \0--nodes\0 and \0--shape\0, or place it in a larger one with \0--offset\0"
            ));
        }
    };
    match shape {
        Some([rows, columns]) if rows.max(columns) > MAX_AXIS => {
            Err(format!("{rows} x {columns} is past the limit of {MAX_AXIS} an axis"))
        }
        Some([rows, columns]) if reading.undirected && rows != columns => Err(format!(
            "\0--undirected=true\0 needs a square matrix, and this is {rows} x {columns}"
        )),
        shape => Ok(shape),
    }
}

fn swapped_if<T>([row, column]: [T; 2], transpose: bool) -> [T; 2] {
    if transpose { [column, row] } else { [row, column] }
}
