//! PTX's scalar types, and the variables that are declared with them.

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// The `b` types too.
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub class: Class,
    pub bits: u8,
}

impl Type {
    /// Reads a name such as `u32`.
    pub fn parse(name: &str) -> Option<Self> {
        let (letter, bits) = name.split_at_checked(1)?;
        let bits = bits.parse().ok()?;
        let class = match (letter, bits) {
            ("b" | "u", 8 | 16 | 32 | 64) => Class::Unsigned,
            ("s", 8 | 16 | 32 | 64) => Class::Signed,
            ("f", 16 | 32 | 64) => Class::Float,
            _ => return None,
        };
        Some(Self { class, bits })
    }

    pub fn bytes(self) -> usize {
        usize::from(self.bits / 8)
    }

    /// The low bits of `word`, with zeroes above.
    pub fn truncate(self, word: u64) -> u64 {
        word & (u64::MAX >> (64 - self.bits))
    }

    /// The low bits of `word`, with their sign above if the type has one.
    pub fn extend(self, word: u64) -> u64 {
        let spare = 64 - self.bits;
        match self.class {
            Class::Signed => ((word << spare).cast_signed() >> spare).cast_unsigned(),
            _ => self.truncate(word),
        }
    }
}

/// The name, size and alignment in `.param .u64 name` or `.shared .align 8 .b8 name[40]`.
pub fn variable<'t>(space: &str, text: &'t str) -> Option<(&'t str, usize, usize)> {
    let words: Vec<_> = text.strip_prefix(space)?.split_whitespace().collect();
    let (alignment, ty, name) = match words[..] {
        [".align", alignment, ty, name] => (Some(alignment.parse().ok()?), ty, name),
        [ty, name] => (None, ty, name),
        _ => return None,
    };
    let bytes = Type::parse(ty.strip_prefix('.')?)?.bytes();
    let (name, count) = match name.split_once('[') {
        Some((name, count)) => (name, count.strip_suffix(']')?.parse().ok()?),
        None => (name, 1),
    };
    Some((name, bytes * count, alignment.unwrap_or(bytes)))
}
