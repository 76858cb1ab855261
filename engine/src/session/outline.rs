//! Checks a step against the facts of its operands, and says what it will make. It is done for all
//! steps before any work, from estimates, and for each again as it starts, from the real thing.

use std::collections::BTreeMap;

use spmill_matrix::{Distribution, Dtype, LINE, MAX_AXIS, Shape, SparseStats};
use spmill_planner::{
    job::{Generate, Op},
    schedule::{Place, Work},
};

use super::{
    value::{DenseFacts, Facts, SparseFacts, extension},
    wiring::{Destination, Part, Wired},
};
use crate::{Error, Result, product::Operator};

/// What a step will make.
pub struct Outline {
    pub results: BTreeMap<Part, Facts>,
    /// The products, if there is anything to multiply.
    pub work: Option<Work>,
}

/// `operands` are the facts of each, and what messages call it.
pub fn outline(wired: &Wired<'_>, operands: &[(Facts, String)]) -> Result<Outline> {
    if wired.step.dtype == Some(Dtype::I64) {
        return Err(Error::job("a result is f16, f32 or f64"));
    }
    let results = match (&wired.step.op, operands) {
        (Op::Matmul(_) | Op::Propagate(_), [a, x]) => return product(wired, a, x),
        (Op::Convert(op), [(facts, _)]) => {
            let results = match facts {
                Facts::Dense(x) => dense_results(wired, &x.shape, floating(x, &operands[0].1)?)?,
                Facts::Sparse(a) => sparse_results(wired, a, true)?,
            };
            if op.codec.is_some() && wired.files().any(|path| extension(path) != "spm") {
                return Err(Error::job("only an .spm store has a codec"));
            }
            results
        }
        (Op::Generate(op), []) => generated(wired, op)?,
        _ => unreachable!("each operation lists its own operands"),
    };
    Ok(Outline { results, work: None })
}

fn product(
    wired: &Wired<'_>,
    (a, a_name): &(Facts, String),
    (x, x_name): &(Facts, String),
) -> Result<Outline> {
    let (a, x) = match (a, x) {
        (Facts::Sparse(a), Facts::Dense(x)) => (a, x),
        (Facts::Dense(_), _) => {
            return Err(Error::job(format!(
                "{a_name} is dense, but the first operand must be sparse: an edge list, .npz or .spm"
            )));
        }
        (_, Facts::Sparse(_)) => {
            return Err(Error::job(format!(
                "{x_name} is sparse, but the second operand must be dense; `spmill export` can make an .npy of it"
            )));
        }
    };
    let graph = match a.shape_known {
        true => a.stats,
        false => {
            SparseStats::estimate(x.shape.rows(), x.shape.rows(), a.stats.nnz, a.stats.weights)
        }
    };
    let SparseStats { rows, columns, .. } = graph;
    if columns != x.shape.rows() {
        return Err(Error::job(format!(
            "{a_name} is {rows} x {columns} and {x_name} is {}, but it must have {columns} rows, one for each \
             column of the first; check that they belong together, and any --nodes or --transpose",
            x.shape
        )));
    }
    let (scales_operand, adds_loops) = match &wired.step.op {
        Op::Propagate(_) if rows != columns => {
            return Err(Error::job(format!(
                "{a_name} is {rows} x {columns}, but hops need a square graph; use matmul"
            )));
        }
        Op::Propagate(op) => Operator::traits(op.operator().0, op.operator().1),
        _ => (false, false),
    };

    let shape = x.shape.with_rows(rows).map_err(Error::job)?;
    let results = dense_results(wired, &shape, floating(x, x_name)?)?;
    let computed = || results.iter().filter(|(part, _)| **part != Part::Hop(0));
    let places = || {
        computed().filter_map(|(&part, facts)| {
            if let Facts::Dense(facts) = facts { Some((part, facts.place)) } else { None }
        })
    };
    let hops = || {
        places().filter_map(
            |(part, place)| if let Part::Hop(hop) = part { Some((hop, place.dtype)) } else { None },
        )
    };
    let work = Work {
        graph,
        graph_in_memory: a.in_memory,
        width: shape.columns(),
        x: x.place,
        x_row_major: x.row_major,
        x_alignment: x.alignment,
        out: Place {
            dtype: hops()
                .map(|(_, dtype)| dtype)
                .max_by_key(|dtype| dtype.size())
                .unwrap_or(x.place.dtype),
            in_memory: places().all(|(_, place)| place.in_memory),
        },
        hops: hops().map(|(hop, _)| hop.into()).max().unwrap_or(1),
        kept: hops().count() as u64,
        arg: results.contains_key(&Part::Arg),
        scales_operand,
        adds_loops,
    };
    let work = (shape.count() > 0 && computed().count() > 0).then_some(work);
    Ok(Outline { results, work })
}

/// The type that results made from `x` have by default, and the type that they are computed in.
fn floating(x: &DenseFacts, name: &str) -> Result<[Dtype; 2]> {
    match x.place.dtype {
        Dtype::I64 => Err(Error::job(format!(
            "{name} holds integers; save it as float16, float32 or float64"
        ))),
        stored => Ok([x.nominal, stored.real()]),
    }
}

fn dense_results(
    wired: &Wired<'_>,
    shape: &Shape,
    [default, real]: [Dtype; 2],
) -> Result<BTreeMap<Part, Facts>> {
    let result = |(&part, destination): (&Part, &Destination<'_>)| {
        let asked = if part == Part::Arg { Some(Dtype::I64) } else { wired.step.dtype };
        let nominal = asked.unwrap_or(default);
        let (dtype, nominal) = match destination {
            Destination::File(path) if extension(path) != "npy" => {
                return Err(Error::job(format!(
                    "{}: a dense result is written as .npy; name it so",
                    path.display()
                )));
            }
            Destination::File(_) => (nominal, nominal),
            Destination::Scratch => (if nominal == Dtype::F64 { nominal } else { real }, nominal),
            Destination::Memory(room) => {
                let (dtype, len) = (room.dtype, room.bytes.len() / room.dtype.size());
                if len as u64 != shape.count() || asked.is_some_and(|asked| asked != dtype) {
                    let wanted = asked.unwrap_or(dtype);
                    return Err(Error::job(format!(
                        "the result is {shape} of {wanted}, but its slice has {len} of {dtype}"
                    )));
                }
                (dtype, dtype)
            }
        };
        let place = Place { dtype, in_memory: matches!(destination, Destination::Memory(_)) };
        Ok((
            part,
            Facts::Dense(DenseFacts {
                shape: shape.clone(),
                place,
                nominal,
                row_major: shape.batch() <= 1,
                alignment: LINE,
            }),
        ))
    };
    wired.results.iter().map(result).collect()
}

/// A sparse matrix that is written as `.npy`, or to a slice, becomes dense if it `may_fill`.
fn sparse_results(
    wired: &Wired<'_>,
    a: &SparseFacts,
    may_fill: bool,
) -> Result<BTreeMap<Part, Facts>> {
    let format = match &wired.results[&Part::Hop(1)] {
        Destination::File(path) => extension(path),
        Destination::Memory(_) => "npy".into(),
        Destination::Scratch => "spm".into(),
    };
    match &*format {
        "npy" if may_fill => {
            let dtype = a.stats.weights.unwrap_or(Dtype::F32);
            dense_results(
                wired,
                &Shape::new(&[a.stats.rows, a.stats.columns]).map_err(Error::job)?,
                [dtype; 2],
            )
        }
        "spm" | "npz" | "csv" if wired.step.dtype == Some(Dtype::F16) => {
            Err(Error::job("weights are f32 or f64"))
        }
        "spm" | "npz" | "csv" => {
            let facts =
                SparseFacts { shape_known: a.shape_known, ..SparseFacts::estimated(a.stats) };
            Ok([(Part::Hop(1), Facts::Sparse(facts))].into())
        }
        _ => {
            Err(Error::job("a sparse matrix is written as .spm, .npz or .csv; name the output so"))
        }
    }
}

fn generated(wired: &Wired<'_>, op: &Generate) -> Result<BTreeMap<Part, Facts>> {
    match (op.kind, op.nodes, op.edges, &op.shape) {
        (Distribution::Normal, None, None, Some(shape)) => {
            dense_results(wired, &Shape::new(shape).map_err(Error::job)?, [Dtype::F32; 2])
        }
        (Distribution::Normal, ..) => {
            Err(Error::job("`normal` takes --shape, and no --nodes or --edges"))
        }
        (_, Some(nodes @ 1..=MAX_AXIS), Some(edges), None) => sparse_results(
            wired,
            &SparseFacts::estimated(SparseStats::estimate(nodes, nodes, edges, None)),
            false,
        ),
        (kind, ..) => Err(Error::job(format!(
            "`{kind}` takes --nodes, from 1 to {MAX_AXIS}, and --edges, and no --shape"
        ))),
    }
}
