//! A trace in Chrome's event format, which Perfetto opens. Each lane is a thread, and each slice a
//! complete event. It goes to its file as it grows, so a long job takes no more memory.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, Write},
    ops::Range,
};

use serde_json::{Value, json};
use spmill_storage::{Cursor, File};

use super::Lane;

pub struct Trace {
    /// The writer or, after a failure, the error. That is reported at the end, and does not stop the job.
    out: io::Result<BufWriter<Cursor>>,
    named: BTreeSet<Lane>,
}

impl Trace {
    pub fn new(file: &File) -> Self {
        let mut trace = Self { out: Ok(BufWriter::new(file.writer(0))), named: BTreeSet::new() };
        let process =
            json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "spmill"}});
        trace.write("{\"traceEvents\":[\n", &process);
        trace
    }

    pub fn add(&mut self, lane: Lane, name: &str, seconds: &Range<f64>) {
        // Viewers sort threads by their ids.
        let place = |index: Option<usize>| index.map_or(0, |index| index + 1);
        let tid = (place(lane.gpu) * 100 + lane.track as usize) * 10_000 + place(lane.number) + 2;
        if self.named.insert(lane) {
            let args = json!({"name": lane.to_string()});
            let event =
                json!({"ph": "M", "pid": 1, "tid": tid, "name": "thread_name", "args": args});
            self.write(",\n", &event);
        }
        // In whole microseconds, so that rounding cannot make neighbours overlap.
        let [start, end] = [seconds.start, seconds.end].map(|at| (at * 1e6) as u64);
        let (ts, dur) = (start, end.saturating_sub(start));
        self.write(
            ",\n",
            &json!({"ph": "X", "pid": 1, "tid": tid, "name": name, "ts": ts, "dur": dur}),
        );
    }

    pub fn finish(self) -> io::Result<()> {
        let mut out = self.out?;
        out.write_all(b"\n]}\n").and_then(|()| out.flush())
    }

    fn write(&mut self, before: &str, event: &Value) {
        if let Ok(out) = &mut self.out
            && let Err(error) = write!(out, "{before}{event}")
        {
            self.out = Err(error);
        }
    }
}
