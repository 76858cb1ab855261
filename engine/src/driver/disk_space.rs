//! Checks that the disks have space for a job.
//!
//! Each need has a likely size, which earns a warning, and a size that it is all but sure to reach,
//! which alone can refuse the job.

use std::{
    collections::BTreeSet,
    iter::Sum,
    ops::Add,
    path::{Path, PathBuf},
};

use spmill_matrix::{Bytes, option};
use spmill_planner::schedule::step_cost;
use spmill_storage::{
    DenseFormat, Draft, folder_of,
    io::tree::{self, Volume, allocated_bytes},
    sys,
};

use super::{inputs::is_sampled, outputs};
use crate::{
    Error, ErrorKind, Result,
    data::{
        meta::ValueMeta,
        table::{ValueKey, ValueTable},
    },
    step::{
        Execution, JobContext, StepPlan,
        bound::{BoundStep, Destination},
        formats::{dense_format, is_store},
    },
};

/// An amount of disk space, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskSize {
    pub likely: u64,
    pub sure: u64,
}

/// What must be on the disks while a step runs, beside the files of earlier steps.
#[derive(Clone, Debug, Default)]
pub struct DiskNeeds {
    pub scratch: DiskSize,
    files: Vec<(PathBuf, DiskSize)>,
}

impl DiskSize {
    /// Returns the size of a result in the engine's own format.
    pub fn of(value: &ValueMeta, execution: &Execution) -> Self {
        let is_sure = matches!(value, ValueMeta::Dense(_)) || execution.knows_entries;
        Self { likely: value.bytes(), sure: if is_sure { value.bytes() } else { 0 } }
    }
}

impl Add for DiskSize {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        let likely = self.likely.saturating_add(more.likely);
        Self { likely, sure: self.sure.saturating_add(more.sure) }
    }
}

impl Sum for DiskSize {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Self::add)
    }
}

impl DiskNeeds {
    /// Adds the needs of a step's files to its `scratch`. An exported result is made in scratch first.
    pub(super) fn of(bound: &BoundStep<'_>, plan: &StepPlan, scratch: DiskSize) -> Self {
        let mut needs = Self { scratch, files: Vec::new() };
        for (name, to) in &bound.results {
            let (Destination::File(path), Some(value)) = (to, plan.results.get(name)) else {
                continue;
            };
            let own = DiskSize::of(value, &plan.execution);
            let exported = match (value, dense_format(bound.step, path)) {
                (ValueMeta::Sparse(_), _) if is_store(to) => None,
                (ValueMeta::Dense(_), Ok(format)) if format.is_filled_in_place() => None,
                (ValueMeta::Dense(x), Ok(DenseFormat::Csv | DenseFormat::MatrixMarket)) => {
                    let [likely, sure] = step_cost::text_bytes(x.shape.count());
                    Some(DiskSize { likely, sure })
                }
                _ => Some(DiskSize { sure: 0, ..own }),
            };
            if exported.is_some() {
                needs.scratch = needs.scratch + own;
            }
            needs.files.push((path.clone(), exported.unwrap_or(own)));
        }
        needs
    }
}

/// What the check needs to know of a job that is about to run.
pub struct SpaceCheck<'s, 'a> {
    pub context: &'s JobContext<'a>,
    pub table: &'s ValueTable<'a>,
    pub outputs: &'s [PathBuf],
}

impl SpaceCheck<'_, '_> {
    /// Fails if what is left of the job is all but sure not to fit on a disk, and warns if it may not.
    pub fn check(
        &self,
        steps: &[BoundStep<'_>],
        needs: &[DiskNeeds],
        peak_memory: u64,
    ) -> Result<()> {
        let first_to_run =
            steps.iter().rposition(|bound| self.has_run(bound)).map_or(0, |last| last + 1);
        let steps = needs.get(first_to_run..).unwrap_or_default();
        let files = steps.iter().flat_map(|step| &step.files).map(|(path, _)| folder_of(path));
        let scratch =
            steps.iter().any(|step| step.scratch.likely > 0).then_some(&*self.context.scratch);
        self.note_scratch_in_memory(steps, peak_memory);
        let mut seen = BTreeSet::new();
        for folder in files.chain(scratch) {
            let Some(disk) = Volume::of(folder).filter(|disk| seen.insert(disk.id)) else {
                continue;
            };
            let DiskSize { likely, sure } = self.peak(steps, disk.id);
            if likely <= disk.free {
                continue;
            }
            let (needed, free) = (Bytes(likely), Bytes(disk.free));
            let need = format!(
                "about {needed} on the disk of {}, which has {free} free",
                folder.display()
            );
            let has_sampled_sizes = self.table.values.values().any(is_sampled);
            let sure = if has_sampled_sizes { sure / 2 } else { sure };
            if sure > disk.free {
                let way_out = concat!(
                    "make room, or put the outputs or ",
                    option!("scratch"),
                    " on another disk"
                );
                return Err(Error::new(ErrorKind::Io, format!("the job needs {need}; {way_out}"))
                    .with_path(folder));
            }
            self.context.progress.note(&format!("the job may need {need}"));
        }
        Ok(())
    }

    /// Warns if the default folder for scratch is in memory, and takes the job past its budget there.
    fn note_scratch_in_memory(&self, steps: &[DiskNeeds], peak_memory: u64) {
        let JobContext { job, host, scratch: folder, progress, .. } = self.context;
        let scratch = steps.iter().map(|step| step.scratch.likely).max().unwrap_or(0);
        let passes_budget = scratch > host.budget().saturating_sub(peak_memory);
        if passes_budget && job.resources.scratch.is_none() && sys::is_in_memory(folder) {
            progress.note(&format!(
                "{} is in memory (tmpfs), so about {} of scratch will take RAM outside the budget; \
                 name a folder on disk with {}",
                folder.display(),
                Bytes(scratch),
                option!("scratch")
            ));
        }
    }

    /// Returns whether an earlier run left a result of this step, and so got past it.
    fn has_run(&self, bound: &BoundStep<'_>) -> bool {
        let is_loaded =
            |&name| self.table.values.contains_key(&ValueKey::Result(bound.index, name));
        bound.results.keys().any(is_loaded)
            || (bound.files().next().is_some()
                && outputs::are_complete(bound.files(), &self.context.records))
    }

    /// Returns the most that some steps add to one disk at any time.
    fn peak(&self, steps: &[DiskNeeds], disk: u64) -> DiskSize {
        let is_here = |folder: &Path| Volume::of(folder).is_some_and(|found| found.id == disk);
        let has_scratch = is_here(&self.context.scratch);
        // What an earlier run left is either taken up or deleted.
        let journal = self.outputs.first().map(|path| self.context.records.journal_of(path));
        let kept = journal.filter(|_| has_scratch).map(|folder| tree::entries(&folder));
        let mut held: u64 = kept.into_iter().flatten().map(|file| allocated_bytes(&file)).sum();
        let (mut written, mut peak) = (DiskSize::default(), DiskSize::default());
        for step in steps {
            let files =
                Vec::from_iter(step.files.iter().filter(|(path, _)| is_here(folder_of(path))));
            written = written + files.iter().map(|(_, size)| *size).sum();
            let drafts =
                files.iter().filter_map(|(path, _)| Draft::place(&self.context.disk, path));
            held += drafts.map(|draft| allocated_bytes(&draft)).sum::<u64>();
            let now = written + if has_scratch { step.scratch } else { DiskSize::default() };
            peak.likely = peak.likely.max(now.likely.saturating_sub(held));
            peak.sure = peak.sure.max(now.sure.saturating_sub(held));
            // A file that is replaced goes only once its step is done.
            held += files.iter().map(|(path, _)| allocated_bytes(path)).sum::<u64>();
        }
        peak
    }
}
