//! The names under which a job keeps its work. A later release must find an unfinished job's work
//! under the same names, so each is spelled out here, and a golden test pins them.
//!
//! ```text
//! steps/N/RESULT                  a result that only later steps read, or that is yet to be exported
//! steps/N/RESULT/done             what the result is once it is complete, and its ids
//! steps/N/drafts/RESULT           a result that is filled in the file that is then published
//! steps/N/panels/B                the receipt for a band of X, which shards lay out together
//! steps/N/shards/I/RESULT         one shard's part of a result
//! steps/N/shards/joined/RESULT/B  the receipt for a band of a result, which shards join together
//! steps/N/work                    whatever the operation keeps until it ends
//! steps/N/work/chosen/M           the same, where fusion limits it to the rows that step M chooses
//! forms/VALUE/FORM                an operand that is decoded, imported, transposed or matched by id
//! ```

use std::fmt;

use spmill_planner::job::ResultName;
use spmill_storage::checkpoint::CheckpointScope;

use crate::data::table::{GraphForm, ValueKey};

/// Returns the scope of the step with this index, within the job's.
pub fn step(job: &CheckpointScope, index: usize) -> CheckpointScope {
    job.child("steps").child(index)
}

/// Returns the scope of one result, within a scope that has one for each.
pub fn result(parent: &CheckpointScope, name: ResultName) -> CheckpointScope {
    parent.child(result_label(name))
}

/// Returns the scope of all that is derived from one value, within the job's.
pub fn forms(job: &CheckpointScope, key: &ValueKey) -> CheckpointScope {
    job.child("forms").child(fmt::from_fn(|f| match key {
        ValueKey::Input(name) => write!(f, "Input({})", quoted(name)),
        ValueKey::Result(index, name) => write!(f, "Result({index}, {})", result_label(*name)),
        ValueKey::Matched(index, number) => write!(f, "Matched({index}, {number})"),
    }))
}

/// Returns the scope in which an input is decoded, within the job's.
pub fn decoded(job: &CheckpointScope, key: &ValueKey) -> CheckpointScope {
    forms(job, key).child("decoded")
}

/// Returns the scope of one form of a sparse value, within the job's.
pub fn graph_form(job: &CheckpointScope, key: &ValueKey, form: GraphForm) -> CheckpointScope {
    let (kind, nodes) = match form {
        GraphForm::Imported(nodes) => ("Imported", nodes),
        GraphForm::Transposed(nodes) => ("Transposed", nodes),
    };
    match nodes {
        Some(nodes) => forms(job, key).child(format_args!("{kind}(Some({nodes}))")),
        None => forms(job, key).child(format_args!("{kind}(None)")),
    }
}

/// A main result is labelled as the first hop, and a named one by its name with a capital.
fn result_label(name: ResultName) -> impl fmt::Display {
    fmt::from_fn(move |f| match name {
        ResultName::Main => f.write_str("Hop(1)"),
        ResultName::Hop(hop) => write!(f, "Hop({hop})"),
        ResultName::Named(name) => write!(f, "{}{}", name[..1].to_uppercase(), &name[1..]),
    })
}

/// Writes a name as a Rust string literal.
fn quoted(name: &str) -> String {
    let escape = |letter: char| match letter {
        '\'' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    format!("\"{}\"", String::from_iter(name.chars().map(escape)))
}
