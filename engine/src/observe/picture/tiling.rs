//! Each step's matrices, cut into their chunks, with one task's share of each picked out.

use super::{
    MARGIN, WIDTH,
    legend::{FIRST_TASK, MATRIX},
    svg::{Anchor, INK, Svg},
};
use crate::{StepReport, observe::report::Seconds};

/// The steps in a row, and the height of each.
const STEPS_PER_ROW: usize = 3;
const HEIGHT: f64 = 170.0;

/// A matrix's side, and the room for a sign between two.
const SIDE: f64 = 80.0;
const GAP: f64 = 20.0;

/// More chunks than this are drawn as this many.
const MOST_CHUNKS: u64 = 20;

/// Draws from `top` down, and returns the bottom.
pub fn draw(svg: &mut Svg, top: f64, steps: &[StepReport]) -> f64 {
    let width = (WIDTH - 2.0 * MARGIN) / STEPS_PER_ROW as f64;
    for (index, step) in steps.iter().enumerate() {
        let StepReport { name, op, device, row_chunks, col_chunks, inner_chunks, .. } = step;
        let (x, y) = (
            MARGIN + (index % STEPS_PER_ROW) as f64 * width,
            top + (index / STEPS_PER_ROW) as f64 * HEIGHT,
        );
        let schedule = step.schedule.as_deref().unwrap_or("one pass");
        let summary = match &step.fused_into {
            Some(lead) => format!("fused into {lead}"),
            None => format!("{schedule}, {}", Seconds(step.seconds)),
        };
        svg.text([x, y + 14.0], Anchor::Start, width - GAP, &format!("{name}: {op} on {device}"));
        svg.text([x, y + 30.0], Anchor::Start, width - GAP, &summary);

        let place = |nth: f64| [x + nth * (SIDE + GAP), y + 40.0];
        let is_product =
            step.schedule.is_some() && matches!(&**op, "matmul" | "propagate" | "pagerank" | "svd");
        if is_product {
            matrix(svg, place(0.0), "A", [*row_chunks, *inner_chunks]);
            matrix(svg, place(1.0), "X", [*inner_chunks, *col_chunks]);
            for (nth, sign) in [(1.0, "×"), (2.0, "=")] {
                let [x, y] = place(nth);
                svg.text([x - GAP / 2.0, y + SIDE / 2.0 + 4.0], Anchor::Middle, GAP, sign);
            }
        }
        matrix(svg, place(2.0 * f64::from(is_product)), "Y", [*row_chunks, *col_chunks]);
    }
    top + steps.len().div_ceil(STEPS_PER_ROW) as f64 * HEIGHT
}

fn matrix(svg: &mut Svg, [x, y]: [f64; 2], name: &str, counts: [u64; 2]) {
    let label = format!("{name}: {} × {}", counts[0], counts[1]);
    let [rows, columns] = counts.map(|count| count.clamp(1, MOST_CHUNKS));
    let [height, width] = [rows, columns].map(|count| SIDE / count as f64);
    svg.rect([x, y], [SIDE, SIDE], MATRIX.colour, &label);
    svg.rect([x, y], [width, height], FIRST_TASK.colour, "the first task's share");
    (0..=rows).for_each(|row| svg.line([x, y + row as f64 * height], [SIDE, 0.0], INK));
    (0..=columns).for_each(|column| svg.line([x + column as f64 * width, y], [0.0, SIDE], INK));
    svg.text([x + SIDE / 2.0, y + SIDE + 15.0], Anchor::Middle, SIDE + 1.5 * GAP, &label);
}
