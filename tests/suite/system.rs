//! File systems that are in memory or lack a feature, and the process that embeds the library.

use std::{fs, hint::black_box, os::unix::fs::FileExt};

use spmill::{Bytes, Device, Distribution, Generate, Job, Resources, Run, Step};
use tempfile::TempDir;

use crate::{
    faults::sandbox,
    support::{Sandbox, faults::Trial, is_portable, skip},
};

#[test]
fn a_file_system_may_lack_syncs_and_mappings() {
    for job in [
        "run plan.toml",
        "matmul g.spm x.npy -o out/y.npy",
        "propagate g.spm x.npy -o out --hops 3 --weights mean --rows ids.csv --inner-chunks 2 --page-cache 0",
    ] {
        let trial = Trial::new(sandbox(), job);
        for lacks in ["folder-sync", "range-sync", "mapping"] {
            trial.reset();
            trial.finish(trial.call("", None).env("FAKE_DISK_LACKS", lacks), lacks);
        }
        trial.reset();
        let shard = |index: u32| {
            let call = trial.call(&format!("--shard {}/2", index % 2), None);
            call.env("FAKE_DISK_LACKS", "folder-sync,range-sync,mapping").succeeds();
        };
        (0..5).for_each(shard);
        assert!(trial.results() == trial.right, "{job}");
    }
}

fn is_tmpfs(folder: &str) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == libc::TMPFS_MAGIC)
}

/// A folder in memory and one on disk, if the machine has both.
fn folders() -> Option<[TempDir; 2]> {
    if is_portable() {
        skip("the portable layer cannot tell that a folder is in memory");
        return None;
    }
    if !is_tmpfs("/dev/shm") || is_tmpfs("/var/tmp") {
        skip("it needs /dev/shm in memory and /var/tmp on disk");
        return None;
    }
    Some(["/dev/shm", "/var/tmp"].map(|parent| TempDir::new_in(parent).unwrap()))
}

#[test]
fn a_temporary_folder_in_memory_is_passed_over() {
    let (Some([in_memory, on_disk]), sandbox) = (folders(), Sandbox::new()) else { return };
    sandbox.write("e.txt", "0 1\n1 2\n");
    for (parent, is_used) in [(in_memory, false), (on_disk, true)] {
        // A folder for scratch is made when it is first used.
        let folder = parent.path().join("new");
        sandbox.spmill("info e.txt").env("TMPDIR", folder.display()).succeeds();
        assert_eq!(folder.exists(), is_used);
    }
}

#[test]
fn scratch_in_memory_beside_an_output_is_noted_if_it_passes_the_budget() {
    let (Some([in_memory, on_disk]), sandbox) = (folders(), Sandbox::new()) else { return };
    let [in_memory, on_disk] = [&in_memory, &on_disk].map(|folder| folder.path().display());
    sandbox.run("generate uniform --nodes 20000 --edges 50000 -o g.spm");
    sandbox.run("generate normal --shape 20000,100 -o x.npy");
    for (options, is_noted) in [
        (format!("-o {in_memory}/out --memory 22MiB"), true),
        (format!("-o {in_memory}/out --memory 1GiB"), false),
        (format!("-o {in_memory}/out --memory 22MiB --scratch {on_disk}"), false),
        (format!("-o {on_disk}/out --memory 22MiB"), false),
    ] {
        let said = sandbox
            .run(&format!("propagate g.spm x.npy --hops 2 --keep last --overwrite {options}"))
            .err;
        assert_eq!(
            said.contains("tmpfs") && said.contains("--scratch"),
            is_noted,
            "{options}: {said}"
        );
    }
}

/// Code of the embedder's own, which is never run.
#[inline(never)]
fn to_be_patched() -> u64 {
    black_box(0x5eed_c0de_5eed_c0de)
}

#[test]
fn the_library_leaves_its_hosts_code_alone() {
    // A debugger sets a breakpoint like this. Dropping the page would undo it.
    let (address, mut byte) = (black_box(to_be_patched as *const ()).addr() as u64, [0]);
    let memory = fs::File::options().read(true).write(true).open("/proc/self/mem").unwrap();
    memory.read_exact_at(&mut byte, address).unwrap();
    let patch = [!byte[0]];
    if let Err(error) = memory.write_all_at(&patch, address) {
        return skip(&format!("a process cannot patch its own code here: {error}"));
    }

    let sandbox = Sandbox::new();
    let features = Generate::new(Distribution::Normal).shape([100_000, 2]);
    let job = Job::new()
        .resources(Resources::new().memory(Bytes::mib(32)).device(Device::Cpu))
        .step(Step::new("x", features).output(sandbox.path("x.npy")));
    Run::new(job).run().unwrap();
    memory.read_exact_at(&mut byte, address).unwrap();
    assert_eq!(byte, patch);
}
