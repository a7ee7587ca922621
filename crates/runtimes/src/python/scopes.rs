//! Qualified names from a source file. The code objects of 3.10 have only the last part.

struct PyScope {
    /// The line of its first decorator, or else that of its `def` or `class`.
    first_line: u32,
    header_line: u32,
    last_line: u32,
    name: Vec<u8>,
    is_class: bool,
    outer: Option<usize>,
}

/// The functions and classes of a file, in order.
#[derive(Default)]
pub struct Scopes(Vec<PyScope>);

/// Python itself allows 100 levels of indentation.
const MAX_DEPTH: usize = 100;

/// Where the text stands at the end of a line.
#[derive(Default)]
struct Lexer {
    brackets: u32,
    quote: Option<&'static [u8]>,
    is_joined: bool,
}

impl Lexer {
    fn is_between_statements(&self) -> bool {
        self.brackets == 0 && self.quote.is_none() && !self.is_joined
    }

    fn pass(&mut self, mut line: &[u8]) {
        const QUOTES: [&[u8]; 4] = [b"\"\"\"", b"'''", b"\"", b"'"];
        self.is_joined = false;
        while let Some(&first) = line.first() {
            let mut length = 1;
            match (self.quote, first) {
                (_, b'\\') => (length, self.is_joined) = (2, matches!(line, [_] | [_, b'\r'])),
                (Some(quote), _) if line.starts_with(quote) => {
                    (length, self.quote) = (quote.len(), None)
                }
                (Some(_), _) => {}
                (None, b'#') => break,
                (None, b'(' | b'[' | b'{') => self.brackets += 1,
                (None, b')' | b']' | b'}') => self.brackets = self.brackets.saturating_sub(1),
                (None, _) => {
                    self.quote = QUOTES.into_iter().find(|quote| line.starts_with(quote));
                    length = self.quote.map_or(1, <[u8]>::len);
                }
            }
            line = line.get(length..).unwrap_or_default();
        }
    }
}

/// The name that a statement defines, and whether it is a class's.
fn definition(statement: &[u8]) -> Option<(&[u8], bool)> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let all = statement.split(u8::is_ascii_whitespace);
    let mut words = all
        .filter(|it| !it.is_empty())
        .skip_while(|it| *it == b"async");
    let keyword = words.next().filter(|it| matches!(*it, b"def" | b"class"))?;
    let name = words.next()?.split(|it| !is_in_name(it)).next()?;
    Some((name, keyword == b"class"))
}

/// The text in UTF-8, if its first two lines say that it is in Latin-1.
fn from_latin_1(source: &[u8]) -> Option<Vec<u8>> {
    let names_it = |line: &[u8]| {
        let line = String::from_utf8_lossy(line).to_lowercase();
        let line = line.replace(['-', '_'], "");
        let (_, rest) = line.split_once('#')?.1.split_once("coding")?;
        let mut words = rest.split([':', '=', ' ', '\t', '\r']);
        let name = words.find(|it| !it.is_empty())?;
        matches!(name, "latin1" | "iso88591" | "iso885915" | "cp1252").then_some(())
    };
    source.split(|&it| it == b'\n').take(2).find_map(names_it)?;
    Some(String::from_iter(source.iter().map(|&byte| char::from(byte))).into())
}

impl Scopes {
    pub fn parse(source: &[u8]) -> Self {
        let decoded = from_latin_1(source);
        let source = decoded.as_deref().unwrap_or(source);
        let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
        let (mut scopes, mut open) = (Vec::<PyScope>::new(), Vec::<(usize, usize)>::new());
        let (mut lexer, mut decorated) = (Lexer::default(), None);
        for (number, line) in (1..).zip(source.split(|&byte| byte == b'\n')) {
            let statement = line.trim_ascii_start();
            if lexer.is_between_statements() && !matches!(statement, [] | [b'#', ..]) {
                let indent = line.len() - statement.len();
                while let Some((_, closed)) = open.pop_if(|it| it.0 >= indent) {
                    scopes[closed].last_line = number - 1;
                }
                let first_line = decorated.take().unwrap_or(number);
                if statement.starts_with(b"@") {
                    decorated = Some(first_line);
                } else if let Some((name, is_class)) =
                    definition(statement).filter(|_| open.len() < MAX_DEPTH)
                {
                    scopes.push(PyScope {
                        first_line,
                        header_line: number,
                        last_line: u32::MAX,
                        name: name.into(),
                        is_class,
                        outer: open.last().map(|it| it.1),
                    });
                    open.push((indent, scopes.len() - 1));
                }
            }
            lexer.pass(line);
        }
        Self(scopes)
    }

    /// The qualified name of the code that starts on a line, unless the file has other code there.
    pub fn qualify(&self, name: &[u8], line: u32) -> Option<Vec<u8>> {
        let begun = self.0.partition_point(|it| it.first_line <= line);
        let latest = begun.checked_sub(1)?;
        let outward = |from| std::iter::successors(from, |&at: &usize| self.0[at].outer);
        let outer = match name {
            b"<module>" => return None,
            [b'<', ..] => outward(Some(latest)).find(|&at| {
                let scope = &self.0[at];
                scope.header_line < line && line <= scope.last_line
            }),
            _ => {
                // Python normalises a name outside ASCII, so the source may spell it otherwise.
                let is_it = |it: &[u8]| it == name || !it.is_ascii();
                let scope = &self.0[latest];
                (scope.first_line == line && is_it(&scope.name)).then_some(scope.outer)?
            }
        };
        let qualified = outward(outer).fold(name.to_vec(), |inner, at| {
            let scope = &self.0[at];
            let link: &[u8] = if scope.is_class { b"." } else { b".<locals>." };
            [&scope.name[..], link, &inner].concat()
        });
        str::from_utf8(&qualified).is_ok().then_some(qualified)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SOURCE: &str = r##"class A:
    """
def fake(): "
"""
    @first(
1)
    @second
    async  def run(self, key=lambda: '#('):
# aside
        def inner(): pass
        return [x for x in \
()]
    other = lambda: 1
def free(): pass
"##;

    #[test]
    fn names_are_those_that_later_versions_give() {
        let scopes = Scopes::parse(SOURCE.as_bytes());
        for (line, name, qualified) in [
            (5, "run", Some("A.run")),
            (8, "<lambda>", Some("A.<lambda>")),
            (10, "inner", Some("A.run.<locals>.inner")),
            (11, "<listcomp>", Some("A.run.<locals>.<listcomp>")),
            (13, "<lambda>", Some("A.<lambda>")),
            (14, "free", Some("free")),
            (3, "fake", None),
            (10, "moved", None),
            (1, "<module>", None),
        ] {
            let found = scopes.qualify(name.as_bytes(), line);
            assert_eq!(found, qualified.map(Vec::from), "{name}");
        }
    }

    #[test]
    fn a_source_may_have_a_mark_another_encoding_or_another_spelling() {
        let latin = b"class Gr\xf6\xdfe: # -*- coding: Latin-1 -*-\n def f(): 1";
        for (source, name, qualified) in [
            (
                "\u{feff}class 類:\n def f(): 1".as_bytes(),
                "f",
                Some("類.f"),
            ),
            (latin, "f", Some("Größe.f")),
            (b"class \x97\xde: # coding: sjis\n def f(): 1", "f", None),
            (
                "class A:\n def \u{b5}s(): 1".as_bytes(),
                "\u{3bc}s",
                Some("A.\u{3bc}s"),
            ),
        ] {
            let found = Scopes::parse(source).qualify(name.as_bytes(), 2);
            assert_eq!(found, qualified.map(Vec::from));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn a_name_only_gains_a_prefix(
            parts in prop::collection::vec(prop::sample::select(&["def f", "class f", "\n", " ", "@", "'", "(", ")", "\\"][..]), 0..80),
            line in 0..20_u32,
        ) {
            let found = Scopes::parse(parts.concat().as_bytes()).qualify(b"f", line);
            prop_assert!(found.is_none_or(|it| it == b"f" || it.ends_with(b".f")));
        }
    }
}
