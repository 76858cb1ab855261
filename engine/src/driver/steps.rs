//! Takes a job's steps in order, holding each value until its last use.

use std::{mem, path::PathBuf};

use spmill_planner::job::{Matmul, Op, Step};
use spmill_storage::checkpoint::Journal;

use super::{Session, claim, output, sharing::Sharing};
use crate::{ErrorKind, Report, Result, StepReport, exec::frugal};

/// A job that is expected to take longer holds no result in memory, where a kill would lose it.
const SHORT_SECONDS: f64 = 2.0;

impl Session<'_> {
    /// Does what is left of the job, or a shard's share of that. The report has no measurements yet.
    pub(super) fn complete(&mut self, overwrite: bool) -> Result<Report> {
        let (outputs, shard) = (self.outputs(), self.shard);
        (self.output_files, self.overwrites) = (outputs.iter().cloned().collect(), overwrite);
        let mut sharing = shard.map(|_| Sharing::new(self.prepares));
        let (journal, resumed) = self.open_journal(&outputs, overwrite)?;
        let mut outcome = self.take_steps(&outputs, journal.as_ref(), sharing.as_mut(), overwrite);
        let mut missing = sharing.and_then(|sharing| sharing.missing);
        // Other shards may have finished the job meanwhile, and deleted what this one was using.
        if shard.is_some()
            && (outcome.is_err() || missing.is_some())
            && claim::done(&outputs, &self.records)
        {
            (outcome, missing) = (Ok(Report { up_to_date: true, ..Report::default() }), None);
        }
        // An input that has changed is the cause of whatever else went wrong.
        let outcome = outcome.map_err(|error| self.inputs.check().err().unwrap_or(error));
        // Bad data calls for another input, and so for another job.
        if let Some(journal) = journal
            .filter(|_| outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Data))
        {
            journal.remove();
            if outcome.is_ok() && missing.is_none() {
                self.clear_shards(&outputs[0]);
            }
        }
        outcome.map(|report| Report {
            resumed: resumed && !report.up_to_date,
            complete: missing.is_none(),
            outputs: if missing.is_none() { outputs } else { Vec::new() },
            missing_shards: missing.unwrap_or_default(),
            ..report
        })
    }

    fn take_steps(
        &mut self,
        outputs: &[PathBuf],
        journal: Option<&Journal>,
        mut sharing: Option<&mut Sharing>,
        overwrite: bool,
    ) -> Result<Report> {
        // A lone product in the caller's memory checks itself before it does anything, and may be
        // over in the time that a second check would take.
        let lone =
            matches!(&self.job.steps[..], [Step { op: Op::Matmul(Matmul { rows: None, .. }), .. }]);
        let foreseen = match lone && outputs.is_empty() && self.job.inputs.is_empty() {
            true => self.host.require_floor().map(|()| Report::default())?,
            false => self.check()?,
        };
        claim::free(outputs, &self.records, overwrite)?;
        self.mention_hop_folders(outputs);
        if self.checkpoint.is_enabled() && foreseen.seconds > SHORT_SECONDS
            || self.checkpoint.is_eager()
        {
            (self.small, self.host.reserved) = (0, 0);
        }
        let outstanding = self.outstanding()?;
        let up_to_date = !outstanding.contains(&true);
        if !up_to_date {
            self.check_room(&foreseen)?;
            journal.map(Journal::begin).transpose()?;
        }

        frugal::trim_heap();
        let mut reports = Vec::new();
        let mut steps = mem::take(&mut self.steps).into_iter();
        while let Some(wired) = steps.next() {
            let (index, name) = (reports.len(), &wired.step.name);
            let _span = tracing::info_span!("step", name).entered();
            reports.push(if outstanding[index] {
                self.perform(index, wired, sharing.as_deref_mut())
                    .map_err(|error| error.in_step(name))?
            } else {
                wired.keys().for_each(|key| drop(self.maps.remove(key)));
                StepReport { seconds: 0.0, ..foreseen.steps[index].clone() }
            });
            if sharing.as_ref().is_some_and(|sharing| sharing.missing.is_some()) {
                break;
            }
            let later =
                steps.as_slice().iter().zip(&outstanding[index + 1..]).filter(|(_, runs)| **runs);
            self.retain(|key| later.clone().any(|(later, _)| later.keys().any(|used| used == key)));
        }
        Ok(Report { up_to_date, steps: reports, ..Report::default() })
    }

    /// Says what might surprise the user about the folders that hops go to.
    fn mention_hop_folders(&self, outputs: &[PathBuf]) {
        let steps = self.job.steps.iter().filter(|step| matches!(step.op, Op::Propagate(_)));
        for folder in steps.filter_map(|step| step.output.as_ref()) {
            if output::looks_like_file(folder) {
                self.progress.note(&format!(
                    "{} is a folder, with an array in it for each result of the hops; for one file \
                     in another format, pass such an array to `spmill export` or a `convert` step",
                    folder.display()
                ));
            }
            let (others, folder) =
                (claim::other_hops(folder, outputs).join(", "), folder.display());
            if !others.is_empty() {
                self.progress.note(&format!(
                    "{folder} also holds hops that this job does not write: {others}"
                ));
            }
        }
    }
}
