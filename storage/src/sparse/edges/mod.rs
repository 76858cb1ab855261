//! Edge lists in plain text. The edge `source target [weight]` is the entry A[target, source].

mod columns;
mod parser;

use spmill_matrix::{Dtype, Duplicates, MAX_AXIS, Reading};

use self::{columns::Role, parser::Parser};
use super::{Outline, Source, Wanted, Weights, fit_f32};
use crate::{
    Error, File, Result, Site, Unit,
    crew::Crew,
    entries::{Batches, Entry},
    text::{Table, Text, cut, split_line},
};

/// The bytes of memory that a byte of text can take: itself, and a quarter of the entry `0 1\n`.
const EXPANSION: usize = 1 + size_of::<Entry>() / 4;
/// The least text that is worth a thread.
const SHARE: usize = 64 << 10;

pub(crate) struct Edges {
    file: File,
    parser: Parser,
    /// The lines above the first row.
    preamble: u64,
    outline: Outline,
    notes: Vec<String>,
}

impl Edges {
    pub fn open(file: &File, reading: &Reading) -> Result<Self> {
        if file.size() == 0 {
            return Err(file.invalid("the file is empty; copy or save it again"));
        }
        let table = Table::sample(file, columns::is_usual)?;
        let mut notes = Vec::new();
        let roles = columns::roles(&table, &mut notes).map_err(|problem| file.invalid(problem))?;
        let parser = Parser { dialect: table.dialect, roles, bounds: [MAX_AXIS; 2] };
        let parser = if reading.unweighted { without_weights(parser) } else { parser };
        if table.rows.is_empty() {
            notes.push("there are no edges in it".into());
        }

        let (mut nodes, mut fit, mut bytes) = (0, true, 0);
        for row in &table.rows {
            let edge = parser.careful(&row.text, &mut Vec::new());
            if let Some(edge) = edge.map_err(|problem| at_line(file, row.number, &problem))? {
                nodes = nodes.max(u64::from(edge.row.max(edge.column)) + 1);
                fit &= fit_f32(edge.weight);
                bytes += row.text.len() as u64 + 1;
            }
        }
        let sampled = table.rows.len() as u64;
        let nnz = if table.complete {
            sampled
        } else {
            file.size().saturating_mul(sampled) / bytes.max(1)
        };
        let likely = if fit { Dtype::F32 } else { Dtype::F64 };
        let weights = if parser.roles.contains(&Role::Weight) {
            Weights::Narrowest { likely }
        } else {
            Weights::None
        };
        let outline = Outline {
            edges: true,
            shape_known: false,
            shape: [nodes; 2],
            nnz,
            weights,
            repeats: Duplicates::Keep,
            sorted: false,
        };

        let header = table.header.as_ref().map_or(0, |header| header.line);
        let preamble = table.rows.first().map_or(header, |row| row.number - 1);
        Ok(Self { file: file.clone(), parser, preamble, outline, notes })
    }
}

fn without_weights(mut parser: Parser) -> Parser {
    parser
        .roles
        .iter_mut()
        .filter(|role| **role == Role::Weight)
        .for_each(|role| *role = Role::Unused);
    parser
}

fn at_line(file: &File, line: u64, problem: &str) -> Error {
    file.invalid(format!("line {line}: {problem}"))
}

impl Source for Edges {
    fn outline(&self) -> Outline {
        self.outline
    }

    fn read<'a>(&'a self, wanted: Wanted, site: Site<'a>) -> Result<Box<dyn Batches + 'a>> {
        for note in &self.notes {
            site.progress.note(&format!("{}: {note}", self.file.path().display()));
        }
        site.progress.begin("reading edges", self.file.size(), Unit::Bytes);
        // A quarter of the memory is left for the threads' stacks and fields.
        let block = site.memory.0 as usize * 3 / 4 / EXPANSION;
        let crew = Crew::new(site.threads.min(block / SHARE));
        let parser = Parser { bounds: wanted.bounds, ..self.parser.clone() };
        Ok(Box::new(Parsing {
            edges: self,
            parser: if wanted.weighted { parser } else { without_weights(parser) },
            text: Text::new(&self.file, block, site.progress),
            parsed: vec![Vec::new(); crew.threads()],
            handed: crew.threads(),
            crew,
            lines: 0,
        }))
    }
}

struct Parsing<'a> {
    edges: &'a Edges,
    parser: Parser,
    text: Text<'a>,
    crew: Crew,
    /// Each thread's edges from the last block, and how many of those lists are handed out.
    parsed: Vec<Vec<Entry>>,
    handed: usize,
    /// Lines before the next block.
    lines: u64,
}

impl Parsing<'_> {
    /// Parses a block on all threads. Says whether there was one.
    fn parse_block(&mut self) -> Result<bool> {
        let (file, mut block) = (&self.edges.file, self.text.next()?);
        if block.is_empty() {
            return Ok(false);
        }
        while self.lines < self.edges.preamble && !block.is_empty() {
            self.lines += 1;
            split_line(&mut block).map_err(|problem| at_line(file, self.lines, &problem))?;
        }

        let shares = (1..=self.parsed.len()).rev().map(|left| {
            let end = if left == 1 { block.len() } else { cut(block, block.len() / left) };
            block.split_off(..end).expect("a cut is inside the block")
        });
        let parser = &self.parser;
        let counts = self.crew.map(shares.zip(&mut self.parsed), |(share, list)| {
            // The lists' lengths lie side by side, so each thread works on a copy of its own.
            let mut edges = std::mem::take(list);
            edges.clear();
            let lines = parser.parse(share, &mut edges);
            *list = edges;
            lines
        });
        for count in counts {
            self.lines += count
                .map_err(|(before, problem)| at_line(file, self.lines + before + 1, &problem))?;
        }
        self.handed = 0;
        Ok(true)
    }
}

impl Batches for Parsing<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        if self.handed == self.parsed.len() && !self.parse_block()? {
            return Ok(None);
        }
        self.handed += 1;
        Ok(Some(&mut self.parsed[self.handed - 1]))
    }
}
