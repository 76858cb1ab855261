//! The grammar, with Python's precedence:
//!
//! ```text
//! comparison = sum [("<" | "<=" | ">" | ">=" | "==" | "!=") sum]
//! sum        = product {("+" | "-") product}
//! product    = signed {("*" | "/") signed}
//! signed     = ("-" | "+") signed | atom ["**" signed]
//! atom       = number | name ["[" hop "]"] | function "(" comparison {"," comparison} ")"
//!            | "(" comparison ")"
//! ```
//!
//! Over entries, a name is `value`, `row` or `col`, or else ends in `[row]` or `[col]`.

use std::ops::Range;

use spmill_matrix::unknown;

use super::{
    COMPARISONS, EntryExpression, EntryInput, Expression, FUNCTIONS, Kind, Leaf, Mistake, Term,
    needs_rows,
};

/// Only nesting recurses, and this much of it fits any stack.
const DEEPEST: usize = 64;

/// Each term takes scratch on every thread.
const MOST_TERMS: usize = 4096;

/// The number of a term.
type Parsed = Result<usize, Mistake>;

impl<'t> Expression<'t> {
    /// Reads `text`.
    pub fn parse(text: &'t str) -> Result<Self, Mistake> {
        let parser = Parser::read(text, None)?;
        if parser.made.leaves.is_empty() {
            return Err(Mistake::new(
                0..text.len(),
                "this names no input or step, so has no shape",
            ));
        }
        Ok(parser.made)
    }
}

impl EntryExpression {
    /// Reads `text`.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let Parser { made, entry_inputs, .. } = Parser::read(text, Some(Vec::new()))?;
        Ok(Self { inputs: entry_inputs.unwrap_or_default(), formula: made.formula(|_| (1, false)) })
    }
}

/// What an expression over entries reads, and where each is first written.
type EntryInputs = Vec<(EntryInput, Range<usize>)>;

struct Parser<'t> {
    made: Expression<'t>,
    /// What stands in for the leaves, if the expression is over entries.
    entry_inputs: Option<EntryInputs>,
    /// The end of what has been read.
    at: usize,
    depth: usize,
}

impl<'t> Parser<'t> {
    fn read(text: &'t str, entry_inputs: Option<EntryInputs>) -> Result<Self, Mistake> {
        let made = Expression { text, leaves: Vec::new(), terms: Vec::new() };
        let mut parser = Self { made, entry_inputs, at: 0, depth: 0 };
        parser.comparison()?;
        if parser.ahead().is_empty() { Ok(parser) } else { Err(parser.expected("an operator")) }
    }

    fn comparison(&mut self) -> Parsed {
        let start = self.start();
        let left = self.sum()?;
        let Some(operator) = self.take_any(&COMPARISONS) else { return Ok(left) };
        let right = self.sum()?;
        if let Some(next) = self.take_any(&COMPARISONS) {
            let problem = "comparisons do not chain; write `(a < b) * (b < c)`";
            return Err(Mistake::new(self.at - next.len()..self.at, problem));
        }
        self.push(Kind::Call(operator, vec![left, right]), start)
    }

    fn sum(&mut self) -> Parsed {
        self.chain(&["+", "-"], |parser| parser.chain(&["*", "/"], Self::signed))
    }

    fn chain(&mut self, operators: &[&'static str], link: fn(&mut Self) -> Parsed) -> Parsed {
        let start = self.start();
        let mut left = link(self)?;
        while let Some(operator) = self.take_any(operators) {
            let right = link(self)?;
            left = self.push(Kind::Call(operator, vec![left, right]), start)?;
        }
        Ok(left)
    }

    /// Every recursion passes through here.
    fn signed(&mut self) -> Parsed {
        let start = self.start();
        self.depth += 1;
        if self.depth > DEEPEST {
            let problem = format!("this is nested over {DEEPEST} deep; make a step of a part");
            return Err(Mistake::new(start..start, problem));
        }
        let term = if self.take("+") {
            self.signed()?
        } else if self.take("-") {
            let negated = self.signed()?;
            self.push(Kind::Call("-", vec![negated]), start)?
        } else {
            let base = self.atom()?;
            if self.take("**") {
                let power = self.signed()?;
                self.push(Kind::Call("pow", vec![base, power]), start)?
            } else {
                base
            }
        };
        self.depth -= 1;
        Ok(term)
    }

    fn atom(&mut self) -> Parsed {
        let start = self.start();
        if self.take("(") {
            let inner = self.comparison()?;
            return self.close(start, "an operator or `)`").map(|()| inner);
        }
        if self.ahead().starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return self.number();
        }
        let quoted = self.ahead().starts_with('`');
        let over_entries = self.entry_inputs.is_some();
        match self.name()? {
            "random" if over_entries && !quoted && self.take("(") => self.random(start),
            name if !quoted && self.ahead().starts_with('(') => self.call(name, start),
            "inf" if !quoted => self.push(Kind::Number(f64::INFINITY), start),
            "nan" if !quoted => self.push(Kind::Number(f64::NAN), start),
            name if over_entries => self.entry_leaf(name, quoted, start),
            name => self.leaf(name, false, start),
        }
    }

    fn number(&mut self) -> Parsed {
        let (start, mut previous) = (self.start(), ' ');
        let text = self.take_while(|c| {
            let signs_exponent = matches!((previous, c), ('e' | 'E', '+' | '-'));
            previous = c;
            in_word(c) || c == '.' || signs_exponent
        });
        let refuse = |_| Mistake::new(start..self.at, format!("`{text}` is not a number"));
        self.push(Kind::Number(text.parse().map_err(refuse)?), start)
    }

    /// A word, a step's named result such as `factors.u`, or anything between backticks.
    fn name(&mut self) -> Result<&'t str, Mistake> {
        let start = self.start();
        if !self.take("`") {
            let mut is_first = true;
            let word = self.take_while(|c| {
                let may_be_dot = !std::mem::take(&mut is_first);
                in_word(c) || (c == '.' && may_be_dot)
            });
            return if word.is_empty() {
                Err(self.expected("a name or a number"))
            } else {
                Ok(word)
            };
        }
        let name = self.take_while(|c| c != '`');
        let unclosed = || Mistake::new(start..start + 1, "this backtick is never closed");
        self.take("`").then_some(name).ok_or_else(unclosed)
    }

    /// The value whose name has just been read, or one of its hops.
    fn leaf(&mut self, name: &str, column: bool, start: usize) -> Parsed {
        let mut name = name.to_owned();
        if self.take("[") {
            let bracket = self.at - 1;
            match self.take_while(|c| c != ']').trim().parse::<u32>() {
                Ok(hop) if self.take("]") => name = format!("{name}[{hop}]"),
                _ => {
                    let problem =
                        "brackets hold the number of a hop; `select` takes rows or columns";
                    return Err(Mistake::new(bracket..self.at, problem));
                }
            }
        }
        let (leaf, leaves) =
            (Leaf { operand: name.into(), column, span: start..self.at }, &mut self.made.leaves);
        let known =
            leaves.iter().position(|old| old.operand == leaf.operand && old.column == column);
        let index = known.unwrap_or_else(|| {
            leaves.push(leaf);
            leaves.len() - 1
        });
        self.push(Kind::Leaf(index), start)
    }

    /// What an entry has under the name that has just been read.
    fn entry_leaf(&mut self, name: &str, quoted: bool, start: usize) -> Parsed {
        let mut vector = name.to_owned();
        while self.take("[") {
            let bracket = self.at - 1;
            let index = self.take_while(|c| c != ']').trim();
            match (self.take("]"), index, index.parse::<u32>()) {
                (true, "row", _) => {
                    return self.entry_input(EntryInput::AtRow(vector.into()), start);
                }
                (true, "col", _) => {
                    return self.entry_input(EntryInput::AtColumn(vector.into()), start);
                }
                (true, _, Ok(hop)) if vector == name => vector = format!("{name}[{hop}]"),
                _ => {
                    let problem = "brackets hold `row` or `col`, after the number of any hop";
                    return Err(Mistake::new(bracket..self.at, problem));
                }
            }
        }
        match &*vector {
            "value" if !quoted => self.entry_input(EntryInput::Value, start),
            "row" if !quoted => self.entry_input(EntryInput::Row, start),
            "col" if !quoted => self.entry_input(EntryInput::Column, start),
            _ => {
                let problem = format!(
                    "an entry has `value`, `row` and `col`; a vector is read as `{vector}[row]` or \
                     `{vector}[col]`"
                );
                Err(Mistake::new(start..self.at, problem))
            }
        }
    }

    /// The rest of `random(seed)`.
    fn random(&mut self, start: usize) -> Parsed {
        match self.take_while(|c| c != ')').trim().parse() {
            Ok(seed) if self.take(")") => self.entry_input(EntryInput::Random(seed), start),
            _ => {
                let problem = "`random(seed)` takes one whole number, such as `random(0)`";
                Err(Mistake::new(start..self.at, problem))
            }
        }
    }

    fn entry_input(&mut self, input: EntryInput, start: usize) -> Parsed {
        let inputs = self.entry_inputs.get_or_insert_default();
        let index = inputs.iter().position(|(known, _)| *known == input).unwrap_or_else(|| {
            inputs.push((input, start..self.at));
            inputs.len() - 1
        });
        self.push(Kind::Leaf(index), start)
    }

    fn call(&mut self, name: &str, start: usize) -> Parsed {
        let Some(&(name, wanted)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            let names: Vec<_> = FUNCTIONS.iter().map(|&(name, _)| name).collect();
            let problem = match format!("row_{name}") {
                by_row if names.contains(&&*by_row) => {
                    format!("unknown function `{name}`; did you mean `{by_row}`?")
                }
                _ => unknown("function", name, &names),
            };
            return Err(Mistake::new(start..self.at, problem));
        };
        if self.entry_inputs.is_some() && (needs_rows(name) || name.starts_with("col")) {
            let problem = format!(
                "`{name}` is for `map`, and not for single entries. Compute a vector in an earlier \
                 step and read it as `v[row]`, or give the operand a view with a `norm`"
            );
            return Err(Mistake::new(start..self.at, problem));
        }
        let open = self.start();
        self.take("(");
        if name == "column" {
            let start = self.start();
            let leaf = self.name().and_then(|name| self.leaf(name, true, start))?;
            return self.close(open, "`)`, since `column` takes one name").map(|()| leaf);
        }
        let mut arguments = Vec::new();
        while if arguments.is_empty() { !self.ahead().starts_with(')') } else { self.take(",") } {
            arguments.push(self.comparison()?);
        }
        self.close(open, "an operator, `,` or `)`")?;
        let (given, count) = (arguments.len(), wanted.len());
        if given != count {
            let plural = if count == 1 { "" } else { "s" };
            let hint = if (name, given) == ("max", 1) { "; `row_max` gives a row's" } else { "" };
            let problem = format!(
                "`{name}({})` takes {count} argument{plural}, not {given}{hint}",
                wanted.join(", ")
            );
            return Err(Mistake::new(start..self.at, problem));
        }
        self.push(Kind::Call(name, arguments), start)
    }

    fn close(&mut self, open: usize, otherwise: &str) -> Result<(), Mistake> {
        match self.ahead() {
            "" => Err(Mistake::new(open..open + 1, "this parenthesis is never closed")),
            _ if self.take(")") => Ok(()),
            _ => Err(self.expected(otherwise)),
        }
    }

    fn push(&mut self, kind: Kind, start: usize) -> Parsed {
        let (span, terms) = (start..self.at, &mut self.made.terms);
        if terms.len() == MOST_TERMS {
            let problem = format!("this has over {MOST_TERMS} terms; make a step of a part");
            return Err(Mistake::new(span, problem));
        }
        terms.push(Term { kind, span });
        Ok(terms.len() - 1)
    }

    fn expected(&self, what: &str) -> Mistake {
        let (start, ahead) = (self.start(), self.ahead());
        let Some(first) = ahead.chars().next() else {
            return Mistake::new(self.at..self.at, format!("the expression ends without {what}"));
        };
        let len = ahead.find(|c| !in_word(c)).unwrap_or(ahead.len()).max(first.len_utf8());
        let hint = match &ahead[..len] {
            "^" => "; a power is `pow(x, y)`",
            "=" => "; equality is `==`",
            "@" => "; a product of matrices is a `matmul` step",
            "&" | "and" => "; where both of two conditions hold is `(a) * (b)`",
            "|" | "or" => "; where either of two conditions holds is `max(a, b)`",
            _ => "",
        };
        Mistake::new(start..start + len, format!("expected {what}, not `{}`{hint}", &ahead[..len]))
    }

    /// What is left, from its first character that is not a space.
    fn ahead(&self) -> &'t str {
        self.made.text[self.at..].trim_start()
    }

    fn start(&self) -> usize {
        self.made.text.len() - self.ahead().len()
    }

    fn take(&mut self, token: &str) -> bool {
        let found = self.ahead().starts_with(token);
        if found {
            self.at = self.start() + token.len();
        }
        found
    }

    fn take_any(&mut self, tokens: &[&'static str]) -> Option<&'static str> {
        tokens.iter().copied().find(|token| self.take(token))
    }

    fn take_while(&mut self, mut belongs: impl FnMut(char) -> bool) -> &'t str {
        let (start, ahead) = (self.start(), self.ahead());
        let taken = &ahead[..ahead.find(|c| !belongs(c)).unwrap_or(ahead.len())];
        self.at = start + taken.len();
        taken
    }
}

fn in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_mistake_is_pointed_at() {
        for (text, marked, problem) in [
            ("x + sqr(y)", "sqr", "did you mean `sqrt`"),
            ("mean(x)", "mean", "row_mean"),
            ("2 * clamp(x, 0)", "clamp(x, 0)", "`clamp(x, low, high)` takes 3 arguments, not 2"),
            ("abs()", "abs()", "takes 1 argument, not 0"),
            ("(x + (y)", "(", "never closed"),
            ("x + y)", ")", "expected an operator"),
            ("é é2", "é2", "expected an operator"),
            ("x *", "", "ends without a name"),
            ("x ^ 2", "^", "pow"),
            ("0 < x <= 1", "<=", "do not chain"),
            ("x + 1.2.3", "1.2.3", "not a number"),
            ("x[:, 0]", "[:, 0", "`select`"),
            ("column(v + 1)", "+", "takes one name"),
            ("1 + 2", "1 + 2", "names no input"),
        ] {
            let mistake = Expression::parse(text).unwrap_err();
            assert!(mistake.problem.contains(problem), "{text}: {}", mistake.problem);
            assert_eq!(&text[mistake.span], marked, "{text}");
        }
    }

    #[test]
    fn a_mistake_over_entries_is_pointed_at() {
        for (text, marked, problem) in [
            ("value * degree", "degree", "`degree[row]`"),
            ("v[column]", "[column]", "`row` or `col`"),
            ("hops[2][3][row]", "[3]", "`row` or `col`"),
            ("random(-1) < 0.5", "random(-1", "whole number"),
            ("value / row_sum(value)", "row_sum", "is for `map`"),
        ] {
            let mistake = EntryExpression::parse(text).unwrap_err();
            assert!(mistake.problem.contains(problem), "{text}: {}", mistake.problem);
            assert_eq!(&text[mistake.span], marked, "{text}");
        }
    }

    #[test]
    fn no_length_or_depth_overflows_the_stack() {
        for opening in ["(", "-", "abs(", "x ** ", "x + "] {
            let text = opening.repeat(1 << 20) + "x";
            let shown = Expression::parse(&text).unwrap_err().shown_in(&text);
            assert!(shown.contains("make a step") && shown.len() < 500, "{shown}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000,
            rng_seed: prop::test_runner::RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_is_read_or_pointed_at(text in r"([-+*/()<=,.`\[\] \né1ex]|max\(|column\(){0,9}") {
            match Expression::parse(&text) {
                Ok(read) => prop_assert!(read.terms.iter().all(|t| text.get(t.span.clone()).is_some())),
                Err(mistake) => prop_assert!(mistake.shown_in(&text).ends_with('^')),
            }
        }
    }
}
