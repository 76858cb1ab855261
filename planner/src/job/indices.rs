//! How a step names some rows or columns.

use std::{fmt, ops::Range};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::operand::Operand;

/// Some rows or columns, in order and perhaps with repeats: lists of ids, masks and ranges, joined.
///
/// Text is a range if it has the form `start:stop`, where either end may be left out, and otherwise
/// the name of a value that holds ids or a mask.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indices(Vec<Stretch>);

/// One member of an [`Indices`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stretch {
    /// From a start up to a stop, or to the end of the axis.
    Range(u64, Option<u64>),
    /// The ids, or the mask, that a value holds.
    Listed(Operand),
}

impl Indices {
    /// These, and then `more`.
    #[must_use]
    pub fn and(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    /// Its members.
    #[doc(hidden)]
    pub fn stretches(&self) -> &[Stretch] {
        &self.0
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.0.iter().filter_map(|stretch| match stretch {
            Stretch::Listed(operand) => Some(operand),
            Stretch::Range(..) => None,
        })
    }
}

impl From<&str> for Indices {
    fn from(text: &str) -> Self {
        let end = |text: &str| match text.trim() {
            "" => Some(None),
            number => number.parse().ok().map(Some),
        };
        let range = text
            .split_once(':')
            .and_then(|(start, stop)| Some(Stretch::Range(end(start)?.unwrap_or(0), end(stop)?)));
        Self(vec![range.unwrap_or_else(|| Stretch::Listed(text.into()))])
    }
}

impl From<Range<u64>> for Indices {
    fn from(range: Range<u64>) -> Self {
        Self(vec![Stretch::Range(range.start, Some(range.end))])
    }
}

impl fmt::Display for Stretch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(start, Some(stop)) => write!(f, "{start}:{stop}"),
            Self::Range(start, None) => write!(f, "{start}:"),
            Self::Listed(operand) => operand.fmt(f),
        }
    }
}

impl Serialize for Indices {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [only] => serializer.collect_str(only),
            several => serializer.collect_seq(several.iter().map(Stretch::to_string)),
        }
    }
}

impl<'de> Deserialize<'de> for Indices {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            expecting = "expected an input's name, \"start:stop\", an id, or a list of these"
        )]
        enum WrittenIndices {
            Id(u32),
            Text(String),
            List(Vec<Indices>),
        }
        Ok(match WrittenIndices::deserialize(deserializer)? {
            WrittenIndices::Id(id) => (u64::from(id)..u64::from(id) + 1).into(),
            WrittenIndices::Text(text) => text.as_str().into(),
            WrittenIndices::List(members) => members.into_iter().fold(Self(Vec::new()), Self::and),
        })
    }
}
