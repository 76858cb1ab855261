//! Tables of edges. The edge `source target [weight]` is the entry A[target, source].

mod columns;
mod doubts;
mod konect;
mod names;
mod parser;

use spmill_matrix::{Bytes, Dtype, MAX_AXIS, Reading};

pub(crate) use self::columns::{expected, has_end_aside};
use self::parser::EdgeParser;
use super::Keys;
use crate::{
    checkpoint::IoContext,
    entries::{
        Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta, Weights, fit_f32,
    },
    io::Result,
    table::{
        Cell, RowParser, Table, TableScan,
        edge::{node, weight},
    },
    text::{Konect, Structure},
};

pub(crate) struct Edges {
    pub table: Table,
    /// The columns of the source, the target and any weight. The list is empty for an empty table.
    chosen: Vec<usize>,
    meta: SourceMeta,
    notes: Vec<String>,
    /// The reading that the keys ask for, completed by what the file says of itself.
    pub reading: Reading,
}

impl Edges {
    pub fn new(table: Table, keys: &Keys) -> Result<Self> {
        let (mut chosen, mut notes) = columns::choose(&table, &keys.fields)?;
        chosen.truncate(if keys.reading.unweighted { 2 } else { 3 });
        if table.rows == 0 {
            notes.push("there are no edges in it".into());
        }
        notes.extend(doubts::notes(&table, &chosen, keys));
        let described = description(&table).map(|file| konect::reading(&file, keys)).transpose();
        let described = described.map_err(|problem| table.invalid(problem))?;
        let (reading, remarks) = described.unwrap_or((keys.reading, Vec::new()));
        notes.extend(remarks);

        let (mut nodes, mut fit) = (declared_nodes(&table, &reading), true);
        let first = reading.first_id.unwrap_or(0);
        if let Some(sample) = table.sample() {
            let rows = sample.row_fields();
            let cells = |row: &Vec<_>| -> Option<Vec<_>> {
                chosen
                    .iter()
                    .map(|&at| Some(Cell::Field(row.get(at).copied()?, sample.dialect.mark)))
                    .collect()
            };
            for cells in rows.iter().filter_map(cells) {
                let ids = cells[..2]
                    .iter()
                    .flat_map(|&cell| node(cell, 0, first..first.saturating_add(MAX_AXIS)));
                nodes = ids.fold(nodes, |nodes, id| nodes.max(u64::from(id) + 1));
                fit &= weight(&cells).is_ok_and(fit_f32);
            }
        }
        let weights = chosen.get(2).map_or(Weights::None, |&column| {
            let likely = if fit { Dtype::F32 } else { Dtype::F64 };
            table.headings[column].dtype.map_or(Weights::Narrowest { likely }, Weights::of)
        });
        let meta = SourceMeta { weights, ..SourceMeta::edges([nodes; 2], table.rows) };
        Ok(Self { table, chosen, meta, notes, reading })
    }

    /// Whether the file says that its sources and its targets are two sets of nodes.
    pub fn is_bipartite(&self) -> bool {
        description(&self.table).is_some_and(|file| file.structure == Structure::Bipartite)
    }

    /// Reports the notes on how the table is read.
    pub fn tell(&self, io: IoContext<'_>) {
        self.table.tell(&self.notes, io);
    }

    fn columns(&self, weighted: bool) -> &[usize] {
        &self.chosen[..self.chosen.len().min(2 + usize::from(weighted))]
    }

    /// Begins a pass that gives `rows` the cells of the source, the target and any weight.
    pub fn scan<'a, R: RowParser + 'a>(
        &'a self,
        weighted: bool,
        rows: R,
        from: Position,
        io: IoContext<'a>,
    ) -> Result<TableScan<'a, R>> {
        self.table.scan("reading edges", self.columns(weighted), rows, from, io)
    }
}

fn description(table: &Table) -> Option<Konect> {
    table.sample()?.konect
}

/// The size of the square matrix that holds the nodes that the file counts, or 0 if it counts none.
fn declared_nodes(table: &Table, reading: &Reading) -> u64 {
    let size = description(table).and_then(|file| file.size);
    size.map_or(0, |size| konect::axis(size.sources.max(size.targets), reading))
}

impl EntrySource for Edges {
    fn meta(&self) -> SourceMeta {
        self.meta
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        self.tell(io);
        let (columns, first) = (self.columns(wanted.weighted), self.reading.first_id.unwrap_or(0));
        let parser = EdgeParser::new(&self.table, columns, wanted.bounds, first);
        Ok(Box::new(self.scan(wanted.weighted, parser, wanted.from, io)?))
    }

    fn least_nodes(&self) -> u64 {
        declared_nodes(&self.table, &self.reading)
    }

    fn memory_needed(&self) -> Bytes {
        self.table.memory_needed(self.chosen.len())
    }
}

impl EntryStream for TableScan<'_, EdgeParser> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        Ok(self.next()?.map(|edges| &mut edges[..]))
    }

    fn position(&self) -> Position {
        self.position()
    }
}
