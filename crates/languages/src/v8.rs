//! V8, as node has it. A version that Unspool cannot read can still name its code in perf's files.

use unspool_capture::{Role, RuntimeFunction};

use crate::{Language, starts_with_any};

pub struct V8;

const FUNCTIONS: [&str; 4] = ["JS", "LazyCompile", "Function", "InterpretedFunction"];
const SCRIPTS: [&str; 2] = ["Eval", "Script"];
/// The built-in functions that a program calls by name start with one of these.
const GLOBALS: &str =
    "Array BigInt Date Json Map Math Number Object RegExp SetProto String TypedArray";

/// Splits `name file:line:column`. Both the name and the file may have spaces.
fn split(text: &str) -> Option<(&str, &str, u32)> {
    let (rest, last) = text.rsplit_once(':')?;
    let numbered = |(rest, line): (_, &str)| Some((rest, line.parse().ok()?));
    let with_column = rest.rsplit_once(':').and_then(numbered);
    let (rest, line) = with_column.or(numbered((rest, last)))?;
    let starts = [" /", " file:", " node:"].map(|start| rest.find(start));
    let starts = starts.into_iter().flatten();
    let (name, file) = rest.split_at(starts.min().or(rest.rfind(' '))?);
    Some((name, &file[1..], line))
}

impl Language for V8 {
    fn frame_type(&self) -> Option<(&'static str, &'static str)> {
        Some(("js", "v8js"))
    }

    fn function_of<'a>(&self, name: &'a [u8]) -> Option<RuntimeFunction<'a>> {
        let (kind, rest) = str::from_utf8(name).ok()?.split_once(':')?;
        let is_script = SCRIPTS.contains(&kind);
        (is_script || FUNCTIONS.contains(&kind)).then_some(())?;
        // The marks tell the tiers of one function apart.
        let rest = rest.trim_start_matches(['~', '^', '+', '*', '\'']);
        let (name, file, line) = split(rest).unwrap_or((rest, "", 0));
        let name = match name {
            "" if is_script => "(top level)",
            "" => "(anonymous)",
            name => name,
        };
        Some(
            RuntimeFunction::new(Role::Language, name.as_bytes()).defined_at(file.as_bytes(), line),
        )
    }

    fn is_standard(&self, _function: &str, path: &str) -> bool {
        path.starts_with("node:")
    }

    fn is_own(&self, _file_name: &str, function: &str) -> bool {
        function.starts_with("Builtins_") || function.starts_with("v8::internal::")
    }

    fn is_plumbing(&self, function: &str, leads_to_language: bool) -> bool {
        match function.strip_prefix("Builtins_") {
            Some(name) => !starts_with_any(name, GLOBALS),
            None => leads_to_language,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_function_its_file_and_its_line() {
        for (text, name, file, line) in [
            (
                "JS:*spin /my app/a b.js:12:14",
                "spin",
                "/my app/a b.js",
                12,
            ),
            (
                "JS:~get size node:internal/x:3:1",
                "get size",
                "node:internal/x",
                3,
            ),
            (
                "LazyCompile:^ file:///a.mjs:7",
                "(anonymous)",
                "file:///a.mjs",
                7,
            ),
            ("Eval:~ [eval]:1:1", "(top level)", "[eval]", 1),
            ("JS:wasm-function[3]", "wasm-function[3]", "", 0),
        ] {
            let expected = RuntimeFunction::new(Role::Language, name.as_bytes());
            assert_eq!(
                V8.function_of(text.as_bytes()),
                Some(expected.defined_at(file.as_bytes(), line))
            );
        }
        assert_eq!(V8.function_of(b"RegExp:a b:1:2"), None);
    }
}
