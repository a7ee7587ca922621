//! The steps of the critical path.

use serde_json::{Value, json};
use unspool_capture::Awaited;
use unspool_profile::{CriticalPath, Link, Row, Step, Table};

use super::wall::time;
use crate::terminal::printable;
use crate::units::{grouped, share};

/// A step's waits are named if they are this much of it.
const NOTABLE: f64 = 0.05;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Those with less than `least_share` of the path are summed, as are all but the `most` longest.
pub struct Steps<'a> {
    pub path: &'a CriticalPath,
    pub least_share: f64,
    pub most: usize,
}

fn cpus(step: &Step) -> f64 {
    step.cpu_time as f64 / step.length.max(1) as f64
}

fn blocked(step: &Step) -> impl Iterator<Item = (Awaited, u64)> {
    Awaited::ALL
        .into_iter()
        .zip(step.blocked)
        .filter(|it| it.1 > 0)
}

impl Steps<'_> {
    fn part(&self, length: u64) -> f64 {
        length as f64 / self.path.length.max(1) as f64
    }

    fn row(&self, step: &Step) -> String {
        let waits = blocked(step).map(|(what, length)| (what.to_string(), length));
        let waits = waits.chain([("a CPU".into(), step.runnable)]);
        let notable = waits.filter(|it| it.1 as f64 > NOTABLE * step.length as f64);
        let mut waits =
            Vec::from_iter(notable.map(|(what, length)| format!("{} for {what}", time(length))))
                .join(", ");
        if !waits.is_empty() {
            waits.insert_str(0, ", which waited ");
        }
        let (start, length, part) = (
            step.start as f64 / 1e9,
            time(step.length),
            share(self.part(step.length)),
        );
        let (label, id) = (printable(&step.label), step.tid.unwrap_or(step.pid));
        format!(
            "{start:>7.2} s {length:>8} {part:>7} {:>5.1}  {label} ({id}){waits}",
            cpus(step)
        )
    }

    pub fn text(&self) -> Table {
        let mut longest = Vec::from_iter(&self.path.steps);
        longest.sort_by_key(|it| std::cmp::Reverse(it.length));
        let count = longest.partition_point(|it| self.part(it.length) >= self.least_share);
        let (shown, rest) = longest.split_at_mut(count.min(self.most));
        shown.sort_by_key(|it| it.start);
        let mut rows = Vec::from_iter(shown.iter().map(|it| Row {
            text: self.row(it),
            link: Some(Link {
                id: it.tid.or(Some(it.pid)),
                ..Link::default()
            }),
        }));
        if !rest.is_empty() {
            let (length, count) = (
                rest.iter().map(|it| it.length).sum(),
                grouped(rest.len() as u64),
            );
            rows.push(Row::from(format!(
                "{:>18} {:>7}        in {count} more; --min-percent 0 shows all",
                time(length),
                share(self.part(length))
            )));
        }
        let most = self.path.cpus.iter().copied().fold(1.0, f64::max).round();
        let bar = |&cpus: &f64| BARS[((8.0 * cpus / most).round() as usize).min(8)];
        rows.push(Row::from(format!(
            "\nCPUs in use, from 0 to {most}: |{}|",
            String::from_iter(self.path.cpus.iter().map(bar))
        )));
        (
            format!(
                "    start     time   share  CPUs  step of the critical path, which takes {}",
                time(self.path.length)
            ),
            rows,
        )
    }

    pub fn json(&self) -> Value {
        let step = |it: &Step| {
            json!({
                "pid": it.pid, "tid": it.tid, "name": it.label, "start": it.start, "length": it.length,
                "runnable": it.runnable,
                "blocked": Value::from_iter(blocked(it).map(|(what, length)| (what.name(), length))),
                "cpus": cpus(it),
            })
        };
        json!({"length": self.path.length, "steps": Value::from_iter(self.path.steps.iter().map(step)), "cpus": self.path.cpus})
    }
}
