//! What `propagate` does to a graph, kept apart from the graph: S = R (A + L) C, where L holds the
//! added loops and R and C are diagonal. S is never formed, so an unweighted graph stays unweighted.
//!
//! Degrees are f64 sums in the order of the entries, and each scale is rounded once. The scales go
//! to scratch, because nothing the size of an axis may be resident.

use std::{
    io::{BufWriter, Write},
    ops::Range,
};

use spmill_matrix::{Codec, Dtype, Norm, SelfLoops};
use spmill_storage::{Buffer, Cursor, File, Site, Unit};

use crate::{
    Error, ErrorKind, Result,
    graph::{Graph, WALK_BYTES},
    slot::{Packer, Part},
};

const BUFFER: usize = 256 << 10;

#[derive(Default)]
pub struct Operator {
    /// Whether rows get a unit loop: all of them, or those that `has_loop` does not mark.
    pub adds_loops: bool,
    pub has_loop: Option<RowValues>,
    /// R, applied as a row is finished.
    pub result_scales: Option<RowValues>,
    /// C, applied to a row of the operand before it is used.
    pub operand_scales: Option<RowValues>,
}

/// One value for each row, in scratch.
#[derive(Clone)]
pub struct RowValues {
    file: File,
    size: usize,
}

impl RowValues {
    /// Copies the values of `rows` to a slot. Without `values`, the part is empty.
    pub fn load<'s>(
        values: Option<&Self>,
        rows: &Range<u64>,
        slot: &mut Packer<'s>,
    ) -> Result<(Part, &'s [u8])> {
        let Some(Self { file, size }) = values else { return Ok((0..0, &[])) };
        let (part, bytes) = slot.input((rows.end - rows.start) as usize * size);
        file.read_at(rows.start * *size as u64, bytes)?;
        Ok((part, bytes))
    }
}

struct RowWriter {
    values: RowValues,
    writer: BufWriter<Cursor>,
}

impl RowWriter {
    fn new(size: usize, site: Site<'_>) -> Result<Self> {
        let file = site.scratch_file()?;
        Ok(Self {
            writer: BufWriter::with_capacity(BUFFER, file.writer(0)),
            values: RowValues { file, size },
        })
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self
            .writer
            .write_all(bytes)
            .map_err(spmill_storage::Error::io("write", self.values.file.path()))?)
    }

    /// Adds the scale `1 / divisor`, which is 0 if the divisor is.
    #[inline]
    fn push_inverse(&mut self, divisor: f64) -> Result<()> {
        let scale = if divisor == 0.0 { 0.0 } else { 1.0 / divisor };
        match self.values.size {
            8 => self.push(&scale.to_le_bytes()),
            _ if scale.is_normal() && !(scale as f32).is_normal() => Err(Error::job(format!(
                "the weights call for a scale of {scale:e}, which f32 cannot hold; use --dtype f64"
            ))),
            _ => self.push(&(scale as f32).to_le_bytes()),
        }
    }

    fn finish(mut self) -> Result<RowValues> {
        self.writer.flush().map_err(spmill_storage::Error::io("write", self.values.file.path()))?;
        Ok(self.values)
    }
}

impl Operator {
    /// Whether the operand's rows are scaled, and whether loops are added.
    pub fn traits(loops: SelfLoops, norm: Norm) -> (bool, bool) {
        (
            matches!(norm, Norm::Sym | Norm::Col),
            !matches!(loops, SelfLoops::Keep | SelfLoops::Remove),
        )
    }

    /// For a `graph` that has been through [`without_loops`] if they are to be removed or replaced.
    /// `name` is what errors call it.
    pub fn new(
        graph: &Graph<'_>,
        name: &str,
        loops: SelfLoops,
        norm: Norm,
        real: Dtype,
        site: Site<'_>,
    ) -> Result<Self> {
        let stats = graph.stats();
        let (_, adds_loops) = Self::traits(loops, norm);
        let marks_loops = loops == SelfLoops::Fill && stats.loops > 0;
        let by_rows = matches!(norm, Norm::Sym | Norm::Row);
        let mut marks = marks_loops.then(|| RowWriter::new(1, site)).transpose()?;
        let mut scales = by_rows.then(|| RowWriter::new(real.size(), site)).transpose()?;

        if marks_loops || by_rows {
            site.progress.begin("summing degrees", stats.rows, Unit::Rows);
            let (mut sum, mut has_loop) = (0.0, false);
            graph.walk(marks_loops || stats.weights.is_some(), site.progress, |segment| {
                let row = segment.at.row;
                has_loop |= marks_loops && segment.columns.contains(&(row as u32));
                sum = match stats.weights {
                    Some(_) => segment.weights.iter().fold(sum, |sum, weight| sum + weight),
                    None => segment.degree as f64,
                };
                if !segment.is_last() {
                    return Ok(());
                }
                let degree = sum + f64::from(adds_loops && !has_loop);
                if norm == Norm::Sym && degree < 0.0 {
                    return Err(Error::new(ErrorKind::Data, format!(
                        "{name}: node {row} has degree {degree}, and --norm sym takes its square root; \
                         use --unweighted, or --norm row, col or none"
                    )));
                }
                if let Some(marks) = &mut marks {
                    marks.push(&[has_loop.into()])?;
                }
                if let Some(scales) = &mut scales {
                    scales.push_inverse(if norm == Norm::Sym { degree.sqrt() } else { degree })?;
                }
                (sum, has_loop) = (0.0, false);
                Ok(())
            })?;
        }
        let has_loop = marks.map(RowWriter::finish).transpose()?;
        let result_scales = scales.map(RowWriter::finish).transpose()?;
        let operand_scales = match norm {
            Norm::Sym => result_scales.clone(),
            Norm::Col => Some(column_scales(graph, adds_loops, marks_loops, real, site)?),
            _ => None,
        };
        Ok(Self { adds_loops, has_loop, result_scales, operand_scales })
    }
}

/// Sums as many columns as fit in each walk over the graph.
fn column_scales(
    graph: &Graph<'_>,
    adds_loops: bool,
    fills: bool,
    real: Dtype,
    site: Site<'_>,
) -> Result<RowValues> {
    let stats = graph.stats();
    let at_once = (site.memory.0 - WALK_BYTES - BUFFER as u64) / 9;
    site.progress.begin(
        "summing columns",
        stats.rows * stats.columns.div_ceil(at_once),
        Unit::Rows,
    );
    let mut scales = RowWriter::new(real.size(), site)?;
    for columns in crate::ranges(0..stats.columns, at_once) {
        let len = (columns.end - columns.start) as usize;
        let mut memory = Buffer::new(9 * len)?;
        let (sums, has_loop) = memory.split_at_mut(8 * len);
        let sums: &mut [f64] = bytemuck::cast_slice_mut(sums);
        graph.walk(true, site.progress, |segment| {
            for (column, weight) in
                segment.entries().filter(|entry| columns.contains(&entry.0.into()))
            {
                let index = (u64::from(column) - columns.start) as usize;
                sums[index] += weight;
                if fills && u64::from(column) == segment.at.row {
                    has_loop[index] = 1;
                }
            }
            Ok(())
        })?;
        for (sum, &has_loop) in sums.iter().zip(&*has_loop) {
            scales.push_inverse(sum + f64::from(adds_loops && has_loop == 0))?;
        }
    }
    scales.finish()
}

/// The graph with no entry on its diagonal. They go before rows are cut into segments, so that a
/// loop that is dropped has no effect on the rounding.
pub fn without_loops<'a>(graph: Graph<'a>, site: Site<'_>) -> Result<Graph<'a>> {
    if graph.stats().loops == 0 {
        return Ok(graph);
    }
    site.progress.begin("dropping loops", graph.stats().rows, Unit::Rows);
    let keep = |row, column| row != column;
    graph
        .write(site.scratch_file()?, Codec::Raw, graph.stats().weights, keep, site.progress)
        .map(Graph::Stored)
}
