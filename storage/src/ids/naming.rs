//! Gives the ends of edges their numbers: by sorted order, or by their rows in node tables.

use std::{path::PathBuf, sync::Arc};

use bytemuck::{Pod, Zeroable};
use spmill_matrix::{Bytes, MAX_AXIS, UnknownIds};

use super::{
    IdWriter, Ids, Nodes, Tape,
    assigned::Assigned,
    dictionary::Dictionary,
    gather::{Gather, Gathered},
    key::{self, Keyer, Keys, Spelling},
    numbered::{Numbered, UNKNOWN},
};
use crate::{
    Error, IoContext, Record, Result, Sorter, Unit,
    entries::{BATCH, Place},
    input,
    sparse::{Pairs, Source, edges::Edges},
    table::{Cell, Rows},
    text::{Batch, quote},
};

/// Where the edges are.
pub(crate) enum Ends {
    Table(Arc<Edges>),
    Array(Arc<Pairs>),
}

/// A set of nodes, and what numbers them.
enum Space {
    Sorted,
    Table(Arc<Nodes>),
    Numbers,
}

/// Edges whose ends have still to be numbered.
pub(crate) struct Naming {
    name: PathBuf,
    ends: Ends,
    /// That of both ends, or that of the sources and that of the targets.
    spaces: Vec<Space>,
    drops: bool,
}

/// The number of the node whose key has this slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slotted {
    slot: u64,
    number: u64,
}

impl Record for Slotted {
    fn key(&self) -> u64 {
        self.slot
    }
}

impl Naming {
    pub fn new(ends: Ends, name: PathBuf, keys: &input::Keys) -> Self {
        let space = |table: &Option<Arc<Nodes>>| match table {
            Some(table) => Space::Table(table.clone()),
            None if keys.reading.relabel => Space::Sorted,
            None => Space::Numbers,
        };
        let is_bipartite = matches!(&ends, Ends::Table(edges) if edges.is_bipartite());
        let shared = match &keys.nodes {
            [Some(sources), Some(targets)] => Arc::ptr_eq(sources, targets),
            [None, None] if is_bipartite => false,
            [None, None] => keys.reading.shape.is_none_or(|[rows, columns]| rows == columns),
            _ => false,
        };
        let spaces = keys.nodes.iter().take(if shared { 1 } else { 2 }).map(space).collect();
        Self { name, ends, spaces, drops: keys.reading.unknown == Some(UnknownIds::Drop) }
    }

    /// How many lists of ids relabelling makes.
    pub fn maps(&self) -> usize {
        self.spaces.iter().filter(|space| matches!(space, Space::Sorted)).count()
    }

    pub fn number(&self, io: IoContext<'_>) -> Result<Numbered> {
        let assigned = match Assigned::recall(self.maps(), io)? {
            Some(assigned) => assigned,
            None => self.number_anew(io)?,
        };
        Gather::release(io.checkpoint);
        let (mut maps, mut ends) = (assigned.maps.iter(), Vec::new());
        for (space, size) in self.spaces.iter().zip(assigned.sizes) {
            let ids = match space {
                Space::Table(table) => Some(table.ids(io)?),
                Space::Sorted => maps.next(),
                Space::Numbers => None,
            };
            ends.push((ids.map_or(size, Ids::count), ids.cloned()));
        }
        let [(rows, row_ids), (columns, column_ids)] =
            [ends.len() - 1, 0].map(|at| ends[at].clone());
        let mut outline = self.source().outline();
        outline.shape = [rows, columns];
        outline.shape_known = !matches!(self.spaces[..], [Space::Sorted]);
        outline.nnz = assigned.places.size() / 8;
        Ok(Numbered {
            name: self.name.clone(),
            outline,
            ends: assigned,
            ids: [row_ids, column_ids],
        })
    }

    fn number_anew(&self, io: IoContext<'_>) -> Result<Assigned> {
        let spelling = |space: &Space| match space {
            Space::Sorted => Ok(Spelling::Hopeful),
            Space::Table(table) if table.ids(io)?.integers => Ok(Spelling::Integers),
            Space::Table(_) => Ok(Spelling::Words),
            Space::Numbers => Ok(Spelling::Numbers),
        };
        let hoped = self.spaces.iter().map(spelling).collect::<Result<Vec<_>>>()?;
        let mut spellings = io.checkpoint.state().unwrap_or(hoped);
        if let Ends::Table(edges) = &self.ends {
            edges.tell(io);
        }
        loop {
            match self.gather(&spellings, io)? {
                Ok(gathered) => {
                    let assigned = self.assign(gathered, &spellings, io)?;
                    return assigned.remember(io).map(|()| assigned);
                }
                Err(space) => spellings[usize::from(space)] = Spelling::Words,
            }
            io.checkpoint.clear();
            io.checkpoint.set_state(&spellings);
        }
    }

    fn source(&self) -> &dyn Source {
        match &self.ends {
            Ends::Table(edges) => &**edges,
            Ends::Array(pairs) => &**pairs,
        }
    }

    /// Shows `visit` the edges' keys and where each batch starts, for as long as it says to go on.
    fn each_batch(
        &self,
        spellings: &[Spelling],
        sought: Option<(&[u8], &str)>,
        mut from: Place,
        io: IoContext<'_>,
        mut visit: impl FnMut(&Keys, Place) -> Result<bool>,
    ) -> Result<()> {
        let columns = [0, spellings.len() - 1].map(|space| (space as u8, spellings[space]));
        let keyer = Keyer { columns: &columns, sought };
        let pairs = match &self.ends {
            Ends::Array(pairs) => pairs,
            Ends::Table(edges) => {
                let mut scan = edges.scan(true, keyer, from, io)?;
                while scan.next()?.map_or(Ok(false), |keys| visit(keys, from))? {
                    from = scan.place();
                }
                return Ok(());
            }
        };
        let (mut ids, mut keys, mut edge) =
            (pairs.ids(from.at, io.progress)?, Keys::default(), from.at..);
        let cell = |&id: &u64| {
            if pairs.value(id) < 0 { Cell::Signed(id as i64) } else { Cell::Unsigned(id) }
        };
        while let Some([sources, targets]) = ids.next()? {
            keys.clear();
            for ((source, target), edge) in sources.iter().zip(targets).zip(&mut edge) {
                let at_edge =
                    |problem| Error::invalid(&self.name, format!("edge {edge}: {problem}"));
                keyer.row(&[cell(source), cell(target)], &mut keys).map_err(at_edge)?;
            }
            visit(&keys, from)?;
            from.at = edge.start;
        }
        Ok(())
    }

    /// Reads the node tables' ids and then the edges, unless it finds a word among the integers that
    /// were hoped for in some space.
    fn gather(
        &self,
        spellings: &[Spelling],
        io: IoContext<'_>,
    ) -> Result<std::result::Result<Gathered, u8>> {
        let Bytes(memory) = io.memory;
        let reading = (memory / 8).min(io.threads as u64 * (8 << 20));
        let reading = self.source().appetite().0.clamp(reading, memory / 2);
        let dictionary = Dictionary::new(memory - reading - (1 << 20))?;
        let (mut gather, rest) = Gather::resume(dictionary, io)?;
        if gather.is_new() {
            for (space, (kind, &spelling)) in (0..).zip(self.spaces.iter().zip(spellings)) {
                gather.begin_space();
                if let Space::Table(table) = kind {
                    gather_table(table, space, spelling, &mut gather, io)?;
                }
            }
            gather.begin_space();
        }
        if let Some(from) = rest {
            let (io, mut dashed) = (IoContext { memory: Bytes(reading), ..io }, None);
            self.each_batch(spellings, None, from, io, |keys, place| {
                dashed = keys.dashed;
                gather.add(keys, place).map(|()| dashed.is_none())
            })?;
            if let Some(space) = dashed {
                return Ok(Err(space));
            }
            gather.seal()?;
        }
        gather.finish().map(Ok)
    }

    fn assign(
        &self,
        gathered: Gathered,
        spellings: &[Spelling],
        io: IoContext<'_>,
    ) -> Result<Assigned> {
        let Gathered { runs, starts, places, weights, chunks } = gathered;
        let (edges_start, share) = (starts[self.spaces.len()], io.memory.0 / 4);
        let mut sorter = Sorter::new(IoContext { memory: Bytes(2 * share), ..io })?;
        let maps = self.spaces.iter().map(|_| IdWriter::new(io));
        let (mut maps, mut sizes) = (maps.collect::<Result<Vec<_>>>()?, [0; 2]);
        // The last key, the number of its node, and the keys that have not been reported.
        let (mut last, mut number, mut unreported) = (Vec::new(), 0, 0);
        io.progress.begin("numbering ids", runs.slots, Unit::Entries);
        runs.merge(IoContext { memory: Bytes(share), ..io }, |key, slot| {
            let (space, is_new) = (usize::from(key[0]), key != last);
            let (id, row) = (|| key::text(key, spellings[space]), slot - starts[space]);
            number = match &self.spaces[space] {
                Space::Table(table) if slot < edges_start && !is_new => {
                    return Err(repeated(table, &id(), [number, row]));
                }
                _ if !is_new => number,
                Space::Table(_) if slot < edges_start => row,
                Space::Table(_) if self.drops => UNKNOWN.into(),
                Space::Table(table) => {
                    return Err(self.unknown(
                        key,
                        table,
                        spellings,
                        IoContext { memory: Bytes(share), ..io },
                    ));
                }
                Space::Numbers => key::integer(key).expect("it was checked") as u64,
                Space::Sorted if sizes[space] == MAX_AXIS => {
                    let problem = format!("it has more ids than the limit of {MAX_AXIS}");
                    return Err(Error::invalid(&self.name, problem));
                }
                Space::Sorted => maps[space].push(&id()).map(|()| sizes[space])?,
            };
            if is_new {
                key.clone_into(&mut last);
                sizes[space] = number + 1;
            }
            unreported += 1;
            if unreported == BATCH as u64 {
                io.progress.advance(std::mem::take(&mut unreported))?;
            }
            if slot < edges_start { Ok(()) } else { sorter.push(Slotted { slot, number }) }
        })?;
        let numbers = io.checkpoint.child("numbers").file(io)?;
        let mut numbers = numbers.clear().map(|()| Tape::after(numbers, 0))?;
        sorter.drain(|sorted| {
            sorted.iter().try_for_each(|one| numbers.put(&(one.number as u32).to_le_bytes()))
        })?;

        let maps = self.spaces.iter().zip(maps).zip(spellings);
        let maps = maps.filter(|((space, _), _)| matches!(space, Space::Sorted));
        let maps = maps.map(|((_, map), &spelling)| map.finish("id", spelling != Spelling::Words));
        let (maps, numbers) = (maps.collect::<Result<_>>()?, numbers.finish()?);
        Ok(Assigned { places, weights, numbers, chunks, sizes, maps })
    }

    /// Reads the edges again, to say where an unknown id is.
    #[cold]
    fn unknown(
        &self,
        key: &[u8],
        table: &Nodes,
        spellings: &[Spelling],
        io: IoContext<'_>,
    ) -> Error {
        let problem = format!(
            "is not among the ids of {}; add it there, or leave such edges out with `unknown = \"drop\"`",
            table.name().display()
        );
        let io = IoContext {
            memory: io.memory.max(self.source().appetite().min(Bytes(2 * io.memory.0))),
            ..io
        };
        let found = self
            .each_batch(spellings, Some((key, &problem)), Place::default(), io, |_, _| Ok(true))
            .err();
        found.unwrap_or_else(|| Error::invalid(&self.name, "it changed while it was read"))
    }
}

/// Gives the ids of a node table their slots, which are in the order of its rows.
fn gather_table(
    table: &Nodes,
    space: u8,
    spelling: Spelling,
    gather: &mut Gather<'_>,
    io: IoContext<'_>,
) -> Result<()> {
    let (ids, mut keys) = (table.ids(io)?, Keys::default());
    io.progress.begin("sorting ids", ids.count(), Unit::Rows);
    let mut reader = ids.reader();
    for row in 0..ids.count() {
        keys.clear();
        let known = keys.push(Cell::String(reader.read()?), space, spelling).map(drop);
        known.map_err(|problem| Error::invalid(table.name(), format!("an id {problem}")))?;
        let ((key, hash), dictionary) = (keys.iter().next().expect("one"), &mut gather.dictionary);
        let (next, place) = (dictionary.len(), dictionary.place(key, hash)?);
        if place != next {
            let first = row - u64::from(next - place);
            return Err(repeated(table, &key::text(key, spelling), [first, row]));
        }
        if dictionary.is_full() || row + 1 == ids.count() {
            io.progress.advance(dictionary.len().into())?;
            gather.end_run()?;
        }
    }
    Ok(())
}

fn repeated(table: &Nodes, id: &[u8], [first, second]: [u64; 2]) -> Error {
    let problem = format!("rows {first} and {second} (from 0) both have the id {}", quote(id));
    Error::invalid(table.name(), problem + "; give each node one row")
}
