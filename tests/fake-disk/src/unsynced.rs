//! The changes that a loss of power could undo, and how to undo them.
//!
//! Each write may be lost by itself. A folder loses its latest changes of names, in order, whatever
//! other folders lose. That is less than ext4 and XFS promise.

use std::{
    collections::BTreeMap,
    ffi::c_int,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{self, Path, PathBuf},
};

/// What some names meant before they changed together: a link to the file, or nothing.
type Bindings = Vec<(PathBuf, Option<PathBuf>)>;

pub struct Unsynced {
    attic: PathBuf,
    links: u64,
    /// By inode.
    files: BTreeMap<u64, Written>,
    folders: BTreeMap<u64, Vec<Bindings>>,
}

struct Written {
    file: fs::File,
    len: u64,
    /// Each write's place, and the bytes that were there.
    before: Vec<(u64, Vec<u8>)>,
}

/// Returns a path that leads to the file of a descriptor.
pub fn named(fd: c_int) -> PathBuf {
    format!("/proc/self/fd/{fd}").into()
}

impl Unsynced {
    pub fn new(attic: &Path) -> Self {
        Self { attic: attic.into(), links: 0, files: BTreeMap::new(), folders: BTreeMap::new() }
    }

    /// A range of a file is about to change. A file that is empty is taken to be new.
    pub fn write(&mut self, fd: c_int, range: Range<u64>) {
        let found = fs::metadata(named(fd)).unwrap();
        if found.nlink() == 0 {
            return;
        }
        if found.len() == 0 && !self.files.contains_key(&found.ino()) {
            self.change(vec![(fs::read_link(named(fd)).unwrap(), None)]);
        }
        let written = self.files.entry(found.ino()).or_insert_with(|| Written {
            file: fs::File::options().read(true).write(true).open(named(fd)).unwrap(),
            len: found.len(),
            before: Vec::new(),
        });
        let end = if range.end == u64::MAX { found.len() } else { range.end };
        let mut old = vec![0; end.saturating_sub(range.start) as usize];
        written.file.read_at(&mut old, range.start).unwrap();
        written.before.push((range.start, old));
    }

    /// These names, which are in one folder, are about to change.
    pub fn rebind(&mut self, names: &[&Path]) {
        let bindings = names.iter().map(|name| {
            self.links += 1;
            let link = self.attic.join(format!("{}-{}", std::process::id(), self.links));
            (path::absolute(name).unwrap(), fs::hard_link(name, &link).ok().map(|()| link))
        });
        let bindings = bindings.collect();
        self.change(bindings);
    }

    /// A sync that `fails` loses a file's writes, and later ones know nothing of it.
    pub fn sync(&mut self, fd: c_int, fails: bool) {
        let found = fs::metadata(named(fd)).unwrap();
        if let Some(written) = self.files.remove(&found.ino()).filter(|_| fails) {
            written.undo(|| true);
        }
        if !fails {
            self.folders.remove(&found.ino());
        }
    }

    /// Undoes all of it, or a share that `seed` picks.
    pub fn lose(&mut self, seed: u64) {
        let mut hasher = DefaultHasher::new();
        let mut below = |bound: usize| {
            seed.hash(&mut hasher);
            (hasher.finish() % bound as u64) as usize
        };
        let (all_bytes, all_names) = (below(2) == 0, below(3) == 0);
        for written in self.files.values() {
            written.undo(|| all_bytes || below(2) == 0);
            if below(2) == 0 {
                written.file.set_len(written.len).unwrap();
            }
        }
        for changes in self.folders.values() {
            let kept = if all_names { 0 } else { below(changes.len() + 1) };
            for (name, link) in changes[kept..].iter().rev().flatten() {
                fs::remove_file(name).ok();
                fs::create_dir_all(name.parent().unwrap()).unwrap();
                link.iter().for_each(|link| fs::hard_link(link, name).unwrap());
            }
        }
    }

    fn change(&mut self, bindings: Bindings) {
        if let Ok(folder) = fs::metadata(bindings[0].0.parent().unwrap()) {
            self.folders.entry(folder.ino()).or_default().push(bindings);
        }
    }
}

impl Written {
    fn undo(&self, mut is_lost: impl FnMut() -> bool) {
        for (at, old) in self.before.iter().rev().filter(|_| is_lost()) {
            self.file.write_all_at(old, *at).unwrap();
        }
    }
}
