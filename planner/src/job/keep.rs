//! Which hops are written.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Which hops are written. It parses from `all`, `last`, or a list such as `0-3` or `1,3`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// Hops 1 to K.
    All,
    /// Hop K.
    Last,
    /// These. Hop 0 is the input.
    Hops(Vec<RangeInclusive<u32>>),
}

impl Keep {
    /// The kept hops of `hops`, as ranges. A list may run past the last hop.
    #[doc(hidden)]
    pub fn ranges(&self, hops: u32) -> Vec<RangeInclusive<u32>> {
        match self {
            Self::All => vec![1..=hops],
            Self::Last => vec![hops..=hops],
            Self::Hops(ranges) => ranges.clone(),
        }
    }
}

impl FromIterator<u32> for Keep {
    fn from_iter<I: IntoIterator<Item = u32>>(hops: I) -> Self {
        Self::Hops(hops.into_iter().map(|hop| hop..=hop).collect())
    }
}

impl FromStr for Keep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|r| !r.is_empty())
        };
        match text {
            "all" => Ok(Self::All),
            "last" => Ok(Self::Last),
            _ => {
                text.split(',').map(range).collect::<Option<_>>().map(Self::Hops).ok_or_else(|| {
                    format!("`{text}` names no hops; write all, last, or a list such as 0-3 or 1,3")
                })
            }
        }
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |range: &RangeInclusive<u32>| match range.clone().into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        match self {
            Self::All => f.write_str("all"),
            Self::Last => f.write_str("last"),
            Self::Hops(ranges) => {
                f.write_str(&ranges.iter().map(part).collect::<Vec<_>>().join(","))
            }
        }
    }
}

impl Serialize for Keep {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Keep {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            expecting = "expected \"all\", \"last\", or hops such as \"0-3\" or [1, 3]"
        )]
        enum WrittenKeep {
            One(u32),
            List(Vec<u32>),
            Text(String),
        }
        match WrittenKeep::deserialize(deserializer)? {
            WrittenKeep::One(hop) => Ok(Self::from_iter([hop])),
            WrittenKeep::List(hops) => Ok(Self::from_iter(hops)),
            WrittenKeep::Text(text) => text.parse().map_err(de::Error::custom),
        }
    }
}
