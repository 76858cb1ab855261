//! What a writer makes of finished rows that do not go straight to their file: it keeps those that
//! are picked, adds them to the sum of the hops, and converts them.

use std::ops::Range;

use spmill_kernels::cpu::Isa;
use spmill_matrix::{Block, BlockMut, Dtype, Real};
use spmill_storage::Buffer;

use super::hop::Strip;
use crate::{
    Result,
    compute::{copy::write_rows, select::RowSelection},
    data::row_values::{BUFFER, RowValues, Wanted},
};

/// Where one hop's rows go.
pub struct Outlet<'a> {
    pub isa: Isa,
    pub out: Option<Strip<'a>>,
    pub term: Option<Term<'a>>,
    /// The rows that results have, if not all.
    pub picks: Option<&'a RowSelection>,
    /// Whether the hop computes the others too.
    pub sifts: bool,
}

/// A hop's part in the weighted sum.
pub struct Term<'a> {
    pub weight: f64,
    /// The weight of hop 0, if that is what it is added to.
    pub first: Option<f64>,
    /// The sum before it and after it, which is unrounded until the last hop.
    pub from: Strip<'a>,
    pub to: Strip<'a>,
}

impl<'a> Outlet<'a> {
    /// The one place for the rows, if a kernel can write them as they are wanted there.
    pub fn direct(&self) -> Option<&Strip<'a>> {
        self.out
            .as_ref()
            .filter(|out| !self.sifts && self.term.is_none() && out.matrix.dtype().is_element())
    }

    pub fn is_wanted(&self) -> bool {
        self.out.is_some() || self.term.is_some()
    }

    /// Takes the hop's rows from `first` on, in the type of the computation.
    pub fn take(&self, first: u64, rows: Block<&[u8]>) -> Result<()> {
        let (computed, width) = (first..first + rows.rows() as u64, rows.width());
        let places = match self.picks.filter(|_| self.sifts) {
            Some(picks) => picks.within(computed)?,
            None => computed,
        };
        let row_bytes = width * rows.dtype().size();
        let step = (BUFFER / row_bytes).max(1);
        let [mut sifted, mut sums] =
            [Buffer::new(step * row_bytes)?, Buffer::new(step * row_bytes)?];
        for places in crate::ranges(places, step as u64) {
            let shape = [(places.end - places.start) as usize, width];
            let ids = self.picks.map(|picks| picks.0.get::<u32>(places.clone())).transpose()?;
            let mut sifted = Block::packed(&mut sifted[..], rows.dtype(), shape);
            let kept = match ids.as_ref().filter(|_| self.sifts) {
                Some(ids) => {
                    sifted.copy_rows(
                        rows,
                        ids.iter().map(|&id| (u64::from(id) - first) as usize).enumerate(),
                    );
                    sifted.view()
                }
                None => rows.slice(
                    (places.start - first) as usize..(places.end - first) as usize,
                    0..width,
                ),
            };
            if let Some(out) = &self.out {
                write_rows(self.isa, kept, &out.matrix, [places.start, out.columns.start])?;
            }
            if let Some(term) = &self.term {
                let nodes = ids.as_deref().map_or((&places).into(), Wanted::Picked);
                term.add(
                    self.isa,
                    places.start,
                    nodes,
                    kept,
                    Block::packed(&mut sums[..], rows.dtype(), shape),
                )?;
            }
        }
        Ok(())
    }
}

impl Term<'_> {
    fn add(
        &self,
        isa: Isa,
        place: u64,
        nodes: Wanted<'_>,
        rows: Block<&[u8]>,
        mut sums: BlockMut<'_>,
    ) -> Result<()> {
        let Strip { matrix, columns } = &self.from;
        match self.first {
            Some(_) => nodes.read(matrix, columns.start, &mut sums)?,
            None => matrix.read([place, columns.start], &mut sums)?,
        }
        let weights = [self.first.unwrap_or(1.0), self.weight];
        match rows.dtype() {
            Dtype::F64 => weigh::<f64>(sums.values_mut(), rows.values(), weights),
            _ => weigh::<f32>(sums.values_mut(), rows.values(), weights),
        }
        write_rows(isa, sums.view(), &self.to.matrix, [place, self.to.columns.start])
    }
}

fn weigh<T: Real>(sums: &mut [T], terms: &[T], weights: [f64; 2]) {
    let [own, weight] = weights.map(T::round_from);
    for (sum, &term) in sums.iter_mut().zip(terms) {
        let next = own * *sum + weight * term;
        *sum = if next.is_nan() { T::NAN } else { next };
    }
}

/// Writes args that count the picked rows' entries as positions in the whole matrix.
pub fn write_args(
    shifts: &RowValues,
    rows: Range<u64>,
    args: Block<&[u8]>,
    to: &Strip<'_>,
) -> Result<()> {
    let (width, mut rest) = (args.width(), args.values::<i64>());
    for rows in crate::ranges(rows, (BUFFER / 8 / width).max(1) as u64) {
        let shifts = shifts.get::<i64>(rows.clone())?;
        let args = rest.split_off(..shifts.len() * width).expect("each row has a shift");
        let shifted: Vec<i64> = args
            .chunks(width)
            .zip(&shifts)
            .flat_map(|(row, shift)| row.iter().map(move |arg| arg + shift))
            .collect();
        let block =
            Block::packed(bytemuck::cast_slice(&shifted), Dtype::I64, [shifts.len(), width]);
        to.matrix.write([rows.start, to.columns.start], block)?;
    }
    Ok(())
}
