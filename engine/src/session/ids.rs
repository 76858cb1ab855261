//! The ids of nodes, on their way from node tables and relabelled edges to tables of results.
//!
//! Operations know nothing of them. Once a step has run, its rows' ids follow from its operands'.

use std::{collections::BTreeMap, path::PathBuf};

use spmill_planner::job::{Add, Axis, Indices, Mul, Op, Operand, Side};
use spmill_storage::{IdWriter, Ids};

use super::{
    Session, Task,
    value::{Facts, Value},
    wiring::{Key, Wired},
};
use crate::{Error, Result, select::Selection};

/// The ids of a value's rows and of its columns.
pub type Labels = [Option<Ids>; 2];

/// Where each relabelled input's sorted ids are saved: beside the first file that is made from it,
/// or in its folder of hops.
pub fn maps(steps: &[Wired<'_>], inputs: &BTreeMap<Key, Value<'_>>) -> BTreeMap<Key, Vec<PathBuf>> {
    let count = |value: &Value<'_>| if let Value::Listed(edges) = value { edges.maps() } else { 0 };
    let relabelled: Vec<_> = inputs.iter().filter(|(_, value)| count(value) > 0).collect();
    let paths = |&(key, value): &(&Key, &Value<'_>)| {
        let mut users = steps.iter().skip_while(|wired| wired.keys().all(|used| used != key));
        let (step, file) = users.find_map(|wired| Some((wired.step, wired.files().next()?)))?;
        let mut start = match step.op {
            Op::Propagate(_) => file.with_file_name("").into_os_string(),
            _ => [file.as_os_str(), ".".as_ref()].into_iter().collect(),
        };
        if let (Key::Input(name), 2..) = (key, relabelled.len()) {
            start.push(name.replace('/', "_") + ".");
        }
        let names: &[_] =
            if count(value) == 1 { &["ids.csv"] } else { &["source_ids.csv", "target_ids.csv"] };
        let path = |name: &&str| {
            [&*start, name.as_ref()].into_iter().collect::<std::ffi::OsString>().into()
        };
        Some((key.clone(), names.iter().map(path).collect()))
    };
    relabelled.iter().filter_map(paths).collect()
}

impl Session<'_> {
    /// Those of an operand, as its view shows them.
    fn labels(&self, wired: &Wired<'_>, operand: &Operand) -> Result<Labels> {
        let key = wired.key(operand);
        let (mut labels, mut turned) =
            (self.labels.get(key).cloned().unwrap_or_default(), operand.transpose);
        if let Value::Listed(edges) = &self.values[key] {
            labels = edges.ids();
        } else if let Key::Input(name) = key
            && let Some(table) = self.tables.get(name)
        {
            labels[0] = Some(table.ids(self.site())?.clone());
            turned ^= self.job.inputs[name].reading.transpose;
        }
        labels.rotate_left(turned.into());
        Ok(labels)
    }

    /// Fails if relabelled edges meet a node table, or other edges, whose ids are in another order.
    pub(super) fn check_alignment(&self, wired: &Wired<'_>) -> Result<()> {
        // The axes that meet.
        let (graph, x, meetings): (_, _, &[[usize; 2]]) = match &wired.step.op {
            Op::Matmul(op) => (&op.a, &op.b, &[[1, 0]]),
            Op::Propagate(op) => (&op.graph, &op.x, &[[1, 0]]),
            Op::Add(Add { a, b, .. }) | Op::Mul(Mul { a, b, .. }) => (a, b, &[[0, 0], [1, 1]]),
            _ => return Ok(()),
        };
        if !matches!(&self.values[wired.key(graph)], Value::Listed(edges) if edges.maps() > 0) {
            return Ok(());
        }
        let (left, right) = (self.labels(wired, graph)?, self.labels(wired, x)?);
        for &[one, other] in meetings {
            let (Some(sorted), Some(own)) = (&left[one], &right[other]) else { continue };
            let (mut ours, mut theirs) = (sorted.reader(), own.reader());
            for at in 0..sorted.count().min(own.count()) {
                if ours.read()? != theirs.read()? {
                    return Err(Error::job(format!(
                        "`relabel` numbers the ids of `{graph}` in sorted order, but {} {at} of \
                         `{x}` has another id; name a node table with `source_ids` and `target_ids` instead",
                        ["row", "column"][other]
                    )));
                }
            }
        }
        Ok(())
    }
}

impl Task<'_, '_> {
    /// The ids of the step's results, which have `rows` rows. None are read if no table is written.
    pub(super) fn labels(&mut self, rows: u64) -> Result<Labels> {
        if !self.session.writes_tables {
            return Ok(Labels::default());
        }
        let (step, of) = (self.wired.step, |operand| self.session.labels(&self.wired, operand));
        let product = |a, b| -> Result<Labels> {
            let ([own, inner], [theirs, columns]) = (of(a)?, of(b)?);
            // A square matrix with no ids of its own moves values among the nodes that they have.
            let is_square = |theirs: &Ids| Some(theirs.count()) == self.height(a).ok();
            Ok([own.or(theirs.filter(|theirs| inner.is_none() && is_square(theirs))), columns])
        };
        let (labels, cut) = match &step.op {
            Op::Matmul(op) => (product(&op.a, &op.b)?, op.rows.as_ref()),
            Op::Propagate(op) => (product(&op.graph, &op.x)?, op.rows.as_ref()),
            Op::Select(op) => ([of(&op.x)?[0].take(), None], op.rows.as_ref()),
            Op::Concat(op) if op.axis == Axis::Rows => {
                let parts = op.parts.iter().map(|part| Ok(of(part)?[0].take()));
                let parts = parts.collect::<Result<Option<Vec<_>>>>()?;
                ([parts.map(|parts| self.joined(&parts)).transpose()?, None], None)
            }
            Op::Scatter(op) if op.rows.is_some() => Default::default(),
            Op::Gradient(op) => match self.scope().facts(&op.b)? {
                Facts::Dense(_) if op.wrt == Side::B => (of(&op.b)?, None),
                _ => Default::default(),
            },
            _ => {
                let all = self.wired.operands.iter().map(|(operand, ..)| of(operand));
                let all = all.collect::<Result<Vec<_>>>()?;
                let fits = |[ids, _]: &Labels| ids.as_ref().is_some_and(|ids| ids.count() == rows);
                (all.into_iter().find(fits).unwrap_or_default(), None)
            }
        };
        let ([ids, columns], whole) =
            (labels, self.wired.operands.first().map(|(x, ..)| x.clone()));
        let ids = match (ids, cut.zip(whole)) {
            (Some(ids), Some((cut, whole))) if ids.count() == self.height(&whole)? => {
                Some(self.cut(&ids, cut)?)
            }
            (ids, None) => ids,
            _ => None,
        };
        Ok([ids.filter(|ids| ids.count() == rows), columns])
    }

    fn height(&self, operand: &Operand) -> Result<u64> {
        // An operation may have fetched the operand under a view of its own.
        let turned = |fetched: &Operand| {
            (fetched.parts(), fetched.transpose) == (operand.parts(), operand.transpose)
        };
        let fetched = self.fetched.iter().find(|(fetched, _)| turned(fetched));
        Ok(fetched
            .map_or_else(|| self.scope().facts(operand), |(_, value)| Ok(value.facts()))?
            .rows())
    }

    fn cut(&mut self, ids: &Ids, rows: &Indices) -> Result<Ids> {
        let rows = Selection::new(self, rows, (ids.count(), "row"))?;
        let (site, mut kept) = (self.site(), IdWriter::new(self.site())?);
        for row in rows.iter() {
            kept.push(&ids.get(row?.into())?)?;
            site.progress.advance(0)?;
        }
        Ok(kept.finish(&ids.name, ids.integers)?)
    }

    fn joined(&self, parts: &[Ids]) -> Result<Ids> {
        let mut all = IdWriter::new(self.site())?;
        for part in parts {
            let mut reader = part.reader();
            (0..part.count()).try_for_each(|_| all.push(reader.read()?))?;
        }
        Ok(all.finish(&parts[0].name, parts.iter().all(|part| part.integers))?)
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
