//! What compilers add to the name of a part or a copy of a function, such as `.cold`.

/// What dots mean in a name that is not mangled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dots {
    /// The language has none, so the first begins a suffix.
    AreSuffixes,
    /// The language is not known, so only known words make a suffix.
    MayBeSuffixes,
    /// They join scopes, as in Go, where `main.cold` is a function.
    AreScopes,
}

/// The words of GCC, LLVM and BOLT.
const WORDS: &str = "__part __uniq _omp_cpyfn _omp_fn argelim argprom avx avx2 avx512f cfi clone \
    cold constprop eh isra llvm localalias lto_priv memprof omp_outlined org part retelim \
    simdclone specialized sse4_2 warm";
/// The length of `17h`, a hash and `E`, which end a Rust name of the older kind.
const RUST_HASH_LEN: usize = 20;

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such a name has dots of its own.
fn end_of_old_rust_name(name: &str) -> Option<usize> {
    let end = name.strip_prefix("_ZN").and(name.rfind("17h"))? + RUST_HASH_LEN;
    let hash = name.get(end - RUST_HASH_LEN + 3..end)?.strip_suffix('E')?;
    hash.bytes()
        .all(|byte| byte.is_ascii_hexdigit())
        .then_some(end)
}

/// Whether C++'s rules made the name.
pub fn is_cpp(name: &str) -> bool {
    name.starts_with("_Z") && end_of_old_rust_name(name).is_none()
}

/// The function's own name, and the suffix.
pub fn split(name: &str, dots: Dots) -> (&str, &str) {
    if let Some(end) = end_of_old_rust_name(name) {
        return name.split_at(end);
    }
    let Some(first) = name.find('.').filter(|&at| at > 0) else {
        return (name, "");
    };
    let is_known = |word| is_number(word) || WORDS.split(' ').any(|it| it == word);
    let is_suffix = match dots {
        _ if name.starts_with("_Z") || name.starts_with("_R") => true,
        Dots::AreSuffixes => true,
        Dots::MayBeSuffixes => name[first + 1..].split('.').all(is_known),
        Dots::AreScopes => false,
    };
    name.split_at(if is_suffix { first } else { name.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_is_told_from_a_scope() {
        let rust = "_ZN3a..b1f17h0123456789abcdefE";
        for (stem, suffix, dots) in [
            ("main", ".cold", Dots::MayBeSuffixes),
            ("f", ".specialized.1.llvm.42", Dots::MayBeSuffixes),
            ("f", ".from_a_new_pass", Dots::AreSuffixes),
            ("_Z1fv", ".resume", Dots::AreScopes),
            (rust, ".cold.1", Dots::AreScopes),
            ("std.mem.part", "", Dots::MayBeSuffixes),
            ("main.cold", "", Dots::AreScopes),
            (".hidden", "", Dots::AreSuffixes),
        ] {
            assert_eq!(split(&format!("{stem}{suffix}"), dots), (stem, suffix));
        }
    }
}
