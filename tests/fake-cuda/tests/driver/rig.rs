//! A machine with shorthands for putting bytes on the device and getting them back.

#![allow(unsafe_code)]

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};

use cuda::{Capacity, Config, Error, Handle, Kind, Machine, Result, Shape};

pub const SEEDS: std::ops::Range<u64> = 0..16;

/// `to[i * stride] = from[i * stride] + 1` over `u32`s, where `i` is the thread.
pub const INCREMENT: &str = "
    .version 8.0
    .visible .entry increment(.param .u64 from, .param .u64 to, .param .u64 stride) {
        .reg .b32 %r<2>;
        .reg .b64 %rd<4>;
        ld.param.u64 %rd0, [from];
        ld.param.u64 %rd1, [to];
        ld.param.u32 %r0, [stride];
        shl.b32 %r0, %r0, 2;
        mad.wide.u32 %rd2, %tid.x, %r0, %rd0;
        mad.wide.u32 %rd3, %tid.x, %r0, %rd1;
        ld.global.u32 %r1, [%rd2];
        add.s32 %r1, %r1, 1;
        st.global.u32 [%rd3], %r1;
    }";

/// A pinned allocation. A test uses one only while its machine is alive.
#[derive(Clone, Copy)]
pub struct Pinned(pub *mut u8);

impl Pinned {
    pub fn at(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset))
    }

    pub fn write(self, bytes: &[u8]) {
        // SAFETY: the tests stay within their allocations.
        unsafe { self.0.copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub fn read(self, len: usize) -> Vec<u8> {
        // SAFETY: the tests stay within their allocations.
        unsafe { std::slice::from_raw_parts(self.0, len) }.to_vec()
    }
}

pub struct Rig {
    machine: Machine,
    /// On the first device.
    pub streams: [Handle; 3],
}

impl Rig {
    pub fn new(config: Config) -> Self {
        Self::with_devices(config, &[Capacity::default()])
    }

    pub fn with_devices(config: Config, capacities: &[Capacity]) -> Self {
        let mut machine = Machine::new(config, capacities.into());
        let streams = std::array::from_fn(|_| machine.create_stream());
        Self { machine, streams }
    }

    pub fn seeded(seed: u64) -> Self {
        Self::new(Config { seed, ..Config::default() })
    }

    pub fn pinned(&mut self, len: usize) -> Pinned {
        Pinned(self.allocate_pinned(len, false).unwrap())
    }

    pub fn put(&mut self, bytes: &[u8]) -> u64 {
        let (host, device) = (self.pinned(bytes.len()), self.allocate(bytes.len()).unwrap());
        host.write(bytes);
        self.machine.upload(device, host.0, bytes.len(), self.streams[0]).unwrap();
        self.synchronize().unwrap();
        device
    }

    pub fn get(&mut self, device: u64, len: usize) -> Result<Vec<u8>> {
        let host = self.pinned(len);
        self.synchronize()?;
        self.machine.download(host.0, device, len, self.streams[0])?;
        self.synchronize()?;
        Ok(host.read(len))
    }

    /// Enqueues a kernel whose arguments are whole 64-bit words.
    pub fn run(
        &mut self,
        (ptx, name): (&str, &str),
        shape: Shape,
        arguments: &[u64],
        stream: Handle,
    ) -> Result {
        let module = self.load_module(ptx)?;
        let function = self.function(module, name)?;
        let arguments = arguments.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.launch(function, shape, arguments, stream)
    }

    /// Enqueues [`INCREMENT`] with its arguments `[from, to, stride]`.
    pub fn increment(&mut self, threads: u32, arguments: [u64; 3], stream: Handle) -> Result {
        self.run((INCREMENT, "increment"), one_block(threads), &arguments, stream)
    }

    /// Makes `later` wait for all that `earlier` has been given.
    pub fn order(&mut self, earlier: Handle, later: Handle) -> Result {
        let event = self.create_event(false);
        self.record(event, earlier)?;
        self.wait_event(later, event)
    }
}

impl Deref for Rig {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Machine {
        &mut self.machine
    }
}

pub fn one_block(threads: u32) -> Shape {
    Shape { grid: [1; 3], block: [threads, 1, 1] }
}

pub fn bytes_of(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

#[track_caller]
pub fn assert_violation<T: Debug>(outcome: Result<T>, kind: Kind, words: &str) {
    match outcome {
        Err(Error::Violation(v)) if v.kind == kind && v.details.contains(words) => {}
        other => panic!("expected {kind:?} with {words:?}, got {other:?}"),
    }
}

/// Checks, under every seed, that `program` and then a wait for the device end in a violation.
#[track_caller]
pub fn assert_caught(kind: Kind, words: &str, program: impl Fn(&mut Rig) -> Result) {
    for mut rig in SEEDS.map(Rig::seeded) {
        assert_violation(program(&mut rig).and_then(|()| rig.synchronize()), kind, words);
    }
}
