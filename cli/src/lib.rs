//! The `spmill` program: it turns arguments into a job, and shows progress and errors.
//!
//! It is a library only so that the Python package can carry it too, and has no stable API.

#![forbid(unsafe_code)]

mod args;
mod common;
mod display;
mod failure;
mod job;
mod making;
mod multiplying;
mod reading;
mod selecting;
mod solving;

use std::{
    ffi::OsString,
    fmt,
    io::{self, Write},
    sync::Mutex,
};

use args::{Cli, Command};
use clap::{CommandFactory, Parser};
use common::Common;
use display::Display;
use failure::Failure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use spmill::{
    Add, ErrorKind, Job, Mul, Report, Run,
    foreign::{self, Foreign, FrontEnd},
};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::fmt::{format::FmtSpan, time::Uptime};

/// Runs the program, whose name is the first argument, and returns its exit status.
#[doc(hidden)]
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Cli { command, quiet, verbose } = Cli::parse_from(arguments);
    if verbose > 0 {
        let log = tracing_subscriber::fmt()
            .with_writer(io::stderr)
            .with_target(false)
            .with_timer(Uptime::default());
        log.with_max_level(if verbose == 1 { Level::INFO } else { Level::DEBUG })
            .with_span_events(FmtSpan::CLOSE)
            .init();
    }
    foreign::report_bus_errors();
    foreign::claim_process();
    // Each kept hop is an open file until its step ends.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();

    let outcome = run_command(command, Display::new(quiet, verbose > 0));
    spmill::release_gpus();
    let (status, message) = match outcome {
        Ok(()) => return 0,
        Err(Failure::System(error)) if error.kind() == io::ErrorKind::BrokenPipe => return 0,
        Err(Failure::Usage(message)) => (2, message),
        Err(Failure::Job(error)) => {
            let status = if error.kind() == ErrorKind::Cancelled { 130 } else { 1 };
            (status, foreign::message(&error, FrontEnd::Program))
        }
        Err(Failure::System(error)) => (1, error.to_string()),
    };
    writeln!(io::stderr(), "error: {message}").ok();
    status
}

fn run_command(command: Command, display: Display) -> Result<(), Failure> {
    let (job, common) = match command {
        Command::Matmul(args) => args.job(),
        Command::Propagate(args) => args.job(),
        Command::Import(args) => args.job()?,
        Command::Export(args) => args.job(),
        Command::Generate(args) => args.job(),
        Command::Pagerank(args) => args.job(),
        Command::Svd(args) => args.job(),
        Command::Add(pair) => pair.job(Add::new("a", "b")),
        Command::Mul(pair) => pair.job(Mul::new("a", "b")),
        Command::MapEntries(args) => args.job(),
        Command::Select(args) => args.job(),
        Command::Run(plan) => (plan.read()?, plan.common),
        Command::Explain(plan) => (plan.read()?, Common { explain: true, ..plan.common }),
        Command::Info { path, json, reading, budget } => {
            return print(&spmill::info(reading.input(path), &budget.resources())?, json);
        }
        Command::Verify { path, reading, budget } => {
            foreign::verify_input(reading.input(path.clone()), &budget.resources())?;
            return print(&format!("{}: ok", path.display()), false);
        }
        Command::Devices { json, test: false } => return print(&spmill::devices(), json),
        Command::Devices { json, test: true } => return test_devices(json),
        Command::Calibrate { dir, json } => return print(&spmill::calibrate(dir)?, json),
        Command::Schema => return print(&foreign::schema(), false),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "spmill", &mut script);
            return Ok(io::stdout().write_all(&script)?);
        }
    };
    compute(common.over(job), &common, display)
}

fn test_devices(json: bool) -> Result<(), Failure> {
    let devices = spmill::test_devices();
    print(&devices, json)?;
    let mut tests = devices.cuda.iter().flat_map(|gpu| &gpu.self_test);
    let problem = match tests.all(|test| test.failure.is_none()) {
        true if devices.cuda.is_empty() => "there is no GPU to test",
        true => return Ok(()),
        false => "a GPU failed its self-test; please report this output, and use --device cpu",
    };
    Err(io::Error::other(problem).into())
}

fn compute(job: Job, common: &Common, mut display: Display) -> Result<(), Failure> {
    if common.print_plan {
        return print(&spmill::plan_text(&job)?.trim_end(), false);
    }
    let mut run = Run::new(job).front_end(FrontEnd::Program);
    run = run.overwrite(common.overwrite).update(common.update);
    run = common.shard.into_iter().fold(run, Run::shard);
    run = common.report.iter().fold(run, Run::report_to);
    run = common.trace.iter().fold(run, Run::trace_to);
    run = common.picture.iter().fold(run, Run::picture_to);
    if common.explain {
        let display = Mutex::new(display);
        let forecast = run
            .on_event(move |event| display.lock().expect("it does not panic").show(event))
            .explain()?;
        return print(&forecast, common.json);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let report = runtime.block_on(watch(run, &mut display));
    display.clear();
    let report = report?;

    match report.up_to_date {
        true => display.say("nothing to do: the results are there already, unchanged"),
        false => display.say(&report.to_string()),
    }
    match common.json {
        true => print(&report, true),
        false => report.outputs.iter().try_for_each(|path| print(&path.to_string_lossy(), false)),
    }
}

/// Shows a run's events until it ends, and cancels it at a signal.
async fn watch(run: Run<'static>, display: &mut Display) -> Result<Report, Failure> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut running = run.spawn();
    loop {
        tokio::select! {
            event = running.next_event() => match event {
                Some(event) => display.show(event),
                None => return Ok(running.await?),
            },
            _ = interrupt.recv() => running.cancel(),
            _ = terminate.recv() => running.cancel(),
        }
    }
}

fn print(result: &(impl fmt::Display + Serialize), json: bool) -> Result<(), Failure> {
    let text = if json {
        serde_json::to_string_pretty(result).map_err(io::Error::from)?
    } else {
        result.to_string()
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}
