//! The products between the two sides of the matrix, with its columns centred or as they are.
//!
//! Centring is a projection on the side of the rows: the centred matrix is P A, where P takes the mean
//! off a vector. So the means of A are never needed, and a sparse A stays sparse.

use super::blocks::{Blocks, Tall};
use crate::{Result, compute::iterative::operator::Products};

pub struct Sides<'a> {
    /// The product from the near side to the far one, and the product back.
    pub products: [Products<'a>; 2],
    pub lengths: [u64; 2],
    /// Whether the near side is that of the rows.
    pub rows_are_near: bool,
    pub centres: bool,
    pub blocks: &'a Blocks<'a>,
}

impl Sides<'_> {
    /// Takes a block from the near side to the far one.
    pub fn out(&mut self, near: &Tall) -> Result<Tall> {
        if !self.centres {
            self.multiply(0, near)
        } else if self.rows_are_near {
            self.multiply(0, &self.blocks.centred(near)?)
        } else {
            self.blocks.centred(&self.multiply(0, near)?)
        }
    }

    /// Takes a block to the far side and back.
    pub fn out_and_back(&mut self, near: &Tall) -> Result<Tall> {
        let far = self.out(near)?;
        let back = self.multiply(1, &far)?;
        if self.centres && self.rows_are_near { self.blocks.centred(&back) } else { Ok(back) }
    }

    fn multiply(&mut self, from: usize, block: &Tall) -> Result<Tall> {
        let result = self.blocks.space.vectors(self.lengths[1 - from], self.blocks.width as u64)?;
        self.products[from].multiply(block, None, &result).map(|()| result)
    }
}
