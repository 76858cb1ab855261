//! The ids of a store's rows and columns, which follow the matrix in version 2 of the format.
//!
//! The section is appended to a complete store, so no writer of entries knows of it.

use std::mem;

use serde::{Deserialize, Serialize};
use spmill_matrix::Codec;

use super::{
    Store, index_checksum,
    layout::{BlockRef, PAGE_BLOCKS, VERSION_WITH_IDS, header, tail},
};
use crate::io::{Error, Result};

/// The most bytes in a block of ids, before any compression.
const BLOCK_BYTES: usize = 256 << 10;

/// The index that ends a store with ids. As part of the format, it may never change.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct IdIndex {
    /// The length of the matrix, from the start of the file to the end of its own index and trailer.
    pub matrix_bytes: u64,
    /// The checksum of the matrix's index, through which this one covers the whole file.
    pub matrix_checksum: u64,
    /// For the rows and for the columns, the number of their list from 1, or 0 if they have no ids.
    axes: [u8; 2],
    lists: Vec<StoredIds>,
}

/// One list of ids in a store.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredIds {
    pub count: u64,
    pub integers: bool,
    /// The name of the column that the ids came from.
    pub name: String,
    pages: Vec<BlockRef>,
}

impl IdIndex {
    /// Whether each list belongs to an axis of this `shape`, and is no longer than it.
    pub fn fits(&self, shape: [u64; 2]) -> bool {
        let lists = match self.axes {
            [1, 0] | [0, 1] | [1, 1] => 1,
            [1, 2] => 2,
            _ => return false,
        };
        let fits = |axis: usize| self.list(axis).is_none_or(|list| list.count <= shape[axis]);
        self.lists.len() == lists && fits(0) && fits(1)
    }

    fn list(&self, axis: usize) -> Option<&StoredIds> {
        self.lists.get(usize::from(self.axes[axis]).checked_sub(1)?)
    }
}

impl Store {
    /// The list of the ids along an axis, if the store holds one.
    pub(crate) fn stored_ids(&self, axis: usize) -> Option<&StoredIds> {
        self.0.ids.as_ref()?.0.list(axis)
    }

    /// Whether the store holds one list for both its rows and its columns.
    pub(crate) fn shares_ids(&self) -> bool {
        self.0.ids.as_ref().is_some_and(|(index, _)| index.axes == [1, 1])
    }

    /// Checks and visits each id of a list, and returns the bytes that the list takes in the file.
    pub(crate) fn each_id(
        &self,
        list: &StoredIds,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<u64> {
        let (mut count, mut stored_bytes) = (0, 0);
        for page_ref in &list.pages {
            let page = self.id_block(page_ref)?;
            stored_bytes += u64::from(page_ref.len);
            for place in page.chunks(size_of::<BlockRef>()) {
                let block_ref: BlockRef = bytemuck::try_pod_read_unaligned(place)
                    .map_err(|_| self.damaged("a page of its ids is cut off"))?;
                stored_bytes += u64::from(block_ref.len);
                let block = self.id_block(&block_ref)?;
                let mut rest = &block[..];
                while !rest.is_empty() {
                    let id = next_id(&mut rest).filter(|_| count < list.count);
                    visit(
                        id.ok_or_else(|| self.damaged(format_args!("id {count} is impossible")))?,
                    )?;
                    count += 1;
                }
            }
        }
        if count < list.count {
            return Err(self.damaged(format_args!("it has {count} of its {} ids", list.count)));
        }
        Ok(stored_bytes)
    }

    /// Checks all the ids, and that no byte of their section lies outside a block or a page.
    pub(super) fn verify_ids(&self) -> Result<()> {
        let Some((index, index_at)) = &self.0.ids else { return Ok(()) };
        let sizes = index.lists.iter().map(|list| self.each_id(list, |_| Ok(())));
        if index.matrix_bytes + sizes.sum::<Result<u64>>()? != *index_at {
            return Err(self.damaged("it has bytes that belong to no block of ids"));
        }
        Ok(())
    }

    /// Reads, checks and decompresses a block or a page of the section.
    fn id_block(&self, block_ref: &BlockRef) -> Result<Vec<u8>> {
        let damaged = || {
            let at = block_ref.at;
            self.damaged(format_args!("the ids at byte {at} do not match their checksum"))
        };
        if block_ref.len as usize > BLOCK_BYTES || block_ref.range().end > self.file().size() {
            return Err(damaged());
        }
        let mut stored = vec![0; block_ref.len as usize];
        self.file().read_at(block_ref.at, &mut stored)?;
        match block_ref.codec {
            _ if !block_ref.holds(&stored) => Err(damaged()),
            BlockRef::RAW => Ok(stored),
            BlockRef::ZSTD => zstd::bulk::decompress(&stored, BLOCK_BYTES).map_err(|_| damaged()),
            _ => Err(damaged()),
        }
    }
}

/// Takes an id, which follows its length, off the front of a block. No id is empty.
fn next_id<'b>(block: &mut &'b [u8]) -> Option<&'b [u8]> {
    let (len, rest) = block.split_first_chunk()?;
    let id;
    (id, *block) = rest.split_at_checked(u16::from_le_bytes(*len).into())?;
    (1..=MAX_ID).contains(&id.len()).then_some(id)
}

/// The longest id, in bytes.
pub(crate) const MAX_ID: usize = 16 << 10;

/// Appends lists of ids to a store that has just been written, and has none.
pub(crate) struct IdSectionWriter {
    store: Store,
    matrix_bytes: u64,
    end: u64,
    lists: Vec<StoredIds>,
    /// The unfinished block, page and list.
    block: Vec<u8>,
    page: Vec<BlockRef>,
    pages: Vec<BlockRef>,
    count: u64,
}

impl IdSectionWriter {
    pub fn new(store: Store) -> Self {
        let end = store.file().size();
        let (lists, block, page, pages) = Default::default();
        Self { store, matrix_bytes: end, end, lists, block, page, pages, count: 0 }
    }

    /// Adds the next id of the current list.
    pub fn push(&mut self, id: &[u8]) -> Result<()> {
        if self.block.len() + 2 + id.len() > BLOCK_BYTES {
            self.end_block()?;
        }
        self.block.extend_from_slice(&(id.len() as u16).to_le_bytes());
        self.block.extend_from_slice(id);
        self.count += 1;
        Ok(())
    }

    pub fn end_list(&mut self, name: &str, integers: bool) -> Result<()> {
        self.end_block()?;
        self.end_page()?;
        let (count, pages) = (mem::take(&mut self.count), mem::take(&mut self.pages));
        self.lists.push(StoredIds { count, integers, name: name.into(), pages });
        Ok(())
    }

    /// Writes the index, and opens the store again. `axes` are the numbers of the rows' list and of
    /// the columns', from 1, or 0 for none.
    pub fn finish(self, axes: [u8; 2]) -> Result<Store> {
        let Self { store, matrix_bytes, end, lists, .. } = self;
        let file = store.file();
        let matrix_checksum = index_checksum(file, matrix_bytes)?;
        let index = IdIndex { matrix_bytes, matrix_checksum, axes, lists };
        file.write_at(end, &tail(VERSION_WITH_IDS, &index))?;
        file.replace_start(&header(VERSION_WITH_IDS))?;
        Store::open(file.clone())
    }

    fn end_block(&mut self) -> Result<()> {
        let block = mem::take(&mut self.block);
        if block.is_empty() {
            return Ok(());
        }
        let packed = (self.store.codec() == Codec::Zstd).then(|| zstd::bulk::compress(&block, 1));
        let packed = packed.transpose().map_err(Error::io("compress", self.store.file().path()))?;
        let block_ref = match packed {
            Some(packed) if packed.len() < block.len() => self.append(BlockRef::ZSTD, &packed)?,
            _ => self.append(BlockRef::RAW, &block)?,
        };
        self.page.push(block_ref);
        if self.page.len() == PAGE_BLOCKS { self.end_page() } else { Ok(()) }
    }

    fn end_page(&mut self) -> Result<()> {
        let page = mem::take(&mut self.page);
        if !page.is_empty() {
            let page_ref = self.append(BlockRef::RAW, bytemuck::cast_slice(&page))?;
            self.pages.push(page_ref);
        }
        Ok(())
    }

    fn append(&mut self, codec: u32, stored: &[u8]) -> Result<BlockRef> {
        let block_ref = BlockRef::new(self.end, codec, stored);
        self.store.file().write_at(self.end, stored)?;
        self.end = block_ref.range().end;
        Ok(block_ref)
    }
}
