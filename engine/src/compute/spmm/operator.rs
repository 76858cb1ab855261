//! What `propagate` does to a graph, kept apart from the graph: S = R (A + L) C, where L holds the
//! added loops and R and C are diagonal. S is never formed, so an unweighted graph stays unweighted.
//!
//! Degrees are f64 sums in the order of the entries, and each scale is rounded once. The scales go
//! to scratch, because nothing the size of an axis may be resident.

use spmill_matrix::{Dtype, Norm, SelfLoops, option};
use spmill_storage::{Buffer, IoContext, Unit};

use crate::{
    Error, ErrorKind, Result,
    data::{
        graph::{Graph, WALK_BYTES},
        row_values::{BUFFER, RowValues, RowWriter},
    },
};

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

/// Turns degrees into scales.
struct Scales<'n> {
    /// An f64 takes two words.
    words: RowWriter<u32>,
    real: Dtype,
    roots: bool,
    name: &'n str,
}

impl<'n> Scales<'n> {
    fn new(name: &'n str, norm: Norm, real: Dtype, io: IoContext<'_>) -> Result<Self> {
        Ok(Self { words: RowWriter::new(real, io)?, real, roots: norm == Norm::Sym, name })
    }

    /// A degree of 0 scales by 0.
    #[inline]
    fn push(&mut self, node: u64, degree: f64) -> Result<()> {
        let divisor = if self.roots { degree.sqrt() } else { degree };
        let scale = if divisor == 0.0 { 0.0 } else { 1.0 / divisor };
        match self.real {
            _ if self.roots && degree < 0.0 => Err(Error::new(
                ErrorKind::Data,
                format!(
                    "{}: node {node} has degree {degree}, and {} takes its square root; use {}, or {}, col or none",
                    self.name,
                    option!("norm" = "sym"),
                    option!("unweighted" = true),
                    option!("norm" = "row"),
                ),
            )),
            Dtype::F64 => Ok(bytemuck::cast::<_, [u32; 2]>(scale)
                .into_iter()
                .try_for_each(|word| self.words.push(word))?),
            _ if scale.is_normal() && !(scale as f32).is_normal() => Err(Error::job(format!(
                "the weights call for a scale of {scale:e}, which f32 cannot hold; use {}",
                option!("dtype" = "f64")
            ))),
            _ => Ok(self.words.push((scale as f32).to_bits())?),
        }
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

    /// Divides each row of the operand by the count of entries in that row of `graph`.
    pub fn averaging(graph: &Graph<'_>, real: Dtype, io: IoContext<'_>) -> Result<Self> {
        let mut scales = Scales::new("", Norm::Row, real, io)?;
        io.progress.begin("counting degrees", graph.stats().rows, Unit::Rows);
        graph.walk(false, io.progress, |segment| match segment.is_last() {
            true => scales.push(segment.at.row, segment.degree as f64),
            false => Ok(()),
        })?;
        Ok(Self { operand_scales: Some(scales.words.finish()?), ..Self::default() })
    }

    /// For a `graph` that has lost its loops if they are to be removed or replaced, and that is square
    /// if any are added. `name` is what errors call it.
    pub fn new(
        graph: &Graph<'_>,
        name: &str,
        loops: SelfLoops,
        norm: Norm,
        real: Dtype,
        io: IoContext<'_>,
    ) -> Result<Self> {
        let stats = graph.stats();
        let (_, adds_loops) = Self::traits(loops, norm);
        let marks_loops = loops == SelfLoops::Fill && stats.loops > 0;
        let by_rows = matches!(norm, Norm::Sym | Norm::Row);
        let mut marks = marks_loops.then(|| RowWriter::new(Dtype::Bool, io)).transpose()?;
        let mut scales = by_rows.then(|| Scales::new(name, norm, real, io)).transpose()?;

        if marks_loops || by_rows {
            io.progress.begin("summing degrees", stats.rows, Unit::Rows);
            let (mut sum, mut has_loop) = (0.0, false);
            graph.walk(marks_loops || stats.weights.is_some(), io.progress, |segment| {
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
                if let Some(marks) = &mut marks {
                    marks.push(u8::from(has_loop))?;
                }
                if let Some(scales) = &mut scales {
                    scales.push(row, degree)?;
                }
                (sum, has_loop) = (0.0, false);
                Ok(())
            })?;
        }
        let has_loop = marks.map(RowWriter::finish).transpose()?;
        let result_scales = scales.map(|scales| scales.words.finish()).transpose()?;
        let operand_scales = match norm {
            Norm::Sym if stats.rows == stats.columns => result_scales.clone(),
            Norm::Sym | Norm::Col => Some(column_scales(
                graph,
                adds_loops,
                marks_loops,
                Scales::new(name, norm, real, io)?,
                io,
            )?),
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
    mut scales: Scales<'_>,
    io: IoContext<'_>,
) -> Result<RowValues> {
    let stats = graph.stats();
    let at_once = (io.memory.0 - WALK_BYTES - BUFFER as u64) / 9;
    io.progress.begin("summing columns", stats.rows * stats.columns.div_ceil(at_once), Unit::Rows);
    for columns in crate::ranges(0..stats.columns, at_once) {
        let len = (columns.end - columns.start) as usize;
        let mut memory = Buffer::new(9 * len)?;
        let (sums, has_loop) = memory.split_at_mut(8 * len);
        let sums: &mut [f64] = bytemuck::cast_slice_mut(sums);
        graph.walk(true, io.progress, |segment| {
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
        for (column, (sum, &has_loop)) in columns.zip(sums.iter().zip(&*has_loop)) {
            scales.push(column, sum + f64::from(adds_loops && has_loop == 0))?;
        }
    }
    scales.words.finish()
}
