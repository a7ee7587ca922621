//! Which functions the words of `--span` mean.

use glob::Pattern;
use unspool_languages::SCOPE_ENDS;
use unspool_symtab::{Dots, demangle};

/// The most functions that are timed.
pub(crate) const MAX_FUNCTIONS: usize = 32;
const NEAREST_NAMES: usize = 5;
/// How alike two names must be to be near, from 0 to 1.
const LEAST_LIKENESS: f64 = 0.75;

/// A name, a pattern, or a pair of USDT probes.
pub(crate) struct Word {
    pub text: String,
    /// Those of one overload, without spaces.
    parameters: String,
    pattern: Option<Pattern>,
}

/// Without the type arguments that end it.
fn stem(name: &str) -> &str {
    let mut depth = 0;
    let is_outside = |letter| {
        depth += i32::from(letter == '>') - i32::from(letter == '<');
        depth <= 0
    };
    let start = name
        .ends_with('>')
        .then(|| name.rfind(is_outside))
        .flatten();
    start.map_or(name, |it| name[..it].trim_end_matches(':'))
}

/// A name, and what is left of it after each of its scopes.
fn endings(name: &str) -> impl Iterator<Item = &str> {
    let inner = name
        .match_indices(|it| it == '/' || SCOPE_ENDS.contains(&it))
        .map(|it| &name[it.0 + 1..]);
    std::iter::once(name).chain(inner)
}

/// A name, and the list of parameters that ends it, if one does.
fn split_parameters(name: &str) -> (&str, &str) {
    let (mut depth, head) = (0, name.trim_end_matches(" const"));
    let is_outside = |letter| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        depth <= 0
    };
    let start = head
        .ends_with(')')
        .then(|| head.rfind(is_outside))
        .flatten();
    name.split_at(
        start
            .filter(|&it| !name[..it].ends_with("operator"))
            .unwrap_or(name.len()),
    )
}

/// The other ways in which people write a method: Go's without its pointer, and Rust's by its type or its trait.
fn other_spellings(name: &str) -> Vec<String> {
    let scopes = name.strip_prefix('<').and_then(|it| it.rsplit_once(">::"));
    match scopes {
        Some((scopes, method)) => scopes
            .split(" as ")
            .map(|it| format!("{}::{method}", stem(it)))
            .collect(),
        None => Vec::from_iter(
            name.contains("(*")
                .then(|| name.replacen("(*", "", 1).replacen(')', "", 1)),
        ),
    }
}

impl Word {
    pub fn all(lines: &str) -> Vec<Self> {
        let word = |line: &str| {
            let line = demangle(line.trim().as_bytes(), Dots::AreScopes);
            let (text, parameters) = split_parameters(&line);
            let pattern = text
                .contains(['*', '?', '['])
                .then(|| Pattern::new(text).ok());
            Self {
                text: text.into(),
                parameters: parameters.replace(' ', ""),
                pattern: pattern.flatten(),
            }
        };
        lines.lines().map(word).collect()
    }

    /// The names of its two probes.
    pub fn usdt(&self) -> Option<[&str; 2]> {
        self.text.split_once("..").map(Into::into)
    }

    /// What the symbol of each function that fits must hold. It spares demangling all the others.
    pub fn clue(&self) -> &str {
        let last = stem(&self.text)
            .rsplit("::")
            .next()
            .filter(|it| !it.contains('[') && !it.contains("operator"));
        let runs = last
            .unwrap_or_default()
            .split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        runs.max_by_key(|it| it.len()).unwrap_or_default()
    }

    pub fn fits(&self, name: &str) -> bool {
        let is_it = |part: &str| {
            part == self.text || self.pattern.as_ref().is_some_and(|it| it.matches(part))
        };
        // A block of Ruby's ends with the name of its method.
        if name.starts_with("block ") && !self.text.starts_with("block ") {
            return false;
        }
        let (name, parameters) = split_parameters(name);
        let is_any = matches!(&self.parameters[..], "" | "()") || parameters.is_empty();
        let has_ending =
            |name: &str| endings(name).any(|it| it == self.text) || endings(stem(name)).any(is_it);
        (has_ending(name) || other_spellings(stem(name)).iter().any(|it| has_ending(it)))
            && (is_any
                || parameters.replace(' ', "").trim_end_matches("const")
                    == self.parameters.trim_end_matches("const"))
    }

    /// The few names that are most like it, the likeliest first.
    pub fn nearest(&self, names: impl Iterator<Item = String>) -> Vec<String> {
        let last = |name: &str| {
            endings(stem(name))
                .last()
                .unwrap_or_default()
                .to_lowercase()
        };
        let own = last(self.usdt().map_or(&self.text, |it| it[0]));
        let rate = |name: String| {
            let other = last(&name);
            let floor = if name.contains(&format!("{}::", self.text)) {
                1.0
            } else if other.contains(&own) {
                LEAST_LIKENESS
            } else {
                0.0
            };
            Some((strsim::jaro_winkler(&own, &other).max(floor), name))
                .filter(|it| it.0 >= LEAST_LIKENESS)
        };
        let mut near = Vec::from_iter(names.filter_map(rate));
        near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        near.dedup();
        near.into_iter()
            .take(NEAREST_NAMES)
            .map(|it| it.1)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_a_whole_name_or_its_last_parts() {
        for (word, name, fits) in [
            ("handle", "handle", true),
            (" handle() ", "app::Server::handle<std::vector<int>>", true),
            ("Server::handle", "app::Server::handle::<u8>", true),
            ("(*Server).handle", "example/app.(*Server).handle", true),
            ("handle_*", "app.Views.handle_get", true),
            ("operator>", "Key::operator>", true),
            ("Cart::operator()", "shop::Cart::operator()", true),
            ("Cart::operator()", "shop::Cart::operator()(int)", true),
            ("add(int,char *)", "Cart::add(int, char*) const", true),
            ("add", "Cart::add(int)", true),
            ("add(int)", "Cart::add(double)", false),
            ("total<int>", "shop::total<int>", true),
            ("_ZN4shop2swEi", "shop::sw", true),
            ("Server::go", "<app::Server<T> as app::Run>::go", true),
            ("Run::go", "<app::Server as app::Run>::go", true),
            ("main.Server.Handle", "main.(*Server).Handle", true),
            ("total", "Shop::Cart#total", true),
            ("Cart::total", r"Shop\Cart::total", true),
            ("total", "block in Shop::Cart#total", false),
            ("handle", "mishandle", false),
            ("handle", "handle::{{closure}}", false),
            ("handle", "call<app::handle>", false),
        ] {
            assert_eq!(Word::all(word)[0].fits(name), fits, "{word} {name}");
        }
    }

    #[test]
    fn a_slip_gets_the_nearest_names() {
        let names = ["main", "app::handle_request", "handle_reply", "free"].map(String::from);
        assert_eq!(
            Word::all("handleRequest")[0].nearest(names.into_iter()),
            ["app::handle_request", "handle_reply"]
        );
    }
}
