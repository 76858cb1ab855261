//! Enums whose variants are chosen by name, and the suggestions for misspelt names.

/// The candidate of which `word` is most likely a misspelling.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::jaro_winkler(&word, name), name));
    scored.filter(|&(score, _)| score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// The error message for a `word` that is not a known `what`. It suggests the nearest name, or
/// lists them all.
pub fn unknown(what: &str, word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(name) => format!("unknown {what} `{word}`; did you mean `{name}`?"),
        None => format!("unknown {what} `{word}`; use one of: {}", known.join(", ")),
    }
}

/// Declares an enum whose variants have names, in plans and on the command line alike.
#[macro_export]
macro_rules! named {
    (
        $(#[$meta:meta])*
        $Name:ident as $what:literal {
            $($(#[$variant_meta:meta])* $Variant:ident = $name:literal $(| $alias:literal)?,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        #[non_exhaustive]
        pub enum $Name {
            $($(#[$variant_meta])* #[serde(rename(serialize = $name))] $Variant,)+
        }

        impl $Name {
            /// Every word that parses as one of its variants.
            #[doc(hidden)]
            pub const NAMES: &[&str] = &[$($name, $($alias,)?)+];
        }

        impl std::fmt::Display for $Name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$Variant => $name,)+ })
            }
        }

        impl std::str::FromStr for $Name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word {
                    $($name $(| $alias)? => Ok(Self::$Variant),)+
                    _ => Err($crate::unknown($what, word, &[$($name),+])),
                }
            }
        }

        impl TryFrom<String> for $Name {
            type Error = String;

            fn try_from(word: String) -> Result<Self, String> {
                word.parse()
            }
        }
    };
}
