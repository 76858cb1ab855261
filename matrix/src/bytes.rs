//! An amount of memory or storage.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An amount of memory or storage. It parses from text such as `"2GiB"` or `"500 MB"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub u64);

const UNITS: [(&str, u64); 4] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

impl Bytes {
    /// `n` times 1024 bytes.
    pub const fn kib(n: u64) -> Self {
        Self(n << 10)
    }

    /// `n` times 1024² bytes.
    pub const fn mib(n: u64) -> Self {
        Self(n << 20)
    }

    /// `n` times 1024³ bytes.
    pub const fn gib(n: u64) -> Self {
        Self(n << 30)
    }
}

/// Rounds to one decimal. The alternate form, `{:#}`, is exact and parses back.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = f.alternate();
        let suits = |size: u64| self.0 >= size && (!exact || self.0.is_multiple_of(size));
        let (unit, size) = UNITS.into_iter().find(|&(_, size)| suits(size)).unwrap_or(("B", 1));
        match (exact, self.0.is_multiple_of(size)) {
            (true, _) => write!(f, "{}{unit}", self.0 / size),
            (false, true) => write!(f, "{} {unit}", self.0 / size),
            (false, false) => write!(f, "{:.1} {unit}", self.0 as f64 / size as f64),
        }
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size: Result<bytesize::ByteSize, _> = text.trim().parse();
        size.map(|size| Self(size.as_u64()))
            .map_err(|_| format!("`{text}` is not a size; write one like 512MiB or 2GiB"))
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:#}"))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a size such as \"2GiB\"")]
        enum Written {
            Count(u64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Count(count) => Ok(Self(count)),
            Written::Text(text) => text.parse().map_err(de::Error::custom),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exact_form_parses_back() {
        for size in [Bytes(0), Bytes(1025), Bytes::kib(1536), Bytes::mib(64), Bytes::gib(2048)] {
            assert_eq!(format!("{size:#}").parse(), Ok(size));
        }
        assert_eq!(Bytes::kib(1536).to_string(), "1.5 MiB");
        assert_eq!("2 GB".parse(), Ok(Bytes(2_000_000_000)));
        assert!("lots".parse::<Bytes>().is_err());
    }
}
