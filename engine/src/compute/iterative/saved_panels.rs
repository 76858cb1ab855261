//! The panels of an iteration that have been saved: those that are finished, and those on their way.
//!
//! A column's values at a hop do not depend on the panel that it is in, so a later run may go on from
//! any part of any saved panel.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use spmill_storage::{checkpoint::CheckpointScope, dense::Dense};

use super::workspace::Workspace;
use crate::Result;

/// How far some columns have come.
#[derive(Clone, Serialize, Deserialize)]
pub struct PanelState {
    pub columns: Range<u64>,
    /// The hops that have been taken.
    pub hops: u32,
    /// For each column, whether its last hop still changed it too much.
    pub is_moving: Vec<bool>,
}

impl PanelState {
    pub fn fresh(columns: Range<u64>) -> Self {
        Self { is_moving: columns.clone().map(|_| true).collect(), columns, hops: 0 }
    }

    pub fn is_finished(&self, most_hops: u32) -> bool {
        self.hops == most_hops || !self.is_moving.contains(&true)
    }
}

#[derive(Clone)]
pub struct SavedPanel {
    pub state: PanelState,
    pub values: Dense<'static>,
    checkpoint: CheckpointScope,
}

impl SavedPanel {
    /// Returns the state of some of its columns, and where those are among its values.
    pub fn part(&self, columns: Range<u64>) -> (PanelState, Range<u64>) {
        let [start, end] = [columns.start, columns.end].map(|at| at - self.state.columns.start);
        let is_moving = self.state.is_moving[start as usize..end as usize].to_vec();
        (PanelState { columns, hops: self.state.hops, is_moving }, start..end)
    }
}

pub struct SavedPanels {
    checkpoint: CheckpointScope,
    panels: Vec<SavedPanel>,
}

impl SavedPanels {
    /// Finds the panels of so many `rows` that an earlier run saved whole.
    pub fn open(checkpoint: CheckpointScope, rows: u64, space: &Workspace<'_>) -> Result<Self> {
        let mut panels = Vec::new();
        for checkpoint in checkpoint.children() {
            if let Some(state) = checkpoint.state::<PanelState>()
                && let shape = [rows, state.is_moving.len() as u64]
                && let Some(values) = space.saved(&checkpoint, shape, space.real)?
            {
                panels.push(SavedPanel { state, values, checkpoint });
            } else {
                checkpoint.clear();
            }
        }
        Ok(Self { checkpoint, panels })
    }

    /// Returns the panel in which a column has come furthest.
    pub fn furthest_with(&self, column: u64) -> Option<SavedPanel> {
        let with_it = self.panels.iter().filter(|panel| panel.state.columns.contains(&column));
        with_it.max_by_key(|panel| panel.state.hops).cloned()
    }

    /// Saves a panel, and drops those that it leaves with no use. All earlier columns are finished.
    pub fn save(
        &mut self,
        state: &PanelState,
        values: &Dense<'_>,
        space: &Workspace<'_>,
    ) -> Result<Dense<'static>> {
        let PanelState { columns, hops, .. } = state;
        let checkpoint = self.checkpoint.child(format_args!("{columns:?} at {hops}"));
        let values = space.save(values, &checkpoint)?;
        checkpoint.set_state(state);
        let is_outdated =
            |old: &mut SavedPanel| old.state.columns.end == columns.end && old.state.hops < *hops;
        self.panels.extract_if(.., is_outdated).for_each(|old| old.checkpoint.clear());
        self.panels.push(SavedPanel { state: state.clone(), values: values.clone(), checkpoint });
        Ok(values)
    }
}
