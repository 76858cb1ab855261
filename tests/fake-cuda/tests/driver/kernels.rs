//! The shipped PTX, as it is and with bugs planted in it.

use cuda::{Kind, Result, Shape};

use crate::rig::{Rig, assert_violation, bytes_of};

const PTX: &str = include_str!("../../../../kernels/cuda/spmm.ptx");
const QUADS: u32 = 3;
const WIDTH: u32 = 4 * QUADS;

/// A square product for `accumulate_sum_f32`, in which each row is one run of `degree` entries.
struct Product {
    rows: u32,
    degree: u32,
}

/// Its last block is part empty, and its rows end with entries that the unrolled loop leaves.
const SMALL: Product = Product { rows: 37, degree: 7 };

fn scramble(n: u32) -> u32 {
    n.wrapping_mul(0x9e37_79b9) >> 8
}

fn value(n: u32) -> f32 {
    (scramble(n) % 2001) as f32 / 777.0 - 1.0
}

impl Product {
    fn column(&self, entry: u32) -> u32 {
        scramble(entry) % self.rows
    }

    fn expected(&self) -> Vec<u8> {
        bytes_of((0..self.rows * WIDTH).map(|i| {
            let entries = (0..self.degree).map(|k| i / WIDTH * self.degree + k);
            let terms = entries.map(|p| value(p) * value(self.column(p) * WIDTH + i % WIDTH));
            terms.fold(0.0, |sum, term| sum + term).to_bits()
        }))
    }

    fn run(&self, ptx: &str) -> Result<Vec<u8>> {
        let (&Self { rows, degree }, mut rig) = (self, Rig::seeded(0));
        let len = (rows * WIDTH * 4) as usize;
        let columns = rig.put(&bytes_of((0..rows * degree).map(|p| self.column(p))));
        let weights = rig.put(&bytes_of((0..rows * degree).map(|p| value(p).to_bits())));
        let x = rig.put(&bytes_of((0..rows * WIDTH).map(|i| value(i).to_bits())));
        let starts = rig.put(&bytes_of((0..=rows).map(|row| row * degree)));
        let targets = rig.put(&bytes_of(0..rows));
        let sums = rig.allocate(len)?;

        let stride_and_aligned = u64::from(WIDTH) | 1 << 32;
        let terms = [columns, weights, x, stride_and_aligned, QUADS.into()];
        let arguments = [&terms[..], &[sums, 0], &[starts, starts + 4, targets, 0, rows.into()]];
        let shape = Shape { grid: [rows.div_ceil(8), 1, 1], block: [2, 8, 1] };
        rig.run((ptx, "accumulate_sum_f32"), shape, &arguments.concat(), rig.streams[0])?;
        rig.get(sums, len)
    }

    fn run_with_bug(&self, right: &str, wrong: &str) -> Result<Vec<u8>> {
        assert!(PTX.contains(right), "the PTX no longer has `{right}`");
        self.run(&PTX.replace(right, wrong))
    }
}

#[test]
fn the_shipped_kernel_matches_a_plain_loop_bit_for_bit() {
    assert_eq!(SMALL.run(PTX), Ok(SMALL.expected()));
}

#[test]
fn a_guard_that_is_off_by_one_is_a_stray_access() {
    let outcome = SMALL.run_with_bug("setp.le.u64", "setp.lt.u64");
    assert_violation(outcome, Kind::StrayAccess, "thread [0, 5, 0], block [4, 0, 0]");
}

#[test]
fn a_wrong_stride_is_a_misaligned_access() {
    assert_violation(SMALL.run_with_bug(", 4;", ", 3;"), Kind::MisalignedAccess, "accumulate");
}

#[test]
fn two_threads_on_one_row_are_a_race() {
    assert_violation(SMALL.run_with_bug("%tid.y", "%tid.z"), Kind::Race, "two threads");
}

#[test]
fn wrong_arithmetic_and_unwritten_rows_change_the_result() {
    assert_ne!(SMALL.run_with_bug("add.rn.f32", "sub.rn.f32").unwrap(), SMALL.expected());
    let skipped = SMALL.run_with_bug("st.global.v4.f32", "// st.global.v4.f32").unwrap();
    assert!(skipped.iter().all(|&byte| byte == 0xff));
}

#[test]
fn a_launch_must_fit_the_device_and_the_kernel() {
    let mut rig = Rig::seeded(0);
    for (grid, block, words, fault) in [
        ([0, 1, 1], [1, 1, 1], 5, "empty"),
        ([1, 65_536, 1], [1, 1, 1], 5, "too large"),
        ([1, 1, 1], [32, 9, 1], 5, "over 256 threads"),
        ([1, 1, 1], [32, 8, 1], 4, "32 bytes of arguments"),
    ] {
        let stream = rig.streams[0];
        let outcome = rig.run((PTX, "place_f32"), Shape { grid, block }, &vec![0; words], stream);
        assert_violation(outcome, Kind::Misuse, fault);
    }
}

/// Each thread leaves its number in shared memory, and writes out its neighbour's.
const SWAP: &str = "
    .version 8.0
    .entry swap(.param .u64 out) {
        .reg .b32 %r<3>; .reg .b64 %rd; .reg .pred %p;
        .shared .align 4 .b8 numbers[16];
        ld.param.u64 %rd, [out];
        mad.wide.u32 %rd, %tid.x, 4, %rd;
        mad.lo.s32 %r0, %tid.x, 4, numbers;
        st.shared.u32 [%r0], %tid.x;
        st.global.u32 [%rd], 9;
        setp.lt.u32 %p, %tid.x, 4;
        @%p bar.sync 0;
        xor.b32 %r1, %r0, 4;
        ld.shared.u32 %r2, [%r1];
        st.global.u32 [%rd], %r2;
    }";

#[test]
fn threads_meet_in_shared_memory_only_across_a_barrier() {
    let run = |right: &str, wrong: &str| {
        let mut rig = Rig::seeded(0);
        let (out, shape) = (rig.allocate(16)?, Shape { grid: [1; 3], block: [4, 1, 1] });
        rig.run((&SWAP.replace(right, wrong), "swap"), shape, &[out], rig.streams[0])?;
        rig.get(out, 16)
    };
    assert_eq!(run("", ""), Ok(bytes_of([1, 0, 3, 2])));
    assert_violation(run("@%p bar.sync 0;", ""), Kind::Race, "no barrier");
    assert_violation(
        run("[%rd], 9", "[%rd], 9; mad.wide.s32 %rd, %tid.x, -4, %rd"),
        Kind::Race,
        "two threads",
    );
    assert_violation(run("[%r1]", "[%r1+16]"), Kind::StrayAccess, "shared memory");
    assert_violation(run("%p, %tid.x, 4", "%p, %tid.x, 3; @!%p ret"), Kind::Misuse, "barrier");
}
