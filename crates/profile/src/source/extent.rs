//! The lines that a function's definition takes, in any language.
//!
//! No debug information or runtime tells where a function ends. So it is a line with its name, and
//! what is indented below that. Where the source has no such shape, there is no extent.

use std::ops::RangeInclusive;

use crate::without_arguments;

/// How far above a sampled line its function's name is sought, and how far below it the end.
const MAX_REACH: usize = 2000;
/// What a line of a type's or a module's definition starts with.
const SCOPES: &str = "class struct impl namespace trait interface enum record mod";
/// What looks like a label, and starts a block.
const KEYWORDS: &str = "try else finally except public private protected";
/// What starts a function without a name.
const LAMBDAS: [&str; 8] = ["|", "=>", "->", "function", "func(", "lambda", "](", "] {"];
/// What the name of such a function holds.
const NAMELESS: [&str; 5] = ["{closure", "{async", "lambda", "(anonymous)", ".func"];

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || "_$".contains(letter)
}

fn indent(line: &[u8]) -> usize {
    let width = |&byte: &u8| if byte == b'\t' { 8 } else { 1 };
    let spaces = line.iter().take_while(|it| it.is_ascii_whitespace());
    spaces.map(width).sum()
}

/// Whether a line may start the definition of a function with this name, or with none.
fn is_head(line: &[u8], name: Option<&str>) -> bool {
    let line = String::from_utf8_lossy(line);
    let Some(name) = name else {
        return LAMBDAS.iter().any(|it| line.contains(it));
    };
    line.match_indices(name).any(|(at, _)| {
        let (before, after) = (&line[..at], line[at + name.len()..].trim_start());
        let is_assigned =
            after.starts_with('=') && ["=>", "function"].iter().any(|it| after.contains(it));
        // Ruby needs no parentheses.
        let is_def = matches!(before.trim_start(), "def " | "def self.") && after.is_empty();
        let mut words = before.split(|it| !is_in_word(it));
        let is_scope = words.any(|word| SCOPES.split(' ').any(|it| it == word));
        !before.ends_with(is_in_word)
            && (after.starts_with(['(', '<', '[']) || is_assigned || is_def)
            && (!is_scope || before.contains('*'))
    })
}

/// The index of the last line of the block that starts at `head`.
fn end_of(text: &[Vec<u8>], head: usize, limit: usize) -> usize {
    let (margin, mut last) = (indent(&text[head]), head);
    if matches!(text[head].last(), Some(b'}' | b';')) {
        return head;
    }
    for (at, line) in text.iter().enumerate().take(limit).skip(head + 1) {
        let words = line.trim_ascii();
        let starts = |all: &str| all.split(' ').any(|it| words.starts_with(it.as_bytes()));
        let label = words.strip_suffix(b":").filter(|_| !starts(KEYWORDS));
        let is_label = label.is_some_and(|it| it.iter().all(|&it| is_in_word(it.into())));
        match indent(line).cmp(&margin) {
            _ if words.is_empty() => {}
            std::cmp::Ordering::Greater => last = at,
            // These stand at the margin, inside a body or not.
            _ if is_label || starts("#") => {}
            std::cmp::Ordering::Equal if starts("}") || words == b"end" => return at,
            std::cmp::Ordering::Equal if starts("{ ) where") => {
                last = at;
                if matches!(words.last(), Some(b'}' | b';')) {
                    break;
                }
            }
            _ => break,
        }
    }
    last
}

pub fn is_nameless(function: &str) -> bool {
    NAMELESS.iter().any(|it| function.contains(it))
}

/// The numbers of the lines of `function`, which has the line `number`.
pub fn around(text: &[Vec<u8>], function: &str, number: u32) -> Option<RangeInclusive<u32>> {
    let at = (number as usize).checked_sub(1)?;
    text.get(at)?;
    let plain = without_arguments(function);
    let name = plain
        .rsplit(unspool_languages::SCOPE_ENDS)
        .next()
        .filter(|it| !it.is_empty());
    let is_nameless = is_nameless(function);
    let name = if is_nameless { None } else { Some(name?) };
    let heads = (at.saturating_sub(MAX_REACH)..=at).filter(|&it| is_head(&text[it], name));
    let blocks = heads.map(|head| (head, end_of(text, head, at + MAX_REACH)));
    let mut blocks = blocks.filter(|it| it.1 >= at);
    // A function may call itself, so its name's outermost block is the one. Closures lie in others.
    let (head, end) = match is_nameless {
        true => blocks.next_back()?,
        false => blocks.next()?,
    };
    Some(head as u32 + 1..=end as u32 + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn lines(source: &str) -> Vec<Vec<u8>> {
        source.lines().map(Vec::from).collect()
    }

    /// Lines of the function are marked by `+`, and the sampled one by `*`.
    #[track_caller]
    fn assert_extent(function: &str, marked: &str) {
        let numbers = |marks: &[char]| {
            let numbered = (1..).zip(marked.lines());
            Vec::from_iter(numbered.filter(|it| it.1.starts_with(marks)).map(|it| it.0))
        };
        let text = Vec::from_iter(marked.lines().map(|it| it[1..].into()));
        let extent = around(&text, function, numbers(&['*'])[0]);
        assert_eq!(extent.map(Vec::from_iter), Some(numbers(&['+', '*'])));
    }

    #[test]
    fn a_function_ends_where_its_source_does() {
        assert_extent(
            "main",
            " int secret;\n*int main(void) { spin(); }\n   int secret2;",
        );
        assert_extent(
            "fib",
            " int fib(int);\n static int\n+fib (int n)\n+{\n+#if X\n+again:\n*  return fib(n - 1);\n+}\n int secret;",
        );
        assert_extent(
            "Shop.run",
            " class Shop:\n     key = 1\n+    def run(\n+        self,\n+    ):\n*        pass\n \n     # secret\n     key = 2",
        );
        assert_extent(
            "Shop::Cart#total",
            " class Cart\n+  def total\n*    1\n+  end\n   SECRET = 1\n end",
        );
        assert_extent(
            r"Shop\spin",
            "+function spin() {\n*    work();\n+}\n $secret = 1;",
        );
        assert_extent("run", "+def run():\n*    pass\n try:\n     secret()");
        assert_extent(
            "Box<int>::Box",
            " struct Box<int> {\n   int secret;\n+  Box() {\n*    fill();\n+  }\n   int secret2;\n };",
        );
        assert_extent(
            "app::sum<T>",
            "+fn sum<T>(all: T)\n+where\n+    T: Copy,\n+{\n*    all\n+}\n const SECRET: u8 = 1;",
        );
        assert_extent(
            "main.(*T).Run",
            "+func (t *T) Run() {\n*\tspin()\n+}\n var secret = 1",
        );
        assert_extent(
            "make",
            "+struct node *make(void) {\n*  return 0;\n+}\n int secret;",
        );
        assert_extent(
            "app::main::{{closure}}",
            " fn main() {\n     let secret = 1;\n+    spawn(|| {\n*        spin();\n+    });\n }",
        );
        assert_extent(
            "spin",
            " const secret = 1;\n+const spin = (n) => {\n*  n--;\n+};\n const secret2 = 1;",
        );
    }

    #[test]
    fn code_that_is_spread_over_a_file_has_none() {
        let text = lines("class A {\n  int secret;\n  int x = f();\n  A() {}\n}\nrun()");
        for (function, line) in [
            ("A.<init>", 3),
            ("A.<clinit>", 3),
            ("A::A", 3),
            ("<module>", 6),
            ("(top level)", 6),
        ] {
            assert_eq!(around(&text, function, line), None, "{function}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_extent_holds_its_line(source in "[ \tfé(){};:#|\n]{0,80}", name in "[fé:.<(]{0,3}|lambda", number in 0..12_u32) {
            let text = lines(&source);
            let extent = around(&text, &name, number);
            prop_assert!(extent.is_none_or(|it| it.contains(&number) && *it.end() as usize <= text.len()));
        }
    }
}
