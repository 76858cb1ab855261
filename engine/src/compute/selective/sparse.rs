//! The selective product of two sparse matrices, A B.

use std::{mem, ops::Range};

use spmill_kernels::cpu::selective::{PanelProduct, Selective};
use spmill_matrix::{Listing, Real, Slab, option};
use spmill_storage::{Buffer, IoContext, Unit};

use super::{
    SelectiveProduct,
    panels::Panels,
    pass::{KernelInputs, RowRange, RowRanges},
};
use crate::{
    Error, ErrorKind, Result,
    compute::spgemm::{EntrySink, SlabReader},
    data::graph::Graph,
    exec::slot::Slot,
};

impl<'a> SelectiveProduct<'a> {
    /// Pushes the kept entries of `a` times `b`.
    pub fn of_sparse<T: Selective>(
        &self,
        [a, b]: [&'a Graph<'a>; 2],
        sink: &mut dyn EntrySink,
    ) -> Result<()> {
        let (schedule, stats) = (self.schedule, b.stats());
        let mut memory = Slot::new(0, Buffer::new(schedule.panel_bytes as usize)?);
        let mut memory = memory.pack();
        if schedule.panels.parts() == 1 {
            let whole = SlabReader::new(b).load_rows::<T>(&(0..stats.rows), &mut memory)?;
            return self.sweep_sparse(a, &whole, &(0..stats.columns), sink);
        }
        let capacity = schedule.panel_entries as usize;
        let panel = ColumnPanel::<T> {
            offsets: memory.input(stats.rows as usize + 1).1,
            columns: memory.input(capacity).1,
            weights: memory.input(stats.weights.map_or(0, |_| capacity)).1,
        };
        self.run(&mut SparsePanels { product: *self, a, b, panel }, sink)
    }

    /// Sweeps `a` past `b`, which has only the entries in these `columns`.
    fn sweep_sparse<T: Selective>(
        &self,
        a: &'a Graph<'a>,
        b: &Slab<'_, T>,
        columns: &Range<u64>,
        sink: &mut dyn EntrySink,
    ) -> Result<()> {
        let isa = self.exec.cpu.isa;
        let mut pieces: RowRanges<'_> = self.pieces(Some(a), sink.first_row(), columns)?;
        if self.filter.mask.is_none() {
            pieces = self.divided(pieces, a, b, self.work.kept_in(columns.end - columns.start))?;
        }
        self.sweep::<T>((Some(a), pieces), columns, sink, &|inputs, room| {
            let KernelInputs { a, selection, scratch, .. } = inputs;
            let a = a.expect("A is sparse");
            T::select(isa, PanelProduct::Sparse([&a, b]), &selection, scratch, room);
            Ok(())
        })
    }

    /// Cuts each piece again whose rows might keep more entries than a slot holds. A row keeps no more
    /// than it has terms, and no more than `most_in_row`.
    fn divided<'p, T: Real>(
        &self,
        pieces: RowRanges<'p>,
        a: &Graph<'p>,
        b: &'p Slab<'p, T>,
        most_in_row: u64,
    ) -> Result<RowRanges<'p>> {
        let (room, mut reader) = (self.schedule.piece_kept, SlabReader::new(a));
        let mut memory = Slot::new(0, Buffer::new(self.schedule.piece.bytes as usize)?);
        let mut divide = move |piece: RowRange| {
            if piece.most_kept <= room {
                return Ok(vec![Ok(piece)]);
            }
            let a = reader.load_rows::<T>(&piece.rows, &mut memory.pack())?;
            let empty = |row| RowRange { rows: row..row, most_kept: 0 };
            let (mut parts, mut open) = (Vec::new(), empty(piece.rows.start));
            for (index, row) in piece.rows.enumerate() {
                let terms = a.row(index).columns.iter().map(|&inner| b.degree(inner as usize));
                let most = terms.sum::<u64>().min(most_in_row);
                if open.most_kept + most > room {
                    parts.push(Ok(mem::replace(&mut open, empty(row))));
                }
                open.rows.end += 1;
                open.most_kept += most;
            }
            parts.push(Ok(open));
            Ok(parts)
        };
        Ok(Box::new(pieces.flat_map(move |piece| {
            piece.and_then(&mut divide).unwrap_or_else(|error| vec![Err(error)])
        })))
    }
}

struct SparsePanels<'a, 'm, T> {
    product: SelectiveProduct<'a>,
    a: &'a Graph<'a>,
    b: &'a Graph<'a>,
    panel: ColumnPanel<'m, T>,
}

impl<T: Selective> Panels for SparsePanels<'_, '_, T> {
    fn hold(&mut self, wanted: Range<u64>) -> Result<u64> {
        self.panel.load(self.b, wanted, self.product.exec.io)
    }

    fn multiply(&mut self, columns: Range<u64>, sink: &mut dyn EntrySink) -> Result<()> {
        self.product.sweep_sparse(self.a, &self.panel.slab(), &columns, sink)
    }
}

/// Some neighbouring columns of a sparse matrix, as CSR with all the matrix's rows.
struct ColumnPanel<'m, T> {
    offsets: &'m mut [u64],
    columns: &'m mut [u32],
    /// The weights, or an empty slice if the matrix has none.
    weights: &'m mut [T],
}

impl<T: Real> ColumnPanel<'_, T> {
    /// Copies the `wanted` columns in one walk, and gives up the last of them whenever it runs out of
    /// room. Returns the end of those that it has.
    fn load(&mut self, b: &Graph<'_>, mut wanted: Range<u64>, io: IoContext<'_>) -> Result<u64> {
        io.progress.begin("taking a panel of columns", b.stats().rows, Unit::Rows);
        b.walk(true, io.progress, |segment| {
            let row = segment.at.row as usize;
            if segment.at.within == 0 {
                self.offsets[row + 1] = self.offsets[row];
            }
            for (column, weight) in segment.entries() {
                let is_wanted = |wanted: &Range<u64>| wanted.contains(&column.into());
                while is_wanted(&wanted) && self.offsets[row + 1] == self.columns.len() as u64 {
                    wanted.end -= narrowing(&wanted)?;
                    self.drop_columns_from(wanted.end, row + 1);
                }
                if is_wanted(&wanted) {
                    let entry = self.offsets[row + 1] as usize;
                    self.columns[entry] = column;
                    if let Some(place) = self.weights.get_mut(entry) {
                        *place = T::round_from(weight);
                    }
                    self.offsets[row + 1] += 1;
                }
            }
            Ok(())
        })?;
        Ok(wanted.end)
    }

    /// Removes the entries from column `end` on, in the first `rows` rows.
    fn drop_columns_from(&mut self, end: u64, rows: usize) {
        let (mut start, mut kept) = (0, 0);
        for offset in &mut self.offsets[1..=rows] {
            let listed = &self.columns[start..*offset as usize];
            let staying = start..start + listed.partition_point(|&own| u64::from(own) < end);
            self.columns.copy_within(staying.clone(), kept);
            if !self.weights.is_empty() {
                self.weights.copy_within(staying.clone(), kept);
            }
            kept += staying.len();
            start = mem::replace(offset, kept as u64) as usize;
        }
    }

    fn slab(&self) -> Slab<'_, T> {
        let len = self.offsets[self.offsets.len() - 1] as usize;
        let entries = Listing { columns: self.columns, weights: self.weights }.slice(0..len);
        Slab { first_row: 0, first_entry: 0, offsets: self.offsets, entries }
    }
}

/// Returns the number of columns to give up of a panel that is full.
fn narrowing(columns: &Range<u64>) -> Result<u64> {
    if columns.end - columns.start > 1 {
        return Ok((columns.end - columns.start).div_ceil(4));
    }
    let problem = format!(
        "column {} of the second operand has more parallel entries than the budget holds; merge \
         them with `duplicates = \"sum\"`, or raise {}",
        columns.start,
        option!("memory"),
    );
    Err(Error::new(ErrorKind::Memory, problem))
}
