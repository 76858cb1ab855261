//! Single instructions, against values worked out from the PTX manual and IEEE 754.

use cuda::{Error, Kind, Result};
use half::f16;

use crate::rig::{Rig, assert_violation, one_block};

/// Runs `statements`, and returns the low `len` bytes that they leave in `%x`.
fn evaluate(statements: &str, len: usize) -> Result<u64> {
    let ptx = format!(
        ".version 8.0
        .entry test(.param .u64 out) {{
            .reg .b64 %x, %y, %out; .reg .pred %p;
            ld.param.u64 %out, [out];
            {statements};
            st.global.u64 [%out], %x;
        }}"
    );
    let mut rig = Rig::seeded(0);
    let out = rig.allocate(8)?;
    rig.run((&ptx, "test"), one_block(1), &[out], rig.streams[0])?;
    Ok(rig.get(out, len)?.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
}

#[track_caller]
fn check(len: usize, cases: &[(&str, u64)]) {
    for &(statements, expected) in cases {
        let found = evaluate(statements, len).unwrap();
        assert_eq!(found, expected, "{statements} gave {found:#x}");
    }
}

#[test]
fn integers_wrap_and_keep_their_signs() {
    let narrow = [
        ("add.s32 %x, 2147483647, 1", 0x8000_0000),
        ("sub.s32 %x, 0, 1", 0xffff_ffff),
        ("mad.lo.s32 %x, -3, 5, 16", 1),
        ("mul.hi.u32 %x, -1, 16", 15),
        ("mul.hi.s32 %x, -1, 16", 0xffff_ffff),
        ("div.s32 %x, -7, 2", 0xffff_fffd),
        ("rem.u32 %x, 17, 5", 2),
        ("min.s32 %x, -1, 1", 0xffff_ffff),
        ("min.u32 %x, -1, 1", 1),
        ("abs.s32 %x, -9", 9),
        ("shl.b32 %x, 1, 32", 0),
        ("shr.u32 %x, -8, 1", 0x7fff_fffc),
        ("shr.s32 %x, -8, 40", 0xffff_ffff),
        ("bfe.u32 %x, 0xabcd, 4, 8", 0xbc),
        ("bfe.s32 %x, 0xabcd, 4, 8", 0xffff_ffbc),
        ("mov.b64 {_, %x}, 0x1234567800000009", 0x1234_5678),
    ];
    let wide = [
        ("mul.wide.u32 %x, -1, 2", 0x1_ffff_fffe),
        ("mul.wide.s32 %x, -1, 2", u64::MAX - 1),
        ("sub.s32 %y, 0, 1; cvt.u64.u32 %x, %y", 0xffff_ffff),
        ("cvt.s64.s32 %x, 0x80000000", 0xffff_ffff_8000_0000),
        ("mov.b64 %x, {-1, 2}", 0x2_ffff_ffff),
        ("st.global.u8 [%out+1], 128; ld.global.s8 %x, [%out+1]", u64::MAX - 127),
        ("st.global.v2.u32 [%out], {-1, 2}; ld.global.u64 %x, [%out]", 0x2_ffff_ffff),
        ("mov.u64 %x, 0; again: add.s64 %x, %x, 3; setp.ge.u64 %p, %x, 10; @!%p bra again", 12),
    ];
    check(4, &narrow);
    check(8, &wide);
}

#[test]
fn floats_round_once_and_keep_subnormals() {
    let single = [
        ("add.rn.f32 %x, 0f3F800000, 0f33800000", 0x3f80_0000),
        ("add.rn.f32 %x, 0f3F800001, 0f33800000", 0x3f80_0002),
        ("mul.rn.f32 %x, 0f00800000, 0f3F000000", 0x0040_0000),
        ("div.rn.f32 %x, 0f3F800000, 0f40400000", 0x3eaa_aaab),
        ("fma.rn.f32 %x, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880_0000),
        ("min.f32 %x, 0f00000000, 0f80000000", 0x8000_0000),
        ("max.f32 %x, 0f7FC00000, 0fBF800000", 0xbf80_0000),
        ("cvt.f32.f16 %x, 1", 0x3380_0000),
        // 2^63 + 2^39 + 1, which is a tie after rounding to f64.
        ("cvt.rn.f32.u64 %x, 0x8000008000000001", 0x5f00_0001),
        ("cvt.rzi.u32.f32 %x, 0f40700000", 3),
        ("cvt.rni.s32.f32 %x, 0fC0200000", 0xffff_fffe),
        ("cvt.rzi.u32.f32 %x, 0fC0200000", 0),
        ("cvt.rzi.s32.f32 %x, 0f7F800000", 0x7fff_ffff),
    ];
    check(4, &single);
    check(8, &[("div.rn.f64 %x, 0d3FF0000000000000, 0d4008000000000000", 0x3fd5_5555_5555_5555)]);
}

#[test]
fn f64_rounds_to_f16_once_on_each_side_of_a_tie() {
    for below in (0..0x7c00).step_by(389).chain([0x3ff, 0x7bff]) {
        let above = f16::from_bits(below + 1).to_f64().min(65536.0);
        let tie = f16::from_bits(below).to_f64().midpoint(above);
        let even = below.next_multiple_of(2);
        for (value, expected) in [(tie.next_down(), below), (tie, even), (tie.next_up(), below + 1)]
        {
            for (value, expected) in [(value, expected), (-value, expected | 0x8000)] {
                let statement = format!("cvt.rn.f16.f64 %x, 0d{:016X}", value.to_bits());
                check(2, &[(&statement, expected.into())]);
            }
        }
    }
    check(2, &[("cvt.rn.f16.f64 %x, 0d7FEFFFFFFFFFFFFF", 0x7c00)]);
}

#[test]
fn a_computed_nan_has_the_devices_bits_and_a_moved_one_its_own() {
    let single = [
        ("mul.rn.f32 %x, 0f7F800000, 0f00000000", 0x7fff_ffff),
        ("add.rn.f32 %x, 0f7FC00000, 0f3F800000", 0x7fff_ffff),
        ("cvt.f32.f16 %x, 0x7e00", 0x7fff_ffff),
        ("selp.f32 %x, 0f7FC00001, 0f00000000, 1", 0x7fc0_0001),
    ];
    check(4, &single);
    check(2, &[("cvt.rn.f16.f32 %x, 0f7FC00000", 0x7fff)]);
    check(8, &[("cvt.f64.f32 %x, 0f7FC00000", u64::MAX >> 1)]);
}

#[test]
fn only_unordered_comparisons_hold_for_a_nan() {
    let ordered = ["eq", "ne", "lt", "le", "gt", "ge", "num"].map(|name| (name, 0));
    let unordered = ["equ", "neu", "ltu", "leu", "gtu", "geu", "nan"].map(|name| (name, 1));
    for (name, expected) in ordered.into_iter().chain(unordered) {
        let statements =
            format!("setp.{name}.f32 %p, 0f7FC00000, 0f00000000; selp.u32 %x, 1, 0, %p");
        check(4, &[(&statements, expected)]);
    }
}

#[test]
fn unknown_and_inexact_opcodes_fail_by_name() {
    for statement in [
        "bar.arrive 0, 32",
        "ld.local.u32 %x, [%y]",
        "mul.f32 %x, %x, %x",
        "add.rn.ftz.f32 %x, %x, %x",
        "cvt.rz.f32.f64 %x, %x",
    ] {
        let opcode = statement.split(' ').next().unwrap();
        assert_violation(
            evaluate(statement, 8),
            Kind::UnknownOpcode,
            &format!("{opcode}, in line 5"),
        );
    }
}

#[test]
fn malformed_ptx_is_refused_with_a_log() {
    for (statement, log) in [
        ("mov.u32 %z, 1", "unknown name `%z`, in line 5"),
        ("add.s32 %x, 1", "wrong number of operands for add.s32, in line 5"),
        ("bra nowhere", "unknown label `nowhere`"),
    ] {
        assert_eq!(evaluate(statement, 8), Err(Error::InvalidPtx(log.into())));
    }
}

#[test]
fn an_endless_loop_is_stopped() {
    assert_violation(evaluate("again: bra again", 8), Kind::Misuse, "does not end");
}
