//! Each counter in one line.

use serde_json::{Value, json};
use unspool_account::brief;
use unspool_capture::Unit;
use unspool_profile::{Profile, Series};

use super::wall::TextTable;
use crate::terminal::printable;

pub fn text(profile: &Profile) -> TextTable {
    let row = |it: &Series| {
        let height = if it.is_bytes() {
            brief(Unit::Bytes, it.height() as u64)
        } else {
            format!("{:.1}", it.height())
        };
        let process = profile
            .threads
            .iter()
            .rfind(|thread| thread.pid == it.pid)
            .map(|thread| format!(" of {} ({})", thread.process, it.pid));
        let what = format!(
            "{}: {}{}",
            it.category,
            it.name,
            process.unwrap_or_default()
        );
        format!(
            "{height:>12} {}  {}",
            if it.is_sum() { "or more" } else { "at most" },
            printable(what)
        )
    };
    let all = profile.summary.counters.iter();
    let mut rows = Vec::from_iter(all.filter(|it| it.size_class().is_none()).map(row));
    rows.extend(
        rows.is_empty()
            .then(|| "  none: only a command or named processes have them, after 50 ms".into()),
    );
    ("       value          counter; a process's are read five times a second, and its I/O includes that of children that have ended".into(), rows)
}

pub fn json(profile: &Profile) -> Value {
    let series = |it: &Series| json!({"category": it.category, "name": it.name, "pid": Some(it.pid).filter(|&it| it > 0), "points": it.points});
    profile.summary.counters.iter().map(series).collect()
}
