//! The files that report on a job: its report, its trace and its picture.

use std::path::{Path, PathBuf};

use spmill_storage::{Disk, Draft};

use super::shards::under_free_tag;
use crate::{
    Error, ErrorKind, Report, Result,
    observe::{
        picture,
        timing::{Details, Recorder, Timeline, Trace},
    },
    step::{formats::extension, shard::Shard},
};

/// The path of each file that is wanted.
#[derive(Default)]
pub struct ReportPaths {
    pub report: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub picture: Option<PathBuf>,
}

impl ReportPaths {
    pub fn iter(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.report, &self.trace, &self.picture].into_iter().flatten()
    }
}

/// The drafts of those files. They are begun before the job, so that a bad path is found at once.
pub struct ReportFiles {
    report: Option<Draft>,
    trace: Option<Draft>,
    picture: Option<Draft>,
}

impl ReportFiles {
    /// Begins the files, and has the `recorder` keep the details that they need.
    pub fn begin(paths: ReportPaths, shard: Option<Shard>, recorder: &Recorder) -> Result<Self> {
        let report = paths.report.map(|path| begin(&path, "report", "json", shard)).transpose()?;
        let trace = paths.trace.map(|path| begin(&path, "trace", "json", shard)).transpose()?;
        let picture =
            paths.picture.map(|path| begin(&path, "picture", "svg", shard)).transpose()?;
        if trace.is_some() || picture.is_some() {
            recorder.record_to(Details {
                trace: trace.as_ref().map(|draft| Trace::new(draft.file())),
                timeline: picture.as_ref().map(|_| Timeline::new()),
            });
        }
        Ok(Self { report, trace, picture })
    }

    pub fn publish(self, report: &Report, recorder: &Recorder) -> Result<()> {
        let mut details = recorder.take_details();
        details.record_forecast(report);
        if let Some(draft) = self.report {
            let text = serde_json::to_string_pretty(report).expect("a report is plain data") + "\n";
            draft.publish_bytes(text.as_bytes())?;
        }
        if let Some((draft, timeline)) = self.picture.zip(details.timeline) {
            draft.publish_bytes(picture::draw(report, &timeline).as_bytes())?;
        }
        if let Some((draft, trace)) = self.trace.zip(details.trace) {
            trace.finish().map_err(spmill_storage::Error::io("write", draft.file().path()))?;
            draft.publish()?;
        }
        Ok(())
    }
}

/// Begins one file. All the shards of a job may be given the same path, and the last to end keeps it.
fn begin(path: &Path, what: &str, usual_extension: &str, shard: Option<Shard>) -> Result<Draft> {
    if path.is_file() && extension(path) != usual_extension {
        let problem = format!(
            "{} is in the way; a {what} replaces only a file named .{usual_extension}",
            path.display()
        );
        return Err(Error::new(ErrorKind::Exists, problem).with_path(path));
    }
    let Some(shard) = shard else { return Ok(Draft::begin(&Disk::new(None), path)?) };
    under_free_tag(shard, |tag| {
        let disk = Disk::new(None);
        disk.tag_drafts(tag);
        Draft::begin(&disk, path)
    })
}
