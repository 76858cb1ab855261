//! Lines to edges. A quick path takes the plainest lines, and leaves every other, and so every
//! error, to the careful one.

use spmill_matrix::MAX_AXIS;

use super::columns::Role;
use crate::{
    entries::Entry,
    text::{Dialect, leading_digits, quote, split_line},
};

/// The quick path looks no further along a line than this.
const QUICK_LINE: usize = 1 << 10;

/// Reads the rows of one table.
#[derive(Clone)]
pub(super) struct Parser {
    pub dialect: Dialect,
    pub roles: Vec<Role>,
    /// Of targets, and of sources.
    pub bounds: [u64; 2],
}

impl Parser {
    /// Appends the edges in `text`, and returns the number of lines. An error comes with the
    /// number of lines before the bad one.
    pub fn parse(&self, mut text: &[u8], edges: &mut Vec<Entry>) -> Result<u64, (u64, String)> {
        let (mut lines, mut fields) = (0, Vec::new());
        while !text.is_empty() {
            if let Some((edge, len)) = self.quick(&text[..text.len().min(QUICK_LINE)]) {
                edges.push(edge);
                text = &text[len..];
            } else {
                let edge = split_line(&mut text).and_then(|line| self.careful(line, &mut fields));
                edges.extend(edge.map_err(|problem| (lines, problem))?);
            }
            lines += 1;
        }
        Ok(lines)
    }

    /// The edge and the length of a line that has bare numbers between single separators.
    #[inline(always)]
    fn quick(&self, line: &[u8]) -> Option<(Entry, usize)> {
        let separator = self.dialect.separator;
        let (mut edge, mut at) = (Entry::at(0, 1.0), 0);
        for (column, &role) in self.roles.iter().enumerate() {
            if column > 0 {
                at += line.get(at).filter(|&&byte| separator.is(byte)).map(|_| 1)?;
            }
            let rest = &line[at..];
            at += match role {
                Role::Source | Role::Target => {
                    let bound = self.bounds[usize::from(role == Role::Source)];
                    let (id, len) = leading_digits(rest).filter(|&(id, _)| id < bound)?;
                    *if role == Role::Source { &mut edge.column } else { &mut edge.row } =
                        id as u32;
                    len
                }
                Role::Weight => {
                    let len;
                    (edge.weight, len) = fast_float2::parse_partial(rest).ok()?;
                    (self.dialect.mark == b'.' || !rest[..len].contains(&b'.')).then_some(len)?
                }
                Role::Unused => {
                    let bare = |&&byte: &&u8| (b'&'..=b'~').contains(&byte) && !separator.is(byte);
                    Some(rest.iter().take_while(bare).count()).filter(|&len| len > 0)?
                }
            };
        }
        match line[at..] {
            _ if at == 0 => None,
            [b'\n', ..] => Some((edge, at + 1)),
            [b'\r', b'\n', ..] => Some((edge, at + 2)),
            _ => None,
        }
    }

    /// The edge on any line, unless it is empty or a comment.
    pub fn careful<'a>(
        &self,
        line: &'a [u8],
        fields: &mut Vec<&'a [u8]>,
    ) -> Result<Option<Entry>, String> {
        if !self.dialect.row(line, self.roles.len(), fields)? {
            return Ok(None);
        }
        let mut edge = Entry::at(0, 1.0);
        for (&field, role) in fields.iter().zip(&self.roles) {
            match role {
                Role::Source => edge.column = self.id("source", field)?,
                Role::Target => edge.row = self.id("target", field)?,
                Role::Weight => edge.weight = self.weight(field)?,
                Role::Unused => {}
            }
        }
        Ok(Some(edge))
    }

    fn id(&self, end: &str, field: &[u8]) -> Result<u32, String> {
        const RENUMBER: &str = "number the nodes 0, 1, 2 and so on";
        let problem = match (self.dialect.number(field)?, self.bounds[usize::from(end == "source")])
        {
            _ if field.is_empty() => return Err(format!("the {end} is missing; fill it in")),
            (None, _) => {
                format!("is not a number; {RENUMBER}, or start the line with `#` to skip it")
            }
            (Some(id), _) if id < 0.0 => format!("is negative; {RENUMBER}"),
            (Some(id), _) if id.fract() != 0.0 => {
                format!("is not a whole number; {RENUMBER}, without thousands separators")
            }
            (Some(id), _) if id >= MAX_AXIS as f64 => {
                format!("is past the largest possible id, {}; {RENUMBER}", MAX_AXIS - 1)
            }
            (Some(id), nodes) if id >= nodes as f64 => format!(
                "is past the graph's {nodes} nodes, whose ids count from 0; that size comes from \
                 --nodes, or else from the rows of the features, so correct it or the ids"
            ),
            (Some(id), _) => return Ok(id as u32),
        };
        Err(format!("the {end} {} {problem}", quote(field)))
    }

    fn weight(&self, field: &[u8]) -> Result<f64, String> {
        self.dialect.number(field)?.ok_or_else(|| {
            let problem = if field.is_empty() {
                "is missing".into()
            } else {
                format!("{} is not a plain number", quote(field))
            };
            format!("the weight {problem}; correct it, or drop the weights with --unweighted")
        })
    }
}
