//! Fitting a function's name on one line.

/// Leaves out template arguments, innermost first, since the part that tells C++ and Rust
/// functions apart comes after them. Only then is the name cut.
pub fn fit(name: &str, width: usize) -> String {
    /// Deeper nesting is never shown.
    const MAX_DEPTH: usize = 4;
    let fits = |name: &String| name.chars().count() <= width;
    let elided = (0..MAX_DEPTH)
        .rev()
        .filter_map(|depth| elide_below(name, depth));
    let mut shortest = name.to_owned();
    for shorter in elided {
        if fits(&shortest) {
            break;
        }
        shortest = shorter;
    }
    match fits(&shortest) {
        true => shortest,
        false => shortest
            .chars()
            .take(width.saturating_sub(2))
            .chain("..".chars())
            .collect(),
    }
}

/// `None` if the brackets do not pair up, as in `operator<<`.
fn elide_below(name: &str, kept_depth: usize) -> Option<String> {
    // The brackets of Rust's `<Type as Trait>::method` hold no arguments.
    let kept_depth = kept_depth + usize::from(name.starts_with('<'));
    let (mut short, mut depth, mut previous) = (String::new(), 0_usize, ' ');
    for letter in name.chars() {
        if letter == '>' && previous != '-' {
            depth = depth.checked_sub(1)?;
        }
        if depth <= kept_depth {
            short.push(letter);
        }
        if letter == '<' {
            short += if depth == kept_depth { ".." } else { "" };
            depth += 1;
        }
        previous = letter;
    }
    (depth == 0).then_some(short)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_functions_own_name_survives() {
        let name = "map<string<char>, vector<int> >::find";
        assert_eq!(fit(name, 40), name);
        assert_eq!(fit(name, 35), "map<string<..>, vector<..> >::find");
        assert_eq!(fit(name, 20), "map<..>::find");
        assert_eq!(fit(name, 5), "map..");
        assert_eq!(
            fit("<Vec<fn() -> u8> as Drop>::drop", 25),
            "<Vec<..> as Drop>::drop"
        );
        assert_eq!(fit("größe::operator<<", 10), "größe::o..");
    }
}
