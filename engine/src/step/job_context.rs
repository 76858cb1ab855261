//! What all the steps of a job share.

use std::{path::PathBuf, sync::Arc};

use spmill_matrix::{Bytes, FrontEnd};
use spmill_planner::{job::Job, schedule::Machine};
use spmill_storage::{
    Disk, File, IoContext, Progress, Store, checkpoint::CheckpointScope, record::JobRecords,
};

use super::{checkpoints, shard::Shard};
use crate::{
    Result,
    data::{
        graph::Graph,
        stamps::InputStamps,
        table::{GraphForm, ValueKey},
    },
    exec::host::{ExecContext, Host},
    observe::timing::Recorder,
};

/// A job, and the machine, the folders and the listeners that it runs with.
pub struct JobContext<'a> {
    pub job: &'a Job,
    pub shard: Option<Shard>,
    /// Whether every operand and result is a file. A job on the caller's memory keeps no checkpoints.
    pub is_resumable: bool,
    pub host: Host,
    /// The size up to which a result that only later steps read is held in memory.
    pub held_result_bytes: u64,
    pub disk: Arc<Disk>,
    pub scratch: PathBuf,
    pub stamps: InputStamps<'a>,
    /// The records that say which job wrote each output.
    pub records: JobRecords,
    /// The root of the job's checkpoints. It keeps nothing until the job's journal is opened.
    pub checkpoint: CheckpointScope,
    /// The interface through which the job was started.
    pub front_end: FrontEnd,
    pub progress: &'a dyn Progress,
    pub recorder: &'a Recorder,
}

impl JobContext<'_> {
    /// Returns a context for storage that has the whole budget and keeps no checkpoints.
    pub fn io(&self) -> IoContext<'_> {
        let machine = self.host.machine();
        IoContext {
            disk: &self.disk,
            scratch: &self.scratch,
            checkpoint: const { &CheckpointScope::NONE },
            memory: Bytes(machine.spare()),
            threads: machine.threads,
            progress: self.progress,
        }
    }

    /// Has `make` write a form of a sparse value, unless an earlier run or another shard has.
    pub fn make_graph_form(
        &self,
        key: &ValueKey,
        form: GraphForm,
        io: IoContext<'_>,
        make: impl FnOnce(File, IoContext<'_>) -> Result<Store>,
    ) -> Result<Graph<'static>> {
        let checkpoint = checkpoints::graph_form(&self.checkpoint, key, form);
        let store = Store::once(&checkpoint, checkpoint.file(io)?, io, make)?;
        self.stamps.check()?;
        checkpoint.share()?;
        Ok(Graph::Stored(store))
    }

    /// Returns a context for computing on the devices of `machine`.
    pub fn exec(&self, machine: Machine) -> ExecContext<'_> {
        self.host.exec_context(machine, self.io(), self.recorder)
    }
}
