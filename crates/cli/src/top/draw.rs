//! The picture of a panel.

use std::io::{self, BufWriter, Stdout};

use ratatui_core::backend::Backend;
use ratatui_core::layout::Rect;
use ratatui_core::style::Style;
use ratatui_core::terminal::{Terminal, TerminalOptions, Viewport};
use ratatui_termion::TermionBackend;
use unspool_account::brief;
use unspool_capture::Unit;
use unspool_profile::abbreviate;

use super::panel::{CALLERS, Listed, Panel};
use crate::units::share;

const KEYS: &str = "tab by process  / search  space pause  w waiting  t total  s save  q quit";
/// With fewer rows there are no callers.
const LEAST_HEIGHT: usize = 18;
/// The columns of the numbers before a name.
const NUMBERS: usize = 26;

/// The lines above the table, and one that takes the place of the keys for a while.
pub struct Words<'a> {
    pub heading: [String; 2],
    pub message: Option<&'a str>,
}

/// It knows what is on the screen, so that only changes are sent.
#[derive(Default)]
pub struct Canvas(Option<(Terminal<TermionBackend<BufWriter<Stdout>>>, Rect)>);

fn lines(panel: &Panel, words: Words<'_>, (width, height): (usize, usize)) -> Vec<(String, Style)> {
    let (plain, bold) = (Style::new(), Style::new().bold());
    let name = |name: &str, detail: &str, margin: usize| match detail {
        "" => abbreviate(name, width.saturating_sub(margin)),
        _ => format!(
            "{}  ({detail})",
            abbreviate(
                name,
                width.saturating_sub(margin + detail.len() + 4).max(20)
            )
        ),
    };
    let [first, second] = words.heading;
    let what = ["function", "process", "thread"][panel.listed as usize];
    let mut all = vec![
        (first, bold),
        (second, plain),
        (
            format!("   self     time   total  {what}"),
            bold.underlined(),
        ),
    ];
    let has_callers = panel.listed == Listed::Functions && height >= LEAST_HEIGHT;
    let room = height.saturating_sub(all.len() + 1 + usize::from(has_callers) * (CALLERS + 1));
    for (at, row) in panel
        .rows
        .iter()
        .enumerate()
        .skip(panel.cursor.saturating_sub(room.saturating_sub(1)))
        .take(room)
    {
        let [own, total] =
            [row.counts.own, row.counts.total].map(|it| share(it.share_of(panel.whole)));
        let time = brief(
            Unit::Nanoseconds,
            if panel.is_by_total {
                row.counts.total
            } else {
                row.counts.own
            }
            .weight,
        );
        all.push((
            format!(
                "{own:>7} {time:>8} {total:>7}  {}",
                name(&row.name, &row.detail, NUMBERS)
            ),
            if at == panel.cursor {
                plain.reversed()
            } else {
                plain
            },
        ));
    }
    all.resize(3 + room, Default::default());
    if let Some(row) = panel.rows.get(panel.cursor).filter(|_| has_callers) {
        all.push((
            format!("  share  callers of {}", row.name),
            bold.underlined(),
        ));
        for (depth, caller) in &panel.callers {
            all.push((
                format!(
                    "{:>7}  {:depth$}{}",
                    share(caller.counts.total.share_of(row.counts.total)),
                    "",
                    name(&caller.name, &caller.detail, 9 + depth),
                    depth = depth - 1
                ),
                plain,
            ));
        }
    }
    all.resize(height.saturating_sub(1), Default::default());
    all.push(match words.message {
        _ if panel.is_typing => (format!("/{}_", panel.search), bold),
        Some(message) => (message.into(), bold),
        None if panel.listed != Listed::Functions => (format!("enter choose  {KEYS}"), plain.dim()),
        None => (KEYS.into(), plain.dim()),
    });
    all
}

impl Canvas {
    pub fn draw(&mut self, panel: &Panel, words: Words<'_>) -> io::Result<()> {
        let mut backend = TermionBackend::new(BufWriter::new(io::stdout()));
        // A terminal on a serial line has no size.
        let area = Some(Rect::from(backend.size()?))
            .filter(|it| !it.is_empty())
            .unwrap_or(Rect::new(0, 0, 80, 24));
        let mut terminal = match self.0.take().filter(|it| it.1 == area) {
            Some((terminal, _)) => terminal,
            None => backend.clear().and_then(|()| {
                Terminal::with_options(
                    backend,
                    TerminalOptions {
                        viewport: Viewport::Fixed(area),
                    },
                )
            })?,
        };
        terminal.draw(|frame| {
            for (row, (text, style)) in
                area.rows()
                    .zip(lines(panel, words, (area.width.into(), area.height.into())))
            {
                frame.render_widget(ratatui_core::text::Line::styled(text, style), row);
            }
        })?;
        self.0 = Some((terminal, area));
        Ok(())
    }
}
