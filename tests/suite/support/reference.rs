//! The slow, obvious answers, in f64.

use super::{Array, Sparse};

/// A value, and the sum of the magnitudes that went into it, which bounds its rounding error.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exact {
    pub value: f64,
    pub magnitude: f64,
}

impl Exact {
    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, magnitude: self.magnitude * factor.abs() }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { value: self.value + other.value, magnitude: self.magnitude + other.magnitude }
    }
}

pub fn exact(x: &Array) -> Vec<Exact> {
    x.values.iter().map(|&value| Exact { value, magnitude: value.abs() }).collect()
}

/// The product with `x`, of `width` columns, and its arg. `round` is applied to each term before
/// terms are compared, since rounding can make a tie.
pub fn matmul(
    a: &Sparse,
    x: &[Exact],
    width: usize,
    reduce: &str,
    round: fn(f64) -> f64,
) -> (Vec<Exact>, Vec<f64>) {
    let nnz = a.rows.iter().map(Vec::len).sum::<usize>();
    let (mut values, mut args, mut first) = (Vec::new(), Vec::new(), 0);
    for row in &a.rows {
        for column in 0..width {
            let (mut y, mut arg) = (Exact::default(), nnz);
            for (entry, &(j, weight)) in (first..).zip(row) {
                let x = x[j as usize * width + column];
                let (term, magnitude) = (weight * x.value, weight.abs() * x.magnitude);
                let better =
                    if reduce == "max" { round(term) > y.value } else { round(term) < y.value };
                if reduce == "sum" || reduce == "mean" {
                    y = Exact { value: y.value + term, magnitude: y.magnitude + magnitude };
                } else if entry == first || better || (term.is_nan() && !y.value.is_nan()) {
                    (y, arg) = (Exact { value: round(term), magnitude: 0.0 }, entry);
                }
            }
            let count = if reduce == "mean" { row.len().max(1) as f64 } else { 1.0 };
            values.push(Exact { value: y.value / count, magnitude: y.magnitude / count });
            args.push(arg as f64);
        }
        first += row.len();
    }
    (values, args)
}

/// The matrix that `propagate` multiplies by, formed in full.
pub fn operator(a: &Sparse, loops: &str, norm: &str) -> Sparse {
    let mut s = a.clone();
    for (i, row) in (0..).zip(&mut s.rows) {
        if matches!(loops, "remove" | "replace") {
            row.retain(|&(j, _)| j != i);
        }
        if matches!(loops, "add" | "replace")
            || (loops == "fill" && row.iter().all(|&(j, _)| j != i))
        {
            row.push((i, 1.0));
        }
    }
    let row_sums: Vec<f64> =
        s.rows.iter().map(|row| row.iter().map(|entry| entry.1).sum()).collect();
    let mut column_sums = vec![0.0; s.columns];
    s.rows.iter().flatten().for_each(|&(j, weight)| column_sums[j as usize] += weight);
    let power = |degree: f64, exponent| if degree == 0.0 { 0.0 } else { degree.powf(exponent) };
    for (i, row) in s.rows.iter_mut().enumerate() {
        for (j, weight) in row {
            *weight *= match norm {
                "sym" => power(row_sums[i], -0.5) * power(row_sums[*j as usize], -0.5),
                "row" => power(row_sums[i], -1.0),
                "col" => power(column_sums[*j as usize], -1.0),
                _ => 1.0,
            };
        }
    }
    s
}

/// Each value of `got` is within `relative` of its terms' magnitudes, and then rounded to its type.
#[track_caller]
pub fn assert_close(got: &Array, want: &[Exact], relative: f64) {
    let (unit, least, most) = match &*got.descr {
        "<f2" => (2f64.powi(-11), 2f64.powi(-25), 65504.0),
        "<f4" => (2f64.powi(-24), 0.0, f64::MAX),
        _ => (0.0, 0.0, f64::MAX),
    };
    assert_eq!(got.values.len(), want.len());
    for (at, (&got, &Exact { value, magnitude })) in got.values.iter().zip(want).enumerate() {
        let close = (got - value).abs() <= relative * magnitude + unit * value.abs() + least;
        let overflowed = value.abs() > most && got == value * f64::INFINITY;
        assert!(
            got == value
                || (close && value.is_finite())
                || overflowed
                || (got.is_nan() && value.is_nan()),
            "value {at} is {got}, not {value}"
        );
    }
}
