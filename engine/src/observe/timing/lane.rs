//! The rows of a trace or a timeline.

use std::fmt;

/// A thread, a stream or a link, which does one thing at a time. Lanes sort in the order of display.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    /// The GPU that it is a part of, or works for.
    pub gpu: Option<usize>,
    pub track: Track,
    /// Which of the track's threads or streams it is, if it may have several.
    pub number: Option<usize>,
}

/// The kind of work that a lane shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    Steps,
    Phases,
    Parse,
    Read,
    Compute,
    /// The thread that hands tasks to a GPU.
    Submit,
    Link,
    Upload,
    Stream,
    Download,
    Write,
}

impl Track {
    pub fn name(self) -> &'static str {
        match self {
            Self::Steps => "steps",
            Self::Phases => "phases",
            Self::Parse => "parse",
            Self::Read => "read",
            Self::Compute => "compute",
            Self::Submit => "submit",
            Self::Link => "link",
            Self::Upload => "upload",
            Self::Stream => "stream",
            Self::Download => "download",
            Self::Write => "write",
        }
    }
}

impl From<Track> for Lane {
    fn from(track: Track) -> Self {
        Self { gpu: None, track, number: None }
    }
}

/// A lane prints as, for example, `cuda:0 stream 2`.
impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.gpu.iter().try_for_each(|gpu| write!(f, "cuda:{gpu} "))?;
        f.write_str(self.track.name())?;
        self.number.iter().try_for_each(|number| write!(f, " {number}"))
    }
}
