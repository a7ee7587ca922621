//! Shorter forms of the long names that templates and generics make.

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
