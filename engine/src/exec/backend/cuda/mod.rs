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

mod arguments;
mod device;
mod driver;
mod stopwatch;

use std::{
    mem::{self, Discriminant},
    ops::{Deref, DerefMut, Range},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use arguments::{Buffers, Launches};
pub use device::CudaDevice;
pub use driver::list_gpus;
use driver::{Allocation, Event, Pinned, Stream};
use spmill_kernels::{Arithmetic, Overflow};
use spmill_matrix::{Dtype, footprint};
use spmill_planner::schedule::Resident;
use stopwatch::Stopwatch;

use super::{Backend, Call, Computer};
use crate::{
    Result,
    exec::slot::{Memory, Slot},
    observe::timing::{Recorder, Track},
};

/// The last bytes of a slot whose kernels write f16 operands, which they set if one overflows. The
/// planner leaves them free.
fn overflow_flag(slot_bytes: usize) -> Range<usize> {
    let end = slot_bytes / size_of::<u32>() * size_of::<u32>();
    end - size_of::<u32>()..end
}

/// A stream that runs kernels.
struct KernelStream {
    stream: Stream,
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

/// The host's side of a slot.
struct PinnedSlot {
    memory: Pinned,
    has_flag: bool,
    done: Arc<Event>,
}

pub struct CudaBackend<'a> {
    gpu: &'a CudaDevice,
    stopwatch: Option<Stopwatch<'a>>,
    upload: Stream,
    lanes: Vec<KernelStream>,
    download: Stream,
    twins: Vec<Twin>,
    panels: Vec<Allocation>,
    sums: Allocation,
    /// The carry that the next call reads, and the one that it writes.
    carries: [Allocation; 2],
    /// Whether slots end in an [`overflow_flag`].
    has_flags: bool,
    submitted: usize,
    previous: Option<Discriminant<Launches>>,
}

impl<'a> CudaBackend<'a> {
    /// Allocates the resident buffers, for panels no wider than `widest` says.
    pub fn new(
        gpu: &'a CudaDevice,
        streams: usize,
        resident: &Resident,
        widest: &Arithmetic,
        recorder: &'a Recorder,
    ) -> Result<Self> {
        let context = &gpu.context;
        let allocate = |bytes: u64| Allocation::new(context, bytes as usize);
        let carry = || allocate(footprint::carry(widest.width) as u64);
        let lane = |_| {
            let (stream, computed) = (Stream::new(context)?, Event::new(context)?);
            Ok(KernelStream { stream, computed, partials: allocate(resident.partial_bytes)? })
        };
        Ok(Self {
            gpu,
            stopwatch: recorder.is_detailed().then(|| Stopwatch::new(recorder, context)),
            upload: Stream::new(context)?,
            lanes: (0..streams).map(lane).collect::<Result<_>>()?,
            download: Stream::new(context)?,
            twins: Vec::new(),
            panels: (0..resident.panels)
                .map(|_| allocate(resident.panel_bytes))
                .collect::<Result<_>>()?,
            sums: allocate(resident.sums_bytes)?,
            carries: [carry()?, carry()?],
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
        for (index, lane) in self.lanes.iter().enumerate() {
            let mut others = self.lanes.iter().enumerate().filter(|&(other, _)| other != index);
            others.try_for_each(|(_, other)| lane.stream.after(&other.computed))?;
        }
        Ok(())
    }
}

impl Backend for CudaBackend<'_> {
    fn computer(&self) -> Computer {
        Computer::Gpu(self.gpu.properties().number)
    }

    fn slot(&mut self, id: usize, bytes: usize) -> Result<Slot> {
        let context = &self.gpu.context;
        let (uploaded, done) = (Event::new(context)?, Arc::new(Event::new(context)?));
        self.twins.push(Twin {
            memory: Allocation::new(context, bytes)?,
            uploaded,
            done: done.clone(),
        });
        Ok(Slot::new(
            id,
            PinnedSlot { memory: Pinned::new(context, bytes)?, has_flag: self.has_flags, done },
        ))
    }

    fn submit(&mut self, call: &mut Call<'_>, slot: &mut Slot) -> Result<()> {
        let lane_index = self.submitted % self.lanes.len();
        let flag = overflow_flag(slot.memory.len());
        let buffers = Buffers {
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
        let (inputs, outputs) = (0..slot.split, slot.split..slot.end);
        let flag = launches.may_overflow(&arithmetic).then_some(flag);
        assert!(flag.as_ref().is_none_or(|flag| slot.end <= flag.start), "the flag is not free");
        for (total, more) in self.gpu.traffic.iter().zip([&inputs, &outputs]) {
            total.fetch_add(more.len() as u64, Relaxed);
        }
        let mut timed =
            |stream: &Stream, lane, enqueue: &mut dyn FnMut() -> Result<()>| match &mut self
                .stopwatch
            {
                Some(stopwatch) => stopwatch.time(stream, lane, enqueue),
                None => enqueue(),
            };

        // SAFETY: the slot's memory is the pinned one that `slot` paired with this twin, and the
        // pipeline leaves it alone until `done`, or drops it, which waits too. The events order each
        // use of the twin, and the fence each use of the resident buffers. `Buffers` checked the
        // arguments' extents, and the readers checked the columns and targets.
        unsafe {
            timed(&self.upload, (Track::Upload, None), &mut || {
                [&inputs].into_iter().chain(&flag).try_for_each(|part| {
                    self.upload.upload(&slot.memory[part.clone()], twin.memory.at(part.clone()))
                })
            })?;
            self.upload.record(&twin.uploaded)?;
            lane.stream.after(&twin.uploaded)?;
            timed(&lane.stream, (Track::Stream, Some(lane_index)), &mut || {
                self.gpu.launch_all(&lane.stream, &arithmetic, &launches)
            })?;
            lane.stream.record(&lane.computed)?;
            if outputs.is_empty() && flag.is_none() {
                lane.stream.record(&twin.done)?;
            } else {
                self.download.after(&lane.computed)?;
                timed(&self.download, (Track::Download, None), &mut || {
                    let mut parts =
                        [&outputs].into_iter().chain(&flag).filter(|part| !part.is_empty());
                    parts.try_for_each(|part| {
                        let from = twin.memory.at(part.clone());
                        self.download.download(from, &mut slot.memory[part.clone()])
                    })
                })?;
                self.download.record(&twin.done)?;
            }
        }
        if matches!(call, Call::Finish(finish) if finish.seam.suspends) {
            self.carries.reverse();
        }
        self.submitted += 1;
        Ok(())
    }
}

impl Memory for PinnedSlot {
    fn wait(&mut self) -> Result<()> {
        self.done.wait()?;
        match self.has_flag && self[overflow_flag(self.len())] != [0; 4] {
            true => Err(Overflow.into()),
            false => Ok(()),
        }
    }
}

impl Deref for PinnedSlot {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory
    }
}

impl DerefMut for PinnedSlot {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }
}
