//! Reports, for people.

use std::fmt;

use spmill_matrix::Bytes;
use spmill_planner::schedule::Verdict;

use super::{Report, StepForecast, StepReport};

/// A time, in the unit that suits it.
pub struct Seconds(pub f64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            seconds @ ..0.1 => write!(f, "{:.1} ms", seconds * 1e3),
            seconds @ ..120.0 => write!(f, "{seconds:.2} s"),
            seconds @ ..7200.0 => write!(f, "{:.1} min", seconds / 60.0),
            seconds => write!(f, "{:.1} h", seconds / 3600.0),
        }
    }
}

/// Says why a schedule was chosen, for a step that takes so many `seconds`.
pub fn reason(verdict: Verdict, seconds: f64) -> String {
    match verdict {
        Verdict::Given => "the given chunk counts allow no other schedule".into(),
        Verdict::Alone => "no other schedule fits".into(),
        Verdict::Preferred => "it fits, and any other schedule would only add work".into(),
        Verdict::Faster { than, chunks: [rows, columns, inner], by_seconds } => format!(
            "the runner-up, {than} ({rows} x {columns} x {inner}), would take {}",
            Seconds(seconds + by_seconds)
        ),
    }
}

/// Formats the amounts that are not zero.
fn amounts([memory, scratch, read, written, up, down]: [u64; 6]) -> String {
    let all = [
        (memory, "of memory"),
        (scratch, "of scratch"),
        (read, "read"),
        (written, "written"),
        (up.saturating_add(down), "over the link"),
    ];
    let some = all.into_iter().filter(|&(bytes, _)| bytes > 0);
    Vec::from_iter(some.map(|(bytes, what)| format!("{} {what}", Bytes(bytes)))).join(", ")
}

impl Report {
    /// Its time, memory and traffic, in one line.
    pub(crate) fn totals(&self) -> String {
        let amounts = amounts([
            self.peak_memory_bytes,
            self.scratch_bytes.unwrap_or(0),
            self.bytes_read,
            self.bytes_written,
            self.bytes_uploaded,
            self.bytes_downloaded,
        ]);
        format!("{}, {amounts}", Seconds(self.seconds))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for step in &self.steps {
            writeln!(f, "{step}")?;
            let Some(forecast) = &step.forecast else { continue };
            forecast.reason.iter().try_for_each(|reason| writeln!(f, "  why: {reason}"))?;
            // A single step's amounts would repeat the totals.
            if self.steps.len() > 1 {
                writeln!(f, "  {}", forecast.amounts())?;
            }
        }
        f.write_str(&self.totals())?;
        self.bottleneck.iter().try_for_each(|bottleneck| write!(f, "\n{bottleneck}"))?;
        if !self.is_forecast() {
            return match &Vec::from_iter(self.missing_shards.iter().map(u32::to_string))[..] {
                _ if self.complete => Ok(()),
                [] => write!(f, "\nnot complete: another shard is at work on what is left"),
                [only] => write!(f, "\nnot complete: shard {only} is missing"),
                several => write!(f, "\nnot complete: shards {} are missing", several.join(", ")),
            };
        }
        if let Some((bytes, joining)) = self.shared_bytes.zip(self.joining_seconds) {
            let (bytes, joining) = (Bytes(bytes), Seconds(joining));
            write!(f, "\nthat is one shard; joining the parts takes {joining} more")?;
            write!(f, "\nthe shared file system serves {bytes} to them all")?;
        }
        for (which, other) in [("half", &self.half_budget), ("twice", &self.twice_budget)] {
            write!(f, "\n{which} the budget: ")?;
            other.as_ref().map_or_else(|| "too little".into(), |other| other.totals()).fmt(f)?;
        }
        f.write_str(match self.calibrated {
            true => "\ntimes are from the rates that `spmill calibrate` measured",
            false => "\ntimes are from default rates; `spmill calibrate` measures this machine's",
        })
    }
}

impl StepForecast {
    fn amounts(&self) -> String {
        amounts([
            self.peak_memory_bytes,
            self.scratch_bytes,
            self.bytes_read,
            self.bytes_written,
            self.bytes_uploaded,
            self.bytes_downloaded,
        ])
    }
}

impl fmt::Display for StepReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, op, device, row_chunks, col_chunks, inner_chunks, .. } = self;
        if let Some(lead) = &self.fused_into {
            return write!(f, "{name}: {op}, fused into `{lead}`");
        }
        write!(f, "{name}: {op} on {device}, {}", Seconds(self.seconds))?;
        if let Some(schedule) = &self.schedule {
            write!(
                f,
                "; {schedule}: {row_chunks} row x {col_chunks} column x {inner_chunks} inner chunks"
            )?;
        }
        if let Some((hops, converged)) = self.hops.zip(self.converged) {
            write!(f, "; {} at hop {hops}", if converged { "converged" } else { "stopped" })?;
        }
        match self.device_memory_bytes {
            0 => Ok(()),
            bytes => write!(f, "; {} on the GPU", Bytes(bytes)),
        }
    }
}
