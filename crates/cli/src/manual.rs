//! `unspool man` and `unspool completions`, both made from the definitions of the flags.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Command, ValueHint};
use clap_complete::Shell;

/// Print a shell's completion script
#[derive(Args)]
#[command(after_help = "Example:
  unspool completions bash > ~/.local/share/bash-completion/completions/unspool")]
pub struct CompletionsArgs {
    /// The shell
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run(self, mut unspool: Command) -> anyhow::Result<()> {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut unspool, "unspool", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

/// Write the man pages into a folder
#[derive(Args)]
#[command(after_help = "Example:
  unspool man ~/.local/share/man/man1")]
pub struct ManArgs {
    /// The folder, which is made if it is missing
    #[arg(value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

impl ManArgs {
    pub fn run(self, unspool: Command) -> anyhow::Result<()> {
        let write = || {
            fs::create_dir_all(&self.folder)?;
            // An earlier page stays until its successor is whole.
            let drafts = tempfile::TempDir::with_prefix_in("unspool-", &self.folder)?;
            clap_mangen::generate_to(unspool, &drafts)?;
            fs::read_dir(&drafts)?.try_for_each(|page| {
                let page = page?;
                fs::rename(page.path(), self.folder.join(page.file_name()))
            })
        };
        write().with_context(|| format!("cannot write man pages into {}", self.folder.display()))
    }
}
