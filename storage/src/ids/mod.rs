//! Node ids, which are strings or any 64-bit integers: lists of them, their encoding as sort keys, and
//! the node tables that they come from. `import::relabel` turns them into node numbers.

pub(crate) mod key;
mod list;
mod nodes;
mod saved;
pub(crate) mod spool;

pub(crate) use self::key::is_formula;
pub use self::{
    list::{IdReader, IdWriter, Ids},
    nodes::Nodes,
    saved::read_ids,
};
