//! A graph, and how a hop goes over it.

use std::ops::Range;

use spmill_planner::{
    cut::{self, Chunk, Weights},
    schedule::{Schedule, SpmmProblem, Sweep},
};
use spmill_storage::IoContext;

use super::{hop::Hop, inner::InnerPass, panel::PanelPass, tiles::Tiles, tiling};
use crate::{Result, data::graph::Graph, exec::device_group::DeviceGroup};

pub struct Route<'a> {
    pub graph: Graph<'a>,
    way: Way,
}

enum Way {
    Panel { weights: Weights, chunks: u64 },
    Inner(Tiles),
}

/// Tasks that compute some whole rows, and need nothing that other tasks leave on a device. So a hop
/// can be taken up at any stint, and any device can take any.
pub struct Stint<T> {
    pub rows: Range<u64>,
    pub tasks: T,
}

impl<'a> Route<'a> {
    /// Over all of the planned graph, or over some of its rows in as many fewer chunks.
    pub fn new(
        graph: Graph<'a>,
        work: &SpmmProblem,
        schedule: &Schedule,
        io: IoContext<'_>,
    ) -> Result<Self> {
        let chunks = |part: u128, whole: u128| {
            (part * u128::from(schedule.row_chunks)).div_ceil(whole) as u64
        };
        let way = match schedule.sweep {
            Sweep::Panel { weights } => Way::Panel {
                weights,
                chunks: chunks(weights.total(graph.stats()), weights.total(&work.graph)),
            },
            Sweep::Inner(grid) => {
                let chunks = chunks(graph.stats().segments.into(), work.graph.segments.into());
                Way::Inner(tiling::cut(&graph, work, chunks, grid, io)?)
            }
        };
        Ok(Self { graph, way })
    }

    /// Computes a hop's rows from `first` on, and perhaps a few before.
    pub fn run(
        &self,
        hop: &Hop<'_>,
        first: u64,
        schedule: &Schedule,
        devices: &mut DeviceGroup<'_, '_>,
    ) -> Result<()> {
        match &self.way {
            &Way::Panel { weights, chunks } => {
                let stints = from_row(first, self.chunks(weights, chunks));
                devices.share(stints, |pipeline, chunks| {
                    pipeline.run(&PanelPass::new(hop, schedule, chunks)?)
                })
            }
            Way::Inner(tiles) => devices
                .share(from_row(first, tiles.stints()), |pipeline, stints| {
                    pipeline.run(&InnerPass { hop, tiles, stints })
                }),
        }
    }

    /// Each chunk by itself, unless it ends inside a row.
    fn chunks(
        &self,
        weights: Weights,
        count: u64,
    ) -> impl Iterator<Item = Result<Stint<Vec<Chunk>>>> + Send {
        let mut reader = self.graph.reader();
        let read = move |first, into: &mut [u64]| reader.offsets(first, into);
        let mut open = Vec::new();
        cut::chunks(self.graph.stats(), weights, count, read).filter_map(move |chunk| {
            let stint = |chunk: Chunk| {
                open.push(chunk);
                (chunk.1.within == 0).then(|| Stint {
                    rows: open[0].0.row..chunk.1.row,
                    tasks: std::mem::take(&mut open),
                })
            };
            chunk.map(stint).transpose()
        })
    }
}

fn from_row<T>(
    first: u64,
    stints: impl Iterator<Item = Result<Stint<T>>> + Send,
) -> impl Iterator<Item = Result<T>> + Send {
    stints
        .filter(move |stint| !stint.as_ref().is_ok_and(|stint| stint.rows.end <= first))
        .map(|stint| Ok(stint?.tasks))
}
