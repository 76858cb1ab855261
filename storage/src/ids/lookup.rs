//! Reads a list's ids in any order.

use std::fmt;

use spmill_matrix::Bytes;

use super::Ids;
use crate::io::{Buffer, Result};

/// Gives the id at any position of a list: from memory if the list fits there, and else from scratch.
pub struct IdLookup {
    ids: Ids,
    /// The list's two files.
    held: Option<[Buffer; 2]>,
    /// The last id that was read from scratch, and its position.
    last: (Option<u64>, Vec<u8>),
}

impl IdLookup {
    /// Takes no more than `memory`.
    pub fn new(ids: &Ids, memory: Bytes) -> Result<Self> {
        let read = |file: &crate::io::File| {
            let mut bytes = Buffer::new(file.size() as usize)?;
            file.read_at(0, &mut bytes).map(|()| bytes)
        };
        let fits = ids.text.size() + ids.starts.size() <= memory.0;
        let held = if fits { Some([read(&ids.text)?, read(&ids.starts)?]) } else { None };
        Ok(Self { ids: ids.clone(), held, last: (None, Vec::new()) })
    }

    /// The list.
    pub fn ids(&self) -> &Ids {
        &self.ids
    }

    /// The id at `position`, which must have one.
    pub fn get(&mut self, position: u64) -> Result<&[u8]> {
        let Some([text, starts]) = &self.held else {
            if self.last.0 != Some(position) {
                self.last = (Some(position), self.ids.get(position)?);
            }
            return Ok(&self.last.1);
        };
        let start = bytemuck::cast_slice::<_, u64>(starts)[position as usize] as usize;
        let len = u16::from_le_bytes([text[start], text[start + 1]]);
        Ok(&text[start + 2..][..len.into()])
    }
}

impl fmt::Debug for IdLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IdLookup").field(&self.ids).finish()
    }
}
