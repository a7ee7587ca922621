//! What the user has chosen to see, and the rows of that.

use std::collections::BTreeMap;

use ratatui_termion::termion::event::Key;
use unspool_profile::{Amount, CallTree, Counts, Filter, Profile, Pruning, TooManyStacks};

use crate::report::ranking::{Ranking, SortBy};
use crate::terminal::printable;

const MAX_SEARCH: usize = 200;
const PAGE: isize = 15;
/// The rows of callers, and the least part of the function that gets one.
pub const CALLERS: usize = 8;
const LEAST_CALLER: u64 = 20;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Listed {
    #[default]
    Functions,
    Processes,
    Threads,
}

pub struct Row {
    pub name: String,
    /// A function's library, or a task's id.
    pub detail: String,
    pub counts: Counts,
    /// That of its function or its task.
    number: u32,
}

#[derive(Default)]
pub struct Panel {
    pub listed: Listed,
    /// The one task whose functions are shown: its name, and its filter.
    pub focus: Option<(String, Filter)>,
    pub search: String,
    pub is_typing: bool,
    pub is_by_total: bool,
    pub rows: Vec<Row>,
    /// Of the chosen function, each with its depth.
    pub callers: Vec<(usize, Row)>,
    /// What shares are of.
    pub whole: Amount,
    pub cursor: usize,
    /// The name and the detail of the row that the cursor follows as it moves, once the user has chosen one.
    chosen: Option<(String, String)>,
}

fn function_row(profile: &Profile, number: u32, counts: Counts) -> Row {
    Row {
        name: printable(&profile.function(number).name),
        detail: printable(profile.library_name(number)),
        counts,
        number,
    }
}

impl Panel {
    fn tasks(&self, profile: &Profile) -> Vec<Row> {
        let mut rows = BTreeMap::<i32, Row>::new();
        for (thread, amount) in profile.threads.iter().zip(profile.by_thread()) {
            let (id, name) = match self.listed {
                Listed::Threads if thread.name != thread.process => {
                    (thread.tid, format!("{} in {}", thread.name, thread.process))
                }
                Listed::Threads => (thread.tid, thread.name.clone()),
                _ => (thread.pid, thread.process.clone()),
            };
            let row = rows.entry(id).or_insert(Row {
                name: String::new(),
                detail: id.to_string(),
                counts: Counts::default(),
                number: id as u32,
            });
            (row.name, row.counts.own, row.counts.total) = (
                printable(name),
                row.counts.own + amount,
                row.counts.own + amount,
            );
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by_key(|it| std::cmp::Reverse(it.counts.own));
        rows
    }

    /// Makes the rows anew.
    pub fn fill(&mut self, all: &Profile) -> Result<(), TooManyStacks> {
        let part = self
            .focus
            .as_ref()
            .map(|it| all.select(&it.1))
            .transpose()?;
        let (profile, search) = (part.as_ref().unwrap_or(all), self.search.to_lowercase());
        let ranking = Ranking {
            profile,
            order: if self.is_by_total {
                SortBy::Total
            } else {
                SortBy::Own
            },
            limit: None,
        };
        self.rows = match self.listed {
            Listed::Functions => ranking
                .hottest()
                .rows
                .into_iter()
                .map(|(number, counts)| function_row(profile, number, counts))
                .collect(),
            _ => self.tasks(profile),
        };
        self.rows.retain(|it| {
            search.is_empty()
                || [&it.name, &it.detail]
                    .iter()
                    .any(|it| it.to_lowercase().contains(&search))
        });
        let followed = self.chosen.as_ref().and_then(|chosen| {
            self.rows
                .iter()
                .position(|it| (&it.name, &it.detail) == (&chosen.0, &chosen.1))
        });
        (self.whole, self.cursor) = (
            profile.summary.total,
            followed
                .unwrap_or(self.cursor)
                .min(self.rows.len().saturating_sub(1)),
        );
        self.callers.clear();
        if let Some(row) = self
            .rows
            .get(self.cursor)
            .filter(|_| self.listed == Listed::Functions)
        {
            let pruning = Pruning {
                least: row.counts.total.weight / LEAST_CALLER,
                levels: CALLERS + 1,
                rows: CALLERS + 1,
            };
            let outline = CallTree::by_function(profile)?.bottom_up(Some(row.number), pruning);
            self.callers.extend(
                outline
                    .rows
                    .iter()
                    .skip(1)
                    .map(|it| (it.depth, function_row(profile, it.key, it.counts))),
            );
        }
        Ok(())
    }

    fn step(&mut self, rows: isize) {
        self.cursor = self
            .cursor
            .saturating_add_signed(rows)
            .min(self.rows.len().saturating_sub(1));
        self.chosen = self
            .rows
            .get(self.cursor)
            .map(|it| (it.name.clone(), it.detail.clone()));
    }

    fn list(&mut self, listed: Listed) {
        (self.listed, self.cursor, self.chosen, self.search) = (listed, 0, None, String::new());
    }

    fn focus_on_row(&mut self) -> Option<()> {
        let (row, mut filter) = (self.rows.get(self.cursor)?, Filter::default());
        match self.listed {
            Listed::Functions => return None,
            Listed::Processes => filter.processes.push(row.detail.clone()),
            Listed::Threads => filter.threads.push(row.detail.clone()),
        }
        self.focus = Some((format!("{} ({})", row.name, row.detail), filter));
        self.list(Listed::Functions);
        Some(())
    }

    /// Says whether the key was one of its own.
    pub fn press(&mut self, key: Key) -> bool {
        match key {
            Key::Char('\n') if self.is_typing => self.is_typing = false,
            Key::Backspace | Key::Ctrl('h') if self.is_typing => drop(self.search.pop()),
            Key::Char(letter) if self.is_typing => {
                self.search.extend(
                    (self.search.len() < MAX_SEARCH && !letter.is_control()).then_some(letter),
                );
                (self.cursor, self.chosen) = (0, None);
            }
            Key::Esc if self.is_typing || !self.search.is_empty() => {
                (self.is_typing, self.search) = (false, String::new())
            }
            Key::Esc => self.focus = None,
            Key::Char('/') => (self.is_typing, self.search) = (true, String::new()),
            Key::Char('\n') => drop(self.focus_on_row()),
            Key::Char('\t') => self.list(
                [Listed::Processes, Listed::Threads, Listed::Functions][self.listed as usize],
            ),
            Key::Char('t') => self.is_by_total = !self.is_by_total,
            Key::Up | Key::Char('k') => self.step(-1),
            Key::Down | Key::Char('j') => self.step(1),
            Key::PageUp => self.step(-PAGE),
            Key::PageDown => self.step(PAGE),
            Key::Home => (self.cursor, self.chosen) = (0, None),
            Key::End => self.step(isize::MAX),
            _ => return false,
        }
        true
    }
}
