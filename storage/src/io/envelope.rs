//! A serialised value behind a magic, a version, a length and a checksum.
//!
//! This is the only module that calls bincode, and bincode sees only bytes that passed the checks.

use bincode::config::{self, Config};
use serde::{Serialize, de::DeserializeOwned};
use twox_hash::XxHash3_64;

/// The most bytes that a value may take, sealed or decoded.
pub(crate) const LIMIT: usize = 16 << 20;

/// The encoding has little-endian integers of fixed width, so that the bytes can be documented
/// without reference to bincode.
fn layout() -> impl Config {
    config::legacy().with_limit::<LIMIT>()
}

/// Serialises a value without an envelope, for use inside something else that is checksummed.
pub(crate) fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, layout()).expect("plain data serialises")
}

/// Deserialises a value, which must take up all of `bytes`.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (value, used) = bincode::serde::decode_from_slice(bytes, layout()).ok()?;
    (used == bytes.len()).then_some(value)
}

/// Returns the magic, the version (u32), the value's length (u64), the value, and the XXH3 of all
/// that.
pub(crate) fn seal<T: Serialize>(magic: &[u8; 8], version: u32, value: &T) -> Vec<u8> {
    let value = encode(value);
    let len = value.len() as u64;
    let mut bytes = [&magic[..], &version.to_le_bytes(), &len.to_le_bytes(), &value].concat();
    bytes.extend(XxHash3_64::oneshot(&bytes).to_le_bytes());
    bytes
}

/// Returns the value that [`seal`] was given, or a description of what is wrong with the bytes.
pub(crate) fn unseal<T: DeserializeOwned>(
    magic: &[u8; 8],
    version: u32,
    bytes: &[u8],
) -> Result<T, String> {
    const CUT: &str = "it is cut off";
    let (sealed, checksum) = bytes.split_last_chunk().ok_or(CUT)?;
    let rest = sealed.strip_prefix(magic).ok_or("its first bytes are wrong")?;
    let (found, rest) = rest.split_first_chunk().ok_or(CUT)?;
    check_version(u32::from_le_bytes(*found), version)?;
    let (len, value) = rest.split_first_chunk().ok_or(CUT)?;
    let len = u64::from_le_bytes(*len);
    if len != value.len() as u64 {
        return Err(format!("it holds {} bytes, but claims {len}", value.len()));
    }
    if XxHash3_64::oneshot(sealed) != u64::from_le_bytes(*checksum) {
        return Err("its checksum does not match".into());
    }
    decode(value).ok_or_else(|| format!("it is not laid out as version {version} is"))
}

/// Refuses every version of a format but the `known` one.
pub(crate) fn check_version(found: u32, known: u32) -> Result<(), String> {
    if found == known {
        return Ok(());
    }
    let advice = if found > known { "; use a newer spmill" } else { "" };
    Err(format!("it has format version {found}, and this spmill reads version {known}{advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    type Value = (String, Vec<u64>);

    #[test]
    fn only_the_sealed_bytes_unseal() {
        let value: Value = ("hop".into(), vec![1, u64::MAX]);
        let bytes = seal(b"ENVELOPE", 3, &value);
        assert_eq!(unseal(b"ENVELOPE", 3, &bytes), Ok(value));
        assert!(unseal::<String>(b"ENVELOPE", 3, &bytes).is_err());
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(unseal::<Value>(b"ENVELOPE", 3, &flipped).is_err());
            assert!(unseal::<Value>(b"ENVELOPE", 3, &bytes[..at]).is_err());
        }
    }

    #[test]
    fn a_later_version_is_refused_by_name() {
        let problem = unseal::<u8>(b"ENVELOPE", 1, &seal(b"ENVELOPE", 2, &0u8)).unwrap_err();
        assert!(problem.contains("version 2") && problem.contains("newer"), "{problem}");
    }
}
