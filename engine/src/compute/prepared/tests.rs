//! Holds every layout, whether or not a tuner would choose it, to the bits of the definition.

use std::array;

use bytemuck::{cast_slice, cast_slice_mut};
use spmill_matrix::{Element, SEGMENT};

use super::{tuning::Layout, *};

/// A square matrix with communities, whose ids are scattered. It has empty rows, rows on either side of
/// a segment's length, a hub, a band, and a stretch of long rows.
struct Sample {
    offsets: Vec<u32>,
    columns: Vec<u32>,
}

impl Sample {
    fn new(nodes: u32) -> Self {
        let (mut offsets, mut columns) = (vec![0], Vec::new());
        let communities = nodes / 50;
        for row in 0..nodes {
            let len = match row {
                5 => 20_000,
                7..10 => 248 + row,
                300..900 => 100 + scramble(row) % 200,
                _ => scramble(row) % 9,
            };
            let member =
                |entry| row % communities + communities * (scramble(31 * row + entry) % 50);
            let mut own = Vec::from_iter((0..len).map(member));
            if (100..200).contains(&row) {
                own = vec![row - 100, row - 99, row + 7];
            }
            own.sort_unstable();
            columns.extend(own);
            offsets.push(columns.len() as u32);
        }
        Self { offsets, columns }
    }

    /// Sums each segment from left to right, and then the segments.
    fn product<T: Lane>(&self, weights: &[T], x: &[T], width: usize, reduce: Reduce) -> Vec<T> {
        let value = |entries: &[usize], column: usize| {
            let term = |&entry: &usize| {
                let weight = weights.get(entry).map_or(T::ONE, |&weight| weight);
                weight * x[self.columns[entry] as usize * width + column]
            };
            let add = |sum, term| sum + term;
            let sums = entries.chunks(SEGMENT).map(|each| each.iter().map(term).fold(T::ZERO, add));
            let count = if reduce == Reduce::Mean { entries.len().max(1) } else { 1 };
            let value = sums.fold(T::ZERO, add) / T::from_count(count as u64);
            if value.widen().is_nan() { T::round_from(f64::NAN) } else { value }
        };
        let rows = self
            .offsets
            .array_windows()
            .map(|&[start, end]| Vec::from_iter(start as usize..end as usize));
        rows.flat_map(|entries| (0..width).map(move |column| value(&entries, column))).collect()
    }
}

fn scramble(number: u32) -> u32 {
    (u64::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 37) as u32
}

fn values<T: Lane>(count: usize) -> Vec<T> {
    (0..count).map(|index| T::round_from((index as f64).sin())).collect()
}

fn check_layouts<T: Lane>(nodes: u32, is_weighted: bool) {
    let (sample, shape) = (Sample::new(nodes), [nodes.into(); 2]);
    let weights = values::<T>(if is_weighted { sample.columns.len() } else { 0 });
    let given = is_weighted.then_some(&weights[..]);
    let matrix = Csr::new(shape, &sample.offsets, &sample.columns, given).unwrap();
    let any = [Layout::Tile, Layout::Direct, Layout::ByLength, Layout::ByCommunity, Layout::Packed];
    let mut cases = vec![(1, &[Layout::Tile, Layout::Sliced][..]), (3, &any[..4])];
    if nodes < 10_000 {
        cases.extend([2, 7].map(|width| (width, &any[..4])));
        cases.extend([16, 47, 65, 100, 150, 256].map(|width| (width, &any[..])));
    }
    for ((width, layouts), reduce) in
        cases.into_iter().flat_map(|case| [Reduce::Sum, Reduce::Mean].map(|each| (case, each)))
    {
        // Padding points at the lowest columns, so it would spread what they hold.
        let mut x = values::<T>(nodes as usize * width);
        let special: [T; 3] =
            array::from_fn(|at| T::round_from([f64::INFINITY, -f64::NAN, -0.0][at]));
        x[..3].copy_from_slice(&special);
        let want = sample.product(&weights, &x, width, reduce);
        for (&isa, threads) in Isa::available().iter().zip([3, 1, 2, 2]) {
            let cpu = Cpu { isa, pool: ForkJoinPool::new(threads) };
            let allowance = &mut Allowance::new(1 << 30);
            let mut held = Layouts::<T>::new(&matrix, allowance).unwrap();
            for &layout in layouts {
                let mut y = vec![T::ONE; want.len()];
                let signature = Signature { dtype: <T as Element>::DTYPE, width, reduce };
                let call = &mut Call {
                    cpu: &cpu,
                    signature,
                    x: cast_slice(&x),
                    y: cast_slice_mut(&mut y),
                };
                assert!(
                    held.make(layout, &cpu.pool, allowance)
                        && held.multiply(layout, call, allowance).is_some()
                );
                let is_same = cast_slice::<_, u8>(&y) == cast_slice::<_, u8>(&want);
                assert!(is_same, "{layout:?} on {}, {signature:?}", isa.name());
            }
        }
    }
}

#[test]
fn every_layout_gives_the_defined_bits_on_every_instruction_set() {
    // The larger matrix has columns that 16 bits cannot number.
    for (nodes, is_weighted) in [(1000, true), (1050, false), (70_000, true), (70_050, false)] {
        check_layouts::<f32>(nodes, is_weighted);
        check_layouts::<f64>(nodes, is_weighted);
    }
}

#[test]
fn a_layout_that_is_past_the_allowance_is_not_made_until_another_is_discarded() {
    let sample = Sample::new(70_000);
    let matrix = Csr::new::<f32, _>([70_000; 2], &sample.offsets, &sample.columns, None).unwrap();
    let (pool, allowance) = (ForkJoinPool::new(1), &mut Allowance::new(4 << 20));
    let mut held = Layouts::<f32>::new(&matrix, allowance).unwrap();
    assert!(held.make(Layout::ByLength, &pool, allowance));
    assert!(!held.make(Layout::ByCommunity, &pool, allowance));
    held.discard(Layout::ByLength, allowance);
    assert!(held.make(Layout::ByCommunity, &pool, allowance));
}

#[test]
fn communities_are_found_under_scattered_ids_and_not_where_there_are_none() {
    let (nodes, communities) = (5000, 100);
    let offsets = Vec::from_iter((0..=nodes).map(|row| 12 * row));
    let columns = |column: &dyn Fn(u32) -> u32| Vec::from_iter((0..12 * nodes).map(column));
    let mix = |entry| scramble(scramble(entry));
    let inside = columns(&|entry| entry / 12 % communities + communities * (mix(entry) % 50));
    let order = row_orders::by_community(&offsets, &inside).unwrap();
    let changes =
        order.array_windows().filter(|&&[one, next]| one % communities != next % communities);
    assert!(changes.count() < 5 * communities as usize);

    let (nodes, anywhere) = (200_000, |entry| mix(entry) % 200_000);
    let offsets = Vec::from_iter((0..=nodes).map(|row| 12 * row));
    assert!(
        row_orders::by_community(&offsets, &Vec::from_iter((0..12 * nodes).map(anywhere)))
            .is_none()
    );
}
