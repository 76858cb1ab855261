//! One pass of a selective product's rows past a panel. As in any sweep, the pipeline's readers
//! each compute a piece, and its one writer keeps the pieces in order.

use std::{
    ops::Range,
    sync::{Mutex, OnceLock},
};

use spmill_kernels::cpu::{
    selective::{Ranked, Selection},
    sparse::Room,
};
use spmill_matrix::{Slab, lock};
use spmill_storage::{Buffer, Unit};

use super::SelectiveProduct;
use crate::{
    Result,
    compute::spgemm::{EntrySink, Hubs, Pieces, RoomParts, SlabReader},
    data::graph::Graph,
    exec::{
        backend::Call,
        pipeline::Pass,
        slot::{Packer, Slot},
    },
};

/// Some rows, and the most entries that they can keep unless there is a mask.
pub(super) struct RowRange {
    pub rows: Range<u64>,
    pub most_kept: u64,
}

pub(super) type RowRanges<'a> = Box<dyn Iterator<Item = Result<RowRange>> + Send + 'a>;

/// What a thread is given to compute one piece.
pub(super) struct KernelInputs<'b, 's, T> {
    pub rows: Range<u64>,
    /// The rows of the left operand, if that is sparse.
    pub a: Option<Slab<'s, T>>,
    pub selection: Selection<'b, T>,
    pub scratch: &'b mut [u8],
    /// The rest of the slot.
    pub slot: Packer<'s>,
}

type Kernel<'k, T> = dyn Fn(KernelInputs<'_, '_, T>, &mut Room<'_, T>) -> Result<()> + Sync + 'k;

impl<'a> SelectiveProduct<'a> {
    /// Lists the mask, and then the patterns that are excluded.
    pub(super) fn patterns(&self) -> impl Iterator<Item = &'a Graph<'a>> + use<'a> {
        self.filter.mask.iter().chain(&self.filter.excluded)
    }

    /// Cuts the rows from `first` on, so that a slot holds a piece of each pattern and of a sparse `a`.
    pub(super) fn pieces(
        &self,
        a: Option<&'a Graph<'a>>,
        first: u64,
        columns: &Range<u64>,
    ) -> Result<RowRanges<'a>> {
        let (graphs, quota) =
            (Vec::from_iter(a.into_iter().chain(self.patterns())), self.schedule.piece);
        let each = self.work.kept_in(columns.end - columns.start);
        let sized =
            move |rows: Range<u64>| RowRange { most_kept: (rows.end - rows.start) * each, rows };
        if graphs.is_empty() {
            return Ok(Box::new(
                crate::ranges(first..self.work.rows, quota.rows).map(sized).map(Ok),
            ));
        }
        let pieces = Pieces::new(&graphs, quota, Hubs::Whole).starting_at(first)?;
        Ok(Box::new(pieces.map(move |piece| Ok(sized(piece?.rows)))))
    }

    /// Describes what a piece keeps of some `columns`, given its rows of the [`patterns`](Self::patterns).
    pub(super) fn selection<'b, T: Ranked>(
        &self,
        columns: &Range<u64>,
        patterns: &'b [Slab<'b, T>],
    ) -> Selection<'b, T> {
        let (mask, excluded) = patterns.split_at(self.filter.mask.is_some().into());
        let width = columns.end - columns.start;
        Selection {
            columns: columns.start as u32..columns.end as u32,
            mask: mask.first().copied(),
            excluded,
            threshold: self.filter.threshold_as(),
            top_k: self.work.kept_in(width) as usize,
            capacity: self.work.capacity_in(width) as usize,
        }
    }

    /// Begins the phase of the progress report for one panel.
    pub(super) fn begin(&self, columns: &Range<u64>, first_row: u64) {
        let phase = match columns.end - columns.start == self.work.width {
            true => "multiplying".into(),
            false => format!("multiplying by columns {}:{}", columns.start, columns.end),
        };
        self.exec.io.progress.begin(&phase, self.work.rows - first_row, Unit::Rows);
    }

    /// Runs `kernel` on each of the `pieces`, and appends what it keeps of the `columns` to `sink`.
    pub(super) fn sweep<T: Ranked>(
        &self,
        (a, pieces): (Option<&Graph<'_>>, RowRanges<'_>),
        columns: &Range<u64>,
        sink: &mut dyn EntrySink,
        kernel: &Kernel<'_, T>,
    ) -> Result<()> {
        self.begin(columns, sink.first_row());
        let (pieces, sink) = (Mutex::new(pieces), Mutex::new(sink));
        let pass = PanelPass { product: *self, a, columns, pieces: &pieces, kernel, sink: &sink };
        self.exec.run_pass(self.schedule.ring, &pass)
    }
}

struct PanelPass<'a, 'p, 's, T> {
    product: SelectiveProduct<'a>,
    a: Option<&'a Graph<'a>>,
    columns: &'a Range<u64>,
    pieces: &'a Mutex<RowRanges<'p>>,
    kernel: &'a Kernel<'a, T>,
    sink: &'a Mutex<&'s mut dyn EntrySink>,
}

/// What a thread keeps from piece to piece.
struct PieceReader<'a> {
    a: Option<SlabReader<'a>>,
    patterns: Vec<SlabReader<'a>>,
    scratch: Option<Buffer>,
}

impl<'a, T: Ranked> Pass for PanelPass<'a, '_, '_, T> {
    /// A piece and, once it is computed, the parts of the slot that are its [`Room`].
    type Task = (RowRange, OnceLock<RoomParts>);
    type Reader = PieceReader<'a>;

    fn tasks(&self) -> impl Iterator<Item = Result<Self::Task>> + Send {
        std::iter::from_fn(|| lock(self.pieces).next()).map(|piece| Ok((piece?, OnceLock::new())))
    }

    fn reader(&self) -> PieceReader<'a> {
        let patterns = self.product.patterns().map(SlabReader::of_pattern).collect();
        PieceReader { a: self.a.map(SlabReader::new), patterns, scratch: None }
    }

    fn load(
        &self,
        (RowRange { rows, most_kept }, parts): &Self::Task,
        reader: &mut PieceReader<'a>,
        slot: Packer<'_>,
    ) -> Result<Call<'_>> {
        let mut slot = slot;
        let scratch = match &mut reader.scratch {
            Some(scratch) => scratch,
            none => none.insert(Buffer::new(self.product.schedule.scratch as usize)?),
        };
        let a = reader.a.as_mut().map(|a| a.load_rows(rows, &mut slot)).transpose()?;
        let patterns = reader.patterns.iter_mut().map(|pattern| pattern.load_rows(rows, &mut slot));
        let patterns = patterns.collect::<Result<Vec<_>>>()?;
        let selection = self.product.selection::<T>(self.columns, &patterns);

        let most = selection.mask.map_or(*most_kept as usize, |mask| mask.entries.columns.len());
        let (taken, mut room) = RoomParts::take(&mut slot, (rows.end - rows.start) as usize, most);
        (self.kernel)(KernelInputs { rows: rows.clone(), a, selection, scratch, slot }, &mut room)?;
        parts.set(taken).ok();
        Ok(Call::Nothing)
    }

    fn store(&self, (piece, parts): &Self::Task, _: &Call<'_>, slot: &Slot) -> Result<u64> {
        let rows = parts.get().expect("it was loaded").rows::<T>(slot, piece.rows.start);
        let mut sink = lock(self.sink);
        sink.reach(rows.first)?;
        sink.append(rows)?;
        Ok(rows.ends.len() as u64)
    }
}
