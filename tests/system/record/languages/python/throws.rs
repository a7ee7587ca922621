//! Frames while an exception is thrown into generators and coroutines.

use super::*;

/// The true chains are those of Python's own tracebacks.
fn check(place: &Place, python: &str) {
    let words = format!("-- {python} {} 0.06 >chains", fixture("throws.py"));
    let mut stacks = Stacks::of(&place.start(User::Root, &words).succeed(), "language");
    for (stack, _) in &mut stacks.0 {
        let plain = |name| str::rsplit(name, '.').next().unwrap();
        *stack = Vec::from_iter(stack.split(';').map(plain)).join(";");
    }
    let chains = fs::read_to_string(place.join("chains")).unwrap();
    assert_eq!(chains.lines().count(), 7, "{python}: {chains}");
    assert!(chains.contains("thrown <module>;throw;outer;middle;inner;thrown;spin\n"));
    assert!(chains.contains(";request;serve;sleeper;cancelled;spin\n"));
    for (way, chain) in chains.lines().filter_map(|it| it.split_once(' ')) {
        eprintln!("{python}: {way}");
        stacks.assert_mostly(&format!("{way};spin"), 20, |it| {
            it.starts_with(&format!(";{chain};"))
        });
    }
}

on_every_python!(check: frames_stay_while_an_exception_passes, conda_frames_stay_while_an_exception_passes);
