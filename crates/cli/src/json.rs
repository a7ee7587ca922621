//! JSON that is safe to print: besides what JSON demands, it escapes all that a terminal acts on.

use std::io::{self, Result, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use serde_json::{Value, json};
use unspool_account::{Account, Warning};
use unspool_capture::StackEnds;
use unspool_profile::is_unprintable;

struct ForTerminals;

impl Formatter for ForTerminals {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, text: &str) -> Result<()> {
        if !text.contains(is_unprintable) {
            return out.write_all(text.as_bytes());
        }
        text.chars()
            .try_for_each(|letter| match is_unprintable(letter) {
                true => write!(out, "\\u{:04x}", u32::from(letter)),
                false => write!(out, "{letter}"),
            })
    }
}

/// Writes `value` and a newline.
pub fn write_line(out: &mut impl Write, value: &impl Serialize) -> Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, ForTerminals))?;
    out.write_all(b"\n")
}

/// Writes `value` to standard output.
pub fn print(value: &Value) -> Result<()> {
    crate::terminal::buffered(io::stdout().lock(), |mut out| write_line(&mut out, value))
}

/// Adds one object's fields to another's.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(all), Value::Object(more)) = (first.as_object_mut(), second) {
        all.extend(more);
    }
    first
}

/// What `record` and `report` both say of a capture.
pub fn of_capture(account: &Account, ends: &StackEnds, warnings: &[Warning]) -> Value {
    let concern = |it: &Warning| json!({"name": it.concern.name(), "message": it.message, "advice": it.advice});
    let description = account.description.as_ref().filter(|_| account.is_wall());
    json!({
        "subject": account.subject().name(),
        "also": Value::from_iter(account.others().map(|(subject, count)| (subject.name(), count))),
        "unit": account.unit().name(),
        "waits": description.and_then(|it| Some(it.waits?.name())),
        "cpu_seconds": account.cpu_time().map(|it| it as f64 / 1e9),
        "stack_ends": Value::from_iter(ends.iter().map(|(end, count)| (end.name(), count))),
        "concerns": Value::from_iter(warnings.iter().map(concern)),
    })
}
