//! Which source files of different recordings are the same, though a project may have been moved.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base_name;

/// The most moves of a folder that are tried, and the most files of one name that are compared.
const MAX_MOVES: usize = 64;
const MAX_RIVALS: usize = 1000;

/// Numbers the files of all recordings.
#[derive(Default)]
pub(super) struct MovedFiles {
    /// The path that each had first.
    pub paths: Vec<String>,
    numbers: FxHashMap<String, u32>,
}

/// How many parts two paths have in common at their ends, and what is left of each.
fn parting<'a, 'b>(one: &'a str, other: &'b str) -> (usize, &'a str, &'b str) {
    let pairs = one.rsplit('/').zip(other.rsplit('/'));
    let shared = pairs.take_while(|it| it.0 == it.1);
    let (count, bytes) = shared.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.0.len() + 1));
    let rest = |path: &str| (path.len() + 1 - bytes).min(path.len());
    (count, &one[..rest(one)], &other[..rest(other)])
}

/// The only one of some files whose path ends most like `path`, and in how many parts.
fn closest<'a>(path: &str, others: &[&'a str]) -> Option<(&'a str, usize)> {
    let rivals = others.iter().take(MAX_RIVALS);
    let scored = rivals.map(|&it| (it, parting(path, it).0));
    let best = scored.clone().max_by_key(|it| it.1)?;
    (scored.filter(|it| it.1 == best.1).count() == 1).then_some(best)
}

/// Whether two files of one name are in two packages of a project that has stayed where it was.
fn are_neighbours(one: &str, other: &str, unmoved: &FxHashSet<&str>) -> bool {
    let (shared, one, other) = parting(one, other);
    let unnumbered = |it: &str| it.replace(|it: char| it.is_ascii_digit() || it == '.', "");
    let mut folders = one.match_indices('/').skip(1).map(|it| &one[..=it.0]);
    shared == 1
        && unnumbered(one) != unnumbered(other)
        && folders.any(|it| other.starts_with(it) && unmoved.contains(it))
}

impl MovedFiles {
    /// The numbers of one recording's files.
    pub fn number<'a>(&mut self, paths: &BTreeSet<&'a str>) -> FxHashMap<&'a str, u32> {
        let known = |&path: &&'a str| Some((path, *self.numbers.get(path)?));
        let mut found = FxHashMap::from_iter(paths.iter().filter_map(known));
        let mut taken = FxHashSet::from_iter(found.values().copied());
        let unmoved =
            FxHashSet::from_iter(found.keys().map(|it| &it[..it.len() - base_name(it).len()]));

        // By name: this recording's, and the earlier ones'.
        let mut by_name = BTreeMap::<&str, (Vec<&'a str>, Vec<&str>)>::new();
        for path in paths {
            by_name.entry(base_name(path)).or_default().0.push(path);
        }
        for path in &self.paths {
            by_name.entry(base_name(path)).or_default().1.push(path);
        }
        let mut moves = BTreeSet::new();
        for (new, old) in by_name.values() {
            for &path in new.iter().take(MAX_RIVALS) {
                if !found.contains_key(path)
                    && let Some((other, shared)) = closest(path, old)
                    && (shared > 1 || new.len() + old.len() == 2)
                    && closest(other, new).is_some_and(|it| it.0 == path)
                    && !are_neighbours(path, other, &unmoved)
                    && taken.insert(self.numbers[other])
                {
                    found.insert(path, self.numbers[other]);
                    let (_, to, from) = parting(path, other);
                    moves.extend((moves.len() < MAX_MOVES).then(|| (to, from.to_owned())));
                }
            }
        }
        for &path in paths {
            let earlier = |(to, from): &(&str, String)| {
                let before = format!("{from}{}", path.strip_prefix(to)?);
                self.numbers.get(&before).copied()
            };
            let number = *found.entry(path).or_insert_with(|| {
                let mut moved = moves.iter().filter_map(earlier);
                let moved = moved.find(|&it| taken.insert(it));
                moved.unwrap_or(self.paths.len() as u32)
            });
            if number as usize == self.paths.len() {
                self.paths.push(path.into());
                taken.insert(number);
            }
            self.numbers.insert(path.into(), number);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// For each path of the second recording, the first's that is the same file, or itself.
    fn paired(before: &str, after: &str) -> String {
        let mut files = MovedFiles::default();
        files.number(&before.split(' ').collect());
        let numbers = files.number(&after.split(' ').collect());
        let first_path = |it| &files.paths[numbers[it] as usize][..];
        Vec::from_iter(after.split(' ').map(first_path)).join(" ")
    }

    #[test]
    fn a_file_is_followed_when_its_project_moves_and_is_not_taken_for_a_namesake() {
        let project = "/a/app.py /a/util.py /a/shop/util.py /a/mail/util.py /lib/os/util.py";
        assert_eq!(paired(project, &project.replace("/a/", "/x/b/")), project);
        assert_eq!(paired(project, "/b/mail/util.py"), "/a/mail/util.py");
        assert_eq!(
            paired("/a/mail/u.py", "/b/shop/u.py /b/mail/u.py"),
            "/b/shop/u.py /a/mail/u.py"
        );
        assert_eq!(paired("/old/app.py", "/new/app.py"), "/old/app.py");
        assert_eq!(
            paired("/a/run.py /a/v1/u.py", "/a/run.py /a/v2/u.py"),
            "/a/run.py /a/v1/u.py"
        );
        for (before, after) in [
            ("/a/shop/u.py /a/mail/u.py", "/a/shop/u.py /a/news/u.py"),
            ("/a/app.py /a/shop/u.py", "/a/app.py /a/mail/u.py"),
        ] {
            assert_eq!(paired(before, after), after);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]
        #[test]
        fn files_of_a_second_recording_stay_apart(
            runs in prop::collection::vec(prop::collection::btree_set("[aä/]{0,6}", 0..8), 2),
        ) {
            let mut files = MovedFiles::default();
            for paths in &runs {
                let numbers = files.number(&paths.iter().map(|it| &it[..]).collect());
                prop_assert_eq!(BTreeSet::from_iter(numbers.values()).len(), paths.len());
            }
        }
    }
}
