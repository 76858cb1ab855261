//! A job with its inputs open: it is checked as a whole, and then explained or run.

mod claim;
mod dense;
mod drafts;
mod foresee;
mod ids;
mod input;
mod output;
mod resume;
mod scope;
mod sparse;
mod stamps;
mod steps;
mod task;
mod value;
mod wiring;

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

pub use input::{keys, value};
use scope::Occasion;
pub use scope::{Outline, Scope};
pub use sparse::Sketch;
use spmill_matrix::{Bytes, Csr};
use spmill_planner::job::{Job, Operand};
use spmill_storage::{Disk, Progress, Site, Staged, checkpoint::Shelf, record::Ledger};
use stamps::Stamps;
use task::Form;
pub use task::Task;
pub use value::{DenseFacts, Facts, SparseFacts, Types, Value};
pub use wiring::{Destination, Part, Room, kept};
use wiring::{Key, Wired};

use crate::{Error, ErrorKind, Report, Result, graph::Graph, host::Host, system};

/// The share of the budget that holds small results between steps, and the least budget that has one.
const HELD_SHARE: u64 = 16;
const LEAST_TO_HOLD: u64 = 32 << 20;

/// The caller's memory, by name.
#[derive(Default)]
pub struct Bindings<'a> {
    pub inputs: BTreeMap<String, Value<'a>>,
    pub transposes: BTreeMap<String, Option<Csr<'a>>>,
    pub results: Vec<(Operand, Destination<'a>)>,
}

pub struct Session<'a> {
    job: &'a Job,
    steps: Vec<Wired<'a>>,
    values: BTreeMap<Key, Value<'a>>,
    /// Whether any operand or result is the caller's memory.
    borrows: bool,
    forms: BTreeMap<(Key, Form), Value<'a>>,
    tables: input::Tables,
    /// The ids of results, which matter only if some step writes a table.
    labels: BTreeMap<Key, ids::Labels>,
    writes_tables: bool,
    /// Where relabelled inputs' ids have still to be saved.
    maps: BTreeMap<Key, Vec<PathBuf>>,
    /// The most bytes of a result that stays in memory, if only later steps read it.
    small: u64,
    host: Host,
    disk: Arc<Disk>,
    inputs: Stamps<'a>,
    ledger: Ledger,
    /// Where the job keeps its work, once it runs.
    shelf: Shelf,
    scratch: PathBuf,
    progress: &'a dyn Progress,
    began: Instant,
}

impl<'a> Session<'a> {
    /// Checks the job's names, and opens its inputs.
    pub fn new(
        job: &'a Job,
        mut bindings: Bindings<'a>,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let began = Instant::now();
        let borrows = !bindings.inputs.is_empty() || !bindings.results.is_empty();
        let mut steps = wiring::wire(job, &mut bindings)?;
        let inputs = Stamps::new(job, |name| {
            let is_used = steps
                .iter()
                .flat_map(Wired::keys)
                .any(|key| matches!(key, Key::Input(used) if used == name));
            is_used && !bindings.inputs.contains_key(name)
        });
        let disk = Disk::new(job.resources.page_cache);
        let mut values: BTreeMap<_, _> =
            bindings.inputs.into_iter().map(|(name, value)| (Key::Input(name), value)).collect();
        let transposes = bindings.transposes.into_iter().filter_map(|(name, transpose)| {
            Some(((Key::Input(name), Form::Transposed(None)), Graph::Borrowed(transpose?).into()))
        });
        let mut tables = input::Tables::new();
        for (_, role, key) in steps.iter().flat_map(|wired| &wired.operands) {
            if let (Key::Input(name), false) = (key, values.contains_key(key)) {
                values.insert(key.clone(), input::open(job, name, *role, &mut tables, &disk)?);
            }
        }
        steps.iter_mut().for_each(|wired| output::follow_bf16(wired, &values));
        let ledger = Ledger { job: None, folder: job.resources.scratch.clone() };
        let beside_output =
            steps.iter().flat_map(Wired::files).next().map(|path| ledger.home(path));
        let scratch = beside_output.or_else(|| ledger.folder.clone()).unwrap_or_else(env::temp_dir);
        let mut host = Host::new(&job.resources)?;
        let results = steps.iter().flat_map(|wired| wired.results.values());
        let passed_on = results.filter(|to| matches!(to, Destination::Scratch)).count() as u64;
        if passed_on > 0 && host.machine().spare() >= LEAST_TO_HOLD {
            host.reserved = host.machine().spare() / HELD_SHARE;
        }
        Ok(Self {
            job,
            tables,
            labels: BTreeMap::new(),
            writes_tables: steps.iter().any(output::writes_table),
            maps: ids::maps(&steps, &values),
            steps,
            values,
            borrows,
            forms: transposes.collect(),
            small: host.reserved / passed_on.max(1),
            host,
            disk,
            inputs,
            ledger,
            shelf: Shelf::NONE,
            scratch,
            progress,
            began,
        })
    }

    /// Checks all that the job would write, does `work`, and writes its report to `path`. That is
    /// tried first: hours later is too late.
    pub fn reporting(
        self,
        path: Option<&Path>,
        work: impl FnOnce(Self) -> Result<Report>,
    ) -> Result<Report> {
        claim::distinct(self.outputs().iter().map(PathBuf::as_path).chain(path), self.job)?;
        let Some(path) = path else { return work(self) };
        if path.is_file() && output::extension(path) != "json" {
            let problem = "is in the way; a report replaces only a file named .json";
            return Err(Error::new(ErrorKind::Exists, format!("{} {problem}", path.display())));
        }
        let staged = Staged::begin(&Disk::new(None), path)?;
        let report = work(self)?;
        let json = serde_json::to_string_pretty(&report).expect("a report is plain data") + "\n";
        staged.file().write_at(0, json.as_bytes())?;
        staged.publish()?;
        Ok(report)
    }

    pub fn explain(mut self) -> Result<Report> {
        self.check()?;
        self.foresee(Occasion::Explaining)
    }

    pub fn run(mut self, overwrite: bool) -> Result<Report> {
        let report = self.complete(overwrite)?;
        let [bytes_uploaded, bytes_downloaded] = self.host.traffic();
        Ok(Report {
            seconds: self.began.elapsed().as_secs_f64(),
            peak_memory_bytes: system::peak_resident_bytes(self.began.elapsed()),
            bytes_read: self.disk.bytes_read(),
            bytes_written: self.disk.bytes_written(),
            bytes_uploaded,
            bytes_downloaded,
            ..report
        })
    }

    fn outputs(&self) -> Vec<PathBuf> {
        let results = self.steps.iter().flat_map(Wired::files).map(Into::into);
        results.chain(self.maps.values().flatten().cloned()).collect()
    }

    /// A site with the whole budget.
    fn site(&self) -> Site<'_> {
        let (machine, progress) = (self.host.machine(), self.progress);
        let (memory, threads) = (Bytes(machine.spare()), machine.threads);
        Site {
            disk: &self.disk,
            scratch: &self.scratch,
            shelf: const { &Shelf::NONE },
            memory,
            threads,
            progress,
        }
    }
}
