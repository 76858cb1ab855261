//! Node ids, which are strings or any 64-bit integers: lists of them, where they are saved, and how
//! two lists are matched. `import::relabel` turns the ids of edges into node numbers.

mod csv;
pub(crate) mod dictionary;
pub(crate) mod join;
pub(crate) mod key;
mod list;
mod lookup;
mod nodes;
pub mod saved;
pub(crate) mod spool;
mod stored;

pub(crate) use self::key::is_formula;
pub use self::{
    csv::read_ids,
    join::Positions,
    list::{AxesIds, IdReader, IdWriter, Ids},
    lookup::IdLookup,
    nodes::Nodes,
};
