//! Finds where the ids of one list stand in another, by a hash join.
//!
//! The list that is searched goes into a dictionary. If it does not fit, both lists are cut into
//! parts by their ids' hashes, and each pair of parts is joined in the same way. The external sort
//! puts the answers back in order.

use std::{path::Path, sync::Arc};

use bytemuck::{Pod, Zeroable};
use spmill_matrix::{Bytes, MAX_AXIS};
use twox_hash::XxHash3_64;

use super::{
    IdWriter, Ids,
    dictionary::Dictionary,
    key::hash,
    spool::{BUFFER, SpoolReader, SpoolWriter},
};
use crate::{
    checkpoint::IoContext,
    entries::BATCH,
    io::{Error, File, Result, Unit},
    sort::{Record, Sorter},
    text::quote,
};

/// The most parts that a list is cut into at once.
const MOST_PARTS: u64 = 32;

/// For each id of a list, its position in another list.
#[derive(Clone, Debug)]
pub struct Positions {
    file: File,
    /// The number of ids that the other list lacks.
    pub missing: u64,
    /// The place of the first of those.
    pub first_missing: Option<u64>,
}

impl Positions {
    /// The position of an id that the other list lacks. No axis is long enough to contain it.
    pub const MISSING: u32 = u32::MAX;

    /// The number of ids that were looked for.
    pub fn count(&self) -> u64 {
        self.file.size() / 4
    }

    /// Reads the positions in order.
    pub fn iter(&self) -> impl Iterator<Item = Result<u32>> + use<> {
        let mut reader = SpoolReader::new(&self.file, 0, BUFFER);
        (0..self.count()).map(move |_| {
            let mut bytes = [0; 4];
            reader.take(&mut bytes).map(|()| u32::from_le_bytes(bytes))
        })
    }
}

impl Ids {
    /// Finds each of these ids, which may repeat, `among` others. It is an error, which calls that
    /// list `name`, if one of those repeats.
    pub fn positions_in(&self, among: &Self, name: &Path, io: IoContext<'_>) -> Result<Positions> {
        io.progress.begin("matching ids", self.count(), Unit::Rows);
        let sorter = Sorter::new(IoContext { memory: Bytes(io.memory.0 / 4), ..io })?;
        let mut join = Join { name, io, sorter };
        join.run(&Part::of(self), &Part::of(among), 0)?;

        let (mut positions, mut missing, mut first_missing) = (SpoolWriter::new(io)?, 0, None);
        join.sorter.drain(|answers| {
            for answer in answers.iter().filter(|answer| answer.position == Positions::MISSING) {
                missing += 1;
                first_missing.get_or_insert(answer.place.into());
            }
            answers.iter().try_for_each(|answer| positions.put(&answer.position.to_le_bytes()))
        })?;
        Ok(Positions { file: positions.finish()?, missing, first_missing })
    }

    /// Returns these ids, followed by those of `other` that are not among them. Messages call this
    /// list `name`.
    pub fn extended(&self, other: &Self, name: &Path, io: IoContext<'_>) -> Result<Self> {
        if other.count() <= self.count() && self.first_difference(other, io)?.is_none() {
            return Ok(self.clone());
        }
        let positions = other.positions_in(self, name, io)?;
        if positions.missing == 0 {
            return Ok(self.clone());
        } else if self.count() + positions.missing > MAX_AXIS {
            let problem = format!("with the other ids, it would pass the limit of {MAX_AXIS}");
            return Err(Error::invalid(name, problem));
        }
        let mut all = IdWriter::new(io)?;
        self.each("joining ids", io, |_, id| all.push(id))?;
        other.copy_where(&positions, |position| position == Positions::MISSING, &mut all)?;
        all.finish(&self.name, self.integers && other.integers)
    }

    /// Returns those of these ids that have one of the `positions` that were found for them.
    pub fn found(&self, positions: &Positions, io: IoContext<'_>) -> Result<Self> {
        let mut found = IdWriter::new(io)?;
        self.copy_where(positions, |position| position != Positions::MISSING, &mut found)?;
        found.finish(&self.name, self.integers)
    }

    fn copy_where(
        &self,
        positions: &Positions,
        is_wanted: impl Fn(u32) -> bool,
        to: &mut IdWriter,
    ) -> Result<()> {
        let mut reader = self.reader();
        positions.iter().try_for_each(|position| {
            let id = reader.read()?;
            if is_wanted(position?) { to.push(id) } else { Ok(()) }
        })
    }
}

/// The error for an id that is in two `rows` of the list called `name`.
pub(crate) fn repeated(name: &Path, id: &[u8], [first, second]: [u64; 2]) -> Error {
    let problem = format!("rows {first} and {second} (from 0) both have the id {}", quote(id));
    Error::invalid(name, problem + "; give each node one row")
}

/// The place of a wanted id in its own list, and its position in the other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Answer {
    place: u32,
    position: u32,
}

impl Record for Answer {
    fn key(&self) -> u64 {
        self.place.into()
    }
}

/// Some of a list's ids, in its order.
struct Part {
    file: Arc<File>,
    count: u64,
    /// Whether each id is followed by its place in the list. A whole list needs none.
    has_places: bool,
}

impl Part {
    fn of(ids: &Ids) -> Self {
        Self { file: ids.text.clone(), count: ids.count(), has_places: false }
    }

    /// Visits each id with its place, for as long as `visit` returns true. Returns whether it
    /// reached the end.
    fn each(
        &self,
        io: IoContext<'_>,
        mut visit: impl FnMut(&[u8], u32) -> Result<bool>,
    ) -> Result<bool> {
        let (mut reader, mut id) = (SpoolReader::new(&self.file, 0, BUFFER), Vec::new());
        for index in 0..self.count {
            let mut place = index as u32;
            reader.take_with_length(&mut id)?;
            if self.has_places {
                reader.take(bytemuck::bytes_of_mut(&mut place))?;
            }
            if !visit(&id, place)? {
                return Ok(false);
            }
            if index.is_multiple_of(BATCH as u64) {
                io.progress.advance(0)?;
            }
        }
        Ok(true)
    }

    /// Cuts it into `parts` by a hash that is new at each `depth`.
    fn cut(&self, parts: u64, depth: u64, io: IoContext<'_>) -> Result<Vec<Self>> {
        let spools = (0..parts).map(|_| Ok((SpoolWriter::new(io)?, 0)));
        let mut spools = spools.collect::<Result<Vec<_>>>()?;
        self.each(io, |id, place| {
            let part = XxHash3_64::oneshot_with_seed(depth + 1, id) % parts;
            let (spool, count) = &mut spools[part as usize];
            *count += 1;
            spool.put_with_length(id)?;
            spool.put(bytemuck::bytes_of(&place)).map(|()| true)
        })?;
        let part = |(spool, count): (SpoolWriter, u64)| {
            Ok(Self { file: spool.finish()?.into(), count, has_places: true })
        };
        spools.into_iter().map(part).collect()
    }
}

struct Join<'a> {
    name: &'a Path,
    io: IoContext<'a>,
    sorter: Sorter<'a, Answer>,
}

impl Join<'_> {
    fn run(&mut self, wanted: &Part, among: &Part, depth: u64) -> Result<()> {
        let Some(held) = self.join_in_memory(wanted, among)? else { return Ok(()) };
        // Each part has a writer's buffer, and is aimed at half of what the dictionary held.
        let affordable = (self.io.memory.0 / 2 / (4 * BUFFER as u64)).clamp(2, MOST_PARTS);
        let parts = (2 * among.count).div_ceil(held).clamp(2, affordable);
        let cut = |part: &Part| part.cut(parts, depth, self.io);
        let pairs = cut(wanted)?.into_iter().zip(cut(among)?);
        pairs.into_iter().try_for_each(|(wanted, among)| self.run(&wanted, &among, depth + 1))
    }

    /// Joins two parts, unless the dictionary is too small. It then returns how many ids that held.
    fn join_in_memory(&mut self, wanted: &Part, among: &Part) -> Result<Option<u64>> {
        let Self { name, io, sorter } = self;
        let mut dictionary = Dictionary::new(io.memory.0 / 2)?;
        let mut places: Vec<u32> = Vec::new();
        let fits = among.each(*io, |id, place| {
            match places.get(dictionary.index_of(id, hash(id))? as usize) {
                Some(&first) => return Err(repeated(name, id, [first.into(), place.into()])),
                None => places.push(place),
            }
            Ok(!dictionary.is_full())
        })?;
        if !fits {
            return Ok(Some(places.len() as u64));
        }
        wanted.each(*io, |id, place| {
            let found = dictionary.find(id, hash(id));
            let position = found.map_or(Positions::MISSING, |index| places[index as usize]);
            sorter.push(Answer { place, position }).map(|()| true)
        })?;
        io.progress.advance(wanted.count).map(|()| None)
    }
}
