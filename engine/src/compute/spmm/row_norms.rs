//! The norms that depend on a row's weights in other ways than through their sum: `l2` and `softmax`.
//!
//! One walk summarises each row, and a second writes its entries, so a row may be of any length.

use spmill_kernels::cpu::exp;
use spmill_matrix::{Codec, Dtype, Norm};
use spmill_storage::{IoContext, StoreWriter, Unit};

use crate::{
    Result,
    data::{graph::Graph, row_values::RowWriter},
};

/// What a norm needs to know of a row: its greatest weight, or greatest size, and a sum of terms that
/// are taken relative to that one, so that none overflows.
#[derive(Clone, Copy)]
struct RowSummary {
    peak: f64,
    sum: f64,
}

impl RowSummary {
    const EMPTY: Self = Self { peak: f64::NEG_INFINITY, sum: 0.0 };

    /// Takes the row's next weights, and rescales the sum if they hold a new peak.
    fn add(&mut self, norm: Norm, weights: &[f64]) {
        let size = |&weight: &f64| if norm == Norm::L2 { weight.abs() } else { weight };
        let earlier = *self;
        self.peak = weights.iter().map(size).fold(self.peak, f64::max);
        if earlier.sum != 0.0 {
            self.sum *= self.term(norm, earlier.peak);
        }
        self.sum = weights.iter().fold(self.sum, |sum, &weight| sum + self.term(norm, weight));
    }

    /// Returns what a weight adds to the sum.
    fn term(&self, norm: Norm, weight: f64) -> f64 {
        match norm {
            Norm::L2 if weight == 0.0 => 0.0,
            Norm::L2 => (weight / self.peak) * (weight / self.peak),
            _ if weight == f64::NEG_INFINITY => 0.0,
            _ => exp(weight - self.peak),
        }
    }

    /// Returns a weight's new value, once the whole row has been added.
    fn normalized(&self, norm: Norm, weight: f64) -> f64 {
        let scaled = match norm {
            Norm::L2 if self.sum == 0.0 => 0.0,
            Norm::L2 => weight / self.peak / self.sum.sqrt(),
            _ => self.term(norm, weight) / self.sum,
        };
        // Processors disagree on the sign of a new NaN.
        if scaled.is_nan() { f64::NAN } else { scaled }
    }
}

/// Writes the graph under `l2` or `softmax`, in f64.
pub fn with_row_norm(graph: &Graph<'_>, norm: Norm, io: IoContext<'_>) -> Result<Graph<'static>> {
    let stats = graph.stats();
    let mut peaks = RowWriter::new(Dtype::F64, io)?;
    let mut sums = RowWriter::new(Dtype::F64, io)?;
    let mut row = RowSummary::EMPTY;
    io.progress.begin("measuring the rows", stats.rows, Unit::Rows);
    graph.walk(true, io.progress, |segment| {
        row.add(norm, segment.weights);
        if segment.is_last() {
            peaks.push(row.peak)?;
            sums.push(row.sum)?;
            row = RowSummary::EMPTY;
        }
        Ok(())
    })?;

    let (peaks, sums) = (peaks.finish()?, sums.finish()?);
    let mut summaries = peaks.iter::<f64>().zip(sums.iter::<f64>());
    let shape = [stats.rows, stats.columns];
    let mut writer = StoreWriter::new(io.scratch_file()?, shape, Some(Dtype::F64), Codec::Raw)?;
    io.progress.begin("scaling the graph", stats.rows, Unit::Rows);
    graph.walk(true, io.progress, |segment| {
        if segment.at.within == 0 {
            let (peak, sum) = summaries.next().expect("each row has one");
            row = RowSummary { peak: peak?, sum: sum? };
        }
        for (column, weight) in segment.entries() {
            writer.push(segment.at.row as u32, column, row.normalized(norm, weight))?;
        }
        Ok(())
    })?;
    Ok(Graph::Stored(writer.finish()?))
}
