//! Medians and ranges.

use std::fmt;

/// Repeated measurements, in order. It prints as `MEDIAN (LEAST to MOST)`.
pub struct Series(Vec<f64>);

impl Series {
    pub fn of<T>(items: &[T], value: impl Fn(&T) -> f64) -> Self {
        let mut values: Vec<f64> = items.iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    /// The middle figures, between which the true median lies 95 times in 100.
    pub fn likely_medians(self) -> Self {
        let count = self.0.len();
        let outside = (count as f64 / 2.0 - 0.98 * (count as f64).sqrt()) as usize;
        Self(self.0[outside..count - outside].into())
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl fmt::Display for Series {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digits, width) = (out.precision().unwrap_or(1), out.width().unwrap_or(0));
        let (least, most) = (self.0[0], self.0[self.0.len() - 1]);
        write!(
            out,
            "{:>width$}",
            format!(
                "{:.digits$} ({least:.digits$} to {most:.digits$})",
                self.median()
            )
        )
    }
}
