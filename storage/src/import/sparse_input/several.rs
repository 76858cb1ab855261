//! Several sparse inputs as one matrix, which has the entries of all of them in order.
//!
//! A store that comes first is being added to: it stands as it is, and the keys that orient entries
//! apply to the rest. If stores have ids, their nodes keep their numbers, and new nodes follow.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use spmill_matrix::{Reading, Relabel};

use super::{Listed, Preparation};
use crate::{
    checkpoint::IoContext,
    entries::{Chain, EntrySource},
    ids::{AxesIds, Ids, saved::SavedIds},
    import::{plan::ImportPlan, prepared::Prepared, relabel::Relabeler, renumber, update::Updated},
    io::{Error, Result},
    store::Store,
};

/// One of the inputs.
#[expect(clippy::large_enum_variant, reason = "there is one for each file")]
pub(crate) enum Part {
    Store(Store, Option<SavedIds>),
    Listed(Box<Listed>),
}

impl Part {
    fn name(&self) -> &Path {
        match self {
            Self::Store(store, _) => store.file().path(),
            Self::Listed(listed) => &listed.name,
        }
    }

    fn source(&self) -> Arc<dyn EntrySource> {
        match self {
            Self::Store(store, _) => Arc::new(store.clone()),
            Self::Listed(listed) => listed.source.clone(),
        }
    }

    fn saved_ids(&self) -> Option<&SavedIds> {
        if let Self::Store(_, ids) = self { ids.as_ref() } else { None }
    }

    fn relabeler(&self) -> Option<&Relabeler> {
        let Self::Listed(listed) = self else { return None };
        if let Preparation::Relabel(relabeler) = listed.preparation.as_deref()? {
            Some(relabeler)
        } else {
            None
        }
    }
}

pub(crate) struct Several {
    name: PathBuf,
    parts: Vec<Part>,
    reading: Reading,
}

impl Several {
    /// Joins `parts`, which were opened with `reading`. Messages call them `name`.
    pub fn listed(name: &Path, parts: Vec<Part>, reading: Reading) -> Result<Listed> {
        let has_ids = |part: &Part| part.saved_ids().is_some() || part.relabeler().is_some();
        if let Some(plain) = parts.iter().find(|part| !has_ids(part))
            && parts.iter().any(has_ids)
        {
            let problem = "its nodes are numbers, but those of the inputs that it is listed with \
                           are ids; list its edges by their ids, or use numbers in all of them";
            return Err(Error::invalid(plain.name(), problem));
        }
        let (mut bytes, mut notes) = (0, Vec::new());
        for part in &parts {
            match part {
                Part::Store(store, _) => bytes += store.file().size(),
                Part::Listed(listed) if listed.reading.undirected != reading.undirected => {
                    let problem = format!(
                        "it says that it is undirected, unlike the inputs that it is listed with; use {}",
                        spmill_matrix::option!("undirected" = true)
                    );
                    return Err(Error::invalid(&listed.name, problem));
                }
                Part::Listed(listed) => {
                    bytes += listed.bytes;
                    notes.extend_from_slice(&listed.notes);
                }
            }
        }
        let several = Self { name: name.into(), parts, reading };
        let sources = several.parts.iter().map(|part| (part.name().into(), part.source()));
        let chain = Arc::new(Chain(sources.collect()));
        let preparation = match several.relabeler(&several.parts) {
            Some(relabeler) => Preparation::Relabel(relabeler),
            None => Preparation::Join(several),
        };
        let listed =
            Listed::shared(chain, Some(preparation), name, "several inputs", bytes, reading)?;
        Ok(listed.with_notes(notes))
    }

    /// Returns one relabeler for all of `parts`, if each is edges with ids.
    fn relabeler(&self, parts: &[Part]) -> Option<Relabeler> {
        let mut all = parts.first()?.relabeler()?.clone();
        for part in &parts[1..] {
            all.append(part.relabeler()?.clone(), &self.name);
        }
        Some(all)
    }

    fn first_saved_ids(&self) -> Option<&SavedIds> {
        self.parts.iter().find_map(Part::saved_ids)
    }

    /// Whether the rows, and whether the columns, get ids.
    pub fn axes_with_ids(&self) -> [bool; 2] {
        self.first_saved_ids().map_or([false; 2], SavedIds::axes)
    }

    /// The number of lists of ids that the matrix gets.
    pub fn maps(&self) -> usize {
        match self.first_saved_ids() {
            Some(saved) if !saved.is_per_axis() => 1,
            Some(saved) if saved.axes() == [true; 2] => 2,
            _ => 0,
        }
    }

    /// Numbers any ids and, if a store is being added to, sorts what is added.
    pub(super) fn prepare(&self, io: IoContext<'_>) -> Result<Prepared> {
        // A store that has still to be mirrored must be sorted like anything else.
        let (old, added) = match self.parts.split_first() {
            Some((Part::Store(store, _), added))
                if store.stats().symmetric || !self.reading.undirected =>
            {
                (Some(store), added)
            }
            _ => (None, &self.parts[..]),
        };
        let transposes = self.reading.transpose && !self.reading.undirected;
        let mut ids = self.ids_of_stores(old.is_some() && transposes, io)?;
        let mut sources = Vec::new();
        let both_have_ids =
            |one: &Part, next: &Part| one.relabeler().and(next.relabeler()).is_some();
        for (index, parts) in added.chunk_by(both_have_ids).enumerate() {
            let io = IoContext { checkpoint: &io.checkpoint.child(index), ..io };
            sources.push((parts[0].name().into(), self.numbered(parts, &mut ids, io)?));
        }
        let chain = Chain(sources);

        let [rows, columns] = ids.clone();
        let maps = Vec::from_iter([columns, rows].into_iter().flatten().take(self.maps()));
        if maps.len() < self.maps() {
            let problem =
                "the ids that lie beside its store are not the store's; import the store again";
            return Err(Error::invalid(&self.name, problem));
        }
        let Some(old) = old else {
            return Ok(Prepared { ids, maps, ..Prepared::of(Arc::new(chain)) });
        };
        if transposes || self.reading.offset.is_some_and(|offset| offset != [0; 2]) {
            io.progress.note(&format!(
                "{} stands as it is; \0--transpose\0 and \0--offset\0 apply to what is added to it",
                old.file().path().display()
            ));
        }
        let plan = ImportPlan::new(&chain.meta(), &self.reading);
        ids.rotate_left(plan.is_ok_and(|plan| plan.transpose).into());
        let source = Updated::new(old, &chain, self.name.clone(), &self.reading, io)?;
        Ok(Prepared { source, reading: Some(Reading::default()), ids, maps })
    }

    /// Whether one list names both the rows and the columns.
    fn shares_ids(&self) -> bool {
        self.reading.relabel != Relabel::Separate
    }

    /// Returns the ids of all the stores in turn, as the added entries list them. The first store's
    /// axes are the other way round if it `is_transposed` already.
    fn ids_of_stores(&self, is_transposed: bool, io: IoContext<'_>) -> Result<AxesIds> {
        let mut stores =
            self.parts.iter().filter_map(|part| Some((part.name(), part.saved_ids()?)));
        let Some((name, first)) = stores.next() else { return Ok([None, None]) };
        let mut known = first.ids(io)?;
        known.rotate_left(is_transposed.into());
        for (other, saved) in stores {
            for (axis, more) in saved.ids(io)?.into_iter().enumerate() {
                let axis = if self.shares_ids() { 0 } else { axis };
                known[axis] = match (&known[axis], more) {
                    (Some(known), Some(more)) => Some(known.extended(&more, name, io)?),
                    (None, None) => None,
                    _ => {
                        let problem = format!("it has ids on other axes than {}", name.display());
                        return Err(Error::invalid(other, problem));
                    }
                };
            }
        }
        if self.shares_ids() {
            known[1] = known[0].clone();
        }
        Ok(known)
    }

    /// Returns the entries of one part, or of neighbouring lists of edges with ids, in the numbers of
    /// the `known` ids. New ids are added to those.
    fn numbered(
        &self,
        parts: &[Part],
        known: &mut AxesIds,
        io: IoContext<'_>,
    ) -> Result<Arc<dyn EntrySource>> {
        if let Some(relabeler) = self.relabeler(parts) {
            let Prepared { source, ids, .. } =
                relabeler.extending(known, self.shares_ids()).number(io)?;
            *known = ids;
            return Ok(source);
        }
        match &parts[0] {
            Part::Listed(listed) => {
                Ok(listed.numbered(io)?.as_ref().unwrap_or(listed).source.clone())
            }
            Part::Store(store, None) => Ok(Arc::new(store.clone())),
            Part::Store(store, Some(saved)) => {
                let mut store = store.clone();
                for (axis, lists) in saved.ids(io)?.iter().zip(&*known).enumerate() {
                    if let (Some(own), Some(all)) = lists {
                        store = self.in_order_of(&store, axis, own, all, io)?;
                    }
                }
                Ok(Arc::new(store))
            }
        }
    }

    /// Returns a store whose `axis` has its `own` ids, numbered as they are among `all`.
    fn in_order_of(
        &self,
        store: &Store,
        axis: usize,
        own: &Ids,
        all: &Ids,
        io: IoContext<'_>,
    ) -> Result<Store> {
        if own.first_difference(all, io)?.is_none() {
            return Ok(store.clone());
        }
        Store::once_in(axis, io, |to, io| {
            renumber(store, axis, (&own.positions_in(all, &self.name, io)?, all.count()), to, io)
        })
    }
}
