//! Encodes ids as *keys*, which are bytes that are equal for the same node and that sort as the ids
//! do.
//!
//! The first byte is the id's *space*, the set of nodes that it belongs to. The rest is its text
//! or, in a space of integers, a sign and eight bytes, most significant first.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use spmill_matrix::MAX_AXIS;
use twox_hash::XxHash3_64;

pub(crate) use crate::store::MAX_ID;
use crate::{
    table::{
        Cell, RowParser,
        edge::{ENDS, node, weight},
    },
    text::{Batch, bare},
};

/// The tag that replaces the sign byte, for an id that is not an integer in a space of integers.
const WORD: u8 = 2;

/// The key that stands for no node. Every other key is longer.
pub(crate) const NO_NODE: &[u8] = &[0];

/// How the ids in one column become keys.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum KeyEncoding {
    /// Ids are encoded as integers, optimistically. The first one that is not an integer makes the
    /// pass restart with `Words`.
    MaybeIntegers,
    /// Ids are encoded as integers wherever they can be, because their node table has only
    /// integers.
    Integers,
    Words,
    /// The ids are already node numbers.
    Numbers,
}

/// Whether a spreadsheet would evaluate this text as a formula, ignoring leading apostrophes. CSV
/// results put one more apostrophe before such an id, and reading takes one off.
pub(crate) fn is_formula(id: &[u8]) -> bool {
    id.iter().find(|&&byte| byte != b'\'').is_some_and(|byte| b"=+-@\t\r".contains(byte))
}

#[inline]
pub(crate) fn hash(key: &[u8]) -> u32 {
    XxHash3_64::oneshot(key) as u32
}

/// The integer that a key stands for, in a space of them.
pub(crate) fn integer(key: &[u8]) -> Option<i128> {
    let [_, sign @ ..WORD, ref bytes @ ..] = *key else { return None };
    Some(i128::from(u64::from_be_bytes(bytes.try_into().ok()?)) + ((i128::from(sign) - 1) << 64))
}

/// The id that a key stands for.
pub(crate) fn text(key: &[u8], encoding: KeyEncoding) -> Cow<'_, [u8]> {
    match integer(key) {
        _ if encoding == KeyEncoding::Words => key[1..].into(),
        Some(value) => value.to_string().into_bytes().into(),
        None => key[2..].into(),
    }
}

/// The keys of some rows, one after another.
#[derive(Default)]
pub(crate) struct KeyBatch {
    bytes: Vec<u8>,
    /// The hash and the length of each key.
    heads: Vec<(u32, u32)>,
    pub weights: Vec<f64>,
    /// A space that was assumed to hold integers, and in which another id was found.
    pub non_integer_space: Option<u8>,
}

impl KeyBatch {
    /// Each key, with its hash.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], u32)> {
        let mut bytes = &self.bytes[..];
        self.heads.iter().map(move |&(hash, len)| {
            (bytes.split_off(..len as usize).expect("it was written"), hash)
        })
    }

    /// Adds the key that stands for no node, beside that of a node without an edge.
    pub fn push_none(&mut self) {
        self.bytes.extend_from_slice(NO_NODE);
        self.heads.push((hash(NO_NODE), NO_NODE.len() as u32));
    }

    /// Adds the key of an id and returns it, or says what is wrong with the id.
    #[inline]
    pub fn push(
        &mut self,
        cell: Cell<'_>,
        space: u8,
        encoding: KeyEncoding,
    ) -> Result<&[u8], String> {
        if cell.is_empty() || matches!(cell, Cell::Float(value) if value.is_nan()) {
            return Err("is missing; fill it in".into());
        }
        let whole = match (encoding, cell) {
            (KeyEncoding::Words, _) | (KeyEncoding::MaybeIntegers, Cell::String(_)) => None,
            // A number would lose the zeros of `007` and the sign of `+44`.
            (KeyEncoding::MaybeIntegers, Cell::Field(field, _))
                if matches!(bare(field), [b'0', b'0'..=b'9', ..] | [b'+', ..]) =>
            {
                None
            }
            _ => cell.whole()?,
        };
        let start = self.bytes.len();
        self.bytes.push(space);
        if let Some(value) = whole {
            self.bytes.push(u8::from(value >= 0));
            self.bytes.extend_from_slice(&(value as u64).to_be_bytes());
        } else {
            self.non_integer_space = self
                .non_integer_space
                .or((encoding == KeyEncoding::MaybeIntegers).then_some(space));
            self.bytes.extend((encoding != KeyEncoding::Words).then_some(WORD));
            let id = cell.text();
            if id.len() > MAX_ID {
                return Err(format!("{cell} is longer than the limit of {MAX_ID} bytes"));
            }
            let guarded = matches!(cell, Cell::Field(..)) && id[0] == b'\'' && is_formula(&id);
            self.bytes.extend_from_slice(&id[usize::from(guarded)..]);
        }
        let key = &self.bytes[start..];
        self.heads.push((hash(key), key.len() as u32));
        Ok(key)
    }
}

impl Batch for KeyBatch {
    /// An integer of one digit and its separator become a key of ten bytes, a hash and a length.
    const EXPANSION: usize = 9;

    fn clear(&mut self) {
        self.bytes.clear();
        self.heads.clear();
        self.weights.clear();
    }
}

/// Reads the keys of a node table's one column, or of an edge's two ends and then its weight.
#[derive(Clone, Copy)]
pub(crate) struct KeyParser<'a> {
    /// The id space and the encoding of each column.
    pub columns: &'a [(u8, KeyEncoding)],
    /// A key to fail at, and the message to fail with. It serves to find the row of a bad id.
    pub sought: Option<(&'a [u8], &'a str)>,
    /// Whether every edge gets a weight, which is 1 if it has none of its own.
    pub weighted: bool,
}

impl KeyParser<'_> {
    /// Adds a node that has no edge, as the target of an edge from no node.
    pub fn lone_target(&self, cell: Cell<'_>, keys: &mut KeyBatch) -> Result<(), String> {
        keys.push_none();
        keys.weights.extend(self.weighted.then_some(1.0));
        self.push(cell, 1, keys)
    }

    #[inline]
    fn push(&self, cell: Cell<'_>, end: usize, keys: &mut KeyBatch) -> Result<(), String> {
        let (space, encoding) = self.columns[end];
        let what = if self.columns.len() == 1 { "id" } else { ENDS[end] };
        if encoding == KeyEncoding::Numbers {
            node(cell, end, 0..MAX_AXIS)?;
        }
        let key = keys.push(cell, space, encoding);
        let key = key.map_err(|problem| format!("the {what} {problem}"))?;
        match self.sought.filter(|(sought, _)| *sought == key) {
            Some((_, problem)) => Err(format!("the {what} {cell} {problem}")),
            None => Ok(()),
        }
    }
}

impl RowParser for KeyParser<'_> {
    type Batch = KeyBatch;

    #[inline]
    fn row(&self, cells: &[Cell<'_>], keys: &mut KeyBatch) -> Result<(), String> {
        for (end, &cell) in cells.iter().enumerate().take(self.columns.len()) {
            self.push(cell, end, keys)?;
        }
        if self.weighted {
            keys.weights.push(weight(cells)?);
        }
        Ok(())
    }
}
