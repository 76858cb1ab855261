//! The safetensors format: the length of a JSON header, the header, then values in C order.
//!
//! The header is parsed as a stream and only one entry is kept, so the number of tensors does not
//! affect memory.

use std::{
    fmt,
    io::{BufReader, Read},
};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use spmill_matrix::Dtype;

use super::{Array, Names, member_name};
use crate::{
    io::{Error, File, Result},
    text::quote,
};

/// The longest header that is read. That of a model with thousands of tensors takes under 1 MB.
const MAX_HEADER: u64 = 16 << 20;

const TYPES: [(Dtype, &str); 13] = [
    (Dtype::F16, "F16"),
    (Dtype::Bf16, "BF16"),
    (Dtype::F32, "F32"),
    (Dtype::F64, "F64"),
    (Dtype::I8, "I8"),
    (Dtype::I16, "I16"),
    (Dtype::I32, "I32"),
    (Dtype::I64, "I64"),
    (Dtype::U8, "U8"),
    (Dtype::U16, "U16"),
    (Dtype::U32, "U32"),
    (Dtype::U64, "U64"),
    (Dtype::Bool, "BOOL"),
];

#[derive(Deserialize)]
struct Tensor {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

/// Whether a file's first bytes look like this format, which has no magic.
pub fn is_start(start: &[u8]) -> bool {
    matches!(start, [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..])
}

/// Opens the array called `wanted` or, without a name, the file's only array.
pub fn open(file: File, wanted: Option<&str>) -> Result<Array> {
    let broken = |problem: String| {
        file.invalid(format!(
            "this is not a safetensors file, or it is cut off: {problem}; copy or save it again"
        ))
    };
    let mut len = [0; 8];
    file.read_at(0, &mut len)?;
    let len = u64::from_le_bytes(len);
    if len > MAX_HEADER.min(file.size() - 8) {
        return Err(broken(format!("its header claims {len} bytes; the limit is {MAX_HEADER}")));
    }
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(file.reader(8).take(len)));
    let Search { names, found, end, .. } = json
        .deserialize_map(Search { wanted, names: Names::default(), found: None, end: 0 })
        .map_err(|error| broken(format!("in its header, {error}")))?;
    let start = 8 + len;
    if start.saturating_add(end) != file.size() {
        let (end, size) = (start.saturating_add(end), file.size());
        return Err(broken(format!("its arrays end at byte {end}, but the file has {size}")));
    }
    let Some((name, tensor)) = found.filter(|_| wanted.is_some() || names.count == 1) else {
        return Err(names.lacks(wanted, &file));
    };

    let name = member_name(&file, &name);
    let Some(&(dtype, _)) = TYPES.iter().find(|(_, code)| *code == tensor.dtype) else {
        let code = quote(tensor.dtype.as_bytes());
        let problem = format!("its type {code} is not supported; save it as F32, F16 or BF16");
        return Err(Error::invalid(&name, problem));
    };
    let [first, end] = tensor.data_offsets.map(|offset| start.saturating_add(offset));
    Array::plain(file, name, "safetensors", tensor.shape, dtype, first).ending_at(end)
}

/// A visitor that searches the header for one array.
struct Search<'a> {
    wanted: Option<&'a str>,
    names: Names,
    found: Option<(String, Tensor)>,
    /// Where the last array ends.
    end: u64,
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of names to arrays")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> std::result::Result<Self, M::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let tensor: Tensor = map.next_value()?;
            self.names.add(name.as_bytes());
            self.end = self.end.max(tensor.data_offsets[1]);
            if self.wanted.is_none_or(|wanted| wanted == name) {
                self.found = Some((name, tensor));
            }
        }
        Ok(self)
    }
}

/// The header of a file of one array, padded so that its values start on a cache line.
pub fn header(name: &str, axes: &[u64], dtype: Dtype) -> Vec<u8> {
    let (_, code) = TYPES.iter().find(|(known, _)| *known == dtype).expect("all types are listed");
    let size = axes.iter().product::<u64>() * dtype.size() as u64;
    let tensor = serde_json::json!({ "dtype": code, "shape": axes, "data_offsets": [0, size] });
    let mut text = serde_json::json!({ name: tensor }).to_string().into_bytes();
    text.resize((8 + text.len()).next_multiple_of(64) - 8, b' ');
    [&(text.len() as u64).to_le_bytes(), &text[..]].concat()
}
