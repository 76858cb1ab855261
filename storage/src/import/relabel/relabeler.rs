//! Numbers the nodes of edges: by the sorted order of their ids, by their rows in node tables, or
//! after the nodes that a store has already.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use bytemuck::{Pod, Zeroable};
use spmill_matrix::{Bytes, MAX_AXIS, Relabel, UnknownIds};

use super::{
    EdgeInput,
    collect::{CollectedIds, IdCollector},
    numbered::{NumberedEdges, UNKNOWN},
    numbering::Numbering,
};
use crate::{
    checkpoint::IoContext,
    entries::{BATCH, Position, SourceMeta, Weights},
    formats::Keys,
    ids::{
        AxesIds, IdWriter, Ids, Nodes,
        dictionary::Dictionary,
        join::repeated,
        key::{self, KeyBatch, KeyEncoding, KeyParser},
        spool::SpoolWriter,
    },
    import::prepared::Prepared,
    io::{Error, Result, Unit},
    sort::{Record, Sorter},
    table::Cell,
    text::Batch,
};

/// An id space, by the way in which its nodes get their numbers.
#[derive(Clone)]
enum IdSpace {
    Sorted,
    /// These ids keep their numbers, and any others follow them in sorted order.
    Extended(Ids),
    Table(Arc<Nodes>),
    Numbers,
}

/// Edges whose ids have still to be replaced by node numbers.
#[derive(Clone)]
pub(crate) struct Relabeler {
    name: PathBuf,
    inputs: Vec<EdgeInput>,
    /// One space for both ends, or the sources' space and then the targets'.
    spaces: Vec<IdSpace>,
    drops: bool,
}

/// A slot, and the number of the node whose key has that slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SlotNumber {
    slot: u64,
    number: u64,
}

impl Record for SlotNumber {
    fn key(&self) -> u64 {
        self.slot
    }
}

impl IdSpace {
    /// Whether numbering makes a list of its ids.
    fn has_map(&self) -> bool {
        matches!(self, Self::Sorted | Self::Extended(_))
    }
}

impl Relabeler {
    pub fn new(edges: EdgeInput, name: PathBuf, keys: &Keys) -> Self {
        let space = |table: &Option<Arc<Nodes>>| match table {
            Some(table) => IdSpace::Table(table.clone()),
            None if keys.reading.relabel.is_on() => IdSpace::Sorted,
            None => IdSpace::Numbers,
        };
        let shared = match &keys.nodes {
            [Some(sources), Some(targets)] => Arc::ptr_eq(sources, targets),
            [None, None] if edges.is_bipartite() || keys.reading.relabel == Relabel::Separate => {
                false
            }
            [None, None] => keys.reading.shape.is_none_or(|[rows, columns]| rows == columns),
            _ => false,
        };
        let spaces = keys.nodes.iter().take(if shared { 1 } else { 2 }).map(space).collect();
        let drops = keys.reading.unknown == Some(UnknownIds::Drop);
        Self { name, inputs: vec![edges], spaces, drops }
    }

    /// Adds the edges of another, which has the same keys. Messages call them all `name`.
    pub fn append(&mut self, other: Self, name: &Path) {
        self.inputs.extend(other.inputs);
        self.name = name.into();
    }

    /// Returns one that keeps the numbers of the `known` rows and columns, which are one list if they
    /// are `shared`. An axis without ids has node numbers.
    pub fn extending(&self, [rows, columns]: &AxesIds, shared: bool) -> Self {
        let space = |ids: &Option<Ids>| ids.clone().map_or(IdSpace::Numbers, IdSpace::Extended);
        let spaces = [columns, rows].into_iter().take(if shared { 1 } else { 2 }).map(space);
        Self { spaces: spaces.collect(), ..self.clone() }
    }

    /// The number of lists of ids that relabelling makes.
    pub fn maps(&self) -> usize {
        self.spaces.iter().filter(|space| space.has_map()).count()
    }

    /// Whether the rows, and whether the columns, get ids.
    pub fn axes_with_ids(&self) -> [bool; 2] {
        [self.spaces.len() - 1, 0].map(|at| !matches!(self.spaces[at], IdSpace::Numbers))
    }

    pub(in crate::import) fn number(&self, io: IoContext<'_>) -> Result<Prepared> {
        let assigned = match Numbering::recall(self.maps(), io)? {
            Some(assigned) => assigned,
            None => self.number_anew(io)?,
        };
        IdCollector::release(io.checkpoint);
        let (mut maps, mut ends) = (assigned.maps.iter(), Vec::new());
        for (space, size) in self.spaces.iter().zip(assigned.sizes) {
            let ids = match space {
                IdSpace::Table(table) => Some(table.ids(io)?),
                IdSpace::Sorted | IdSpace::Extended(_) => maps.next(),
                IdSpace::Numbers => None,
            };
            ends.push((ids.map_or(size, Ids::count), ids.cloned()));
        }
        let [(rows, row_ids), (columns, column_ids)] =
            [ends.len() - 1, 0].map(|at| ends[at].clone());
        let meta = SourceMeta {
            shape: [rows, columns],
            shape_known: !matches!(self.spaces[..], [IdSpace::Sorted]),
            nnz: assigned.indices.size() / 8,
            ..self.meta()
        };
        let (name, maps) = (self.name.clone(), assigned.maps.clone());
        let edges = NumberedEdges { name, meta, ends: assigned, drops: self.drops };
        Ok(Prepared { ids: [row_ids, column_ids], maps, ..Prepared::of(Arc::new(edges)) })
    }

    /// Returns the ids that a space has before any edge is read, and what messages call them.
    fn known<'s>(
        &'s self,
        space: &'s IdSpace,
        io: IoContext<'_>,
    ) -> Result<Option<(&'s Ids, &'s Path)>> {
        Ok(match space {
            IdSpace::Table(table) => Some((table.ids(io)?, table.name())),
            IdSpace::Extended(ids) => Some((ids, &self.name)),
            IdSpace::Sorted | IdSpace::Numbers => None,
        })
    }

    fn number_anew(&self, io: IoContext<'_>) -> Result<Numbering> {
        let encoding = |space: &IdSpace| match space {
            IdSpace::Sorted => Ok(KeyEncoding::MaybeIntegers),
            IdSpace::Extended(ids) if ids.integers => Ok(KeyEncoding::MaybeIntegers),
            IdSpace::Table(table) if table.ids(io)?.integers => Ok(KeyEncoding::Integers),
            IdSpace::Table(_) | IdSpace::Extended(_) => Ok(KeyEncoding::Words),
            IdSpace::Numbers => Ok(KeyEncoding::Numbers),
        };
        let assumed = self.spaces.iter().map(encoding).collect::<Result<Vec<_>>>()?;
        let mut encodings = io.checkpoint.state().unwrap_or(assumed);
        self.inputs.iter().for_each(|edges| edges.tell(io));
        loop {
            match self.collect(&encodings, io)? {
                Ok(gathered) => {
                    let assigned = self.assign(gathered, &encodings, io)?;
                    return assigned.remember(io).map(|()| assigned);
                }
                Err(space) => encodings[usize::from(space)] = KeyEncoding::Words,
            }
            io.checkpoint.clear();
            io.checkpoint.set_state(&encodings);
        }
    }

    fn meta(&self) -> SourceMeta {
        SourceMeta::of_all(self.inputs.iter().map(|edges| edges.source().meta()))
    }

    fn memory_needed(&self) -> Bytes {
        self.inputs.iter().map(|edges| edges.source().memory_needed()).max().unwrap_or(Bytes(0))
    }

    /// Calls `visit` with each batch of the edges' keys and the position at which it starts, until
    /// `visit` returns false.
    fn each_batch(
        &self,
        encodings: &[KeyEncoding],
        sought: Option<(&[u8], &str)>,
        from: Position,
        io: IoContext<'_>,
        mut visit: impl FnMut(&KeyBatch, Position) -> Result<bool>,
    ) -> Result<()> {
        let columns = [0, encodings.len() - 1].map(|space| (space as u8, encodings[space]));
        let weighted = self.meta().weights != Weights::None;
        let parser = KeyParser { columns: &columns, sought, weighted };
        let (first, mut from) = from.split_input();
        for (index, edges) in self.inputs.iter().enumerate().skip(first) {
            let visit = |keys: &KeyBatch, place: Position| visit(keys, place.in_input(index));
            if !edges.each_batch(parser, std::mem::take(&mut from), io, visit)? {
                break;
            }
        }
        Ok(())
    }

    /// Runs the first pass over the node tables' ids and then the edges. The inner error names a
    /// space that was assumed to hold integers, and does not.
    fn collect(
        &self,
        encodings: &[KeyEncoding],
        io: IoContext<'_>,
    ) -> Result<std::result::Result<CollectedIds, u8>> {
        let Bytes(memory) = io.memory;
        let reading = (memory / 8).min(io.threads as u64 * (8 << 20));
        let reading = self.memory_needed().0.clamp(reading, memory / 2);
        let dictionary = Dictionary::new(memory - reading - (1 << 20))?;
        let (mut collector, rest) = IdCollector::resume(dictionary, io)?;
        if collector.is_new() {
            for (space, (kind, &encoding)) in (0..).zip(self.spaces.iter().zip(encodings)) {
                collector.begin_space();
                if let Some(known) = self.known(kind, io)? {
                    collect_known(known, space, encoding, &mut collector, io)?;
                }
            }
            collector.begin_space();
        }
        if let Some(from) = rest {
            let io = IoContext { memory: Bytes(reading), ..io };
            let mut non_integer_space = None;
            self.each_batch(encodings, None, from, io, |keys, place| {
                non_integer_space = keys.non_integer_space;
                collector.add(keys, place).map(|()| non_integer_space.is_none())
            })?;
            if let Some(space) = non_integer_space {
                return Ok(Err(space));
            }
            collector.seal()?;
        }
        collector.finish().map(Ok)
    }

    fn assign(
        &self,
        gathered: CollectedIds,
        encodings: &[KeyEncoding],
        io: IoContext<'_>,
    ) -> Result<Numbering> {
        let CollectedIds { runs, starts, indices, weights, chunks } = gathered;
        let edges_start = starts[self.spaces.len()];
        let share = io.memory.0 / 4;
        let mut sorter = Sorter::new(IoContext { memory: Bytes(2 * share), ..io })?;
        let maps = self.spaces.iter().map(|_| IdWriter::new(io));
        let mut maps = maps.collect::<Result<Vec<_>>>()?;
        // The number of ids in each space's map, or else one more than its last number.
        let mut sizes = [0; 2];
        for (index, space) in self.spaces.iter().enumerate() {
            if let IdSpace::Extended(known) = space {
                known.each("keeping the earlier ids", io, |_, id| maps[index].push(id))?;
                sizes[index] = known.count();
            }
        }
        // The merge gives equal keys together. `number` is the node of the `last` key, and progress
        // is reported in batches.
        let (mut last, mut number, mut unreported) = (Vec::new(), 0, 0);
        io.progress.begin("numbering ids", runs.slots, Unit::Entries);
        runs.merge(IoContext { memory: Bytes(share), ..io }, |key, slot| {
            let (space, is_new) = (usize::from(key[0]), key != last);
            let id = || key::text(key, encodings[space]);
            let row = slot - starts[space];
            number = match &self.spaces[space] {
                kind if slot < edges_start && !is_new => {
                    let (_, name) = self.known(kind, io)?.expect("its ids came before the edges");
                    return Err(repeated(name, &id(), [number, row]));
                }
                _ if !is_new => number,
                _ if slot < edges_start => row,
                _ if key == key::NO_NODE => UNKNOWN.into(),
                IdSpace::Table(_) if self.drops => UNKNOWN.into(),
                IdSpace::Table(table) => {
                    return Err(self.unknown(
                        key,
                        table,
                        encodings,
                        IoContext { memory: Bytes(share), ..io },
                    ));
                }
                IdSpace::Numbers => {
                    sizes[space] = key::integer(key).expect("it was checked") as u64 + 1;
                    sizes[space] - 1
                }
                IdSpace::Sorted | IdSpace::Extended(_) if sizes[space] == MAX_AXIS => {
                    let problem = format!("it has more ids than the limit of {MAX_AXIS}");
                    return Err(Error::invalid(&self.name, problem));
                }
                IdSpace::Sorted | IdSpace::Extended(_) => {
                    maps[space].push(&id())?;
                    sizes[space] += 1;
                    sizes[space] - 1
                }
            };
            if is_new {
                key.clone_into(&mut last);
            }
            unreported += 1;
            if unreported == BATCH as u64 {
                io.progress.advance(std::mem::take(&mut unreported))?;
            }
            if slot < edges_start { Ok(()) } else { sorter.push(SlotNumber { slot, number }) }
        })?;
        let numbers = io.checkpoint.child("numbers").file(io)?;
        let mut numbers = numbers.clear().map(|()| SpoolWriter::after(numbers, 0))?;
        sorter.drain(|sorted| {
            sorted.iter().try_for_each(|one| numbers.put(&(one.number as u32).to_le_bytes()))
        })?;

        let maps = self.spaces.iter().zip(maps).zip(encodings);
        let maps =
            maps.filter(|((space, _), _)| space.has_map()).map(|((space, map), &encoding)| {
                let name = if let IdSpace::Extended(known) = space { &known.name } else { "id" };
                map.finish(name, encoding != KeyEncoding::Words)
            });
        let maps = maps.collect::<Result<_>>()?;
        let numbers = numbers.finish()?;
        Ok(Numbering { indices, weights, numbers, chunks, sizes, maps })
    }

    /// Reads the edges again to find where an unknown id is, and returns the error for it.
    #[cold]
    fn unknown(
        &self,
        key: &[u8],
        table: &Nodes,
        encodings: &[KeyEncoding],
        io: IoContext<'_>,
    ) -> Error {
        let problem = format!(
            "is not among the ids of {}; add it there, or leave such edges out with `unknown = \"drop\"`",
            table.name().display()
        );
        let io = IoContext {
            memory: io.memory.max(self.memory_needed().min(Bytes(2 * io.memory.0))),
            ..io
        };
        let found = self
            .each_batch(encodings, Some((key, &problem)), Position::default(), io, |_, _| Ok(true))
            .err();
        found.unwrap_or_else(|| Error::invalid(&self.name, "it changed while it was read"))
    }
}

/// Gives the ids of a node table or of a store their slots, which are in the order of its rows.
fn collect_known(
    (ids, name): (&Ids, &Path),
    space: u8,
    encoding: KeyEncoding,
    collector: &mut IdCollector<'_>,
    io: IoContext<'_>,
) -> Result<()> {
    let mut keys = KeyBatch::default();
    // Text is taken for an integer only where all of its list are known to be integers.
    let encoding =
        if encoding == KeyEncoding::MaybeIntegers { KeyEncoding::Integers } else { encoding };
    io.progress.begin("sorting ids", ids.count(), Unit::Rows);
    let mut reader = ids.reader();
    for row in 0..ids.count() {
        keys.clear();
        let known = keys.push(Cell::String(reader.read()?), space, encoding).map(drop);
        known.map_err(|problem| Error::invalid(name, format!("an id {problem}")))?;
        let (key, hash) = keys.iter().next().expect("one");
        let dictionary = &mut collector.dictionary;
        let next = dictionary.len();
        let place = dictionary.index_of(key, hash)?;
        if place != next {
            let first = row - u64::from(next - place);
            return Err(repeated(name, &key::text(key, encoding), [first, row]));
        }
        if dictionary.is_full() || row + 1 == ids.count() {
            io.progress.advance(dictionary.len().into())?;
            collector.end_run()?;
        }
    }
    Ok(())
}
