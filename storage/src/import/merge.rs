//! Writes sorted entries to the store, and merges their repeats.

use std::mem;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spmill_matrix::{Codec, Duplicates};

use super::{
    EntrySummary, Import, PIECE,
    record::{EntryRecord, Weighted},
    writer::ImportWriter,
};
use crate::{
    entries::BATCH,
    io::{Error, File, Result, Unit},
    sort::ResumableSorter,
    store::Store,
};

/// A resume point. The store has every key below `least`, and no others.
#[derive(Serialize, Deserialize)]
struct MergeProgress {
    least: u64,
    /// The number of entries with those keys, before their repeats were merged.
    listed: u64,
    fit_f32: bool,
}

struct RepeatMerger<'a> {
    import: &'a Import<'a>,
    output: ImportWriter<'a>,
    /// The last key that was written, when repeats are simply dropped.
    previous: Option<u64>,
    /// The last entry, when repeats are combined. It is held back because more repeats may follow.
    last: Option<Weighted>,
    fit_f32: bool,
}

impl Import<'_> {
    /// Writes the sorted entries. Returns the store, and whether all the merged weights fit f32.
    pub(super) fn merge<R: EntryRecord>(
        &self,
        sorter: ResumableSorter<'_, R, impl Copy + Serialize + DeserializeOwned>,
        summary: EntrySummary,
        to: File,
        codec: Codec,
    ) -> Result<(Store, bool)> {
        let io = self.io;
        let (output, written) = ImportWriter::resume(self, summary, to, codec)?;
        let MergeProgress { least, mut listed, fit_f32 } =
            written.unwrap_or(MergeProgress { least: 0, listed: 0, fit_f32: true });
        let mut merge = RepeatMerger { import: self, output, previous: None, last: None, fit_f32 };
        io.progress.begin("writing the store", sorter.count(), Unit::Entries);
        io.progress.advance(listed)?;
        sorter.drain(least, |sorted| {
            for batch in sorted.chunks(BATCH) {
                // The writer's state is saved between two distinct keys, so that no repeat is half
                // merged.
                let least = batch[batch.len() - 1].key();
                let is_due = merge.output.writer.is_due();
                let below =
                    if is_due { batch.partition_point(|each| each.key() < least) } else { 0 };
                if below > 0 {
                    merge.extend(&batch[..below])?;
                    merge.release()?;
                    let (listed, fit_f32) = (listed + below as u64, merge.fit_f32);
                    merge.output.writer.save(&MergeProgress { least, listed, fit_f32 }, io)?;
                }
                merge.extend(&batch[below..])?;
                listed += batch.len() as u64;
                io.progress.advance(batch.len() as u64)?;
            }
            Ok(())
        })?;
        merge.release()?;
        Ok((merge.output.finish()?, merge.fit_f32))
    }
}

impl RepeatMerger<'_> {
    fn extend<R: EntryRecord>(&mut self, sorted: &[R]) -> Result<()> {
        let plan = &self.import.plan;
        match plan.rule {
            Some(Duplicates::Keep) => self.output.extend(sorted, R::entry),
            // Unweighted repeats are identical, so they are dropped unless the rule counts or
            // refuses them.
            None | Some(Duplicates::First | Duplicates::Max) if !plan.weighted => {
                self.drop_repeats(sorted)
            }
            _ => self.combine(sorted),
        }
    }

    /// Writes the first entry of each key.
    fn drop_repeats<R: EntryRecord>(&mut self, sorted: &[R]) -> Result<()> {
        let mut distinct = [R::zeroed(); PIECE];
        for piece in sorted.chunks(PIECE) {
            let mut len = 0;
            let mut before = self.previous.unwrap_or(!piece[0].key());
            // Every record is written, and a repeat is overwritten, which needs no branch.
            for &listed in piece {
                distinct[len % PIECE] = listed;
                len += usize::from(mem::replace(&mut before, listed.key()) != listed.key());
            }
            self.previous = Some(before);
            self.output.extend(&distinct[..len], R::entry)?;
        }
        Ok(())
    }

    /// Merges repeats by the plan's rule.
    fn combine<R: EntryRecord>(&mut self, sorted: &[R]) -> Result<()> {
        let Import { plan, name, .. } = self.import;
        let mut merged = [Weighted::zeroed(); PIECE + 1];
        for piece in sorted.chunks(PIECE) {
            let mut len = self.last.as_slice().len();
            merged[..len].copy_from_slice(self.last.as_slice());
            for listed in piece.iter().map(|&listed| Weighted::new(listed.entry())) {
                match merged[..len].last_mut() {
                    Some(held) if held.key == listed.key => {
                        let weight = plan.merge(held.entry(), listed.weight);
                        held.weight = weight.map_err(|problem| Error::invalid(name, problem))?;
                    }
                    _ => (merged[len], len) = (listed, len + 1),
                }
            }
            self.write(&merged[..len - 1])?;
            self.last = Some(merged[len - 1]);
        }
        Ok(())
    }

    /// Writes the entry that is held back.
    fn release(&mut self) -> Result<()> {
        self.last.take().map_or(Ok(()), |last| self.write(&[last]))
    }

    fn write(&mut self, merged: &[Weighted]) -> Result<()> {
        self.fit_f32 &=
            merged.iter().fold(true, |fit, each| fit & crate::entries::fit_f32(each.weight));
        self.output.extend(merged, Weighted::entry)
    }
}
