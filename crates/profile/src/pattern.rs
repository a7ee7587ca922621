//! What the words of a filter select.

use glob::Pattern;
use unspool_symbolize::{COMM_LEN, Kind};

use crate::{Profile, without_arguments};

const WILDCARDS: [char; 3] = ['*', '?', '['];

fn pattern(word: &str) -> Option<Pattern> {
    word.contains(WILDCARDS).then(|| Pattern::new(word).ok())?
}

/// The numbers of the tasks, each given as an id and a name, that a word means.
pub(crate) fn tasks_called(word: &str, tasks: &[(i32, &str)]) -> Vec<u32> {
    let (pattern, id) = (pattern(word), word.parse().ok());
    let is_it = |&(own_id, name): &(i32, &str)| {
        // The kernel cuts a name short.
        word == name
            || id == Some(own_id)
            || name.len() == COMM_LEN && word.starts_with(name)
            || pattern.as_ref().is_some_and(|it| it.matches(name))
    };
    (0..)
        .zip(tasks)
        .filter(|(_, task)| is_it(task))
        .map(|(number, _)| number)
        .collect()
}

/// Which of `count` things any of the words selects, unless there are no words. A word that selects
/// nothing may be a list, whose items go to `unmatched` if they select nothing either.
pub(crate) fn select(
    words: &[String],
    count: usize,
    find: impl Fn(&str) -> Vec<u32>,
    mut unmatched: impl FnMut(&str),
) -> Option<Vec<bool>> {
    let mut selected = (!words.is_empty()).then(|| vec![false; count])?;
    let mut take = |word: &str| {
        find(word)
            .into_iter()
            .map(|it| selected[it as usize] = true)
            .count()
            > 0
    };
    for word in words {
        if !take(word) {
            let mut depth = 0;
            let is_between_items = |letter| {
                depth += i32::from("(<".contains(letter)) - i32::from(")>".contains(letter));
                letter == ',' && depth <= 0
            };
            let items = word
                .split(is_between_items)
                .map(str::trim)
                .filter(|it| !it.is_empty() || word.is_empty());
            items.filter(|item| !take(item)).for_each(&mut unmatched);
        }
    }
    Some(selected)
}

impl Profile {
    /// The functions that are called `word`; or else those whose last part is, that fit it as a
    /// pattern, or whose names hold it.
    pub fn functions_called(&self, word: &str) -> Vec<u32> {
        let all = (0..)
            .zip(&self.names().functions)
            .filter(|(_, it)| !matches!(it.kind, Kind::Process | Kind::CutOff));
        let all: Vec<_> = all
            .map(|(number, it)| (number, it, without_arguments(&it.name[..it.plain_len])))
            .collect();
        let (plain, pattern) = (without_arguments(word), pattern(word));
        let last_part = format!("::{plain}");
        type Fits<'a> = &'a dyn Fn(&str, &str, &str) -> bool;
        let tests: [Fits<'_>; 7] = [
            &|full, stem, _| full == word || stem == word,
            &|_, _, short| short == plain,
            &|_, _, short| short.ends_with(&last_part),
            &|full, _, short| {
                pattern
                    .as_ref()
                    .is_some_and(|it| it.matches(full) || it.matches(short))
            },
            &|_, _, short| short.contains(&plain),
            &|full, _, _| full.contains(word),
            // Only a function with namesakes has its parameters in its name.
            &|full, _, _| {
                word.strip_suffix(')')
                    .and_then(|it| it.split_once('('))
                    .is_some_and(|it| it.0 == full)
            },
        ];
        let fitting = |test: Fits<'_>| -> Vec<u32> {
            all.iter()
                .filter(|(_, it, short)| test(&it.name, &it.name[..it.plain_len], short))
                .map(|it| it.0)
                .collect()
        };
        tests
            .into_iter()
            .map(fitting)
            .find(|it| !it.is_empty())
            .unwrap_or_default()
    }
}
