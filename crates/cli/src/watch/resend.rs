//! `unspool resend`.

use std::path::PathBuf;

use clap::ValueHint;

use crate::terminal;

/// Have a watch send the requests that it has set aside
#[derive(clap::Args)]
#[command(after_help = "`unspool report FOLDER/outbox/otlp/refused` shows what they hold.")]
pub struct ResendArgs {
    /// The watch's --dir
    #[arg(value_name = "FOLDER", default_value = "/var/lib/unspool-watch", value_hint = ValueHint::DirPath)]
    dir: PathBuf,

    /// Also those that the store may have, and would then count twice
    #[arg(long)]
    unconfirmed: bool,
}

impl ResendArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let all = unspool_watch::resend(&self.dir, self.unconfirmed)?;
        let left = if self.unconfirmed { 0 } else { all.unconfirmed };
        terminal::say(match all.refused + all.unconfirmed - left {
            0 => "No refused request is set aside.".into(),
            count => format!(
                "Requests to send again: {count}. The watch does that after its next interval, with the settings that it was started with."
            ),
        });
        if left > 0 {
            terminal::say(format_args!(
                "Requests that the store may have: {left}. If it lacks their time, add --unconfirmed."
            ));
        }
        Ok(())
    }
}
