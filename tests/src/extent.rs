//! Where a test runs, and how much of it. Without root or the programs of `tests/setup`, many still run a part.

/// The variable that is set for a test in namespaces of its own.
pub(crate) const MARKER: &str = "UNSPOOL_TESTS_ISOLATED";

pub(crate) fn is_isolated() -> bool {
    std::env::var_os(MARKER).is_some()
}

/// Whether the ignored tests were asked for, as `tests/run` does. Then every test may count on root
/// and on all that `tests/setup` installs, and records with the kernel's own events.
pub fn is_full_run() -> bool {
    std::env::args().any(|it| it == "--include-ignored" || it == "--ignored")
}

/// The cases that any machine with gcc and binutils can run, and in a full run the others too.
pub fn cases<T>(plain: impl IntoIterator<Item = T>, others: impl IntoIterator<Item = T>) -> Vec<T> {
    let others = others.into_iter().filter(|_| is_full_run());
    plain.into_iter().chain(others).collect()
}
