//! The ids of nodes, on their way from a job's inputs to its results.
//!
//! Operations know nothing of them. Once a step has run, its results' ids follow from its operands'.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use spmill_matrix::Shape;
use spmill_planner::job::{Axis, Indices, Op, Operand, Role, Scatter, Side, Stretch};
use spmill_storage::{IdWriter, Ids};

use super::{
    Session, Task, id_files, output,
    value::{Facts, Value},
    wiring::{Key, Wired},
};
use crate::{Error, Result, compute::select::Selection};

/// The ids along one axis of a value. An axis that was padded has more places than ids.
#[derive(Clone)]
pub struct Label {
    pub ids: Ids,
    pub origin: Origin,
}

/// Where some ids came from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// The file that messages name.
    pub file: String,
    /// Whether tables of results carry them. Other ids are only compared, and saved beside stores.
    pub is_shown: bool,
    /// The `rows` or `columns` that picked them out of a longer list, if any did.
    pub chosen_by: Option<String>,
}

/// The ids of a value's rows and of its columns.
pub type Labels = [Option<Label>; 2];

impl Label {
    pub fn new(ids: Ids, file: impl ToString, is_shown: bool) -> Self {
        Self { ids, origin: Origin { file: file.to_string(), is_shown, chosen_by: None } }
    }

    fn shown(mut self, is_shown: bool) -> Self {
        self.origin.is_shown = is_shown;
        self
    }
}

fn is_shown(label: &Option<Label>) -> bool {
    label.as_ref().is_some_and(|label| label.origin.is_shown)
}

fn hidden(label: Option<Label>) -> Option<Label> {
    label.map(|label| label.shown(false))
}

/// An operand as its view shows it. A vector is a column.
#[derive(Clone)]
pub struct Labelled {
    pub operand: Operand,
    pub labels: Labels,
    /// The lengths of its last two axes.
    pub lengths: [u64; 2],
    is_vector: bool,
    /// Whether it is edges that take their size from what they meet.
    is_unsized: bool,
}

impl Labelled {
    /// A vector as a row, which is how it broadcasts, and how it meets a right operand.
    pub fn lying(mut self) -> Self {
        if self.is_vector {
            self.labels.reverse();
            self.lengths.reverse();
        }
        self
    }

    /// The ids of an axis, if each of its places has one.
    fn complete(&self, axis: usize) -> Option<Label> {
        self.labels[axis].clone().filter(|label| label.ids.count() == self.lengths[axis])
    }
}

/// The ids of the rows of `a` times `b`, before any are chosen.
pub fn product_rows(a: &Labelled, b: &Labelled) -> Option<Label> {
    let [own, inner] = a.labels.clone();
    let is_square = |theirs: &Label| a.is_unsized || theirs.ids.count() == a.lengths[0];
    let theirs = b.labels[0].clone().filter(is_square);
    match own {
        Some(own) => {
            let is_shown = own.origin.is_shown || !is_shown(&inner) && is_shown(&theirs);
            Some(own.shown(is_shown))
        }
        // A square matrix with no ids of its own moves values among the nodes that they have.
        None => theirs.filter(|_| inner.is_none()),
    }
}

/// The ids of a result that has the axes of all its operands. The first whose row ids are shown leads.
fn common(operands: &[Labelled]) -> Labels {
    let first = |axis: usize| operands.iter().find_map(|x| x.labels[axis].clone());
    let leader = operands.iter().find(|x| is_shown(&x.complete(0)));
    let [rows, columns] = leader.map(|x| x.labels.clone()).unwrap_or_default();
    [rows.or_else(|| hidden(first(0))), columns.or_else(|| hidden(first(1)))]
}

fn last_two(shape: &Shape) -> [u64; 2] {
    match *shape.axes() {
        [.., rows, columns] => [rows, columns],
        _ => [shape.rows(), 1],
    }
}

impl Session<'_> {
    /// Whether any step compares ids or writes them. A job that does neither never reads them.
    pub(super) fn needs_ids(&self) -> bool {
        let names_nodes = |key: &Key| match key {
            Key::Input(name) => self.job.inputs.get(name).is_some_and(|input| {
                let fields = &input.fields;
                let has_table = fields.source_ids.is_some() || fields.target_ids.is_some();
                input.reading.relabel || has_table || fields.id.is_some()
            }),
            Key::Result(..) => false,
        };
        let has_two_lists = |key: &Key| match key {
            Key::Input(name) if let Some(saved) = self.saved_ids.get(name) => saved.is_per_axis(),
            Key::Input(name) => (self.job.inputs.get(name))
                .is_some_and(|input| input.fields.source_ids != input.fields.target_ids),
            Key::Result(..) => true,
        };
        let shows_ids = self.values.keys().any(names_nodes);
        let mut steps_with_ids = BTreeSet::new();
        for (index, wired) in self.steps.iter().enumerate() {
            let has_ids = |key: &Key| match key {
                Key::Input(name) => names_nodes(key) || self.saved_ids.contains_key(name),
                Key::Result(step, _) => steps_with_ids.contains(step),
            };
            let with_ids = Vec::from_iter(wired.operands.iter().filter(|(.., key)| has_ids(key)));
            let [(_, role, key), others @ ..] = &with_ids[..] else { continue };
            let hops = *role == Role::Graph && matches!(wired.step.op, Op::Propagate(_));
            let compares =
                !others.is_empty() || *role == Role::Indices || hops && has_two_lists(key);
            let writes = shows_ids && output::writes_table(wired)
                || wired.files().any(id_files::may_have_ids);
            if compares || writes {
                return true;
            }
            steps_with_ids.insert(index);
        }
        false
    }

    /// The ids of a value as it stands.
    fn labels_of(&self, key: &Key) -> Result<Labels> {
        let Key::Input(name) = key else {
            return Ok(self.labels.get(key).cloned().unwrap_or_default());
        };
        let Some(input) = self.job.inputs.get(name) else { return Ok(Labels::default()) };
        let label = |ids: Ids| Label::new(ids, input.path.display(), true);
        let mut labels = if let Some(saved) = self.saved_ids.get(name) {
            saved.labels(&self.records, self.io())?
        } else if let Value::Listed(edges) = &self.values[key] {
            return Ok(edges.ids().map(|ids| ids.map(label)));
        } else if let Some(table) = self.tables.get(name) {
            [Some(label(table.ids(self.io())?.clone())), None]
        } else {
            Labels::default()
        };
        labels.rotate_left(input.reading.transpose.into());
        Ok(labels)
    }
}

/// Fails if a step chooses rows or columns with a table that has ids and no values.
pub fn refuse_choice_by_id(session: &Session<'_>, wired: &Wired<'_>) -> Result<()> {
    for (operand, role, key) in &wired.operands {
        if let (Role::Indices, Key::Input(name)) = (role, key)
            && session.tables.contains_key(name)
            && let Some(Value::Encoded(table)) = session.values.get(key)
            && table.decoder.sketch().shape.columns() == 0
        {
            return Err(choice_by_id(operand).in_step(&wired.step.name));
        }
    }
    Ok(())
}

pub fn choice_by_id(operand: &Operand) -> Error {
    Error::job(format!(
        "`{operand}` has ids and no values, but rows and columns cannot be chosen by id; list their \
         positions, counted from 0, or give a mask of true and false"
    ))
    .naming(&operand.to_string())
}

impl Task<'_, '_> {
    pub(super) fn labelled(&self, operand: &Operand) -> Result<Labelled> {
        // An operation may have fetched the operand under a view of its own, which settles its size.
        let fetched = self.fetched.iter().find(|(fetched, _)| fetched.bare() == operand.bare());
        let facts =
            fetched.map_or_else(|| self.scope().facts(operand), |(_, value)| Ok(value.facts()))?;
        let (lengths, is_vector, is_unsized) = match facts {
            Facts::Sparse(a) => ([a.stats.rows, a.stats.columns], false, !a.shape_known),
            Facts::Dense(x) => (last_two(&x.shape), x.shape.axes().len() == 1, false),
        };
        let mut labels = self.session.labels_of(self.wired.key(operand))?;
        labels.rotate_left((operand.transpose && !is_vector).into());
        Ok(Labelled { operand: operand.clone(), labels, lengths, is_vector, is_unsized })
    }

    pub(super) fn all_labelled<'o>(
        &self,
        operands: impl IntoIterator<Item = &'o Operand>,
    ) -> Result<Vec<Labelled>> {
        operands.into_iter().map(|operand| self.labelled(operand)).collect()
    }

    /// The operands of a step that works value by value, each without the ids of an axis along which
    /// it is broadcast.
    pub(super) fn broadcast(&self) -> Result<Vec<Labelled>> {
        let mut operands = self.all_labelled(self.wired.operands.iter().map(|(x, ..)| x))?;
        let stands: Vec<bool> = match &self.wired.step.op {
            Op::Map(op) => op.parsed()?.leaves.iter().map(|leaf| leaf.column).collect(),
            _ if self.scope().sparse(&operands[0].operand).is_ok() => return Ok(operands),
            _ => vec![false; operands.len()],
        };
        if stands.contains(&true) || operands.iter().any(|x| !x.is_vector) {
            let turned = operands.into_iter().zip(stands);
            operands = turned.map(|(x, stands)| if stands { x } else { x.lying() }).collect();
        }
        for axis in 0..2 {
            let longest = operands.iter().map(|x| x.lengths[axis]).max();
            let shorter = operands.iter_mut().filter(|x| Some(x.lengths[axis]) != longest);
            shorter.for_each(|x| x.labels[axis] = None);
        }
        Ok(operands)
    }

    /// The ids of the step's results, given what is known of one of them.
    pub(super) fn result_labels(&mut self, result: Option<Facts>) -> Result<Labels> {
        let Some(result) = result.filter(|_| self.session.tracks_ids) else {
            return Ok(Labels::default());
        };
        let labels = match &self.wired.step.op {
            Op::Matmul(op) => self.of_product(&op.a, &op.b, op.rows.as_ref())?,
            Op::Propagate(op) => self.of_product(&op.graph, &op.x, op.rows.as_ref())?,
            Op::Select(op) => {
                let Labelled { labels: [rows, columns], lengths, .. } = self.labelled(&op.x)?;
                let rows = self.cut(rows, lengths[0], op.rows.as_ref())?;
                [rows, hidden(self.cut(columns, lengths[1], op.columns.as_ref())?)]
            }
            Op::Concat(op) => {
                let parts = self.all_labelled(&op.parts)?;
                let [rows, columns] = common(&parts);
                match op.axis {
                    Axis::Rows => [self.joined(&parts, 0)?, hidden(columns)],
                    _ => [rows, hidden(self.joined(&parts, 1)?)],
                }
            }
            Op::Scatter(op) => {
                let [rows, columns] = common(&[self.labelled(&op.x)?]);
                let columns = columns.filter(|_| op.classes.is_none());
                match op.rows {
                    Some(_) => [hidden(self.scatter_mask(op)?), hidden(columns)],
                    None => [rows, columns],
                }
            }
            Op::Gradient(op) => match self.scope().facts(&op.b)? {
                Facts::Dense(_) if op.wrt == Side::B => {
                    let ([_, inner], [rows, columns]) =
                        (self.labelled(&op.a)?.labels, self.labelled(&op.b)?.labels);
                    [rows.or(hidden(inner)), columns]
                }
                _ => Labels::default(),
            },
            Op::Generate(_) => Labels::default(),
            _ => common(&self.broadcast()?),
        };
        let lengths = match result {
            Facts::Sparse(a) => [a.stats.rows, a.stats.columns],
            Facts::Dense(x) => last_two(&x.shape),
        };
        Ok([0, 1].map(|axis| {
            let label = labels[axis].clone().filter(|label| label.ids.count() <= lengths[axis])?;
            let is_shown = label.origin.is_shown && label.ids.count() == lengths[axis];
            Some(label.shown(is_shown))
        }))
    }

    fn of_product(&mut self, a: &Operand, b: &Operand, rows: Option<&Indices>) -> Result<Labels> {
        let (a, b) = (self.labelled(a)?, self.labelled(b)?);
        let columns = b.labels[1].clone();
        if a.is_vector {
            // A square matrix with no ids of its own leaves the vector's as they are.
            let own = a.labels[0].clone().filter(|_| b.is_unsized || b.lengths[0] == b.lengths[1]);
            let is_shown = is_shown(&own);
            return Ok([columns.or(own).map(|label| label.shown(is_shown)), None]);
        }
        Ok([self.cut(product_rows(&a, &b), a.lengths[0], rows)?, columns])
    }

    /// The ids of the one mask that says where a scatter's rows go, if it has any.
    pub(super) fn scatter_mask(&self, op: &Scatter) -> Result<Option<Label>> {
        match op.rows.as_ref().map(Indices::stretches) {
            Some([Stretch::Listed(mask)]) if self.is_mask(mask)? => {
                Ok(self.labelled(mask)?.labels.into_iter().flatten().next())
            }
            _ => Ok(None),
        }
    }

    /// The ids of the `chosen` places of an axis of this `length`.
    pub(super) fn cut(
        &mut self,
        label: Option<Label>,
        length: u64,
        chosen: Option<&Indices>,
    ) -> Result<Option<Label>> {
        let Some(chosen) = chosen else { return Ok(label) };
        let Some(Label { ids, mut origin }) = label else { return Ok(None) };
        let places = Selection::new(self, chosen, (length, "row"))?;
        let (io, mut kept) = (self.io(), IdWriter::new(self.io())?);
        for place in places.iter() {
            // The list ends where it first reaches the padding.
            let Some(place) = Some(u64::from(place?)).filter(|&place| place < ids.count()) else {
                break;
            };
            kept.push(&ids.get(place)?)?;
            io.progress.advance(0)?;
        }
        let stretches = Vec::from_iter(chosen.stretches().iter().map(Stretch::to_string));
        origin.chosen_by.get_or_insert_default().push_str(&format!("{stretches:?}"));
        origin.is_shown &= ids.count() == length;
        Ok(Some(Label { ids: kept.finish(&ids.name, ids.integers)?, origin }))
    }

    /// The ids of one axis of all the parts in turn, if each part has them.
    fn joined(&self, parts: &[Labelled], axis: usize) -> Result<Option<Label>> {
        let Some(parts) = parts.iter().map(|x| x.complete(axis)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let mut all = IdWriter::new(self.io())?;
        for Label { ids, .. } in &parts {
            let mut reader = ids.reader();
            (0..ids.count()).try_for_each(|_| all.push(reader.read()?))?;
        }
        let ids = all.finish(&parts[0].ids.name, parts.iter().all(|part| part.ids.integers))?;
        let origin = Origin {
            file: parts[0].origin.file.clone(),
            is_shown: parts.iter().all(|part| part.origin.is_shown),
            chosen_by: (parts.iter().filter_map(|part| part.origin.chosen_by.clone()))
                .reduce(|all, more| all + &more),
        };
        Ok(Some(Label { ids, origin }))
    }
}

impl Facts {
    pub fn rows(&self) -> u64 {
        match self {
            Self::Sparse(a) => a.stats.rows,
            Self::Dense(x) => x.shape.rows(),
        }
    }
}
