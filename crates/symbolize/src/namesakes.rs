//! Telling apart the functions of one file that have one name: overloads, static functions of
//! different source files, and closures. Copies and parts of one function stay together.
//! A language's functions are also told from those in other source files of the same name.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;

use rustc_hash::FxHashMap;
use unspool_symtab::{Form, with_parameters};

use crate::found::Distinction;

/// Past this many of one name, the rest count as the last.
const MAX_NAMESAKES: usize = 1000;

/// What is known of one function of the source.
struct Namesake {
    identity: Distinction,
    signature: Option<String>,
}

impl Namesake {
    /// Whether it is certain that the two are one function, or that they are two.
    fn is(&self, other: &Self) -> Option<bool> {
        let (a, b) = (&self.identity, &other.identity);
        if let Some((one, another)) = self.signature.as_ref().zip(other.signature.as_ref()) {
            let is_shared = |it: &Distinction| it.origin.unit.is_empty() && !it.is_inlined;
            if one != another || is_shared(a) && is_shared(b) {
                return Some(one == another);
            }
        }
        if let Some(((file, line), (other_file, other_line))) =
            a.defined.as_ref().zip(b.defined.as_ref())
            && (line != other_line || !file.is_empty() && !other_file.is_empty())
        {
            return Some((file, line) == (other_file, other_line));
        }
        match (&a.origin, &b.origin) {
            _ if a.is_inlined || b.is_inlined => None,
            (one, another) if one.unit == another.unit => Some(true),
            (_, cold) if cold.form == Form::Cold => None,
            // The copy of a global function is local to its file.
            (global, copy) if global.unit.is_empty() && copy.form != Form::Whole => None,
            _ => Some(false),
        }
    }

    /// Ever more exact words for where it is.
    fn place(&self, detail: usize) -> String {
        let unit = &self.identity.origin.unit;
        let (path, line) = match &self.identity.defined {
            Some((path, line)) => (if path.is_empty() { unit } else { path }, *line),
            None => (unit, 0),
        };
        let name = path.rsplit('/').next().filter(|_| detail < 2);
        let file = name.unwrap_or(path);
        match line {
            1.. if file.is_empty() => format!("line {line}"),
            1.. if detail > 0 => format!("{file}:{line}"),
            _ => file.into(),
        }
    }
}

/// A name for each identity. Those that are of one function get the same, which starts as `name`.
pub(crate) fn tell_apart(name: &str, identities: &[Distinction]) -> Vec<String> {
    let mut order: Vec<_> = (0..identities.len()).collect();
    order.sort_by_key(|&at| &identities[at]);
    let (mut functions, mut numbers) = (Vec::<Namesake>::new(), vec![0; identities.len()]);
    for at in order {
        let identity = identities[at].clone();
        let signature =
            with_parameters(&identity.origin.cpp_symbol).filter(|it| it.starts_with(name));
        let new = Namesake {
            identity,
            signature,
        };
        let first = |verdict| functions.iter().position(|known| known.is(&new) == verdict);
        let last = (functions.len() == MAX_NAMESAKES).then_some(MAX_NAMESAKES - 1);
        let known = first(Some(true)).or_else(|| first(None)).or(last);
        numbers[at] = known.unwrap_or(functions.len());
        if numbers[at] == functions.len() {
            functions.push(new);
        }
    }
    let names = names_of(name, &functions);
    numbers.into_iter().map(|it| names[it].clone()).collect()
}

fn names_of(name: &str, functions: &[Namesake]) -> Vec<String> {
    let mut signatures = functions.iter().filter_map(|it| it.signature.as_ref());
    let first = signatures.next();
    let are_overloads = signatures.any(|it| Some(it) != first);
    let own = (functions.iter()).map(|it| it.signature.as_deref().filter(|_| are_overloads));
    let stems = Vec::from_iter(own.map(|it| it.unwrap_or(name)));
    let mut names: Vec<_> = stems.iter().map(|&it| it.to_owned()).collect();
    for detail in 0..3 {
        let mut uses = FxHashMap::<String, u32>::default();
        for name in &names {
            *uses.entry(name.clone()).or_default() += 1;
        }
        for (at, name) in names.iter_mut().enumerate() {
            let place = functions[at].place(detail);
            if uses[name] > 1 && !place.is_empty() {
                *name = format!("{} [{place}]", stems[at]);
            }
        }
    }
    names
}

/// A name for each of a language's functions of one name, which are given by their files and first
/// lines. Each gets as much of the end of its path as tells its file from the others.
pub fn tell_places_apart(name: &str, places: &[(&str, u32)]) -> Vec<String> {
    let mut lines = BTreeMap::<Vec<&str>, BTreeSet<u32>>::new();
    for &(path, line) in places {
        let parts = path.rsplit('/').collect();
        lines.entry(parts).or_default().insert(line);
    }
    let label = |&(path, line): &(&str, u32)| {
        let parts = Vec::from_iter(path.rsplit('/'));
        // In this order, the paths that end most alike are next to each other.
        let before = lines.range::<Vec<_>, _>(..&parts).next_back();
        let after = lines.range::<Vec<_>, _>(&parts..).nth(1);
        let shared = |other: &[&str]| zip(other, &parts).take_while(|it| it.0 == it.1).count();
        let depth = before.into_iter().chain(after).map(|it| shared(it.0)).max();
        let start = path.rmatch_indices('/').nth(depth.unwrap_or(0));
        let file = &path[start.map_or(0, |it| it.0 + 1)..];
        match (lines[&parts].len() > 1 && line > 0, file) {
            (true, "") => format!("{name} [line {line}]"),
            (true, _) => format!("{name} [{file}:{line}]"),
            (false, _) if file.is_empty() || (depth.is_none() && lines[&parts].len() == 1) => {
                name.into()
            }
            (false, _) => format!("{name} [{file}]"),
        }
    };
    places.iter().map(label).collect()
}

#[cfg(test)]
mod tests {
    use unspool_symtab::{Dots, Origin};

    use super::*;

    fn names(symbols: &[(&str, &str)]) -> Vec<String> {
        let identity = |(symbol, unit): &(&str, &str)| Distinction {
            origin: Origin::of(symbol.as_bytes(), unit.as_bytes(), Dots::AreSuffixes),
            ..Distinction::default()
        };
        tell_apart("f", &Vec::from_iter(symbols.iter().map(identity)))
    }

    #[test]
    fn a_place_has_no_more_of_its_path_than_is_needed() {
        let cases = [
            (("/app/shop/util.py", 1), "f [shop/util.py]"),
            (("/app/mail/util.py", 1), "f [app/mail/util.py:1]"),
            (("/app/mail/util.py", 9), "f [app/mail/util.py:9]"),
            (("/lib/mail/util.py", 1), "f [lib/mail/util.py]"),
            (("/util.py", 1), "f [/util.py]"),
            (("util.py", 1), "f [util.py]"),
        ];
        assert_eq!(
            tell_places_apart("f", &cases.map(|it| it.0)),
            cases.map(|it| it.1)
        );
        assert_eq!(tell_places_apart("f", &[("/a/b.py", 1); 2]), ["f"; 2]);
        assert_eq!(
            tell_places_apart("f", &[("/a/b.js", 1), ("/a/b.js", 2)]),
            ["f [b.js:1]", "f [b.js:2]"]
        );
    }

    #[test]
    fn copies_stay_with_their_function() {
        assert_eq!(
            names(&[("f.cold", "a.c"), ("f", ""), ("f.isra.0", "a.c")]),
            ["f"; 3]
        );
        assert_eq!(
            names(&[("_Z1fi.isra.0", "a.cc"), ("_Z1fi.isra.0", "b.cc")]),
            ["f"; 2]
        );
        assert_eq!(
            names(&[
                ("f", "a.c"),
                ("f.constprop.0", "b.c"),
                ("f.cold", "a.c"),
                ("f.cold", "b.c")
            ]),
            ["f [a.c]", "f [b.c]", "f [a.c]", "f [b.c]"]
        );
        assert_eq!(names(&[("f", ""), ("f", "b.c")]), ["f", "f [b.c]"]);
        assert_eq!(
            names(&[
                ("f.lto_priv.0", ""),
                ("f.lto_priv.1", ""),
                ("f.lto_priv.1.cold", "")
            ]),
            ["f [lto_priv.0]", "f [lto_priv.1]", "f [lto_priv.1]"]
        );
        assert_eq!(
            names(&[("_ZL1fi", "a.cc"), ("_ZL1fi", "b.cc"), ("_Z1fd", "")]),
            ["f(int) [a.cc]", "f(int) [b.cc]", "f(double)"]
        );
    }
}
