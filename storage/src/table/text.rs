//! A table in text: the sample that stands for all its parts, and a pass over one of them.

use std::sync::Arc;

use spmill_matrix::Bytes;

use super::{Cell, Heading, Part, Rows, Scan};
use crate::{
    File, Result, Site, Unwatched,
    entries::Place,
    text::{
        Dialect, Expected, Fault, Packing, Parser, Parsing, Sample, Separator, Text, each_row,
        is_void, quote,
    },
};

/// Samples the first part that has rows. Spark leaves some parts empty, or with only the header.
pub(super) fn sample(parts: &[Part], expected: &Expected<'_>) -> Result<(Sample, Packing)> {
    let first_line = |part: &Part| -> Result<Option<Vec<u8>>> {
        let mut text = Text::open(&part.open()?, &Separator::ALL, &Unwatched)?;
        Ok(text.peek_past(is_void)?.map(Vec::from))
    };
    let (mut starts, mut best) = (Vec::new(), None::<(Sample, Packing)>);
    for part in parts.iter().filter(|_| parts.len() > 1) {
        starts.extend(first_line(part)?);
        if starts.len() == 2 {
            break;
        }
    }
    let repeated =
        if let [one, other] = &starts[..] { (one == other).then_some(&**one) } else { None };
    for part in parts {
        let file = part.open()?;
        let found = (Sample::take(&file, expected, repeated)?, Packing::of(&file)?);
        if !found.0.rows.is_empty() {
            return Ok(found);
        }
        best = best.filter(|best| best.0.width > 0).or(Some(found));
    }
    Ok(best.expect("a table has a part"))
}

pub(super) fn headings(sample: &Sample) -> Vec<Heading> {
    let rows: Vec<_> = sample.rows.iter().map(|row| sample.fields(row)).collect();
    let heading = |column: usize| {
        let name = sample.header.as_ref().map(|(_, names)| names[column].clone());
        let aside = match &name {
            Some(name) => name.is_empty() || name.starts_with(b"Unnamed: "),
            None => rows.iter().all(|row| row.get(column).is_none_or(|field| field.is_empty())),
        };
        Heading { name, aside, width: 1, dtype: None }
    };
    (0..sample.width).map(heading).collect()
}

pub(super) fn scan<'a, R: Rows + 'a>(
    file: &File,
    sample: &Sample,
    chosen: &[usize],
    rows: Arc<R>,
    from: Place,
    site: Site<'a>,
) -> Result<Box<dyn Scan<R::Batch> + 'a>> {
    let (dialect, width) = (sample.dialect, sample.width);
    let site = Site { memory: Packing::of(file)?.leaves(site.memory, file).map(Bytes)?, ..site };
    let mut text = Text::open_at(file, from, &[dialect.separator], site.progress)?;
    if from.at == 0 {
        pass_preamble(&mut text, sample)?;
    }
    Ok(Box::new(Parsing::new(text, Fields { dialect, width, chosen: chosen.into(), rows }, site)?))
}

/// A part may repeat the lines above the rows.
fn pass_preamble(text: &mut Text<'_>, sample: &Sample) -> Result<()> {
    let mut has_header = false;
    for line in &sample.preamble {
        if text.peek_past(is_void)? == Some(&line.text) {
            has_header |= sample.header.as_ref().is_some_and(|header| header.0 == line.number);
            text.skip();
        }
    }
    if let Some((_, names)) = sample.header.as_ref().filter(|_| !has_header)
        && let Some(row) = text.peek_past(is_void)?
    {
        let is_name = |field: &&[u8]| {
            field.iter().any(u8::is_ascii_alphabetic) && names.iter().any(|name| name == field)
        };
        if sample.dialect.separator.fields(row).iter().any(is_name) {
            let problem = format!("{} differs from the header of the other parts", quote(row));
            return Err(text.invalid(0, &(problem + "; give them all the same columns")));
        }
    }
    Ok(())
}

/// Parts rows into fields, and shows the chosen ones as cells.
struct Fields<R> {
    dialect: Dialect,
    width: usize,
    chosen: Vec<usize>,
    rows: Arc<R>,
}

impl<R: Rows> Parser for Fields<R> {
    type Batch = R::Batch;

    fn parse(&self, text: &[u8], batch: &mut R::Batch) -> std::result::Result<u64, Fault> {
        let (Dialect { separator, mark }, rows) = (self.dialect, &*self.rows);
        let (mut fields, mut cells) = (Vec::new(), Vec::new());
        let quick = |text: &[u8], batch: &mut R::Batch| rows.quick(text, batch);
        each_row(text, &[separator], batch, quick, |row, batch| {
            if !self.dialect.row(row, self.width, &mut fields)? {
                return Ok(());
            }
            cells.clear();
            cells.extend(self.chosen.iter().map(|&column| Cell::Field(fields[column], mark)));
            rows.row(&cells, batch)
        })
    }
}

impl<P: Parser> Scan<P::Batch> for Parsing<'_, P> {
    fn advance(&mut self) -> Result<bool> {
        self.advance()
    }

    fn batch(&mut self) -> &mut P::Batch {
        self.batch()
    }

    fn place(&self) -> Place {
        self.place()
    }
}
