//! NumPy's operations on arrays, written out in f64, and arrays of every type and order to try.

use proptest::{prelude::*, sample::select};

use super::{Array, Sandbox};

/// A plan of one step, which writes `y.npy` from `NAME.npy` for each of `inputs`.
pub fn plan(inputs: &[&str], step: &str) -> String {
    let inputs: String = inputs.iter().map(|name| format!("{name} = '{name}.npy'\n")).collect();
    format!("[inputs]\n{inputs}[[step]]\nname = 'y'\noutput = 'y.npy'\n{step}\n")
}

/// Each value must be within `tolerance` of the right one, or of its size if that is over 1.
#[track_caller]
pub fn assert_close(got: &Array, want: &Array, tolerance: f64) {
    assert_eq!(got.shape, want.shape);
    for (at, (&got, &want)) in got.values.iter().zip(&want.values).enumerate() {
        let close = want.is_finite() && (got - want).abs() <= tolerance * want.abs().max(1.0);
        assert!(close || got == want || got.is_nan() && want.is_nan(), "{got} for {want} at {at}");
    }
}

/// An array, and the order in which its file has it.
#[derive(Clone)]
pub struct Stored {
    pub array: Array,
    pub fortran: bool,
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Array { descr, shape, values } = &self.array;
        write!(f, "{descr} {shape:?} fortran={} {:?}", self.fortran, &values[..values.len().min(9)])
    }
}

impl Stored {
    pub fn save(&self, sandbox: &Sandbox, name: &str) {
        let Array { descr, shape, .. } = &self.array;
        let laid = if self.fortran { self.array.transposed() } else { self.array.clone() };
        let file = [&Array::header(descr, self.fortran, shape), &laid.to_npy()[128..]].concat();
        sandbox.write(&format!("{name}.npy"), file);
    }
}

/// Small whole numbers in any type and order and, among floats, perhaps some NaNs.
pub fn stored(shape: Vec<usize>, nans: bool) -> impl Strategy<Value = Stored> {
    let types = select(&["<f2", "<f4", "<f4", "<f4", "<f8", "<i8", "<i2", "|u1", "|b1"][..]);
    (types, any::<bool>(), any::<u64>()).prop_map(move |(descr, fortran, mut state)| {
        let values = (0..shape.iter().product()).map(|_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            match (&descr[1..2], state >> 56) {
                ("b", random) => (random % 2) as f64,
                ("u", random) => (random % 5) as f64,
                ("f", 0) if nans => f64::NAN,
                (_, random) => (random % 7) as f64 - 3.0,
            }
        });
        Stored { array: Array::new(descr, &shape, values), fortran: fortran && shape.len() == 2 }
    })
}

impl Array {
    pub fn f64(shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        Self { descr: "<f8".into(), shape: shape.into(), values: values.into_iter().collect() }
    }

    /// The array with `value(index)` at each index.
    pub fn from_fn(shape: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        let mut index = vec![0; shape.len()];
        let values = (0..shape.iter().product()).map(|mut flat: usize| {
            for (at, axis) in index.iter_mut().zip(shape).rev() {
                (*at, flat) = (flat % axis, flat / axis);
            }
            value(&index)
        });
        Self::f64(shape, values)
    }

    /// The value at the last axes of `index`, where an axis of 1 takes any.
    pub fn at(&self, index: &[usize]) -> f64 {
        let own = index[index.len() - self.shape.len()..].iter().zip(&self.shape);
        self.values[own.fold(0, |flat, (at, axis)| flat * axis + at % axis)]
    }

    pub fn transposed(&self) -> Self {
        let made = Self::from_fn(&[self.shape[1], self.shape[0]], |at| self.at(&[at[1], at[0]]));
        Self { descr: self.descr.clone(), ..made }
    }

    pub fn broadcast(arrays: &[Self], value: impl Fn(&[f64]) -> f64) -> Self {
        let shape = common_shape(arrays.iter().map(|array| &array.shape[..]));
        Self::from_fn(&shape, |at| value(&arrays.iter().map(|x| x.at(at)).collect::<Vec<_>>()))
    }

    /// The last axis becomes 1.
    pub fn fold_rows(&self, fold: impl Fn(&[f64]) -> f64) -> Self {
        let (width, leading) = self.shape.split_last().unwrap();
        Self::f64(&[leading, &[1]].concat(), self.values.chunks(*width).map(fold))
    }

    /// `numpy.matmul`, but that two vectors give a vector of one.
    pub fn matmul(&self, other: &Self) -> Self {
        let reshaped = |array: &Self, shape: &[usize]| Self::f64(shape, array.values.clone());
        let (left, right) = (&self.shape[..], &other.shape[..]);
        let ([x_batch @ .., rows, depth], [w_batch @ .., _, width]) = (left, right) else {
            let (x, w) = (left.len() == 1, right.len() == 1);
            let made = (if x { reshaped(self, &[1, left[0]]) } else { self.clone() })
                .matmul(&if w { reshaped(other, &[right[0], 1]) } else { other.clone() });
            let dropped = made.shape.len() - if w { 1 } else { 2 };
            return reshaped(&made, &[&made.shape[..dropped], &made.shape[dropped + 1..]].concat());
        };
        let batch = common_shape([x_batch, w_batch].into_iter());
        Self::from_fn(&[&batch[..], &[*rows, *width]].concat(), |at| {
            let (mut in_x, mut in_w) = (at.to_vec(), at.to_vec());
            (0..*depth).fold(0.0, |sum, term| {
                (in_x[at.len() - 1], in_w[at.len() - 2]) = (term, term);
                sum + self.at(&in_x) * other.at(&in_w)
            })
        })
    }

    pub fn concat(parts: &[Self], axis: usize) -> Self {
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        Self::from_fn(&shape, |at| {
            let (mut at, mut parts) = (at.to_vec(), parts);
            while at[axis] >= parts[0].shape[axis] {
                (at[axis], parts) = (at[axis] - parts[0].shape[axis], &parts[1..]);
            }
            parts[0].at(&at)
        })
    }
}

fn common_shape<'a>(shapes: impl Iterator<Item = &'a [usize]>) -> Vec<usize> {
    let mut reversed = Vec::new();
    for shape in shapes {
        reversed.resize(reversed.len().max(shape.len()), 1);
        let pairs = reversed.iter_mut().zip(shape.iter().rev());
        pairs.filter(|(common, _)| **common == 1).for_each(|(common, &own)| *common = own);
    }
    reversed.into_iter().rev().collect()
}
