//! Files that live in memory. Scratch is kept off them, since it would take RAM outside the budget.

use std::{
    cell::RefCell,
    env, fs, io,
    path::{self, Path, PathBuf},
};

use rustix::fs::{Access, MemfdFlags, access, memfd_create, statfs};

/// The numbers by which `statfs` identifies tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// Systems that keep `/tmp` in memory have this folder for large temporary files.
const FOR_LARGE_FILES: &str = "/var/tmp";

/// The folder for the scratch of a job that has no output file and names no folder itself.
pub fn temporary_folder() -> PathBuf {
    // Every small call asks, so each thread remembers its answer for as long as `TMPDIR` stays the same.
    thread_local!(static LAST: RefCell<Option<[PathBuf; 2]>> = const { RefCell::new(None) });
    let asked = env::temp_dir();
    LAST.with_borrow_mut(|last| {
        last.take_if(|[earlier, _]| *earlier != asked);
        let [_, chosen] = last.get_or_insert_with(|| [asked.clone(), prefer_disk(asked)]);
        chosen.clone()
    })
}

/// Returns a temporary folder as it is, unless it is in memory and the system has one on disk.
pub fn prefer_disk(folder: PathBuf) -> PathBuf {
    let other = Path::new(FOR_LARGE_FILES);
    let is_better =
        is_in_memory(&folder) && !is_in_memory(other) && access(other, Access::WRITE_OK).is_ok();
    if is_better { other.into() } else { folder }
}

/// Whether a folder is on a file system in memory, or will be once it is made.
pub fn is_in_memory(folder: &Path) -> bool {
    let nearest = || path::absolute(folder).ok()?.ancestors().find_map(|path| statfs(path).ok());
    let file_system = statfs(folder).ok().or_else(nearest);
    file_system.is_some_and(|found| IN_MEMORY.contains(&(found.f_type as u32)))
}

/// Creates an empty file that has no name and no disk behind it.
pub fn file_in_memory() -> io::Result<fs::File> {
    Ok(memfd_create("spmill", MemfdFlags::CLOEXEC)?.into())
}
