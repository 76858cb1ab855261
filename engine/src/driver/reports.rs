//! The files that tell of a job: its report, its trace and its picture.

use std::path::{Path, PathBuf};

use spmill_storage::{Disk, Draft};

use super::{Session, claim, output::extension, sharing::under_free_tag};
use crate::{
    Error, ErrorKind, Report, Result, Shard,
    observe::{
        picture,
        timing::{Details, Timeline, Trace},
    },
};

/// Where they go, if they are wanted.
#[derive(Default)]
pub struct Reports {
    pub report: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub picture: Option<PathBuf>,
}

impl Session<'_> {
    /// Checks all that the job would write, does `work`, and tells of it. The files for that are
    /// begun first: hours later is too late.
    pub fn reporting(
        self,
        Reports { report, trace, picture }: Reports,
        work: impl FnOnce(Self) -> Result<Report>,
    ) -> Result<Report> {
        let (outputs, recorder) = (self.outputs(), self.recorder);
        let wanted = [&report, &trace, &picture].into_iter().flatten();
        claim::distinct(outputs.iter().chain(wanted).map(PathBuf::as_path), self.job)?;
        let json = report.map(|path| begin(&path, "report", "json", self.shard)).transpose()?;
        let trace = trace.map(|path| begin(&path, "trace", "json", self.shard)).transpose()?;
        let svg = picture.map(|path| begin(&path, "picture", "svg", self.shard)).transpose()?;
        if trace.is_some() || svg.is_some() {
            recorder.record_to(Details {
                trace: trace.as_ref().map(|staged| Trace::new(staged.file())),
                timeline: svg.as_ref().map(|_| Timeline::new()),
            });
        }

        let report = work(self)?;
        let mut details = recorder.take_details();
        details.foretell(&report);
        if let Some(staged) = json {
            let text = serde_json::to_string_pretty(&report).expect("a report is plain data");
            publish(staged, &(text + "\n"))?;
        }
        if let Some((staged, timeline)) = svg.zip(details.timeline) {
            publish(staged, &picture::draw(&report, &timeline))?;
        }
        if let Some((staged, trace)) = trace.zip(details.trace) {
            trace.finish().map_err(spmill_storage::Error::io("write", staged.file().path()))?;
            staged.publish()?;
        }
        Ok(report)
    }
}

/// Shards may all be given one path, which then tells of the last to end.
fn begin(path: &Path, what: &str, usual: &str, shard: Option<Shard>) -> Result<Draft> {
    if path.is_file() && extension(path) != usual {
        let problem = format!("is in the way; a {what} replaces only a file named .{usual}");
        return Err(Error::new(ErrorKind::Exists, format!("{} {problem}", path.display())));
    }
    let Some(shard) = shard else { return Ok(Draft::begin(&Disk::new(None), path)?) };
    under_free_tag(shard, |tag| {
        let disk = Disk::new(None);
        disk.tag_drafts(tag);
        Draft::begin(&disk, path)
    })
}

fn publish(staged: Draft, text: &str) -> Result<()> {
    Ok(staged.publish_bytes(text.as_bytes())?)
}
