//! Whole plans, drawn at random, give the reference's results however they are run.

mod draw;
mod grid;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use draw::{Dice, Plan};

use crate::support::{Call, Sandbox, seeded};

/// Runs the program, and says what is wrong if it fails.
fn run(mut call: Call) -> Result<(), String> {
    let output = call.0.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    output.status.success().then_some(()).ok_or_else(|| format!("{:?}: {said}", call.0.get_args()))
}

fn compare(sandbox: &Sandbox, plan: &Plan) -> Result<(), String> {
    for want in &plan.expected {
        let got = sandbox.array(&want.path);
        let is_close = |(got, want): (&f64, &f64)| (got - want).abs() <= 2e-5 * plan.scale;
        if got.shape != want.shape || !got.values.iter().zip(&want.values).all(is_close) {
            return Err(format!(
                "{} is {got:?}, not {:?} {:?}",
                want.path, want.shape, want.values
            ));
        }
    }
    Ok(())
}

/// Some counts of chunks and threads.
fn cuts(dice: &mut Dice) -> String {
    let flags = [("row-chunks", 9), ("col-chunks", 4), ("inner-chunks", 4), ("threads", 3)];
    let flag = |(name, most)| dice.one_in(2).then(|| format!(" --{name} {}", 1 + dice.below(most)));
    flags.into_iter().filter_map(flag).collect()
}

/// Draws plans from `first_seed` on, has `perform` run each, and reports all that go wrong.
fn hold(first_seed: u64, perform: impl Fn(&Sandbox, &Plan, &mut Dice) -> Result<(), String>) {
    let mut failures = Vec::new();
    for seed in (first_seed..).take(seeded(25).cases as usize) {
        let (sandbox, mut dice) = (Sandbox::new(), Dice(seed));
        let plan = draw::plan(&mut dice, &sandbox);
        sandbox.write("plan.toml", &plan.text);
        let outcome = perform(&sandbox, &plan, &mut dice).and_then(|()| compare(&sandbox, &plan));
        failures.extend(outcome.err().map(|why| format!("seed {seed}: {why}\n{}", plan.text)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn under_budgets_and_chunks() {
    hold(0, |sandbox, _, dice| {
        let (memory, cuts) = (dice.pick(&["28MiB", "64MiB", "1GiB"]), cuts(dice));
        run(sandbox.spmill(&format!("run plan.toml --device cpu --memory {memory}{cuts}")))
    });
}

#[test]
fn fused_or_not_with_the_same_bytes() {
    let fused_steps = AtomicUsize::new(0);
    hold(3 << 20, |sandbox, plan, dice| {
        let results = || Vec::from_iter(plan.expected.iter().map(|want| sandbox.read(&want.path)));
        let job = "run plan.toml --device cpu --overwrite --report r.json";
        run(sandbox.spmill(job).env("SPMILL_FUSION", "off"))?;
        let alone = results();
        let (memory, rows) = (dice.pick(&["28MiB", "1GiB"]), 1 + dice.below(4));
        run(sandbox.spmill(&format!("{job} --memory {memory} --row-chunks {rows}")))?;
        fused_steps
            .fetch_add(sandbox.json("r.json").to_string().matches("fused_into").count(), Relaxed);
        (results() == alone).then_some(()).ok_or("fusion changed some bytes".into())
    });
    assert!(fused_steps.into_inner() > 5, "too few of the plans have steps to fuse");
}

#[test]
fn in_shards() {
    hold(1 << 20, |sandbox, plan, dice| {
        let count = 2 + dice.below(2);
        // Each round of all the shards completes a step at the least.
        for shard in (0..count).cycle().take(count * (plan.steps + 1)) {
            let job = format!("run plan.toml --device cpu --shard {shard}/{count} --report r.json");
            run(sandbox.spmill(&(job + &cuts(dice))))?;
            if sandbox.json("r.json")["complete"] == true {
                return Ok(());
            }
        }
        Err(format!("{count} shards never finish"))
    });
}

#[test]
fn on_several_gpus() {
    hold(2 << 20, |sandbox, _, dice| {
        let cards = dice.pick(&["4000000,4000000", "4000000,600000,1500000"]);
        let call = sandbox.spmill(&format!("run plan.toml --device cuda{}", cuts(dice)));
        run(call.on_stand_in(dice.below(1000) as u64).env("FAKE_CUDA_MEMORY", cards))
    });
}
