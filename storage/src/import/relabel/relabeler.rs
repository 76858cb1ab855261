//! Numbers the nodes of edges, by the sorted order of their ids or by their rows in node tables.

use std::{path::PathBuf, sync::Arc};

use bytemuck::{Pod, Zeroable};
use spmill_matrix::{Bytes, MAX_AXIS, UnknownIds};

use super::{
    collect::{CollectedIds, IdCollector},
    dictionary::Dictionary,
    numbered::{NumberedEdges, UNKNOWN},
    numbering::Numbering,
};
use crate::{
    checkpoint::IoContext,
    entries::{BATCH, EntrySource, Position},
    formats::{EdgeArray, Keys, edge_list::Edges},
    ids::{
        IdWriter, Ids, Nodes,
        key::{self, KeyBatch, KeyEncoding, KeyParser},
        spool::SpoolWriter,
    },
    io::{Error, Result, Unit},
    sort::{Record, Sorter},
    table::{Cell, RowParser},
    text::{Batch, quote},
};

/// The input that holds the edges.
pub(crate) enum EdgeInput {
    Table(Arc<Edges>),
    Array(Arc<EdgeArray>),
}

/// An id space, by the way in which its nodes get their numbers.
enum IdSpace {
    Sorted,
    Table(Arc<Nodes>),
    Numbers,
}

/// Edges whose ids have still to be replaced by node numbers.
pub(crate) struct Relabeler {
    name: PathBuf,
    ends: EdgeInput,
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

impl Relabeler {
    pub fn new(ends: EdgeInput, name: PathBuf, keys: &Keys) -> Self {
        let space = |table: &Option<Arc<Nodes>>| match table {
            Some(table) => IdSpace::Table(table.clone()),
            None if keys.reading.relabel => IdSpace::Sorted,
            None => IdSpace::Numbers,
        };
        let is_bipartite = matches!(&ends, EdgeInput::Table(edges) if edges.is_bipartite());
        let shared = match &keys.nodes {
            [Some(sources), Some(targets)] => Arc::ptr_eq(sources, targets),
            [None, None] if is_bipartite => false,
            [None, None] => keys.reading.shape.is_none_or(|[rows, columns]| rows == columns),
            _ => false,
        };
        let spaces = keys.nodes.iter().take(if shared { 1 } else { 2 }).map(space).collect();
        Self { name, ends, spaces, drops: keys.reading.unknown == Some(UnknownIds::Drop) }
    }

    /// The number of lists of ids that relabelling makes.
    pub fn maps(&self) -> usize {
        self.spaces.iter().filter(|space| matches!(space, IdSpace::Sorted)).count()
    }

    pub fn number(&self, io: IoContext<'_>) -> Result<NumberedEdges> {
        let assigned = match Numbering::recall(self.maps(), io)? {
            Some(assigned) => assigned,
            None => self.number_anew(io)?,
        };
        IdCollector::release(io.checkpoint);
        let (mut maps, mut ends) = (assigned.maps.iter(), Vec::new());
        for (space, size) in self.spaces.iter().zip(assigned.sizes) {
            let ids = match space {
                IdSpace::Table(table) => Some(table.ids(io)?),
                IdSpace::Sorted => maps.next(),
                IdSpace::Numbers => None,
            };
            ends.push((ids.map_or(size, Ids::count), ids.cloned()));
        }
        let [(rows, row_ids), (columns, column_ids)] =
            [ends.len() - 1, 0].map(|at| ends[at].clone());
        let mut meta = self.source().meta();
        meta.shape = [rows, columns];
        meta.shape_known = !matches!(self.spaces[..], [IdSpace::Sorted]);
        meta.nnz = assigned.indices.size() / 8;
        Ok(NumberedEdges {
            name: self.name.clone(),
            meta,
            ends: assigned,
            ids: [row_ids, column_ids],
        })
    }

    fn number_anew(&self, io: IoContext<'_>) -> Result<Numbering> {
        let encoding = |space: &IdSpace| match space {
            IdSpace::Sorted => Ok(KeyEncoding::MaybeIntegers),
            IdSpace::Table(table) if table.ids(io)?.integers => Ok(KeyEncoding::Integers),
            IdSpace::Table(_) => Ok(KeyEncoding::Words),
            IdSpace::Numbers => Ok(KeyEncoding::Numbers),
        };
        let assumed = self.spaces.iter().map(encoding).collect::<Result<Vec<_>>>()?;
        let mut encodings = io.checkpoint.state().unwrap_or(assumed);
        if let EdgeInput::Table(edges) = &self.ends {
            edges.tell(io);
        }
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

    fn source(&self) -> &dyn EntrySource {
        match &self.ends {
            EdgeInput::Table(edges) => &**edges,
            EdgeInput::Array(pairs) => &**pairs,
        }
    }

    /// Calls `visit` with each batch of the edges' keys and the position at which it starts, until
    /// `visit` returns false.
    fn each_batch(
        &self,
        encodings: &[KeyEncoding],
        sought: Option<(&[u8], &str)>,
        mut from: Position,
        io: IoContext<'_>,
        mut visit: impl FnMut(&KeyBatch, Position) -> Result<bool>,
    ) -> Result<()> {
        let columns = [0, encodings.len() - 1].map(|space| (space as u8, encodings[space]));
        let parser = KeyParser { columns: &columns, sought };
        let pairs = match &self.ends {
            EdgeInput::Array(pairs) => pairs,
            EdgeInput::Table(edges) => {
                let mut scan = edges.scan(true, parser, from, io)?;
                while scan.next()?.map_or(Ok(false), |keys| visit(keys, from))? {
                    from = scan.position();
                }
                return Ok(());
            }
        };
        let mut ids = pairs.ids(from.at, io.progress)?;
        let mut keys = KeyBatch::default();
        let mut edge = from.at..;
        let cell = |&id: &u64| {
            if pairs.value(id) < 0 { Cell::Signed(id as i64) } else { Cell::Unsigned(id) }
        };
        while let Some([sources, targets]) = ids.next()? {
            keys.clear();
            for ((source, target), edge) in sources.iter().zip(targets).zip(&mut edge) {
                let at_edge =
                    |problem| Error::invalid(&self.name, format!("edge {edge}: {problem}"));
                parser.row(&[cell(source), cell(target)], &mut keys).map_err(at_edge)?;
            }
            visit(&keys, from)?;
            from.at = edge.start;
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
        let reading = self.source().memory_needed().0.clamp(reading, memory / 2);
        let dictionary = Dictionary::new(memory - reading - (1 << 20))?;
        let (mut collector, rest) = IdCollector::resume(dictionary, io)?;
        if collector.is_new() {
            for (space, (kind, &encoding)) in (0..).zip(self.spaces.iter().zip(encodings)) {
                collector.begin_space();
                if let IdSpace::Table(table) = kind {
                    collect_table(table, space, encoding, &mut collector, io)?;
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
        let mut sizes = [0; 2];
        // The merge gives equal keys together. `number` is the node of the `last` key, and progress
        // is reported in batches.
        let (mut last, mut number, mut unreported) = (Vec::new(), 0, 0);
        io.progress.begin("numbering ids", runs.slots, Unit::Entries);
        runs.merge(IoContext { memory: Bytes(share), ..io }, |key, slot| {
            let (space, is_new) = (usize::from(key[0]), key != last);
            let id = || key::text(key, encodings[space]);
            let row = slot - starts[space];
            number = match &self.spaces[space] {
                IdSpace::Table(table) if slot < edges_start && !is_new => {
                    return Err(repeated(table, &id(), [number, row]));
                }
                _ if !is_new => number,
                IdSpace::Table(_) if slot < edges_start => row,
                IdSpace::Table(_) if self.drops => UNKNOWN.into(),
                IdSpace::Table(table) => {
                    return Err(self.unknown(
                        key,
                        table,
                        encodings,
                        IoContext { memory: Bytes(share), ..io },
                    ));
                }
                IdSpace::Numbers => key::integer(key).expect("it was checked") as u64,
                IdSpace::Sorted if sizes[space] == MAX_AXIS => {
                    let problem = format!("it has more ids than the limit of {MAX_AXIS}");
                    return Err(Error::invalid(&self.name, problem));
                }
                IdSpace::Sorted => maps[space].push(&id()).map(|()| sizes[space])?,
            };
            if is_new {
                key.clone_into(&mut last);
                sizes[space] = number + 1;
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
        let maps = maps.filter(|((space, _), _)| matches!(space, IdSpace::Sorted));
        let maps =
            maps.map(|((_, map), &encoding)| map.finish("id", encoding != KeyEncoding::Words));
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
            memory: io.memory.max(self.source().memory_needed().min(Bytes(2 * io.memory.0))),
            ..io
        };
        let found = self
            .each_batch(encodings, Some((key, &problem)), Position::default(), io, |_, _| Ok(true))
            .err();
        found.unwrap_or_else(|| Error::invalid(&self.name, "it changed while it was read"))
    }
}

/// Gives the ids of a node table their slots, which are in the order of its rows.
fn collect_table(
    table: &Nodes,
    space: u8,
    encoding: KeyEncoding,
    collector: &mut IdCollector<'_>,
    io: IoContext<'_>,
) -> Result<()> {
    let (ids, mut keys) = (table.ids(io)?, KeyBatch::default());
    io.progress.begin("sorting ids", ids.count(), Unit::Rows);
    let mut reader = ids.reader();
    for row in 0..ids.count() {
        keys.clear();
        let known = keys.push(Cell::String(reader.read()?), space, encoding).map(drop);
        known.map_err(|problem| Error::invalid(table.name(), format!("an id {problem}")))?;
        let (key, hash) = keys.iter().next().expect("one");
        let dictionary = &mut collector.dictionary;
        let next = dictionary.len();
        let place = dictionary.index_of(key, hash)?;
        if place != next {
            let first = row - u64::from(next - place);
            return Err(repeated(table, &key::text(key, encoding), [first, row]));
        }
        if dictionary.is_full() || row + 1 == ids.count() {
            io.progress.advance(dictionary.len().into())?;
            collector.end_run()?;
        }
    }
    Ok(())
}

fn repeated(table: &Nodes, id: &[u8], [first, second]: [u64; 2]) -> Error {
    let problem = format!("rows {first} and {second} (from 0) both have the id {}", quote(id));
    Error::invalid(table.name(), problem + "; give each node one row")
}
