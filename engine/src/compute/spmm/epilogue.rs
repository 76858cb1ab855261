//! What a writer makes of finished rows that do not go straight to their file: it keeps those that
//! are picked, adds them to the sum of the hops, and converts them.

use std::ops::Range;

use spmill_kernels::cpu::Isa;
use spmill_matrix::{Block, Dtype, Real};
use spmill_storage::Buffer;

use super::column_slice::ColumnSlice;
use crate::{
    Result,
    compute::{copy::write_rows, select::RowSelection},
    data::row_values::{BUFFER, RowValues, Wanted},
};

/// Where one hop's rows go.
pub struct Epilogue<'a> {
    pub isa: Isa,
    pub out: Option<ColumnSlice<'a>>,
    pub term: Option<SumTerm<'a>>,
    /// The rows that results have, if not all.
    pub picks: Option<&'a RowSelection>,
    /// The positions of the results' rows among the rows that the hop computes, if it computes others too.
    pub sieve: Option<&'a RowSelection>,
}

/// A hop's part in the weighted sum.
pub struct SumTerm<'a> {
    pub weight: f64,
    /// The weight of hop 0, if that is what it is added to.
    pub first: Option<f64>,
    /// The sum before it and after it, which is unrounded until the last hop.
    pub from: ColumnSlice<'a>,
    pub to: ColumnSlice<'a>,
}

impl<'a> Epilogue<'a> {
    /// The one place for the rows, if a kernel can write them as they are wanted there.
    pub fn direct(&self) -> Option<&ColumnSlice<'a>> {
        self.out.as_ref().filter(|out| {
            self.sieve.is_none() && self.term.is_none() && out.matrix.dtype().is_element()
        })
    }

    pub fn is_wanted(&self) -> bool {
        self.out.is_some() || self.term.is_some()
    }

    /// Takes the hop's rows from `first` on, unrounded.
    pub fn take(&self, first: u64, rows: Block<&[u8]>) -> Result<()> {
        let (computed, width) = (first..first + rows.rows() as u64, rows.width());
        let places = match self.sieve {
            Some(sieve) => sieve.within(computed)?,
            None => computed,
        };
        // Each row of a batch takes its values, or its node's number, in each buffer.
        let row_bytes = width * rows.dtype().size();
        let step = (BUFFER / row_bytes.max(16)).max(1);
        let mut sifted = Vec::new();
        for places in crate::ranges(places, step as u64) {
            let kept = match self.sieve {
                Some(sieve) => sift(rows, first, &sieve.0.get(places.clone())?, &mut sifted),
                None => rows.slice(
                    (places.start - first) as usize..(places.end - first) as usize,
                    0..width,
                ),
            };
            if let Some(out) = &self.out {
                write_rows(self.isa, kept, &out.matrix, [places.start, out.columns.start])?;
            }
            if let Some(term) = &self.term {
                term.add(self.isa, places, self.picks, kept)?;
            }
        }
        Ok(())
    }
}

/// Copies the `wanted` rows into `room`. Those in `rows` count from `first`.
fn sift<'r>(
    rows: Block<&[u8]>,
    first: u64,
    wanted: &[u32],
    room: &'r mut Vec<u64>,
) -> Block<&'r [u8]> {
    let (dtype, shape) = (rows.dtype(), [wanted.len(), rows.width()]);
    room.resize((shape[0] * shape[1] * dtype.size()).div_ceil(size_of::<u64>()), 0);
    let moves = wanted.iter().map(|&row| (u64::from(row) - first) as usize).enumerate();
    Block::packed(bytemuck::cast_slice_mut(room), dtype, shape).copy_rows(rows, moves);
    Block::packed(bytemuck::cast_slice(room), dtype, shape)
}

impl SumTerm<'_> {
    /// Adds `rows`, which have these `places` in the result, to the sum.
    fn add(
        &self,
        isa: Isa,
        places: Range<u64>,
        picks: Option<&RowSelection>,
        rows: Block<&[u8]>,
    ) -> Result<()> {
        let (place, shape) = (places.start, [rows.rows(), rows.width()]);
        let mut room = Buffer::new(shape[0] * shape[1] * rows.dtype().size())?;
        let mut sums = Block::packed(&mut room[..], rows.dtype(), shape);
        let ColumnSlice { matrix, columns } = &self.from;
        // Hop 0 has every node's row, and a running sum only the result's.
        match picks.filter(|_| self.first.is_some()) {
            Some(picks) => {
                Wanted::Picked(&picks.0.get(places)?).read(matrix, columns.start, &mut sums)?
            }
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
    to: &ColumnSlice<'_>,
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
