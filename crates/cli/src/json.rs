//! JSON that is safe to print: besides what JSON demands, it escapes all that a terminal acts on.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use serde_json::{Value, json};
use unspool_capture::{Account, Warning};

struct ForTerminals;

impl Formatter for ForTerminals {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if !text.contains(unspool_profile::is_unprintable) {
            return out.write_all(text.as_bytes());
        }
        text.chars()
            .try_for_each(|letter| match unspool_profile::is_unprintable(letter) {
                true => write!(out, "\\u{:04x}", u32::from(letter)),
                false => write!(out, "{letter}"),
            })
    }
}

/// Writes `value` and a newline.
pub fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, ForTerminals))?;
    out.write_all(b"\n")
}

/// The CPU time of a recording's target, by the kernel's account.
pub fn cpu_seconds(account: &Account) -> Option<f64> {
    Some(account.totals.as_ref()?.cpu_time? as f64 / 1e9)
}

/// Warnings, each with the lasting name of what it is about.
pub fn concerns(warnings: &[Warning]) -> Value {
    let concern = |it: &Warning| json!({"name": it.concern.name(), "message": it.message, "advice": it.advice});
    warnings.iter().map(concern).collect()
}
