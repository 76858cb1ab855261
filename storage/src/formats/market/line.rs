//! The words and the values on a line of a Matrix Market file.

use crate::text::quote;

/// The words of a line.
pub(super) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The words of a line that come before any comment.
pub(super) fn words_before_comment(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    words(line).take_while(|word| word[0] != b'%')
}

/// Whether a line is blank or a comment.
pub(super) fn is_void(line: &[u8]) -> bool {
    matches!(line.trim_ascii_start(), [] | [b'%', ..])
}

/// Parses a value, whose exponent may be in Fortran's style: `1.5D+02`, or `1.5-102` where there
/// was no room for the letter.
pub(super) fn value(word: &[u8]) -> std::result::Result<f64, String> {
    let fortran = || {
        let marks = |pair: &[u8]| pair[0].is_ascii_digit() && b"+-".contains(&pair[1]);
        let (mantissa, exponent) = match word.iter().position(|byte| b"dD".contains(byte)) {
            Some(at) => (&word[..at], &word[at + 1..]),
            None => word
                .split_at(word.windows(2).position(marks).filter(|at| at + 5 == word.len())? + 1),
        };
        fast_float2::parse([mantissa, b"e", exponent].concat()).ok()
    };
    let value = fast_float2::parse(word).ok().or_else(fortran);
    value.ok_or_else(|| format!("the value {} is not a number; correct it", quote(word)))
}
