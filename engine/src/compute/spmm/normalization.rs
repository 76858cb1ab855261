//! What `propagate` does to a graph, kept apart from the graph: S = R (A + L) C, where L holds the
//! added loops and R and C are diagonal. S is never formed, so an unweighted graph stays unweighted.
//!
//! Degrees are f64 sums in the order of the entries, and each scale is rounded once. The scales go
//! to scratch, because nothing the size of an axis may be resident.

use spmill_matrix::{Dtype, Norm, SelfLoops, option};
use spmill_storage::{Buffer, IoContext, Unit};

use crate::{
    Error, ErrorKind, Result,
    compute::{reduce::add_columns, select::RowSelection},
    data::{
        graph::{Graph, Segment, WALK_BYTES},
        row_values::{BUFFER, RowValues, RowWriter},
    },
};

/// What is to be done to a graph as it is multiplied.
pub enum Scaling<'a> {
    /// Its loops are edited and it is scaled. Loops that are removed or replaced have gone already, and
    /// if any are added it is square. `name` is what errors call it.
    View { name: &'a str, loops: SelfLoops, norm: Norm },
    /// Each row of the operand is divided by the count of entries in that row of this graph.
    MeanOf(Graph<'a>),
}

impl Scaling<'_> {
    /// The graph is multiplied as it stands.
    pub const NONE: Self = Self::View { name: "", loops: SelfLoops::Keep, norm: Norm::None };

    pub fn scales_operand(norm: Norm) -> bool {
        matches!(norm, Norm::Sym | Norm::Col)
    }

    pub fn scales_result(norm: Norm) -> bool {
        matches!(norm, Norm::Sym | Norm::Row)
    }

    pub fn adds_loops(loops: SelfLoops) -> bool {
        !matches!(loops, SelfLoops::Keep | SelfLoops::Remove)
    }
}

pub struct Normalization {
    /// Whether rows get a unit loop: all of them, or those that `has_loop` does not mark.
    pub adds_loops: bool,
    pub has_loop: Option<RowValues>,
    /// R, applied as a row is finished.
    pub result_scales: Option<RowValues>,
    /// C, applied to a row of the operand before it is used.
    pub operand_scales: Option<RowValues>,
}

impl Normalization {
    pub fn row_factors(&self, fixed: Option<RowValues>) -> RowFactors {
        RowFactors {
            has_loop: self.has_loop.clone(),
            result_scales: self.result_scales.clone(),
            operand_scales: self.operand_scales.clone(),
            fixed,
        }
    }
}

/// What a hop needs to know of each row that it finishes.
#[derive(Clone)]
pub struct RowFactors {
    pub has_loop: Option<RowValues>,
    pub result_scales: Option<RowValues>,
    /// The scale that the row takes as the operand of the next hop.
    pub operand_scales: Option<RowValues>,
    /// Whether the row is reset to hop 0.
    pub fixed: Option<RowValues>,
}

impl RowFactors {
    /// Where both sides of a square graph are scaled, they have the same scales.
    pub fn scales_sides_alike(&self) -> bool {
        self.result_scales.is_some() && self.operand_scales.is_some()
    }

    /// The factors of some rows, for a hop that `has_next` or is the last.
    pub fn select(&self, rows: &RowSelection, has_next: bool, io: IoContext<'_>) -> Result<Self> {
        let select = |values: &Option<RowValues>| {
            values.as_ref().map(|values| values.gather(&rows.0, io)).transpose()
        };
        let result_scales = select(&self.result_scales)?;
        let operand_scales = match has_next {
            false => None,
            true if self.scales_sides_alike() => result_scales.clone(),
            true => select(&self.operand_scales)?,
        };
        let (has_loop, fixed) = (select(&self.has_loop)?, select(&self.fixed)?);
        Ok(Self { has_loop, result_scales, operand_scales, fixed })
    }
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
                    "{}: node {node} has degree {degree}, and {} takes its square root; use {}, or {}, \
                     col or none",
                    self.name,
                    option!("norm" = "sym"),
                    option!("unweighted" = true),
                    option!("norm" = "row")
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

/// How much of the graph its degrees are summed from.
#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    Nothing,
    Offsets,
    Entries,
}

/// Sums the degrees of a graph's rows as its segments go by, in any pass that reads it.
pub struct Degrees<'a> {
    graph: &'a Graph<'a>,
    scaling: &'a Scaling<'a>,
    real: Dtype,
    adds_loops: bool,
    /// Which rows have a loop, where only the others get one.
    marks: Option<RowWriter<u8>>,
    scales: Option<Scales<'a>>,
    /// The sum of the current row so far, and whether it has had a loop.
    sum: f64,
    has_loop: bool,
}

impl<'a> Degrees<'a> {
    pub fn new(
        graph: &'a Graph<'a>,
        scaling: &'a Scaling<'a>,
        real: Dtype,
        io: IoContext<'_>,
    ) -> Result<Self> {
        let (mut adds_loops, mut marks, mut scales) = (false, None, None);
        if let &Scaling::View { name, loops, norm } = scaling {
            adds_loops = Scaling::adds_loops(loops);
            if loops == SelfLoops::Fill && graph.stats().loops > 0 {
                marks = Some(RowWriter::new(Dtype::Bool, io)?);
            }
            if Scaling::scales_result(norm) {
                scales = Some(Scales::new(name, norm, real, io)?);
            }
        }
        Ok(Self { graph, scaling, real, adds_loops, marks, scales, sum: 0.0, has_loop: false })
    }

    pub fn reads(&self) -> Reads {
        match (&self.marks, &self.scales) {
            (None, None) => Reads::Nothing,
            (None, Some(_)) if self.graph.stats().weights.is_none() => Reads::Offsets,
            _ => Reads::Entries,
        }
    }

    /// Sums the degrees in a pass of their own.
    pub fn sum(&mut self, io: IoContext<'_>) -> Result<()> {
        let (graph, reads) = (self.graph, self.reads());
        if reads == Reads::Nothing {
            return Ok(());
        }
        io.progress.begin("summing degrees", graph.stats().rows, Unit::Rows);
        graph.walk(reads == Reads::Entries, io.progress, |segment| self.add(&segment))
    }

    /// Takes the graph's next segment.
    #[inline]
    pub fn add(&mut self, segment: &Segment<'_>) -> Result<()> {
        let row = segment.at.row;
        self.has_loop |= self.marks.is_some() && segment.columns.contains(&(row as u32));
        self.sum = match self.graph.stats().weights {
            Some(_) => segment.weights.iter().fold(self.sum, |sum, weight| sum + weight),
            None => segment.degree as f64,
        };
        if !segment.is_last() {
            return Ok(());
        }
        if let Some(marks) = &mut self.marks {
            marks.push(u8::from(self.has_loop))?;
        }
        if let Some(scales) = &mut self.scales {
            scales.push(row, self.sum + f64::from(self.adds_loops && !self.has_loop))?;
        }
        (self.sum, self.has_loop) = (0.0, false);
        Ok(())
    }

    /// Makes the scales, once every segment has been added.
    pub fn finish(self, io: IoContext<'_>) -> Result<Normalization> {
        let Self { graph, real, adds_loops, .. } = self;
        let has_loop = self.marks.map(RowWriter::finish).transpose()?;
        let result_scales = self.scales.map(|scales| scales.words.finish()).transpose()?;
        let is_square = graph.stats().rows == graph.stats().columns;
        let operand_scales = match *self.scaling {
            Scaling::MeanOf(ref other) => Some(mean_scales(other, real, io)?),
            Scaling::View { norm: Norm::Sym, .. } if is_square => result_scales.clone(),
            Scaling::View { name, norm, .. } if Scaling::scales_operand(norm) => {
                let scales = Scales::new(name, norm, real, io)?;
                Some(column_scales(graph, adds_loops, has_loop.is_some(), scales, io)?)
            }
            Scaling::View { .. } => None,
        };
        Ok(Normalization { adds_loops, has_loop, result_scales, operand_scales })
    }
}

/// One over the count of entries in each row.
fn mean_scales(graph: &Graph<'_>, real: Dtype, io: IoContext<'_>) -> Result<RowValues> {
    let mut scales = Scales::new("", Norm::Row, real, io)?;
    io.progress.begin("counting degrees", graph.stats().rows, Unit::Rows);
    graph.walk(false, io.progress, |segment| match segment.is_last() {
        true => scales.push(segment.at.row, segment.degree as f64),
        false => Ok(()),
    })?;
    scales.words.finish()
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
        let mark = |index: usize| has_loop[index] = u8::from(fills);
        add_columns(graph, columns.start, sums, io.progress, mark)?;
        for (column, (sum, &has_loop)) in columns.zip(sums.iter().zip(&*has_loop)) {
            scales.push(column, sum + f64::from(adds_loops && has_loop == 0))?;
        }
    }
    scales.words.finish()
}
