//! `unspool doctor`: what this machine allows, found by trying where that is possible.

mod bus;
mod finding;
mod kernel;

use std::io::Write;

use anyhow::{Context, ensure};
use clap::Args;
use nix::unistd::geteuid;

use self::finding::{Finding, Findings};
use crate::terminal::{BAD, BOLD, DOUBTFUL, GOOD, printable};

/// Check what this machine lets you record, and how to allow more
#[derive(Args)]
#[command(
    after_help = "It exits with 1 if you cannot record at all.\n\nExample:\n  unspool doctor"
)]
pub struct DoctorArgs {}

/// Prints the findings on one route, and says whether that route can record.
fn report(route: &str, findings: Findings) -> std::io::Result<bool> {
    let mut out = anstream::stdout();
    writeln!(out, "{BOLD}{route}{BOLD:#}")?;
    for (topic, finding) in &findings {
        let (style, mark, fact, remedy) = match finding {
            Finding::Fine(fact) => (GOOD, "ok", fact, None),
            Finding::Limited(fact, remedy) => (DOUBTFUL, "limited", fact, Some(remedy)),
            Finding::Missing(fact, remedy) => (BAD, "no", fact, Some(remedy)),
        };
        let fact = printable(fact);
        writeln!(out, "  {style}{mark:<8}{style:#}{topic:<16}{fact}")?;
        remedy.map_or(Ok(()), |it| writeln!(out, "{:26}-> {it}", ""))?;
    }
    writeln!(out)?;
    Ok(!(findings.iter()).any(|it| matches!(it.1, Finding::Missing(..))))
}

impl DoctorArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let cpus = unspool_perf::topology::online_cpus("/sys".as_ref());
        let cpus = (cpus.context("cannot list the CPUs: is /sys mounted?")?).len();
        let findings = kernel::examine(cpus);
        let is_limited = findings.iter().any(|it| !matches!(it.1, Finding::Fine(_)));
        let local = report("Without the daemon (--via local)", findings)?;
        let daemon = report("Through the daemon (--via daemon)", bus::examine(cpus))?;
        if is_limited
            && !daemon
            && unspool_perf::bpf_outputs::lacks_privilege()
            && !geteuid().is_root()
        {
            // sudo's own PATH seldom has it.
            let this = std::env::current_exe().context("cannot find this program")?;
            let this = printable(this.as_os_str().as_encoded_bytes()).replace('\'', "'\\''");
            writeln!(
                anstream::stdout(),
                "For stacks of any depth, every short task and the kernel's frames, start your program and run:\n  \
                 {BOLD}sudo '{this}' record -p PID{BOLD:#}\n"
            )?;
        }
        ensure!(
            local || daemon,
            "you cannot record here yet: apply a remedy above"
        );
        let routes = match (local, daemon) {
            (true, true) => "both ways",
            (true, false) => "without the daemon",
            _ => "through the daemon",
        };
        Ok(writeln!(anstream::stdout(), "You can record {routes}.")?)
    }
}
