//! `unspool view`.

mod server;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::Context;
use nix::sys::memfd::{MFdFlags, memfd_create};
use unspool_profile::Page;
use unspool_profile::diff::Design;
use unspool_reader::FileBroker;

use crate::diff::{Gathering, give_capture};
use crate::selection::CaptureArgs;
use crate::terminal;
use server::PageServer;

const EXAMPLES: &str = "\
Examples:
  unspool view                              explore unspool.syscap
  unspool view -p rustc build.syscap        only one program
  unspool view old.syscap new.syscap        compare two captures
  unspool view --port 8123                  at a port that `ssh -L` already forwards
  unspool export -o profile.html            the same page, as a file to keep or to mail

The browser is $BROWSER, or else that of xdg-open.";

/// Explore a capture in a browser
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ViewArgs {
    /// The port on 127.0.0.1 [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,

    /// Only print the address
    #[arg(long)]
    no_browser: bool,

    #[command(flatten)]
    capture: CaptureArgs,

    /// A capture from after a change, to compare the first with
    #[arg(help_heading = None)]
    after: Option<PathBuf>,
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|it| !it.is_empty())
}

fn open_in_browser(address: String) {
    let browser = std::env::var_os("BROWSER").filter(|it| !it.is_empty());
    let browser = browser.unwrap_or("xdg-open".into());
    std::thread::spawn(move || {
        let status = Command::new(&browser)
            .arg(address)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .status();
        if !status.is_ok_and(|it| it.success()) {
            terminal::warning(format_args!(
                "{} opened no browser; open the address yourself",
                browser.display()
            ));
        }
    });
}

impl ViewArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let server = PageServer::bind(self.port)
            .with_context(|| format!("cannot listen at port {}; give another --port", self.port))?;
        let mut file = File::from(memfd_create("page", MFdFlags::MFD_CLOEXEC)?);
        let (reader, port) = (self.capture.start_reader()?, server.port);
        if let Some(after) = &self.after {
            give_capture(&reader, after, self.capture.selection.period())?;
        }
        reader.await_wish()?;
        reader.answer(&(), &[file.try_clone()?.into()])?;
        reader.finish()?;
        drop(reader);
        let mut page = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut page))?;
        anstream::println!("http://127.0.0.1:{port}{}", server.token);
        let is_remote = is_set("SSH_CONNECTION");
        if is_remote {
            terminal::say(format_args!(
                "To reach it from your own machine, run there: ssh -N -L {port}:127.0.0.1:{port} THIS-HOST"
            ));
        }
        // A browser should not run as root.
        let has_screen =
            !is_remote && !is_set("SUDO_UID") && (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY"));
        if !self.no_browser && (has_screen || is_set("BROWSER")) {
            open_in_browser(format!("http://127.0.0.1:{port}{}", server.single_use));
        }
        terminal::say(format_args!("Serving the page until Ctrl-C."));
        server.serve(&page);
        Ok(())
    }

    fn page(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<Page> {
        let Some(after) = &self.after else {
            return Ok(crate::page::of(self.capture, true, file_broker)?.0);
        };
        let mut all = Gathering::new(self.capture.selection, Design::Apart, false, true);
        all.take(self.capture.input.path(), false, file_broker)?;
        all.take(after, true, file_broker)?;
        let (mut page, notes) = (Page::new(true), all.finish());
        page.add_comparison(&all.diff, &all.compare(None), &notes)?;
        Ok(page)
    }

    pub fn read(self, file_broker: &Arc<FileBroker>) -> anyhow::Result<()> {
        let page = self.page(file_broker)?;
        crate::export::save_page(&page, false, true, file_broker).context("cannot make the page")
    }
}
