//! `unspool doctor`: what this machine allows, found by trying where that is possible.

mod bus;
mod finding;
mod kernel;

use std::io::Write;
use std::path::Path;

use anyhow::{Context, ensure};
use clap::Args;

use self::finding::{Finding, Health};
use crate::terminal::{BAD, BOLD, DOUBTFUL, GOOD, printable};

/// Check what this machine lets you record, and how to allow more
#[derive(Args)]
#[command(
    after_help = "It exits with 1 if you cannot record at all.\n\nExample:\n  unspool doctor"
)]
pub struct DoctorArgs {}

/// Prints the findings on one route, and says whether that route can record.
fn report(out: &mut impl Write, route: &str, findings: &[Finding]) -> std::io::Result<bool> {
    writeln!(out, "{BOLD}{route}{BOLD:#}")?;
    for finding in findings {
        let (style, mark) = match finding.verdict {
            Health::Fine => (GOOD, "ok"),
            Health::Limited => (DOUBTFUL, "limited"),
            Health::Missing => (BAD, "no"),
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
        .all(|finding| finding.verdict != Health::Missing))
}

impl DoctorArgs {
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
