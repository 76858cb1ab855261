//! A job with its inputs open: it is checked as a whole, and then explained or run.

mod alignment;
mod claim;
mod dense;
mod described;
mod drafts;
mod footprint;
mod foresee;
mod guesses;
mod id_files;
mod ids;
mod input;
mod output;
mod reports;
mod resume;
mod room;
mod scope;
mod sharing;
mod sparse;
mod stamps;
mod steps;
mod task;
mod value;
mod wiring;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use id_files::SavedIds;
pub use input::{keys, value};
pub use reports::Reports;
pub use room::Needs;
use scope::Course;
pub use scope::{Occasion, Outline, Scope};
pub use sparse::Sketch;
use spmill_matrix::{Bytes, Csr};
use spmill_planner::job::{Job, Operand, Role, Step, Subject};
use spmill_storage::{Disk, IoContext, Progress, checkpoint::CheckpointScope, record::JobRecords};
use stamps::Stamps;
use task::Form;
pub use task::Task;
pub use value::{DenseFacts, Facts, SparseFacts, Types, Value};
pub use wiring::{Destination, Part, Room, files, kept};
use wiring::{Key, Wired};

use crate::{
    Bottleneck, Error, Report, Result, Shard, StepReport,
    api::calibrate,
    data::graph::Graph,
    exec::{host::Host, system},
    observe::{report::Circumstances, timing::Recorder},
};

/// The share of the budget that holds small results between steps, and the least budget that has one.
const HELD_SHARE: u64 = 16;
const LEAST_TO_HOLD: u64 = 32 << 20;

/// The caller's memory, by name, and its part in the job.
#[derive(Default)]
pub struct Bindings<'a> {
    pub inputs: BTreeMap<String, Value<'a>>,
    pub transposes: BTreeMap<String, Option<Csr<'a>>>,
    pub results: Vec<(Operand, Destination<'a>)>,
    pub shard: Option<Shard>,
    /// Whether the shard does all but its share of a product.
    pub prepares: bool,
}

pub struct Session<'a> {
    job: &'a Job,
    steps: Vec<Wired<'a>>,
    values: BTreeMap<Key, Value<'a>>,
    /// The inputs that a forecast must do without.
    described: BTreeMap<Key, Facts>,
    /// Whether any operand or result is the caller's memory.
    borrows: bool,
    shard: Option<Shard>,
    prepares: bool,
    forms: BTreeMap<(Key, Form), Value<'a>>,
    tables: input::Tables,
    saved_ids: BTreeMap<String, SavedIds>,
    /// The ids of results, which are tracked only if some step compares or writes them.
    labels: BTreeMap<Key, ids::Labels>,
    tracks_ids: bool,
    /// The files that the job's steps and maps name, and whether they may replace others.
    output_files: BTreeSet<PathBuf>,
    overwrites: bool,
    /// The steps that can be checked only once their operands exist.
    unchecked: BTreeSet<usize>,
    /// Where relabelled inputs' ids have still to be saved.
    maps: BTreeMap<Key, Vec<PathBuf>>,
    /// The most bytes of a result that stays in memory, if only later steps read it.
    small: u64,
    host: Host,
    disk: Arc<Disk>,
    inputs: Stamps<'a>,
    records: JobRecords,
    /// Where the job keeps its work, once it runs.
    checkpoint: CheckpointScope,
    scratch: PathBuf,
    progress: &'a dyn Progress,
    recorder: &'a Recorder,
    began: Instant,
}

impl<'a> Session<'a> {
    /// Checks the job's names, and opens its inputs.
    pub fn new(
        job: &'a Job,
        mut bindings: Bindings<'a>,
        progress: &'a dyn Progress,
        occasion: Occasion,
    ) -> Result<Self> {
        let (began, explains) = (Instant::now(), occasion == Occasion::Explaining);
        let borrows = !bindings.inputs.is_empty() || !bindings.results.is_empty();
        let mut steps = wiring::wire(job, &mut bindings)?;
        let inputs = Stamps::new(job, |name| {
            let is_used = steps
                .iter()
                .flat_map(Wired::keys)
                .any(|key| matches!(key, Key::Input(used) if used == name));
            is_used && !bindings.inputs.contains_key(name)
        })?;
        let disk = Disk::new(job.resources.page_cache);
        let mut values: BTreeMap<_, _> =
            bindings.inputs.into_iter().map(|(name, value)| (Key::Input(name), value)).collect();
        let transposes = bindings.transposes.into_iter().filter_map(|(name, transpose)| {
            Some(((Key::Input(name), Form::Transposed(None)), Graph::Borrowed(transpose?).into()))
        });
        let (mut tables, mut described) = (input::Tables::new(), BTreeMap::new());
        let operands = || steps.iter().flat_map(|wired| &wired.operands);
        // Only a sparse matrix has loops or a norm, so one such view settles what a table is.
        let viewed_as_sparse: BTreeSet<_> =
            operands().filter(|(view, ..)| *view != view.bare()).map(|(.., key)| key).collect();
        let mut saved_ids = BTreeMap::new();
        for (_, role, key) in operands() {
            let Key::Input(name) = key else { continue };
            if values.contains_key(key) || described.contains_key(key) {
                continue;
            }
            let about = |error: Error| error.about(Subject::Input(name.clone()));
            if explains && let Some(facts) = described::facts(&job.inputs[name]).map_err(about)? {
                described.insert(key.clone(), facts);
            } else {
                let role = if viewed_as_sparse.contains(key) { Role::Graph } else { *role };
                let value =
                    input::open(job, name, role, &mut tables, &disk, progress).map_err(about)?;
                let saved = SavedIds::find(&job.inputs[name], &value);
                saved_ids.extend(saved.map(|saved| (name.clone(), saved)));
                values.insert(key.clone(), value);
            }
        }
        steps.iter_mut().for_each(|wired| output::follow_bf16(wired, &values));
        let records =
            JobRecords { job: None, folder: job.resources.scratch.clone(), afresh: false };
        let beside_output =
            steps.iter().flat_map(Wired::files).next().map(|path| records.home(path));
        let scratch = beside_output
            .or_else(|| records.folder.clone())
            .unwrap_or_else(system::temporary_folder);
        let mut host = if explains { Host::foreseen } else { Host::new }(&job.resources)?;
        footprint::account(&mut host, &steps, values.len())?;
        let mut session = Self {
            job,
            tables,
            labels: BTreeMap::new(),
            saved_ids,
            tracks_ids: false,
            output_files: BTreeSet::new(),
            overwrites: false,
            unchecked: BTreeSet::new(),
            maps: id_files::maps(&steps, &values),
            steps,
            values,
            described,
            borrows,
            shard: bindings.shard,
            prepares: bindings.prepares,
            forms: transposes.collect(),
            small: 0,
            host,
            disk,
            inputs,
            records,
            checkpoint: CheckpointScope::NONE,
            scratch,
            progress,
            recorder: Recorder::of(progress),
            began,
        };
        session.steps.iter().try_for_each(|wired| ids::refuse_choice_by_id(&session, wired))?;
        session.tracks_ids = session.needs_ids();
        session.reserve();
        Ok(session)
    }

    /// Sets a share of the budget aside for small results, if any are passed on.
    fn reserve(&mut self) {
        let results = self.steps.iter().flat_map(|wired| wired.results.values());
        let passed_on = results.filter(|to| matches!(to, Destination::Scratch)).count() as u64;
        let spare = self.host.machine().spare();
        if passed_on > 0 && self.shard.is_none() && spare >= LEAST_TO_HOLD {
            self.host.reserved = spare / HELD_SHARE;
        }
        self.small = self.host.reserved / passed_on.max(1);
    }

    pub fn run(mut self, overwrite: bool) -> Result<Report> {
        let report = self.complete(overwrite)?;
        let ([up, down], (mut busy, prints)) = (self.host.traffic(), self.recorder.totals());
        busy.link = up.max(down) as f64 / self.host.machine().rates.link;
        let report = Report {
            seconds: self.began.elapsed().as_secs_f64(),
            peak_memory_bytes: system::peak_resident_bytes(self.began.elapsed()),
            bytes_read: self.disk.bytes_read(),
            bytes_written: self.disk.bytes_written(),
            bytes_uploaded: up,
            bytes_downloaded: down,
            busy_seconds: busy,
            ..report
        };
        Ok(self.concluded(report, prints))
    }

    /// Of a step that has just ended.
    fn report(&self, step: &Step, course: &Course, seconds: f64) -> StepReport {
        self.recorder.end_step(&step.name, Duration::from_secs_f64(seconds));
        self.describe(step, course, seconds)
    }

    /// With what a run and a forecast say alike.
    fn concluded(&self, report: Report, prints: bool) -> Report {
        let has_idle_cores = self.host.has_idle_cores();
        let budget_bytes = self.host.budget();
        let is_cramped = report.peak_memory_bytes > budget_bytes / 4;
        let circumstances =
            Circumstances { has_idle_cores, has_gpu: self.host.has_gpu(), is_cramped, prints };
        let bottleneck = Bottleneck::of(&report, circumstances);
        Report {
            budget_bytes,
            bottleneck: bottleneck.filter(|_| !report.up_to_date),
            calibrated: calibrate::rates().is_some(),
            ..report
        }
    }

    fn outputs(&self) -> Vec<PathBuf> {
        let results = self.steps.iter().flat_map(Wired::files).map(Into::into);
        results.chain(self.maps.values().flatten().cloned()).collect()
    }

    /// A site with the whole budget.
    fn io(&self) -> IoContext<'_> {
        let (machine, progress) = (self.host.machine(), self.progress);
        let (memory, threads) = (Bytes(machine.spare()), machine.threads);
        IoContext {
            disk: &self.disk,
            scratch: &self.scratch,
            checkpoint: const { &CheckpointScope::NONE },
            memory,
            threads,
            progress,
        }
    }
}
