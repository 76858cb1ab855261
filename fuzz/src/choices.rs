//! The first bytes of an input choose how the rest is read.

use spmill_matrix::{Duplicates, Fields, Kind, Reading, Relabel, Role};
use spmill_storage::input::Keys;

/// A number, spent a digit at a time.
pub struct Choices(u64);

impl Choices {
    /// These choose the first of everything.
    pub const PLAINEST: [u8; 8] = [0; 8];

    /// The choices, and the rest of `input`.
    pub fn split(input: &[u8]) -> Option<(Self, &[u8])> {
        input.split_first_chunk().map(|(first, rest)| (Self(u64::from_le_bytes(*first)), rest))
    }

    /// One of `options`.
    pub fn among<T: Clone>(&mut self, options: &[T]) -> T {
        let count = options.len() as u64;
        let chosen = self.0 % count;
        self.0 /= count;
        options[chosen as usize].clone()
    }

    /// An input's keys.
    pub fn keys(mut self) -> Keys {
        use Duplicates::{Error, First, Keep, Max, Sum};
        let (role, wide) = (self.among(&[Role::Graph, Role::Values, Role::Labels]), self.flag());
        let reading = Reading {
            kind: self.maybe(&[Kind::Edges, Kind::Sparse, Kind::Dense, Kind::Adjacency]),
            undirected: self.flag(),
            transpose: self.flag(),
            unweighted: self.flag(),
            relabel: self.among(&[Relabel::Off, Relabel::Together, Relabel::Separate]),
            duplicates: self.maybe(&[Sum, Keep, First, Max, Error, Sum, Keep]),
            nodes: self.maybe(&[3]),
            shape: self.maybe(&[[3, 4]]),
            offset: self.maybe(&[[1, 2]]),
            unknown: None,
            first_id: self.maybe(&[1]),
        };
        let columns = [0.into(), 2.into(), "w".into()];
        let fields = Fields {
            source: self.maybe(&columns),
            weight: self.maybe(&columns),
            id: self.maybe(&columns),
            columns: self.maybe(&columns).map(|column| vec![column, 1.into()]),
            ..Fields::default()
        };
        Keys { reading, fields, role, wide, ..Keys::default() }
    }

    fn flag(&mut self) -> bool {
        self.among(&[false, true])
    }

    fn maybe<T: Clone>(&mut self, options: &[T]) -> Option<T> {
        self.among(&[None].into_iter().chain(options.iter().map(Some)).collect::<Vec<_>>()).cloned()
    }
}
