//! The names that headers give to the source, the target and the weight of an edge.

/// The plainest names of the source, the target and the weight, the likeliest first.
pub(super) const PLAIN: [[&str; 3]; 3] =
    [["source", "src", "from"], ["target", "dst", "to"], ["weight", "w", "value"]];

/// The header of a top-k result's table.
pub(super) const RANKED: [&[u8]; 4] = [b"row", b"col", b"value", b"rank"];

/// Words that mark a column as that of the source, and as that of the target.
const END_WORDS: [&[&str]; 2] = [
    &["source", "src", "from", "origin", "start"],
    &["target", "dst", "to", "destination", "dest", "tgt", "trg", "end"],
];

/// Pairs of words that mean a source and a target only together.
const PAIRS: [[&str; 2]; 4] = [["u", "v"], ["head", "tail"], ["subject", "object"], ["1", "2"]];

/// Words that say only that a column holds nodes.
const NODE_WORDS: [&str; 8] = ["id", "ids", "node", "nodeid", "vertex", "index", "idx", "key"];

/// Words that show a pair such as `start_time` and `end_time` not to hold nodes.
const OTHER_WORDS: [&str; 14] = [
    "time",
    "date",
    "datetime",
    "timestamp",
    "ts",
    "at",
    "year",
    "valid",
    "port",
    "lat",
    "lon",
    "lng",
    "type",
    "label",
];

/// A column's name, taken apart.
pub(super) struct ColumnName {
    /// The name's words in lower case, such as `from`, `node` and `id` for `FromNodeId`.
    words: Vec<String>,
    /// The end that Neo4j's `:START_ID` or `:END_ID` declares it to be.
    declared: Option<usize>,
    /// The id space that follows such a declaration in brackets.
    pub space: Option<String>,
}

impl ColumnName {
    /// Neo4j and Neptune write a type after a colon, as in `weight:float`.
    pub fn new(name: &[u8]) -> Self {
        let name = String::from_utf8_lossy(name);
        let (name, kind) = name.split_once(':').unwrap_or((&name, ""));
        let declares = |end: &&str| kind.to_ascii_uppercase().starts_with(end);
        let declared = ["START_ID", "END_ID"].iter().position(declares);
        let space = kind.split(['(', ')']).nth(1).filter(|_| declared.is_some());
        Self { words: words(name), declared, space: space.map(Into::into) }
    }

    pub fn is_weight(&self) -> bool {
        matches!(&*self.words.concat(), "weight" | "weights" | "edgeweight" | "w" | "value")
    }

    /// Whether it is the name of a column that numbers the rows.
    pub fn is_row_id(&self) -> bool {
        matches!(&*self.words.concat(), "id" | "edgeid" | "eid" | "rowid" | "index")
    }

    /// Whether it is the name of a column that refers to something else, as `user_id` does.
    pub fn is_reference(&self) -> bool {
        !self.is_row_id() && self.words.last().is_some_and(|word| word == "id")
    }

    /// Whether it names one `end` of an edge, whatever the other columns are called.
    pub fn is_end(&self, end: usize) -> bool {
        // A bare `start` or `end` is as likely to be a time.
        let is_bare = matches!(&*self.words.concat(), "start" | "end");
        let by_words = self.without(END_WORDS[end]).is_some_and(|rest| only_nodes(&rest));
        self.declared == Some(end) || by_words && !is_bare
    }

    /// The name's other words, if one of its words is among `marks`.
    fn without(&self, marks: &[&str]) -> Option<Vec<&str>> {
        let mut words: Vec<_> = self.words.iter().map(String::as_str).collect();
        words.remove(words.iter().position(|word| marks.contains(word))?);
        Some(words)
    }
}

fn only_nodes(words: &[&str]) -> bool {
    words.iter().all(|word| NODE_WORDS.contains(word))
}

/// Splits a name at punctuation, before a capital that follows a small letter, and around digits.
fn words(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let joined = |a: &char, b: &char| {
        a.is_numeric() && b.is_numeric()
            || a.is_alphabetic() && b.is_alphabetic() && !(a.is_lowercase() && b.is_uppercase())
    };
    let words = letters.chunk_by(joined).filter(|word| word[0].is_alphanumeric());
    words.map(|word| word.iter().collect::<String>().to_lowercase()).flat_map(unjoined).collect()
}

/// Splits a word such as `fromnodeid`, whose capitals a database has folded.
fn unjoined(word: String) -> Vec<String> {
    let split = END_WORDS.into_iter().flatten().find_map(|&end| {
        let rest = word.strip_prefix(end).filter(|rest| NODE_WORDS.contains(rest))?;
        Some(vec![end.into(), rest.into()])
    });
    split.unwrap_or_else(|| vec![word])
}

/// The columns of the source and of the target, as their names suggest.
pub(super) struct EndColumns {
    pub columns: [usize; 2],
    /// False if the names could mean something else, so that the choice deserves a note.
    pub sure: bool,
}

/// The columns that Neo4j's header declares to be the ends.
pub(super) fn declared_ends(names: &[ColumnName]) -> [Option<usize>; 2] {
    [0, 1].map(|end| names.iter().position(|name| name.declared == Some(end)))
}

/// Finds two columns whose names make a pair, such as `src_id` and `dst_id`, or `u` and `v`.
pub(super) fn paired_ends(names: &[ColumnName]) -> Option<EndColumns> {
    let named = |end| names.iter().position(|name| name.is_end(end));
    if let (Some(source), Some(target)) = (named(0), named(1)) {
        return Some(EndColumns { columns: [source, target], sure: true });
    }
    let marks = PAIRS.iter().map(|[source, target]| [source, target].map(std::slice::from_ref));
    marks.chain([END_WORDS]).filter_map(|marks| pair(names, marks)).max_by_key(|ends| ends.sure)
}

/// The first two columns whose names differ only in these `marks`.
fn pair(names: &[ColumnName], marks: [&[&str]; 2]) -> Option<EndColumns> {
    let (source, rest) = names.iter().enumerate().find_map(|(at, name)| {
        let rest = name.without(marks[0])?;
        (!rest.iter().any(|word| OTHER_WORDS.contains(word))).then_some((at, rest))
    })?;
    let target = names.iter().position(|name| name.without(marks[1]).as_ref() == Some(&rest))?;
    let sure = match marks[0] {
        ["1"] if rest.is_empty() => return None,
        ["1"] => only_nodes(&rest) && rest != ["id"],
        // An arc runs from its tail to its head, and a knowledge graph's triple the other way.
        ["head"] if target < source && !names.iter().any(|name| name.words == ["relation"]) => {
            return Some(EndColumns { columns: [target, source], sure: false });
        }
        _ => only_nodes(&rest) && (marks != END_WORDS || names.len() <= 3),
    };
    // In `user,item,start,end`, the ends are the two columns that come first.
    let earlier = names[..source.min(target)].iter().filter(|name| !name.is_row_id()).count();
    (sure || earlier < 2).then_some(EndColumns { columns: [source, target], sure })
}

/// Whether a line's fields are the names of a header above edges.
pub(super) fn is_header(fields: &[&[u8]]) -> bool {
    let names: Vec<_> = fields.iter().map(|field| ColumnName::new(field)).collect();
    let has_end_words = |ends: &EndColumns| names[ends.columns[0]].without(END_WORDS[0]).is_some();
    fields == RANKED || paired_ends(&names).is_some_and(|ends| ends.sure || has_end_words(&ends))
}
