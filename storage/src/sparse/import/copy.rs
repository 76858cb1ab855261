//! The short way, for entries that come in order.

use std::mem;

use serde::{Deserialize, Serialize};
use spmill_matrix::Codec;

use super::{Import, Tally, output::Output};
use crate::{
    File, IoContext, Result, Store,
    entries::{Batches, Place},
    sparse::Weights,
};

/// What the entries have shown so far. It is noted, so that no later run hopes for more.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Seen {
    Narrow,
    Wide,
    Disorder,
}

impl Import<'_> {
    /// Writes the entries as they come, on the chance that they are in order, and at first in the
    /// narrowest type. If they are not, that usually shows at once.
    pub(super) fn copy(&self, to: &File, codec: Codec) -> Result<Option<Store>> {
        if self.outline.edges || self.recipe.mirror {
            return Ok(None);
        }
        let checkpoint = self.io.checkpoint.child("copy");
        let import = Import { io: IoContext { checkpoint: &checkpoint, ..self.io }, ..*self };
        let mut seen = checkpoint.state().unwrap_or(Seen::Narrow);
        while seen != Seen::Disorder {
            match import.attempt(seen == Seen::Narrow, to, codec)? {
                Ok(store) => return Ok(Some(store)),
                Err(more) => seen = more,
            }
            to.clear()?;
            checkpoint.clear();
            checkpoint.set_state(&seen);
        }
        Ok(None)
    }

    fn attempt(
        &self,
        narrow: bool,
        to: &File,
        codec: Codec,
    ) -> Result<std::result::Result<Store, Seen>> {
        let Self { outline, recipe, io, .. } = *self;
        let undecided = recipe.weighted && matches!(recipe.weights, Weights::Narrowest { .. });
        let sure = outline.sorted && !recipe.transpose && recipe.keeps_repeats();
        let (mut tally, step) =
            (Tally { fit_f32: narrow, ..Tally::EMPTY }, u64::from(!recipe.keeps_repeats()));
        let (mut output, position) = Output::resume(self, tally, to.clone(), codec)?;
        let (from, mut least): (Place, u64) = position.unwrap_or_default();
        let mut batches = self.read(from)?;
        while let Some(batch) = batches.next()? {
            tally.count(batch, undecided);
            let mut keys = batch.iter().map(|entry| entry.key());
            if !sure && !keys.all(|key| mem::replace(&mut least, key + step) <= key) {
                return Ok(Err(Seen::Disorder));
            } else if tally.fit_f32 != narrow {
                return Ok(Err(Seen::Wide));
            }
            output.extend(batch, |entry| entry)?;
            output.writer.save(&(batches.place(), least), io)?;
        }
        output.finish().map(Ok)
    }
}
