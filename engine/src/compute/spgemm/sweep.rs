//! A pass in which the threads that read a piece also compute it.

use std::{
    marker::PhantomData,
    sync::{Mutex, OnceLock},
};

use bytemuck::cast_slice_mut;
use spmill_kernels::cpu::{Isa, sparse::Room};
use spmill_matrix::{Block, Real, Slab, lock};
use spmill_planner::schedule::SlabSchedule;
use spmill_storage::{Buffer, Unit, dense::Dense};

use super::{EntrySink, Hubs, Piece, Pieces, RoomParts, SlabReader};
use crate::{
    Result,
    compute::{copy::write_rows, fetch::fetch},
    data::graph::Graph,
    exec::{
        backend::Call,
        host::ExecContext,
        pipeline::Pass,
        slot::{Packer, Slot},
    },
};

/// A pass over the rows of several sparse matrices of one height, piece by piece.
pub struct Sweep<'a> {
    pub isa: Isa,
    exec: &'a ExecContext<'a>,
    pub schedule: &'a SlabSchedule,
    pub graphs: &'a [&'a Graph<'a>],
}

/// What a thread is given to compute one piece.
pub struct PieceInputs<'b, 's, T> {
    pub piece: &'b Piece,
    /// The piece of each matrix.
    pub slabs: &'b [Slab<'s, T>],
    /// The thread's accumulator, which starts as zeros.
    pub scratch: &'b mut [u8],
    /// The rest of the slot.
    pub slot: Packer<'s>,
}

impl<'a> Sweep<'a> {
    /// Begins a phase of the progress report that covers one sweep for each held block.
    pub fn begin(
        phase: &str,
        exec: &'a ExecContext<'a>,
        schedule: &'a SlabSchedule,
        graphs: &'a [&'a Graph<'a>],
    ) -> Self {
        let entries = graphs[0].stats().nnz.saturating_mul(schedule.counts[1]);
        exec.io.progress.begin(phase, entries, Unit::Entries);
        Self { isa: exec.cpu.isa, exec, schedule, graphs }
    }

    pub fn pieces(&self) -> Pieces<'a> {
        Pieces::new(self.graphs, self.schedule.piece, Hubs::Split)
    }

    /// Makes a sparse result. Each piece comes with the most entries that it can give.
    pub fn fill_rows<T: Real>(
        &self,
        pieces: impl Iterator<Item = Result<(Piece, u64)>> + Send,
        sink: &mut dyn EntrySink,
        make: impl Fn(&[Slab<'_, T>], &mut [u8], &mut Room<'_, T>) -> Result<()> + Sync,
    ) -> Result<()> {
        let make = |PieceInputs { slabs, scratch, mut slot, .. }: PieceInputs<'_, '_, T>,
                    &most: &u64| {
            let (parts, mut room) = RoomParts::take(&mut slot, slabs[0].rows(), most as usize);
            make(slabs, scratch, &mut room).map(|()| parts)
        };
        let mut next_row = sink.first_row();
        self.run(pieces, make, |piece, parts, slot| {
            if std::mem::replace(&mut next_row, piece.rows.end) == piece.rows.start {
                sink.reach(piece.rows.start)?;
            }
            Ok(sink.append(parts.rows::<T>(slot, piece.rows.start))?)
        })
    }

    /// Makes a vector with a value for each entry of the first matrix. They start as zeros or, if
    /// this sweep `resumes` the work of others, as those left them.
    pub fn fill_entries<T: Real>(
        &self,
        to: &Dense<'_>,
        resumes: bool,
        make: impl Fn(PieceInputs<'_, '_, T>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let isa = self.isa;
        to.forget()?;
        let place = |piece: &Piece| ([piece.entries[0].start, 0], [piece.len() as usize, 1]);
        let make = |mut inputs: PieceInputs<'_, '_, T>, (): &()| {
            let (corner, shape) = place(inputs.piece);
            let (part, values) = inputs.slot.input::<T>(shape[0]);
            match resumes {
                true => {
                    fetch(isa, to, corner, Block::packed(cast_slice_mut(values), T::DTYPE, shape))?
                }
                false => values.fill(T::ZERO),
            }
            make(inputs, values).map(|()| part)
        };
        let pieces =
            self.pieces().filter(|piece| !piece.as_ref().is_ok_and(|piece| piece.len() == 0));
        self.run(pieces.map(|piece| Ok((piece?, ()))), make, |piece, part, slot| {
            let (corner, shape) = place(piece);
            write_rows(isa, Block::packed(slot.bytes(part), T::DTYPE, shape), to, corner)
        })
    }

    /// Visits the pieces in order, under a serial schedule.
    pub fn visit<T: Real>(
        &self,
        visit: impl FnMut(PieceInputs<'_, '_, T>) -> Result<()> + Send,
    ) -> Result<()> {
        assert_eq!(self.schedule.ring.slots, 1, "the sums depend on the order");
        let visit = Mutex::new(visit);
        let pieces = self.pieces().map(|piece| Ok((piece?, ())));
        self.run(pieces, |inputs, ()| lock(&visit)(inputs), |_, (), _| Ok(()))
    }

    fn run<T: Real, X: Send, M: Send>(
        &self,
        pieces: impl Iterator<Item = Result<(Piece, X)>> + Send,
        make: impl Fn(PieceInputs<'_, '_, T>, &X) -> Result<M> + Sync,
        keep: impl FnMut(&Piece, &M, &Slot) -> Result<()> + Send,
    ) -> Result<()> {
        let (graphs, scratch) = (self.graphs, self.schedule.scratch as usize);
        let (pieces, keep) = (Mutex::new(pieces), Mutex::new(keep));
        let pass = SweepPass { graphs, scratch, pieces, make, keep, types: PhantomData };
        self.exec.run_pass(self.schedule.ring, &pass)
    }
}

/// Runs a sweep through the pipeline: readers `make` each piece, and the one writer gives them to
/// `keep` in their order.
struct SweepPass<'a, T, P, F, K> {
    graphs: &'a [&'a Graph<'a>],
    scratch: usize,
    pieces: Mutex<P>,
    make: F,
    keep: Mutex<K>,
    types: PhantomData<T>,
}

impl<'a, T: Real, X: Send, M: Send, P, F, K> Pass for SweepPass<'a, T, P, F, K>
where
    P: Iterator<Item = Result<(Piece, X)>> + Send,
    F: Fn(PieceInputs<'_, '_, T>, &X) -> Result<M> + Sync,
    K: FnMut(&Piece, &M, &Slot) -> Result<()> + Send,
{
    type Task = (Piece, X, OnceLock<M>);
    type Reader = (Vec<SlabReader<'a>>, Option<Buffer>);

    fn tasks(&self) -> impl Iterator<Item = Result<Self::Task>> + Send {
        let pieces = std::iter::from_fn(|| lock(&self.pieces).next());
        pieces.map(|piece| piece.map(|(piece, extra)| (piece, extra, OnceLock::new())))
    }

    fn reader(&self) -> Self::Reader {
        (self.graphs.iter().map(|graph| SlabReader::new(graph)).collect(), None)
    }

    fn load(
        &self,
        (piece, extra, made): &Self::Task,
        (sources, scratch): &mut Self::Reader,
        slot: Packer<'_>,
    ) -> Result<Call<'_>> {
        let mut slot = slot;
        let scratch = match scratch {
            Some(scratch) => scratch,
            None => scratch.insert(Buffer::new(self.scratch)?),
        };
        let slabs = sources.iter_mut().zip(&piece.entries);
        let slabs = slabs.map(|(source, entries)| source.load(&piece.rows, entries, &mut slot));
        let slabs = slabs.collect::<Result<Vec<_>>>()?;
        made.set((self.make)(PieceInputs { piece, slabs: &slabs, scratch, slot }, extra)?).ok();
        Ok(Call::Nothing)
    }

    fn store(&self, (piece, _, made): &Self::Task, _: &Call<'_>, slot: &Slot) -> Result<u64> {
        lock(&self.keep)(piece, made.get().expect("it was loaded"), slot).map(|()| piece.len())
    }
}
