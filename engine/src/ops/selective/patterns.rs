//! The patterns that choose a product's entries by position: a mask, what is excluded, and the diagonal.

use spmill_matrix::{Codec, option};
use spmill_planner::{
    job::{Diagonal, Matmul, Operand},
    schedule::{Extent, step_cost},
};
use spmill_storage::{IoContext, StoreWriter, Unit};

use crate::{
    Error, Result,
    compute::{select::IndexList, selective::Filter},
    data::{graph::Graph, meta::SparseMeta},
    ops::SHAPE_ADVICE,
    step::{PlanContext, StepContext},
};

/// The sizes of a product's patterns.
pub struct PatternSizes {
    pub mask: Option<Extent>,
    pub excluded: Vec<Extent>,
}

impl PatternSizes {
    /// Checks the patterns against the full product's `shape`, if that is known, and estimates their
    /// sizes for so many chosen `rows`.
    pub fn estimate(
        op: &Matmul,
        context: &PlanContext<'_, '_>,
        shape: Option<[u64; 2]>,
        rows: u64,
    ) -> Result<Self> {
        let estimate = |operand: &Operand| {
            let pattern = context.sparse(operand)?;
            let keeps_shape = pattern.shape_known && !context.may_have_ids(operand);
            if let Some(shape) = shape.filter(|_| keeps_shape) {
                check_shape(&context.name(operand), pattern.axes(), shape)?;
            }
            let chosen = step_cost::likely_stats_of_rows(&pattern.stats, rows);
            let nnz = if op.rows.is_some() { chosen.nnz } else { pattern.stats.nnz };
            Ok::<_, Error>(extent(rows, nnz, pattern.longest_row()))
        };
        let mut mask = op.mask.as_ref().map(estimate).transpose()?;
        let mut excluded = op.exclude.iter().map(estimate).collect::<Result<Vec<_>>>()?;
        match op.diagonal {
            Some(Diagonal::Only) => mask = Some(extent(rows, rows, 1)),
            Some(_) => excluded.push(extent(rows, rows, 1)),
            None => {}
        }
        Ok(Self { mask, excluded })
    }

    pub fn of(filter: &Filter<'_>) -> Self {
        let counted = |pattern: &Graph<'_>| {
            let stats = pattern.stats();
            extent(stats.rows, stats.nnz, stats.max_degree)
        };
        Self {
            mask: filter.mask.as_ref().map(counted),
            excluded: filter.excluded.iter().map(counted).collect(),
        }
    }
}

fn extent(rows: u64, entries: u64, longest: u64) -> Extent {
    Extent { rows, row_bytes: 8, entries, entry_bytes: 4, longest }
}

fn check_shape(name: &str, own: [u64; 2], product: [u64; 2]) -> Result<()> {
    if own == product {
        return Ok(());
    }
    let ([rows, columns], [height, width]) = (own, product);
    Err(Error::job(format!(
        "{name} is {rows} x {columns}, but it must have the shape of the product, {height} x \
         {width}; {SHAPE_ADVICE}"
    ))
    .with_shapes(&own, &product))
}

/// Fetches the patterns for the `chosen` rows of a product of this `shape`.
pub fn fetch_filter<'a>(
    op: &Matmul,
    step: &mut StepContext<'_, 'a>,
    shape: [u64; 2],
    chosen: Option<&IndexList>,
) -> Result<Filter<'a>> {
    let io = step.io();
    let mut fetch = |operand: &Operand| {
        let pattern = fetch_pattern(operand, step, shape)?;
        chosen.map_or(Ok(pattern.clone()), |rows| rows.rows_of(&pattern, io))
    };
    let mut mask = op.mask.as_ref().map(&mut fetch).transpose()?;
    let mut excluded = op.exclude.iter().map(fetch).collect::<Result<Vec<_>>>()?;
    match op.diagonal {
        Some(Diagonal::Only) => mask = Some(diagonal(shape, chosen, io)?),
        Some(_) => excluded.push(diagonal(shape, chosen, io)?),
        None => {}
    }
    Ok(Filter { mask, excluded, threshold: op.threshold })
}

/// Fetches a pattern, which must have the product's shape. An edge list with no size takes that shape.
fn fetch_pattern<'a>(
    operand: &Operand,
    step: &mut StepContext<'_, 'a>,
    shape: [u64; 2],
) -> Result<Graph<'a>> {
    let (name, io) = (step.planning().name(operand), step.io());
    let (graph, is_unsized) = step.graph_apart(operand)?;
    let own = SparseMeta::of(&graph).axes();
    if own == shape || !is_unsized {
        return check_shape(&name, own, shape).map(|()| graph);
    }
    io.progress.begin("shaping the pattern", own[0], Unit::Rows);
    let mut writer = StoreWriter::new(io.scratch_file()?, shape, None, Codec::Raw)?;
    graph.walk(true, io.progress, |segment| {
        let (row, [height, width]) = (segment.at.row, shape);
        segment.columns.iter().try_for_each(|&column| {
            if row < height && u64::from(column) < width {
                return Ok(writer.push(row as u32, column, 1.0)?);
            }
            Err(Error::job(format!(
                "{name} has an entry in row {row} and column {column}, but the product is \
                     {height} x {width}; an edge's target is its row, unless it is read with {}",
                option!("transpose" = true)
            )))
        })
    })?;
    Ok(Graph::Stored(writer.finish()?))
}

/// Writes the `chosen` rows of the diagonal of a matrix of this shape.
fn diagonal(
    [rows, columns]: [u64; 2],
    chosen: Option<&IndexList>,
    io: IoContext<'_>,
) -> Result<Graph<'static>> {
    let shape = [chosen.map_or(rows, IndexList::count), columns];
    let mut writer = StoreWriter::new(io.scratch_file()?, shape, None, Codec::Raw)?;
    let mut push = |row: u32, own: u32| match u64::from(own) < columns {
        true => writer.push(row, own, 1.0).map_err(Error::from),
        false => Ok(()),
    };
    match chosen {
        Some(chosen) => chosen.iter().zip(0..).try_for_each(|(own, row)| push(row, own?))?,
        None => (0..rows as u32).try_for_each(|row| push(row, row))?,
    }
    Ok(Graph::Stored(writer.finish()?))
}
