//! Takes a job from its names to its report. It knows operations only by their traits.
//!
//! | Module | Its job |
//! |---|---|
//! | [`resolve`], [`file_names`] | Bind each operand to a value, and each result to a destination |
//! | [`inputs`], [`decoding`] | Open the inputs, and decode them when they are needed |
//! | [`estimate`], [`id_forecast`] | Plan every step without running it, to check the job and to price it |
//! | [`describe`](mod@describe), [`value_info`] | Tell a front end the shapes and types that planning finds |
//! | [`step_facts`], [`fusing`], [`group_estimate`] | Put the steps in groups that share a pass, and price those |
//! | [`outputs`], [`disk_space`] | Decide whether the job may write its files, and whether they fit |
//! | [`identity`], [`journal`], [`saved_results`], [`resume`] | Recognise an earlier run of the job, and take up its work |
//! | [`execute`] | Runs the steps, and publishes their results |
//! | [`ids`], [`id_files`] | Collect the ids of results, and save them beside sparse outputs |
//! | [`shards`] | Keeps the folders through which shards share their work |
//! | [`self_test`] | Checks a GPU against the CPU, before `auto` takes it |
//! | [`report`], [`report_files`] | Say what happened |

mod decoding;
mod describe;
mod disk_space;
mod estimate;
mod execute;
mod file_names;
mod fusing;
mod group_estimate;
mod id_files;
mod id_forecast;
mod identity;
mod ids;
mod inputs;
mod journal;
mod outputs;
mod report;
mod report_files;
mod resolve;
mod resume;
mod saved_results;
pub mod self_test;
mod shards;
mod step_facts;
mod value_info;

use std::{path::PathBuf, time::Instant};

pub use describe::describe;
use disk_space::SpaceCheck;
use estimate::{Estimate, Estimator};
use execute::Executor;
pub use file_names::output_files;
use fusing::Fusion;
use id_files::IdFilePolicy;
use journal::JobJournal;
use report_files::ReportFiles;
pub use report_files::ReportPaths;
pub use resolve::Bindings;
use resolve::ResolvedJob;
use spmill_planner::{
    job::Job,
    schedule::{SHORT_JOB_SECONDS, step_cost},
};
use spmill_storage::{
    checkpoint::CheckpointScope,
    record::JobRecords,
    sys::{self, frugal},
};
use step_facts::{Candidate, Circumstances};
pub use value_info::ValueInfo;

use crate::{
    Error, ErrorKind, Report, Result,
    data::{
        stamps::InputStamps,
        table::{ValueKey, ValueTable},
    },
    exec::host::{self, Host},
    observe::events::Monitor,
    ops,
    step::{JobContext, PlanContext, PlanMode, ShardProgress},
};

/// What the caller wants done with a job.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Explain,
    Run { overwrite: bool, update: bool },
}

/// Explains or runs a job, and writes the files that report on it.
pub fn drive<'a>(
    job: &'a Job,
    bindings: Bindings<'a>,
    monitor: &'a Monitor<'_>,
    goal: Goal,
    report_paths: ReportPaths,
) -> Result<Report> {
    let driver = Driver::open(job, bindings, monitor, goal)?;
    let outputs = driver.resolved.outputs();
    outputs::check_distinct(outputs.iter().chain(report_paths.iter()).map(PathBuf::as_path), job)?;
    let report_files = ReportFiles::begin(report_paths, driver.context.shard, &monitor.recorder)?;
    let budget = driver.context.host.budget();
    let outcome = match goal {
        Goal::Explain => driver.explain(),
        Goal::Run { overwrite, .. } => driver.run(outputs, overwrite),
    };
    let report = outcome.map_err(|error| error.under_budget(budget))?;
    report_files.publish(&report, &monitor.recorder)?;
    Ok(report)
}

/// A job whose names are resolved and whose inputs are open.
struct Driver<'a> {
    context: JobContext<'a>,
    table: ValueTable<'a>,
    resolved: ResolvedJob<'a>,
    fusion: Fusion,
    /// This run's progress, if it is a shard.
    sharding: Option<ShardProgress>,
    began: Instant,
}

impl<'a> Driver<'a> {
    fn open(
        job: &'a Job,
        bindings: Bindings<'a>,
        monitor: &'a Monitor<'_>,
        goal: Goal,
    ) -> Result<Self> {
        let began = Instant::now();
        let Bindings { inputs: borrowed, described, transposes, results, shard, prepares } =
            bindings;
        let is_resumable = borrowed.is_empty() && results.is_empty();
        let steps = resolve::bind_steps(job, borrowed.keys().chain(described.keys()), results)?;

        // Files are stamped before they are opened, so that no change can pass unseen.
        let stamps = InputStamps::new(job, |name| {
            let is_named = |key: &ValueKey| matches!(key, ValueKey::Input(input) if input == name);
            !borrowed.contains_key(name) && steps.iter().any(|bound| bound.keys().any(is_named))
        })?;
        let disk = host::disk(&job.resources);
        let mut table = inputs::borrowed(borrowed, transposes);
        for (name, info) in described {
            table.described.insert(ValueKey::Input(name), info.meta()?);
        }
        inputs::open_files(job, &steps, goal == Goal::Explain, &mut table, &disk, monitor)?;
        let resolved = ResolvedJob::new(job, steps, &table);

        let mut host = match goal {
            Goal::Explain => Host::for_forecast(&job.resources)?,
            Goal::Run { .. } => Host::new(&job.resources)?,
        };
        host.trust_gpus_that_pass(self_test::passes);
        // A long plan takes memory of its own, which the steps cannot have.
        let plan_bytes = resolved.size(table.values.len()).bytes_beyond_allowance();
        if plan_bytes > 0 {
            host.hold_plan(plan_bytes);
            host.require_floor()?;
        }
        let updates = matches!(goal, Goal::Run { update: true, .. });
        let records = JobRecords { updates, ..JobRecords::new(job.resources.scratch.clone()) };
        let context = JobContext {
            job,
            shard,
            is_resumable,
            host,
            held_result_bytes: 0,
            disk,
            scratch: scratch_folder(&records, &resolved),
            stamps,
            records,
            checkpoint: CheckpointScope::NONE,
            front_end: monitor.front_end,
            progress: monitor,
            recorder: &monitor.recorder,
        };
        let sharding = shard.map(|_| ShardProgress::new(prepares));
        let fusion = Fusion::none(resolved.steps.len());
        let mut driver = Self { context, table, resolved, fusion, sharding, began };
        driver.reserve_for_held_results();
        Ok(driver)
    }

    /// Sets a share of the budget aside for small results that only later steps read. A shard holds
    /// none, because the other shards need them too.
    fn reserve_for_held_results(&mut self) {
        let (context, count) = (&mut self.context, self.resolved.intermediate_results());
        context.host.reserved = 0;
        if count > 0 && context.shard.is_none() {
            context.host.reserved = step_cost::memory_for_held_results(&context.host.machine());
        }
        context.held_result_bytes = context.host.reserved / count.max(1);
    }

    fn estimate(&self, mode: PlanMode) -> Result<Estimate> {
        Estimator::new(&self.context, &self.table, &self.resolved, &self.fusion, mode).estimate()
    }

    fn adopt(&mut self, fusion: Fusion) {
        fusion.apply(&mut self.resolved.steps);
        self.fusion = fusion;
        self.reserve_for_held_results();
    }

    /// Fuses the steps, which have been planned `alone`, and returns the cost of the job then. Where a
    /// step does not fit beside its chains, they get passes of their own.
    fn fuse(&mut self, alone: Estimate) -> Estimate {
        let Self { context, table, resolved, .. } = &*self;
        let candidate = |bound| Candidate {
            bound,
            planning: PlanContext::new(context, table, bound, PlanMode::Check)
                .with_estimates(&alone.values),
            is_sure: !alone.unchecked.contains(&bound.index)
                && !alone.guessed.contains(&bound.index),
            is_on_gpu: alone.report.steps[bound.index].device != "cpu",
        };
        let circumstances = Circumstances {
            machine: context.host.machine(),
            is_sharded: context.shard.is_some(),
            tracks_ids: resolved.tracks_ids,
        };
        let most = Fusion::of(&Vec::from_iter(resolved.steps.iter().map(candidate)), circumstances);
        for fusion in [most.clone(), most.split()].into_iter().filter(Fusion::is_any) {
            self.adopt(fusion);
            if let Ok(estimate) = self.estimate(PlanMode::Check) {
                return estimate;
            }
            self.adopt(Fusion::none(self.resolved.steps.len()));
        }
        alone
    }

    /// Checks the whole job, and returns its expected cost. Lists of rows are decoded first, because
    /// their lengths are shapes. If the job makes no sense with sizes that were only estimated, those
    /// inputs are decoded and it is checked again.
    fn check(&mut self) -> Result<Estimate> {
        decoding::decode(&self.context, &mut self.table, |key, _| {
            self.resolved.reads_as_indices(key)
        })?;
        let outcome = self.estimate(PlanMode::Check);
        let is_in_doubt = match &outcome {
            Ok(estimate) => !estimate.unchecked.is_empty(),
            Err(error) => error.kind() == ErrorKind::Job,
        };
        if is_in_doubt && decoding::decode(&self.context, &mut self.table, |_, exact| !exact)? {
            return self.estimate(PlanMode::Check);
        }
        outcome
    }

    /// Returns the job's expected cost, with the cost under half and twice the budget.
    fn explain(mut self) -> Result<Report> {
        let alone = self.check()?;
        self.fuse(alone);
        let (report, budget) =
            (self.estimate(PlanMode::Explain)?.report, self.context.host.budget());
        let [half_budget, twice_budget] = [budget / 2, budget.saturating_mul(2)].map(|budget| {
            self.context.host.suppose(budget, &self.context.job.resources);
            self.adopt(Fusion::none(self.resolved.steps.len()));
            if self.resolved.steps.len() > 1 {
                let alone = self.estimate(PlanMode::Check).ok()?;
                self.fuse(alone);
            }
            Some(Box::new(self.estimate(PlanMode::WhatIf).ok()?.report))
        });
        Ok(Report { half_budget, twice_budget, ..report })
    }

    /// Does what is left of the job, or a shard's share of that.
    fn run(mut self, outputs: Vec<PathBuf>, overwrite: bool) -> Result<Report> {
        let journal = JobJournal::open(&mut self.context, &outputs, overwrite)?;
        let mut outcome = self.run_steps(&outputs, &journal, overwrite);
        let mut missing_shards = self.sharding.take().and_then(|sharding| sharding.missing);

        // Other shards may have finished the job meanwhile, and deleted what this one was using.
        let is_unfinished = outcome.is_err() || missing_shards.is_some();
        if self.context.shard.is_some()
            && is_unfinished
            && outputs::are_complete(&outputs, &self.context.records)
        {
            outcome = Ok(Report { up_to_date: true, ..Report::default() });
            missing_shards = None;
        }
        // An input that has changed is the cause of whatever else went wrong.
        let outcome = outcome.map_err(|error| self.context.stamps.check().err().unwrap_or(error));
        let (resumed, complete) = (journal.resumed, missing_shards.is_none());
        journal.close(
            &self.context.records,
            outcome.as_ref().err().map(Error::kind),
            complete,
            &outputs,
        );

        let report = outcome?;
        let report = Report {
            resumed: resumed && !report.up_to_date,
            complete,
            outputs: if complete { outputs } else { Vec::new() },
            missing_shards: missing_shards.unwrap_or_default(),
            ..report
        };
        Ok(report::measured(report, &self.context, self.began))
    }

    fn run_steps(
        &mut self,
        outputs: &[PathBuf],
        journal: &JobJournal,
        overwrite: bool,
    ) -> Result<Report> {
        let estimate = if outputs.is_empty() && self.is_one_self_checking_step() {
            // A small product is over in the time that a separate check would take.
            self.context.host.require_floor()?;
            Estimate::default()
        } else {
            let alone = self.check()?;
            self.fuse(alone)
        };
        outputs::check_replaceable(outputs, &self.context.records, overwrite)?;
        outputs::note_folders(&self.resolved.steps, outputs, self.context.progress);

        let (context, is_long) = (&mut self.context, estimate.report.seconds > SHORT_JOB_SECONDS);
        if (context.checkpoint.is_enabled() && is_long) || context.checkpoint.is_eager() {
            (context.held_result_bytes, context.host.reserved) = (0, 0);
        }
        let outstanding = resume::recover(context, &self.resolved, &mut self.table)?;
        let up_to_date = !outstanding.contains(&true);
        if !up_to_date {
            let space = SpaceCheck { context, table: &self.table, outputs };
            space.check(
                &self.resolved.steps,
                &estimate.disk_needs,
                estimate.report.peak_memory_bytes,
            )?;
            journal.begin()?;
        }
        frugal::trim_heap();

        let ResolvedJob { mut steps, mut relabel_files, tracks_ids } =
            std::mem::take(&mut self.resolved);
        let fusion = &std::mem::take(&mut self.fusion).retaining(&outstanding);
        fusion.apply(&mut steps);
        relabel_files.retain(|key, _| {
            steps
                .iter()
                .find(|bound| bound.reads(key))
                .is_some_and(|first| outstanding[first.index])
        });
        let outputs = outputs.iter().map(PathBuf::as_path).collect();
        let executor = Executor {
            context,
            table: &mut self.table,
            sharding: self.sharding.as_mut(),
            fusion,
            unchecked: &estimate.unchecked,
            tracks_ids,
            relabel_files,
            id_file_policy: IdFilePolicy { context, outputs, overwrite },
        };
        let steps = executor.run(steps, &estimate.report.steps)?;
        Ok(Report { up_to_date, steps, ..Report::default() })
    }

    fn is_one_self_checking_step(&self) -> bool {
        let job = self.context.job;
        job.inputs.is_empty()
            && matches!(&job.steps[..], [only] if ops::of(&only.op).checks_itself())
    }
}

/// Returns the folder that the job names, or one beside its first output, or the system's own.
fn scratch_folder(records: &JobRecords, resolved: &ResolvedJob<'_>) -> PathBuf {
    match resolved.files().next() {
        Some(first) => records.home(first),
        None => records.folder.clone().unwrap_or_else(sys::temporary_folder),
    }
}
