//! Runs the schedule of a dense product: one pass through the pipeline for each panel of W.

use std::ops::Range;

use spmill_kernels::{Arithmetic, cpu::Isa};
use spmill_matrix::{Block, Dtype, Reduce, footprint::Processor};
use spmill_planner::schedule::{DenseSchedule, DenseWork, Tile};
use spmill_storage::{Unit, checkpoint::CheckpointScope, dense::Dense};

use super::{
    copy::copy,
    fetch::{put, send},
};
use crate::{
    Result,
    exec::{
        backend::{Call, Multiply, PanelRows, Sink, SlotRows, Source},
        device_group::{DeviceGroup, Share},
        host::ExecContext,
        pipeline::Pass,
        slot::{Packer, Part, Slot},
    },
};

/// `out = x w`. The matrices of a batch lie one below the other in each.
pub struct DenseProduct<'a> {
    pub x: Dense<'a>,
    pub w: Dense<'a>,
    pub out: Dense<'a>,
    /// The matrices of `x` and of `w` that make each of the result's.
    pub factors: &'a (dyn Fn(u64) -> [u64; 2] + Sync),
    /// Where the product keeps its work.
    pub checkpoint: &'a CheckpointScope,
}

impl DenseProduct<'_> {
    pub fn run(
        &self,
        work: &DenseWork,
        schedule: &DenseSchedule,
        exec: &ExecContext<'_>,
    ) -> Result<()> {
        let (io, shape, panels) = (exec.io, self.out.shape(), schedule.panels);
        let out = match schedule.sent[2].filter(|_| schedule.assembles) {
            Some(dtype) => Dense::scratch(
                self.checkpoint.only_child(format_args!("{} {dtype}", panels.label())).file(io)?,
                shape.clone(),
                dtype,
                panels,
            ),
            None => self.out.clone(),
        };
        io.progress.begin("multiplying", shape.rows().saturating_mul(panels.parts()), Unit::Rows);
        // A dense product carries no row from tile to tile, so the carry has a width of 0.
        let mut pipelines =
            exec.pipelines(&schedule.resident, &arithmetic(work.real(), 0), schedule.ring)?;
        for columns in panels.iter() {
            let chunks = (0..work.matrices)
                .flat_map(|matrix| schedule.rows.iter().map(move |rows| (matrix, rows)));
            let lacking = chunks.filter(|(matrix, rows)| {
                !out.unwritten(of_matrix(*matrix, work.rows, rows), &columns).is_empty()
            });
            DeviceGroup(&mut pipelines).share(lacking.map(Ok), |pipeline, chunks| {
                pipeline.run(&GemmPass {
                    product: self,
                    work,
                    schedule,
                    out: &out,
                    chunks,
                    columns: columns.clone(),
                    arithmetic: arithmetic(work.real(), columns.end - columns.start),
                    isa: exec.cpu.isa,
                    processor: exec.machine.processor(),
                })
            })?;
        }
        drop(pipelines);
        if schedule.assembles {
            copy(exec, "assembling the result", &out, None, &self.out)?;
        }
        Ok(())
    }
}

/// Returns the arithmetic of a dense product, on a panel of this `width`.
pub fn arithmetic(real: Dtype, width: u64) -> Arithmetic {
    Arithmetic { reduce: Reduce::Sum, arg: false, operand: real, width: width as usize, nnz: 0 }
}

/// The pass that computes one panel of the result.
struct GemmPass<'a> {
    product: &'a DenseProduct<'a>,
    work: &'a DenseWork,
    schedule: &'a DenseSchedule,
    out: &'a Dense<'a>,
    /// Row chunks, each with the number of its matrix.
    chunks: &'a Share<'a, (u64, Range<u64>)>,
    columns: Range<u64>,
    arithmetic: Arithmetic,
    isa: Isa,
    processor: Processor,
}

/// One inner chunk of one matrix's product. A task with `rows` multiplies those rows, and a task
/// without any places that chunk of W in the device's panel.
struct GemmTask {
    matrix: u64,
    rows: Option<Range<u64>>,
    terms: Range<u64>,
}

impl GemmPass<'_> {
    /// Returns a rectangle in place or, if a type is given to be `sent`, copied into the slot.
    fn source<'d>(
        &self,
        from: &Dense<'d>,
        tile: Tile,
        sent: Option<Dtype>,
        slot: &mut Packer<'_>,
    ) -> Result<Source<'d>> {
        let Some(dtype) = sent else {
            return Ok(Source::View(from.view(tile.rows, tile.columns)?));
        };
        Ok(Source::Slot(send(self.isa, from, &tile, (dtype, self.processor), slot)?))
    }
}

/// Rows of one of a batch's matrices, each `height` high, among the rows of them all.
fn of_matrix(matrix: u64, height: u64, rows: &Range<u64>) -> Range<u64> {
    matrix * height + rows.start..matrix * height + rows.end
}

impl Pass for GemmPass<'_> {
    type Task = GemmTask;
    type Reader = ();

    fn tasks(&self) -> impl Iterator<Item = Result<GemmTask>> + Send {
        let (&DenseSchedule { inner, placed_rows, .. }, depth) = (self.schedule, self.work.depth);
        let mut resident = None;
        self.chunks.tasks(move |(matrix, rows)| {
            let step = placed_rows.filter(|_| resident.replace(matrix) != Some(matrix));
            let placed = step.into_iter().flat_map(move |step| crate::ranges(0..depth, step));
            let tiles = inner.iter().map(move |terms| (Some(rows.clone()), terms));
            placed
                .map(|terms| (None, terms))
                .chain(tiles)
                .map(move |(rows, terms)| Ok(GemmTask { matrix, rows, terms }))
        })
    }

    fn reader(&self) {}

    fn load(&self, task: &GemmTask, (): &mut (), mut slot: Packer<'_>) -> Result<Call<'_>> {
        let (GemmTask { matrix, rows, terms }, arithmetic) = (task, self.arithmetic);
        let (&DenseWork { rows: height, depth, .. }, [x_sent, w_sent, out_sent]) =
            (self.work, self.schedule.sent);
        let [x_matrix, w_matrix] = (self.product.factors)(*matrix);
        let in_panel = PanelRows { panel: 0, rows: terms.start as usize..terms.end as usize };
        let w = match rows.is_some() && self.schedule.placed_rows.is_some() {
            true => Source::Panel(in_panel.clone()),
            false => {
                let tile =
                    Tile { rows: of_matrix(w_matrix, depth, terms), columns: self.columns.clone() };
                self.source(&self.product.w, tile, w_sent, &mut slot)?
            }
        };
        let Some(rows) = rows else {
            return Ok(Call::Place { arithmetic, from: w, scales: Part::default(), to: in_panel });
        };
        let tile = Tile { rows: of_matrix(x_matrix, height, rows), columns: terms.clone() };
        let [count, len] = tile.shape();
        let x = self.source(&self.product.x, tile, x_sent, &mut slot)?;
        let out = (terms.end == depth).then(|| match out_sent {
            Some(dtype) => {
                let part = slot.output(count * arithmetic.width * dtype.size());
                Sink::Slot(SlotRows { part, dtype, rows: count })
            }
            None => {
                let claim = self.out.claim(of_matrix(*matrix, height, rows), self.columns.clone());
                Sink::Host(claim.expect("it is one panel in memory"))
            }
        });
        Ok(Call::Multiply(Multiply { arithmetic, depth: len, x, w, resumes: terms.start > 0, out }))
    }

    fn store(&self, task: &GemmTask, call: &Call<'_>, slot: &Slot) -> Result<u64> {
        let (Some(rows), Call::Multiply(Multiply { out: Some(out), .. })) = (&task.rows, call)
        else {
            return Ok(0);
        };
        if let Sink::Slot(out) = out {
            let block =
                Block::packed(slot.bytes(&out.part), out.dtype, [out.rows, self.arithmetic.width]);
            let corner = [of_matrix(task.matrix, self.work.rows, rows).start, self.columns.start];
            match self.out.in_memory() {
                true => self.out.write(corner, block)?,
                false => put(self.out, corner, block)?,
            }
        }
        Ok(rows.end - rows.start)
    }
}
