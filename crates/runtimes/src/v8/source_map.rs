//! From positions in a script to those in the TypeScript, or other source, that it was made from.

use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use oxc_sourcemap::Token;
use unspool_languages::path_of_url;

use super::talk::{JsScope, Position};

/// A longer map, or URL with a map in it, is not used.
pub const MAX_MAP: usize = 64 << 20;

/// Where a script's map is.
pub enum MapPlace {
    Inline(Vec<u8>),
    File(Vec<u8>),
}

pub struct SourceMap {
    /// In the script's order.
    tokens: Vec<Token>,
    names: Vec<String>,
    files: Vec<String>,
}

/// The path that a URL means within the file at `base`. One with another scheme, as bundlers have, stays.
fn resolve(base: &str, url: &str) -> String {
    let text = |url: &str| String::from_utf8_lossy(&path_of_url(url.as_bytes())).into_owned();
    let (base, url) = (text(base), text(url));
    if url.contains("://") {
        return url;
    }
    let mut path = PathBuf::new();
    for part in Path::new(&base)
        .with_file_name("_")
        .join("..")
        .join(url)
        .components()
    {
        match part {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            part => path.push(part),
        }
    }
    path.to_string_lossy().into()
}

impl MapPlace {
    pub fn of(script: &str, url: &[u8]) -> Option<Self> {
        let url = str::from_utf8(url).ok().filter(|it| !it.is_empty())?;
        Some(match url.strip_prefix("data:") {
            Some(data) => Self::Inline(STANDARD.decode(data.split_once(";base64,")?.1).ok()?),
            None => {
                let url = percent_encoding::percent_decode_str(url).decode_utf8_lossy();
                Self::File(resolve(script, &url).into())
            }
        })
    }
}

impl SourceMap {
    /// `base` is the map's own path, or that of the script which has it inside.
    pub fn parse(text: &[u8], base: &str) -> Option<Self> {
        let text = str::from_utf8(text).ok()?.trim_start_matches('\u{feff}');
        let map = oxc_sourcemap::SourceMap::from_json_string(text).ok()?;
        let root = map
            .get_source_root()
            .unwrap_or_default()
            .trim_end_matches('/');
        let file = |source| match root {
            "" => resolve(base, source),
            _ => resolve(base, &format!("{root}/{source}")),
        };
        let mut tokens = Vec::from_iter(map.get_tokens());
        tokens.sort_by_key(position);
        Some(Self {
            tokens,
            names: map.get_names().map(String::from).collect(),
            files: map.get_sources().map(file).collect(),
        })
    }

    pub fn memory(&self) -> usize {
        let texts = self.names.iter().chain(&self.files);
        size_of_val(&self.tokens[..]) + texts.map(|it| it.len() + 32).sum::<usize>()
    }

    /// The last token of a line that starts at or before a position, or else the line's first.
    fn token(&self, at: Position) -> Option<&Token> {
        let after = self.tokens.partition_point(|it| position(it) <= at);
        let mut around = self.tokens.iter().skip(after.saturating_sub(1)).take(2);
        around.find(|it| position(it).0 == at.0)
    }

    /// The scope as its author wrote it. Code that a compiler has added stays as it is.
    pub fn original(&self, scope: &JsScope) -> Option<JsScope> {
        // A module's first lines are often the compiler's own.
        let start = (self.token(scope.start))
            .or_else(|| self.tokens.first().filter(|_| scope.start == (1, 0)))?;
        let file = start.get_source_id()?;
        let written = scope.mapped.and_then(|it| it.1);
        let named = written.and_then(|at| self.token(at).filter(|it| position(it) == at));
        let name = named.and_then(|it| self.names.get(it.get_name_id()? as usize));
        let at = scope.at.and_then(|it| self.token(it));
        let line = |it: &Token| (it.get_src_line().saturating_add(1), 0);
        Some(JsScope {
            name: name.unwrap_or(&scope.name).clone(),
            file: self.files.get(file as usize)?.clone(),
            start: line(start),
            at: at.filter(|it| it.get_source_id() == Some(file)).map(line),
            mapped: None,
        })
    }
}

fn position(token: &Token) -> Position {
    (token.get_dst_line().saturating_add(1), token.get_dst_col())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_found_from_its_map() {
        for (base, url, path) in [
            ("/app/dist/a.js.map", "../src/a.ts", "/app/src/a.ts"),
            ("file:///my%20app/a.mjs", "./a.ts", "/my app/a.ts"),
            ("/app/a.js", "file:///src/%C3%A4.ts", "/src/ä.ts"),
            ("/app/a.js", "webpack://app/./a.ts", "webpack://app/./a.ts"),
        ] {
            assert_eq!(resolve(base, url), path);
        }
    }
}
