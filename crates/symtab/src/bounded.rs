use std::fmt::{self, Write};

/// The most bytes of a name that is shown. A short mangled name can expand without bound.
pub const MAX_NAME: usize = 4096;

/// Takes text up to [`MAX_NAME`], and then fails so that the demangler stops.
#[derive(Default)]
pub struct Bounded {
    pub text: String,
    pub is_full: bool,
}

impl Bounded {
    pub fn of(write: impl FnOnce(&mut Self) -> fmt::Result) -> String {
        let mut out = Self::default();
        let _ = write(&mut out);
        out.text
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if !self.is_full {
            let kept = text.floor_char_boundary(MAX_NAME - self.text.len());
            self.text.push_str(&text[..kept]);
            if kept == text.len() {
                return Ok(());
            }
            self.text.push('…');
            self.is_full = true;
        }
        Err(fmt::Error)
    }
}
