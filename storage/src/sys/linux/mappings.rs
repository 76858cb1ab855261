//! The files that the process has mapped: inputs, and its own code.

use std::{fs, ops::Range};

/// The addresses and the path of the file that is mapped at `address`.
pub(super) fn file_at(address: usize) -> Option<(Range<usize>, String)> {
    String::from_utf8_lossy(&fs::read("/proc/self/maps").ok()?).lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then_some((range, line[line.find('/')?..].into()))
    })
}

/// The path of the file that is mapped at `address`.
pub(in crate::sys) fn path_mapped_at(address: usize) -> Option<String> {
    file_at(address).map(|(_, path)| path)
}
