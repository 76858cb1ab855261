//! Edges as an array of integers: (2, E) with a row of sources and a row of targets, or (E, 2).

use spmill_matrix::MAX_AXIS;

use super::{
    KIND,
    array::{Array, ValueReader},
};
use crate::{
    checkpoint::IoContext,
    entries::{BATCH, Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta},
    io::{Error, NoProgress, Progress, ReadAhead, Result, Unit},
    table::edge::{ENDS, outside_the_nodes},
};

pub(crate) struct EdgeArray {
    array: Array,
    /// Whether the shape is (2, E). A 2 x 2 array is read that way, as in PyG.
    by_rows: bool,
    /// A guess at the number of nodes, from the first ids.
    nodes: u64,
    /// The id of node 0.
    first_id: u64,
}

impl EdgeArray {
    pub fn fits(array: &Array) -> bool {
        array.scalar.is_integer() && matches!(array.axes[..], [2, _] | [_, 2])
    }

    pub fn new(array: Array, first_id: u64) -> Result<Self> {
        if !Self::fits(&array) {
            return Err(array.invalid(format!(
                "edges are integers of shape (2, E) or (E, 2), and this is {} of {}; save them so, \
                 or drop {KIND}",
                array.shape_text(),
                array.scalar.dtype
            )));
        }
        let mut first = vec![0; array.count().min(BATCH as u64) as usize];
        array.values(0, &NoProgress)?.integers(&mut first)?;
        let nodes = first
            .iter()
            .map(|id| id.wrapping_sub(first_id))
            .filter(|&node| node < MAX_AXIS)
            .max()
            .map_or(0, |id| id + 1);
        Ok(Self { by_rows: array.axes[0] == 2, array, nodes, first_id })
    }

    pub fn invalid(&self, problem: String) -> Error {
        self.array.invalid(problem)
    }

    pub fn count(&self) -> u64 {
        self.array.count() / 2
    }

    /// The value of an id, whose 64 bits are signed if the array's type is.
    pub fn value(&self, id: u64) -> i128 {
        if self.array.scalar.is_signed() { (id as i64).into() } else { id.into() }
    }

    /// Begins a pass over the raw ids, and its phase of progress, after the first `done` edges.
    pub fn ids<'a>(&self, done: u64, progress: &'a dyn Progress) -> Result<IdPairs<'a>> {
        let (array, count) = (&self.array, self.count());
        if array.axes == [2, 2] {
            progress.note(&format!(
                "{}: a 2 x 2 array of edges is read as a row of sources and a row of targets",
                array.name().display()
            ));
        }
        progress.begin("reading edges", count, Unit::Entries);
        let apart = self.by_rows != array.fortran_order;
        let targets = apart.then(|| array.values(count + done, progress)).transpose()?;
        let sources = array.values(if apart { done } else { 2 * done }, progress)?;
        progress.advance(done)?;
        let (ends, both) = Default::default();
        Ok(IdPairs { sources, targets, left: count - done, progress, ends, both })
    }

    #[cold]
    fn outside(&self, edge: u64, end: usize, id: u64, bound: u64) -> Error {
        let place =
            if self.by_rows { format!("[{end}, {edge}]") } else { format!("[{edge}, {end}]") };
        let problem = match self.value(id) {
            ..0 => "is negative; number the nodes from 0, or use \0--relabel=true\0".into(),
            _ if bound == MAX_AXIS && id >= self.first_id => {
                format!("is past the limit of {}; use \0--relabel=true\0", MAX_AXIS - 1)
            }
            _ => outside_the_nodes(id, self.first_id..self.first_id.saturating_add(bound)),
        };
        let end = ENDS[end];
        self.array.invalid(format!("the {end} {} at {place} {problem}", self.value(id)))
    }
}

/// A pass over the ids, each as 64 bits.
pub(crate) struct IdPairs<'a> {
    sources: ValueReader,
    /// A second reader for the targets, unless each target directly follows its source.
    targets: Option<ValueReader>,
    left: u64,
    progress: &'a dyn Progress,
    ends: [Vec<u64>; 2],
    both: Vec<u64>,
}

impl IdPairs<'_> {
    /// Returns the next batch of sources, and their targets.
    pub fn next(&mut self) -> Result<Option<[&[u64]; 2]>> {
        let len = self.left.min(BATCH as u64) as usize;
        self.ends.iter_mut().for_each(|ids| ids.resize(len, 0));
        let [sources, targets] = &mut self.ends;
        if let Some(values) = &mut self.targets {
            self.sources.integers(sources)?;
            values.integers(targets)?;
        } else {
            self.both.resize(2 * len, 0);
            self.sources.integers(&mut self.both)?;
            let places = sources.iter_mut().zip(targets.iter_mut());
            for ((source, target), pair) in places.zip(self.both.as_chunks().0) {
                [*source, *target] = *pair;
            }
        }
        self.left -= len as u64;
        self.progress.advance(len as u64)?;
        Ok((len > 0).then_some([sources, targets]))
    }
}

impl EntrySource for EdgeArray {
    fn meta(&self) -> SourceMeta {
        SourceMeta::edges([self.nodes; 2], self.count())
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let ([rows, columns], done) = (wanted.bounds, wanted.from.at);
        let mut ids = self.ids(done, io.progress)?;
        if io.memory.0 >= 3 * ReadAhead::FOOTPRINT {
            ids.sources.read_ahead();
            ids.targets.iter_mut().for_each(ValueReader::read_ahead);
        }
        Ok(Box::new(EdgeArrayScan {
            pairs: self,
            ids,
            bounds: [columns, rows],
            done,
            batch: vec![],
        }))
    }
}

struct EdgeArrayScan<'a> {
    pairs: &'a EdgeArray,
    ids: IdPairs<'a>,
    /// The exclusive upper bounds of the sources and of the targets.
    bounds: [u64; 2],
    done: u64,
    batch: Vec<Entry>,
}

impl EntryStream for EdgeArrayScan<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        if self.ids.next()?.is_none() {
            return Ok(None);
        }
        let first = self.pairs.first_id;
        for (end, (nodes, bound)) in self.ids.ends.iter_mut().zip(self.bounds).enumerate() {
            if first > 0 {
                nodes.iter_mut().for_each(|id| *id = id.wrapping_sub(first));
            }
            if let Some(at) = first_outside(nodes, bound) {
                let id = nodes[at].wrapping_add(first);
                return Err(self.pairs.outside(self.done + at as u64, end, id, bound));
            }
        }
        let [sources, targets] = &self.ids.ends;
        self.done += sources.len() as u64;
        self.batch.clear();
        self.batch.extend(sources.iter().zip(targets).map(|(&source, &target)| Entry {
            row: target as u32,
            column: source as u32,
            weight: 1.0,
        }));
        Ok(Some(&mut self.batch))
    }

    fn position(&self) -> Position {
        Position::at(self.done)
    }
}

/// The position of the first id that is not below `bound`, which is at most [`MAX_AXIS`].
pub(super) fn first_outside(ids: &[u64], bound: u64) -> Option<usize> {
    // One pass over sign bits, with no branch and no 64-bit comparison, shows that nearly every
    // batch is in range.
    let signs = ids.iter().fold(0, |signs, &id| signs | id | !id.wrapping_sub(bound));
    (signs >> 63 == 1).then(|| ids.iter().position(|&id| id >= bound))?
}
