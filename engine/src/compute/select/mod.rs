//! Rows that are chosen by id, in any order and in any number.

mod numbers;
mod route;

use std::ops::Range;

pub use numbers::each_number;
use route::Move;
use spmill_matrix::{BlockMut, Bytes, Codec, Dtype, SEGMENT};
use spmill_storage::{IoContext, Positions, Sorter, StoreWriter, Unit, dense::Dense};

use super::copy::fill;
use crate::{
    Result,
    data::{
        graph::Graph,
        row_values::{BUFFER, RowValues, RowWriter, Wanted},
    },
    exec::host::ExecContext,
};

/// Row or column numbers that are checked against their axis, in the order in which they were listed.
pub struct IndexList {
    ids: RowValues,
    /// Whether each id is greater than the one before.
    rises: bool,
}

/// Distinct rows, in rising order.
#[derive(Clone)]
pub struct RowSelection(pub RowValues);

impl RowSelection {
    /// The row at a place in the list.
    pub fn row_at(&self, place: u64) -> Result<u64> {
        Ok(self.0.get::<u32>(place..place + 1)?[0].into())
    }

    /// The rows from its first to its last. It must not be empty.
    pub fn span(&self) -> Result<Range<u64>> {
        Ok(self.row_at(0)?..self.row_at(self.0.len() - 1)? + 1)
    }

    /// The same rows, as a list that may have any order.
    pub fn listed(&self) -> IndexList {
        IndexList { ids: self.0.clone(), rises: true }
    }

    /// The places in the list of those that are among `rows`.
    pub fn within(&self, rows: Range<u64>) -> Result<Range<u64>> {
        let start = self.first_reaching(rows.start, 0..self.0.len())?;
        let latest_end = self.0.len().min(start + (rows.end - rows.start));
        Ok(start..self.first_reaching(rows.end, start..latest_end)?)
    }

    /// The first of these `places` that has `row` or a later one. Each probe may wait for the disk, so
    /// the search ends with one read of all that is left.
    fn first_reaching(&self, row: u64, mut places: Range<u64>) -> Result<u64> {
        while places.end - places.start > (BUFFER / size_of::<u32>()) as u64 {
            let middle = places.start.midpoint(places.end);
            if self.row_at(middle)? < row { places.start = middle + 1 } else { places.end = middle }
        }
        let rows = self.0.get::<u32>(places.clone())?;
        Ok(places.start + rows.partition_point(|&own| u64::from(own) < row) as u64)
    }

    /// Writes a flag for each of `axis` rows, which says whether it is selected.
    pub fn flags(&self, axis: u64, io: IoContext<'_>) -> Result<RowValues> {
        let (mut flags, mut row) = (RowWriter::new(Dtype::Bool, io)?, 0);
        for id in self.0.iter::<u32>() {
            let id = u64::from(id?);
            (std::mem::replace(&mut row, id + 1)..=id)
                .try_for_each(|row| flags.push(u8::from(row == id)))?;
        }
        (row..axis).try_for_each(|_| flags.push(0))?;
        flags.finish()
    }
}

impl IndexList {
    /// Wraps ids that are checked already. `rises` says whether each is greater than the one before.
    pub fn new(ids: RowValues, rises: bool) -> Self {
        Self { ids, rises }
    }

    /// Reads all the ids into memory. Use it only for an axis that is resident anyway.
    pub fn to_vec(&self) -> Result<Vec<u32>> {
        self.ids.get(0..self.ids.len())
    }

    /// Returns the ids as a vector of u32.
    pub fn into_vector(self) -> Dense<'static> {
        self.ids.into_vector()
    }

    /// Returns the ids at some positions in the list.
    pub fn part(&self, places: Range<u64>) -> Self {
        Self { ids: self.ids.part(places), rises: self.rises }
    }

    /// Returns whether each id is greater than the one before.
    pub fn rises(&self) -> bool {
        self.rises
    }

    pub fn count(&self) -> u64 {
        self.ids.len()
    }

    /// The ids, one by one.
    pub fn iter(&self) -> impl Iterator<Item = Result<u32>> {
        self.ids.iter()
    }

    /// Row `i` of `to` becomes the row of `from` that has the `i`th id.
    pub fn gather(&self, exec: &ExecContext<'_>, from: &Dense<'_>, to: &Dense<'_>) -> Result<()> {
        if !self.rises {
            return route::run(exec, from, self.sorted(exec.io)?, None, to);
        }
        let source = |first: u64, mut rows: BlockMut<'_>| {
            crate::ranges(first..first + rows.rows() as u64, BUFFER as u64 / 4).try_for_each(
                |part| {
                    let ids = self.ids.get(part)?;
                    Wanted::Picked(&ids).read(from, 0, &mut rows.take_rows(ids.len()))
                },
            )
        };
        fill(exec, "selecting rows", from.dtype(), source, None, to)
    }

    /// Copies the listed rows of a graph to a store in scratch.
    pub fn rows_of(&self, graph: &Graph<'_>, io: IoContext<'_>) -> Result<Graph<'static>> {
        let (stats, mut reader) = (graph.stats(), graph.reader());
        let shape = [self.ids.len(), stats.columns];
        let mut writer = StoreWriter::new(io.scratch_file()?, shape, stats.weights, Codec::Raw)?;
        let (mut offsets, mut columns, mut weights) = ([0; 2], [0; SEGMENT], [1.0f64; SEGMENT]);
        io.progress.begin("taking the chosen rows", self.ids.len(), Unit::Rows);
        for (row, id) in (0..).zip(self.iter()) {
            reader.offsets(id?.into(), &mut offsets)?;
            for part in crate::ranges(offsets[0]..offsets[1], SEGMENT as u64) {
                let columns = &mut columns[..(part.end - part.start) as usize];
                let stored = &mut weights[..stats.weights.map_or(0, |_| columns.len())];
                reader.entries(
                    part.start,
                    columns,
                    bytemuck::cast_slice_mut(stored),
                    Dtype::F64,
                )?;
                columns
                    .iter()
                    .zip(&weights)
                    .try_for_each(|(&column, &weight)| writer.push(row, column, weight))?;
            }
            io.progress.advance(1)?;
        }
        Ok(Graph::Stored(writer.finish()?))
    }

    /// Reverses [`gather`](Self::gather): row `i` of `from` goes to the row of `to` that has the `i`th
    /// id. The last of several rows with one id stays. Every other value has the bytes of `blank`.
    pub fn scatter(
        &self,
        exec: &ExecContext<'_>,
        from: &Dense<'_>,
        blank: Option<&[u8]>,
        to: &Dense<'_>,
    ) -> Result<()> {
        let (mut moves, mut last) = (sorter(exec.io)?, None::<Move>);
        self.sorted(exec.io)?.drain(|listed| {
            listed.iter().try_for_each(|&Move { from: id, to: place }| {
                let before = last.replace(Move { from: place, to: id });
                before.filter(|before| before.to != id).map_or(Ok(()), |before| moves.push(before))
            })
        })?;
        moves.extend(last.as_slice())?;
        route::run(exec, from, moves, blank, to)
    }

    /// Returns the distinct ids in rising order. Unless that is the list itself, also returns the
    /// position of each listed id among them.
    pub fn distinct(&self, io: IoContext<'_>) -> Result<(RowSelection, Option<Self>)> {
        if self.rises {
            return Ok((RowSelection(self.ids.clone()), None));
        }
        let (mut picks, mut places) = (RowWriter::new(Dtype::U32, io)?, sorter(io)?);
        let (mut last, mut count) = (None, 0);
        self.sorted(io)?.drain(|listed| {
            listed.iter().try_for_each(|&Move { from: id, to: place }| {
                if last.replace(id) != Some(id) {
                    picks.push(id)?;
                    count += 1;
                }
                places.push(Move { from: place, to: count - 1 })
            })
        })?;
        let mut ids = RowWriter::new(Dtype::U32, io)?;
        places.drain(|ranks| ranks.iter().try_for_each(|rank| ids.push(rank.to)))?;
        Ok((RowSelection(picks.finish()?), Some(Self { ids: ids.finish()?, rises: false })))
    }

    /// Returns a sorter that holds each id with its position in the list.
    fn sorted<'s>(&self, io: IoContext<'s>) -> Result<Sorter<'s, Move>> {
        let mut moves = sorter(io)?;
        for (to, id) in (0..).zip(self.ids.iter()) {
            moves.push(Move { from: id?, to })?;
        }
        Ok(moves)
    }
}

/// Row `i` of `to` becomes the row of `from` at the `i`th of the `positions`. It is zeros where there is
/// no such row.
pub fn gather_found(
    exec: &ExecContext<'_>,
    positions: &Positions,
    from: &Dense<'_>,
    to: &Dense<'_>,
) -> Result<()> {
    let mut moves = sorter(exec.io)?;
    for (to, from) in (0..).zip(positions.iter()) {
        let found = Some(from?).filter(|&from| from != Positions::MISSING);
        moves.extend(found.map(|from| Move { from, to }).as_slice())?;
    }
    route::run(exec, from, moves, None, to)
}

/// Makes a sorter in a quarter of the memory.
fn sorter(io: IoContext<'_>) -> Result<Sorter<'_, Move>> {
    Ok(Sorter::new(IoContext { memory: Bytes(io.memory.0 / 4), ..io })?)
}
