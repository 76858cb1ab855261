//! Rows that are chosen by id, in any order and in any number.

mod list;
mod route;

use std::ops::Range;

pub use list::{count, each_number, mask_length};
use route::Move;
use spmill_matrix::{BlockMut, Bytes, Codec, Dtype, SEGMENT, try_first_where};
use spmill_storage::{IoContext, Sorter, StoreWriter, Unit, dense::Dense};

use super::copy::fill;
use crate::{
    Result,
    data::{
        graph::Graph,
        row_values::{BUFFER, RowValues, RowWriter, Wanted},
    },
    exec::host::ExecContext,
};

/// Ids, checked against their axis, as they were listed.
pub struct Selection {
    ids: RowValues,
    /// Whether each is greater than the one before.
    rises: bool,
}

/// Distinct rows, in rising order.
pub struct Picks(pub RowValues);

impl Picks {
    /// The places in the list of those that are among `rows`.
    pub fn within(&self, rows: Range<u64>) -> Result<Range<u64>> {
        let [start, end] = [rows.start, rows.end].map(|row| {
            let reaches = |at| self.0.get::<u32>(at..at + 1).map(|id| u64::from(id[0]) >= row);
            try_first_where(0..self.0.len(), reaches)
        });
        Ok(start?..end?)
    }

    /// For each of `axis` rows, whether it is picked.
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

impl Selection {
    /// The ids, for an axis that is resident anyway.
    pub fn to_vec(&self) -> Result<Vec<u32>> {
        self.ids.get(0..self.ids.len())
    }

    /// Those at some places in the list.
    pub fn part(&self, places: Range<u64>) -> Self {
        Self { ids: self.ids.part(places), rises: self.rises }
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

    /// Those rows of a graph, in scratch.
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

    /// The reverse of [`gather`](Self::gather): row `i` of `from` goes to the `i`th id, where the last of several stays. Every
    /// other value has the bytes of `blank`.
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

    /// The distinct ids and, unless that is the list itself, the list in terms of places among them.
    pub fn distinct(&self, io: IoContext<'_>) -> Result<(Picks, Option<Self>)> {
        if self.rises {
            return Ok((Picks(self.ids.clone()), None));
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
        Ok((Picks(picks.finish()?), Some(Self { ids: ids.finish()?, rises: false })))
    }

    /// Each id, with its place in the list.
    fn sorted<'s>(&self, io: IoContext<'s>) -> Result<Sorter<'s, Move>> {
        let mut moves = sorter(io)?;
        for (to, id) in (0..).zip(self.ids.iter()) {
            moves.push(Move { from: id?, to })?;
        }
        Ok(moves)
    }
}

/// A sorter in a quarter of the memory.
fn sorter(io: IoContext<'_>) -> Result<Sorter<'_, Move>> {
    Ok(Sorter::new(IoContext { memory: Bytes(io.memory.0 / 4), ..io })?)
}
