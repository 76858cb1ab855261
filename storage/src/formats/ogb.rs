//! The `raw/` folder of an Open Graph Benchmark download: edges, and the sizes of the graphs that
//! they belong to. Ids start again in each graph, and the matrix is the graphs' disjoint union.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Bytes, MAX_AXIS, Reading};

use super::{
    EdgeArray, Keys,
    array::{Archive, Array},
    edge_list::Edges,
};
use crate::{
    checkpoint::IoContext,
    entries::{Entry, EntrySource, EntryStream, Position, ScanRequest, SourceMeta},
    io::{Disk, Error, NoProgress, Result},
    table::{Table, TablePart},
    text::{TableHints, Text, integer, is_void, quote},
};

/// The folders of the data sets whose edges OGB's loader takes as they are listed.
const DIRECTED: [&str; 9] = [
    "ogbn_arxiv",
    "arxiv",
    "ogbn_papers100m",
    "papers100m_bin",
    "ogbl_citation2",
    "citation_v2",
    "ogbl_wikikg2",
    "ogbl_vessel",
    "ogbg_code2",
];

/// The note for the edges of the raw `folder`, unless they are mirrored or known to be directed.
pub(crate) fn one_way_note(folder: &Path, reading: &Reading) -> Option<String> {
    let folder = std::path::absolute(folder).unwrap_or_default();
    let data_set = folder.parent().and_then(Path::file_name).unwrap_or_default();
    let data_set = data_set.to_string_lossy().to_lowercase().replace('-', "_");
    (!reading.undirected && !DIRECTED.contains(&&*data_set)).then(|| {
        "each edge is read in the one direction in which OGB lists it; OGB's loader adds the other \
         for products, proteins, ppa, collab, ddi and the molecules, and so does \0--undirected=true\0"
            .into()
    })
}

/// The notes for edges that the user names directly, if they belong to a raw folder.
pub(crate) fn notes_on_edges(
    file: &Path,
    member: Option<&str>,
    reading: &Reading,
    disk: &Arc<Disk>,
) -> Vec<String> {
    let is_edges = matches!(
        (file.file_name().and_then(|name| name.to_str()), member),
        (Some("edge.csv" | "edge.csv.gz"), None) | (Some("data.npz"), Some("edge_index"))
    );
    let folder = crate::io::folder_of(file);
    // The file is read without the rest of its folder, so a fault there is no reason to refuse it.
    let Some(Ok(Some(ogb))) = is_edges.then(|| Ogb::find(folder, disk)) else { return Vec::new() };
    let overlaid = (ogb.graph_count > 1).then(|| {
        format!(
            "it holds {} graphs, whose ids each start at 0 and are read as the same nodes; name its \
             folder to keep the graphs apart",
            ogb.graph_count
        )
    });
    overlaid.into_iter().chain(one_way_note(folder, reading)).collect()
}

pub(crate) struct Ogb {
    folder: PathBuf,
    edges: Box<dyn EntrySource>,
    /// The lists of each graph's number of nodes and number of edges.
    lists: [CountList; 2],
    totals: [u64; 2],
    graph_count: u64,
    pub bytes: u64,
}

impl Ogb {
    /// Opens `folder`, if it is an OGB download.
    pub fn find(folder: &Path, disk: &Arc<Disk>) -> Result<Option<Self>> {
        let find = |name: &str| {
            let names = [format!("{name}.csv.gz"), format!("{name}.csv")];
            names.into_iter().map(|name| folder.join(name)).find(|path| path.is_file())
        };
        let (edges, lists, bytes): (Box<dyn EntrySource>, _, _) =
            if folder.join("data.npz").is_file() {
                let archive = Archive::open(&disk.open(&folder.join("data.npz"))?)?;
                let list = |name| archive.choose(Some(name)).map(CountList::Array);
                let edges = archive.choose(Some("edge_index"))?;
                let lists = [list("num_nodes_list")?, list("num_edges_list")?];
                let bytes = edges.bytes();
                (Box::new(EdgeArray::new(edges, 0)?), lists, bytes)
            } else if find("edge").is_some() || find("num-node-list").is_some() {
                let open = |name: &str| {
                    disk.open(&find(name).unwrap_or(folder.join(format!("{name}.csv.gz"))))
                };
                let (file, list) = (open("edge")?, |name| open(name).map(CountList::Text));
                let table = Table::open(
                    file.path(),
                    vec![TablePart::Open(file.clone())],
                    &TableHints::default(),
                )?;
                let lists = [list("num-node-list")?, list("num-edge-list")?];
                (Box::new(Edges::new(table, &Keys::default())?), lists, file.size())
            } else if find("triplet-type-list").is_some() {
                let problem =
                    "this graph has several kinds of edges; name one's `relations/*/edge.csv.gz`";
                return Err(Error::invalid(folder, problem));
            } else {
                return Ok(None);
            };
        let mut ogb =
            Self { folder: folder.into(), edges, lists, totals: [0; 2], graph_count: 0, bytes };
        let mut graphs = ogb.graphs()?;
        while let Some(sizes) = graphs()? {
            ogb.graph_count += 1;
            ogb.totals = [0, 1].map(|at| ogb.totals[at].saturating_add(sizes[at]));
        }
        if ogb.totals[0] > MAX_AXIS {
            let problem = format!("{} nodes are past the limit of {MAX_AXIS}", ogb.totals[0]);
            return Err(Error::invalid(folder, problem));
        }
        Ok(Some(ogb))
    }

    /// Streams each graph's numbers of nodes and of edges.
    fn graphs(&self) -> Result<Generator<[u64; 2]>> {
        let mut nodes = self.lists[0].read()?;
        let mut edges = self.lists[1].read()?;
        let folder = self.folder.clone();
        Ok(Box::new(move || match (nodes()?, edges()?) {
            (Some(nodes), Some(edges)) => Ok(Some([nodes, edges])),
            (None, None) => Ok(None),
            _ => Err(Error::invalid(
                &folder,
                "its lists of nodes and of edges count different numbers of graphs; download it again",
            )),
        }))
    }
}

type Generator<T> = Box<dyn FnMut() -> Result<Option<T>>>;

/// A list with a count for each graph. There may be millions, so it is streamed.
enum CountList {
    Text(crate::io::File),
    Array(Array),
}

impl CountList {
    fn read(&self) -> Result<Generator<u64>> {
        Ok(match self {
            Self::Text(file) => {
                let mut text = Text::open(file, &[], &NoProgress)?;
                Box::new(move || {
                    let Some(line) = text.peek_past(is_void)? else { return Ok(None) };
                    let count = integer(line.trim_ascii()).and_then(|count| count.try_into().ok());
                    let count = count.ok_or_else(|| format!("{} is not a count", quote(line)));
                    let count = count.map_err(|problem| text.invalid(0, &problem))?;
                    text.skip();
                    Ok(Some(count))
                })
            }
            Self::Array(array) if !array.scalar.is_integer() => {
                return Err(array.invalid("these are not counts; download it again"));
            }
            Self::Array(array) => {
                let mut values = array.values(0, &NoProgress)?;
                let mut left = 0..array.count();
                let mut one = [0];
                Box::new(move || {
                    left.next().map(|_| values.integers(&mut one).map(|()| one[0])).transpose()
                })
            }
        })
    }
}

impl EntrySource for Ogb {
    fn meta(&self) -> SourceMeta {
        let [nodes, nnz] = self.totals;
        let nnz = nnz.min(self.bytes.saturating_mul(256));
        SourceMeta { shape_known: true, shape: [nodes; 2], nnz, ..self.edges.meta() }
    }

    fn read<'a>(
        &'a self,
        wanted: ScanRequest,
        io: IoContext<'a>,
    ) -> Result<Box<dyn EntryStream + 'a>> {
        let edges = self.edges.read(wanted, io)?;
        let mut graphs = self.graphs()?;
        let done = wanted.from.count;
        let mut open = CurrentGraph::default();
        while open.end < done
            && let Some(sizes) = graphs()?
        {
            open.follow(sizes);
        }
        Ok(Box::new(Union { ogb: self, edges, graphs, open, done }))
    }

    fn memory_needed(&self) -> Bytes {
        self.edges.memory_needed()
    }
}

struct Union<'a> {
    ogb: &'a Ogb,
    edges: Box<dyn EntryStream + 'a>,
    graphs: Generator<[u64; 2]>,
    open: CurrentGraph,
    done: u64,
}

/// The graph that is being read: how many have been begun, its range of nodes in the union, and the
/// end of its edges.
#[derive(Default)]
struct CurrentGraph {
    graphs: u64,
    nodes: std::ops::Range<u32>,
    end: u64,
}

impl CurrentGraph {
    fn follow(&mut self, [nodes, edges]: [u64; 2]) {
        self.nodes = self.nodes.end..self.nodes.end + nodes as u32;
        (self.graphs, self.end) = (self.graphs + 1, self.end.saturating_add(edges));
    }
}

impl EntryStream for Union<'_> {
    fn next(&mut self) -> Result<Option<&mut [Entry]>> {
        let Ogb { folder, totals: [_, total], .. } = self.ogb;
        let mut batch = self.edges.next()?;
        let first = self.done;
        let open = &mut self.open;
        self.done += batch.as_ref().map_or(0, |batch| batch.len() as u64);
        let miscounted = || {
            let found = if self.done > *total { "more".into() } else { self.done.to_string() };
            Error::invalid(
                folder,
                format!("its list counts {total} edges, but there are {found}; download it again"),
            )
        };
        if batch.is_none() && self.done < *total {
            return Err(miscounted());
        }
        for (at, edge) in (first..).zip(batch.iter_mut().flat_map(|batch| batch.iter_mut())) {
            while open.end == at {
                open.follow((self.graphs)()?.ok_or_else(miscounted)?);
            }
            let Entry { row, column, .. } = *edge;
            if row.max(column) as usize >= open.nodes.len() {
                return Err(Error::invalid(
                    folder,
                    format!(
                        "the edge from {column} to {row} is outside the {} nodes of graph {} (from 0); \
                     download it again",
                        open.nodes.len(),
                        open.graphs - 1
                    ),
                ));
            }
            edge.row = open.nodes.start + row;
            edge.column = open.nodes.start + column;
        }
        Ok(batch)
    }

    fn position(&self) -> Position {
        Position { count: self.done, ..self.edges.position() }
    }
}
