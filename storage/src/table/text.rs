//! Tables in text files: sampling their parts, and scanning one part.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{Cell, Heading, PartScan, RowParser, TablePart};
use crate::{
    checkpoint::IoContext,
    entries::Position,
    io::{File, NoProgress, Progress, Result},
    text::{
        Compression, Dialect, Marked, ParallelParser, RowError, RowPattern, Sample, Separator,
        TableHints, Text, TextParser, each_row, is_blank, is_marked, is_void, quote,
    },
};

/// Samples the first part that has rows. Spark leaves some parts empty, or with only the header.
pub(super) fn sample(
    parts: &[TablePart],
    expected: &TableHints<'_>,
) -> Result<(Sample, Compression)> {
    let first_line = |part: &TablePart| -> Result<Option<Vec<u8>>> {
        let mut text = Text::open(&part.open()?, &Separator::ALL, &NoProgress)?;
        Ok(text.peek_past(is_void)?.map(Vec::from))
    };
    let (mut starts, mut best) = (Vec::new(), None::<(Sample, Compression)>);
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
        let mut found = (Sample::take(&file, expected, repeated)?, Compression::of(&file)?);
        if let Some(konect) = found.0.konect.as_mut().filter(|_| parts.len() > 1) {
            // The size in one part's comments is not known to be that of the whole table.
            konect.size = None;
        }
        if !found.0.rows.is_empty() {
            return Ok(found);
        }
        best = best.filter(|best| best.0.width > 0).or(Some(found));
    }
    Ok(best.expect("a table has a part"))
}

pub(super) fn headings(sample: &Sample) -> Vec<Heading> {
    let rows = sample.row_fields();
    let heading = |column: usize| {
        let name = sample.header.as_ref().map(|(_, names)| names[column].clone());
        let aside = match &name {
            Some(name) => name.is_empty() || name.starts_with(b"Unnamed: "),
            None => rows.iter().all(|row| row.get(column).is_none_or(|field| field.is_empty())),
        };
        Heading { name, aside, ..Heading::default() }
    };
    (0..sample.width).map(heading).collect()
}

pub(super) fn scan<'a, R: RowParser + 'a>(
    file: &File,
    sample: &Sample,
    chosen: &[usize],
    rows: Arc<R>,
    from: Position,
    io: IoContext<'a>,
) -> Result<Box<dyn PartScan<R::Batch> + 'a>> {
    let (dialect, width) = (sample.dialect, sample.width);
    let io = IoContext { memory: Compression::of(file)?.leaves(io.memory, file)?, ..io };
    let mut text = Text::open_at(file, from, &[dialect.separator], io.progress)?;
    let skipped = Arc::new(Skipped::default());
    if from.at == 0 {
        pass_preamble(&mut text, sample, &skipped)?;
    }
    let listed = sample.konect.and_then(|konect| konect.size).filter(|_| from.at == 0);
    let listed = listed.map(|size| (size.edges, text.line() - 1));
    let (pattern, chosen) = (sample.pattern.clone(), chosen.into());
    let fields = FieldSplitter { dialect, pattern, width, chosen, rows, skipped: skipped.clone() };
    let parsing = ParallelParser::new(text, fields, io)?;
    Ok(Box::new(TextPartScan {
        parsing,
        file: file.clone(),
        progress: io.progress,
        skipped,
        listed,
    }))
}

/// Skips the comments and the blank lines before the next line of the table, which stays unread.
fn peek_table<'t>(
    text: &'t mut Text<'_>,
    sample: &Sample,
    skipped: &Skipped,
) -> Result<Option<&'t [u8]>> {
    text.peek_past(|line| {
        if !is_marked(line) || sample.preamble.iter().any(|above| above.text == line) {
            return is_blank(line);
        }
        let known = sample.comments.iter().find(|(comment, _)| comment.text == line);
        let kind = known.map_or_else(|| sample.pattern.judge(line), |&(_, kind)| kind);
        skipped.count_if_doubtful(line, kind);
        kind != Marked::Row
    })
}

/// Skips any titles and header that a part repeats from the sampled one.
fn pass_preamble(text: &mut Text<'_>, sample: &Sample, skipped: &Skipped) -> Result<()> {
    let mut has_header = false;
    for line in &sample.preamble {
        if peek_table(text, sample, skipped)? == Some(&line.text) {
            has_header |= sample.header.as_ref().is_some_and(|header| header.0 == line.number);
            text.skip();
        }
    }
    let first_row = peek_table(text, sample, skipped)?;
    if let Some((_, names)) = sample.header.as_ref().filter(|_| !has_header)
        && let Some(row) = first_row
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

/// Splits rows into fields, and passes the chosen fields to the row parser as cells.
struct FieldSplitter<R> {
    dialect: Dialect,
    pattern: RowPattern,
    width: usize,
    chosen: Vec<usize>,
    rows: Arc<R>,
    skipped: Arc<Skipped>,
}

impl<R: RowParser> TextParser for FieldSplitter<R> {
    type Batch = R::Batch;

    fn parse(&self, text: &[u8], batch: &mut R::Batch) -> std::result::Result<u64, RowError> {
        let Dialect { separator, mark } = self.dialect;
        let rows = &*self.rows;
        let (mut fields, mut cells) = (Vec::new(), Vec::new());
        let quick = |text: &[u8], batch: &mut R::Batch| rows.quick(text, batch);
        each_row(text, &[separator], batch, quick, |row, batch| {
            let kind = if is_marked(row) { self.pattern.judge(row) } else { Marked::Row };
            if kind != Marked::Row || !self.dialect.row(row, self.width, &mut fields)? {
                self.skipped.lines.fetch_add(1, Relaxed);
                self.skipped.count_if_doubtful(row, kind);
                return Ok(());
            }
            cells.clear();
            cells.extend(self.chosen.iter().map(|&column| Cell::Field(fields[column], mark)));
            rows.row(&cells, batch)
        })
    }
}

/// What the threads of one pass have skipped.
#[derive(Default)]
struct Skipped {
    /// The comments and the blank lines below the first row.
    lines: AtomicU64,
    /// How many comments have the table's fields, and the first of them in sorted order.
    doubtful: Mutex<Option<(u64, Vec<u8>)>>,
}

impl Skipped {
    fn count_if_doubtful(&self, line: &[u8], kind: Marked) {
        if kind == Marked::Doubtful {
            let mut doubtful = self.doubtful.lock().expect("no thread panics with it");
            let (count, example) = doubtful.get_or_insert_with(|| (0, line.into()));
            *count += 1;
            if line < &example[..] {
                line.clone_into(example);
            }
        }
    }

    fn note(&self) -> Option<String> {
        let (count, example) = self.doubtful.lock().expect("no thread panics with it").take()?;
        let example = quote(&example);
        let lines = match count {
            1 => format!("1 line, {example}, has the table's fields and is skipped as a comment"),
            _ => format!(
                "{count} lines, such as {example}, have the table's fields and are skipped as \
                 comments"
            ),
        };
        Some(lines + "; to read such a line as a row, put its first field in double quotes")
    }
}

/// A pass over one part, which ends with notes on what it skipped or missed.
struct TextPartScan<'a, P: TextParser> {
    parsing: ParallelParser<'a, P>,
    file: File,
    progress: &'a dyn Progress,
    skipped: Arc<Skipped>,
    /// The number of rows that the file claims to have, and the lines above the first.
    listed: Option<(u64, u64)>,
}

impl<P: TextParser> TextPartScan<'_, P> {
    fn miscount(&mut self) -> Option<String> {
        let (claimed, above) = self.listed.take()?;
        let rows = self.parsing.position().lines - above - self.skipped.lines.load(Relaxed);
        let cause = if rows < claimed { "cut off" } else { "edited" };
        (rows != claimed).then(|| {
            format!("its size line counts {claimed} edges, but it has {rows}; it may be {cause}")
        })
    }
}

impl<P: TextParser> PartScan<P::Batch> for TextPartScan<'_, P> {
    fn advance(&mut self) -> Result<bool> {
        let has_more = self.parsing.advance()?;
        if !has_more {
            for note in [self.skipped.note(), self.miscount()].into_iter().flatten() {
                self.progress.note(&format!("{}: {note}", self.file.path().display()));
            }
        }
        Ok(has_more)
    }

    fn batch(&mut self) -> &mut P::Batch {
        self.parsing.batch()
    }

    fn position(&self) -> Position {
        self.parsing.position()
    }
}
