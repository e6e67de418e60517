//! Robust least squares for `busy seconds = costs · terms`, with no negative cost.

pub(super) const TERMS: usize = 4;
pub(super) type Vector = [f64; TERMS];
type Matrix = [Vector; TERMS];

const ROUNDS: usize = 12;
/// The standard deviation of each cost before any data, as a multiple of its guess.
const PRIOR_SPREAD: f64 = 3.0;
/// No interval is trusted beyond this share of its busy time, however well it fits.
const LEAST_NOISE: f64 = 0.005;
/// An interval that is missed by so many times the median error counts for half.
const OUTLIER_ERRORS: f64 = 3.5;

pub(super) struct Regression {
    pub costs: Vector,
    /// Over intervals, as a share of their busy time.
    pub median_error: f64,
    /// Costs are solved for as multiples of these, which keeps the matrix well scaled.
    units: Vector,
    precision: Matrix,
}

impl Regression {
    /// Each row is an interval's terms over its busy seconds; there must be one. What the rows
    /// leave open follows the proportions of `guess`.
    pub(super) fn new(rows: &[Vector], guess: Vector) -> Self {
        let scale = median(rows.iter().map(|row| dot(row, &guess)));
        let units = guess.map(|cost| cost / scale);
        let rows: Vec<Vector> = rows.iter().map(|row| times(row, &units)).collect();
        let error = |row: &Vector, factors: &Vector| (dot(row, factors) - 1.0).abs();
        let (mut factors, mut precision) = ([1.0; TERMS], Matrix::default());
        for _ in 0..ROUNDS {
            let noise = median(rows.iter().map(|row| error(row, &factors))).max(LEAST_NOISE);
            let mut sums = [PRIOR_SPREAD.powi(-2); TERMS];
            precision = Matrix::default();
            (0..TERMS).for_each(|term| precision[term][term] = sums[term]);
            for row in &rows {
                let excess = error(row, &factors) / OUTLIER_ERRORS;
                let weight = 1.0 / (noise * noise + excess * excess);
                for (term, cells) in precision.iter_mut().enumerate() {
                    sums[term] += weight * row[term];
                    *cells = plus(cells, weight * row[term], row);
                }
            }
            factors = solve_non_negative(precision, sums);
        }
        let median_error = median(rows.iter().map(|row| error(row, &factors)));
        Self { costs: times(&factors, &units), median_error, units, precision }
    }

    /// The standard error of what these terms cost, as a share of that cost.
    pub(super) fn uncertainty(&self, terms: &Vector) -> f64 {
        let scaled = times(terms, &self.units);
        dot(&scaled, &solve(self.precision, scaled)).sqrt() / dot(terms, &self.costs)
    }
}

fn solve_non_negative(mut matrix: Matrix, mut sums: Vector) -> Vector {
    loop {
        let solution = solve(matrix, sums);
        let negative = (0..TERMS).filter(|&term| solution[term] < 0.0);
        let Some(worst) = negative.min_by(|&a, &b| solution[a].total_cmp(&solution[b])) else {
            return solution;
        };
        // Its equation becomes `cost = 0`.
        matrix.iter_mut().for_each(|row| row[worst] = 0.0);
        (matrix[worst], sums[worst]) = (Vector::default(), 0.0);
        matrix[worst][worst] = 1.0;
    }
}

/// The prior keeps the matrix positive definite, so elimination needs no pivoting.
fn solve(mut matrix: Matrix, mut sums: Vector) -> Vector {
    for pivot in 0..TERMS {
        for other in (0..TERMS).filter(|&other| other != pivot) {
            let factor = -matrix[other][pivot] / matrix[pivot][pivot];
            matrix[other] = plus(&matrix[other], factor, &matrix[pivot]);
            sums[other] += factor * sums[pivot];
        }
    }
    std::array::from_fn(|term| sums[term] / matrix[term][term])
}

fn times(a: &Vector, b: &Vector) -> Vector {
    std::array::from_fn(|term| a[term] * b[term])
}

pub(super) fn plus(a: &Vector, factor: f64, b: &Vector) -> Vector {
    std::array::from_fn(|term| a[term] + factor * b[term])
}

fn dot(a: &Vector, b: &Vector) -> f64 {
    times(a, b).iter().sum()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}
