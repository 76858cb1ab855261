//! Opens a job's journal before it runs, and deletes that once no later run has a use for it.

use std::path::PathBuf;

use spmill_storage::{
    checkpoint::{Found, Journal},
    record::JobRecords,
};

use super::{
    identity::{identity, same_steps},
    outputs, shards,
};
use crate::{Error, ErrorKind, Result, step::JobContext};

/// The journal in which a run keeps its checkpoints.
pub struct JobJournal {
    /// A job on the caller's memory has none.
    journal: Option<Journal>,
    /// Whether the journal holds the work of an earlier run of this job.
    pub resumed: bool,
}

impl JobJournal {
    /// Opens the journal, and gives the `context` the job's identity and the root of its checkpoints.
    pub fn open(
        context: &mut JobContext<'_>,
        outputs: &[PathBuf],
        overwrite: bool,
    ) -> Result<Self> {
        let Some(first) = outputs.first().filter(|_| context.is_resumable) else {
            if context.shard.is_some() {
                return Err(Error::job(
                    "shards share only files; give every input and result a path",
                ));
            }
            return Ok(Self { journal: None, resumed: false });
        };
        let identity = identity(context.job, &context.stamps)?;
        // A shard that started afresh would undo the work of the others.
        let afresh = overwrite && context.shard.is_none();
        (context.records.job, context.records.afresh) = (Some(identity.clone()), afresh);
        let records = &context.records;
        let (journal, found) = match context.shard {
            None => Journal::open(&context.disk, records.journal_of(first), &identity, afresh)?,
            Some(shard) => {
                // Joining deletes the shared work of other jobs, which a refused run must not do.
                outputs::check_replaceable(outputs, records, overwrite)?;
                shards::join(context, shard, records, first, &identity)?
            }
        };
        if let Some(note) = note_on(&found, &identity).filter(|_| !afresh) {
            context.progress.note(&note);
        }
        context.checkpoint = journal.checkpoint();
        Ok(Self { journal: Some(journal), resumed: found == Found::Ours })
    }

    /// Starts to keep checkpoints, once the job is known to have work left.
    pub fn begin(&self) -> Result<()> {
        self.journal.as_ref().map(Journal::begin).transpose()?;
        Ok(())
    }

    /// Deletes the checkpoints, unless the run `failed` in a way that a later run may get past. Bad
    /// data calls for another input, and so for another job. Once the job is `complete`, deletes what
    /// its shards have left too.
    pub fn close(
        self,
        records: &JobRecords,
        failed: Option<ErrorKind>,
        complete: bool,
        outputs: &[PathBuf],
    ) {
        let Some(journal) = self.journal else { return };
        if matches!(failed, None | Some(ErrorKind::Data)) {
            journal.remove();
        }
        if failed.is_none() && complete {
            shards::clean_up(records, &outputs[0]);
        }
    }
}

/// Returns what the user should hear about the journal that was found.
fn note_on(found: &Found, identity: &str) -> Option<String> {
    Some(match found {
        Found::Nothing => return None,
        Found::Ours => "resuming from a checkpoint".into(),
        Found::Other(other) if same_steps(other, identity) => {
            "an input has changed since the job was interrupted, so it starts afresh".into()
        }
        Found::Other(_) => {
            "the checkpoint of this output is another job's, so this one starts afresh".into()
        }
        Found::Unreadable(problem) => {
            format!("the checkpoint is damaged or too old ({problem}), so the job starts afresh")
        }
    })
}
