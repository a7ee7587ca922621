//! What the benchmarks share.

/// The middle one, or the upper of two.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The parts that the command line names, or all if it names none.
pub fn wanted_parts<T>(
    parts: impl IntoIterator<Item = (&'static str, T)>,
) -> impl Iterator<Item = T> {
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let is_wanted =
        move |part: &(&str, T)| wanted.is_empty() || wanted.iter().any(|it| it == part.0);
    parts.into_iter().filter(is_wanted).map(|it| it.1)
}

/// A number below this one, by chance.
pub fn random(below: usize) -> usize {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) as usize % below
}
