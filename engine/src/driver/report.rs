//! Fills in a job's report from its plans and its measurements.

use std::time::Instant;

use spmill_planner::{fusion::Group, job::Step};
use spmill_storage::sys;

use crate::{
    Bottleneck, Report, StepReport,
    exec::host::{Host, rates},
    observe::report::Circumstances,
    step::{Execution, JobContext},
};

/// Reports how a step ran, or will run.
pub fn of_step(step: &Step, execution: &Execution, host: &Host, seconds: f64) -> StepReport {
    let [row_chunks, col_chunks, inner_chunks] = execution.chunks;
    StepReport {
        name: step.name.clone(),
        op: step.op.name().into(),
        device: host.device_name(&execution.machine),
        schedule: execution.schedule.map(Into::into),
        row_chunks,
        col_chunks,
        inner_chunks,
        device_memory_bytes: execution.forecast.map_or(0, |forecast| forecast.device_bytes),
        seconds,
        hops: execution.convergence.map(|convergence| convergence.hops),
        converged: execution.convergence.map(|convergence| convergence.converged),
        fused_into: None,
        forecast: None,
    }
}

/// Names a group's lead in the reports of its other steps. There is a report for each step of the job.
pub fn mark_fused(reports: &mut [StepReport], group: &Group) {
    let lead = reports[group.lead()].name.clone();
    for step in group.steps().filter(|&step| step != group.lead()) {
        reports[step].fused_into = Some(lead.clone());
    }
}

/// Completes the report of a run with the time, the memory and the traffic that were measured.
pub fn measured(report: Report, context: &JobContext<'_>, began: Instant) -> Report {
    let [uploaded, downloaded] = context.host.traffic();
    let (mut busy, mostly_prints) = context.recorder.totals();
    busy.link = uploaded.max(downloaded) as f64 / context.host.machine().rates.link;
    let report = Report {
        seconds: began.elapsed().as_secs_f64(),
        peak_memory_bytes: sys::peak_resident_bytes_after(began.elapsed()),
        bytes_read: context.disk.bytes_read(),
        bytes_written: context.disk.bytes_written(),
        bytes_uploaded: uploaded,
        bytes_downloaded: downloaded,
        busy_seconds: busy,
        ..report
    };
    concluded(report, context, mostly_prints)
}

/// Adds the budget and the bottleneck to the report of a run or of a forecast. `prints` says whether
/// the time spent on text went mostly into printing results.
pub fn concluded(report: Report, context: &JobContext<'_>, prints: bool) -> Report {
    let host = &context.host;
    let circumstances = Circumstances {
        has_idle_cores: host.has_idle_cores(),
        has_gpu: host.has_gpu(),
        is_cramped: report.peak_memory_bytes > host.budget() / 4,
        prints,
        front_end: context.front_end,
    };
    Report {
        budget_bytes: host.budget(),
        bottleneck: Bottleneck::of(&report, circumstances).filter(|_| !report.up_to_date),
        calibrated: rates::calibrated().is_some(),
        ..report
    }
}
