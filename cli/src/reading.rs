//! The options that say how a command's first input is read. A plan has the same keys for every input.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use spmill::{Dtype, Duplicates, Input, Kind, UnknownIds};

#[derive(Args)]
#[command(next_help_heading = "Reading the first input")]
pub struct Reading {
    /// Make each listed pair one entry in each direction
    #[arg(long)]
    undirected: bool,
    /// Make rows and columns change places. The edge `source target` is otherwise A[target, source]
    #[arg(long)]
    transpose: bool,
    /// The size of the graph [default: the features' rows, or the largest id plus one]
    #[arg(long, value_name = "N")]
    nodes: Option<u64>,
    /// The rows and columns of edges that are not square or, with --raw, the axes of the array
    #[arg(long, value_name = "R,C", value_delimiter = ',')]
    shape: Option<Vec<u64>>,
    /// Add these to the rows and to the columns
    #[arg(long, value_name = "R,C", value_parser = pair)]
    offset: Option<[u64; 2]>,
    /// Number any ids, strings too, in sorted order, and save the map beside the output. With =separate, rows and columns are numbered apart
    #[arg(long, value_name = "HOW", num_args = 0..=1, require_equals = true, default_missing_value = "together")]
    relabel: Option<Relabel>,
    /// The number that the file gives to node 0 [default: 0]
    #[arg(long, value_name = "N")]
    first_id: Option<u64>,
    /// What becomes of a node whose id is not among the features': error or drop [default: error]
    #[arg(long, value_name = "RULE")]
    unknown: Option<UnknownIds>,
    /// Drop the weights
    #[arg(long)]
    unweighted: bool,
    /// What becomes of repeated entries: sum, keep, first, max or error
    #[arg(long, value_name = "RULE")]
    duplicates: Option<Duplicates>,
    /// What a table or an array is taken for: edges, adjacency, sparse or dense
    #[arg(long)]
    kind: Option<Kind>,
    /// The column of the edges' sources
    #[arg(long, value_name = "COLUMN")]
    source: Option<String>,
    /// The column of the edges' targets
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// The column of the entries' rows, in place of --target
    #[arg(long, value_name = "COLUMN", conflicts_with = "target")]
    row: Option<String>,
    /// The column of the entries' columns, in place of --source
    #[arg(long, value_name = "COLUMN", conflicts_with = "source")]
    col: Option<String>,
    /// The column of the edges' weights
    #[arg(long, value_name = "COLUMN")]
    weight: Option<String>,
    /// The columns of a table that are used
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Read nothing but values of this type, in C order
    #[arg(long, value_name = "TYPE", requires = "shape")]
    raw: Option<Dtype>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Relabel {
    #[value(hide = true, alias = "true")]
    Together,
    Separate,
}

/// The options that give the ids of a command's other inputs.
#[derive(Args)]
#[command(next_help_heading = "Matching by id")]
pub struct Matching {
    /// The column of ids in the features, which may then come in any order
    #[arg(long, value_name = "COLUMN")]
    id: Option<String>,
    /// The column of ids in the tables that choose rows
    #[arg(long, value_name = "COLUMN")]
    rows_id: Option<String>,
}

impl Matching {
    pub fn features(&self, path: PathBuf) -> Input {
        self.with_id(Input::new(path))
    }

    pub fn with_id(&self, table: Input) -> Input {
        self.id.clone().into_iter().fold(table, Input::id)
    }

    pub fn rows(&self, path: PathBuf) -> Input {
        self.rows_id.clone().into_iter().fold(Input::new(path), Input::id)
    }
}

fn pair(text: &str) -> Result<[u64; 2], &'static str> {
    let numbers = text.split_once(',').map(|(row, column)| (row.parse(), column.parse()));
    let Some((Ok(row), Ok(column))) = numbers else { return Err("write two numbers, as 0,100") };
    Ok([row, column])
}

impl Reading {
    pub fn input(self, path: PathBuf) -> Input {
        let mut input = Input::new(path)
            .undirected(self.undirected)
            .transpose(self.transpose)
            .relabel(self.relabel.is_some())
            .unweighted(self.unweighted);
        if self.relabel == Some(Relabel::Separate) {
            input = input.relabel_separately();
        }
        input = self.first_id.into_iter().fold(input, Input::first_id);
        input = self.unknown.into_iter().fold(input, Input::unknown);
        input = self.row.into_iter().fold(input, Input::row);
        input = self.col.into_iter().fold(input, Input::col);
        (input.shape, input.dtype) = (self.shape, self.raw);
        input = self.nodes.into_iter().fold(input, Input::nodes);
        input = self.offset.into_iter().fold(input, Input::offset);
        input = self.duplicates.into_iter().fold(input, Input::duplicates);
        input = self.kind.into_iter().fold(input, Input::kind);
        input = self.source.into_iter().fold(input, Input::source);
        input = self.target.into_iter().fold(input, Input::target);
        input = self.weight.into_iter().fold(input, Input::weight);
        self.columns.into_iter().fold(input, Input::columns)
    }
}
