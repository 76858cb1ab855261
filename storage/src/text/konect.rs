//! The two comments with which a file of the KONECT collection describes its graph:
//!
//! ```text
//! % sym unweighted     the structure, and the kind of weights
//! % 78 34 34           optional: the numbers of edges, of sources and of targets
//! ```

/// How the two ends of an edge relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Structure {
    Directed,
    /// Each edge is listed in one direction, and stands for both.
    Undirected,
    /// Sources and targets are two sets of nodes, each numbered from 1.
    Bipartite,
}

/// What the comments say.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Konect {
    pub structure: Structure,
    /// False if a third column only keeps the place before a column of times.
    pub weighted: bool,
    /// Whether a pair of nodes may have several edges.
    pub multigraph: bool,
    /// Whether a row adds or removes an edge, as its weight of 1 or -1 says.
    pub dynamic: bool,
    pub size: Option<Size>,
}

/// The second comment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub edges: u64,
    pub sources: u64,
    pub targets: u64,
}

impl Konect {
    /// Reads a file's first two comments, if they are KONECT's.
    pub(super) fn parse(first: &[u8], second: Option<&[u8]>) -> Option<Self> {
        let (structure, weights) = match words(first)?[..] {
            [structure] => (structure, ""),
            [structure, weights] => (structure, weights),
            _ => return None,
        };
        let structure = match structure {
            "asym" => Structure::Directed,
            "sym" => Structure::Undirected,
            "bip" => Structure::Bipartite,
            _ => return None,
        };
        let dynamic = weights == "dynamic";
        Some(Self {
            structure,
            weighted: weights != "unweighted",
            multigraph: dynamic || weights == "positive" || weights.starts_with("multi"),
            dynamic,
            size: second.and_then(Size::parse),
        })
    }

    /// How many comments it was read from.
    pub(super) fn lines(&self) -> usize {
        1 + usize::from(self.size.is_some())
    }
}

impl Size {
    fn parse(line: &[u8]) -> Option<Self> {
        let counts = words(line)?.into_iter().map(|word| word.parse().ok());
        match counts.collect::<Option<Vec<u64>>>()?[..] {
            [edges, nodes] => Some(Self { edges, sources: nodes, targets: nodes }),
            [edges, sources, targets] => Some(Self { edges, sources, targets }),
            _ => None,
        }
    }
}

fn words(comment: &[u8]) -> Option<Vec<&str>> {
    let text = str::from_utf8(comment).ok()?.trim_start().strip_prefix('%')?;
    Some(text.split_whitespace().collect())
}
