//! Shows a job's events on standard error: a bar on a terminal, and now and then a line elsewhere.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use spmill::{Bytes, Event, Progress, Unit};

/// Work that is over sooner than this shows no bar.
const BAR_AFTER: Duration = Duration::from_millis(300);

/// The time between lines, where there is no terminal.
const LINE_EVERY: Duration = Duration::from_secs(2);

pub struct Display {
    quiet: bool,
    bar: Option<ProgressBar>,
    began: Instant,
    next_line: Duration,
}

impl Display {
    /// A bar would garble a log, so a `verbose` run gets lines.
    pub fn new(quiet: bool, verbose: bool) -> Self {
        let style =
            ProgressStyle::with_template("{prefix} [{wide_bar}] {msg}").expect("it is valid");
        let bar = || ProgressBar::no_length().with_style(style.progress_chars("=> "));
        let bar = (!quiet && !verbose && io::stderr().is_terminal()).then(bar);
        Self { quiet, bar, began: Instant::now(), next_line: LINE_EVERY }
    }

    pub fn show(&mut self, event: Event) {
        let elapsed = self.began.elapsed();
        match (event, &self.bar) {
            (Event::Note(note), _) => self.say(&format!("note: {note}")),
            (Event::Warning(warning), _) => self.write(&format!("warning: {warning}")),
            (Event::Progress(progress), Some(bar)) if elapsed > BAR_AFTER => {
                bar.update(|state| {
                    state.set_len(progress.total);
                    state.set_pos(progress.done);
                });
                bar.set_message(status(&progress));
                bar.set_prefix(progress.phase);
            }
            // Lines grow rarer, so that a run of hours leaves a log that can be read.
            (Event::Progress(progress), None) if elapsed > self.next_line && progress.done > 0 => {
                self.next_line = elapsed + LINE_EVERY.max(elapsed / 10);
                self.say(&format!("{}: {}", progress.phase, status(&progress)));
            }
            _ => {}
        }
    }

    pub fn say(&self, line: &str) {
        if !self.quiet {
            self.write(line);
        }
    }

    fn write(&self, line: &str) {
        let write = || drop(writeln!(io::stderr(), "{line}"));
        match &self.bar {
            Some(bar) if bar.length().is_some() => bar.suspend(write),
            _ => write(),
        }
    }

    pub fn clear(&mut self) {
        self.bar.take().iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// Such as `42%, 31.5M entries/s, 2 minutes left`.
fn status(progress: &Progress) -> String {
    let percent = (100.0 * progress.done as f64 / progress.total.max(1) as f64).min(100.0);
    let Some(left) = progress.remaining() else { return format!("{percent:.0}%") };
    let rate = match progress.unit {
        Unit::Bytes => Bytes(progress.rate() as u64).to_string(),
        Unit::Rows => format!("{:.1}M rows", progress.rate() / 1e6),
        _ => format!("{:.1}M entries", progress.rate() / 1e6),
    };
    format!("{percent:.0}%, {rate}/s, {} left", HumanDuration(left))
}
