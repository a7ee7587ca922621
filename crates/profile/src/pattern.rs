//! What the words of a filter select.

use glob::Pattern;
use unspool_languages::SCOPE_ENDS;
use unspool_symbolize::{COMM_LEN, FunctionKind};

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
    let numbered = (0..).zip(tasks);
    numbered.filter(|it| is_it(it.1)).map(|it| it.0).collect()
}

/// The numbers of the spans that are called `word`; or else of those whose last part is, that fit it as a pattern,
/// or whose names hold it.
pub(crate) fn spans_called(word: &str, names: &[&str]) -> Vec<usize> {
    let (word, pattern) = (word.trim(), pattern(word.trim()));
    let tests: [&dyn Fn(&str) -> bool; 3] = [
        &|name| name == word,
        &|name| {
            name.strip_suffix(word)
                .is_some_and(|it| it.ends_with(SCOPE_ENDS) || it.ends_with(' '))
        },
        &|name| {
            name.contains(word.trim_end_matches("()"))
                || pattern.as_ref().is_some_and(|it| it.matches(name))
        },
    ];
    let mut found = tests
        .into_iter()
        .map(|test| Vec::from_iter((0..names.len()).filter(|&it| test(names[it]))));
    found.find(|it| !it.is_empty()).unwrap_or_default()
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
        let found = find(word);
        found.iter().for_each(|&it| selected[it as usize] = true);
        !found.is_empty()
    };
    for word in words {
        if !take(word) {
            let mut depth = 0;
            let is_between_items = |letter| {
                depth += i32::from("(<".contains(letter)) - i32::from(")>".contains(letter));
                letter == ',' && depth <= 0
            };
            let items = word.split(is_between_items).map(str::trim);
            let items = items.filter(|it| !it.is_empty() || word.is_empty());
            items.filter(|item| !take(item)).for_each(&mut unmatched);
        }
    }
    Some(selected)
}

impl Profile {
    /// The functions that are called `word`; or else those whose last part is, that fit it as a
    /// pattern, or whose names hold it.
    pub fn functions_called(&self, word: &str) -> Vec<u32> {
        let all = (0..).zip(&self.names().functions);
        let all =
            all.filter(|(_, it)| !matches!(it.kind, FunctionKind::Process | FunctionKind::CutOff));
        let all = Vec::from_iter(all.map(|(at, it)| (at, it, without_arguments(it.plain_name()))));
        let (plain, pattern) = (without_arguments(word), pattern(word));
        let matches = |name: &str| pattern.as_ref().is_some_and(|it| it.matches(name));
        let last_parts = ["::", "#", "\\"].map(|it| format!("{it}{plain}"));
        let call = word.strip_suffix(')').and_then(|it| it.split_once('('));
        type Fits<'a> = &'a dyn Fn(&str, &str, &str) -> bool;
        let tests: [Fits<'_>; 7] = [
            &|full, stem, _| full == word || stem == word,
            &|_, _, short| short == plain,
            &|_, _, short| last_parts.iter().any(|it| short.ends_with(it)),
            &|full, _, short| matches(full) || matches(short),
            &|_, _, short| short.contains(&plain),
            &|full, _, _| full.contains(word),
            // Only a function with namesakes has its parameters in its name.
            &|full, _, _| call.is_some_and(|it| it.0 == full),
        ];
        let mut found = tests.into_iter().map(|test| {
            let fitting =
                (all.iter()).filter(|(_, it, short)| test(&it.name, it.plain_name(), short));
            Vec::from_iter(fitting.map(|it| it.0))
        });
        found.find(|it| !it.is_empty()).unwrap_or_default()
    }
}
