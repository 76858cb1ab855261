//! The outline of a module: its kernels, their parameters, and their bodies cut into statements.
//!
//! Whatever lies between kernels is skipped. A kernel that refers to any of it fails to decode.

use super::Kernel;
use super::decode::{Decoder, invalid};
use super::types::variable;
use crate::Result;

const MAX_THREADS: u64 = 1024;

pub fn parse(ptx: &str) -> Result<Vec<Kernel>> {
    let lines = ptx.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
    let text = lines.collect::<Vec<_>>().join("\n");
    if !text.trim_start().starts_with(".version") {
        return Err(invalid("a module must begin with .version"));
    }
    let mut pieces = text.split(".entry");
    let mut line = 1 + pieces.next().map_or(0, newlines);
    let kernels = pieces.map(|entry| {
        let first_line = line;
        line += newlines(entry);
        kernel(entry, first_line)
    });
    kernels.collect()
}

/// `entry` is `name(parameters) directives { body }`, and whatever follows that.
fn kernel(entry: &str, first_line: usize) -> Result<Kernel> {
    let outline = entry.split_once('{').and_then(|(head, rest)| {
        let (name, signature) = head.split_once('(')?;
        Some((name.trim(), signature.split_once(')')?, until_closed(rest)?, newlines(head)))
    });
    let Some((name, (declarations, directives), body, head_lines)) = outline else {
        return Err(invalid(format!("the kernel at line {first_line} is incomplete")));
    };

    let mut decoder = Decoder::new();
    let mut parameters = Vec::new();
    let mut end = 0_usize;
    for text in declarations.split(',').map(str::trim).filter(|text| !text.is_empty()) {
        let (name, bytes, alignment) =
            variable(".param", text).ok_or_else(|| invalid(format!("bad parameter `{text}`")))?;
        let start = end.next_multiple_of(alignment);
        end = start + bytes;
        decoder.define(name, start as u64);
        parameters.push(start..end);
    }

    let mut line = first_line + head_lines;
    for piece in body.split(';') {
        let mut labels: Vec<_> = piece.split(':').map(without_scopes).collect();
        let statement = labels.pop().unwrap_or_default();
        labels.into_iter().for_each(|label| decoder.label(label));
        line += newlines(piece);
        decoder.statement(statement, line).map_err(|e| e.at(format_args!("line {line}")))?;
    }
    let shared_bytes = decoder.shared_bytes;
    let (slots, code) = decoder.finish()?;
    let max_threads = max_threads(directives)?;
    Ok(Kernel { name: name.into(), parameters, max_threads, shared_bytes, slots, code })
}

/// `.maxntid` bounds the product of a block's extents, not each one.
fn max_threads(directives: &str) -> Result<u64> {
    let Some(extents) = directives.split('.').find_map(|text| text.strip_prefix("maxntid")) else {
        return Ok(MAX_THREADS);
    };
    let product: Option<u64> = extents.split(',').map(|n| n.trim().parse::<u64>().ok()).product();
    Ok(product.ok_or_else(|| invalid("bad .maxntid"))?.min(MAX_THREADS))
}

/// The text before the brace that closes one already open.
fn until_closed(text: &str) -> Option<&str> {
    let mut depth = 1;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })?;
    Some(&text[..end])
}

/// Inline assembly opens scopes, which matter only to names. A later declaration hides an earlier.
fn without_scopes(text: &str) -> &str {
    text.trim_start_matches(|c: char| c.is_whitespace() || c == '{' || c == '}').trim_end()
}

fn newlines(text: &str) -> usize {
    text.matches('\n').count()
}
