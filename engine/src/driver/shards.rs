//! The folders of a job that several processes share, none of which needs another to be running.
//!
//! Such a job advances one *stage* at a time. In a divided step, each shard makes a part of the
//! results, and those that see all the parts join them. Any other step is done whole, by the first
//! shard to reach it. A run does no more than one stage, so that all begin the next together.
//!
//! Each run has a journal of its own, and shares finished work through one folder that all can see.

use std::path::{Path, PathBuf};

use spmill_matrix::option;
use spmill_storage::{
    checkpoint::{Found, Journal},
    fingerprint,
    io::tree::{self, entries},
    record::JobRecords,
};

use crate::{
    Error, Result,
    step::{JobContext, shard::Shard},
};

/// Calls `take` with one tag after another, until it finds one that is not locked. A scheduler may
/// run the same shard twice at once, and each of those runs needs files of its own.
pub fn under_free_tag<T>(
    shard: Shard,
    take: impl Fn(&str) -> spmill_storage::Result<T>,
) -> Result<T> {
    let free = (0..)
        .map(|twin| take(&format!("{}of{}-{twin}", shard.index(), shard.count())))
        .find(|taken| !matches!(taken, Err(spmill_storage::Error::Busy { .. })));
    Ok(free.expect("only so many runs can hold locks")?)
}

/// Opens this run's own journal, and joins it to the shared folder of the job with this `first` output.
pub fn join(
    context: &JobContext<'_>,
    shard: Shard,
    records: &JobRecords,
    first: &Path,
    identity: &str,
) -> Result<(Journal, Found)> {
    let shared = shared_folder(context, shard, &records.depots_of(first), identity)?;
    let (journal, found) = under_free_tag(shard, |tag| {
        let folder = records.journal_of(first).with_extension(format!("{tag}.work"));
        let (journal, found) = Journal::open(&context.disk, folder, identity, false)?;
        journal.begin()?;
        context.disk.tag_drafts(tag);
        Ok((journal, found))
    })?;
    journal.join(shared);
    Ok((journal, found))
}

/// Makes the job's shared folder in `parent`, and deletes those of other jobs with the same output.
fn shared_folder(
    context: &JobContext<'_>,
    shard: Shard,
    parent: &Path,
    identity: &str,
) -> Result<PathBuf> {
    let prefix = format!("{:016x}-of-", fingerprint(identity.as_bytes()));
    let own = parent.join(format!("{prefix}{}", shard.count()));
    for other in entries(parent).filter(|other| *other != own) {
        if let Some(count) = other.file_name().and_then(|name| name.to_str()?.strip_prefix(&prefix))
        {
            let problem = format!(
                "this is shard {shard}, but the job was begun in {count} shards; go on with {}, or \
                 delete {} to start afresh",
                option!("shard" = format_args!("I/{count}")),
                other.display()
            );
            return Err(Error::job(problem).with_path(&other));
        }
        context
            .progress
            .note("the job or an input has changed since other shards ran, so it starts afresh");
        tree::remove_folder(&other).ok();
    }
    tree::make_folder(&own)?;
    Ok(own)
}

/// Deletes what shards have left of a complete job, but for the journals of those that still run.
pub fn clean_up(records: &JobRecords, first: &Path) {
    let shared = records.depots_of(first);
    let had_no_shards = tree::remove_folder(&shared).is_err() && !shared.exists();
    if had_no_shards {
        return;
    }
    let (own, stem) = (records.journal_of(first), shared.file_stem().unwrap_or_default());
    let is_journal =
        |path: &PathBuf| path.file_prefix() == Some(stem) && path.extension() == own.extension();
    for folder in entries(spmill_storage::folder_of(&own)).filter(is_journal) {
        Journal::discard(folder);
    }
}
