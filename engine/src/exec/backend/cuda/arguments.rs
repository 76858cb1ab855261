//! Turns a call into kernel arguments: every part and panel becomes an address on the GPU.

use bytemuck::Zeroable;
use spmill_kernels::{Arithmetic, cuda, cuda::Address};
use spmill_matrix::{Dtype, Reduce, footprint::Processor};

use super::driver::Allocation;
use crate::exec::{
    backend::{
        Call, Data, Finish, Multiply, PanelRows, Sample, Sink, SlotRows, Source, Terms, TopK,
    },
    slot::Part,
};

const ONLY_SLOTS: &str = "a GPU is given nothing outside its slot and its panels";

/// The kernels of one call.
#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "there is one at a time, on the stack")]
pub enum Launches {
    Place(cuda::Place),
    Accumulate(cuda::Accumulate),
    Finish { long_rows: cuda::Accumulate, finish: cuda::Finish },
    Multiply(cuda::Multiply),
    TopK { multiply: cuda::Multiply, top_k: cuda::TopK },
    Sample(cuda::Sample),
}

impl Launches {
    /// Whether the kernels write an f16 operand, which may overflow.
    pub fn may_overflow(&self, arithmetic: &Arithmetic) -> bool {
        let writes_operand = match self {
            Self::Place(_) => true,
            Self::Finish { finish, .. } => finish.next != 0,
            Self::Accumulate(_) | Self::Multiply(_) | Self::TopK { .. } | Self::Sample(_) => false,
        };
        writes_operand && arithmetic.operand == Dtype::F16
    }
}

/// The device memory that one call may use.
pub struct Buffers<'a> {
    pub slot: &'a Allocation,
    /// Where the front of the slot is kept instead, and its length.
    pub kept: (Address, usize),
    pub panels: &'a [Allocation],
    pub sums: &'a Allocation,
    pub partials: &'a Allocation,
    pub carries: &'a [Allocation; 2],
    /// The word that a kernel sets if an f16 operand overflows.
    pub overflow: Address,
}

impl Buffers<'_> {
    pub fn launches(&self, call: &Call<'_>) -> Option<(Arithmetic, Launches)> {
        Some(match call {
            Call::Nothing => return None,
            Call::Place { arithmetic, from: Source::Slot(from), scales, to } => {
                let place = cuda::Place {
                    from: self.part(&from.part),
                    scales: self.part(scales),
                    to: self.panel(to, arithmetic),
                    overflow: self.overflow,
                    rows: from.rows as u32,
                    from_stride: stride(from) as u32,
                    width: arithmetic.width as u32,
                    from_dtype: cuda::code(from.dtype),
                };
                (*arithmetic, Launches::Place(place))
            }
            Call::Place { .. } => unreachable!("{ONLY_SLOTS}"),
            Call::Accumulate { arithmetic, terms } => (
                *arithmetic,
                Launches::Accumulate(self.accumulate(Some(terms), self.sums, arithmetic)),
            ),
            Call::Finish(call) => (call.arithmetic, self.finish(call)),
            Call::Multiply(call) => (call.arithmetic, Launches::Multiply(self.multiply(call))),
            Call::TopK(call) => (call.arithmetic, self.top_k(call)),
            Call::Sample(call) => (call.arithmetic, Launches::Sample(self.sample(call))),
        })
    }

    /// The product goes to the stream's own partial sums, and is ranked from there.
    fn top_k(&self, call: &TopK) -> Launches {
        let TopK { arithmetic, x, w, .. } = call;
        let scores = self.partials.at(0..x.rows * arithmetic.width * arithmetic.real().size());
        let multiply = cuda::Multiply {
            x: self.part(&x.part),
            w: self.panel(w, arithmetic),
            out: scores,
            rows: x.rows as u32,
            depth: w.rows.len() as u32,
            width: arithmetic.width as u32,
            x_dtype: cuda::code(x.dtype),
            out_dtype: cuda::code(arithmetic.real()),
            ..Zeroable::zeroed()
        };
        let addresses = |parts: &[Part; 2]| parts.each_ref().map(|part| self.part(part));
        let top_k = cuda::TopK {
            scores,
            excluded: [0, 1].map(|index| call.excluded.get(index).map_or([0; 2], addresses)),
            columns: self.part(&call.columns),
            values: self.part(&call.values),
            width: arithmetic.width as u32,
            first_column: call.first_column,
            top_k: call.top_k as u64,
        };
        Launches::TopK { multiply, top_k }
    }

    fn sample(&self, call: &Sample) -> cuda::Sample {
        cuda::Sample {
            x: self.part(&call.x.part),
            w: self.panel(&call.w, &call.arithmetic),
            rows: self.part(&call.rows),
            columns: self.part(&call.columns),
            values: self.part(&call.values),
            entries: (call.rows.len() / size_of::<u32>()) as u32,
            depth: call.arithmetic.width as u32,
        }
    }

    fn multiply(&self, call: &Multiply<'_>) -> cuda::Multiply {
        let Multiply { arithmetic, depth, x: Source::Slot(x), w, resumes, out } = call else {
            unreachable!("{ONLY_SLOTS}")
        };
        let out = out.as_ref().map(|out| match out {
            Sink::Slot(rows) => rows,
            _ => unreachable!("{ONLY_SLOTS}"),
        });
        let sums = x.rows * Processor::Gpu.padded(arithmetic.width) * arithmetic.real().size();
        cuda::Multiply {
            x: self.part(&x.part),
            w: self.source(w, arithmetic),
            sums: if *resumes || out.is_none() { self.sums.at(0..sums) } else { 0 },
            out: out.map_or(0, |out| self.part(&out.part)),
            rows: x.rows as u32,
            depth: *depth as u32,
            width: arithmetic.width as u32,
            resumes: (*resumes).into(),
            x_dtype: cuda::code(x.dtype),
            out_dtype: out.map_or(0, |out| cuda::code(out.dtype)),
        }
    }

    fn accumulate(
        &self,
        terms: Option<&Terms<'_>>,
        sums: &Allocation,
        arithmetic: &Arithmetic,
    ) -> cuda::Accumulate {
        let mut arguments = cuda::Accumulate::zeroed();
        arguments.sums = cuda::Sums { rows: sums.at(0..0), tracked: arithmetic.arg.into() };
        arguments.terms = cuda::Terms::over(0, 0, arithmetic);
        let Some(Terms { columns, weights, x, runs }) = terms else { return arguments };
        let stride = match x {
            Source::Slot(rows) => stride(rows),
            _ => Processor::Gpu.padded(arithmetic.width),
        };
        cuda::Accumulate {
            terms: cuda::Terms {
                columns: self.data(columns),
                weights: self.data(weights),
                ..cuda::Terms::over(self.source(x, arithmetic), stride, arithmetic)
            },
            starts: self.part(&runs.starts),
            ends: self.part(&runs.ends),
            targets: self.part(&runs.targets),
            skips: self.part(&runs.skips),
            runs: (runs.targets.len() / size_of::<u32>()) as u64,
            ..arguments
        }
    }

    fn finish(&self, call: &Finish<'_>) -> Launches {
        let Finish { arithmetic, seam, .. } = call;
        let sums = if call.terms.is_some() { self.partials } else { self.sums };
        let long_rows = self.accumulate(call.terms.as_ref(), sums, arithmetic);
        let sink = |sink: &Option<Sink<'_>>| match sink {
            None => 0,
            Some(Sink::Slot(rows)) => self.part(&rows.part),
            Some(Sink::Panel(rows)) => self.panel(rows, arithmetic),
            Some(Sink::Host(_)) => unreachable!("{ONLY_SLOTS}"),
        };
        let next_stride = match call.next {
            Some(Sink::Panel(_)) => Processor::Gpu.padded(arithmetic.width),
            _ => arithmetic.width,
        };
        let finish = cuda::Finish {
            terms: long_rows.terms,
            sums: long_rows.sums,
            offsets: self.data(&call.offsets),
            order: self.part(&call.order),
            sums_at: self.part(&call.sums_at),
            starts: long_rows.starts,
            runs: long_rows.runs,
            carry_in: self.carries[0].at(0..0),
            carry_out: if seam.suspends { self.carries[1].at(0..0) } else { 0 },
            own: call.own.as_ref().map_or(0, |own| self.source(own, arithmetic)),
            own_at: self.part(&call.own_at),
            has_loop: self.part(&call.has_loop),
            scales: self.part(&call.scales),
            origin: call.origin.as_ref().map_or(0, |origin| self.source(origin, arithmetic)),
            fixed: self.part(&call.fixed),
            next_scales: self.part(&call.next_scales),
            out: sink(&call.out),
            arg: sink(&call.arg),
            next: sink(&call.next),
            overflow: self.overflow,
            rows: call.rows as u64,
            resumed: seam.resumed,
            first_entry: seam.first_entry,
            nnz: arithmetic.nnz,
            teleport: call.blend.teleport,
            stays: 1.0 - call.blend.teleport,
            clamp: call.blend.clamp.unwrap_or_default(),
            clamps: call.blend.clamp.is_some().into(),
            width: arithmetic.width as u32,
            next_stride: next_stride as u32,
            out_dtype: if let Some(Sink::Slot(rows)) = &call.out {
                cuda::code(rows.dtype)
            } else {
                0
            },
            mean: (arithmetic.reduce == Reduce::Mean).into(),
        };
        Launches::Finish { long_rows, finish }
    }

    fn part(&self, part: &Part) -> Address {
        let (front, len) = self.kept;
        match part {
            _ if part.is_empty() => 0,
            _ if part.end <= len => front + part.start as u64,
            _ => self.slot.at(part.clone()),
        }
    }

    fn data(&self, data: &Data<'_>) -> Address {
        let Data::Slot(part) = data else { unreachable!("{ONLY_SLOTS}") };
        self.part(part)
    }

    fn source(&self, source: &Source<'_>, arithmetic: &Arithmetic) -> Address {
        match source {
            Source::Slot(rows) => self.part(&rows.part),
            Source::Panel(rows) => self.panel(rows, arithmetic),
            Source::View(_) | Source::Host(_) => unreachable!("{ONLY_SLOTS}"),
        }
    }

    fn panel(&self, PanelRows { panel, rows }: &PanelRows, arithmetic: &Arithmetic) -> Address {
        let row_bytes = Processor::Gpu.padded(arithmetic.width) * arithmetic.operand.size();
        self.panels[*panel].at(rows.start * row_bytes..rows.end * row_bytes)
    }
}

/// The values from one of a slot's rows to the next.
fn stride(SlotRows { part, dtype, rows }: &SlotRows) -> usize {
    part.len().checked_div(rows * dtype.size()).unwrap_or(0)
}
