//! How a line parts into fields, and how a field is a number.

use super::{number::Number, quote};

/// What stands between fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Separator {
    Byte(u8),
    /// Any run of spaces and tabs.
    Blanks,
}

impl Separator {
    /// The usual ones. Where two explain a sample equally well, the earlier is meant.
    pub(super) const ALL: [Self; 5] =
        [Self::Byte(b'\t'), Self::Byte(b';'), Self::Byte(b'|'), Self::Byte(b','), Self::Blanks];

    #[inline(always)]
    pub fn is(self, byte: u8) -> bool {
        match self {
            Self::Byte(separator) => byte == separator,
            Self::Blanks => byte == b' ' || byte == b'\t',
        }
    }

    /// Replaces `fields` with those of `line`, less their quotes and padding.
    pub fn split<'a>(self, line: &'a [u8], fields: &mut Vec<&'a [u8]>) -> Result<(), String> {
        fields.clear();
        let mut rest = if self == Self::Blanks { trim(line) } else { line };
        loop {
            let padding = |&&byte: &&u8| byte == b' ' || byte == b'\t' && self != Self::Byte(b'\t');
            rest = &rest[rest.iter().take_while(padding).count()..];
            let mut quoted = false;
            // Only a field that starts with a quote is quoted. A doubled quote closes and reopens it.
            let quotes = rest.starts_with(b"\"");
            let end = rest.iter().position(|&byte| {
                quoted ^= quotes && byte == b'"';
                !quoted && self.is(byte)
            });
            if quoted {
                return Err(
                    "a quote is not closed; close it, or take the line break out of that field"
                        .into(),
                );
            }
            let field = trim(&rest[..end.unwrap_or(rest.len())]);
            fields.push(if let [b'"', inner @ .., b'"'] = field { trim(inner) } else { field });
            match end {
                Some(end) => rest = &rest[end + 1..],
                None => return Ok(()),
            }
        }
    }
}

/// Drops white space, and the no-break spaces of text that came from a web page.
fn trim(field: &[u8]) -> &[u8] {
    str::from_utf8(field).map_or(field.trim_ascii(), |text| text.trim().as_bytes())
}

/// Whether a line is a comment, or a row with nothing in it.
pub(super) fn is_void(line: &[u8]) -> bool {
    is_comment(line) || trim(line).iter().all(|byte| b" \t,;|\"".contains(byte))
}

/// A `%` before other text is not one, because URL-encoded ids start that way. Nor is what a
/// spreadsheet leaves of a failed formula, because skipping that would lose a row.
pub(super) fn is_comment(line: &[u8]) -> bool {
    const FAILURES: [&str; 7] = ["N/A", "DIV/0!", "REF!", "VALUE!", "NAME?", "NUM!", "NULL!"];
    match line.trim_ascii_start() {
        [b'#', rest @ ..] => !FAILURES.iter().any(|failure| rest.starts_with(failure.as_bytes())),
        start => matches!(start, [b'%'] | [b'%', b' ' | b'\t' | b'%', ..]),
    }
}

/// How one table is written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    pub separator: Separator,
    /// The decimal mark. It decides only numbers that could be read two ways.
    pub mark: u8,
}

impl Dialect {
    /// Replaces `fields` with those of a row of `width` columns. Says whether the line is a row.
    pub fn row<'a>(
        &self,
        line: &'a [u8],
        width: usize,
        fields: &mut Vec<&'a [u8]>,
    ) -> Result<bool, String> {
        if is_void(line) {
            return Ok(false);
        }
        self.separator.split(line, fields)?;
        while fields.len() > width && fields.pop_if(|field| field.is_empty()).is_some() {}
        if fields.len() != width {
            return Err(format!(
                "{} has {} field{} where the table has {width}; correct it, or start it with `#` \
                 to skip it",
                quote(line),
                fields.len(),
                if fields.len() == 1 { "" } else { "s" }
            ));
        }
        Ok(true)
    }

    /// The value of a field, if it is a number, or why that is in doubt.
    pub fn number(&self, field: &[u8]) -> Result<Option<f64>, String> {
        match Number::parse(field) {
            Some(number) if number.groups && number.mark != Some(self.mark) => Err(format!(
                "{} may hold a decimal mark or a thousands separator; save the file without \
                 thousands separators, and with `{}` as the decimal mark",
                quote(field),
                char::from(self.mark)
            )),
            number => Ok(number.map(|number| number.value)),
        }
    }
}
