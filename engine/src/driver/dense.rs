//! What the operations on dense values share: how types combine, and how one pass is planned.

use spmill_matrix::Dtype;
use spmill_planner::schedule::{Demand, DenseLocation, Forecast, Tiles};

use super::{Facts, Outline, Part, Scope, Types, value::DenseFacts};
use crate::Result;

impl Types {
    /// Those of arithmetic on such values: the widest float among them, or else f32.
    pub fn computed_from(operands: impl Iterator<Item = Self>) -> Self {
        let floats = operands.filter(|types| types.nominal.is_float());
        Self::joining(floats).floating()
    }

    /// Those that hold all of such values, side by side.
    pub fn joining(parts: impl Iterator<Item = Self>) -> Self {
        let (nominal, exact): (Vec<_>, Vec<_>) = parts.map(|x| (x.nominal, x.exact)).unzip();
        Self { nominal: common(&nominal), exact: common(&exact) }
    }
}

fn common(dtypes: &[Dtype]) -> Dtype {
    let signed = |dtype: &Dtype| matches!(dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64);
    match dtypes {
        [] => Dtype::F32,
        [first, others @ ..] if others.iter().all(|other| other == first) => *first,
        _ if dtypes.contains(&Dtype::F64) => Dtype::F64,
        _ if dtypes.iter().any(|dtype| dtype.is_float()) => Dtype::F32,
        _ if !dtypes.contains(&Dtype::U64) => Dtype::I64,
        // No integer has the range of both, so this is NumPy's answer too.
        _ if dtypes.iter().any(signed) => Dtype::F64,
        _ => Dtype::U64,
    }
}

impl DenseFacts {
    /// Whether it is stored column by column.
    pub fn is_crosswise(&self) -> bool {
        !self.row_major && self.shape.axes().len() == 2
    }

    /// Whether it is in memory, row by row, and so can be read where it lies.
    pub fn lies_ready(&self) -> bool {
        self.place.in_memory && !self.is_crosswise()
    }

    /// The bytes of a slot that a row takes as `dtype`, which are none if it can be lent.
    pub fn row_bytes(&self, dtype: Dtype) -> u64 {
        let lent = self.place.in_memory && self.place.dtype == dtype && self.row_major;
        if lent { 0 } else { self.shape.columns() * dtype.size() as u64 }
    }

    /// The bytes of a file that reading it once takes.
    pub fn file_bytes(&self) -> u64 {
        if self.place.in_memory { 0 } else { self.shape.count() * self.place.dtype.size() as u64 }
    }
}

impl Outline {
    fn only(&self) -> &DenseFacts {
        let Facts::Dense(only) = &self.results[&Part::ONLY] else { unreachable!("it is dense") };
        only
    }

    /// The type and whereabouts of its one dense result.
    pub fn place(&self) -> DenseLocation {
        self.only().place
    }
}

impl Scope<'_, '_> {
    /// Cuts the one pass that makes an outline's result, and adds its counts and cost to the outline.
    /// A given number of row chunks is the fewest: the job's may be meant for its products.
    pub fn cut(
        &self,
        outline: &mut Outline,
        demand: Demand,
        operands: &[DenseFacts],
    ) -> Result<Tiles> {
        let (host, machine) = (self.host(), self.host().machine());
        let demand = Demand { row_chunks: self.chunks()?.rows.unwrap_or(1), ..demand };
        let tiles = demand.cut(&machine).map_err(|budget_error| host.budget_error(budget_error))?;
        let host_bytes = machine.overhead() + tiles.ring.footprint() + demand.scratch;
        let mut forecast = Forecast { host_bytes, ..Forecast::default() };
        let read = operands.iter().map(DenseFacts::file_bytes).fold(0, u64::saturating_add);
        forecast.add_transfer(&machine, read, outline.only().file_bytes(), 0);
        let [rows, columns] = tiles.counts();
        (outline.course.chunks, outline.course.forecast) = ([rows, columns, 1], Some(forecast));
        Ok(tiles)
    }
}
