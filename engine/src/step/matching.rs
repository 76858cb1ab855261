//! Matches operands by id. Operations pair positions, so before one runs, each operand whose ids are
//! in another order is replaced by a copy in the right one.

use std::path::Path;

use spmill_matrix::{Dtype, Norm, SelfLoops, flags};
use spmill_planner::job::{Indices, Operand, Stretch};
use spmill_storage::{IoContext, Positions, Store, dense::Dense, renumber};

use super::{
    checkpoints,
    context::StepContext,
    ids::{OperandAxis, product_rows},
    shared_axes::{SharedAxis, own_axis},
};
use crate::{
    Error, ErrorKind, Result,
    compute::{
        copy::{copy, in_scratch},
        select::gather_found,
    },
    data::{
        graph::Graph,
        ids::{AxisIds, COLUMNS, IdOrigin, ROWS, ValueIds},
        row_values::RowWriter,
        table::ValueKey,
        value::Value,
    },
};

/// An operand's axis that has ids.
struct Member<'x> {
    operand: &'x Operand,
    axis: usize,
    own: AxisIds,
    /// The number of positions, which is more than that of the ids if the axis is padded.
    length: u64,
}

impl Member<'_> {
    fn file(&self) -> &Path {
        self.own.origin.file.as_ref()
    }

    /// Returns what messages call its positions.
    fn noun(&self) -> &'static str {
        ["row", "column"][self.axis]
    }
}

/// What becomes of the ids that the leader has and a follower lacks, and of those the other way round.
#[derive(Clone, Copy, PartialEq)]
enum Gaps {
    /// A lacking id is an error, and spare ones get a note.
    Refused,
    /// A lacking id has no entries, or zeros.
    Empty,
    /// None is lacking, and the user has heard of the spare ones.
    Settled,
}

impl<'a> StepContext<'_, 'a> {
    /// Gives all the operands that have ids along each of the `axes` the same ones, in the same order.
    pub fn match_ids(&mut self, axes: &[SharedAxis]) -> Result<()> {
        let uses_diagonal = |view: &Operand| {
            view.self_loops.is_some_and(|loops| loops != SelfLoops::Keep)
                || view.norm == Some(Norm::Sym)
        };
        let mut views = Vec::new();
        for (view, ..) in self.bound.operands.iter().filter(|(view, ..)| uses_diagonal(view)) {
            views.extend(self.has_one_list(view)?.then(|| view.clone()));
        }
        axes.iter().try_for_each(|shared| self.match_axis(shared))?;
        for view in views {
            if !self.has_one_list(&view)? {
                return Err(Error::job(format!(
                    "matching `{view}` by id would move its rows but not its columns, which its \
                     `norm` or `self_loops` depend on; make a step of that view with `convert`"
                )));
            }
        }
        Ok(())
    }

    fn match_axis(&mut self, shared: &SharedAxis) -> Result<()> {
        let members = shared.members.iter().map(|(operand, axis)| self.member(operand, *axis));
        let mut followers = members.filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
        if followers.len() < 2 {
            return Ok(());
        }
        let first_graph = followers.iter().position(|member| member.own.origin.is_of_graph);
        let mut leader = followers.remove(first_graph.unwrap_or(0));
        followers.retain(|follower| !is_paired_by_position(&leader, follower));
        for follower in &followers {
            if shared.is_union {
                self.extend(&mut leader, follower)?;
            } else if leader.own.origin.drops_unknown || follower.own.origin.drops_unknown {
                self.drop_unknown(&mut leader, follower)?;
            }
        }
        let gaps = if shared.is_union { Gaps::Empty } else { Gaps::Refused };
        for (operand, axis) in &shared.members {
            // An operand that is named twice has been moved by its second turn.
            match self.member(operand, *axis)? {
                Some(member) if is_paired_by_position(&leader, &member) => {
                    self.note_pairing(&leader, &member)?
                }
                Some(member) => self.follow(&member, &leader, gaps)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Returns an operand's axis, if it has ids.
    fn member<'x>(&self, operand: &'x Operand, axis: usize) -> Result<Option<Member<'x>>> {
        let ids = self.operand_ids(operand)?;
        Ok(ids.ids[axis].clone().map(|own| {
            let length = if ids.is_unsized { own.ids.count() } else { ids.lengths[axis] };
            Member { operand, axis, own, length }
        }))
    }

    /// Whether an operand's rows have the same ids as its columns.
    fn has_one_list(&self, operand: &Operand) -> Result<bool> {
        let [Some(rows), Some(columns)] = self.operand_ids(operand)?.ids else { return Ok(false) };
        Ok(rows.ids.equals(&columns.ids, self.io())?)
    }

    /// Whether two axes can be paired as they are.
    fn agree(&self, one: &Member<'_>, other: &Member<'_>) -> Result<bool> {
        Ok(one.length == other.length
            && one.own.ids.first_difference(&other.own.ids, self.io())?.is_none())
    }

    fn note_pairing(&self, leader: &Member<'_>, other: &Member<'_>) -> Result<()> {
        if !self.agree(leader, other)? {
            self.planning().note(&format!(
                "`{}` and `{}` were chosen by different lists, and are paired by position, not by id",
                leader.operand, other.operand
            ));
        }
        Ok(())
    }

    /// Adds the ids of `other` to those that the `leader` stands for.
    fn extend(&self, leader: &mut Member<'_>, other: &Member<'_>) -> Result<()> {
        leader.own.ids = leader.own.ids.extended(&other.own.ids, leader.file(), self.io())?;
        leader.length = leader.length.max(leader.own.ids.count());
        Ok(())
    }

    /// Takes the nodes that a `follower` lacks out of the `leader`, and out of both axes of a graph.
    fn drop_unknown(&mut self, leader: &mut Member<'_>, follower: &Member<'_>) -> Result<()> {
        if self.agree(leader, follower)? {
            return Ok(());
        }
        let (all, io) = (leader.own.ids.clone(), self.io());
        let positions = all.positions_in(&follower.own.ids, follower.file(), io)?;
        let Some(first) = positions.first_missing else { return Ok(()) };
        self.planning().note(&format!(
            "{} of the {} nodes of {}, such as {}, are not in {}, and are left out",
            positions.missing,
            all.count(),
            leader.file().display(),
            leader.own.quoted(first)?,
            follower.file().display()
        ));
        let is_graph = self.has_one_list(leader.operand)?;
        leader.own.ids = all.found(&positions, io)?;
        leader.length = leader.own.ids.count();
        for axis in [leader.axis, 1 - leader.axis].into_iter().take(1 + usize::from(is_graph)) {
            let own = self.member(leader.operand, axis)?.expect("it has ids");
            self.follow(&own, leader, Gaps::Settled)?;
        }
        Ok(())
    }

    /// Puts an operand's axis in the order of the `leader`, unless it is in that order already.
    fn follow(&mut self, member: &Member<'_>, leader: &Member<'_>, gaps: Gaps) -> Result<()> {
        if self.agree(member, leader)? {
            return Ok(());
        }
        let (own, wanted, io) = (&member.own.ids, &leader.own.ids, self.io());
        let positions = wanted.positions_in(own, member.file(), io)?;
        if let Some(first) = positions.first_missing.filter(|_| gaps == Gaps::Refused) {
            return Err(lacking(member, leader, first, positions.missing)?);
        }
        let spare = own.count().saturating_sub(wanted.count() - positions.missing);
        if spare > 0 && gaps != Gaps::Settled {
            self.planning().note(&format!(
                "{} has {}s whose ids are not in {} ({spare} of {}), and those are passed over",
                member.file().display(),
                member.noun(),
                leader.file().display(),
                own.count()
            ));
        }

        // The copy takes the place of the value under the view, so that the view applies to it.
        let source = self.bound.key(member.operand).clone();
        let axis = own_axis(member.operand, &self.table.values[&source].meta(), member.axis);
        let key = self.bound.unused_key();
        let checkpoint = checkpoints::forms(&self.job.checkpoint, &key).child("matched");
        let io = IoContext { checkpoint: &checkpoint, ..io };
        let value = match self.table.values[&source].clone() {
            Value::Dense { matrix, nominal } => {
                let by_rows = if axis == ROWS { matrix } else { self.stored(matrix)?.transposed() };
                let shape = by_rows.shape().with_rows(leader.length).map_err(Error::job)?;
                let moved = in_scratch(&checkpoint, shape, by_rows.dtype(), io)?;
                if !moved.is_written() {
                    gather_found(&self.exec(), &positions, &by_rows, &moved)?;
                }
                Value::Dense {
                    matrix: if axis == ROWS { moved } else { moved.transposed() },
                    nominal,
                }
            }
            _ => {
                let (Graph::Stored(store), _) = self.imported(&source, None)? else {
                    unreachable!("the caller's arrays have no ids")
                };
                let store = Store::once(&checkpoint, checkpoint.file(io)?, io, |to, io| {
                    let places = own.positions_in(wanted, leader.file(), io)?;
                    renumber(&store, axis, (&places, leader.length), to, io)
                })?;
                Graph::Stored(store).into()
            }
        };
        let mut ids = self.value_ids(&source)?;
        let IdOrigin { is_of_graph, chosen_by, .. } = leader.own.origin.clone();
        let origin = IdOrigin { is_of_graph, chosen_by, ..member.own.origin.clone() };
        ids[axis] = Some(AxisIds { ids: wanted.clone(), origin });
        self.replace(member.operand, key, value, ids);
        Ok(())
    }

    /// Returns a matrix as it is or, if it is computed as it is read, a copy of it in scratch.
    fn stored(&self, matrix: Dense<'a>) -> Result<Dense<'a>> {
        if !matrix.is_computed() {
            return Ok(matrix);
        }
        let stored = self.exec().scratch(matrix.shape().clone(), matrix.dtype())?;
        copy(&self.exec(), "computing fused steps", &matrix, None, &stored).map(|()| stored)
    }

    fn replace(&mut self, operand: &Operand, key: ValueKey, value: Value<'a>, ids: ValueIds) {
        self.table.values.insert(key.clone(), value);
        self.table.result_ids.insert(key.clone(), ids);
        self.bound.matched.push((operand.bare(), key));
        self.forget_fetched();
    }

    /// Puts an operand's rows in the order of other `ids`, if both exist.
    pub fn match_rows(&mut self, operand: &Operand, to: OperandAxis<'_>) -> Result<()> {
        match (self.member(operand, ROWS)?, leader_of(&to)) {
            (Some(rows), Some(leader)) if is_paired_by_position(&leader, &rows) => {
                self.note_pairing(&leader, &rows)
            }
            (Some(rows), Some(leader)) => self.follow(&rows, &leader, Gaps::Refused),
            _ => Ok(()),
        }
    }

    /// Puts a sparse `pattern` in the order of the `axes` of a result, where both have ids. It has no
    /// entries for the ids that it lacks.
    pub fn match_pattern(&mut self, pattern: &Operand, axes: [OperandAxis<'_>; 2]) -> Result<()> {
        for (axis, to) in axes.iter().enumerate() {
            match (self.member(pattern, axis)?, leader_of(to)) {
                (Some(own), Some(leader)) if !is_paired_by_position(&leader, &own) => {
                    self.follow(&own, &leader, Gaps::Empty)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Turns each list of ids among the `chosen` into positions on the axis that it chooses `from`, and
    /// puts each mask with ids in the order of that axis.
    pub fn match_choice(&mut self, from: OperandAxis<'_>, chosen: &Option<Indices>) -> Result<()> {
        let leader = leader_of(&from);
        for stretch in chosen.iter().flat_map(Indices::stretches) {
            let Stretch::Listed(operand) = stretch else { continue };
            let mut list = self.member(operand, ROWS)?;
            if list.is_none() {
                list = self.member(operand, COLUMNS)?;
            }
            let Some(list) = list.filter(|list| list.length > 0) else { continue };
            let has_values = self.operand_ids(operand)?.lengths[1 - list.axis] > 0;
            match &leader {
                _ if self.is_reused_elsewhere(operand, &from)? => {
                    return Err(Error::job(format!(
                        "`{operand}` chooses by id along two axes that have different ids; list it \
                         among the inputs twice, under a name for each"
                    )));
                }
                None if !has_values => {
                    return Err(Error::job(format!(
                        "`{operand}` chooses by id, but what it chooses from has no ids; give that \
                         its ids, or list positions, counted from 0"
                    ))
                    .naming(&operand.to_string()));
                }
                None => {}
                Some(axis) if !has_values => self.choose_by_id(&list, axis)?,
                Some(axis) if self.is_mask(operand)? => {
                    let drops = list.own.origin.drops_unknown;
                    self.follow(&list, axis, if drops { Gaps::Empty } else { Gaps::Refused })?;
                }
                Some(_) if self.is_matched(operand) => {}
                Some(_) => self.planning().note(&format!(
                    "the values of `{operand}` are taken for positions, counted from 0; its ids choose \
                     nothing unless it has no other columns"
                )),
            }
            self.choices.extend(from.ids.clone().map(|along| (operand.clone(), along.ids)));
        }
        Ok(())
    }

    /// Matches each choice among the `rows` of the product of `a` and `b` by id.
    pub fn match_product_rows(
        &mut self,
        a: &Operand,
        b: &Operand,
        rows: &[&Option<Indices>],
    ) -> Result<()> {
        let (a, b) = (self.operand_ids(a)?.vector_as_row(), self.operand_ids(b)?);
        let result = OperandAxis { ids: product_rows(&a, &b), ..a.along(ROWS) };
        rows.iter().try_for_each(|rows| self.match_choice(result.clone(), rows))
    }

    fn is_matched(&self, operand: &Operand) -> bool {
        matches!(self.bound.key(operand), ValueKey::Matched(..))
    }

    /// Whether a list or a mask has chosen along other ids than those of `axis` already.
    fn is_reused_elsewhere(&self, list: &Operand, axis: &OperandAxis<'_>) -> Result<bool> {
        let Some((_, before)) = self.choices.iter().find(|(own, _)| own == list) else {
            return Ok(false);
        };
        let is_same = axis.ids.as_ref().map(|now| now.ids.equals(before, self.io())).transpose()?;
        Ok(is_same != Some(true))
    }

    /// Replaces a `list` of ids by their positions on an `axis`.
    fn choose_by_id(&mut self, list: &Member<'_>, axis: &Member<'_>) -> Result<()> {
        let io = self.io();
        let positions = list.own.ids.positions_in(&axis.own.ids, axis.file(), io)?;
        if let Some(first) = positions.first_missing {
            let (id, name, noun) = (list.own.quoted(first)?, axis.file().display(), axis.noun());
            let problem = format!(
                "{}: the id {id} in row {first} (from 0) is that of no {noun} of {name} ({} of {} are unknown)",
                list.file().display(),
                positions.missing,
                positions.count()
            );
            if !list.own.origin.drops_unknown {
                let problem = problem + "; correct it, or give the list `unknown = \"drop\"`";
                return Err(Error::new(ErrorKind::Data, problem).with_path(list.file()));
            }
            self.planning().note(&(problem + ", and such ids are left out"));
        }
        let mut found = RowWriter::new(Dtype::U32, io)?;
        for position in positions.iter() {
            let position = position?;
            if position != Positions::MISSING {
                found.push(position)?;
            }
        }
        let ids = AxisIds { ids: list.own.ids.found(&positions, io)?, ..list.own.clone() };
        let value = Value::dense(found.finish()?.into_vector());
        self.replace(list.operand, self.bound.unused_key(), value, [Some(ids), None]);
        Ok(())
    }

    pub fn is_mask(&self, operand: &Operand) -> Result<bool> {
        Ok(self.planning().dense(operand)?.place.dtype == Dtype::Bool)
    }
}

fn leader_of<'x>(along: &OperandAxis<'x>) -> Option<Member<'x>> {
    let own = along.ids.clone()?;
    let length = along.length.unwrap_or(own.ids.count());
    Some(Member { operand: along.operand, axis: along.axis, own, length })
}

fn is_paired_by_position(one: &Member<'_>, other: &Member<'_>) -> bool {
    one.own.origin.is_paired_with(&other.own.origin)
}

/// Makes the error for a `member` that lacks so many of the `leader`'s ids, the `first` among them.
fn lacking(member: &Member<'_>, leader: &Member<'_>, first: u64, count: u64) -> Result<Error> {
    let problem = format!(
        "{}: `{}` has no {} with the id {}, which is {} {first} of `{}` (from {}). It lacks {count} of \
         those {} ids; add them, or leave such nodes out with `unknown = \"drop\"`{}",
        member.file().display(),
        member.operand,
        member.noun(),
        leader.own.quoted(first)?,
        leader.noun(),
        leader.operand,
        leader.file().display(),
        leader.own.ids.count(),
        flags!("--unknown drop"),
    );
    Ok(Error::new(ErrorKind::Data, problem).with_path(member.file()))
}
