//! A hash table that gives distinct keys consecutive indices in their order of arrival, within a
//! fixed amount of memory.

use super::key::MAX_ID;
use crate::io::{Buffer, Result, WorkerPool};

/// The fewest slots that a table starts with.
const FIRST_SLOTS: usize = 16 << 10;

/// The bytes before each key in the arena, which hold its index (u32) and its length (u16).
const HEAD: usize = 6;

pub(crate) struct Dictionary {
    /// An open-addressed table that is at most half full. A slot has a hash in its upper half and
    /// the key's offset in its lower half, or is 0 if it is empty.
    slots: Buffer,
    most_slots: usize,
    arena: Buffer,
    /// The bytes of the arena that hold keys. The first `reported` of them have been returned by
    /// `new_keys`.
    used: usize,
    reported: usize,
    count: u32,
}

impl Dictionary {
    /// Gives half of `memory` to the keys, and the rest to the table and its next size.
    pub fn new(memory: u64) -> Result<Self> {
        let memory = memory.clamp(1 << 20, 4 << 30) as usize;
        let (slots, arena) = (Buffer::new(0)?, Buffer::new(memory / 2)?);
        Ok(Self { slots, most_slots: memory * 4 / 9 / 8, arena, used: 0, reported: 0, count: 0 })
    }

    pub fn len(&self) -> u32 {
        self.count
    }

    /// Whether two more keys might not fit.
    #[inline]
    pub fn is_full(&self) -> bool {
        2 * (self.count as usize + 2) > self.most_slots
            || self.used + 2 * (HEAD + 2 + MAX_ID) > self.arena.len()
    }

    /// Returns the index of `key`, and inserts it with the next index if it is new.
    #[inline]
    pub fn index_of(&mut self, key: &[u8], hash: u32) -> Result<u32> {
        if 16 * (self.count as usize + 1) > self.slots.len() {
            self.grow()?;
        }
        let at = match self.probe(key, hash) {
            Ok(index) => return Ok(index),
            Err(free) => free,
        };
        let slots: &mut [u64] = bytemuck::cast_slice_mut(&mut self.slots);
        let record = &mut self.arena[self.used..][..HEAD + key.len()];
        record[..4].copy_from_slice(&self.count.to_le_bytes());
        record[4..HEAD].copy_from_slice(&(key.len() as u16).to_le_bytes());
        record[HEAD..].copy_from_slice(key);
        slots[at] = u64::from(hash) << 32 | (self.used + HEAD) as u64;
        (self.used, self.count) = (self.used + record.len(), self.count + 1);
        Ok(self.count - 1)
    }

    /// Returns the index of `key`, if it has one.
    #[inline]
    pub fn find(&self, key: &[u8], hash: u32) -> Option<u32> {
        (self.count > 0).then(|| self.probe(key, hash).ok())?
    }

    /// Returns the index of `key`, or else the free slot in which it belongs.
    #[inline]
    fn probe(&self, key: &[u8], hash: u32) -> std::result::Result<u32, usize> {
        let slots: &[u64] = bytemuck::cast_slice(&self.slots);
        let mut at = home(hash, slots.len());
        while slots[at] != 0 {
            if (slots[at] >> 32) as u32 == hash
                && let (index, found) = entry(&self.arena, slots[at] as u32)
                && found == key
            {
                return Ok(index);
            }
            at = if at + 1 == slots.len() { 0 } else { at + 1 };
        }
        Err(at)
    }

    /// The keys that have been inserted since the last call, in the order of their indices.
    pub fn new_keys(&mut self) -> impl Iterator<Item = &[u8]> {
        let Self { arena, used, reported, .. } = self;
        std::iter::from_fn(|| {
            let key = (*reported < *used).then(|| entry(arena, (*reported + HEAD) as u32).1)?;
            *reported += HEAD + key.len();
            Some(key)
        })
    }

    /// Grows the table eightfold.
    #[cold]
    fn grow(&mut self) -> Result<()> {
        let sizes = std::iter::successors(Some(self.most_slots), |size| {
            Some(size / 8).filter(|&size| size >= FIRST_SLOTS)
        });
        let size = sizes.take_while(|&size| 8 * size > self.slots.len()).last();
        let old =
            std::mem::replace(&mut self.slots, Buffer::new(8 * size.expect("it is not full"))?);
        let slots: &mut [u64] = bytemuck::cast_slice_mut(&mut self.slots);
        for &slot in bytemuck::cast_slice::<_, u64>(&old).iter().filter(|&&slot| slot != 0) {
            let home = home((slot >> 32) as u32, slots.len());
            let free = (home..slots.len()).chain(0..home).find(|&at| slots[at] == 0);
            slots[free.expect("it is half empty")] = slot;
        }
        Ok(())
    }

    /// Calls `visit` with each key and its index, in sorted order, and empties the dictionary.
    pub fn drain(
        &mut self,
        pool: &WorkerPool,
        mut visit: impl FnMut(&[u8], u32) -> Result<()>,
    ) -> Result<()> {
        // The table is no longer needed, and has room for two words a key, so the sort reuses it.
        let (arena, count) = (&self.arena[..], self.count as usize);
        let order: &mut [[u64; 2]] = bytemuck::cast_slice_mut(&mut self.slots[..16 * count]);
        let mut offset = HEAD;
        for item in order.iter_mut() {
            let key = entry(arena, offset as u32).1;
            *item = [word(key, 0), offset as u64];
            offset += key.len() + HEAD;
        }
        sort(order, arena, pool);
        for &[_, offset] in &*order {
            let (index, key) = entry(arena, offset as u32);
            visit(key, index)?;
        }
        self.slots.fill(0);
        (self.used, self.reported, self.count) = (0, 0, 0);
        Ok(())
    }
}

#[inline]
fn home(hash: u32, slots: usize) -> usize {
    ((u64::from(hash) * slots as u64) >> 32) as usize
}

/// The index and the key of the arena's entry at `offset`.
#[inline]
fn entry(arena: &[u8], offset: u32) -> (u32, &[u8]) {
    let (before, key) = arena.split_at(offset as usize);
    let &[a, b, c, d, low, high] = before.last_chunk().expect("a head");
    (u32::from_le_bytes([a, b, c, d]), &key[..u16::from_le_bytes([low, high]).into()])
}

/// The sort key for one `depth`. It has the next seven bytes of `key`, and in its lowest byte how
/// many of those exist.
#[inline]
fn word(key: &[u8], depth: usize) -> u64 {
    let rest = key.get(7 * depth..).unwrap_or_default();
    let (mut bytes, len) = ([0; 8], rest.len().min(7));
    bytes[..len].copy_from_slice(&rest[..len]);
    u64::from_be_bytes(bytes) | len as u64
}

/// Sorts keys by their first seven bytes, and ties by the next seven. Comparing whole keys would
/// miss the cache at every comparison, whereas this misses once for each word that matters.
fn sort(order: &mut [[u64; 2]], arena: &[u8], pool: &WorkerPool) {
    let mut ties = vec![(order, 0)];
    while let Some((order, depth)) = ties.pop() {
        pool.sort_by_key(order, |item| item[0]);
        for tie in order.chunk_by_mut(|one, other| one[0] == other[0]).filter(|tie| tie.len() > 1) {
            let key = |item: &[u64; 2]| entry(arena, item[1] as u32).1;
            // Only large groups are queued, so the queue stays short.
            if tie.len() < 256 {
                tie.sort_unstable_by_key(key);
            } else {
                tie.iter_mut().for_each(|item| item[0] = word(key(item), depth + 1));
                ties.push((tie, depth + 1));
            }
        }
    }
}
