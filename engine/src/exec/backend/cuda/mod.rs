//! The CUDA back end. Each slot is pinned, and has a twin on the GPU:
//!
//! ```text
//! upload stream     inputs -> twin | uploaded
//! a compute stream                   after uploaded: kernels | computed
//! download stream                                              after computed: outputs <- twin | done
//! ```
//!
//! The host waits for `done` before a slot goes round again, so slots never conflict. Calls conflict
//! only in the resident buffers, and [`CudaBackend::depends_on_earlier`] says when.

#![allow(unsafe_code)]

#[cfg(not(feature = "cuda"))]
mod absent;
mod arguments;
mod buffers;
mod device;
mod driver;
mod library;
mod listing;
mod pinned_slot;
mod queue;
mod stopwatch;

#[cfg(not(feature = "cuda"))]
use absent as sys;
#[cfg(feature = "cuda")]
use cudarc::driver::sys;
use std::{
    mem::{self, Discriminant},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arguments::{Buffers, Launches};
pub use buffers::GpuBuffer;
pub use device::{CudaDevice, is_any_open, release_all};
use driver::{Allocation, Event, Pinned, Stream};
pub use listing::{DeviceProperties, current_gpu, find_gpu, gpu_at, list_gpus};
use pinned_slot::{PinnedSlot, overflow_flag};
pub use queue::{Link, Mark, Queue};
use spmill_kernels::Arithmetic;
use spmill_matrix::{Dtype, footprint, lock};
use spmill_planner::schedule::Resident;
use stopwatch::Stopwatch;

use super::{Backend, Call, Computer, Kept};
use crate::{
    Result,
    exec::slot::Slot,
    observe::timing::{Recorder, Track},
};

/// One job's use of a GPU.
pub struct GpuLease {
    pub device: Arc<CudaDevice>,
    /// The pinned memory that may stay idle between the job's steps, and after it.
    idle_pinned_bytes: u64,
    traffic: [AtomicU64; 2],
}

impl GpuLease {
    pub fn new(device: Arc<CudaDevice>, idle_pinned_bytes: u64) -> Self {
        device.trim_pinned(idle_pinned_bytes);
        Self { device, idle_pinned_bytes, traffic: Default::default() }
    }

    /// The bytes uploaded and downloaded so far.
    pub fn traffic(&self) -> [u64; 2] {
        self.traffic.each_ref().map(|bytes| bytes.load(Relaxed))
    }
}

/// What goes with a stream that runs kernels.
struct Lane {
    /// The event that is recorded after the stream's latest kernels.
    computed: Event,
    /// The sums of its current task's long rows, or the scores that the task ranks.
    partials: Allocation,
}

/// The GPU's side of a slot.
struct Twin {
    memory: Allocation,
    uploaded: Event,
    done: Arc<Event>,
}

pub struct CudaBackend<'a> {
    gpu: &'a GpuLease,
    stopwatch: Option<Stopwatch<'a>>,
    /// The stream of each lane, then the one that uploads and the one that downloads.
    streams: Vec<Stream>,
    lanes: Vec<Lane>,
    twins: Vec<Twin>,
    /// The chunks of the graph that are [`Kept`]. The one upload stream writes each before any kernel
    /// reads it, and none is written twice.
    graph: Option<Allocation>,
    panels: Vec<Allocation>,
    sums: Allocation,
    /// The carry that the next call reads, and the one that it writes.
    carries: [Allocation; 2],
    /// The memory of the slots that have been dropped.
    returned: Arc<Mutex<Vec<Pinned>>>,
    /// Whether slots end in an [`overflow_flag`].
    has_flags: bool,
    submitted: usize,
    previous: Option<Discriminant<Launches>>,
}

impl<'a> CudaBackend<'a> {
    /// Allocates the resident buffers, for panels no wider than `widest` says.
    pub fn new(
        gpu: &'a GpuLease,
        streams: usize,
        resident: &Resident,
        widest: &Arithmetic,
        recorder: &'a Recorder,
    ) -> Result<Self> {
        let context = &gpu.device.context;
        let allocate = |bytes: u64| Allocation::new(context, bytes as usize);
        let carry = || allocate(footprint::carry(widest.width) as u64);
        let lane = |_| {
            Ok(Lane { computed: Event::new(context)?, partials: allocate(resident.partial_bytes)? })
        };
        Ok(Self {
            gpu,
            stopwatch: recorder.is_detailed().then(|| Stopwatch::new(recorder, context)),
            streams: (0..streams + 2).map(|_| gpu.device.stream()).collect::<Result<_>>()?,
            lanes: (0..streams).map(lane).collect::<Result<_>>()?,
            twins: Vec::new(),
            graph: (resident.graph_bytes > 0)
                .then(|| allocate(resident.graph_bytes))
                .transpose()?,
            panels: (0..resident.panels)
                .map(|_| allocate(resident.panel_bytes))
                .collect::<Result<_>>()?,
            sums: allocate(resident.sums_bytes)?,
            carries: [carry()?, carry()?],
            returned: Arc::default(),
            has_flags: widest.operand == Dtype::F16,
            submitted: 0,
            previous: None,
        })
    }

    /// Calls of one kind write different rows and may run side by side, except that tiles add to the
    /// same sums and that a resumed row needs its carry. A call of another kind reads what they wrote,
    /// or writes what they read.
    fn depends_on_earlier(&mut self, launches: &Launches) -> bool {
        let kind = mem::discriminant(launches);
        let changed = self.previous.replace(kind).is_some_and(|previous| previous != kind);
        match launches {
            Launches::Place(_) | Launches::TopK { .. } | Launches::Sample(_) => changed,
            Launches::Accumulate(_) => true,
            Launches::Finish { finish, .. } => changed || finish.resumed > 0,
            Launches::Multiply(multiply) => changed || multiply.sums != 0,
        }
    }

    /// Puts all kernels so far before all kernels to come. Copies go on meanwhile.
    fn fence(&self) -> Result<()> {
        for (index, stream) in self.streams[..self.lanes.len()].iter().enumerate() {
            let mut others = self.lanes.iter().enumerate().filter(|&(other, _)| other != index);
            others.try_for_each(|(_, other)| stream.after(&other.computed))?;
        }
        Ok(())
    }
}

/// This is the one wait of a step that has ended or failed, after which its memory can go.
impl Drop for CudaBackend<'_> {
    fn drop(&mut self) {
        let GpuLease { device, idle_pinned_bytes, .. } = self.gpu;
        device.retire_streams(self.streams.drain(..));
        device.retire_pinned(mem::take(&mut lock(&self.returned)), *idle_pinned_bytes);
    }
}

impl Backend for CudaBackend<'_> {
    fn computer(&self) -> Computer {
        Computer::Gpu(self.gpu.device.properties().number)
    }

    fn slot(&mut self, id: usize, bytes: usize) -> Result<Slot> {
        let (device, context) = (&self.gpu.device, &self.gpu.device.context);
        let (uploaded, done) = (Event::new(context)?, Arc::new(Event::new(context)?));
        let memory = Allocation::new(context, bytes)?;
        self.twins.push(Twin { memory, uploaded, done: done.clone() });
        let (pinned, returned) = (device.pinned(bytes)?, self.returned.clone());
        Ok(Slot::new(id, PinnedSlot::new(pinned, bytes, self.has_flags, done, returned)))
    }

    fn submit(&mut self, call: &mut Call<'_>, slot: &mut Slot) -> Result<()> {
        let lane_index = self.submitted % self.lanes.len();
        let flag = overflow_flag(slot.memory.len());
        let kept = if let Call::Finish(finish) = call { finish.kept } else { Kept::default() };
        let graph = self.graph.as_ref().map_or(0, |graph| graph.at(kept.at..kept.at + kept.len));
        let buffers = Buffers {
            kept: (graph, kept.len),
            slot: &self.twins[slot.id].memory,
            panels: &self.panels,
            sums: &self.sums,
            partials: &self.lanes[lane_index].partials,
            carries: &self.carries,
            overflow: self.twins[slot.id].memory.at(flag.clone()),
        };
        let Some((arithmetic, launches)) = buffers.launches(call) else { return Ok(()) };
        if self.depends_on_earlier(&launches) {
            self.fence()?;
        }
        let (lane, twin) = (&self.lanes[lane_index], &self.twins[slot.id]);
        let [.., upload, download] = &self.streams[..] else { unreachable!("there are both") };
        let compute = &self.streams[lane_index];

        let (inputs, outputs) = (kept.len..slot.split, slot.split..slot.end);
        let newly_kept = 0..if kept.is_there { 0 } else { kept.len };
        let flag = if launches.may_overflow(&arithmetic) { flag } else { 0..0 };
        assert!(flag.is_empty() || slot.end <= flag.start, "the flag is not free");
        for (total, more) in
            self.gpu.traffic.iter().zip([newly_kept.len() + inputs.len(), outputs.len()])
        {
            total.fetch_add(more as u64, Relaxed);
        }
        let mut timed = |stream: &Stream, lane, enqueue: &mut dyn FnMut() -> Result<()>| {
            let Some(stopwatch) = &mut self.stopwatch else { return enqueue() };
            stopwatch.time(stream, lane, enqueue)
        };

        // SAFETY: the slot's memory is the pinned one that `slot` paired with this twin, and the
        // pipeline leaves it alone until `done`, or drops it, which hands it to us to free after our
        // own wait. The events order each use of the twin, and the fence each use of the resident
        // buffers. `Buffers` checked the arguments' extents, and the readers the columns and targets.
        unsafe {
            timed(upload, (Track::Upload, None), &mut || {
                if !newly_kept.is_empty() {
                    upload.upload(&slot.memory[newly_kept.clone()], graph)?;
                }
                for part in [&inputs, &flag].into_iter().filter(|part| !part.is_empty()) {
                    upload.upload(&slot.memory[part.clone()], twin.memory.at(part.clone()))?;
                }
                Ok(())
            })?;
            upload.record(&twin.uploaded)?;
            compute.after(&twin.uploaded)?;
            timed(compute, (Track::Stream, Some(lane_index)), &mut || {
                self.gpu.device.launch_all(compute, &arithmetic, &launches)
            })?;
            compute.record(&lane.computed)?;
            if outputs.is_empty() && flag.is_empty() {
                compute.record(&twin.done)?;
            } else {
                download.after(&lane.computed)?;
                timed(download, (Track::Download, None), &mut || {
                    for part in [&outputs, &flag].into_iter().filter(|part| !part.is_empty()) {
                        let from = twin.memory.at(part.clone());
                        download.download(from, &mut slot.memory[part.clone()])?;
                    }
                    Ok(())
                })?;
                download.record(&twin.done)?;
            }
        }
        if matches!(call, Call::Finish(finish) if finish.seam.suspends) {
            self.carries.reverse();
        }
        self.submitted += 1;
        Ok(())
    }
}
