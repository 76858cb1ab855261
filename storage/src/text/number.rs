//! Numbers, with a decimal point or a decimal comma.

use super::quote;

/// The value and the length of the digits that `text` starts with, if there are 1 to 10.
#[inline(always)]
pub(crate) fn leading_digits(text: &[u8]) -> Option<(u64, usize)> {
    // Eight bytes are parsed at once, because a loop over bytes would mispredict the end of every
    // number.
    const ONES: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(*text.first_chunk()?) ^ (ONES * u64::from(b'0'));
    let others = (word | word.wrapping_add(ONES * 6)) & (ONES * 0xf0);
    let mut len = others.trailing_zeros() as usize / 8;
    let digits = word.checked_shl(64 - 8 * len as u32)?;
    let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    let mut value = fours.wrapping_mul(10_000 << 32 | 1) >> 32;
    while len >= 8
        && let Some(digit) = text.get(len).filter(|byte| byte.is_ascii_digit())
    {
        (value, len) = (10 * value + u64::from(digit - b'0'), len + 1);
        if len > 10 {
            return None;
        }
    }
    Some((value, len))
}

/// Parses an optional sign and digits, if their magnitude fits 64 bits.
#[inline]
pub(crate) fn integer(field: &[u8]) -> Option<i128> {
    let (sign, digits) = match field {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    let size = digits.iter().try_fold(0u64, |size, byte| {
        size.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
    });
    size.filter(|_| !digits.is_empty()).map(|size| sign * i128::from(size))
}

/// Parses `true` or `false`, in any case.
pub(crate) fn truth(field: &[u8]) -> Option<bool> {
    let is = |word: &[u8]| field.eq_ignore_ascii_case(word);
    (is(b"true") || is(b"false")).then(|| is(b"true"))
}

/// A parsed number, with the way in which it was written.
#[derive(Clone, Copy)]
pub(crate) struct ParsedNumber {
    /// The value, if the mark is a decimal mark.
    pub value: f64,
    /// The point or comma in the number.
    pub mark: Option<u8>,
    /// Whether the mark could also be a thousands separator, as in `1,234` or `12.000`.
    pub groups: bool,
}

impl ParsedNumber {
    /// Parses a field of a file whose decimal mark is `mark`. Returns `None` if it is not a number,
    /// and an error if it is ambiguous.
    pub fn read(field: &[u8], mark: u8) -> Result<Option<f64>, String> {
        match Self::parse(field) {
            Some(number) if number.groups && number.mark != Some(mark) => Err(format!(
                "{} may hold a decimal mark or a thousands separator; save the file without \
                 thousands separators, and with `{}` as the decimal mark",
                quote(field),
                char::from(mark)
            )),
            number => Ok(number.map(|number| number.value)),
        }
    }

    pub fn parse(field: &[u8]) -> Option<Self> {
        let Some(at) = field.iter().position(|byte| matches!(byte, b'.' | b',')) else {
            return Some(Self {
                value: fast_float2::parse(field).ok()?,
                mark: None,
                groups: false,
            });
        };
        let whole = &field[..at];
        let mark = field[at];
        let fraction = &field[at + 1..];
        let value = if mark == b'.' {
            fast_float2::parse(field)
        } else {
            fast_float2::parse([whole, b".", fraction].concat())
        };
        let lead = whole.strip_prefix(b"-").or(whole.strip_prefix(b"+")).unwrap_or(whole);
        let groups = matches!(lead, [b'1'..=b'9', rest @ ..] if rest.len() < 3)
            && fraction.len() == 3
            && fraction.iter().all(u8::is_ascii_digit);
        Some(Self { value: value.ok()?, mark: Some(mark), groups })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_stop_at_any_other_byte() {
        for (len, end) in (0..13).flat_map(|len| (0..=255u8).map(move |end| (len, end))) {
            let digits = &"908172635445"[..len];
            let text = [digits.as_bytes(), &[end], b"12345678"].concat();
            let expected = digits.parse().ok().filter(|_| len <= 10).map(|value| (value, len));
            assert!(end.is_ascii_digit() || leading_digits(&text) == expected, "{text:?}");
        }
    }
}
