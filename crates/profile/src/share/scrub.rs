//! Taking home folders, and the names of users and hosts, out of text.

use std::collections::BTreeSet;

/// The folders whose children are named after their users.
const HOMES: [&str; 3] = ["/var/home/", "/home/", "/Users/"];
/// These say nothing of anyone, and are ordinary words too.
const COMMON: [&str; 4] = ["root", "user", "host", "localhost"];

/// What is to be taken out.
#[derive(Clone, Default)]
pub struct Scrubber {
    /// Each without a slash at its end.
    homes: BTreeSet<String>,
    /// Each with what takes its place.
    words: BTreeSet<(String, &'static str)>,
}

impl Scrubber {
    /// Adds a user's home folder.
    pub fn add_home(&mut self, home: &str) {
        self.homes.extend(
            Some(home.trim_end_matches('/'))
                .filter(|it| it.starts_with('/'))
                .map(Into::into),
        );
    }

    /// Adds a name, which `stand_in` is to take the place of.
    pub fn add_name(&mut self, name: &str, stand_in: &'static str) {
        self.words
            .extend((!name.is_empty() && !COMMON.contains(&name)).then(|| (name.into(), stand_in)));
    }

    /// Adds the home folder that a path is in, and its user.
    pub(super) fn learn(&mut self, path: &str) {
        let found = HOMES
            .iter()
            .find_map(|&folder| Some((folder, path.split_once(folder)?.1.split_once('/')?.0)));
        if let Some((folder, user)) = found {
            self.add_home(&format!("{folder}{user}"));
            self.add_name(user, "user");
        }
        if path.starts_with("/root/") {
            self.add_home("/root");
        }
    }

    /// For the name of a function, which may quote a path.
    pub(super) fn without_homes(&self, text: &str) -> String {
        let shorten = |text: String, home: &String| {
            replace_word(&text, &format!("{home}/"), "~/", |before, _| {
                !before.is_some_and(char::is_alphanumeric)
            })
        };
        self.homes.iter().rev().fold(text.into(), shorten)
    }

    /// A runtime's own module, such as `node:vm`, has nothing of any user or machine.
    pub(super) fn clean_path(&self, path: &str) -> String {
        if path.starts_with("node:") {
            path.into()
        } else {
            self.clean(path)
        }
    }

    pub(super) fn clean(&self, text: &str) -> String {
        let is_whole = |before: Option<char>, after: Option<char>| {
            ![before, after]
                .into_iter()
                .flatten()
                .any(char::is_alphanumeric)
        };
        // A longer name may start with a shorter one.
        self.words
            .iter()
            .rev()
            .fold(self.without_homes(text), |text, (word, stand_in)| {
                replace_word(&text, word, stand_in, is_whole)
            })
    }
}

fn replace_word(
    text: &str,
    word: &str,
    stand_in: &str,
    fits: impl Fn(Option<char>, Option<char>) -> bool,
) -> String {
    let (mut new, mut copied) = (String::new(), 0);
    for (at, _) in text.match_indices(word).filter(|&(at, _)| {
        fits(
            text[..at].chars().next_back(),
            text[at + word.len()..].chars().next(),
        )
    }) {
        new.extend([&text[copied..at], stand_in]);
        copied = at + word.len();
    }
    new + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_goes_from_every_path_once_one_has_shown_the_home() {
        let mut scrubber = Scrubber::default();
        scrubber.learn("/home/ann/src/a.c");
        scrubber.add_name("box7", "host");
        let paths = [
            "/home/ann/src/a.c",
            "/tmp/pytest-of-ann/box7.log",
            "/srv/planner/ann2.c",
            "/mnt/disk/home/ann/b",
        ];
        assert_eq!(
            paths.map(|it| scrubber.clean(it)),
            [
                "~/src/a.c",
                "/tmp/pytest-of-user/host.log",
                "/srv/planner/ann2.c",
                "/mnt/disk/home/user/b"
            ]
        );
    }
}
