//! `unspool doctor`: what this machine allows, found by trying where that is possible.

mod bus;
mod kernel;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};
use clap::Args;

use crate::terminal::{BAD, BOLD, DOUBTFUL, GOOD, printable};

/// Check what this machine lets you record, and how to allow more
#[derive(Args)]
#[command(
    after_help = "It exits with 1 if you cannot record at all.\n\nExample:\n  unspool doctor"
)]
pub struct Doctor {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Fine,
    Limited,
    Missing,
}

struct Finding {
    topic: &'static str,
    verdict: Verdict,
    fact: String,
    remedy: Option<String>,
}

impl Finding {
    fn fine(topic: &'static str, fact: impl Into<String>) -> Self {
        Self {
            topic,
            verdict: Verdict::Fine,
            fact: fact.into(),
            remedy: None,
        }
    }

    fn limited(topic: &'static str, fact: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Limited,
            remedy: Some(remedy.into()),
            ..Self::fine(topic, fact)
        }
    }

    fn missing(topic: &'static str, fact: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Missing,
            ..Self::limited(topic, fact, remedy)
        }
    }
}

/// Prints the findings on one route, and says whether that route can record.
fn report(out: &mut impl Write, route: &str, findings: &[Finding]) -> std::io::Result<bool> {
    writeln!(out, "{BOLD}{route}{BOLD:#}")?;
    for finding in findings {
        let (style, mark) = match finding.verdict {
            Verdict::Fine => (GOOD, "ok"),
            Verdict::Limited => (DOUBTFUL, "limited"),
            Verdict::Missing => (BAD, "no"),
        };
        let (topic, fact) = (finding.topic, printable(&finding.fact));
        writeln!(out, "  {style}{mark:<8}{style:#}{topic:<16}{fact}")?;
        if let Some(remedy) = &finding.remedy {
            writeln!(out, "{:26}-> {remedy}", "")?;
        }
    }
    writeln!(out)?;
    Ok(findings
        .iter()
        .all(|finding| finding.verdict != Verdict::Missing))
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<()> {
        let cpus = unspool_perf::topology::online_cpus(Path::new("/sys"));
        let cpus = cpus
            .context("cannot list the CPUs: is /sys mounted?")?
            .len();
        let mut out = anstream::stdout();
        let local = report(
            &mut out,
            "Without the daemon (--via local)",
            &kernel::examine(cpus),
        )?;
        let daemon = report(
            &mut out,
            "Through the daemon (--via daemon)",
            &bus::examine(cpus),
        )?;
        ensure!(
            local || daemon,
            "you cannot record here yet: apply a remedy above"
        );
        let routes = match (local, daemon) {
            (true, true) => "both ways",
            (true, false) => "without the daemon",
            _ => "through the daemon",
        };
        Ok(writeln!(out, "You can record {routes}.")?)
    }
}
