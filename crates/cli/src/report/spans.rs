//! Timed calls: how long they took, the slowest, and what those did.

use serde_json::{Value, json};
use unspool_capture::Timing;
use unspool_profile::{
    Call, Cause, Contrast, Holders, Hung, Link, Profile, Row, SpanReport, Table, TooManyStacks,
};

use super::holders::{doing, holding_as_json, holding_in_words, link_to};
use super::wall::{code_as_json, code_in_words, time};
use crate::json::merged;
use crate::terminal::printable;
use crate::units::{grouped, share};

const MAX_CAUSES: usize = 6;
const BAR_WIDTH: u64 = 40;
/// Time that no call or no sample covers is told from this share on.
const NOTABLE: f64 = 0.1;

/// The calls of one name.
pub struct Span<'a> {
    whole: &'a Profile,
    report: SpanReport<'a>,
    /// How many of the slowest are listed. With none, it has only its figures.
    listed: usize,
    contrast: Option<Contrast<'a>>,
    causes: Vec<Cause>,
    hung: Vec<Hung>,
    untimed: f64,
}

fn calls(count: u64, kind: &str) -> String {
    format!(
        "{} {kind}call{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
}

impl<'a> Span<'a> {
    /// The first `explained` names of `selected` get their slowest calls and their causes.
    pub fn all(
        selected: &'a Profile,
        whole: &'a Profile,
        holders: Option<&Holders<'_>>,
        (explained, listed): (usize, usize),
    ) -> Result<Vec<Self>, TooManyStacks> {
        let span = |(rank, report): (usize, SpanReport<'a>)| {
            let is_explained = rank < explained;
            let contrast = is_explained
                .then(|| report.contrast(whole))
                .transpose()?
                .flatten();
            let causes = contrast
                .iter()
                .flat_map(|it| it.causes(holders, MAX_CAUSES))
                .collect();
            let untimed = if is_explained {
                report.untimed_share(whole)
            } else {
                0.0
            };
            Ok(Self {
                whole,
                hung: report.hung(whole),
                report,
                listed: listed * usize::from(is_explained),
                contrast,
                causes,
                untimed,
            })
        };
        selected.spans().into_iter().enumerate().map(span).collect()
    }

    /// How exact the lengths are.
    fn method(&self) -> String {
        let summary = &self.whole.summary;
        match self.report.timed.timing {
            Timing::Probes => {
                let cost = summary
                    .account
                    .description
                    .as_ref()
                    .and_then(|it| it.probe_cost);
                format!(
                    "timed by probes, which add {} to a call",
                    time(cost.unwrap_or(0))
                )
            }
            Timing::Samples => format!(
                "found from samples: a length is good to about {}; shorter calls are mostly missed, and closer ones merge",
                time(summary.period().unwrap_or(0))
            ),
            _ => "timed by the program".into(),
        }
    }

    fn figures(&self) -> Table {
        let (timed, it) = (self.report.timed, &self.report.lengths);
        let unfinished = (timed.unfinished > 0)
            .then(|| format!(" and {} unfinished", grouped(timed.unfinished)));
        let title = format!(
            "{}: {}{}, {}",
            printable(&timed.name),
            calls(it.count, ""),
            unfinished.unwrap_or_default(),
            self.method()
        );
        let [median, p90, p99, longest, total] =
            [it.median, it.p90, it.p99, it.longest, it.total].map(time);
        let mut rows = vec![format!(
            "  median {median}, p90 {p90}, p99 {p99}, longest {longest}, in all {total}"
        )];
        rows.retain(|_| it.count > 0);
        rows.extend(self.hung.iter().take(self.listed.max(1)).map(|it| {
            let (length, who, at) = (
                time(it.call.length),
                self.caller(&it.call).0,
                code_in_words(self.whole, &it.at),
            );
            format!(
                "  a call of {who} had not ended after {length}, and was {} at {at}",
                doing(it.state)
            )
        }));
        rows.extend((self.untimed >= NOTABLE).then(|| {
            format!("  {} of its time is in no timed call: in inlined copies, or where it had no probes", share(self.untimed))
        }));
        let most = it.histogram.iter().map(|it| it.1).max().unwrap_or(1);
        for &(from, count) in it.histogram.iter().filter(|_| self.listed > 0) {
            let bar = "█".repeat(count.saturating_mul(BAR_WIDTH).div_ceil(most.max(1)) as usize);
            rows.push(format!(
                "  ≥ {:>7} {:>11} {bar}",
                if from == 0 { "0".into() } else { time(from) },
                grouped(count)
            ));
        }
        (title, rows.into_iter().map(Row::from).collect())
    }

    /// In words, and as the id of a track.
    fn caller(&self, call: &Call) -> (String, i32) {
        let thread = self.whole.threads.iter().rfind(|it| it.tid == call.tid);
        match call.task {
            0 => (
                format!(
                    "{} ({})",
                    printable(thread.map_or("", |it| &it.name)),
                    call.tid
                ),
                call.tid,
            ),
            task => (format!("goroutine {task}"), call.pid),
        }
    }

    fn slowest(&self) -> Table {
        let row = |call: &Call| {
            let (who, id) = self.caller(call);
            let text = format!(
                "{:>10.4} s {:>8}  {who}",
                call.start as f64 / 1e9,
                time(call.length)
            );
            Row {
                text,
                link: Some(Link {
                    time: Some(call.start..call.end()),
                    id: Some(id),
                    function: None,
                }),
            }
        };
        (
            "       start     time  the slowest calls".into(),
            self.report
                .calls
                .iter()
                .take(self.listed)
                .map(row)
                .collect(),
        )
    }

    fn causes(&self) -> Table {
        let Some(contrast) = &self.contrast else {
            let why = format!(
                "  none that ended took over {}",
                time(self.report.threshold)
            );
            return (
                "slow calls".into(),
                Vec::from_iter(
                    (self.listed > 0 && self.report.calls.len() > 1).then(|| why.into()),
                ),
            );
        };
        let mut rows = Vec::new();
        for cause in &self.causes {
            let ([typical, slow], lock) = (
                cause.means,
                if cause.is_for_gil {
                    "[the GIL] ← "
                } else {
                    ""
                },
            );
            let times = [slow.saturating_sub(typical), slow, typical]
                .map(|it| format!("{:>8}", time(it)))
                .join(" ");
            let text = format!(
                "{times} {:>6}  {} at {lock}{}",
                grouped(cause.calls as u64),
                doing(cause.state),
                code_in_words(self.whole, &cause.at)
            );
            rows.push(Row {
                text,
                link: Some(link_to(self.whole, &cause.at, None)),
            });
            rows.extend(
                cause
                    .holder
                    .iter()
                    .map(|it| holding_in_words(self.whole, it, &" ".repeat(33))),
            );
        }
        let [typical, slow] = contrast.means;
        if contrast.unseen() as f64 > NOTABLE * slow as f64 {
            rows.push(format!("{:>17} {:>15}  in no sample", time(contrast.unseen()), "").into());
        }
        let (count, slow, typical) = (
            calls(contrast.counts[1] as u64, "slow "),
            time(slow),
            time(typical),
        );
        (
            format!(
                "    more     slow  typical  calls  what the {count} ({slow} each) did that typical ones ({typical}) did not"
            ),
            rows,
        )
    }

    pub fn tables(&self) -> [Table; 3] {
        [self.figures(), self.slowest(), self.causes()]
    }

    pub fn json(&self) -> Value {
        let (timed, it) = (self.report.timed, &self.report.lengths);
        let call = |it: &Call| json!({"pid": it.pid, "tid": it.tid, "task": Some(it.task).filter(|&it| it > 0), "start": it.start, "length": it.length});
        let cause = |it: &Cause| {
            let holder = it.holder.as_ref().map(|it| holding_as_json(self.whole, it));
            let rest = json!({"state": it.state.name(), "is_for_gil": it.is_for_gil, "typical": it.means[0], "slow": it.means[1], "calls": it.calls, "holder": holder});
            merged(code_as_json(self.whole, &it.at), rest)
        };
        let hung = |it: &Hung| {
            merged(
                merged(call(&it.call), code_as_json(self.whole, &it.at)),
                json!({"state": it.state.name()}),
            )
        };
        let slow = self.contrast.as_ref().map(|it| {
            json!({"above": self.report.threshold, "count": it.counts[1], "mean": it.means[1], "typical_mean": it.means[0], "unseen": it.unseen(), "causes": Value::from_iter(self.causes.iter().map(cause))})
        });
        json!({
            "name": timed.name, "timing": timed.timing.name(),
            "probe_cost": self.whole.summary.account.description.as_ref().and_then(|it| it.probe_cost).filter(|_| timed.timing == Timing::Probes),
            "count": it.count, "unfinished": timed.unfinished, "untimed_share": self.untimed,
            "total": it.total, "median": it.median, "p90": it.p90, "p99": it.p99, "longest": it.longest,
            "histogram": Value::from_iter(it.histogram.iter().map(|it| json!({"from": it.0, "count": it.1}))),
            "slowest": Value::from_iter(self.report.calls.iter().take(self.listed).map(call)),
            "hung": Value::from_iter(self.hung.iter().map(hung)),
            "slow": slow,
        })
    }
}
