//! The state of block Lanczos between two steps, and its checkpoint.
//!
//! Its bits may differ from one machine to the next, so a saved file is never written again: each has a
//! name that no other run can choose, and one record lists those that belong together.

use std::hash::{BuildHasher, RandomState};

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};
use spmill_matrix::{Block, Dtype, Shape};
use spmill_storage::{checkpoint::CheckpointScope, dense::Dense};

use super::blocks::{Blocks, Tall};
use crate::{Error, Result};

pub struct Krylov {
    /// An orthonormal basis. All its blocks but the last have been multiplied.
    pub basis: Vec<Tall>,
    /// The Gram operator, projected on those.
    pub projection: DMatrix<f64>,
    pub history: History,
    /// The names under which the first blocks have been saved.
    names: Vec<u64>,
}

/// What a step needs to know of those before it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    pub steps: u64,
    /// The number of blocks at the end of the basis that the image of the last overlaps.
    pub neighbours: usize,
    /// The wanted Ritz values of the last step.
    pub values: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    blocks: Vec<u64>,
    projection: u64,
    history: History,
}

fn new_name() -> u64 {
    RandomState::new().hash_one(())
}

impl Krylov {
    pub fn new(basis: Vec<Tall>, projection: DMatrix<f64>, history: History) -> Self {
        Self { basis, projection, history, names: Vec::new() }
    }

    /// Returns the saved state, if it is whole and has no more blocks than `capacity`.
    pub fn load(
        checkpoint: &CheckpointScope,
        rows: u64,
        capacity: usize,
        blocks: &Blocks<'_>,
    ) -> Result<Option<Self>> {
        let (space, width) = (blocks.space, blocks.width as u64);
        let record = checkpoint.state::<Record>().filter(|record| record.blocks.len() <= capacity);
        let Some(record) = record else { return Ok(None) };

        let size = (record.blocks.len() - 1) * blocks.width;
        let saved =
            space.saved(&checkpoint.child(record.projection), [size as u64; 2], Dtype::F64)?;
        let Some(saved) = saved else { return Ok(None) };
        let mut projection = DMatrix::zeros(size, size);
        let values = bytemuck::cast_slice_mut(projection.as_mut_slice());
        saved.read([0, 0], &mut Block::packed(values, Dtype::F64, [size; 2]))?;

        let mut basis = Vec::new();
        for name in &record.blocks {
            let saved = space.saved(&checkpoint.child(name), [rows, width], space.real)?;
            let Some(saved) = saved else { return Ok(None) };
            basis.push(if space.in_memory { space.load(&saved, &(0..width))? } else { saved });
        }
        Ok(Some(Self { basis, projection, history: record.history, names: record.blocks }))
    }

    /// Saves what is new, and drops what is no longer part of the state.
    pub fn save(&mut self, checkpoint: &CheckpointScope, blocks: &Blocks<'_>) -> Result<()> {
        let space = blocks.space;
        for block in &mut self.basis[self.names.len()..] {
            let name = self.names.push_mut(new_name());
            let saved = space.save(block, &checkpoint.child(name))?;
            if !space.in_memory {
                *block = saved;
            }
        }
        let (name, size) = (new_name(), self.projection.nrows() as u64);
        let shape = Shape::new(&[size, size]).map_err(Error::job)?;
        let values = bytemuck::cast_slice(self.projection.as_slice());
        space.save(&Dense::borrowed(values, shape, Dtype::F64), &checkpoint.child(name))?;

        let before = checkpoint.state::<Record>();
        let record =
            Record { blocks: self.names.clone(), projection: name, history: self.history.clone() };
        checkpoint.set_state(&record);
        let old = before.into_iter().flat_map(|old| old.blocks.into_iter().chain([old.projection]));
        old.filter(|name| !self.names.contains(name))
            .for_each(|name| checkpoint.child(name).clear());
        Ok(())
    }
}
