//! The README's example: three hops of SGC, from `edges.csv` and `features.npy` in the working folder.

use spmill::{Bytes, Input, Job, Propagate, Resources, Run, Step};

fn main() -> spmill::Result<()> {
    let job = Job::new()
        .resources(Resources::new().memory(Bytes::gib(2)))
        .input("graph", Input::new("edges.csv").undirected(true))
        .input("x", "features.npy")
        .step(Step::new("hops", Propagate::new("graph", "x", 3)).output("hops-rust"));
    println!("{}", Run::new(job).run()?);
    Ok(())
}
