//! The `#` and `%` that comments start with. A line that starts so is *marked*.

/// Whether a line starts as a comment does.
///
/// A `%` before other text is no mark, because URL-encoded ids start that way. Nor is the `#` of a
/// spreadsheet's failed formula, because skipping that would lose a row.
pub(crate) fn is_marked(line: &[u8]) -> bool {
    const FAILURES: [&str; 7] = ["N/A", "DIV/0!", "REF!", "VALUE!", "NAME?", "NUM!", "NULL!"];
    match line.trim_ascii_start() {
        [b'#', rest @ ..] => !FAILURES.iter().any(|failure| rest.starts_with(failure.as_bytes())),
        start => matches!(start, [b'%'] | [b'%', b' ' | b'\t' | b'%', ..]),
    }
}

/// What follows the marks at the start of a line or a field.
pub(super) fn unmarked(text: &[u8]) -> &[u8] {
    let text = text.trim_ascii_start();
    &text[text.iter().take_while(|byte| b"#%".contains(byte)).count()..]
}

/// Whether a marked line is written as comments usually are: with a space after its marks.
pub(super) fn is_spaced(line: &[u8]) -> bool {
    matches!(unmarked(line), [] | [b' ', ..])
}

/// The text of a comment, without its marks and the space after them.
pub(super) fn comment_text(line: &[u8]) -> &[u8] {
    unmarked(line).trim_ascii_start()
}
