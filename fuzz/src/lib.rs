//! What the fuzz targets share. Any input may be refused, but none may panic, hang, or take the
//! memory that it claims to need.

mod choices;
mod rig;

use std::{fs, path::Path};

pub use choices::Choices;
pub use rig::{Rig, allowed};

/// Puts `seeds` in the corpus of `target`, each behind the plainest [`Choices`].
pub fn sow(target: &str, seeds: impl IntoIterator<Item: AsRef<[u8]>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.into_iter().enumerate() {
        let input = [&Choices::PLAINEST, seed.as_ref()].concat();
        fs::write(corpus.join(format!("seed-{number}")), input).unwrap();
    }
}

/// Reads all of `input` but its choices as a file whose name ends in `suffix`.
pub fn read(suffix: &str, input: &[u8]) {
    if let Some((choices, bytes)) = Choices::split(input) {
        allowed(Rig::new().read(suffix, bytes, &choices.keys()));
    }
}
