//! A flame graph in one SVG file, with callers above their callees.
//!
//! `inferno` is not used: it would put CDDL-licensed script into every picture, and takes only
//! folded text, which cannot hold a `;` or tell a kernel frame from a name that ends in `_[k]`.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::io::{self, Write};

use unspool_capture::{Subject, Unit};
use unspool_symbolize::{FunctionKind, SourceFrame};

use crate::abbreviate::{abbreviate, compact};
use crate::trie::ROOT;
use crate::{Amount, CallTree, Profile, in_states, printable};

/// The most boxes that are drawn, so that browsers stay quick. The narrowest are left out.
const MAX_BOXES: usize = 30_000;
/// Pixels. The script stretches the picture to the window.
const WIDTH: u64 = 1200;
const ROW: usize = 17;
/// The width of an average letter, and the fewest letters that are worth showing.
const LETTER: f64 = 6.8;
const LEAST_LETTERS: usize = 3;

#[derive(Default)]
struct Tile {
    node: u32,
    /// The weight to its left.
    start: u64,
    depth: usize,
}

/// One box. Its texts are not yet escaped.
pub struct TileLook<'a> {
    pub name: &'a str,
    pub kind: FunctionKind,
    /// What follows its samples and its share.
    pub details: String,
    pub fill: String,
}

/// What is drawn.
pub struct Picture<'a> {
    pub tree: &'a CallTree,
    pub title: &'a str,
    /// What its counts are of, if it has any.
    pub noun: &'static str,
    /// What goes before their number.
    pub mark: &'static str,
    pub summary: String,
    /// Labels with their colours.
    pub legend: Vec<(&'a str, String)>,
    pub notes: Vec<String>,
    pub in_words: &'a dyn Fn(u64) -> String,
    pub look: &'a dyn Fn(u32) -> TileLook<'a>,
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let key = |frame: &SourceFrame| Some(frame.function << 1 | u32::from(frame.inlined));
    let (tree, summary) = (CallTree::new(profile, key)?, &profile.summary);
    let look = |node| {
        let (key, amount) = (tree.key(node), tree.total(node));
        let (name, kind, library) = match (node != ROOT).then(|| profile.function(key >> 1)) {
            None => ("all", FunctionKind::Process, ""),
            Some(it) => (&*it.name, it.kind, profile.library_name(key >> 1)),
        };
        let weight = match summary.unit() {
            Unit::Samples => String::new(),
            _ if summary.account.is_wall() => format!(", {}", in_states(amount.by_state())),
            _ => format!(", {}", summary.account.spelled_out(amount.weight)),
        };
        let inlined = key & 1 == 1;
        let shade = (rustc_hash::FxBuildHasher.hash_one(name) >> 8) as u8;
        let details = format!(
            "{weight}{}{}{library}",
            if inlined { ", inlined" } else { "" },
            if library.is_empty() { "" } else { ", in " }
        );
        TileLook {
            name,
            kind,
            details,
            fill: colour(kind, inlined, shade),
        }
    };
    let legend = [
        ("user", FunctionKind::User, false),
        ("inlined", FunctionKind::User, true),
        ("kernel", FunctionKind::Kernel, false),
        ("language", FunctionKind::Language, false),
        ("JIT", FunctionKind::Jit, false),
        ("cut off", FunctionKind::CutOff, false),
        ("runnable", FunctionKind::Runnable, false),
        ("blocked", FunctionKind::Blocked, false),
    ];
    let legend = legend.map(|(label, kind, inlined)| (label, colour(kind, inlined, 128)));
    let whole = summary.telling.whole_share();
    let whole = whole.map(|it| format!(", {:.1}% whole stacks", (1000.0 * it).floor() / 10.0));
    let weight = summary.weight_in_words().map(|it| format!(", {it}"));
    let notes = summary.warnings().into_iter().map(|it| it.message);
    let picture = Picture {
        tree: &tree,
        title: super::title::title(profile),
        mark: summary.account.mark(),
        noun: match summary.subject() {
            Subject::Calls => "calls here and below",
            subject => subject.name(),
        },
        summary: format!(
            "{}{} {} {}{}{}",
            summary.account.mark(),
            summary.total.count,
            summary.subject().name(),
            summary.span_in_words(),
            weight.unwrap_or_default(),
            whole.unwrap_or_default(),
        ),
        legend: legend[..if summary.account.is_wall() { 8 } else { 6 }].into(),
        notes: notes.chain(summary.caveat().map(Into::into)).collect(),
        in_words: &|weight| summary.account.spelled_out(weight),
        look: &look,
    };
    draw(&picture, out)
}

pub fn draw(picture: &Picture<'_>, out: &mut dyn Write) -> io::Result<()> {
    let least = least_drawn(picture.tree);
    let tiles = lay_out(picture, least);
    let mut notes = picture.notes.clone();
    if least > 1 {
        let least = (picture.in_words)(least);
        notes.push(format!("boxes of less than {least} are not drawn"));
    }
    let wrapped = |note: &String| wrap(&format!("Note: {note}"));
    let notes: Vec<_> = notes.iter().flat_map(wrapped).collect();
    let top = 83 + ROW * notes.len();
    let height = top + ROW * tiles.iter().map(|tile| tile.depth + 2).max().unwrap_or(0);
    let (style, script) = (include_str!("svg.css"), include_str!("svg.js"));
    writeln!(
        out,
        r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}">
<style>
{style}</style>
<rect width="100%" height="100%" fill="white"/>"#
    )?;
    write_heading(picture, &notes, out)?;
    let place = format!(
        r#"x="0.5%" y="{top}" width="99%" height="{}""#,
        height - top
    );
    writeln!(out, r#"<svg id="frames" {place}>"#)?;
    for tile in &tiles {
        write_tile(picture, tile, out)?;
    }
    writeln!(
        out,
        "</svg>\n<script><![CDATA[\n{script}]]></script>\n</svg>"
    )
}

/// Lines that fit the picture. SVG wraps no text itself.
fn wrap(text: &str) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        let fits = |line: &&mut String| (line.len() + word.len()) as f64 * LETTER < WIDTH as f64;
        match lines.last_mut().filter(fits) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}

/// The least weight of a box that is drawn.
fn least_drawn(tree: &CallTree) -> u64 {
    let weights = || (0..tree.nodes.len() as u32).map(|node| tree.total(node).weight);
    let (mut least, lightest) = (1, weights().min().unwrap_or(0));
    while least < u64::MAX && weights().filter(|&it| it >= least).count() > MAX_BOXES {
        // No step is wasted below the weight of a sample.
        least = least.saturating_add(least.div_ceil(2)).max(lightest);
    }
    least
}

/// Parents come before their children, and siblings in order of name.
fn lay_out(picture: &Picture<'_>, least: u64) -> Vec<Tile> {
    let tree = picture.tree;
    let (mut tiles, mut pending) = (Vec::new(), vec![Tile::default()]);
    while let Some(tile) = pending.pop() {
        let is_drawn = |&node: &u32| tree.total(node).weight >= least;
        let mut children = Vec::from_iter(tree.children(tile.node).filter(is_drawn));
        children.sort_by_cached_key(|&child| Reverse((picture.look)(child).name));
        let below: Amount = children.iter().map(|&child| tree.total(child)).sum();
        let (mut start, depth) = (tile.start.saturating_add(below.weight), tile.depth + 1);
        pending.extend(children.into_iter().map(|node| {
            start = start.saturating_sub(tree.total(node).weight);
            Tile { node, start, depth }
        }));
        tiles.push(tile);
    }
    tiles
}

fn write_heading(picture: &Picture<'_>, notes: &[String], out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        r#"<text id="heading" x="0.5%" y="21">{}</text><text id="summary" x="0.5%" y="40">{}</text>"#,
        escape(picture.title),
        escape(&picture.summary),
    )?;
    let mut x = 6;
    for (label, fill) in &picture.legend {
        writeln!(
            out,
            r#"<rect x="{x}" y="47" width="11" height="11" fill="{fill}"/><text x="{}" y="57">{label}</text>"#,
            x + 16
        )?;
        x += 32 + 8 * label.len();
    }
    for (y, note) in (57 + ROW..)
        .step_by(ROW)
        .zip(notes.iter().map(|it| escape(it)))
    {
        writeln!(out, r#"<text class="note" x="0.5%" y="{y}">{note}</text>"#)?;
    }
    let y = 76 + ROW * notes.len();
    writeln!(out, r#"<text id="details" x="0.5%" y="{y}"/>"#)
}

fn write_tile(picture: &Picture<'_>, tile: &Tile, out: &mut dyn Write) -> io::Result<()> {
    let (look, total) = ((picture.look)(tile.node), picture.tree.total(tile.node));
    let (name, fill, weight, samples) = (look.name, look.fill, total.weight, total.count);
    let counted = match picture.noun {
        "" => String::new(),
        noun => format!("{}{samples} {noun}, ", picture.mark),
    };
    let share = |weight| weight as f64 / picture.tree.total(ROOT).weight.max(1) as f64;
    let label = match (share(weight) * WIDTH as f64 / LETTER) as usize {
        ..LEAST_LETTERS => String::new(),
        letters => abbreviate(name, letters),
    };
    // A nested <svg> clips its text, so the picture is right without the script too.
    writeln!(
        out,
        r#"<svg class="{}" x="{:.3}%" y="{}" width="{:.3}%" height="{}" data-start="{}" data-weight="{weight}" data-samples="{samples}"><title>{}&#10;{counted}{:.2}%{}</title><rect width="100%" height="100%" fill="{fill}"/><desc>{}</desc><text x="3" y="12">{}</text></svg>"#,
        look.kind.name(),
        100.0 * share(tile.start),
        tile.depth * ROW,
        100.0 * share(weight),
        ROW - 1,
        tile.start,
        escape(name),
        100.0 * share(weight),
        escape(&look.details),
        escape(&compact(name)),
        escape(&label),
    )
}

/// `shade` sets neighbours apart, and is the same for one name in every picture.
fn colour(kind: FunctionKind, inlined: bool, shade: u8) -> String {
    let (dark, light): ([u8; 3], [u8; 3]) = match kind {
        FunctionKind::User if inlined => ([0xfb, 0xd9, 0xa8], [0xfd, 0xec, 0xbc]),
        FunctionKind::User => ([0xf4, 0x8c, 0x56], [0xf8, 0xbe, 0x4e]),
        FunctionKind::Kernel => ([0x78, 0xac, 0xe8], [0xa6, 0xce, 0xf2]),
        FunctionKind::Language => ([0x78, 0xc8, 0x78], [0xac, 0xde, 0x90]),
        FunctionKind::Jit | FunctionKind::Stub => ([0xc4, 0xc8, 0x6c], [0xdc, 0xde, 0x90]),
        FunctionKind::Process | FunctionKind::Task | FunctionKind::Seam => ([0xd6; 3], [0xd6; 3]),
        FunctionKind::CutOff | FunctionKind::Gap => ([0xf0, 0x9c, 0xb0], [0xf0, 0x9c, 0xb0]),
        FunctionKind::Runnable => ([0xc4, 0xa8, 0xec], [0xc4, 0xa8, 0xec]),
        FunctionKind::Blocked => ([0x8c, 0xd8, 0xd0], [0x8c, 0xd8, 0xd0]),
    };
    let mix = |at: usize| {
        u32::from(dark[at]) * u32::from(255 - shade) + u32::from(light[at]) * u32::from(shade)
    };
    let [red, green, blue] = [0, 1, 2].map(|it| mix(it) / 255);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// For an element's text. No outside text goes into an attribute.
fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
