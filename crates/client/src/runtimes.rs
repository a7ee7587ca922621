//! The flags that a command's runtimes are given.

use std::ffi::{OsStr, OsString};
use std::process::Command;

/// The value that the command would get.
pub(crate) fn inherited(command: &Command, variable: &str) -> Option<OsString> {
    match command.get_envs().find(|it| it.0 == variable) {
        Some((_, given)) => given.map(OsStr::to_owned),
        None => std::env::var_os(variable),
    }
}

/// Puts each runtime's flags before the user's own, which so have the last word.
pub(crate) fn add_flags(command: &mut Command) {
    let languages = unspool_languages::ALL.iter();
    for (variable, flags) in languages.filter_map(|it| it.environment()) {
        let mut value = OsString::from(flags);
        if let Some(own) = inherited(command, variable) {
            value.extend([" ".into(), own]);
        }
        command.env(variable, value);
    }
}
