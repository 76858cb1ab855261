//! The reference: every matrix is a full grid of f64, in which a sparse one leaves cells empty.

#[derive(Clone, Debug)]
pub struct Grid {
    pub shape: [usize; 2],
    cells: Vec<Option<f64>>,
}

impl Grid {
    pub fn sparse(shape: [usize; 2], mut cell: impl FnMut(usize, usize) -> Option<f64>) -> Self {
        let places = (0..shape[0]).flat_map(|i| (0..shape[1]).map(move |j| (i, j)));
        Self { shape, cells: places.map(|(i, j)| cell(i, j)).collect() }
    }

    pub fn dense(shape: [usize; 2], mut value: impl FnMut(usize, usize) -> f64) -> Self {
        Self::sparse(shape, |i, j| Some(value(i, j)))
    }

    pub fn cell(&self, i: usize, j: usize) -> Option<f64> {
        self.cells[i * self.shape[1] + j]
    }

    /// A value, where an axis of length 1 broadcasts.
    pub fn at(&self, i: usize, j: usize) -> f64 {
        self.cell(i % self.shape[0], j % self.shape[1]).unwrap_or(0.0)
    }

    pub fn values(&self) -> Vec<f64> {
        self.cells.iter().map(|cell| cell.unwrap_or(0.0)).collect()
    }

    /// The columns and weights of a row's entries.
    pub fn row(&self, i: usize) -> impl Iterator<Item = (usize, f64)> {
        (0..self.shape[1]).filter_map(move |j| Some((j, self.cell(i, j)?)))
    }

    pub fn row_sum(&self, i: usize) -> f64 {
        self.row(i).map(|(_, weight)| weight).sum()
    }

    /// A column with a value for each entry, in row-major order.
    pub fn per_entry(&self, value: impl Fn(usize, usize) -> f64) -> Self {
        let places = (0..self.shape[0]).flat_map(|i| self.row(i).map(move |(j, _)| (i, j)));
        let cells = Vec::from_iter(places.map(|(i, j)| Some(value(i, j))));
        Self { shape: [cells.len(), 1], cells }
    }

    pub fn transposed(&self) -> Self {
        Self::sparse([self.shape[1], self.shape[0]], |i, j| self.cell(j, i))
    }

    pub fn rows(&self, rows: &[usize]) -> Self {
        Self::sparse([rows.len(), self.shape[1]], |i, j| self.cell(rows[i], j))
    }

    /// With its loops edited, and then scaled.
    pub fn viewed(&self, loops: &str, norm: &str) -> Self {
        let a = Self::sparse(self.shape, |i, j| match (loops, self.cell(i, j)) {
            ("add", cell) if i == j => Some(cell.unwrap_or(0.0) + 1.0),
            ("fill", None) | ("replace", _) if i == j => Some(1.0),
            ("remove", _) if i == j => None,
            (_, cell) => cell,
        });
        let (turned, is_square) = (a.transposed(), a.shape[0] == a.shape[1]);
        let power = |sum: f64, exponent| if sum == 0.0 { 0.0 } else { sum.powf(exponent) };
        let scale = |i, j| match norm {
            "row" => power(a.row_sum(i), -1.0),
            "col" => power(turned.row_sum(j), -1.0),
            "sym" if is_square => power(a.row_sum(i) * a.row_sum(j), -0.5),
            "sym" => power(a.row_sum(i) * turned.row_sum(j), -0.5),
            _ => 1.0,
        };
        Self::sparse(a.shape, |i, j| Some(a.cell(i, j)? * scale(i, j)))
    }

    /// The product. A cell with no terms is empty.
    pub fn times(&self, other: &Self, reduce: &str) -> Self {
        Self::sparse([self.shape[0], other.shape[1]], |i, j| {
            let terms = self.row(i).filter_map(|(k, weight)| Some(weight * other.cell(k, j)?));
            match reduce {
                "min" => terms.reduce(f64::min),
                "max" => terms.reduce(f64::max),
                "mean" => terms.reduce(|a, b| a + b).map(|sum| sum / self.row(i).count() as f64),
                _ => terms.reduce(|a, b| a + b),
            }
        })
    }

    /// With its zeros written out.
    pub fn filled(&self) -> Self {
        Self::dense(self.shape, |i, j| self.at(i, j))
    }
}
