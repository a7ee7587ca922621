//! Shorter forms of the long names that templates and generics make.

use rustc_hash::{FxHashMap, FxHashSet};

/// A name of up to so many characters is short enough as it is.
const SHORT: usize = 60;
/// The most arguments that tell one name from another.
const MAX_MARKS: usize = 6;
/// Stands for the arguments of a template or a generic.
const ELIDED: &str = "<…>";

/// `name` in about `width` characters: whole if it fits, else without type arguments, and then
/// without as many outer scopes as it takes.
pub fn abbreviate(name: &str, width: usize) -> String {
    if name.chars().count() <= width {
        return name.to_owned();
    }
    let compact = compact(name);
    let mut tail = &compact[..];
    while let Some((_, rest)) = tail
        .split_once("::")
        // The scopes of parameters are not the function's.
        .filter(|(scope, _)| scope.matches('(').count() == scope.matches(')').count())
        .filter(|_| tail.chars().count() > width)
    {
        tail = rest;
    }
    tail.to_owned()
}

/// `name` with no sign of type arguments, as a programmer would type it.
pub fn without_arguments(name: &str) -> String {
    compact(name).replace(ELIDED, "")
}

/// `name` without type arguments, and with Rust's `<Type as Trait>::f` as `Type::f`.
pub(crate) fn compact(name: &str) -> String {
    // Rust names a method by its `impl` block where that is in another module than the type.
    if let Some((module, block)) = name.split_once("::<impl ")
        && !module.contains('<')
        && let Some(end) = closing(block)
    {
        let owner = elide(&block[..end]);
        return owner.rsplit(" for ").next().unwrap_or_default().to_owned()
            + &elide(&block[end + 1..]);
    }
    let Some(inner) = name.strip_prefix('<') else {
        return elide(name);
    };
    match closing(inner).filter(|&end| inner[end..].starts_with(">::")) {
        Some(end) => {
            let owner = elide(&inner[..end]);
            let owner = owner.split(" as ").next().unwrap_or_default();
            owner.split(" + ").next().unwrap_or_default().to_owned() + &elide(&inner[end + 1..])
        }
        None => name.to_owned(),
    }
}

/// The paths and numbers in a name.
fn words(name: &str) -> impl Iterator<Item = &str> {
    let all = name.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
    all.map(|it| it.trim_matches(':'))
        .filter(|it| !it.is_empty())
}

/// A short form of each name. Those that would then be alike end with the arguments in which they differ,
/// as in `Vec<…>::push ‹Token›`.
pub(crate) fn short_forms(names: &[&str]) -> Vec<String> {
    let form = |name: &&str| match name.chars().count() {
        ..=SHORT => name.to_string(),
        _ => compact(name),
    };
    let mut forms = Vec::from_iter(names.iter().map(form));
    let mut groups = FxHashMap::<&str, Vec<usize>>::default();
    (forms.iter().enumerate()).for_each(|(at, form)| groups.entry(form).or_default().push(at));
    let mut alike = Vec::from_iter(groups.into_values().filter(|it| it.len() > 1));
    let mut marks = vec![Vec::new(); names.len()];
    while let Some(group) = alike.pop() {
        let shared = |&at: &usize| {
            let pairs = words(names[at]).zip(words(names[group[0]]));
            pairs.take_while(|it| it.0 == it.1).count()
        };
        let first_difference = group.iter().map(shared).min().unwrap_or(0);
        let mut parts = FxHashMap::<Option<&str>, Vec<usize>>::default();
        for &at in &group {
            let word = words(names[at]).nth(first_difference);
            parts.entry(word).or_default().push(at);
        }
        let last = |word: Option<&'_ str>| {
            word.and_then(|it| it.rsplit("::").next())
                .map(str::to_owned)
        };
        let needs_paths =
            FxHashSet::from_iter(parts.keys().map(|&it| last(it))).len() < parts.len();
        for (word, part) in parts.into_iter().filter(|it| it.1.len() < group.len()) {
            let mark = if needs_paths {
                word.map(str::to_owned)
            } else {
                last(word)
            };
            part.iter().for_each(|&at| marks[at].extend(mark.clone()));
            alike.extend((part.len() > 1 && marks[part[0]].len() < MAX_MARKS).then_some(part));
        }
    }
    for (form, marks) in forms.iter_mut().zip(marks).filter(|it| !it.1.is_empty()) {
        *form += &format!(" ‹{}›", marks.join(", "));
    }
    forms
}

fn elide(mut rest: &str) -> String {
    let mut short = String::new();
    while let Some(open) = rest.find('<') {
        let (before, after) = (&rest[..open], &rest[open + 1..]);
        short += before;
        let is_operator = short.ends_with("operator") || short.ends_with("operator<");
        match closing(after).filter(|_| !is_operator) {
            Some(end) => {
                short.truncate(short.trim_end_matches("::").len());
                short += ELIDED;
                rest = &after[end + 1..];
            }
            None => {
                short.push('<');
                rest = after;
            }
        }
    }
    short + rest
}

/// The position of the `>` that closes a `<` just before `text`.
fn closing(text: &str) -> Option<usize> {
    let mut depth = 1_usize;
    text.match_indices(['<', '>']).find_map(|(at, bracket)| {
        match bracket {
            "<" => depth += 1,
            _ if text[..at].ends_with('-') => {}
            _ => depth -= 1,
        }
        (depth == 0).then_some(at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_functions_own_name_is_the_last_to_go() {
        let name = "std::vector<std::pair<int, int> >::push_back";
        let forms = [
            name,
            "std::vector<…>::push_back",
            "vector<…>::push_back",
            "push_back",
        ];
        assert_eq!([44, 43, 24, 0].map(|width| abbreviate(name, width)), forms);
    }

    #[test]
    fn instances_of_a_generic_keep_what_tells_them_apart() {
        let name = |key, value| {
            format!(
                "std::collections::hash::map::HashMap<{key}, {value}, std::hash::RandomState>::get"
            )
        };
        let names = [
            name("a::Token", "u8"),
            name("a::Token", "b::Span"),
            name("c::Id", "u8"),
            "work<int>".into(),
        ];
        let map = "std::collections::hash::map::HashMap<…>::get";
        assert_eq!(
            short_forms(&names.each_ref().map(|it| &it[..])),
            [
                format!("{map} ‹Token, u8›"),
                format!("{map} ‹Token, Span›"),
                format!("{map} ‹Id›"),
                "work<int>".into()
            ]
        );
        let namesakes = [
            name("a::Id", "u8"),
            name("b::Id", "u8"),
            name("b::Id", "u8"),
        ];
        assert_eq!(
            short_forms(&namesakes.each_ref().map(|it| &it[..])),
            ["a", "b", "b"].map(|it| format!("{map} ‹{it}::Id›"))
        );
    }

    #[test]
    fn brackets_that_hold_no_arguments_stay() {
        for (name, short) in [
            (
                "<a::Hasher<S> as a::Trait<T>>::write::<fn() -> u8>",
                "a::Hasher<…>::write<…>",
            ),
            ("a::eq::<impl a::Eq<B> for a::Vec<T>>::eq", "a::Vec<…>::eq"),
            ("core::slice::<impl [T]>::contains", "[T]::contains"),
            (
                "<&dyn a::Fn<()> + a::Sync as a::FnOnce<()>>::call",
                "&dyn a::Fn<…>::call",
            ),
            ("<str>::to_lowercase", "str::to_lowercase"),
            ("std::operator<< <char>", "std::operator<< <…>"),
            ("P<T>::operator->", "P<…>::operator->"),
            ("<script>;x", "<script>;x"),
            ("a<b", "a<b"),
        ] {
            assert_eq!(compact(name), short);
        }
    }
}
