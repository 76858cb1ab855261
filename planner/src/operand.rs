//! How a step names what it reads.

use std::{fmt, ops::Not};

use serde::{Serialize, Serializer};
use spmill_matrix::{Norm, SelfLoops};

use crate::setters::setters;

/// A value that a step reads: an input or an earlier step, by name, or one hop, as `name[2]`.
///
/// It may be a view of that value: transposed, then with its loops changed, then scaled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    from: String,
    /// Whether rows and columns change places.
    pub transpose: bool,
    /// How a sparse value is scaled.
    pub norm: Option<Norm>,
    /// What happens to a sparse value's diagonal.
    pub self_loops: Option<SelfLoops>,
}

impl Operand {
    /// The value with this name, as it stands.
    pub fn new(name: impl Into<String>) -> Self {
        Self { from: name.into(), transpose: false, norm: None, self_loops: None }
    }

    /// Makes rows and columns change places.
    #[must_use]
    pub fn transpose(self, transpose: bool) -> Self {
        Self { transpose, ..self }
    }

    setters! {
        /// Scales a sparse value by its degrees.
        norm: Norm,
        /// Changes a sparse value's diagonal.
        self_loops: SelfLoops,
    }

    /// The same view, short of its loops and scaling.
    #[doc(hidden)]
    pub fn bare(&self) -> Self {
        Self::new(&self.from).transpose(self.transpose)
    }

    /// The input or step, and the hop if one is given.
    #[doc(hidden)]
    pub fn parts(&self) -> (&str, Option<u32>) {
        let indexed = self.from.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
        let indexed = indexed.and_then(|(name, hop)| Some((name, Some(hop.parse().ok()?))));
        indexed.unwrap_or((&self.from, None))
    }
}

impl From<&str> for Operand {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Operand {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

/// Its name, whatever the view.
impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.from)
    }
}

/// An operand as a table, which only a view needs.
#[derive(Serialize)]
#[serde(remote = "Operand")]
struct View {
    from: String,
    #[serde(skip_serializing_if = "Not::not")]
    transpose: bool,
    norm: Option<Norm>,
    self_loops: Option<SelfLoops>,
}

impl Serialize for Operand {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self == Self::new(&self.from) {
            true => serializer.serialize_str(&self.from),
            false => View::serialize(self, serializer),
        }
    }
}

/// From a name. A plan's views are read with the rest of it, so that errors can point at a key.
impl<'de> serde::Deserialize<'de> for Operand {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}
