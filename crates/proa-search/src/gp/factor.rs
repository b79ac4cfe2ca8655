//! A Cholesky factor that grows by a row at a time, so a running trial joins a fitted
//! process cheaply. Sums keep one order, so every processor gives the same suggestions.

#[derive(Default)]
pub(super) struct Factor {
    /// Row `i` ends at the diagonal.
    rows: Vec<Vec<f64>>,
}

impl Factor {
    /// Adds a place, given its correlations with the earlier ones and its share of noise.
    pub fn push(&mut self, mut correlations: Vec<f64>, noise: f64) {
        self.whiten(&mut correlations);
        // Only rounding can take the pivot below the noise.
        let pivot = (1.0 + noise - dot(&correlations, &correlations)).max(noise);
        correlations.push(pivot.sqrt());
        self.rows.push(correlations);
    }

    /// Divides by the factor.
    pub fn whiten(&self, vector: &mut [f64]) {
        for (i, row) in self.rows.iter().enumerate() {
            vector[i] = (vector[i] - dot(&row[..i], &vector[..i])) / row[i];
        }
    }

    /// Divides by the factor's transpose. After [`Self::whiten`], that divides by the matrix.
    pub fn finish_solving(&self, vector: &mut [f64]) {
        for (i, row) in self.rows[..vector.len()].iter().enumerate().rev() {
            vector[i] /= row[i];
            let solved = vector[i];
            add(&mut vector[..i], -solved, row);
        }
    }

    /// The lower triangle of the matrix's inverse.
    pub fn inverse(&self) -> Vec<Vec<f64>> {
        let mut inverse: Vec<_> = self.rows.iter().map(|row| vec![0.0; row.len()]).collect();
        for last in 0..self.rows.len() {
            let mut row = vec![0.0; last + 1];
            row[last] = 1.0;
            self.finish_solving(&mut row);
            for (sums, scale) in inverse.iter_mut().zip(&row) {
                add(sums, *scale, &row);
            }
        }
        inverse
    }
}

/// Adds a multiple of `other`, as far as both reach.
pub(super) fn add(sums: &mut [f64], scale: f64, other: &[f64]) {
    sums.iter_mut()
        .zip(other)
        .for_each(|(sum, term)| *sum += scale * term);
}

/// Several running sums let the compiler use vector instructions.
pub(super) fn dot(one: &[f64], other: &[f64]) -> f64 {
    let ((ones, one_rest), (others, other_rest)) = (one.as_chunks::<4>(), other.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (a, b) in ones.iter().zip(others) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    let rest: f64 = one_rest.iter().zip(other_rest).map(|(a, b)| a * b).sum();
    (sums[0] + sums[2]) + (sums[1] + sums[3]) + rest
}
