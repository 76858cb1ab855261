//! The memory that a container has left, according to its control groups.

use std::{fs, path::Path};

/// The names that one version of control groups gives to its memory files.
struct Version {
    /// The controller that `/proc/self/cgroup` lists for it. Version 2 lists none.
    controller: &'static str,
    mount: &'static str,
    /// The files that hold a limit. A group is throttled above `memory.high`, and killed above the others.
    limits: &'static [&'static str],
    /// The keys in `memory.stat` of memory that cannot be reclaimed. The kernel counts shared memory
    /// among cached files, but has no disk to write it to.
    used: &'static [&'static str],
}

const VERSIONS: [Version; 2] = [
    Version {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limits: &["memory.limit_in_bytes"],
        used: &["total_rss", "total_shmem"],
    },
    Version {
        controller: "",
        mount: "sys/fs/cgroup",
        limits: &["memory.max", "memory.high"],
        used: &["anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable", "sock"],
    },
];

/// The memory that the process's container has left, if it has a limit.
pub fn container_free_memory() -> Option<u64> {
    free_memory(Path::new("/"))
}

/// The least memory that is free in the process's group and in its ancestors, if any has a limit.
/// `root` is the folder that holds `proc` and `sys`.
fn free_memory(root: &Path) -> Option<u64> {
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let free_under = |version: &Version| {
        let (mount, group) = (root.join(version.mount), version.group(&memberships)?);
        // A container may see only its own group, at the top, under a name that leads nowhere.
        group.ancestors().filter_map(|group| version.free_in(&mount.join(group))).min()
    };
    VERSIONS.iter().filter_map(free_under).min()
}

impl Version {
    /// The path of the process's group below the mount, from lines of `ID:CONTROLLERS:/PATH`.
    fn group<'a>(&self, memberships: &'a str) -> Option<&'a Path> {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|each| each == self.controller).then_some(Path::new(path))
        })
    }

    fn free_in(&self, group: &Path) -> Option<u64> {
        let read = |name: &str| fs::read_to_string(group.join(name)).unwrap_or_default();
        // A file that says `max` sets no limit.
        let limits = self.limits.iter().filter_map(|name| read(name).trim().parse::<u64>().ok());
        let limit = limits.min()?;
        let statistics = read("memory.stat");
        let used = statistics
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(key, _)| self.used.contains(key))
            .filter_map(|(_, bytes)| bytes.parse::<u64>().ok());
        Some(limit.saturating_sub(used.sum()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The free memory of a process with these memberships, where `sys/fs/cgroup` has these files.
    fn free(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        let groups = files.iter().map(|&(name, text)| (format!("sys/fs/cgroup/{name}"), text));
        for (name, text) in groups.chain([("proc/self/cgroup".into(), memberships)]) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        free_memory(root.path())
    }

    #[test]
    fn the_lower_of_high_and_max_is_the_limit() {
        for (max, high, expected) in [
            ("max", "max", None),
            ("900", "max", Some(900)),
            ("max", "500", Some(500)),
            ("900", "500", Some(500)),
            ("400", "500", Some(400)),
        ] {
            assert_eq!(free("0::/", &[("memory.max", max), ("memory.high", high)]), expected);
        }
    }

    #[test]
    fn cached_files_are_free_and_shared_memory_is_not() {
        let stat = ("memory.stat", "anon 100\nfile 700\nshmem 300\nanon_thp 50");
        assert_eq!(free("0::/", &[("memory.max", "1000"), stat]), Some(600));
        assert_eq!(free("0::/", &[("memory.high", "350"), stat]), Some(0));
    }

    #[test]
    fn an_ancestor_counts_with_all_that_it_holds() {
        let files = [
            ("pod/memory.high", "1000"),
            ("pod/memory.stat", "anon 800"),
            ("pod/job/memory.max", "500"),
            ("pod/job/memory.stat", "anon 100"),
            ("other/memory.max", "1"),
        ];
        assert_eq!(free("0::/pod/job/step", &files), Some(200));
    }

    #[test]
    fn version_1_is_read_where_only_the_containers_own_group_is_mounted() {
        let files = [
            ("memory/memory.limit_in_bytes", "1000"),
            ("memory/memory.stat", "rss 7\ntotal_cache 600\ntotal_rss 100\ntotal_shmem 200"),
        ];
        assert_eq!(free("5:cpu,cpuacct:/\n4:memory:/docker/1f\n0::/", &files), Some(700));
    }
}
