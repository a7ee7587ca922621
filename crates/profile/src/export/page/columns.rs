//! One subject's data, as `unpack.js` reads it.

use std::cmp::Reverse;
use std::io::{self, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderStringWriter;
use serde_json::Value;

use super::code::Code;
use crate::trie::{ROOT, TrieNode, regroup};
use crate::{Amount, CallTree};

/// A sample, or in a comparison all that one side has of a stack.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub end: u64,
    pub weight: f64,
    /// Its node in the code's tree.
    pub stack: u32,
    /// Its state, the measures of memory that it is in, or whether it is from before a change.
    pub part: u8,
    /// The allocations or calls that it stands for, or the number of its kind of wait.
    pub extra: u32,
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
/// and each entry's node.
fn tree(
    out: &mut dyn Write,
    (nodes, moved): (Vec<TrieNode>, Vec<u32>),
    entries: &[Entry],
) -> io::Result<()> {
    let count = nodes.len();
    let tree = CallTree::summing(nodes, vec![Amount::default(); count]);
    let (mut order, mut pending) = (Vec::with_capacity(count), vec![ROOT]);
    let mut numbers = vec![0_u32; count];
    while let Some(node) = pending.pop() {
        numbers[node as usize] = order.len() as u32;
        order.push(node);
        let first = pending.len();
        pending.extend(tree.children(node));
        pending[first..].sort_unstable_by_key(|&child| Reverse(tree.key(child)));
    }
    let number = |node: u32| numbers[node as usize];
    column(out, order.iter().map(|&it| tree.key(it).to_le_bytes()))?;
    let distance = |it: u32| number(it) - number(tree.nodes[it as usize].parent);
    column(out, order.iter().map(|&it| distance(it).to_le_bytes()))?;
    let tips = entries.iter().map(|it| moved[it.stack as usize]);
    column(out, tips.map(|it| number(it).to_le_bytes()))
}

pub fn encode(mut facts: Value, code: Code<'_>, entries: &[Entry]) -> io::Result<String> {
    let numbers = code.number(&mut facts);
    let mut encoder = EncoderStringWriter::new(&STANDARD);
    crate::export::gzip::compressed(&mut encoder, |out| {
        column(out, serde_json::to_vec(&facts)?.into_iter().map(|it| [it]))?;
        column(out, entries.iter().map(|it| (it.end as f64).to_le_bytes()))?;
        column(out, entries.iter().map(|it| it.weight.to_le_bytes()))?;
        column(out, entries.iter().map(|it| it.extra.to_le_bytes()))?;
        column(out, entries.iter().map(|it| [it.part]))?;
        for level in [0, 1] {
            let nodes = regroup(code.nodes, |line| numbers[line as usize][level])?;
            tree(out, nodes, entries)?;
        }
        Ok(())
    })?;
    Ok(encoder.into_inner())
}
