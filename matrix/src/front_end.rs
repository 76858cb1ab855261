//! Options in messages, spelled as each front end spells them.
//!
//! The code that writes a message does not know who will read it. It marks an option with
//! [`option!`](crate::option), and [`FrontEnd::spell`] replaces the marks as the message leaves the
//! library. A mark is enclosed in NUL characters, which no path can hold, so a file that is named
//! like an option is never rewritten.
//!
//! In the middle of a long literal, a mark may be written out, as `\0--memory\0` or `\0--relabel=true\0`.

/// Marks an option in a message, by its Python keyword: `option!("memory")` is a string literal, and
/// `option!("memory" = size)` is a `String` that shows the value too.
#[macro_export]
macro_rules! option {
    ($name:literal) => {
        concat!("\0--", $name, "\0")
    };
    ($name:literal = $value:expr) => {
        format!("\0--{}={}\0", $name, $value)
    };
}

/// Marks the flags that stand for the keys which a message has just named. Only the program shows them,
/// in brackets: `flags!("--raw")` is a string literal, and `flags!(= text)` is a `String`.
#[macro_export]
macro_rules! flags {
    ($flags:literal) => {
        concat!("\0--(", $flags, ")\0")
    };
    (= $flags:expr) => {
        format!("\0--({})\0", $flags)
    };
}

/// The interface through which a job was started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrontEnd {
    /// The library, whose options are builder methods: `.overwrite(true)`.
    #[default]
    Rust,
    /// The Python package, whose options are keywords: `overwrite=True`.
    Python,
    /// The program, whose options are flags: `--overwrite`.
    Program,
}

impl FrontEnd {
    /// Returns the message with each marked option spelled out.
    pub fn spell(self, message: &str) -> String {
        let (mut spelled, mut rest) = (String::new(), message);
        while let Some((before, marked)) = rest.split_once("\0--")
            && let Some((option, after)) = marked.split_once('\0')
        {
            spelled += before;
            spelled += &match option.split_once('=') {
                _ if option.starts_with('(') => self.aside(option),
                Some((name, value)) => self.setting(name, value),
                None => self.name(option),
            };
            rest = after;
        }
        spelled + rest
    }

    fn aside(self, flags: &str) -> String {
        if self == Self::Program { format!(" {flags}") } else { String::new() }
    }

    fn name(self, name: &str) -> String {
        match self {
            Self::Rust => format!("`{}()`", method(name)),
            Self::Python => format!("`{name}`"),
            Self::Program => format!("--{}", name.replace('_', "-")),
        }
    }

    fn setting(self, name: &str, value: &str) -> String {
        match (self, value) {
            (Self::Rust, "separate") => format!("`{}_separately()`", method(name)),
            (Self::Rust, _) => format!("`{}({value})`", method(name)),
            (Self::Python, "true") => format!("{name}=True"),
            (Self::Python, _) if value.parse::<f64>().is_ok() => format!("{name}={value}"),
            (Self::Python, _) => format!("{name}=\"{value}\""),
            // A bare `--relabel` may stand before a path, so its value needs the `=`.
            (Self::Program, "separate") => format!("{}={value}", self.name(name)),
            (Self::Program, "true") => self.name(name),
            (Self::Program, _) => format!("{} {value}", self.name(name)),
        }
    }
}

/// Returns the builder method that sets an option.
fn method(option: &str) -> String {
    match option {
        "row_chunks" => "Chunks::rows".into(),
        "col_chunks" => "Chunks::columns".into(),
        "inner_chunks" => "Chunks::inner".into(),
        _ => format!(".{option}"),
    }
}

#[cfg(test)]
mod tests {
    use super::FrontEnd::*;

    #[test]
    fn only_marked_options_are_spelled() {
        let message = format!(
            "a --memory 1.npy: {}, {}, {}, {}",
            option!("overwrite" = true),
            option!("device_memory" = "19MiB"),
            option!("row_chunks" = 3),
            option!("page_cache"),
        );
        for (front_end, options) in [
            (Program, "--overwrite, --device-memory 19MiB, --row-chunks 3, --page-cache"),
            (Python, "overwrite=True, device_memory=\"19MiB\", row_chunks=3, `page_cache`"),
            (
                Rust,
                "`.overwrite(true)`, `.device_memory(19MiB)`, `Chunks::rows(3)`, `.page_cache()`",
            ),
        ] {
            assert_eq!(front_end.spell(&message), format!("a --memory 1.npy: {options}"));
        }
    }

    #[test]
    fn only_the_program_shows_flags_after_a_key() {
        let message = concat!("give `dtype`", flags!("--raw"), ", or drop it");
        assert_eq!(Program.spell(message), "give `dtype` (--raw), or drop it");
        assert_eq!(Python.spell(message), "give `dtype`, or drop it");
    }
}
