//! What all recordings together say of one measure, in the same room however many they are.

/// A weight in one recording, and the variance that sampling gives it.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunWeight {
    pub weight: f64,
    pub variance: f64,
    /// Its allocations or calls.
    pub count: f64,
}

/// The sums over the recordings of one side.
#[derive(Clone, Copy, Debug, Default)]
pub struct SideSums {
    pub weight: f64,
    pub squares: f64,
    pub variance: f64,
    pub count: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RunSums {
    pub sides: [SideSums; 2],
    /// Of the squared difference between each recording after the change and the last one before it.
    pub squared_differences: f64,
    last_before: f64,
}

impl RunSums {
    pub fn add(&mut self, run: RunWeight, is_after: bool) {
        let side = &mut self.sides[usize::from(is_after)];
        side.weight += run.weight;
        side.squares += run.weight.powi(2);
        side.variance += run.variance;
        side.count += run.count;
        match is_after {
            true => self.squared_differences += (run.weight - self.last_before).powi(2),
            false => self.last_before = run.weight,
        }
    }

    pub fn scale_before(&mut self, factor: f64) {
        let side = &mut self.sides[0];
        side.weight *= factor;
        side.squares *= factor * factor;
        side.variance *= factor * factor;
    }
}
