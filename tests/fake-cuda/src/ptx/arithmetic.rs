//! The instructions that make one word from up to three, as plain functions.
//!
//! The host's arithmetic is IEEE's, and so is the device's. They differ in the bits of a NaN, so
//! every NaN result is given the device's pattern: all ones but the sign.

pub type Function = fn(u64, u64, u64) -> u64;

/// A value that can be read from a slot and written to one.
pub trait Word {
    fn read(word: u64) -> Self;
    fn write(self) -> u64;
}

macro_rules! words {
    (integers: $($integer:ty),*; floats: $($float:ty as $bits:ty),*) => {
        $(impl Word for $integer {
            fn read(word: u64) -> Self {
                word as Self
            }
            fn write(self) -> u64 {
                self as u64
            }
        })*
        $(impl Word for $float {
            fn read(word: u64) -> Self {
                Self::from_bits(word as $bits)
            }
            fn write(self) -> u64 {
                if self.is_nan() { <$bits>::MAX >> 1 } else { self.to_bits() }.into()
            }
        })*
    };
}
words!(integers: u16, i16, u32, i32, u64, i64, u128, i128; floats: f32 as u32, f64 as u64);

impl Word for bool {
    fn read(word: u64) -> Self {
        word & 1 == 1
    }
    fn write(self) -> u64 {
        self.into()
    }
}

/// Turns a closure over typed values into a [`Function`] and its number of operands.
macro_rules! op {
    (|$($operand:ident: $ty:ty),+| $result:expr) => {{
        let function: Function = |a, b, c| {
            let [$($operand),+, ..] = [a, b, c];
            $(let $operand = <$ty as Word>::read($operand);)+
            Word::write($result)
        };
        Some((function, [$(stringify!($operand)),+].len()))
    }};
}

/// `T` is the type, and `W` is twice as wide.
macro_rules! integer {
    ($name:expr, $t:ty, $wide:ty) => {{
        type T = $t;
        type W = $wide;
        match $name {
            "add" => op!(|a: T, b: T| a.wrapping_add(b)),
            "sub" => op!(|a: T, b: T| a.wrapping_sub(b)),
            "neg" => op!(|a: T| a.wrapping_neg()),
            "abs" => op!(|a: T| a.max(a.wrapping_neg())),
            "min" => op!(|a: T, b: T| a.min(b)),
            "max" => op!(|a: T, b: T| a.max(b)),
            "mul.lo" => op!(|a: T, b: T| a.wrapping_mul(b)),
            "mul.hi" => op!(|a: T, b: T| (W::from(a) * W::from(b)) >> T::BITS),
            "mul.wide" => op!(|a: T, b: T| W::from(a) * W::from(b)),
            "mad.lo" => op!(|a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c)),
            "mad.wide" => op!(|a: T, b: T, c: W| c.wrapping_add(W::from(a) * W::from(b))),
            // Dividing by zero gives an unspecified value, and no fault.
            "div" => op!(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) }),
            "rem" => op!(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) }),
            "and" => op!(|a: T, b: T| a & b),
            "or" => op!(|a: T, b: T| a | b),
            "xor" => op!(|a: T, b: T| a ^ b),
            "not" => op!(|a: T| !a),
            "shl" => op!(|a: T, by: u32| a.unbounded_shl(by)),
            "shr" => op!(|a: T, by: u32| a.unbounded_shr(by)),
            "popc" => op!(|a: T| a.count_ones()),
            "clz" => op!(|a: T| a.leading_zeros()),
            "bfe" => op!(|a: T, first: u32, count: u32| {
                let spare = T::BITS.saturating_sub(count & 0xff);
                a.unbounded_shr(first & 0xff).unbounded_shl(spare).unbounded_shr(spare)
            }),
            "setp.eq" => op!(|a: T, b: T| a == b),
            "setp.ne" => op!(|a: T, b: T| a != b),
            "setp.lt" | "setp.lo" => op!(|a: T, b: T| a < b),
            "setp.le" | "setp.ls" => op!(|a: T, b: T| a <= b),
            "setp.gt" | "setp.hi" => op!(|a: T, b: T| a > b),
            "setp.ge" | "setp.hs" => op!(|a: T, b: T| a >= b),
            _ => None,
        }
    }};
}

macro_rules! float {
    ($name:expr, $t:ty) => {{
        type T = $t;
        fn unordered(a: T, b: T) -> bool {
            a.is_nan() || b.is_nan()
        }
        // Rust leaves the order of the two zeroes open; the device puts the negative one first.
        fn before(a: T, b: T) -> bool {
            a.total_cmp(&b).is_lt()
        }
        match $name {
            "add.rn" => op!(|a: T, b: T| a + b),
            "sub.rn" => op!(|a: T, b: T| a - b),
            "mul.rn" => op!(|a: T, b: T| a * b),
            "div.rn" => op!(|a: T, b: T| a / b),
            "fma.rn" | "mad.rn" => op!(|a: T, b: T, c: T| a.mul_add(b, c)),
            "rcp.rn" => op!(|a: T| a.recip()),
            "sqrt.rn" => op!(|a: T| a.sqrt()),
            "neg" => op!(|a: T| -a),
            "abs" => op!(|a: T| a.abs()),
            "min" => {
                op!(|a: T, b: T| if b.is_nan() || !a.is_nan() && before(a, b) { a } else { b })
            }
            "max" => {
                op!(|a: T, b: T| if b.is_nan() || !a.is_nan() && before(b, a) { a } else { b })
            }
            "setp.eq" => op!(|a: T, b: T| a == b),
            "setp.ne" => op!(|a: T, b: T| a != b && !unordered(a, b)),
            "setp.lt" => op!(|a: T, b: T| a < b),
            "setp.le" => op!(|a: T, b: T| a <= b),
            "setp.gt" => op!(|a: T, b: T| a > b),
            "setp.ge" => op!(|a: T, b: T| a >= b),
            "setp.equ" => op!(|a: T, b: T| a == b || unordered(a, b)),
            "setp.neu" => op!(|a: T, b: T| a != b),
            "setp.ltu" => op!(|a: T, b: T| a < b || unordered(a, b)),
            "setp.leu" => op!(|a: T, b: T| a <= b || unordered(a, b)),
            "setp.gtu" => op!(|a: T, b: T| a > b || unordered(a, b)),
            "setp.geu" => op!(|a: T, b: T| a >= b || unordered(a, b)),
            "setp.num" => op!(|a: T, b: T| !unordered(a, b)),
            "setp.nan" => op!(|a: T, b: T| unordered(a, b)),
            _ => None,
        }
    }};
}

/// The function for an opcode such as `mul.wide.u32`, and its number of source operands.
pub fn lookup(opcode: &str) -> Option<(Function, usize)> {
    match opcode.rsplit_once('.')? {
        // These move bits, and so keep a NaN as it is. Global addresses are generic ones too.
        ("mov" | "cvta.global" | "cvta.to.global", _) => op!(|a: u64| a),
        ("selp", _) => op!(|a: u64, b: u64, first: bool| if first { a } else { b }),
        ("and", "pred") => op!(|a: bool, b: bool| a & b),
        ("or", "pred") => op!(|a: bool, b: bool| a | b),
        ("xor", "pred") => op!(|a: bool, b: bool| a ^ b),
        ("not", "pred") => op!(|a: bool| !a),
        (name, "b16" | "u16") => integer!(name, u16, u32),
        (name, "b32" | "u32") => integer!(name, u32, u64),
        (name, "b64" | "u64") => integer!(name, u64, u128),
        (name, "s16") => integer!(name, i16, i32),
        (name, "s32") => integer!(name, i32, i64),
        (name, "s64") => integer!(name, i64, i128),
        (name, "f32") => float!(name, f32),
        (name, "f64") => float!(name, f64),
        _ => None,
    }
}
