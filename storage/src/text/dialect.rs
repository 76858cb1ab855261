//! Splits rows into fields.

use std::borrow::Cow;

use super::{marks::is_marked, quote};

/// The most columns of a table.
const MAX_COLUMNS: usize = 100_000;

/// What stands between fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Separator {
    Byte(u8),
    /// Any run of spaces and tabs.
    Blanks,
}

impl Separator {
    /// The separators that are tried. Where two explain a sample equally well, the earlier one
    /// wins.
    pub const ALL: [Self; 5] =
        [Self::Byte(b'\t'), Self::Byte(b';'), Self::Byte(b'|'), Self::Byte(b','), Self::Blanks];

    #[inline(always)]
    pub fn is(self, byte: u8) -> bool {
        match self {
            Self::Byte(separator) => byte == separator,
            Self::Blanks => byte == b' ' || byte == b'\t',
        }
    }

    /// Splits a line leniently, for sampling. The fields lose their quotes, and empty ones at the
    /// end are dropped.
    pub fn fields(self, line: &[u8]) -> Vec<&[u8]> {
        let mut fields = Vec::new();
        // A malformed line is kept whole here, and is reported when it is read as a row.
        if self.split(line, &mut fields).is_err() && fields.len() < 2 {
            return vec![line];
        }
        fields.iter_mut().for_each(|field| *field = bare(field));
        while fields.len() > 1 && fields.pop_if(|field| field.is_empty()).is_some() {}
        fields
    }

    /// As [`split`](Self::split), but drops any empty fields past the table's `width`.
    pub fn split_to_width<'a>(
        self,
        line: &'a [u8],
        width: usize,
        fields: &mut Vec<&'a [u8]>,
    ) -> Result<(), String> {
        self.split(line, fields)?;
        while fields.len() > width && fields.pop_if(|field| bare(field).is_empty()).is_some() {}
        Ok(())
    }

    /// Replaces `fields` with the fields of `line`, which lose their padding but keep their quotes.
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
            let field = trim(&rest[..end.unwrap_or(rest.len())]);
            let strays = || !field.ends_with(b"\"") && field.iter().any(|b| b"\r\n".contains(b));
            if quoted || quotes && strays() {
                return Err("a quote is not closed; close it, or double it inside quotes".into());
            }
            if fields.len() == MAX_COLUMNS {
                return Err(format!(
                    "it has more fields than the limit of {MAX_COLUMNS}; save the table as .npy"
                ));
            }
            fields.push(field);
            match end {
                Some(end) => rest = &rest[end + 1..],
                None => return Ok(()),
            }
        }
    }
}

/// Drops white space, and the no-break spaces of text that came from a web page.
#[inline]
fn trim(field: &[u8]) -> &[u8] {
    if [field.first(), field.last()].into_iter().flatten().all(u8::is_ascii_graphic) {
        return field;
    }
    str::from_utf8(field).map_or(field.trim_ascii(), |text| text.trim().as_bytes())
}

/// Strips a field's quotes and any padding inside them, to read it as a number or a name.
#[inline]
pub(crate) fn bare(field: &[u8]) -> &[u8] {
    if let [b'"', inner @ .., b'"'] = field { trim(inner) } else { field }
}

/// The text of a field, without its quotes and with doubled quotes undone.
pub(crate) fn unquoted(field: &[u8]) -> Cow<'_, [u8]> {
    let [b'"', inner @ .., b'"'] = field else { return field.into() };
    if !inner.contains(&b'"') {
        return inner.into();
    }
    let mut odd = false;
    let kept = inner.iter().copied().filter(|&byte| {
        odd = byte == b'"' && !odd;
        odd || byte != b'"'
    });
    kept.collect::<Vec<_>>().into()
}

/// Whether a line starts as a comment does, or is blank.
pub(crate) fn is_void(line: &[u8]) -> bool {
    is_marked(line) || is_blank(line)
}

/// Whether a line has nothing in its fields.
pub(crate) fn is_blank(line: &[u8]) -> bool {
    trim(line).iter().all(|byte| b" \t,;|\"".contains(byte))
}

/// The separator and the decimal mark of one table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    pub separator: Separator,
    /// The decimal mark. It decides only numbers that could be read two ways.
    pub mark: u8,
}

impl Dialect {
    /// Replaces `fields` with those of a row of `width` columns. Returns false for a blank line.
    pub fn row<'a>(
        &self,
        line: &'a [u8],
        width: usize,
        fields: &mut Vec<&'a [u8]>,
    ) -> Result<bool, String> {
        // A lone `""` is how pandas writes a missing value in a table of one column, so it is a
        // row.
        if is_blank(line) && (width, line) != (1, b"\"\"") {
            return Ok(false);
        }
        self.separator.split_to_width(line, width, fields)?;
        if fields.len() != width {
            return Err(format!(
                "{} has {} field{} where the table has {width}; correct it, or start it with `# ` \
                 to skip it",
                quote(line),
                fields.len(),
                if fields.len() == 1 { "" } else { "s" }
            ));
        }
        Ok(true)
    }
}
