//! What an operation builds the ids of its results from: its operands' ids, and the ways in which
//! they are combined, chosen and joined. Ids are handled apart from values, once the step has run.

use spmill_matrix::Bytes;
use spmill_planner::job::{Indices, Operand, Stretch};
use spmill_storage::{AxesIds, IdLookup, IdWriter};

use super::context::StepContext;
use crate::{
    Result,
    data::{
        ids::{AxisIds, COLUMNS, IdOrigin, ROWS, ValueIds, hidden, is_shown},
        meta::ValueMeta,
        table::ValueKey,
        value::Value,
    },
};

/// An operand's ids and lengths, as its view shows them. A vector counts as a column.
#[derive(Clone)]
pub struct OperandIds {
    pub operand: Operand,
    pub ids: ValueIds,
    /// The lengths of the operand's last two axes.
    pub lengths: [u64; 2],
    is_vector: bool,
    /// Whether the operand is an edge list that takes its size from what it meets.
    pub is_unsized: bool,
}

/// One axis of an operand, with any ids that it has.
#[derive(Clone)]
pub struct OperandAxis<'x> {
    pub operand: &'x Operand,
    pub axis: usize,
    pub ids: Option<AxisIds>,
    /// The number of its positions, unless that is only the number of its ids.
    pub length: Option<u64>,
}

impl OperandIds {
    pub fn along(&self, axis: usize) -> OperandAxis<'_> {
        let length = (!self.is_unsized).then_some(self.lengths[axis]);
        OperandAxis { operand: &self.operand, axis, ids: self.ids[axis].clone(), length }
    }

    /// Turns a vector into a row, which is how it broadcasts, and how it meets a right operand.
    pub fn vector_as_row(mut self) -> Self {
        if self.is_vector {
            self.ids.reverse();
            self.lengths.reverse();
        }
        self
    }

    /// Returns the ids of an axis, if each of its positions has one.
    fn complete(&self, axis: usize) -> Option<AxisIds> {
        self.ids[axis].clone().filter(|own| own.ids.count() == self.lengths[axis])
    }
}

/// Returns the ids of the rows of `a` times `b`, before any rows are chosen.
pub fn product_rows(a: &OperandIds, b: &OperandIds) -> Option<AxisIds> {
    let [a_rows, a_columns] = a.ids.clone();
    let is_square = |b_rows: &AxisIds| a.is_unsized || b_rows.ids.count() == a.lengths[ROWS];
    let b_rows = b.ids[ROWS].clone();
    match a_rows {
        Some(a_rows) => {
            let is_shown = a_rows.origin.is_shown || (!is_shown(&a_columns) && is_shown(&b_rows));
            Some(a_rows.shown(is_shown))
        }
        // A square matrix with no ids of its own moves values among the nodes that `b` has.
        None => b_rows.filter(|b_rows| a_columns.is_none() && is_square(b_rows)),
    }
}

/// Returns the ids of a result that has the axes of all its operands. They are those of the first
/// operand whose row ids are shown. An axis that this leaves without ids takes any operand's, hidden.
pub fn common_ids(operands: &[OperandIds]) -> ValueIds {
    let first = |axis: usize| operands.iter().find_map(|x| x.ids[axis].clone());
    let leader = operands.iter().find(|x| is_shown(&x.complete(ROWS)));
    let [rows, columns] = leader.map(|x| x.ids.clone()).unwrap_or_default();
    [rows.or_else(|| hidden(first(ROWS))), columns.or_else(|| hidden(first(COLUMNS)))]
}

impl StepContext<'_, '_> {
    pub fn operand_ids(&self, operand: &Operand) -> Result<OperandIds> {
        let meta = self.fetched_meta(operand)?;
        let is_vector = meta.is_vector();
        let is_unsized = matches!(&meta, ValueMeta::Sparse(a) if !a.shape_known);
        let mut ids = self.value_ids(self.bound.key(operand))?;
        if operand.transpose && !is_vector {
            ids.reverse();
        }
        Ok(OperandIds {
            operand: operand.clone(),
            ids,
            lengths: meta.lengths(),
            is_vector,
            is_unsized,
        })
    }

    pub fn all_operand_ids<'o>(
        &self,
        operands: impl IntoIterator<Item = &'o Operand>,
    ) -> Result<Vec<OperandIds>> {
        operands.into_iter().map(|operand| self.operand_ids(operand)).collect()
    }

    /// Returns the ids of a value under no view.
    pub(super) fn value_ids(&self, key: &ValueKey) -> Result<ValueIds> {
        let ValueKey::Input(name) = key else {
            return Ok(self.table.result_ids.get(key).cloned().unwrap_or_default());
        };
        let Some(input) = self.job.job.inputs.get(name) else { return Ok(ValueIds::default()) };
        let of_table = IdOrigin::of(input);
        let from = |origin: IdOrigin, ids: AxesIds| {
            ids.map(|ids| Some(AxisIds { ids: ids?, origin: origin.clone() }))
        };
        let of_graph = IdOrigin { is_of_graph: true, ..of_table.clone() };
        let mut ids = if let Some(saved) = self.table.saved_ids.get(name) {
            from(IdOrigin { is_shown: false, ..of_graph }, saved.ids(self.io())?)
        } else if let Value::Listed(edges) = &self.table.values[key] {
            // An edge list has applied the input's `transpose` already.
            return Ok(from(of_graph, edges.ids()));
        } else if let Some(nodes) = self.table.node_tables.get(name) {
            from(of_table, [Some(nodes.ids(self.io())?.clone()), None])
        } else {
            ValueIds::default()
        };
        if input.reading.transpose {
            ids.reverse();
        }
        Ok(ids)
    }

    /// Returns the ids of all the operands of a step that works value by value, as NumPy broadcasts
    /// dense operands. Sparse operands are not broadcast.
    pub fn entrywise_ids(&self) -> Result<Vec<OperandIds>> {
        let operands = self.all_operand_ids(self.bound.operands.iter().map(|(x, ..)| x))?;
        match operands.first() {
            Some(first) if self.planning().sparse(&first.operand).is_ok() => Ok(operands),
            _ => Ok(broadcast_ids(operands, &[])),
        }
    }

    /// Returns the ids of the chosen `rows` of the product of `a` and `b`.
    pub fn product_ids(
        &mut self,
        a: &Operand,
        b: &Operand,
        rows: Option<&Indices>,
    ) -> Result<ValueIds> {
        let (a, b) = (self.operand_ids(a)?, self.operand_ids(b)?);
        let columns = b.ids[COLUMNS].clone();
        if a.is_vector {
            // A square matrix with no ids of its own leaves the vector's as they are.
            let is_square = b.is_unsized || b.lengths[ROWS] == b.lengths[COLUMNS];
            let own = a.ids[ROWS].clone().filter(|_| is_square);
            let is_shown = is_shown(&own);
            return Ok([columns.or(own).map(|axis| axis.shown(is_shown)), None]);
        }
        Ok([self.chosen_ids(product_rows(&a, &b), a.lengths[ROWS], rows)?, columns])
    }

    /// Returns the ids of the `chosen` positions of an axis of this `length`.
    pub fn chosen_ids(
        &mut self,
        axis: Option<AxisIds>,
        length: u64,
        chosen: Option<&Indices>,
    ) -> Result<Option<AxisIds>> {
        let Some(chosen) = chosen else { return Ok(axis) };
        let Some(AxisIds { ids, mut origin }) = axis else { return Ok(None) };
        let (positions, io) = (self.index_list(chosen, (length, "row"))?, self.io());
        let (mut kept, mut lookup) =
            (IdWriter::new(io)?, IdLookup::new(&ids, Bytes(io.memory.0 / 2))?);
        for position in positions.iter() {
            let position = u64::from(position?);
            // The list ends where it first reaches the padding.
            if position >= ids.count() {
                break;
            }
            kept.push(lookup.get(position)?)?;
            io.progress.advance(0)?;
        }
        let stretches = Vec::from_iter(chosen.stretches().iter().map(Stretch::to_string));
        origin.chosen_by.get_or_insert_default().push_str(&format!("{stretches:?}"));
        origin.is_shown &= ids.count() == length;
        Ok(Some(AxisIds { ids: kept.finish(&ids.name, ids.integers)?, origin }))
    }

    /// Returns the ids of one axis of all the parts in turn, if each part has them.
    pub fn joined_ids(&self, parts: &[OperandIds], axis: usize) -> Result<Option<AxisIds>> {
        let Some(parts) = parts.iter().map(|x| x.complete(axis)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let mut all = IdWriter::new(self.io())?;
        for AxisIds { ids, .. } in &parts {
            let mut reader = ids.reader();
            (0..ids.count()).try_for_each(|_| all.push(reader.read()?))?;
        }
        let ids = all.finish(&parts[0].ids.name, parts.iter().all(|part| part.ids.integers))?;
        let choices = parts.iter().filter_map(|part| part.origin.chosen_by.clone());
        let origin = IdOrigin {
            is_shown: parts.iter().all(|part| part.origin.is_shown),
            chosen_by: choices.reduce(|all, more| all + &more),
            ..parts[0].origin.clone()
        };
        Ok(Some(AxisIds { ids, origin }))
    }
}

/// Drops each operand's ids along any axis on which it is broadcast. Beside a matrix a vector is a
/// row, unless its flag in `as_columns` is set.
pub fn broadcast_ids(mut operands: Vec<OperandIds>, as_columns: &[bool]) -> Vec<OperandIds> {
    if as_columns.contains(&true) || operands.iter().any(|x| !x.is_vector) {
        let orient = |(index, x): (usize, OperandIds)| match as_columns.get(index) {
            Some(true) => x,
            _ => x.vector_as_row(),
        };
        operands = operands.into_iter().enumerate().map(orient).collect();
    }
    for axis in [ROWS, COLUMNS] {
        let longest = operands.iter().map(|x| x.lengths[axis]).max();
        let shorter = operands.iter_mut().filter(|x| Some(x.lengths[axis]) != longest);
        shorter.for_each(|x| x.ids[axis] = None);
    }
    operands
}
