//! An async job on files, with progress and a deadline:
//! `cargo run --release -p spmill --example progress`. It writes to `demo/`.

use std::time::{Duration, Instant};

use spmill::{Bytes, Distribution, Event, Generate, Job, Propagate, Resources, Run, Step};

#[tokio::main(flavor = "current_thread")]
async fn main() -> spmill::Result<()> {
    let graph = Generate::new(Distribution::PowerLaw).nodes(200_000).edges(3_000_000);
    let job = Job::new()
        .resources(Resources::new().memory(Bytes::mib(64)))
        .step(Step::new("graph", graph))
        .step(Step::new("x", Generate::new(Distribution::Normal).shape([200_000, 64])))
        .step(Step::new("hops", Propagate::new("graph", "x", 2)).output("demo/progress"));

    let deadline = Instant::now() + Duration::from_secs(60);
    let mut running = Run::new(job).overwrite(true).spawn();
    while let Some(event) = running.next_event().await {
        match event {
            Event::Progress(progress) => {
                println!("{}: {} of {}", progress.phase, progress.done, progress.total)
            }
            Event::Note(note) => println!("note: {note}"),
            _ => {}
        }
        if Instant::now() > deadline {
            running.cancel();
        }
    }
    println!("{}", running.await?);
    Ok(())
}
