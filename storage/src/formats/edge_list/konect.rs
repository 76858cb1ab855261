//! What a KONECT file's description of itself means for the way that it is read.

use spmill_matrix::{Duplicates, MAX_AXIS, Reading};

use crate::{
    formats::Keys,
    text::{Konect, Structure},
};

/// The user's reading with what the file adds to it, and notes on what is left to the user.
pub(super) fn reading(file: &Konect, keys: &Keys) -> Result<(Reading, Vec<String>), String> {
    let (mut reading, mut notes) = (keys.reading, Vec::new());
    let is_off_diagonal = reading.offset.is_some_and(|[down, right]| down != right);
    match file.structure {
        Structure::Undirected if reading.undirected => {}
        Structure::Undirected if is_off_diagonal => {
            return Err("its first line says that it is symmetric, so it cannot be mirrored off \
                        the diagonal; import it first, and give \0--offset\0 to the store"
                .into());
        }
        Structure::Undirected => {
            reading.undirected = true;
            reading.duplicates = reading.duplicates.or(file.multigraph.then_some(Duplicates::Keep));
        }
        Structure::Bipartite if reading.undirected && !is_off_diagonal => {
            return Err("its first line says that it is bipartite, so source 1 and target 1 are \
                        different nodes; drop \0--undirected=true\0, or set them apart with \0--offset\0"
                .into());
        }
        Structure::Bipartite if !keys.names_nodes() && !is_placed(&reading) => match file.size {
            Some(size) => {
                let mut shape = [size.targets, size.sources].map(|nodes| axis(nodes, &reading));
                shape.rotate_left(reading.transpose.into());
                reading.shape = Some(shape);
            }
            None => notes.push(
                "it is bipartite and does not give its size, so the matrix is square; \0--shape\0 or \
                 \0--relabel=true\0 gives each side its own size"
                    .into(),
            ),
        },
        Structure::Bipartite | Structure::Directed => {}
    }
    if file.dynamic {
        notes.push(
            "its rows add and remove edges, with the weights 1 and -1; \0--duplicates=sum\0 gives the \
             weights that remain"
                .into(),
        );
    }
    Ok((reading, notes))
}

/// The length of an axis that holds so many nodes, whose ids count from 1.
pub(super) fn axis(nodes: u64, reading: &Reading) -> u64 {
    nodes.saturating_add(1).saturating_sub(reading.first_id.unwrap_or(0)).min(MAX_AXIS)
}

/// Whether the user has said how large the matrix is, or where the edges lie in it.
fn is_placed(reading: &Reading) -> bool {
    reading.nodes.is_some() || reading.shape.is_some() || reading.offset.is_some()
}
