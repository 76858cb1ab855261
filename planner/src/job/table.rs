//! One table of a plan. Its keys are taken one by one, so the keys that it accepts are exactly
//! those that its reader asks for.

use std::{
    mem,
    ops::Range,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::IntoDeserializer};
use spmill_matrix::{nearest, unknown};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

/// The bytes of the plan's text that are wrong, and what is wrong with them.
pub(super) type ParseError = (Range<usize>, String);

/// A value in a plan, with its place in the text.
pub(super) type PlanValue<'a> = Spanned<DeValue<'a>>;

pub(super) fn deserialize<'a, T: Deserialize<'a>>(value: PlanValue<'a>) -> Result<T, ParseError> {
    let span = value.span();
    T::deserialize(value.into_deserializer()).map_err(|error| (span, error.message().into()))
}

pub(super) struct PlanTable<'a> {
    span: Range<usize>,
    entries: DeTable<'a>,
    /// The keys that the table is known to accept.
    known: Vec<&'static str>,
    /// The folder that paths are relative to.
    pub folder: &'a Path,
}

impl<'a> PlanTable<'a> {
    /// Returns the top table of a plan's text.
    pub fn parse(text: &'a str, folder: &'a Path) -> Result<Self, ParseError> {
        let entries = DeTable::parse(text)
            .map_err(|error| (error.span().unwrap_or(0..0), error.message().into()))?;
        Ok(Self { span: 0..0, entries: entries.into_inner(), known: Vec::new(), folder })
    }

    /// Opens one of this table's values as a table.
    pub fn child(&self, value: PlanValue<'a>) -> Result<Self, ParseError> {
        let (span, folder) = (value.span(), self.folder);
        match value.into_inner() {
            DeValue::Table(entries) => Ok(Self { span, entries, known: Vec::new(), folder }),
            other => Err((span, format!("expected a table, not this {}", other.type_str()))),
        }
    }

    /// Has `fields` take the keys that it knows, and fails if any key is left over.
    pub fn read<T>(
        mut self,
        fields: impl Fn(&mut Self) -> Result<T, ParseError>,
    ) -> Result<T, ParseError> {
        let value = fields(&mut self)?;
        match self.entries.keys().min_by_key(|key| key.span().start) {
            Some(key) => Err((key.span(), unknown("key", key.get_ref(), &self.known))),
            None => Ok(value),
        }
    }

    /// Declares a key ahead of taking it, so that it is not mistaken for a misspelling of another.
    pub fn accept(&mut self, key: &'static str) {
        if !self.known.contains(&key) {
            self.known.push(key);
        }
    }

    pub fn take(&mut self, key: &'static str) -> Option<PlanValue<'a>> {
        self.accept(key);
        self.entries.remove(key)
    }

    /// Takes a key that must be there. A missing key has most often been mistyped, and the error
    /// then points at the misspelling.
    pub fn take_required(&mut self, key: &'static str) -> Result<PlanValue<'a>, ParseError> {
        self.take(key).ok_or_else(|| {
            let is_misspelling =
                |found: &str| !self.known.contains(&found) && nearest(found, [key]).is_some();
            match self.entries.keys().find(|found| is_misspelling(found.get_ref())) {
                Some(found) => (found.span(), unknown("key", found.get_ref(), &[key])),
                None => (self.span.clone(), format!("this needs the key `{key}`")),
            }
        })
    }

    /// Takes every entry of a table whose keys are the user's own names.
    pub fn take_all(&mut self) -> DeTable<'a> {
        mem::take(&mut self.entries)
    }

    pub fn get<T: Deserialize<'a>>(&mut self, key: &'static str) -> Result<Option<T>, ParseError> {
        self.take(key).map(deserialize).transpose()
    }

    pub fn need<T: Deserialize<'a>>(&mut self, key: &'static str) -> Result<T, ParseError> {
        self.take_required(key).and_then(deserialize)
    }

    pub fn path(&mut self, key: &'static str) -> Result<Option<PathBuf>, ParseError> {
        Ok(self.get::<PathBuf>(key)?.map(|path| self.folder.join(path)))
    }

    /// Reads the table under `key`, if there is one, with `fields`.
    pub fn table<T>(
        &mut self,
        key: &'static str,
        fields: impl Fn(&mut Self) -> Result<T, ParseError>,
    ) -> Result<Option<T>, ParseError> {
        self.take(key).map(|value| self.child(value)?.read(fields)).transpose()
    }
}
