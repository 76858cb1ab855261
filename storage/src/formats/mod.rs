//! The input formats, with one module for each.
//!
//! A sparse format implements [`EntrySource`](crate::entries::EntrySource): it reports what its header
//! says, and lists its entries as they stand. A dense format that cannot be used in place implements
//! [`Decoder`](crate::dense::Decoder). Transposing, mirroring and merging repeats are left to `import`,
//! and choosing the format of a file is left to `input`.

mod adjacency;
pub(crate) mod array;
mod edge_array;
pub(crate) mod edge_list;
mod keys;
mod labels;
mod market;
mod nonzeros;
pub mod npy;
mod npz;
pub(crate) mod ogb;
mod smtx;
mod table_values;

pub use self::keys::Keys;
pub(crate) use self::{
    adjacency::Adjacency,
    edge_array::EdgeArray,
    keys::KIND,
    labels::Labels,
    market::{Market, MarketArray},
    nonzeros::NonZeros,
    npz::Npz,
    ogb::Ogb,
    smtx::Smtx,
    table_values::TableValues,
};
