//! Runs a kernel, one thread after another, each to its end or to its next barrier.
//!
//! That order is as good as any: threads that could tell the difference share a byte that one of
//! them writes, and the memory reports that as a race. Barriers order only shared memory here.

use std::{mem, sync::Arc};

use super::shared::Shared;
use super::{Action, Kernel, Slot, Transfer, little_endian};
use crate::{Kind, Result};

/// A thread that branches this often is taken to be stuck.
const MAX_BRANCHES: u32 = 1 << 24;

/// Global memory. An access is at most 16 bytes long, and aligned to its length.
pub trait Global {
    /// The result holds the `len` bytes at its low end, and anything above them.
    fn load(&mut self, address: u64, len: usize) -> Result<u128>;
    fn store(&mut self, address: u64, len: usize, value: u128) -> Result;
    /// Sets bits of a 32-bit word atomically, so that threads which do only this to it do not race.
    fn set_bits(&mut self, address: u64, bits: u32) -> Result;
    /// Later accesses come from this thread of the block.
    fn switch_to(&mut self, thread: usize);
    /// That thread makes no more.
    fn end_thread(&mut self) -> Result;
}

/// The extents of a launch, along x, y and z.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
}

impl Shape {
    pub(crate) const MAX: Self =
        Self { grid: [i32::MAX as u32, 65_535, 65_535], block: [1024, 1024, 64] };
}

/// A kernel, with a shape and arguments that suit it.
pub struct Launch {
    kernel: Arc<Kernel>,
    shape: Shape,
    arguments: Vec<u8>,
}

impl Launch {
    pub fn new(kernel: Arc<Kernel>, shape: Shape, arguments: Vec<u8>) -> Result<Self> {
        let fits = |extents: [u32; 3], most: [u32; 3]| {
            extents.iter().zip(most).all(|(extent, most)| (1..=most).contains(extent))
        };
        let wanted = kernel.parameters.last().map_or(0, |last| last.end);
        let fault = if !fits(shape.grid, Shape::MAX.grid) || !fits(shape.block, Shape::MAX.block) {
            format!("{shape:?} is empty or too large")
        } else if shape.block.map(u64::from).iter().product::<u64>() > kernel.max_threads {
            format!("a block of {:?} has over {} threads", shape.block, kernel.max_threads)
        } else if arguments.len() != wanted {
            format!("{} bytes of arguments are given for {wanted}", arguments.len())
        } else {
            return Ok(Self { kernel, shape, arguments });
        };
        Err(Kind::Misuse.because(fault).at(&kernel.name))
    }

    pub fn name(&self) -> &str {
        &self.kernel.name
    }

    pub fn run(&self, global: &mut impl Global) -> Result {
        // The slots of threads that have ended, for later ones.
        let mut spare = Vec::new();
        points(self.shape.grid).try_for_each(|block| self.run_block(block, &mut spare, global))
    }

    fn run_block(
        &self,
        block: [u32; 3],
        spare: &mut Vec<Words>,
        global: &mut impl Global,
    ) -> Result {
        let mut shared = Shared::new(self.kernel.shared_bytes);
        let mut waiting: Vec<Thread> = Vec::new();
        let mut starting = (0..).zip(points(self.shape.block));
        loop {
            let (mut resuming, mut ended) = (mem::take(&mut waiting).into_iter(), false);
            while let Some(mut thread) = resuming.next().or_else(|| {
                let (number, place) = starting.next()?;
                Some(self.start_thread(number, place, block, spare.pop()))
            }) {
                global.switch_to(thread.number.into());
                let waits = self.run_thread(&mut thread, &mut shared, global).map_err(|error| {
                    let Thread { line, place, .. } = thread;
                    error.at(format_args!("line {line}, thread {place:?}, block {block:?}"))
                })?;
                if waits {
                    waiting.push(thread);
                } else {
                    spare.push(thread.words);
                    ended = true;
                }
            }
            let Some(first) = waiting.first() else { return Ok(()) };
            if ended || waiting.iter().any(|thread| thread.next != first.next) {
                let line = first.line;
                return Err(Kind::Misuse
                    .because(format!("only some threads reach the barrier at line {line}")));
            }
            shared.barrier();
        }
    }

    /// Makes a thread at its first instruction, in the `spare` slots of one that has ended, if any.
    fn start_thread(
        &self,
        number: u16,
        place: [u32; 3],
        block: [u32; 3],
        spare: Option<Words>,
    ) -> Thread {
        let mut words = spare.unwrap_or_else(|| Words(self.kernel.slots.clone()));
        let specials = [place, self.shape.block, block, self.shape.grid];
        for (word, &value) in words.0.iter_mut().zip(specials.as_flattened()) {
            *word = value.into();
        }
        Thread { number, place, words, next: 0, line: 0 }
    }

    /// Runs a thread to its end or to a barrier, and says whether it waits.
    fn run_thread(
        &self,
        thread: &mut Thread,
        shared: &mut Shared,
        global: &mut impl Global,
    ) -> Result<bool> {
        let Thread { number, words, next, line, .. } = thread;
        let mut ahead = self.kernel.code[*next..].iter();
        let mut branches = 0;
        while let Some(instruction) = ahead.next() {
            if instruction.guard.is_some_and(|(slot, value)| (words.get(slot) & 1 == 1) != value) {
                continue;
            }
            *line = instruction.line;
            match &instruction.action {
                &Action::Compute { function, to, from: [a, b, c] } => {
                    words.set(to, function(words.get(a), words.get(b), words.get(c)));
                }
                Action::Convert { conversion, to, from } => {
                    words.set(*to, conversion.apply(words.get(*from)));
                }
                Action::LoadParameter(transfer) => {
                    let (offset, len) = words.locate(transfer)?;
                    words.scatter(transfer, self.argument(offset as usize, len)?);
                }
                Action::Load(transfer) => {
                    let (address, len) = words.locate(transfer)?;
                    words.scatter(transfer, global.load(address, len)?);
                }
                Action::Store(transfer) => {
                    let (address, len) = words.locate(transfer)?;
                    global.store(address, len, words.gather(transfer))?;
                }
                Action::SetBits(transfer) => {
                    global.set_bits(words.locate(transfer)?.0, words.gather(transfer) as u32)?;
                }
                Action::LoadShared(transfer) => {
                    let (address, len) = words.locate(transfer)?;
                    words.scatter(transfer, shared.load(*number, address, len)?);
                }
                Action::StoreShared(transfer) => {
                    let (address, len) = words.locate(transfer)?;
                    shared.store(*number, address, len, words.gather(transfer))?;
                }
                Action::Barrier => {
                    *next = self.kernel.code.len() - ahead.len();
                    return Ok(true);
                }
                Action::Branch { .. } if branches == MAX_BRANCHES => {
                    return Err(Kind::Misuse.because("a thread does not end"));
                }
                &Action::Branch { target } => {
                    branches += 1;
                    ahead = self.kernel.code[target..].iter();
                }
                Action::Return => break,
            }
        }
        global.end_thread()?;
        Ok(false)
    }

    fn argument(&self, offset: usize, len: usize) -> Result<u128> {
        let range = offset..offset.saturating_add(len);
        let stray = || Kind::StrayAccess.because(format!("bytes {range:?} of the arguments"));
        self.arguments.get(range.clone()).map(little_endian).ok_or_else(stray)
    }
}

struct Thread {
    /// Its place in the block: counted through, and along each axis.
    number: u16,
    place: [u32; 3],
    words: Words,
    /// The instruction at which it goes on.
    next: usize,
    /// The last line that it came to, for reports.
    line: usize,
}

/// A thread's slots.
struct Words(Vec<u64>);

impl Words {
    fn get(&self, slot: Slot) -> u64 {
        self.0[slot as usize]
    }

    fn set(&mut self, slot: Slot, word: u64) {
        self.0[slot as usize] = word;
    }

    /// The address and length of a transfer.
    #[inline]
    fn locate(&self, transfer: &Transfer) -> Result<(u64, usize)> {
        let address = self.get(transfer.base).wrapping_add_signed(transfer.offset);
        let len = transfer.ty.bytes() * usize::from(transfer.count);
        if address & (len as u64 - 1) != 0 {
            return Err(Kind::MisalignedAccess.because(format!("{len} bytes at {address:#x}")));
        }
        Ok((address, len))
    }

    #[inline]
    fn scatter(&mut self, &Transfer { ty, count, ref values, .. }: &Transfer, mut packed: u128) {
        for &slot in &values[..count.into()] {
            self.set(slot, ty.extend(packed as u64));
            packed >>= ty.bits;
        }
    }

    fn gather(&self, &Transfer { ty, count, ref values, .. }: &Transfer) -> u128 {
        let words = values[..count.into()].iter().map(|&slot| ty.truncate(self.get(slot)));
        words.rfold(0, |packed, word| packed << ty.bits | u128::from(word))
    }
}

fn points([x, y, z]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..z).flat_map(move |k| (0..y).flat_map(move |j| (0..x).map(move |i| [i, j, k])))
}
