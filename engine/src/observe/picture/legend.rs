//! The colours of a picture, and the key that explains them.

use super::{
    MARGIN, WIDTH,
    svg::{Anchor, Svg},
};
use crate::observe::timing::Track;

/// A colour, and what it stands for.
#[derive(Clone, Copy, PartialEq)]
pub struct Key {
    pub colour: &'static str,
    meaning: &'static str,
}

pub const MATRIX: Key = Key { colour: "#e7f5ff", meaning: "A matrix, cut into its chunks" };
pub const FIRST_TASK: Key = Key { colour: "#ffd43b", meaning: "The part that one task takes" };

const KEYS_PER_ROW: usize = 4;
const PITCH: f64 = 20.0;
const SWATCH: f64 = 12.0;

impl Key {
    pub fn of(track: Track) -> Self {
        let (colour, meaning) = match track {
            Track::Steps => ("#ced4da", "A step of the plan"),
            Track::Phases => ("#d0ebff", "A phase of a step"),
            Track::Parse => ("#f59f00", "Parsing or printing files"),
            Track::Read => ("#1c7ed6", "Reading tiles"),
            Track::Compute | Track::Stream => ("#e8590c", "Computing"),
            Track::Submit | Track::Link | Track::Upload | Track::Download => {
                ("#7048e8", "Feeding or emptying a GPU")
            }
            Track::Write => ("#2f9e44", "Writing tiles"),
        };
        Self { colour, meaning }
    }
}

/// Explains the matrices and the lanes of these `tracks`, from `top` down. Returns the bottom.
pub fn draw(svg: &mut Svg, top: f64, tracks: impl Iterator<Item = Track>) -> f64 {
    let mut keys = vec![MATRIX, FIRST_TASK];
    for key in tracks.map(Key::of) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    let room = WIDTH - 2.0 * MARGIN;
    let width = room / KEYS_PER_ROW as f64;
    for (index, Key { colour, meaning }) in keys.iter().enumerate() {
        let x = MARGIN + (index % KEYS_PER_ROW) as f64 * width;
        let y = top + (index / KEYS_PER_ROW) as f64 * PITCH;
        svg.rect([x, y], [SWATCH; 2], colour, meaning);
        svg.text(
            [x + 1.5 * SWATCH, y + SWATCH - 1.0],
            Anchor::Start,
            width - 2.0 * SWATCH,
            meaning,
        );
    }
    let bottom = top + keys.len().div_ceil(KEYS_PER_ROW) as f64 * PITCH + SWATCH;
    let note = "A is the left operand, X the right one and Y the result. Time runs to the right, and a lane is \
                as high as it was busy.";
    svg.text([MARGIN, bottom], Anchor::Start, room, note);
    bottom
}
