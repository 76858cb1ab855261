//! Where the panels of each result go.
//!
//! A result's file takes a panel's rows only if they are its whole rows. Otherwise the panels wait in
//! memory or in a *panel file* until all are there. In that file, the panel of columns a to b starts
//! a whole columns in, whatever the other panels are. So a later run keeps those that are complete,
//! and cuts the rest anew.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use spmill_matrix::{Shape, Split};
use spmill_planner::schedule::SpmmProblem;
use spmill_storage::{File, IoContext, checkpoint::CheckpointScope, dense::Dense};

use super::column_slice::ColumnSlice;
use crate::{Error, Result, compute::copy::assemble, exec::host::ExecContext};

/// One of a product's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SpmmOutput {
    /// A hop, from 0. A lone product is hop 1.
    Hop(u32),
    /// The weighted sum of the hops.
    Sum,
    /// The winning entries of a minimum or a maximum.
    Arg,
}

impl SpmmOutput {
    /// The hop that completes it.
    pub fn hop(self, problem: &SpmmProblem) -> u64 {
        if let Self::Hop(hop) = self { hop.into() } else { problem.hops }
    }

    /// Its own scope, in one that has a child for each result.
    pub fn scope_in(self, parent: &CheckpointScope) -> CheckpointScope {
        match self {
            Self::Hop(hop) => parent.child(format_args!("Hop({hop})")),
            Self::Sum => parent.child("Sum"),
            Self::Arg => parent.child("Arg"),
        }
    }
}

/// The results that the hops compute.
pub struct Results<'a>(BTreeMap<SpmmOutput, PanelledResult<'a>>);

impl<'a> Results<'a> {
    /// Takes the `drafts`, with whatever panels an earlier run left in `checkpoint`.
    pub fn open(
        drafts: BTreeMap<SpmmOutput, Dense<'a>>,
        checkpoint: &CheckpointScope,
        io: IoContext<'_>,
    ) -> Result<Self> {
        let open = |(output, draft): (SpmmOutput, _)| {
            Ok((output, PanelledResult::open(draft, output.scope_in(checkpoint), io)?))
        };
        drafts.into_iter().map(open).collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, output: SpmmOutput) -> Option<&PanelledResult<'a>> {
        self.0.get(&output)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SpmmOutput, &PanelledResult<'a>)> + Clone {
        self.0.iter().map(|(&output, result)| (output, result))
    }

    /// A result, if it is wanted and still lacks some rows of these columns.
    pub fn lacking(&self, output: SpmmOutput, columns: &Range<u64>) -> Option<&PanelledResult<'a>> {
        self.get(output).filter(|result| !result.unwritten(columns).is_empty())
    }

    /// Whether any result lacks some rows of these columns.
    pub fn lack(&self, columns: &Range<u64>) -> bool {
        self.0.values().any(|result| !result.unwritten(columns).is_empty())
    }

    /// Gives each result a place for each of these `panels` that it lacks, `in_memory` or in a file.
    pub fn make_room<'r>(
        &mut self,
        panels: impl Iterator<Item = &'r Range<u64>> + Clone,
        in_memory: bool,
        io: IoContext<'_>,
    ) -> Result<()> {
        self.0.values_mut().try_for_each(|result| result.make_room(panels.clone(), in_memory, io))
    }

    /// Puts each result's panels together in its draft.
    pub fn assemble(self, exec: &ExecContext<'_>) -> Result<()> {
        self.0.into_values().try_for_each(|result| result.assemble(exec))
    }
}

pub struct PanelledResult<'a> {
    draft: Dense<'a>,
    checkpoint: CheckpointScope,
    panels: Panels,
}

/// Where a result's panels are written.
enum Panels {
    /// They go straight to the draft.
    Draft,
    /// They go to a matrix in memory, which has the draft's rows and columns.
    Memory(Dense<'static>),
    /// They go to a panel file, in which they meet at the columns of `edges`, from 0 to the last.
    File { file: File, edges: Vec<u64> },
}

impl<'a> PanelledResult<'a> {
    fn open(draft: Dense<'a>, checkpoint: CheckpointScope, io: IoContext<'_>) -> Result<Self> {
        let panels = match checkpoint.state().filter(|_| !draft.in_memory() && !draft.is_written())
        {
            Some(edges) => Panels::File { file: checkpoint.file(io)?, edges },
            None => Panels::Draft,
        };
        Ok(Self { draft, checkpoint, panels })
    }

    pub fn rows(&self) -> u64 {
        self.draft.shape().rows()
    }

    /// Whether a later run could start the next hop from this result. It can if the result outlives
    /// the process, and nothing is rounded or left out of it.
    pub fn can_restart(&self, problem: &SpmmProblem) -> bool {
        let is_exact =
            problem.picked.is_none() && !problem.sums_hops && self.draft.dtype() == problem.real();
        is_exact && !self.draft.in_memory() && !matches!(self.panels, Panels::Memory(_))
    }

    /// Where some columns go, if they lie in one panel.
    pub fn slice(&self, columns: &Range<u64>) -> Option<ColumnSlice<'a>> {
        let (file, edges) = match &self.panels {
            Panels::Draft => return Some(ColumnSlice::of(&self.draft, columns)),
            Panels::Memory(matrix) => return Some(ColumnSlice::of(matrix, columns)),
            Panels::File { file, edges } => (file, edges),
        };
        let after = edges.partition_point(|&edge| edge <= columns.start);
        let panel = edges[after - 1]..edges[after];
        (columns.end <= panel.end).then(|| ColumnSlice {
            matrix: self.panels_in(file, &panel, 1),
            columns: columns.start - panel.start..columns.end - panel.start,
        })
    }

    /// The rows that these columns still lack.
    pub fn unwritten(&self, columns: &Range<u64>) -> Range<u64> {
        let rows = self.draft.unwritten(0..self.rows(), &(0..self.draft.shape().columns()));
        let in_file = matches!(self.panels, Panels::File { .. });
        match in_file.then(|| self.slice(columns)).flatten() {
            Some(panel) => panel.matrix.unwritten(rows, &(0..panel.matrix.shape().columns())),
            None => rows,
        }
    }

    /// The edges of the panels that are complete.
    pub fn finished_edges(&self) -> impl Iterator<Item = u64> {
        let edges = if let Panels::File { edges, .. } = &self.panels { &edges[..] } else { &[] };
        let panels = edges.array_windows().copied();
        panels.filter(|&[start, end]| self.unwritten(&(start..end)).is_empty()).flatten()
    }

    /// None of the `panels` cuts into one that is complete.
    fn make_room<'r>(
        &mut self,
        panels: impl Iterator<Item = &'r Range<u64>>,
        in_memory: bool,
        io: IoContext<'_>,
    ) -> Result<()> {
        if self.draft.in_memory() {
            return Ok(());
        }
        let (rows, width) = (self.rows(), self.draft.shape().columns());
        let lacking: Vec<_> =
            panels.filter(|columns| !self.unwritten(columns).is_empty()).collect();
        let (file, edges) = match &self.panels {
            _ if lacking.is_empty() => return Ok(()),
            Panels::File { file, edges } => (file.clone(), BTreeSet::from_iter(edges.clone())),
            _ if *lacking[0] == (0..width) => return Ok(()),
            _ if in_memory => {
                let shape = Shape::new(&[rows, width]).map_err(Error::job)?;
                self.panels = Panels::Memory(Dense::held(shape, self.draft.dtype())?);
                return Ok(());
            }
            _ => {
                let file = self.checkpoint.file(io)?;
                file.clear()?;
                (file, BTreeSet::from([0, width]))
            }
        };
        let edges = self.recut(&file, edges, &lacking)?;
        self.checkpoint.set_state(&edges);
        self.panels = Panels::File { file, edges };
        Ok(())
    }

    /// Moves the `edges` of a panel file so that each of `wanted` is a panel, and forgets what lay there.
    fn recut(
        &self,
        file: &File,
        mut edges: BTreeSet<u64>,
        wanted: &[&Range<u64>],
    ) -> Result<Vec<u64>> {
        let column_bytes = self.rows() * self.draft.dtype().size() as u64;
        let is_panel = |columns: &&&Range<u64>| {
            edges.range(columns.start..=columns.end).eq([&columns.start, &columns.end])
        };
        let anew: Vec<_> = wanted.iter().filter(|columns| !is_panel(columns)).collect();
        for &columns in anew {
            file.forget(columns.start * column_bytes..columns.end * column_bytes)?;
            edges.extract_if(columns.clone(), |_| true).for_each(drop);
            edges.extend([columns.start, columns.end]);
        }
        Ok(edges.into_iter().collect())
    }

    fn assemble(self, exec: &ExecContext<'_>) -> Result<()> {
        match &self.panels {
            Panels::Draft => {}
            Panels::Memory(matrix) => assemble(exec, &[([0, 0], matrix.clone())], &self.draft)?,
            Panels::File { file, edges } => {
                let panels: Vec<_> =
                    edges.array_windows().map(|&[start, end]| start..end).collect();
                let of_one_width =
                    panels.chunk_by(|one, next| one.end - one.start == next.end - next.start);
                let parts = of_one_width.map(|alike| {
                    let columns = alike[0].start..alike[alike.len() - 1].end;
                    ([0, columns.start], self.panels_in(file, &columns, alike.len() as u64))
                });
                assemble(exec, &parts.collect::<Vec<_>>(), &self.draft)?;
            }
        }
        self.checkpoint.clear();
        Ok(())
    }

    /// So many neighbouring panels of one width, in a panel file.
    fn panels_in(&self, file: &File, columns: &Range<u64>, count: u64) -> Dense<'static> {
        let (rows, width, dtype) = (self.rows(), columns.end - columns.start, self.draft.dtype());
        let shape = Shape::new(&[rows, width]).expect("it is a part of the draft");
        let start = columns.start * rows * dtype.size() as u64;
        Dense::in_file(file.clone(), start, shape, dtype, Split::even(width, count))
    }
}
