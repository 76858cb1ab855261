//! The selective product of two dense matrices, X W, on the CPU.

use std::{marker::PhantomData, ops::Range};

use spmill_kernels::cpu::selective::{PanelProduct, Selective, Strips};
use spmill_matrix::Block;
use spmill_planner::schedule::{STRIPS_AT_ONCE, Tile};
use spmill_storage::{Buffer, dense::Dense};

use super::{SelectiveProduct, panels::Panels, pass::KernelInputs};
use crate::{
    Result,
    compute::{
        fetch::{bring, fetch},
        spgemm::EntrySink,
    },
    exec::slot::{Packer, Slot},
};

impl SelectiveProduct<'_> {
    /// Pushes the kept entries of `x` times `w`.
    pub fn of_dense<T: Selective>(
        &self,
        [x, w]: [&Dense<'_>; 2],
        sink: &mut dyn EntrySink,
    ) -> Result<()> {
        if self.exec.machine.gpu.is_some() {
            return self.on_gpu::<T>([x, w], sink);
        }
        let memory = Slot::new(0, Buffer::new(self.schedule.panel_bytes as usize)?);
        self.run(&mut DensePanels::<T> { product: *self, x, w, memory, real: PhantomData }, sink)
    }
}

struct DensePanels<'a, T> {
    product: SelectiveProduct<'a>,
    x: &'a Dense<'a>,
    w: &'a Dense<'a>,
    memory: Slot,
    real: PhantomData<T>,
}

impl<T: Selective> Panels for DensePanels<'_, T> {
    fn hold(&mut self, wanted: Range<u64>) -> Result<u64> {
        Ok(wanted.end)
    }

    fn multiply(&mut self, columns: Range<u64>, sink: &mut dyn EntrySink) -> Result<()> {
        let Self { product, x, w, ref mut memory, .. } = *self;
        let (isa, depth) = (product.exec.cpu.isa, x.shape().columns());
        let pieces = (None, product.pieces(None, sink.first_row(), &columns)?);
        if product.filter.mask.is_none() {
            let strips = load_strips::<T>(&product, w, &columns, &mut memory.pack())?;
            return product.sweep::<T>(pieces, &columns, sink, &|inputs, room| {
                let KernelInputs { rows, selection, scratch, slot, .. } = inputs;
                let x = bring(isa, x, &Tile { rows, columns: 0..depth }, T::DTYPE, &mut { slot })?;
                T::select(isa, PanelProduct::Dense(x.view(), strips), &selection, scratch, room);
                Ok(())
            });
        }
        let tile = Tile { rows: columns.clone(), columns: 0..depth };
        let panel = bring(isa, &w.transposed(), &tile, T::DTYPE, &mut memory.pack())?;
        let panel = panel.view();
        product.sweep::<T>(pieces, &columns, sink, &|inputs, room| {
            let KernelInputs { rows, selection, scratch, slot, .. } = inputs;
            // Rows that want nothing of this panel are not read, as most are not for a diagonal.
            let wanted = selection.mask.map_or(&[][..], |mask| mask.entries.columns);
            if !wanted.iter().any(|column| selection.columns.contains(column)) {
                room.ends.fill(0);
                return Ok(());
            }
            let x = bring(isa, x, &Tile { rows, columns: 0..depth }, T::DTYPE, &mut { slot })?;
            T::select(isa, PanelProduct::Sampled([x.view(), panel]), &selection, scratch, room);
            Ok(())
        })
    }
}

/// Copies some columns of `w` into the strips that the kernel reads.
fn load_strips<'m, T: Selective>(
    product: &SelectiveProduct<'_>,
    w: &Dense<'_>,
    columns: &Range<u64>,
    memory: &mut Packer<'m>,
) -> Result<Strips<'m>> {
    let (isa, real, depth) = (product.exec.cpu.isa, T::DTYPE, w.shape().rows() as usize);
    let breadth = Strips::breadth(isa, real);
    let strip_bytes = depth * breadth * real.size();
    if strip_bytes == 0 {
        return Ok(Strips(memory.input(0).1));
    }
    let count = ((columns.end - columns.start) as usize).div_ceil(breadth);
    let at_once = (STRIPS_AT_ONCE as usize / strip_bytes).max(1);
    let (strips, transit) =
        (memory.input::<u8>(count * strip_bytes).1, memory.input::<u8>(at_once * strip_bytes).1);

    let groups = crate::ranges(columns.clone(), (at_once * breadth) as u64);
    for (group, strips) in groups.zip(strips.chunks_mut(at_once * strip_bytes)) {
        let width = (group.end - group.start) as usize;
        let mut read = Block::packed(&mut *transit, real, [depth, width]);
        fetch(isa, w, [0, group.start], read.view_mut())?;
        for (left, strip) in (0..width).step_by(breadth).zip(strips.chunks_mut(strip_bytes)) {
            let own = read.view().slice(0..depth, left..width.min(left + breadth));
            Block::new(strip, real, [depth, own.width()], breadth).copy_from(own);
        }
        product.exec.io.progress.advance(0)?;
    }
    Ok(Strips(strips))
}
