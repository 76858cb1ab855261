//! The header of NumPy's `.npy` format, versions 1 to 3.

use std::io::Read;

use spmill_matrix::Dtype;

/// The first bytes of every `.npy` file.
pub const MAGIC: &[u8] = b"\x93NUMPY";

pub(crate) const NOT_NPY: &str = concat!(
    "this is not an .npy array; save it with numpy.save or, if it holds raw values, give the input's \
     `shape` and `dtype`",
    spmill_matrix::flags!("--shape and --raw")
);

/// The longest header that is read. One for a plain array takes about a hundred bytes.
const MAX_HEADER: usize = 1 << 16;

/// NumPy's code for each type, without the byte order. NumPy has no bf16.
const TYPES: [(Dtype, &str); 12] = [
    (Dtype::F16, "f2"),
    (Dtype::F32, "f4"),
    (Dtype::F64, "f8"),
    (Dtype::I8, "i1"),
    (Dtype::I16, "i2"),
    (Dtype::I32, "i4"),
    (Dtype::I64, "i8"),
    (Dtype::U8, "u1"),
    (Dtype::U16, "u2"),
    (Dtype::U32, "u4"),
    (Dtype::U64, "u8"),
    (Dtype::Bool, "b1"),
];

pub(crate) fn dtype_of(code: &str) -> Option<Dtype> {
    TYPES.iter().find(|(_, known)| *known == code).map(|&(dtype, _)| dtype)
}

/// What an array's header says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// NumPy's code for the type, such as `<f4`.
    pub descr: String,
    /// Whether the first axis varies fastest.
    pub fortran_order: bool,
    /// The axes.
    pub shape: Vec<u64>,
}

impl Header {
    /// The header of a row-major array, of any type but bf16.
    pub fn new(dtype: Dtype, shape: &[u64]) -> Self {
        let (_, code) = TYPES.iter().find(|(known, _)| *known == dtype).expect("bf16 is refused");
        let order = if dtype.size() == 1 { '|' } else { '<' };
        Self { descr: format!("{order}{code}"), fortran_order: false, shape: shape.into() }
    }

    /// Reads a header and returns it with its length, or says what is wrong with it.
    pub fn read(stream: &mut impl Read) -> Result<(Self, u64), String> {
        let mut take = |len: usize| {
            let mut bytes = vec![0; len];
            stream.read_exact(&mut bytes).map(|()| bytes).map_err(|error| {
                format!("the .npy header is cut off or unreadable ({error}); copy or save it again")
            })
        };
        let lead = take(MAGIC.len() + 2)?;
        let field = match lead.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some(version) => return Err(format!("unknown .npy version {version:?}")),
            None => return Err(NOT_NPY.into()),
        };
        let len = take(field)?.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte));
        if len > MAX_HEADER {
            return Err(format!("the .npy header claims {len} bytes; the limit is {MAX_HEADER}"));
        }
        let text = String::from_utf8_lossy(&take(len)?).into_owned();
        let header = Self::parse(&text).ok_or_else(|| {
            let shown: String =
                text.trim().chars().take(120).flat_map(char::escape_debug).collect();
            format!("the .npy header does not describe a plain array of numbers: {shown}")
        })?;
        Ok((header, (lead.len() + field + len) as u64))
    }

    /// Parses Python's `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }`.
    fn parse(text: &str) -> Option<Self> {
        let text: String = text.replace('"', "'").split_whitespace().collect();
        let value = |key: &str| Some(text.split_once(&format!("'{key}':"))?.1);
        let descr = value("descr")?.strip_prefix('\'')?.split_once('\'')?.0.into();
        let fortran_order = match value("fortran_order")?.split([',', '}']).next()? {
            "True" => true,
            "False" => false,
            _ => return None,
        };
        let axes = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split_terminator(',');
        // Python 2 wrote long integers as `2L`.
        let shape =
            axes.map(|axis| axis.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
        Some(Self { descr, fortran_order, shape })
    }

    /// The header as NumPy writes it: padded so that the values start on a cache line.
    pub fn to_bytes(&self) -> Vec<u8> {
        let axes = self.shape.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
        let comma = if self.shape.len() == 1 { "," } else { "" };
        let order = if self.fortran_order { "True" } else { "False" };
        let text = format!(
            "{{'descr': '{}', 'fortran_order': {order}, 'shape': ({axes}{comma}), }}",
            self.descr
        );
        let lead = MAGIC.len() + 4;
        let len = (lead + text.len() + 1).next_multiple_of(64) - lead;
        let padded = format!("{text:0$}\n", len - 1);
        [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), padded.as_bytes()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_round_trip() {
        for shape in [&[][..], &[7], &[1 << 40, 0], &[2, 3, 4]] {
            let header = Header::new(Dtype::F16, shape);
            let bytes = header.to_bytes();
            assert_eq!(bytes.len() % 64, 0);
            assert_eq!(Header::read(&mut &bytes[..]), Ok((header, bytes.len() as u64)));
            assert!((0..bytes.len()).all(|cut| Header::read(&mut &bytes[..cut]).is_err()));
        }
    }

    #[test]
    fn other_writers_spellings_are_read() {
        let header = Header::parse(r#"{"shape": (2L, 3L), "fortran_order": True, "descr": "<f8"}"#);
        assert_eq!(
            header,
            Some(Header { fortran_order: true, ..Header::new(Dtype::F64, &[2, 3]) })
        );
        assert_eq!(
            Header::parse("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': ()}"),
            None
        );
    }
}
