//! What tells a function from others of its name.

use crate::suffix::{self, Dots};

/// How a piece of code relates to the function that it is named for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Form {
    /// It is that function.
    #[default]
    Whole,
    /// It is a copy, which may be all that is left of it.
    Copy,
    /// The function jumps to it.
    Cold,
    /// The function calls it.
    Part,
}

/// What a symbol says beside the name that is shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    /// Whether it is the function itself.
    pub form: Form,
    /// The mangled name, which has the parameters, if the language is C++.
    pub cpp_symbol: String,
    /// The source file, if the function is that file's own.
    pub unit: String,
}

const FORMS: [Form; 4] = [Form::Whole, Form::Copy, Form::Cold, Form::Part];
const FORM_NAMES: [&str; 4] = ["", "copy", "cold", "part"];

impl Origin {
    /// `unit` is the source file under which a local symbol is listed.
    pub fn of(symbol: &[u8], unit: &[u8], dots: Dots) -> Self {
        let symbol = String::from_utf8_lossy(symbol);
        let (stem, suffix) = suffix::split(&symbol, dots);
        // Copies of an inline C++ function are local too, and Rust's units are no files.
        let is_of_unit = match stem.starts_with("_Z") || stem.starts_with("_R") {
            true => {
                stem.contains("_GLOBAL__N") || stem.starts_with("_ZL") || stem.starts_with("_ZZL")
            }
            false => unit.contains(&b'.') && !unit.ends_with(b".o"),
        };
        // With link-time optimization, a number is all that tells one file's function from another's.
        let private = suffix.split_once(".lto_priv.").map(|it| it.1);
        let unit = match private.and_then(|rest| rest.split('.').next()) {
            Some(number) => format!("lto_priv.{number}"),
            None => String::from_utf8_lossy(if is_of_unit { unit } else { b"" }).into(),
        };
        Self {
            form: match suffix {
                "" => Form::Whole,
                _ if suffix.ends_with(".cold") || suffix.contains(".__part.") => Form::Cold,
                _ if suffix.contains(".part.") || suffix.contains(".cold.") => Form::Part,
                _ => Form::Copy,
            },
            cpp_symbol: if suffix::is_cpp(stem) { stem } else { "" }.into(),
            unit,
        }
    }

    /// Three lines: the form, the symbol and the unit.
    pub fn to_text(&self) -> String {
        [FORM_NAMES[self.form as usize], &self.cpp_symbol, &self.unit].join("\n")
    }

    /// Reads [`Self::to_text`].
    pub fn parse(text: &str) -> Self {
        let mut lines = text.splitn(3, '\n');
        let mut next = || lines.next().unwrap_or_default();
        let form = next();
        let form = FORM_NAMES.iter().position(|&it| it == form);
        Self {
            form: form.map_or(Form::Copy, |it| FORMS[it]),
            cpp_symbol: next().into(),
            unit: next().into(),
        }
    }
}
