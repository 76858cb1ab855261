//! What held a job back, and what would most likely help.

use std::{fmt, sync::OnceLock};

use serde::Serialize;
use spmill_matrix::{FrontEnd, option};

use super::Report;

/// The link is the bottleneck if it is busy for this share of the time spent waiting for a GPU.
const FULL_LINK: f64 = 0.7;

/// The resource that was busy for longest.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Bottleneck {
    /// `disk`, `link`, `kernel` or `parsing`.
    pub resource: &'static str,
    /// The share of the job's time for which it was busy, from 0 to 1.
    pub share: f64,
    /// The one change that is most likely to help.
    pub advice: &'static str,
}

/// What advice depends on, beyond the report.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub has_idle_cores: bool,
    pub has_gpu: bool,
    /// Whether the job used so much of its budget that a larger one might change its schedules.
    pub is_cramped: bool,
    /// Whether the time counted as parsing went mostly into printing results.
    pub prints: bool,
    /// How the advice spells the names of options.
    pub front_end: FrontEnd,
}

/// Formats advice that names an option, as a `&'static str`. It is spelled once for each front end.
macro_rules! advice {
    ($front_end:expr, $($text:tt)+) => {{
        static SPELLED: [OnceLock<String>; 3] = [const { OnceLock::new() }; 3];
        SPELLED[$front_end as usize].get_or_init(|| $front_end.spell(&format!($($text)+))).as_str()
    }};
}

impl Bottleneck {
    pub(crate) fn of(report: &Report, circumstances: Circumstances) -> Option<Self> {
        let Circumstances { has_idle_cores, has_gpu, is_cramped, prints, front_end } =
            circumstances;
        let busy = report.busy_seconds;
        let longest = report.steps.iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
        let (on_gpu, is_product) = (longest.device != "cpu", longest.schedule.is_some());
        let is_cut = is_product && longest.col_chunks.max(longest.inner_chunks) > 1;
        let is_all_sparse =
            matches!(longest.schedule.as_deref(), Some("row sweep" | "sorted terms"));
        let suits_gpu =
            is_product && !is_all_sparse && matches!(&*longest.op, "matmul" | "propagate");
        let has_files = report.bytes_read > 0 || report.bytes_written > 0;

        let (disk, link) = (busy.read.max(busy.write) * f64::from(has_files), busy.link);
        let kernel = if link >= FULL_LINK * busy.compute { 0.0 } else { busy.compute };
        let all = [("parsing", busy.parse), ("disk", disk), ("link", link), ("kernel", kernel)];
        let (resource, seconds) = all.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let more_memory = advice!(front_end, "a larger {}", option!("memory"));
        let more_cores = advice!(front_end, "more cores for {}", option!("threads"));
        let advice = match resource {
            "parsing" if prints => "an output in .npy or .spm",
            "parsing" | "kernel" if has_idle_cores && !on_gpu => {
                advice!(front_end, "more {}", option!("threads"))
            }
            "parsing" if longest.op == "convert" && is_cramped => more_memory,
            "parsing" if longest.op == "convert" => more_cores,
            "parsing" => "inputs in .npy and .spm, which `spmill export` and `import` make once",
            _ if is_cut && on_gpu => advice!(front_end, "a larger {}", option!("device_memory")),
            _ if is_cut && is_cramped => more_memory,
            "disk" if busy.write > busy.read => {
                advice!(front_end, "a faster disk, or a narrower {}", option!("dtype"))
            }
            "disk" => advice!(front_end, "a larger {}, or a faster disk", option!("page_cache")),
            "link" => advice!(front_end, "a narrower {}", option!("dtype")),
            _ if on_gpu => advice!(front_end, "more {}", option!("streams")),
            _ if has_gpu && suits_gpu => {
                advice!(front_end, "a GPU, with {}", option!("device" = "cuda"))
            }
            _ => more_cores,
        };
        let share = (seconds / report.seconds).min(1.0);
        (seconds > 0.0).then_some(Self { resource, share, advice })
    }
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, share, advice } = self;
        write!(f, "bottleneck: {resource}, busy {:.0}% of the time; try {advice}", 100.0 * share)
    }
}
