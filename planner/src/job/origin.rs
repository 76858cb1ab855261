//! The text that a job was read from, so that a mistake that shows later can still point at its line.

use std::{ops::Range, path::PathBuf, sync::Arc};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::Job;

/// A plan's text, and the file that it came from.
#[derive(Debug)]
pub(super) struct PlanText {
    pub file: PathBuf,
    pub text: String,
}

/// Where a job was read from. That is no part of what the job means, so all origins are equal.
#[derive(Clone, Debug, Default)]
pub(super) struct Origin(Option<Arc<PlanText>>);

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl From<PlanText> for Origin {
    fn from(source: PlanText) -> Self {
        Self(Some(source.into()))
    }
}

/// The part of a job that a problem is about, by its name.
#[derive(Debug)]
pub enum Subject {
    /// An input.
    Input(String),
    /// A step.
    Step(String),
}

impl Job {
    /// Formats a problem with the line of the plan that holds its `subject` or, within the subject,
    /// the `name`. Returns `None` for a job that was not read from text.
    #[doc(hidden)]
    pub fn point_at(&self, subject: &Subject, name: Option<&str>, problem: &str) -> Option<String> {
        let source = self.origin.0.as_ref()?;
        let plan = DeTable::parse(&source.text).ok()?.into_inner();
        let (label, table) = match subject {
            Subject::Input(input) => {
                let inputs = plan.get("inputs")?.get_ref().as_table()?;
                inputs.get_key_value(&**input).map(|(key, table)| (key.span(), table))?
            }
            Subject::Step(step) => {
                plan.get("step")?.get_ref().as_array()?.iter().rev().find_map(|table| {
                    let own = table.get_ref().get("name")?;
                    (own.get_ref().as_str()? == step).then(|| (own.span(), table))
                })?
            }
        };
        let mention = name.and_then(|name| mention(table, name));
        Some(source.point_at(mention.unwrap_or(label), problem))
    }
}

/// Finds the first value that equals `name`, or else an expression, which may mention it.
fn mention(value: &Spanned<DeValue<'_>>, name: &str) -> Option<Range<usize>> {
    match value.get_ref() {
        DeValue::String(text) => (text == name).then(|| value.span()),
        DeValue::Array(members) => members.iter().find_map(|member| mention(member, name)),
        DeValue::Table(entries) => entries.iter().find_map(|(key, value)| match &**key.get_ref() {
            "name" | "op" | "output" | "path" => None,
            "expr" => Some(value.span()),
            _ => mention(value, name),
        }),
        _ => None,
    }
}

impl PlanText {
    /// Formats a problem above the line that `span` starts in. A problem of several lines already
    /// quotes its own place, and gets only the line's number.
    pub fn point_at(&self, span: Range<usize>, problem: &str) -> String {
        let Self { file, text } = self;
        let before = text.get(..span.start).unwrap_or(text);
        let (number, line_start) =
            (before.matches('\n').count() + 1, before.rfind('\n').map_or(0, |at| at + 1));
        let column = before[line_start..].chars().count();
        let headline = format!("{}:{number}:{}: {problem}", file.display(), column + 1);
        if problem.contains('\n') {
            return headline;
        }
        let line = text[line_start..].lines().next().unwrap_or("");
        let marked = text.get(span).and_then(|text| text.lines().next()).unwrap_or("");
        let marks = "^".repeat(marked.chars().count().max(1));
        format!("{headline}\n{number:>5} | {line}\n      | {:column$}{marks}", "")
    }
}
