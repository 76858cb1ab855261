//! A job as an SVG: how each step is cut, and what is busy when.

mod legend;
mod svg;
mod tiling;
mod timeline;

use svg::{Anchor, Svg};

use super::timing::Timeline;
use crate::Report;

const WIDTH: f64 = 960.0;
const MARGIN: f64 = 20.0;

pub fn draw(report: &Report, timeline: &Timeline) -> String {
    let (mut svg, room) = (Svg::default(), WIDTH - 2.0 * MARGIN);
    let kind = if report.is_forecast() { "Forecast" } else { "Run" };
    svg.heading([MARGIN, 30.0], &format!("{kind}: {}", report.totals()));
    if let Some(bottleneck) = &report.bottleneck {
        svg.text([MARGIN, 50.0], Anchor::Start, room, &bottleneck.to_string());
    }
    let bottom = tiling::draw(&mut svg, 70.0, &report.steps);
    let bottom = timeline::draw(&mut svg, bottom, timeline);
    let lanes = timeline.spans.keys().chain(timeline.shares.keys());
    let bottom = legend::draw(&mut svg, bottom + MARGIN, lanes.map(|lane| lane.track));
    svg.finish([WIDTH, bottom + MARGIN])
}
