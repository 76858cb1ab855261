//! Each call that touches the disk goes wrong in turn, in each way. No result may then be wrong or
//! partial, and running the job again, under other settings, must give a clean run's bytes.

use std::{fmt::Write, fs, io::Write as _};

use crate::support::{
    Sandbox,
    faults::{Trial, one_in},
};

const KINDS: [&str; 4] = ["error", "full", "kill", "power"];

/// The ways to cut a product, which take turns to resume each other.
const CUTS: [&str; 5] = [
    "--row-chunks 3 --col-chunks 2",
    "--row-chunks 4 --col-chunks 1",
    "--row-chunks 3 --col-chunks 3 --inner-chunks 2",
    "--row-chunks 4 --col-chunks 1 --inner-chunks 2",
    "--memory 40MiB --threads 1",
];

const PLAN: &str = r#"
version = 1
inputs.nodes = { path = "nodes.csv", id = "id" }
inputs.edges = { path = "named.csv", source_ids = "nodes", target_ids = "nodes", undirected = true }
inputs.g = "g.spm"
inputs.x = "x.npy"
step = [
    { name = "scaled", op = "map", expr = "nodes / row_l2(nodes)" },
    { name = "hops", op = "propagate", graph = "edges", x = "scaled", hops = 2, keep = "1", output = "out/hops" },
    { name = "twice", op = "matmul", a = "g", b = { from = "g", transpose = true } },
    { name = "both", op = "add", a = "twice", b = "g", output = "out/both.spm" },
    { name = "far", op = "matmul", a = "both", b = "hops[2]", reduce = "mean", output = "out/far.csv" },
    { name = "wide", op = "concat", parts = ["hops[1]", "far"], axis = "columns" },
    { name = "some", op = "select", x = "wide", rows = "5:60", output = "out/some.csv" },
]
"#;

/// A graph with rows long enough to be cut, and features for it.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("generate power-law --nodes 120 --edges 5000 -o g.spm");
    sandbox.run("generate normal --shape 120,7 -o x.npy");
    sandbox.run("generate normal --shape 7,120 -o w.npy --seed 1");
    sandbox.run("export g.spm -o edges.csv");
    let (mut nodes, mut named) = ("id,a,b,c\n".to_owned(), "source,target\n".to_owned());
    for node in 0..120 {
        writeln!(nodes, "n{node},{node},{},1", node % 7).unwrap();
        writeln!(named, "n{node},n{}", node * node % 120).unwrap();
    }
    sandbox.write("nodes.csv", nodes).write("named.csv", named).write("plan.toml", PLAN);
    sandbox.run("import named.csv --relabel -o named.spm");
    sandbox.write("fused.toml", crate::fusion::PLAN);
    sandbox.write("ids.csv", "90\n3\n77\n3\n41\n119\n0\n58\n");
    sandbox
}

/// Runs `job` under each of `cuts`, with one in `usual` of the faults, and resumes it under any.
fn sweep(job: &str, cuts: &[&str], usual: usize) {
    let (mut sandbox, mut tried, mut turn) = (sandbox(), 0, 0);
    for cut in cuts.iter().take(4) {
        let trial = Trial::new(sandbox, &format!("{job} {cut}"));
        let faults = (0..=trial.calls).flat_map(|call| KINDS.map(|kind| (kind, call)));
        for (kind, call) in faults.rev().step_by(one_in(usual)) {
            let context = format!("{kind} at call {call} of `{}`", trial.job);
            trial.reset();
            let outcome = trial.call("", Some((kind, call))).outcome();
            let explained =
                outcome.err.contains("error: cannot ") || outcome.err.contains("refused");
            assert!(
                matches!((outcome.status, explained), (Some(0 | 137), _) | (Some(1), true)),
                "{context}: {outcome:?}"
            );
            trial.check(&outcome, &context);

            // Some runs that resume are lost too, some keep no more checkpoints than usual, and some fuse nothing.
            turn += 1;
            let again = |turn: usize| format!("{job} {}", cuts[turn % cuts.len()]);
            if turn % 3 == 0 {
                let second = (KINDS[2 + turn % 2], turn as u64 * 37 % (trial.calls / 2));
                trial.check(
                    &trial.other(&again(turn / 3), Some(second)).outcome(),
                    &format!("{context} and {second:?}"),
                );
            }
            let mut last = trial.other(&again(turn), None);
            if turn % 7 < 4 {
                last.0.env_remove("SPMILL_CHECKPOINT_SECONDS");
            }
            if turn % 5 == 1 {
                last.0.env("SPMILL_FUSION", "off");
            }
            trial.finish(last, &format!("{context}, turn {turn}"));
            tried += 1;
        }
        sandbox = trial.sandbox;
    }
    assert!(tried > 3);
    if one_in(usual) == 1 {
        writeln!(std::io::stderr(), "{tried} faults in `{job}`").ok();
    }
}

#[test]
fn hops_that_are_all_kept() {
    sweep("propagate g.spm x.npy -o out --hops 3 --keep 0-3", &CUTS, 97);
}

#[test]
fn edges_that_are_added_to_a_store_with_ids() {
    sweep("import named.spm edges.csv named.csv -o out/g.spm --duplicates sum", &CUTS[4..], 17);
}

#[test]
fn features_that_are_matched_by_id() {
    sweep("propagate named.spm nodes.csv --id id -o out --hops 2", &CUTS[3..], 29);
}

#[test]
fn hops_of_which_the_last_is_kept() {
    sweep(
        "propagate edges.csv x.npy -o out --hops 3 --recipe appnp --fixed 4:9 --dtype f16",
        &CUTS,
        97,
    );
}

#[test]
fn a_weighted_sum_of_chosen_rows() {
    sweep(
        "propagate g.spm x.npy -o out --hops 3 --weights mean --keep 2 --rows ids.csv",
        &CUTS,
        151,
    );
}

#[test]
fn a_maximum_with_its_arg() {
    sweep("matmul g.spm x.npy -o out/y.npy --reduce max --arg-output out/arg.npy", &CUTS, 61);
}

#[test]
fn dense_products() {
    sweep("matmul x.npy w.npy -o out/y.safetensors", &CUTS[..2], 37);
    sweep("matmul w.npy g.spm -o out/y.npy", &["", "--col-chunks 2"], 23);
}

#[test]
fn imports_and_exports() {
    sweep("import named.csv -o out/g.spm --relabel --undirected", &["", "--memory 24MiB"], 29);
    sweep("export edges.csv -o out/g.npz --transpose", &[""], 23);
}

#[test]
fn hops_until_the_columns_stop() {
    sweep("propagate g.spm x.npy -o out --hops 9 --recipe appnp --tol 0.2", &CUTS, 389);
}

#[test]
fn ranks() {
    sweep("pagerank edges.csv -o out/ranks.npy --tol 1e-3", &CUTS[3..], 97);
}

#[test]
fn factors() {
    sweep("svd g.spm -o out --rank 3 --center", &CUTS[2..4], 1201);
}

#[test]
fn steps_that_are_fused_in_one_run_and_not_in_the_next() {
    sweep("run fused.toml", &["--row-chunks 3", "--memory 22MiB", "--col-chunks 2"], 131);
}

#[test]
fn a_plan_of_many_steps() {
    sweep("run plan.toml", &["", "--row-chunks 2 --col-chunks 2"], 61);
}

#[test]
fn a_fault_under_overwrite_leaves_the_old_result_or_the_new() {
    let trial = Trial::new(sandbox(), "matmul g.spm x.npy -o out/y.npy --row-chunks 2 --overwrite");
    let faults = (0..=trial.calls).flat_map(|call| KINDS.map(|kind| (kind, call)));
    let mut kept_old = 0;
    for fault in faults.step_by(one_in(11)) {
        trial.other("matmul g.spm x.npy -o out/y.npy --reduce min --overwrite", None).succeeds();
        let old = trial.results();
        let outcome = trial.call("", Some(fault)).outcome();
        let is_old = trial.results() == old && outcome.status != Some(0);
        assert!(is_old || trial.results() == trial.right, "{fault:?}: {outcome:?}");
        kept_old += usize::from(is_old);
    }
    assert!(kept_old > 10);
}

#[test]
fn a_result_that_is_made_again_stays_the_jobs_own() {
    let trial = Trial::new(sandbox(), "propagate g.spm x.npy -o out --hops 2");
    let changed = || fs::metadata(trial.sandbox.path("out/hop_1.npy")).unwrap().modified().unwrap();
    let first = changed();
    for call in 0.. {
        fs::remove_file(trial.sandbox.path("out/hop_2.npy")).unwrap();
        let outcome = trial.call("", Some(("kill", call))).outcome();
        trial.finish(trial.call("", None), &format!("a kill at call {call}"));
        if outcome.status == Some(0) {
            break;
        }
    }
    assert_eq!(changed(), first);
    trial.finish(trial.call("--overwrite", None), "--overwrite");
    assert_ne!(changed(), first);
}

#[test]
fn any_cuda_call_may_fail_and_the_job_resumes() {
    let job = "propagate g.spm x.npy -o out --hops 2 --keep last";
    let trial = Trial::new(sandbox(), &format!("{job} --row-chunks 2 --col-chunks 2 --streams 1"));
    let on_card = |seed| trial.call("--device cuda", None).on_stand_in(seed);
    trial.reset();
    on_card(0).env("FAKE_CUDA_LOG", "log.json").succeeds();
    let mut resumed = 0;
    for call in (0..trial.sandbox.json("log.json")["calls"].as_u64().unwrap()).step_by(one_in(13)) {
        trial.reset();
        trial.check(&on_card(call).env("FAKE_CUDA_FAIL", call).outcome(), &format!("call {call}"));
        let again = if call % 2 == 0 { on_card(call) } else { trial.other(job, None) };
        resumed +=
            usize::from(trial.finish(again, &format!("call {call}")).err.contains("resuming"));
    }
    assert!(resumed > 5);
}

#[test]
fn a_checkpoint_that_is_flipped_cut_or_gone_is_computed_again() {
    let jobs = [
        format!("propagate g.spm x.npy -o out --hops 3 {}", CUTS[2]),
        format!("propagate g.spm x.npy -o out --hops 4 --weights mean {}", CUTS[1]),
        "run plan.toml".into(),
    ];
    let mut noticed = 0;
    for trial in jobs.map(|job| Trial::new(sandbox(), &job)) {
        for percent in [30, 55, 80] {
            trial.killed_at(percent);
            let harms =
                (0..trial.leftovers().len()).flat_map(|file| (0..8).map(move |harm| (file, harm)));
            for (file, harm) in harms.step_by(one_in(7)) {
                trial.killed_at(percent);
                let Some((path, mut bytes)) = trial.leftovers().into_iter().nth(file) else {
                    continue;
                };
                let at = bytes.len() * (harm * 5 % 8) / 8 + file.min(bytes.len() / 9);
                match harm {
                    0..5 => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << harm),
                    _ => bytes.truncate(at),
                }
                let path = trial.sandbox.path(path);
                if harm == 7 { fs::remove_file(&path) } else { fs::write(&path, bytes) }.unwrap();
                let context = format!("harm {harm} to {path:?} at {percent}% of `{}`", trial.job);
                noticed += usize::from(
                    trial.finish(trial.call("", None), &context).err.contains("damaged"),
                );
            }
        }
    }
    assert!(noticed > 5);
}
