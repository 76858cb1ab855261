//! The manual's commands and snippets, run as a reader would type them.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::Sandbox;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|end| end == "md"))
        .chain([root().join("README.md")])
        .collect()
}

/// The blocks of a page that are in `language`.
fn blocks(page: impl AsRef<Path>, language: &str) -> Vec<String> {
    let text = fs::read_to_string(root().join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    fenced.filter(|(kind, _)| *kind == language).map(|(_, block)| block.into()).collect()
}

/// Runs a script in which `spmill` is the program.
fn shell(sandbox: &Sandbox, script: &str) {
    let program = sandbox.spmill("").0;
    let folders = [Path::new(program.get_program()).parent().unwrap().into()];
    let path =
        env::join_paths(folders.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())))
            .unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-euc", script]).current_dir(sandbox.path("")).env("PATH", path);
    let output = bash
        .envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_readme_and_the_tutorial_run_from_top_to_bottom() {
    for page in ["README.md", "docs/tutorial.md"] {
        let sandbox = Sandbox::new();
        sandbox.write("plan.toml", blocks(page, "toml").concat());
        let scripts = blocks(page, "sh").into_iter().filter(|script| !script.contains("cargo "));
        shell(&sandbox, &scripts.collect::<String>());
        assert_eq!(sandbox.array("hops/hop_3.npy").shape[1], 64, "{page}");
    }
}

/// Most name files that are not there, which the program finds out only once it has understood them.
#[test]
fn every_command_and_plan_is_understood() {
    let (sandbox, mut count) = (Sandbox::new(), 0);
    for page in pages() {
        let lines = blocks(&page, "sh").concat();
        let commands = lines.lines().filter_map(|line| line.strip_prefix("spmill "));
        for command in commands.filter(|command| !command.starts_with("calibrate")) {
            let command = command
                .split(['#', '>'])
                .next()
                .unwrap()
                .replace("\"$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT\"", "0/8");
            let outcome = sandbox.spmill(&command).outcome();
            assert!(
                outcome.status == Some(0) || outcome.status == Some(1),
                "{page:?}: {outcome:?}"
            );
            count += 1;
        }
        for plan in blocks(&page, "toml").iter().filter(|plan| plan.starts_with("version = 1")) {
            sandbox.write("plan.toml", plan).run("run plan.toml --print-plan");
        }
    }
    assert!(count > 10);
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|target| !target.starts_with("https:")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text =
                fs::read_to_string(&file).unwrap_or_else(|_| panic!("{page:?} links to {target}"));
            let slug = |heading: &str| {
                heading
                    .trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ',', '.', '\''], "")
            };
            let has_anchor = text.lines().any(|line| line.starts_with('#') && slug(line) == anchor);
            assert!(anchor.is_empty() || has_anchor, "{page:?} links to {target}");
        }
    }
}

#[test]
fn the_rust_snippets_are_the_examples_that_cargo_builds() {
    let example = fs::read_to_string(root().join("engine/examples/hops.rs")).unwrap();
    let snippets = pages().into_iter().flat_map(|page| blocks(page, "rust")).collect::<Vec<_>>();
    assert!(!snippets.is_empty() && snippets.iter().all(|snippet| example.ends_with(snippet)));
}
