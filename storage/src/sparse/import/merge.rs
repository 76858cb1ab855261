//! Sorted entries to the store, with their repeats merged.

use std::mem;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};
use spmill_matrix::{Codec, Duplicates};

use super::{
    Import, PIECE, Tally,
    listing::{Listing, Weighted},
    output::Output,
    sort::Read,
};
use crate::{Error, File, Result, Store, Unit, entries::BATCH, sort::KeptSorter};

/// How far the store is written: every key below `least`, and none of the others.
#[derive(Serialize, Deserialize)]
struct Written {
    least: u64,
    /// The entries that had those keys, and whether their merged weights fit f32.
    listed: u64,
    fit_f32: bool,
}

struct Merge<'a> {
    import: &'a Import<'a>,
    output: Output<'a>,
    /// The last key, of repeats that are all alike.
    previous: Option<u64>,
    /// The last entry, of other repeats. It is held back, for more may follow it.
    last: Option<Weighted>,
    fit_f32: bool,
}

impl Import<'_> {
    /// Writes the sorted entries, and says whether the merged weights fit f32.
    pub(super) fn merge<R: Listing>(
        &self,
        sorter: KeptSorter<'_, R, Read>,
        tally: Tally,
        to: File,
        codec: Codec,
    ) -> Result<(Store, bool)> {
        let (io, (output, written)) = (self.io, Output::resume(self, tally, to, codec)?);
        let Written { least, mut listed, fit_f32 } =
            written.unwrap_or(Written { least: 0, listed: 0, fit_f32: true });
        let mut merge = Merge { import: self, output, previous: None, last: None, fit_f32 };
        io.progress.begin("writing the store", sorter.count(), Unit::Entries);
        io.progress.advance(listed)?;
        sorter.drain(least, |sorted| {
            for batch in sorted.chunks(BATCH) {
                // The writer is saved between two keys, where no repeat is open.
                let (least, is_due) = (batch[batch.len() - 1].key(), merge.output.writer.is_due());
                let below =
                    if is_due { batch.partition_point(|each| each.key() < least) } else { 0 };
                if below > 0 {
                    merge.extend(&batch[..below])?;
                    merge.release()?;
                    let (listed, fit_f32) = (listed + below as u64, merge.fit_f32);
                    merge.output.writer.save(&Written { least, listed, fit_f32 }, io)?;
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

impl Merge<'_> {
    fn extend<R: Listing>(&mut self, sorted: &[R]) -> Result<()> {
        let recipe = &self.import.recipe;
        match recipe.rule {
            Some(Duplicates::Keep) => self.output.extend(sorted, R::entry),
            // Repeats with no weights are all alike, unless they are counted or refused.
            None | Some(Duplicates::First | Duplicates::Max) if !recipe.weighted => {
                self.thin(sorted)
            }
            _ => self.combine(sorted),
        }
    }

    /// Writes the first entry of each key.
    fn thin<R: Listing>(&mut self, sorted: &[R]) -> Result<()> {
        let mut distinct = [R::zeroed(); PIECE];
        for piece in sorted.chunks(PIECE) {
            let (mut len, mut before) = (0, self.previous.unwrap_or(!piece[0].key()));
            for &listed in piece {
                distinct[len % PIECE] = listed;
                len += usize::from(mem::replace(&mut before, listed.key()) != listed.key());
            }
            self.previous = Some(before);
            self.output.extend(&distinct[..len], R::entry)?;
        }
        Ok(())
    }

    /// Merges repeats by the recipe's rule.
    fn combine<R: Listing>(&mut self, sorted: &[R]) -> Result<()> {
        let (Import { recipe, name, .. }, mut merged) =
            (self.import, [Weighted::zeroed(); PIECE + 1]);
        for piece in sorted.chunks(PIECE) {
            let mut len = self.last.as_slice().len();
            merged[..len].copy_from_slice(self.last.as_slice());
            for listed in piece.iter().map(|&listed| Weighted::new(listed.entry())) {
                match merged[..len].last_mut() {
                    Some(held) if held.0 == listed.0 => {
                        let weight = recipe.merge(held.entry(), listed.1);
                        held.1 = weight.map_err(|problem| Error::invalid(name, problem))?;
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
        self.fit_f32 &= merged.iter().fold(true, |fit, each| fit & super::fit_f32(each.1));
        self.output.extend(merged, Weighted::entry)
    }
}
