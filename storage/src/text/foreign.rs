//! Formats that are not read, told by how they start, so that none is misread as a table.

use super::{
    compression::inner_extension,
    hints::TableHints,
    number::{ParsedNumber, integer},
    stream::TextStream,
};
use crate::io::{File, NoProgress, Result};

/// The bytes of a file that are looked at, once it is unpacked.
const START: usize = 32 << 10;

/// A format's name, and what to do with a file of it.
type Foreign = (&'static str, &'static str);

const AS_EDGES: &str = "write its edges as lines of `source target [weight]`";
const AS_TABLE: &str = "save it as CSV or Parquet";
const AS_MATRIX: &str = "save it as Matrix Market, .npy or SciPy .npz";
const UNPACK: &str = "unpack it, and name the file inside";

/// Fails if `file` is in a known format other than a table. A format whose lines are fields is
/// let through where the user has said by position which fields to read.
pub(super) fn refuse(file: &File, expected: &TableHints<'_>) -> Result<()> {
    let mut start = vec![0; START];
    let len = TextStream::open(file, 0, &NoProgress)?.fill(&mut start)?;
    let text = String::from_utf8_lossy(&start[..len]);
    let complete = len < START;
    let mut lines = text.lines().map(str::trim).collect::<Vec<_>>();
    if !complete && lines.len() > 1 {
        lines.pop();
    }
    let suffix = inner_extension(file.path());
    let start = FileStart { bytes: &start[..len], lines, complete, suffix };
    let in_rows = || if expected.has_positions { None } else { start.in_rows(expected.words) };
    match start.binary().or_else(|| start.nested()).or_else(in_rows) {
        Some((name, advice)) => {
            Err(file.invalid(format!("this is {name}, which is not read; {advice}")))
        }
        None => Ok(()),
    }
}

/// The start of a file.
struct FileStart<'a> {
    bytes: &'a [u8],
    /// Its whole lines, trimmed, and whether the file has no others.
    lines: Vec<&'a str>,
    complete: bool,
    /// The file's extension, under any compression.
    suffix: String,
}

impl FileStart<'_> {
    fn binary(&self) -> Option<Foreign> {
        let starts = |magic: &[u8]| self.bytes.starts_with(magic);
        let has_nul = self.bytes.contains(&0);
        Some(match self.bytes {
            [0x80, 2..=5, ..] => (
                "a Python pickle",
                "save its contents as .npy, .npz or Parquet, or with `torch.save` in its default format",
            ),
            [0xff, 0xff, 0xff, 0xff, _, _, _, 0, 0x10, 0, 0, 0, ..] => {
                ("an Arrow IPC stream", AS_TABLE)
            }
            [0xd0, 0xcf, 0x11, 0xe0, ..] => ("an Excel workbook (.xls)", "save the sheet as CSV"),
            [0x04, 0x22, 0x4d, 0x18, ..] => ("compressed with LZ4", UNPACK),
            _ if starts(b"ARROW1\0") || starts(b"FEA1") && has_nul => {
                ("an Arrow IPC (Feather) file", AS_TABLE)
            }
            _ if starts(b"ORC") && has_nul => ("an ORC file", AS_TABLE),
            _ if starts(b"Obj\x01") => ("an Avro file", AS_TABLE),
            _ if starts(b"SQLite format 3\0") => ("an SQLite database", AS_TABLE),
            _ if starts(b"MATLAB ") && has_nul => ("a MATLAB file", AS_MATRIX),
            _ if starts(b"X\n\0\0") || starts(b"RDX") && has_nul => ("an R data file", AS_TABLE),
            _ if self.bytes.get(257..262) == Some(b"ustar") && has_nul => ("a tar archive", UNPACK),
            _ => return None,
        })
    }

    /// Formats of nested structure, and those that open with a keyword.
    fn nested(&self) -> Option<Foreign> {
        let is_comment = |line: &str| ["#", "%", "//"].iter().any(|mark| line.starts_with(mark));
        let lines = self.lines.iter().filter(|line| !line.is_empty() && !is_comment(line));
        let lines: Vec<_> = lines.take(8).map(|line| line.to_ascii_lowercase()).collect();
        let (first, text) = (lines.first()?, lines.join("\n"));
        let starts = |openings: &[&str]| openings.iter().any(|opening| first.starts_with(opening));
        let is_xml = starts(&["<?xml", "<graphml", "<gexf"]);
        Some(match first {
            _ if is_xml && text.contains("<graphml") => ("GraphML", AS_EDGES),
            _ if is_xml && text.contains("<gexf") => ("GEXF", AS_EDGES),
            _ if starts(&["<!doctype html", "<html"]) => ("a web page", "download the data again"),
            _ if is_xml => ("XML", AS_TABLE),
            _ if starts(&["version https://git-lfs"]) => {
                ("a Git LFS pointer", "fetch the file with `git lfs pull`")
            }
            _ if starts(&["nodedef>"]) => ("GDF", AS_EDGES),
            _ if starts(&["@relation "]) => ("ARFF", AS_TABLE),
            _ if is_gml(&lines) => ("GML", AS_EDGES),
            _ if is_dot(&text) => ("Graphviz DOT", AS_EDGES),
            _ if self.is_json(&text) => ("JSON", AS_TABLE),
            _ => return None,
        })
    }

    fn is_json(&self, text: &str) -> bool {
        let signs: Vec<_> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        match signs[..] {
            [b'{', b'"', ..] | [b'[', b'{', ..] | [b'[', b'[', b'"' | b'-' | b'0'..=b'9', ..] => {
                true
            }
            [b'{' | b'[', ..] => matches!(&*self.suffix, "json" | "jsonl" | "ndjson"),
            _ => false,
        }
    }

    /// Formats whose lines are fields between blanks, as a table's are.
    fn in_rows(&self, may_hold_words: bool) -> Option<Foreign> {
        let lines = self.lines.iter().filter(|line| !line.starts_with(['#', '%']));
        let all: Vec<Vec<_>> = lines.map(|line| line.split_whitespace().collect()).collect();
        let rows: Vec<&[&str]> = all.iter().map(|row| &row[..]).filter(|r| !r.is_empty()).collect();
        Some(match &rows {
            _ if is_pajek(&rows) => ("Pajek", AS_EDGES),
            _ if is_dimacs(&rows) => ("DIMACS", AS_EDGES),
            _ if is_harwell_boeing(&all) => ("Harwell-Boeing or Rutherford-Boeing", AS_MATRIX),
            _ if is_libsvm(&rows, may_hold_words) => (
                "LIBSVM (SVMlight)",
                "load it with sklearn.datasets.load_svmlight_file, and save the matrix with \
                 scipy.sparse.save_npz",
            ),
            _ if self.is_metis(&all) => ("a METIS graph", AS_EDGES),
            _ => return None,
        })
    }

    /// METIS has a line of sizes, and then a line of neighbours for each node. Where those lines
    /// are all as long as the first, only the file's name tells it from a table.
    fn is_metis(&self, rows: &[Vec<&str>]) -> bool {
        let counts = |row: &Vec<&str>| row.iter().map(|word| word.parse().ok()).collect();
        let rows: Option<Vec<Vec<usize>>> = rows.iter().map(counts).collect();
        let Some((sizes, lists)) = rows.as_ref().and_then(|rows| rows.split_first()) else {
            return false;
        };
        let &[nodes, edges, ref options @ ..] = &sizes[..] else {
            return false;
        };
        if nodes == 0 || options.len() > 2 {
            return false;
        }
        let is_named = matches!(&*self.suffix, "graph" | "metis");
        let has_weights = options.first().is_some_and(|&format| format != 0);
        let ends = || lists.iter().flatten();
        let in_range = has_weights || ends().all(|end| (1..=nodes).contains(end));
        let uneven = lists.iter().filter(|list| ![0, sizes.len()].contains(&list.len())).count();
        if !self.complete {
            return in_range && (2 * uneven > lists.len() || is_named && uneven > 0);
        }
        let has_each_node = lists.len() >= nodes && lists[nodes..].iter().all(Vec::is_empty);
        let has_each_edge = has_weights || Some(ends().count()) == edges.checked_mul(2);
        in_range && has_each_node && has_each_edge && (is_named || uneven > 0)
    }
}

fn is_gml(lines: &[String]) -> bool {
    let is_preamble = |line: &&String| line.starts_with("creator") || line.starts_with("version");
    let mut words = lines.iter().skip_while(is_preamble).flat_map(|line| line.split_whitespace());
    matches!([words.next(), words.next()], [Some("graph"), Some("[")] | [Some("graph["), _])
}

fn is_dot(text: &str) -> bool {
    let Some((opening, body)) = text.split_once('{') else { return false };
    let opening = opening.strip_prefix("strict ").unwrap_or(opening).trim_end();
    let keyword = opening.split(' ').next();
    // NetworkX ends each edge with its attributes, as in `graph theory {}`.
    let has_attributes = body.starts_with(['}', '\'']);
    matches!(keyword, Some("graph" | "digraph")) && !opening.contains('\n') && !has_attributes
}

fn is_pajek(rows: &[&[&str]]) -> bool {
    rows.iter().take(2).any(|row| row[0].eq_ignore_ascii_case("*vertices"))
}

/// DIMACS has comments that start with `c`, and then a line that states the problem and its size.
fn is_dimacs(rows: &[&[&str]]) -> bool {
    const PROBLEMS: [&str; 12] =
        ["sp", "edge", "edges", "col", "max", "min", "asn", "mat", "cnf", "tw", "td", "aux"];
    match rows.iter().find(|row| row[0] != "c") {
        Some(["p", problem, _, .., size]) => PROBLEMS.contains(problem) && is_integer(size),
        _ => false,
    }
}

/// Its third line has a type such as `RUA` and the sizes, and its fourth has Fortran formats.
fn is_harwell_boeing(rows: &[Vec<&str>]) -> bool {
    let [_, _, sizes, formats, ..] = rows else { return false };
    let ([kind, sizes @ ..], [format, ..]) = (&sizes[..], &formats[..]) else { return false };
    let is_kind = matches!(
        kind.to_ascii_uppercase().as_bytes(),
        [b'R' | b'C' | b'P' | b'I' | b'Q', b'S' | b'U' | b'H' | b'Z' | b'R', b'A' | b'E']
    );
    is_kind && sizes.len() >= 3 && sizes.iter().all(|n| is_integer(n)) && format.starts_with('(')
}

/// LIBSVM has a label and then `index:value` pairs. One pair in each row could be an id instead.
fn is_libsvm(rows: &[&[&str]], may_hold_words: bool) -> bool {
    let is_number = |word: &str| ParsedNumber::parse(word.as_bytes()).is_some();
    let is_pair = |word: &&str| {
        let pair = word.split_once(':');
        pair.is_some_and(|(index, value)| (index == "qid" || is_integer(index)) && is_number(value))
    };
    let is_row = |row: &&[&str]| {
        let mut pairs = row[1..].iter().take_while(|word| !word.starts_with('#'));
        row[0].split(',').all(is_number) && pairs.all(is_pair)
    };
    let pairs = rows.iter().map(|row| row.iter().copied().filter(is_pair).count());
    pairs.max() > Some(may_hold_words.into()) && rows.iter().all(is_row)
}

fn is_integer(word: &str) -> bool {
    integer(word.as_bytes()).is_some()
}
