//! Cuts a matrix's rows into chunks of equal work, reading its offsets once and in order.

use std::ops::Range;

use spmill_matrix::{SEGMENT, SparseStats, first_where};

/// The offsets that are held at a time.
const BATCH: u64 = 8 << 10;

/// A place where a matrix can be cut: at the start of a row, or between two of its segments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    /// The row that goes on from here.
    pub row: u64,
    /// The entries of that row that lie before the cut.
    pub within: u64,
    /// All the entries that lie before the cut.
    pub entry: u64,
}

/// What lies between two cuts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk(pub Cut, pub Cut);

impl Chunk {
    /// The rows that it has any part of.
    pub fn rows(&self) -> Range<u64> {
        self.0.row..self.1.row + u64::from(self.1.within > 0)
    }

    /// The rows that end in it.
    pub fn finished_rows(&self) -> Range<u64> {
        self.0.row..self.1.row
    }

    /// Its entries.
    pub fn entries(&self) -> Range<u64> {
        self.0.entry..self.1.entry
    }
}

/// The work of a chunk, as the bytes that it takes in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weights {
    /// For each row.
    pub row: u64,
    /// For each entry.
    pub entry: u64,
}

impl Weights {
    /// The work of the whole matrix.
    pub fn total(&self, stats: &SparseStats) -> u128 {
        self.before(stats.rows, stats.nnz)
    }

    /// The most by which a chunk exceeds an even share: a row at each end, and a segment.
    pub fn excess(&self) -> u64 {
        2 * self.row + SEGMENT as u64 * self.entry
    }

    fn before(&self, row: u64, entry: u64) -> u128 {
        u128::from(row) * u128::from(self.row) + u128::from(entry) * u128::from(self.entry)
    }
}

/// Cuts a matrix `count` ways, and yields the chunks that are not empty. `read(first, into)` fills
/// `into` with the offsets from that of row `first` on.
pub fn chunks<E>(
    stats: SparseStats,
    weights: Weights,
    count: u64,
    mut read: impl FnMut(u64, &mut [u64]) -> Result<(), E>,
) -> impl Iterator<Item = Result<Chunk, E>> {
    let (rows, nnz, total) = (stats.rows, stats.nnz, weights.total(&stats));
    let (mut first, mut offsets) = (0, vec![0]);

    // The first cut that has at least `goal` work before it.
    let mut cut_at = move |goal: u128| {
        let before =
            |first, offsets: &[u64], i: usize| weights.before(first + i as u64, offsets[i]);
        while before(first, &offsets, offsets.len() - 1) < goal {
            first += offsets.len() as u64 - 1;
            if first == rows {
                return Ok(Cut { row: rows, within: 0, entry: nnz });
            }
            offsets.resize((rows - first).min(BATCH) as usize + 1, 0);
            read(first, &mut offsets)?;
        }
        let last = offsets.len() - 1;
        let high = first_where(1.min(last as u64)..last as u64, |i| {
            before(first, &offsets, i as usize) >= goal
        }) as usize;
        let low = high.saturating_sub(1);
        let missing =
            goal.saturating_sub(before(first, &offsets, low)).div_ceil(weights.entry.into());
        let within = (missing as u64).next_multiple_of(SEGMENT as u64);
        Ok(match offsets[low] + within {
            entry if entry < offsets[high] => Cut { row: first + low as u64, within, entry },
            _ => Cut { row: first + high as u64, within: 0, entry: offsets[high] },
        })
    };

    let mut start = Cut::default();
    (1..=count).filter_map(move |index| {
        let end = match index == count {
            true => Ok(Cut { row: rows, within: 0, entry: nnz }),
            false => cut_at((total * u128::from(index)).div_ceil(count.into())),
        };
        let chunk = end.map(|end| Chunk(std::mem::replace(&mut start, end), end));
        chunk.map(|chunk| (chunk.0 != chunk.1).then_some(chunk)).transpose()
    })
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use proptest::prelude::*;

    use super::*;

    fn cut(offsets: &[u64], weights: Weights, count: u64) -> Vec<Chunk> {
        let rows = offsets.len() as u64 - 1;
        let stats = SparseStats::estimate(rows, 1, offsets[rows as usize], None);
        let read = |first: u64, into: &mut [u64]| {
            into.copy_from_slice(&offsets[first as usize..][..into.len()]);
            Ok::<_, Infallible>(())
        };
        chunks(stats, weights, count, read).flatten().collect()
    }

    #[test]
    fn offsets_past_two_to_the_31_keep_every_entry() {
        let chunks = cut(&[0, (1 << 31) - 1, (1 << 31) + 4], Weights { row: 512, entry: 4 }, 1000);
        let entries = |chunk: &Chunk| chunk.1.entry - chunk.0.entry;
        assert_eq!(chunks.len(), 1000);
        assert_eq!(chunks.iter().map(entries).sum::<u64>(), 2_147_483_652);
        let last = chunks[999];
        assert_eq!((last.rows(), last.1.entry - ((1 << 31) - 1)), (0..2, 5));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn chunks_tile_the_matrix_and_stay_within_their_share(
            degrees in prop::collection::vec(prop_oneof![0..3u64, 0..40u64, 254..259u64, 0..3000u64], 0..60),
            repeat in prop_oneof![Just(1), Just(400)],
            (row, entry, count) in (1..2000u64, 1..13u64, 1..200u64),
        ) {
            let degrees = degrees.repeat(repeat);
            let sums = degrees.iter().scan(0, |sum, degree| { *sum += degree; Some(*sum) });
            let offsets: Vec<u64> = [0].into_iter().chain(sums).collect();
            let (weights, nnz) = (Weights { row, entry }, offsets[degrees.len()]);
            let share = (degrees.len() as u64 * row + nnz * entry).div_ceil(count);

            let mut at = Cut::default();
            for chunk @ Chunk(start, end) in cut(&offsets, weights, count) {
                prop_assert_eq!(start, at);
                prop_assert_eq!(end.entry, offsets[end.row as usize] + end.within);
                prop_assert!(end.within == 0 || end.within % 256 == 0 && end.within < degrees[end.row as usize]);
                let work = chunk.rows().count() as u64 * row + (end.entry - start.entry) * entry;
                prop_assert!(work <= share + weights.excess());
                at = end;
            }
            prop_assert_eq!(at, Cut { row: degrees.len() as u64, within: 0, entry: nnz });
        }
    }
}
