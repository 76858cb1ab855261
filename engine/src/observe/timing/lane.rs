//! The rows of a trace or a timeline.

use std::fmt;

/// Something that does one thing at a time. They sort in the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    /// The GPU that it is a part of, or works for.
    pub card: Option<usize>,
    pub track: Track,
    /// Which of the track's threads or streams it is, if it may have several.
    pub number: Option<usize>,
}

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
        Self { card: None, track, number: None }
    }
}

/// Such as `cuda:0 stream 2`.
impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.card.iter().try_for_each(|card| write!(f, "cuda:{card} "))?;
        f.write_str(self.track.name())?;
        self.number.iter().try_for_each(|number| write!(f, " {number}"))
    }
}
