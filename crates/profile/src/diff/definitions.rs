//! Which of the languages' functions in different recordings are the same.
//!
//! Each recording tells apart only the namesakes that it has sampled, and an edit moves lines. So
//! they are paired by their files and their places there, and labelled anew.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use unspool_symbolize::{FunctionKind, tell_places_apart};

use super::files::MovedFiles;
use crate::{Profile, base_name};

struct Definition {
    name: String,
    file: u32,
    /// In the latest recording that has it.
    line: u32,
}

/// Numbers the functions of all recordings.
#[derive(Default)]
pub(super) struct Definitions {
    files: MovedFiles,
    all: Vec<Definition>,
    by_name: FxHashMap<(u32, String), Vec<u32>>,
}

/// For each new first line of a name, the index of the old one, both being in order. `shifts` has
/// how far the file's other functions have moved, by their new lines.
fn pair(old: &[u32], new: &[u32], shifts: &BTreeMap<u32, i64>) -> Vec<Option<usize>> {
    let after = |line: u32| shifts.range(line..).next().map(|it| *it.1);
    let before = |line: u32| shifts.range(..line).next_back().map_or(0, |it| *it.1);
    let is_unmoved = |&line: &u32| after(line) == Some(0) && before(line) == 0;
    let is_unmoved = new.last().is_some_and(is_unmoved);
    if old.len() == new.len() && (new.len() == 1 || !is_unmoved) {
        return (0..new.len()).map(Some).collect();
    }
    let mut next = 0;
    let find = |&line: &u32| {
        let mut shifts = after(line).into_iter().chain([before(line)]);
        let index = shifts.find_map(|shift| {
            let earlier = u32::try_from(i64::from(line) - shift).ok()?;
            Some(next + old[next..].binary_search(&earlier).ok()?)
        })?;
        next = index + 1;
        Some(index)
    };
    new.iter().map(find).collect()
}

impl Definitions {
    /// The number for each of a profile's functions that is a language's.
    pub fn number(&mut self, profile: &Profile) -> FxHashMap<u32, u32> {
        let functions = (0..).zip(&profile.names().functions);
        let functions = functions.filter(|it| it.1.kind == FunctionKind::Language);
        let path = |library| profile.names().text(library);
        let paths = BTreeSet::from_iter(functions.clone().map(|it| path(it.1.library)));
        let files = self.files.number(&paths);
        let mut groups = BTreeMap::<(u32, String), Vec<(u32, u32)>>::new();
        for (number, it) in functions {
            let key = (files[path(it.library)], it.plain_name().into());
            groups.entry(key).or_default().push((it.first_line, number));
        }
        let mut shifts = FxHashMap::<u32, BTreeMap<u32, i64>>::default();
        for (key, new) in groups.iter().filter(|it| !it.0.1.starts_with(['<', '('])) {
            if let (&[(line, _)], Some(&[old])) =
                (&new[..], self.by_name.get(key).map(|it| &it[..]))
            {
                let shift = i64::from(line) - i64::from(self.all[old as usize].line);
                shifts.entry(key.0).or_default().insert(line, shift);
            }
        }
        let mut numbers = FxHashMap::default();
        for ((file, name), mut new) in groups {
            let known = self.by_name.entry((file, name.clone())).or_default();
            known.sort_by_key(|&it| self.all[it as usize].line);
            new.sort_unstable();
            let old = Vec::from_iter(known.iter().map(|&it| self.all[it as usize].line));
            let lines = Vec::from_iter(new.iter().map(|it| it.0));
            let pairs = pair(&old, &lines, shifts.entry(file).or_default());
            for ((line, function), index) in new.into_iter().zip(pairs) {
                let number = index.map_or(self.all.len() as u32, |it| known[it]);
                if index.is_none() {
                    let name = name.clone();
                    self.all.push(Definition { name, file, line });
                    known.push(number);
                }
                self.all[number as usize].line = line;
                numbers.insert(function, number);
            }
        }
        numbers
    }

    /// The name of each, with what tells it from its namesakes.
    pub fn labels(&self) -> Vec<String> {
        let place = |it: &Definition| (&self.files.paths[it.file as usize][..], it.line);
        let mut groups = FxHashMap::<_, Vec<usize>>::default();
        for (at, it) in self.all.iter().enumerate() {
            let key = (&it.name, base_name(place(it).0));
            groups.entry(key).or_default().push(at);
        }
        let mut labels = vec![String::new(); self.all.len()];
        for ((name, _), members) in groups {
            let places = Vec::from_iter(members.iter().map(|&at| place(&self.all[at])));
            for (at, label) in members.into_iter().zip(tell_places_apart(name, &places)) {
                labels[at] = label;
            }
        }
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namesakes_in_a_file_are_followed_through_an_edit() {
        let pair =
            |old, new, shifts: &[(u32, i64)]| pair(old, new, &shifts.iter().copied().collect());
        assert_eq!(pair(&[10, 11], &[11, 12], &[]), [Some(0), Some(1)]);
        assert_eq!(pair(&[10, 20], &[20], &[]), [Some(1)]);
        assert_eq!(pair(&[10, 20], &[20], &[(40, 10)]), [Some(0)]);
        assert_eq!(pair(&[10, 20], &[20, 30], &[(40, 0)]), [Some(1), None]);
        assert_eq!(pair(&[], &[5], &[]), [None]);
    }
}
