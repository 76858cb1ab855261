//! Extends an orthonormal basis by a block.
//!
//! A round is two passes. The first takes the block's overlaps with the basis and with itself, and the
//! second subtracts the basis and whitens what is left. Rounds are repeated until one cancels so little
//! that rounding cannot matter, which is usually the first. A column that turns out to be nothing but
//! rounding is replaced by a random one, so the basis stays orthonormal whatever the rank of the matrix.

use std::slice;

use nalgebra::{DMatrix, DVector};

use super::blocks::{Blocks, Tall};
use crate::{Error, ErrorKind, Result};

/// A round is the last if it keeps this share of every column's squared length.
const LEAST_KEPT: f64 = 1e-3;

/// The relative error of a squared length, in units of the rounding of what it is summed from.
const ROUNDING: f64 = 64.0;

/// Random columns fail so seldom that only values that are not finite can need more rounds.
const MOST_ROUNDS: u64 = 32;

/// A block that has been made orthonormal.
pub struct Extension {
    pub block: Tall,
    /// The transpose of the basis times the block as it was given.
    pub overlaps: DMatrix<f64>,
    /// The Gram matrix of the part of that which lies outside the basis.
    pub remainder: DMatrix<f64>,
}

/// What is to be extended.
pub struct Basis<'a> {
    pub blocks: &'a [Tall],
    /// The number of blocks at its end with which a new block has most of its overlap.
    pub neighbours: usize,
    /// The seed of any random columns.
    pub seed: u64,
}

/// Whether an error says that some values were not finite.
pub fn is_overflow(error: &Error) -> bool {
    error.marked_message() == OVERFLOW
}

const OVERFLOW: &str = "some values are not finite";

impl Basis<'_> {
    /// Makes the first `live` columns of a block orthonormal, each against the basis and against those
    /// before it. The others become zeros.
    pub fn extend(&self, mut block: Tall, live: usize, blocks: &Blocks<'_>) -> Result<Extension> {
        let (basis, width) = (self.blocks, blocks.width);
        let (depth, identity) = (basis.len() * width, DMatrix::identity(width, width));
        let mut overlaps = DMatrix::zeros(depth, width);
        if let neighbours @ [_, ..] = &basis[basis.len() - self.neighbours..] {
            let near = blocks.overlaps(neighbours, &[], &block)?;
            overlaps.rows_mut(depth - near.nrows(), near.nrows()).copy_from(&near);
            let parts = [neighbours, &[block]].concat();
            block = blocks.combine_one(&parts, &stacked(&[&-near, &identity]))?;
        }

        let mut remainder = None;
        for round in 0..MOST_ROUNDS {
            let measured = blocks.overlaps(basis, slice::from_ref(&block), &block)?;
            if !measured.iter().all(|value| value.is_finite()) {
                break;
            }
            let (on_basis, gram) = (measured.rows(0, depth), measured.rows(depth, width));
            let lengths = Lengths {
                outside: gram - on_basis.tr_mul(&on_basis),
                whole: gram.diagonal(),
                doubt: DVector::from_fn(width, |column, _| {
                    let inside = on_basis.column(column).norm_squared();
                    ROUNDING * (blocks.epsilon() * inside + f64::EPSILON * gram[(column, column)])
                }),
            };
            let Whitening { weights, lost, is_last } = lengths.whitening(live, round == 0);
            if round == 0 {
                overlaps += on_basis;
            }
            let first_remainder = remainder.get_or_insert(lengths.outside);

            let mut parts = [basis, &[block]].concat();
            let mut all_weights = stacked(&[&-(on_basis * &weights), &weights]);
            if lost.sum() > 0.0 {
                parts.push(blocks.random(parts[0].shape().rows(), self.seed.wrapping_add(round))?);
                all_weights = stacked(&[&all_weights, &DMatrix::from_diagonal(&lost)]);
            }
            block = blocks.combine_one(&parts, &all_weights)?;
            if is_last {
                return Ok(Extension { block, overlaps, remainder: first_remainder.clone() });
            }
        }
        Err(Error::new(ErrorKind::Data, OVERFLOW))
    }
}

/// Puts matrices of one width below each other.
fn stacked(parts: &[&DMatrix<f64>]) -> DMatrix<f64> {
    DMatrix::from_rows(&Vec::from_iter(parts.iter().flat_map(|part| part.row_iter())))
}

/// The squared lengths of a block's columns.
struct Lengths {
    /// The Gram matrix of their parts outside the basis.
    outside: DMatrix<f64>,
    whole: DVector<f64>,
    /// How wrong each one's part outside may be.
    doubt: DVector<f64>,
}

struct Whitening {
    /// The upper triangle that makes the parts outside the basis orthonormal.
    weights: DMatrix<f64>,
    /// 1 for each column that is to be replaced.
    lost: DVector<f64>,
    is_last: bool,
}

impl Lengths {
    /// Runs Gram-Schmidt on the coefficients. A column whose length is in doubt is lost or, in the first
    /// round, magnified so that the next can measure it.
    fn whitening(&self, live: usize, is_first: bool) -> Whitening {
        let width = self.whole.len();
        let mut sound = DMatrix::zeros(width, width);
        let mut whitening =
            Whitening { weights: sound.clone(), lost: DVector::zeros(width), is_last: true };
        for column in 0..live {
            let mut weights = DVector::zeros(width);
            weights[column] = 1.0;
            for _twice in 0..2 {
                weights -= &sound * sound.tr_mul(&(&self.outside * &weights));
            }
            let squares = weights.component_mul(&weights);
            let (length, doubt) =
                (weights.dot(&(&self.outside * &weights)), squares.dot(&self.doubt));
            whitening.is_last &= length > doubt && length >= LEAST_KEPT * squares.dot(&self.whole);
            if length > doubt {
                sound.set_column(column, &(weights / length.sqrt()));
                whitening.weights.set_column(column, &sound.column(column));
            } else if is_first && doubt > 0.0 {
                whitening.weights.set_column(column, &(weights / doubt.sqrt()));
            } else {
                whitening.lost[column] = 1.0;
            }
        }
        whitening
    }
}
