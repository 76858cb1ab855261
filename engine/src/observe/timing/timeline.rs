//! How busy each lane was, in a fixed number of bins that widen as the job goes on.

use std::{collections::BTreeMap, ops::Range};

use super::{Lane, Track};

const BINS: usize = 256;

pub struct Timeline {
    /// When its last slice ends, in seconds.
    pub end: f64,
    pub bin_seconds: f64,
    /// The share of each bin for which a lane was busy.
    pub shares: BTreeMap<Lane, [f32; BINS]>,
    /// The steps and phases that are long enough to be seen.
    pub spans: BTreeMap<Lane, Vec<(String, Range<f64>)>>,
}

impl Timeline {
    pub fn new() -> Self {
        Self { end: 0.0, bin_seconds: 1e-7, shares: BTreeMap::new(), spans: BTreeMap::new() }
    }

    pub fn add(&mut self, lane: Lane, name: &str, seconds: &Range<f64>, share: f64) {
        self.end = self.end.max(seconds.end);
        while self.end > self.bin_seconds * BINS as f64 {
            self.widen();
        }
        if matches!(lane.track, Track::Steps | Track::Phases) {
            let spans = self.spans.entry(lane).or_default();
            spans.push((name.into(), seconds.clone()));
            return spans.retain(|(_, span)| span.end - span.start > self.bin_seconds / 8.0);
        }
        let [start, end] = [seconds.start, seconds.end].map(|at| at / self.bin_seconds);
        let bins = self.shares.entry(lane).or_insert([0.0; BINS]).iter_mut().enumerate();
        for (index, bin) in bins.take(end.ceil() as usize).skip(start as usize) {
            *bin += (share * (end.min(index as f64 + 1.0) - start.max(index as f64))) as f32;
        }
    }

    fn widen(&mut self) {
        self.bin_seconds *= 2.0;
        for bins in self.shares.values_mut() {
            let mean =
                |index| bins.get(2 * index..2 * index + 2).map(|two| (two[0] + two[1]) / 2.0);
            *bins = std::array::from_fn(|index| mean(index).unwrap_or(0.0));
        }
    }
}
