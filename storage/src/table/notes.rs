//! Notes for the user on the parts of a table that are skipped, or that may not be read as
//! expected.

use super::{ColumnOrigin, Heading, SHOWN, Table};
use crate::{
    checkpoint::IoContext,
    text::{Sample, first_few, quote},
};

impl Table {
    /// Notes on the files and lines that are passed over, on the columns that are not `used`, and on
    /// those that are used and hold times.
    pub fn notes(&self, used: &[usize], hint: &str) -> Vec<String> {
        let mut notes = self.parts.notes.clone();
        let titles = self.sample().into_iter().flat_map(Sample::titles).take(SHOWN);
        notes.extend(titles.map(|line| {
            format!("line {}, {}, is taken for a title", line.number, quote(&line.text))
        }));
        notes.extend(self.sample().into_iter().flat_map(|sample| sample.notes.clone()));

        let mut is_used = vec![false; self.headings.len()];
        used.iter().for_each(|&column| is_used[column] = true);
        let mut note_unused = |what: &str, is_one: fn(&Heading) -> bool, hint: &str| {
            let unused =
                (0..is_used.len()).filter(|&at| !is_used[at] && is_one(&self.headings[at]));
            notes
                .extend(self.labels(unused).map(|labels| format!("unused {what}: {labels}{hint}")));
        };
        note_unused("columns", |heading| !heading.aside, hint);
        note_unused("partition keys", |heading| heading.origin == ColumnOrigin::Partition, "");
        note_unused(
            "index",
            |heading| matches!(heading.origin, ColumnOrigin::Index | ColumnOrigin::LostIndex),
            "",
        );

        let times =
            used.iter().filter_map(|&at| Some((at, self.headings[at].content.as_numbers()?)));
        let times: Vec<_> = times.collect();
        let (each, others) = times.split_at(times.len().min(SHOWN));
        notes.extend(
            each.iter().map(|(at, what)| format!("column {} holds {what}", self.label(*at))),
        );
        let others = self.labels(others.iter().map(|&(at, _)| at));
        notes.extend(others.map(|labels| format!("more columns hold times: {labels}")));
        notes
    }

    /// The first of some columns as a list, unless there are none.
    fn labels(&self, columns: impl Iterator<Item = usize>) -> Option<String> {
        let labels = first_few(columns.map(|at| self.label(at)), SHOWN);
        (!labels.is_empty()).then_some(labels)
    }

    pub fn tell(&self, notes: &[String], io: IoContext<'_>) {
        for note in notes {
            io.progress.note(&format!("{}: {note}", self.name.display()));
        }
    }
}
