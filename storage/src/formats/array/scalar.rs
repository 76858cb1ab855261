//! The number types of arrays in files, and their conversion to the types that spmill computes
//! with.

use spmill_matrix::{Dtype, Number, with_number, with_type};

use crate::text::quote;

/// A number type as a file stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoredType {
    /// The type that values are converted to.
    pub dtype: Dtype,
    /// The stored size in bytes. It exceeds the size of `dtype` only for a C `long double`.
    pub size: usize,
    big_endian: bool,
}

impl From<Dtype> for StoredType {
    fn from(dtype: Dtype) -> Self {
        Self { dtype, size: dtype.size(), big_endian: false }
    }
}

impl StoredType {
    /// Parses NumPy's type code, such as `<f4`. The error says what the array holds instead of
    /// numbers.
    pub fn parse(descr: &str) -> Result<Self, String> {
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let big_endian = descr.starts_with('>');
        if let Some(size @ (12 | 16)) = code.strip_prefix('f').and_then(|size| size.parse().ok()) {
            return Ok(Self { dtype: Dtype::F64, size, big_endian });
        }
        if let Some(dtype) = crate::formats::npy::dtype_of(code) {
            return Ok(Self { big_endian: big_endian && dtype.size() > 1, ..dtype.into() });
        }
        let what = match code.chars().next() {
            Some('c') => "complex numbers",
            Some('O') => "Python objects",
            Some('S' | 'U') => "strings",
            Some('M' | 'm') => "dates or durations",
            _ => "values",
        };
        Err(format!(
            "holds {what} of type {}, but a matrix holds real numbers; convert it with `astype`",
            quote(descr.as_bytes())
        ))
    }

    /// Whether stored values need no conversion to be `dtype`.
    pub fn is_native(self) -> bool {
        self == self.dtype.into()
    }

    pub fn is_integer(self) -> bool {
        !self.dtype.is_float() && self.dtype != Dtype::Bool
    }

    pub fn is_signed(self) -> bool {
        matches!(self.dtype, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64)
    }

    /// Converts stored values to `dtype`, in place.
    pub fn make_native(self, bytes: &mut [u8]) -> &mut [u8] {
        fn swap<const N: usize>(bytes: &mut [u8]) {
            bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|value| value.reverse());
        }
        match self.size {
            _ if !self.big_endian => {}
            2 => swap::<2>(bytes),
            4 => swap::<4>(bytes),
            8 => swap::<8>(bytes),
            size => bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse),
        }
        let count = bytes.len() / self.size;
        if self.size > self.dtype.size() {
            for index in 0..count {
                let mut bits = [0; 16];
                bits[..self.size].copy_from_slice(&bytes[index * self.size..][..self.size]);
                let value = long_double(u128::from_le_bytes(bits), cfg!(target_arch = "x86_64"));
                bytes[index * 8..][..8].copy_from_slice(&value.to_le_bytes());
            }
        }
        &mut bytes[..count * self.dtype.size()]
    }
}

/// Widens aligned integers of any type to u64. A negative one wraps around, and so fails any check
/// of an upper bound.
pub(super) fn to_integers(from: &[u8], dtype: Dtype, into: &mut [u64]) {
    with_type!(dtype, T => {
        let from = bytemuck::cast_slice::<_, T>(from);
        into.iter_mut().zip(from).for_each(|(to, &from)| *to = i128::from(from) as u64);
    }, I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64);
}

/// Widens aligned values of any type to f64.
pub(crate) fn to_reals(from: &[u8], dtype: Dtype, into: &mut [f64]) {
    with_number!(dtype, T => {
        let from = bytemuck::cast_slice::<_, T>(from);
        into.iter_mut().zip(from).for_each(|(to, from)| *to = from.widen());
    });
}

/// Converts a `long double`. A file does not say which kind it holds, so, as in NumPy, it is taken
/// to be the machine's own: x87's 80 bits with padding, or else IEEE's 128.
fn long_double(bits: u128, x87: bool) -> f64 {
    let (head, significand, fraction_bits) = match x87 {
        true => ((bits >> 64) as u16, u128::from(bits as u64), 63),
        false => ((bits >> 112) as u16, bits & ((1 << 112) - 1) | 1 << 112, 112),
    };
    let magnitude = match i32::from(head & 0x7fff) - 16383 {
        16384 if significand.trailing_zeros() < fraction_bits => f64::NAN,
        1024.. => f64::INFINITY,
        ..-1100 => 0.0,
        // The power is applied in two factors, because a single one could underflow before it
        // reached the subnormals.
        exponent => {
            let unit = significand as f64 / (1u128 << fraction_bits) as f64;
            unit * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
        }
    };
    if head >> 15 == 1 { -magnitude } else { magnitude }
}

#[cfg(test)]
mod tests {
    use super::long_double;

    #[test]
    fn both_long_doubles_are_read() {
        for (head, fraction, expected) in [
            (0x3fffu128, 1u64 << 63, 1.5),
            (0xc000, 0, -2.0),
            (0x3ffb, 0x9999_9999_9999_999a, 0.1),
            (0x3fff - 1074, 0, 5e-324),
            (0x7ffe, 0, f64::INFINITY),
            (0xffff, 0, f64::NEG_INFINITY),
            (0, 0, 0.0),
        ] {
            let x87 = 0xdead << 80 | head << 64 | 1 << 63 | u128::from(fraction >> 1);
            let quad = head << 112 | u128::from(fraction) << 48;
            assert_eq!([long_double(x87, true), long_double(quad, false)], [expected; 2]);
        }
        assert!(long_double(0x7fff << 64 | 3 << 62, true).is_nan());
        assert!(long_double(0x7fff << 112 | 1, false).is_nan());
    }
}
