//! Runs a job: checks all of it, then takes its steps in order, holding each value until its last use.

mod claim;
mod foresee;
mod outline;
mod perform;
mod value;
mod wiring;

use std::{
    collections::{BTreeMap, BTreeSet},
    env, mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use spmill_planner::job::{Job, Op, Operand};
use spmill_storage::{Disk, Progress, Staged, Store, record::Ledger};
pub use value::Value;
pub use wiring::Room;
use wiring::{Key, Wired};

use crate::{Error, ErrorKind, Report, Result, StepReport, host::Host, system};

/// The caller's memory, by name.
#[derive(Default)]
pub struct Bindings<'a> {
    pub inputs: BTreeMap<String, Value<'a>>,
    pub results: Vec<(Operand, Room<'a>)>,
}

pub struct Session<'a> {
    job: &'a Job,
    steps: Vec<Wired<'a>>,
    values: BTreeMap<Key, Value<'a>>,
    /// Whether any operand or result is the caller's memory.
    borrows: bool,
    /// Each import, by its input and the size that the features gave it.
    imports: BTreeMap<(Key, Option<u64>), Store>,
    host: Host,
    disk: Arc<Disk>,
    ledger: Ledger,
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
        let steps = wiring::wire(job, &mut bindings)?;
        let disk = Disk::new(job.resources.page_cache);
        let mut values: BTreeMap<_, _> =
            bindings.inputs.into_iter().map(|(name, value)| (Key::Input(name), value)).collect();
        for (position, key) in steps.iter().flat_map(|wired| wired.operands.iter().enumerate()) {
            if let (Key::Input(name), false) = (key, values.contains_key(key)) {
                values.insert(key.clone(), Value::open(&job.inputs[name], position > 0, &disk)?);
            }
        }
        let ledger = Ledger { job: None, folder: job.resources.scratch.clone() };
        let beside_output =
            steps.iter().flat_map(Wired::files).next().map(|path| ledger.home(path));
        let scratch = beside_output.or_else(|| ledger.folder.clone()).unwrap_or_else(env::temp_dir);
        let (host, imports) = (Host::new(&job.resources)?, BTreeMap::new());
        Ok(Self {
            job,
            steps,
            values,
            borrows,
            imports,
            host,
            disk,
            ledger,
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
        let outputs = self.steps.iter().flat_map(Wired::files);
        claim::distinct(outputs.chain(path), self.job)?;
        let Some(path) = path else { return work(self) };
        if path.is_file() && value::extension(path) != "json" {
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

    pub fn explain(self) -> Result<Report> {
        self.foresee(true)
    }

    pub fn run(mut self, overwrite: bool) -> Result<Report> {
        let Report { outputs, steps: foreseen, .. } = self.foresee(false)?;
        if !self.borrows {
            let used = self
                .values
                .keys()
                .filter_map(|key| if let Key::Input(name) = key { Some(&**name) } else { None });
            self.ledger.job = Some(claim::identity(self.job, &used.collect::<BTreeSet<_>>())?);
        }
        let up_to_date = claim::done(&outputs, &self.ledger, overwrite)? && !self.borrows;

        for step in self.job.steps.iter().filter(|step| matches!(step.op, Op::Propagate(_))) {
            let others =
                step.output.as_ref().map(|folder| (folder, claim::other_hops(folder, &outputs)));
            if let Some((folder, others)) = others.filter(|(_, others)| !others.is_empty()) {
                let (folder, others) = (folder.display(), others.join(", "));
                self.progress.note(&format!(
                    "{folder} also holds hops that this job does not write: {others}"
                ));
            }
        }

        let skipped = foreseen.into_iter().filter(|_| up_to_date);
        let mut reports: Vec<_> = skipped.map(|step| StepReport { seconds: 0.0, ..step }).collect();
        let mut steps =
            if up_to_date { Vec::new() } else { mem::take(&mut self.steps) }.into_iter();
        while let Some(wired) = steps.next() {
            let name = &wired.step.name;
            let _span = tracing::info_span!("step", name).entered();
            reports.push(self.perform(reports.len(), wired).map_err(|error| error.in_step(name))?);
            let needed =
                |key: &Key| steps.as_slice().iter().any(|later| later.operands.contains(key));
            self.values.retain(|key, _| needed(key));
            self.imports.retain(|(key, _), _| needed(key));
        }
        let [bytes_uploaded, bytes_downloaded] = self.host.traffic();
        Ok(Report {
            seconds: self.began.elapsed().as_secs_f64(),
            peak_memory_bytes: system::peak_resident_bytes(self.began.elapsed()),
            bytes_read: self.disk.bytes_read(),
            bytes_written: self.disk.bytes_written(),
            bytes_uploaded,
            bytes_downloaded,
            up_to_date,
            outputs,
            steps: reports,
        })
    }
}
