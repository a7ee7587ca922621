//! Live progress on a terminal.
//!
//! A command writes to the same terminal, and a line redrawn in place would garble its output.
//! So the line then takes the bottom row, and the rows above scroll without it.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};

use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use terminal_size::{Height, Width, terminal_size_of};
use unspool_reader::SoFar;

use crate::units;

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const ERASE_ROW: &str = "\x1b[2K";
const ERASE_BELOW: &str = "\x1b[J";
const SCROLL_ALL_ROWS: &str = "\x1b[r";
/// Down a row and up again, which scrolls if the cursor is in the bottom row.
const FREE_BOTTOM_ROW: &str = "\x1bD\x1b[A";

#[derive(Clone, Copy, PartialEq, Eq)]
enum StatusPlace {
    AtCursor,
    BottomRow(u16),
}

#[derive(Clone)]
pub struct StatusLine {
    pub is_wanted: bool,
    shares_terminal: bool,
    shown: Arc<Mutex<Option<StatusPlace>>>,
}

impl StatusLine {
    pub fn new(is_wanted: bool, shares_terminal: bool) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self {
            is_wanted: is_wanted && io::stderr().is_terminal() && !is_dumb,
            shares_terminal,
            shown: Arc::default(),
        }
    }

    pub fn show(&self, so_far: SoFar) {
        if !self.is_wanted {
            return;
        }
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        let size = terminal_size_of(io::stderr());
        let place = self.terminal_is_free().then_some(match size {
            Some((_, Height(rows @ 3..))) if self.shares_terminal => StatusPlace::BottomRow(rows),
            _ => StatusPlace::AtCursor,
        });
        let mut text = describe(so_far);
        text.truncate(size.map_or(usize::MAX, |(Width(columns), _)| usize::from(columns) - 1));
        let mut codes = String::new();
        if place != *shown {
            codes += &shown.map(erase).unwrap_or_default();
            codes += &place.map(reserve).unwrap_or_default();
        }
        codes += &place.map(|place| draw(place, &text)).unwrap_or_default();
        *shown = place;
        let _ = io::stderr().write_all(codes.as_bytes());
    }

    /// Not so in the background, or while an editor or the like has it in raw mode.
    fn terminal_is_free(&self) -> bool {
        let in_background = tcgetpgrp(io::stderr()).is_ok_and(|group| group != getpgrp());
        let modes = tcgetattr(io::stderr());
        !in_background && modes.is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ICANON))
    }

    /// Gives the terminal back as it was, and keeps it so during `action`.
    pub fn while_hidden(&self, action: &dyn Fn()) {
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = shown.take() {
            let _ = io::stderr().write_all(erase(place).as_bytes());
        }
        action();
    }
}

fn reserve(place: StatusPlace) -> String {
    match place {
        StatusPlace::AtCursor => String::new(),
        StatusPlace::BottomRow(row) => {
            let above = row - 1;
            format!("{FREE_BOTTOM_ROW}{SAVE_CURSOR}\x1b[1;{above}r{RESTORE_CURSOR}")
        }
    }
}

fn draw(place: StatusPlace, text: &str) -> String {
    match place {
        StatusPlace::AtCursor => format!("\r{ERASE_ROW}{text}"),
        StatusPlace::BottomRow(row) => {
            format!("{SAVE_CURSOR}\x1b[{row};1H{ERASE_ROW}{text}{RESTORE_CURSOR}")
        }
    }
}

fn erase(place: StatusPlace) -> String {
    match place {
        StatusPlace::AtCursor => draw(place, ""),
        StatusPlace::BottomRow(row) => {
            format!("{SAVE_CURSOR}{SCROLL_ALL_ROWS}\x1b[{row};1H{ERASE_BELOW}{RESTORE_CURSOR}")
        }
    }
}

fn describe(so_far: SoFar) -> String {
    let whole = so_far.whole_share.map_or("-".into(), units::share);
    format!(
        "unspool: {:.1} s, {} samples, {whole} whole stacks, {} lost",
        so_far.elapsed.as_secs_f64(),
        units::grouped(so_far.samples),
        units::grouped(so_far.lost),
    )
}
