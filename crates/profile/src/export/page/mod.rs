//! A page that holds a whole profile and its viewer.
//!
//! The profile is compressed columns in base 64, so no name is ever part of the markup.

mod answers;
mod facts;
mod thin;

use std::io::{self, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use unspool_capture::Subject;
use unspool_symbolize::SourceFrame;

use crate::trie::ROOT;
use crate::{CallTree, Profile};
pub use answers::{Link, Row, Table};
use facts::LineNumbering;
pub use facts::Quoted;

const PAGE: &str = include_str!("page.html");
const SCRIPT: &str = concat!(
    include_str!("data.js"),
    include_str!("text.js"),
    include_str!("flame.js"),
    include_str!("tables.js"),
    include_str!("timeline.js"),
    include_str!("answers.js"),
    include_str!("main.js"),
);

/// It holds source only if that can be noted in `quoted`.
pub fn write(
    whole: &Profile,
    tables: &[Table],
    quoted: Option<&mut Quoted>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let page = PAGE
        .replace("@STYLE@", include_str!("page.css"))
        .replace("@SCRIPT@", SCRIPT);
    let (before, after) = page.split_once("@DATA@").unwrap_or_default();
    let thinned = thin::to_fit(whole)?;
    let profile = thinned.as_ref().unwrap_or(whole);
    let lines = LineNumbering::of(profile);
    out.write_all(before.as_bytes())?;
    let mut encoder = EncoderWriter::new(&mut *out, &STANDARD);
    super::gzip::compressed(&mut encoder, |out| {
        let mut facts = facts::of(whole, profile, &lines, quoted);
        (facts["answers"], facts["counters"]) =
            (serde_json::to_value(tables)?, answers::counters(whole));
        let facts = serde_json::to_vec(&facts)?;
        column(out, facts.into_iter().map(|it| [it]))?;
        let (samples, float) = (profile.samples.iter(), |it| f64::to_le_bytes(it as f64));
        column(out, samples.clone().map(|it| float(it.time)))?;
        column(out, samples.clone().map(|it| float(it.weight)))?;
        let has_counts = matches!(
            whole.summary.subject(),
            Subject::Allocations | Subject::Calls
        );
        let counts = samples.clone().filter(|_| has_counts);
        column(out, counts.map(|it| it.count.to_le_bytes()))?;
        column(out, samples.clone().map(|it| it.thread.to_le_bytes()))?;
        column(out, samples.map(|it| [it.state.code() as u8]))?;
        tree(out, profile, |frame| lines.function(frame.function))?;
        tree(out, profile, |frame| lines.line(frame))
    })?;
    encoder.finish()?.write_all(after.as_bytes())
}

/// Its length in bytes, and then its values, padded so that the next is aligned.
fn column<const N: usize>(
    out: &mut dyn Write,
    values: impl Iterator<Item = [u8; N]>,
) -> io::Result<()> {
    let mut bytes = Vec::from_iter(values).into_flattened();
    out.write_all(&(bytes.len() as f64).to_le_bytes())?;
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    out.write_all(&bytes)
}

/// In preorder, with siblings in the order of their keys: each node's key, how far back its parent is,
/// and each sample's node.
fn tree(
    out: &mut dyn Write,
    profile: &Profile,
    key: impl Fn(&SourceFrame) -> u32,
) -> io::Result<()> {
    let (tree, merged) = CallTree::with_places(profile, |frame| Some(key(frame)))?;
    let (mut order, mut pending) = (Vec::with_capacity(tree.nodes.len()), vec![ROOT]);
    let mut numbers = vec![0_u32; tree.nodes.len()];
    while let Some(node) = pending.pop() {
        numbers[node as usize] = order.len() as u32;
        order.push(node);
        let first = pending.len();
        pending.extend(tree.children(node));
        pending[first..].sort_unstable_by_key(|&child| std::cmp::Reverse(tree.key(child)));
    }
    let number = |node: u32| numbers[node as usize];
    column(out, order.iter().map(|&it| tree.key(it).to_le_bytes()))?;
    let distance = |it: u32| number(it) - number(tree.nodes[it as usize].parent);
    column(out, order.iter().map(|&it| distance(it).to_le_bytes()))?;
    let tips = profile.samples.iter().map(|it| merged[it.stack as usize]);
    column(out, tips.map(|it| number(it).to_le_bytes()))
}
