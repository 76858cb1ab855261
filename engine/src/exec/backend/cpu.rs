//! The CPU back end. It computes each call as it is submitted, on all threads.

use std::mem;

use spmill_kernels::{
    Arithmetic,
    cpu::{self, Factors, ForkJoinPool, Isa, Kernels, Multiplier, Outputs, Rows},
};
use spmill_matrix::{
    Block, BlockMut, Entries, Runs,
    footprint::{self, Processor},
};
use spmill_planner::schedule::Resident;
use spmill_storage::Buffer;

use super::{Backend, Call, Data, Finish, Multiply, PanelRows, Sink, Source, Terms};
use crate::{
    Result,
    exec::slot::{Part, Slot},
};

/// Rows of a result larger than this will have left the caches before they are read.
const FAR_BYTES: usize = 16 << 20;

/// Whether a result is written past the caches.
pub fn is_far_result(bytes: &[u8]) -> bool {
    bytes.len() > FAR_BYTES / 2
}

/// The processor, for a whole job.
#[derive(Debug)]
pub struct Cpu {
    pub isa: Isa,
    pub pool: ForkJoinPool,
}

pub struct CpuBackend<'a> {
    cpu: &'a Cpu,
    panels: Vec<Buffer>,
    /// A row chunk's sums, or one task's long rows': a schedule has one kind or the other.
    sums: Buffer,
    scratch: Buffer,
    /// The carry that the next call reads, and the one that it writes.
    carries: [Buffer; 2],
}

impl<'a> CpuBackend<'a> {
    /// For panels no wider than `widest` says.
    pub fn new(cpu: &'a Cpu, resident: &Resident, widest: &Arithmetic) -> Result<Self> {
        let panels = (0..resident.panels).map(|_| Buffer::new(resident.panel_bytes as usize));
        let scratch = footprint::worker_scratch(widest.width, widest.arg, widest.real());
        let scratch = scratch.max(resident.worker_bytes as usize);
        let carry = || Buffer::new(footprint::carry(widest.width));
        Ok(Self {
            cpu,
            panels: panels.collect::<spmill_storage::Result<_>>()?,
            sums: Buffer::new((resident.sums_bytes + resident.partial_bytes) as usize)?,
            scratch: Buffer::new(cpu.pool.threads() * scratch)?,
            carries: [carry()?, carry()?],
        })
    }

    fn finish(&mut self, call: &mut Finish<'_>, slot: &mut Slot) -> Result<()> {
        let Finish { arithmetic, seam, .. } = *call;
        let kernels = self.cpu.kernels(arithmetic);
        let (inputs, outputs) = slot.memory.split_at_mut(slot.split);

        // A hop reads one panel and may write the other.
        let written =
            if let Some(Sink::Panel(rows)) = &call.next { Some(rows.panel) } else { None };
        let (mut panels, mut next_panel) = ([&[][..]; 2], None);
        for (index, panel) in self.panels.iter_mut().enumerate() {
            match Some(index) == written {
                true => next_panel = Some(&mut panel[..]),
                false => panels[index] = panel,
            }
        }
        let far_next = next_panel.as_ref().is_some_and(|panel| panel.len() > FAR_BYTES);
        let far_out = matches!(&call.out, Some(Sink::Host(rows)) if is_far_result(rows.bytes()));
        let view = Inputs { slot: inputs, panels, arithmetic };

        let terms = call.terms.as_ref().map(|terms| {
            kernels.accumulate(view.terms(terms), view.runs(terms), &mut self.sums);
            view.terms(terms)
        });
        let [carry_in, carry_out] = &mut self.carries;
        let (offsets, sums_at) = (view.data(&call.offsets), view.part(&call.sums_at));
        let starts = call.terms.as_ref().map_or(&[][..], |terms| view.part(&terms.runs.starts));
        let rows = Rows { offsets, sums_at, starts, sums: &self.sums, seam, carry: carry_in };
        let factors = Factors {
            own: call.own.as_ref().map(|own| view.source(own)),
            own_at: view.part(&call.own_at),
            has_loop: view.part(&call.has_loop),
            scales: view.part(&call.scales),
            origin: call.origin.as_ref().map(|origin| view.source(origin)),
            blend: call.blend,
            fixed: view.part(&call.fixed),
            next_scales: view.part(&call.next_scales),
        };

        // Outputs lie in the slot in the order in which they are taken here.
        let (mut rest, mut at) = (outputs, slot.split);
        let [out, arg, next] = [&mut call.out, &mut call.arg, &mut call.next].map(|sink| {
            sink.as_mut().map(|sink| match sink {
                Sink::Host(rows) => rows.view_mut(),
                Sink::Panel(rows) => {
                    panel_rows(next_panel.take().expect("set above"), rows, &arithmetic)
                }
                Sink::Slot(rows) => {
                    let bytes =
                        rest.split_off_mut(..rows.part.end - at).expect("it is in the slot");
                    let bytes =
                        &mut bytes[rows.part.start - mem::replace(&mut at, rows.part.end)..];
                    Block::packed(bytes, rows.dtype, [rows.rows, arithmetic.width])
                }
            })
        });
        let outputs = Outputs { out, arg, next, carry: carry_out, far_out, far_next };
        kernels.finish(rows, terms, factors, outputs, &mut self.scratch)?;
        if seam.suspends {
            self.carries.reverse();
        }
        Ok(())
    }

    fn multiply(&mut self, call: &mut Multiply<'_>, slot: &mut Slot) {
        let Multiply { arithmetic, depth, resumes, .. } = *call;
        let (inputs, outputs) = slot.memory.split_at_mut(slot.split);
        let panels = [self.panels.first().map_or(&[][..], |panel| panel), &[]];
        let view =
            |width| Inputs { slot: inputs, panels, arithmetic: Arithmetic { width, ..arithmetic } };
        let (x, w) = (view(depth).source(&call.x), view(arithmetic.width).source(&call.w));
        let shape = [x.rows(), arithmetic.width];
        let out = call.out.as_mut().map(|out| match out {
            Sink::Host(rows) => rows.view_mut(),
            Sink::Slot(rows) => Block::packed(outputs, rows.dtype, shape),
            Sink::Panel(_) => unreachable!("the panel holds weights"),
        });
        let sums = (resumes || out.is_none())
            .then(|| Block::packed(&mut self.sums[..], arithmetic.real(), shape));
        let (isa, pool) = (self.cpu.isa, &self.cpu.pool);
        Multiplier { isa, pool, x, w, resumes }.multiply(sums, out, &mut self.scratch);
    }
}

impl Cpu {
    pub fn kernels(&self, arithmetic: Arithmetic) -> Kernels<'_> {
        Kernels { isa: self.isa, pool: &self.pool, arithmetic }
    }
}

impl Backend for CpuBackend<'_> {
    fn submit(&mut self, call: &mut Call<'_>, slot: &mut Slot) -> Result<()> {
        let inputs = |arithmetic| Inputs { slot: &slot.memory, panels: [&[]; 2], arithmetic };
        match call {
            Call::Nothing => {}
            Call::Place { arithmetic, from, scales, to } => {
                let (view, to) =
                    (inputs(*arithmetic), panel_rows(&mut self.panels[to.panel], to, arithmetic));
                self.cpu.kernels(*arithmetic).place(view.source(from), view.part(scales), to)?;
            }
            Call::Accumulate { arithmetic, terms } => {
                let view = inputs(*arithmetic);
                self.cpu.kernels(*arithmetic).accumulate(
                    view.terms(terms),
                    view.runs(terms),
                    &mut self.sums,
                );
            }
            Call::Finish(finish) => self.finish(finish, slot)?,
            Call::Multiply(multiply) => self.multiply(multiply, slot),
            Call::TopK(_) | Call::Sample(_) => unreachable!("a CPU selects in a sweep's readers"),
        }
        Ok(())
    }
}

/// Everything that a call may read.
struct Inputs<'a> {
    slot: &'a [u8],
    panels: [&'a [u8]; 2],
    arithmetic: Arithmetic,
}

impl<'a> Inputs<'a> {
    fn part<T: bytemuck::Pod>(&self, part: &Part) -> &'a [T] {
        if part.is_empty() { &[] } else { bytemuck::cast_slice(&self.slot[part.clone()]) }
    }

    fn data<T: bytemuck::Pod>(&self, data: &Data<'a>) -> &'a [T] {
        match data {
            Data::Slot(part) => self.part(part),
            Data::Host(bytes) => bytemuck::cast_slice(bytes),
        }
    }

    fn source(&self, source: &'a Source<'_>) -> Block<&'a [u8]> {
        let Arithmetic { width, operand, .. } = self.arithmetic;
        match source {
            Source::Slot(rows) => {
                Block::packed(self.part(&rows.part), rows.dtype, [rows.rows, width])
            }
            Source::View(rows) => rows.view(),
            Source::Host(rows) => *rows,
            Source::Panel(PanelRows { panel, rows }) => {
                let stride = Processor::Cpu.panel_stride(width, operand);
                Block::new(self.panels[*panel], operand, [rows.end, width], stride)
                    .slice(rows.clone(), 0..width)
            }
        }
    }

    fn terms(&self, terms: &'a Terms<'_>) -> cpu::Terms<'a> {
        let entries =
            Entries { columns: self.data(&terms.columns), weights: self.data(&terms.weights) };
        cpu::Terms { entries, x: self.source(&terms.x) }
    }

    fn runs(&self, Terms { runs, .. }: &Terms<'_>) -> Runs<'a> {
        let [starts, ends, targets] =
            [&runs.starts, &runs.ends, &runs.targets].map(|part| self.part(part));
        Runs { starts, ends, targets, skips: self.part(&runs.skips) }
    }
}

fn panel_rows<'a>(panel: &'a mut [u8], to: &PanelRows, arithmetic: &Arithmetic) -> BlockMut<'a> {
    let Arithmetic { width, operand, .. } = *arithmetic;
    let stride = Processor::Cpu.panel_stride(width, operand);
    Block::new(
        &mut panel[to.rows.start * stride * operand.size()..],
        operand,
        [to.rows.len(), width],
        stride,
    )
}
