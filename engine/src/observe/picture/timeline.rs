//! The steps and phases as bars, and below them each lane, as high as it was busy.

use super::{
    MARGIN, WIDTH,
    legend::Key,
    svg::{Anchor, FAINT, INK, Svg},
};
use crate::observe::{
    report::Seconds,
    timing::{Lane, Timeline},
};

/// Where time starts, right of the lanes' names, and how far it reaches.
const LEFT: f64 = 140.0;
const LENGTH: f64 = WIDTH - MARGIN - LEFT;

/// A lane's height, and the distance between two.
const HEIGHT: f64 = 20.0;
const PITCH: f64 = 24.0;

const MOST_TICKS: f64 = 10.0;

/// Draws from `y` down, and returns the bottom.
pub fn draw(svg: &mut Svg, mut y: f64, timeline: &Timeline) -> f64 {
    if timeline.end == 0.0 {
        return y;
    }
    let across = |seconds: f64| LEFT + LENGTH * (seconds / timeline.end).min(1.0);
    let mut begin = |svg: &mut Svg, lane: &Lane| {
        svg.text([LEFT - 8.0, y + 14.0], Anchor::End, LEFT - MARGIN, &lane.to_string());
        svg.rect([LEFT, y], [LENGTH, HEIGHT], FAINT, &lane.to_string());
        y += PITCH;
        y - PITCH
    };
    for (lane, spans) in &timeline.spans {
        let top = begin(svg, lane);
        for (name, span) in spans {
            let (x, width) = (across(span.start), across(span.end) - across(span.start));
            let tip = format!("{name}, {}", Seconds(span.end - span.start));
            svg.rect([x, top], [(width - 1.0).max(0.5), HEIGHT], Key::of(lane.track).colour, &tip);
            svg.text([x + width / 2.0, top + 14.0], Anchor::Middle, width - 4.0, name);
        }
    }
    for (lane, shares) in &timeline.shares {
        let floor = begin(svg, lane) + HEIGHT;
        let skyline = (0..).zip(shares).flat_map(|(bin, &share)| {
            let edge = |bin: u32| across(f64::from(bin) * timeline.bin_seconds);
            [bin, bin + 1].map(|bin| [edge(bin), floor - HEIGHT * f64::from(share.min(1.0))])
        });
        svg.polygon(
            skyline.chain([[LEFT + LENGTH, floor], [LEFT, floor]]),
            Key::of(lane.track).colour,
        );
    }
    svg.line([LEFT, y], [LENGTH, 0.0], INK);
    let step = round(timeline.end / MOST_TICKS);
    for seconds in (0..).map(|tick| f64::from(tick) * step).take_while(|&at| at < timeline.end) {
        let label = if seconds == 0.0 { "0".into() } else { Seconds(seconds).to_string() };
        let (x, room) = (across(seconds), 2.0 * (WIDTH - across(seconds)));
        svg.line([x, y], [0.0, 4.0], INK);
        svg.text([x, y + 17.0], Anchor::Middle, room, &label);
    }
    y + 17.0
}

/// The next round number of hours, minutes or seconds.
fn round(seconds: f64) -> f64 {
    let unit = [3600.0, 60.0].into_iter().find(|&unit| seconds > unit / 2.0).unwrap_or(1.0);
    let power = unit * 10f64.powf((seconds / unit).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|digit| digit * power)
        .into_iter()
        .find(|&at| at >= seconds)
        .unwrap_or(10.0 * power)
}
