//! Chooses how the entries of A meet an operand that is held a block of rows at a time.
//!
//! Either all of A sweeps past every block, which takes time in the square of the size. Or A is
//! *distributed*: each block gets the *runs* of entries that point into it, with whatever those need
//! of their own rows, and the time grows as a sort's does.

use super::{
    BudgetError, Forecast, Machine, Quota, READER, SlabSchedule, SlabWork,
    forecast::{Load, Phase},
};

/// The least memory that a distribution gives one queue.
pub const LEAST_QUEUE_PAGE: u64 = 32 << 10;

/// The bytes of a run's message, short of its entries and its attachment.
const RUN_BYTES: f64 = 44.0;

/// The bytes of the message that takes one entry's result back to its place.
const RESULT_BYTES: f64 = 24.0;

/// Seconds for a core to send a message and to take it, beside moving its bytes.
const RUN: f64 = 60e-9;
const RESULT: f64 = 20e-9;

/// Seconds for a core to pass over an entry, or a row, that has nothing to do with the held block.
const PASS_ENTRY: f64 = 6e-9;
const PASS_ROW: f64 = 10e-9;

/// Seconds to start a sweep's threads, or to make a scratch file.
const START: f64 = 100e-6;

/// A chunk of A's rows sends about this many bytes for each byte of the held operand, all of which it
/// must read. That bounds the scratch, and makes the reading cheap beside the sending.
const SENT_FOR_HELD: f64 = 4.0;

/// What is resident for reading A, the attachments and a block, and for a page of messages.
const READING_BYTES: u64 = 2 * READER;

/// The least and the most memory for queues while a block is held.
const LEAST_QUEUES: u64 = 8 * LEAST_QUEUE_PAGE;
const MOST_QUEUES: u64 = 64 << 20;

/// The bytes that list where the blocks start, for each that is planned. Cutting by rows and by entries
/// at once may double their number.
const BLOCK_START_BYTES: u64 = 8;

/// The matrix whose entries point into the held operand.
#[derive(Clone, Copy, Debug)]
pub struct Pointers {
    /// Its rows.
    pub rows: u64,
    /// Its entries.
    pub entries: u64,
    /// The bytes that an entry takes in a message.
    pub entry_bytes: u64,
    /// The bytes of files that one pass reads, of it and of what goes with its rows.
    pub read: u64,
    /// The bytes that go with its rows, in all.
    pub attached: u64,
}

impl Pointers {
    /// Whether distributing them to so many `blocks`, through queues of so many bytes, is possible, and
    /// quicker on one thread than a pass for each block.
    pub fn distributing_pays(&self, machine: &Machine, blocks: u64, queue_bytes: u64) -> bool {
        let machine = Machine { threads: 1, ..*machine };
        let (mut passes, mut distributing) = (Load::on(&machine), Load::on(&machine));
        self.add_passes(&mut passes, &machine, blocks);
        self.add_distribution(&mut distributing, &machine, [1, blocks], [queue_bytes; 2]);
        BLOCK_START_BYTES * blocks <= queue_bytes && distributing.seconds() < passes.seconds()
    }

    /// The expected number of runs, if the entries fall on the blocks at random.
    fn runs(&self, blocks: u64) -> f64 {
        let pairs = (self.rows as f64 * blocks as f64).max(1.0);
        -pairs * (-(self.entries as f64) / pairs).exp_m1()
    }

    /// The bytes of all the runs' messages.
    pub fn sent_bytes(&self, blocks: u64) -> f64 {
        let attachment = self.attached as f64 / self.rows.max(1) as f64;
        self.runs(blocks) * (RUN_BYTES + attachment) + self.entries as f64 * self.entry_bytes as f64
    }

    fn add_passes(&self, load: &mut Load<'_>, machine: &Machine, passes: u64) {
        let (passes, is_cached) = (passes as f64, self.read <= machine.page_cache);
        load.read(passes * self.read as f64, is_cached, machine.rates.cache_read);
        load.core_seconds +=
            passes * (START + self.entries as f64 * PASS_ENTRY + self.rows as f64 * PASS_ROW);
    }

    /// `queue_bytes` is the memory for the first distribution, and that for each further one.
    fn add_distribution(
        &self,
        load: &mut Load<'_>,
        machine: &Machine,
        [chunks, blocks]: [u64; 2],
        queue_bytes: [u64; 2],
    ) {
        let [first, further] = queue_bytes.map(|bytes| (bytes / LEAST_QUEUE_PAGE).max(2) as f64);
        let levels = 1.0 + (blocks as f64 / first).log(further).ceil().max(0.0);
        self.add_passes(load, machine, 1);
        add_scratch(load, machine, levels * self.sent_bytes(blocks), chunks);
        load.core_seconds += self.runs(blocks) * RUN;
    }
}

/// Adds bytes that go to scratch and come back, in so many `chunks`.
fn add_scratch(load: &mut Load<'_>, machine: &Machine, bytes: f64, chunks: u64) {
    let is_cached = bytes / chunks as f64 <= machine.page_cache as f64;
    load.write(bytes, is_cached);
    load.read(bytes, is_cached, machine.rates.cache_read);
    load.core_seconds += chunks as f64 * START;
}

/// How A is distributed.
#[derive(Clone, Copy, Debug)]
pub struct Distribution {
    /// The size of a held block.
    pub block: Quota,
    /// The chunks of A's rows, each of which is distributed on its own, and about how many blocks.
    pub counts: [u64; 2],
    /// The memory for queues before any block is held, and for each set of them beside a block.
    pub queue_bytes: [u64; 2],
}

/// A gradient of a product, in which each entry of A needs a row of the held operand and its own row of
/// the upstream gradient.
#[derive(Clone, Copy, Debug)]
pub struct GradientWork {
    /// The work as sweeps. If those are serial, it adds to sums that are held with the blocks.
    /// Otherwise it makes a value for each entry of A.
    pub sweep: SlabWork,
    /// A, with the upstream gradient attached.
    pub a: Pointers,
    /// The most bytes that go with one row.
    pub longest_attachment: u64,
    /// The size of the result.
    pub result_bytes: u64,
}

/// How a gradient runs.
#[derive(Clone, Copy, Debug)]
pub enum GradientSchedule {
    /// A sweep for each block.
    Sweeps(SlabSchedule),
    /// One distribution for each chunk of rows.
    Distributed(Distribution),
}

impl GradientWork {
    /// Returns the quicker schedule, under any `given` numbers of row and inner chunks. If there are
    /// several blocks, also returns its cost.
    pub fn plan(
        &self,
        machine: &Machine,
        given: [Option<u64>; 2],
    ) -> Result<(GradientSchedule, Option<Forecast>), BudgetError> {
        let sweeps = self.sweep.plan(machine, given)?;
        if sweeps.counts[1] == 1 {
            return Ok((GradientSchedule::Sweeps(sweeps), None));
        }
        let mut best = (GradientSchedule::Sweeps(sweeps), self.price_sweeps(machine, &sweeps));
        if let Some(distribution) = self.fit_distribution(machine, given) {
            let forecast = self.price_distribution(machine, &distribution);
            if forecast.seconds < best.1.seconds {
                best = (GradientSchedule::Distributed(distribution), forecast);
            }
        }
        Ok((best.0, Some(best.1)))
    }

    fn held_bytes(&self) -> f64 {
        self.sweep.held.part(1).bytes as f64
    }

    fn fit_distribution(
        &self,
        machine: &Machine,
        [rows, inner]: [Option<u64>; 2],
    ) -> Option<Distribution> {
        // An attachment is read, a message is made of it and of as many bytes of entries, and that
        // is read back.
        let reading = READING_BYTES.saturating_add(self.longest_attachment.saturating_mul(8));
        let free = machine.spare().checked_sub(reading)?;
        let queues = (free / 5).min(MOST_QUEUES);
        // The runs may be distributed again while results are, and the blocks' starts are listed.
        let (held, room) = (self.sweep.held, free - 2 * queues - queues / 2);
        let fewest = held.fewest(room);
        let blocks = inner.map_or(fewest, |given| given.min(held.rows));
        let block = held.part(blocks.max(1));
        let fits = block.bytes <= room && BLOCK_START_BYTES * blocks <= queues / 2;

        let chunks = (self.a.sent_bytes(blocks) / (SENT_FOR_HELD * self.held_bytes())).ceil();
        let chunks = rows.unwrap_or(chunks as u64).min(self.a.rows).max(1);
        let queue_bytes = [(room + 2 * queues).min(4 * MOST_QUEUES), queues];
        (fits && queues >= LEAST_QUEUES).then_some(Distribution {
            block,
            counts: [chunks, blocks],
            queue_bytes,
        })
    }

    fn price_sweeps(&self, machine: &Machine, sweeps: &SlabSchedule) -> Forecast {
        let machine = Machine { threads: sweeps.ring.readers, ..*machine };
        let (mut load, [pieces, blocks]) = (Load::on(&machine), sweeps.counts);
        self.a.add_passes(&mut load, &machine, blocks);
        load.tasks += pieces as f64 * blocks as f64;
        if !self.sweep.serial {
            // Each sweep takes up the values where the last one left them.
            let rewritten = (blocks - 1) as f64 * self.result_bytes as f64;
            load.read(rewritten, self.result_bytes <= machine.page_cache, machine.rates.cache_read);
            load.write(rewritten, false);
        }
        self.forecast(load, &machine, 1, sweeps.host_bytes)
    }

    fn price_distribution(&self, machine: &Machine, distribution: &Distribution) -> Forecast {
        let &Distribution { counts: counts @ [chunks, blocks], queue_bytes, .. } = distribution;
        let (machine, host_bytes) = (Machine { threads: 1, ..*machine }, machine.memory);
        let mut load = Load::on(&machine);
        self.a.add_distribution(&mut load, &machine, counts, queue_bytes);
        // Either sums wait between chunks, or values find their way back to their entries.
        let (waiting, times) = if self.sweep.serial {
            (self.result_bytes as f64, chunks - 1)
        } else {
            load.core_seconds += self.a.entries as f64 * RESULT;
            (self.a.entries as f64 * RESULT_BYTES / chunks as f64, chunks)
        };
        add_scratch(&mut load, &machine, waiting * times as f64, times.max(1));
        let sent = self.a.sent_bytes(blocks) / chunks as f64;
        let scratch_bytes = (sent + waiting * times.min(1) as f64) as u64;
        Forecast { scratch_bytes, ..self.forecast(load, &machine, chunks, host_bytes) }
    }

    /// Adds the arithmetic, the result and so many `readings` of the held operand to a load.
    fn forecast(
        &self,
        mut load: Load<'_>,
        machine: &Machine,
        readings: u64,
        host_bytes: u64,
    ) -> Forecast {
        let is_cached = self.held_bytes() <= machine.page_cache as f64;
        load.read(readings as f64 * self.held_bytes(), is_cached, machine.rates.cache_read);
        load.write(self.result_bytes as f64, false);
        load.core_seconds += self.sweep.nanoseconds as f64 / 1e9;
        let mut forecast = Forecast { host_bytes, ..Forecast::default() };
        load.add_to(&mut forecast, Phase::Work);
        forecast
    }
}
