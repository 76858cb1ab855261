//! Patterns of paths, such as `edges/*.parquet`.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::Location;
use crate::{io::tree, table::natural_order};

/// Whether a path is a pattern. What opens as it stands, as a file or a member of one, never is.
pub fn is_pattern(path: &Path) -> bool {
    let has_wildcard = path.to_str().is_some_and(|text| text.contains(['*', '?', '[']));
    has_wildcard && tree::absence(&Location::of(path).path).is_some()
}

/// Returns the paths that a pattern matches, with `day-9` before `day-10`. Any other path, and a
/// pattern that matches nothing, is returned as it is.
pub fn expand(path: &Path) -> Vec<PathBuf> {
    let Some(text) = path.to_str().filter(|_| is_pattern(path)) else { return vec![path.into()] };
    let mut paths = matches(path);
    if paths.is_empty()
        && let Some((files, member)) = text.rsplit_once(':')
    {
        let with_member = |file: PathBuf| format!("{}:{member}", file.display()).into();
        paths = matches(files.as_ref()).into_iter().map(with_member).collect();
    }
    if paths.is_empty() { vec![path.into()] } else { paths }
}

fn matches(pattern: &Path) -> Vec<PathBuf> {
    // A folder that exists is taken as it is written, even if it is called `run[1]`.
    let folder = pattern.ancestors().find(|folder| folder.is_dir()).unwrap_or("".as_ref());
    let rest = pattern.strip_prefix(folder).unwrap_or(pattern);
    let escaped = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(rest);
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let Ok(found) = glob::glob_with(&escaped.to_string_lossy(), options) else { return Vec::new() };
    // A folder that cannot be listed stays among the paths, so that opening it reports why.
    let mut paths =
        Vec::from_iter(found.map(|path| path.unwrap_or_else(|error| error.path().into())));
    // Markers such as Spark's `_SUCCESS` are skipped, as in a folder, unless the pattern asks for them.
    let is_marker = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_"))
    };
    paths.retain(|path| !is_marker(path) || is_marker(pattern));
    paths.sort_by(|one, other| natural_order(one, other));
    paths
}
