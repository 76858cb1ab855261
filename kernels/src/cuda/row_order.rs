//! The order in which a narrow kernel takes its rows.
//!
//! A warp holds several narrow rows, and is busy until the longest ends. So rows of like lengths are put
//! side by side. Each row is still summed by its own threads, so the order changes no bit.

use spmill_matrix::SEGMENT;

/// Rows are sorted within windows of this many, which keeps a warp's results near each other.
const WINDOW: usize = 4096;

/// Whether a warp holds two or more rows of this width.
pub fn is_narrow(width: usize) -> bool {
    width <= 64
}

/// Fills `order` with the rows of each window, the longest first. They count from the window's start.
pub fn order_rows(offsets: &[u32], order: &mut [u16]) {
    for (first, order) in (0..).step_by(WINDOW).zip(order.chunks_mut(WINDOW)) {
        let bounds = offsets[first..=first + order.len()].array_windows();
        let ranks = bounds.map(|&[start, end]| SEGMENT - steps((end - start) as usize));
        let mut starts = [0; SEGMENT + 2];
        ranks.clone().for_each(|rank| starts[rank + 1] += 1);
        for rank in 0..=SEGMENT {
            starts[rank + 1] += starts[rank];
        }
        for (row, rank) in ranks.enumerate() {
            order[starts[rank]] = row as u16;
            starts[rank] += 1;
        }
    }
}

/// The steps in which a row is finished: one for each entry or, if it is long, for each segment.
fn steps(entries: usize) -> usize {
    if entries <= SEGMENT { entries } else { entries.div_ceil(SEGMENT).min(SEGMENT) }
}

#[cfg(test)]
mod tests {
    use spmill_matrix::mix;

    use super::*;
    use crate::cuda::quads;

    /// The share of a warp's lanes that work, if each warp takes as long as its longest row.
    fn busy_share(lengths: impl Iterator<Item = usize>, width: usize) -> f64 {
        let lanes = Vec::from_iter(lengths.flat_map(|len| vec![1 + steps(len); quads(width)]));
        let held: usize = lanes.chunks(32).map(|warp| 32 * warp.iter().max().unwrap()).sum();
        lanes.iter().sum::<usize>() as f64 / held as f64
    }

    #[test]
    fn ordered_rows_keep_the_lanes_busy_on_a_power_law() {
        let degree = |row| (5.0 * ((mix(row) >> 11) as f64 / 2f64.powi(53)).powf(-0.7)) as usize;
        let lengths = Vec::from_iter((1..=10_000).map(degree));
        let mut offsets = vec![0];
        lengths.iter().for_each(|&len| offsets.push(offsets[offsets.len() - 1] + len as u32));
        let mut order = vec![0; lengths.len()];
        order_rows(&offsets, &mut order);

        let mut rows = Vec::from_iter(
            (0..order.len()).map(|at| at / WINDOW * WINDOW + usize::from(order[at])),
        );
        assert!(busy_share(lengths.iter().copied(), 1) < 0.3);
        for width in [1, 7, 16, 47, 64] {
            let share = busy_share(rows.iter().map(|&row| lengths[row]), width);
            assert!(share > 0.85, "{share} at width {width}");
        }
        rows.sort_unstable();
        assert!(rows.into_iter().eq(0..lengths.len()));
    }
}
