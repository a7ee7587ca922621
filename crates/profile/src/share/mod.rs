//! A capture for others: it needs none of the programs, and has only what is known to be harmless.

mod code;
mod copy;
mod scrub;
mod terms;

use std::io::{self, Write};

use rustc_hash::FxHashSet;
use unspool_capture::{Capture, Target, Writer};
use unspool_symbolize::{CaptureIndex, NameOptions, Names, Sites, addresses};

use crate::{Filter, Profile};
use code::Code;
use copy::{Copier, stack_of};
pub use scrub::Scrubber;
pub use terms::{Contents, Wishes};

/// The profile of the processes that are to be kept, unless that is all of them.
fn chosen(
    capture: &Capture,
    index: &CaptureIndex<'_>,
    words: &[String],
) -> io::Result<Option<Profile>> {
    if words.is_empty() && index.account.target() == Some(Target::Processes) {
        return Ok(None);
    }
    let filter = Filter {
        processes: words.into(),
        ..Filter::default()
    };
    let profile = Profile::load(capture, &filter, &NameOptions::without_files())?;
    match profile.summary.unmatched.first() {
        Some(why) => Err(io::Error::other(format!(
            "{why}; `unspool report --threads` lists them"
        ))),
        None if !words.is_empty() => Ok(Some(profile)),
        None if index.account.target().is_none() && profile.summary.program.is_some() => Ok(None),
        None => Err(io::Error::other(
            "it may have other people's processes: name those to keep with -p, or all with -p '*'; `unspool report --threads` lists them",
        )),
    }
}

/// Writes the plain capture.
pub fn write(
    capture: &Capture,
    wishes: Wishes,
    options: &NameOptions,
    out: impl Write,
) -> io::Result<Contents> {
    let index = CaptureIndex::new(capture);
    let only = chosen(capture, &index, &wishes.processes)?
        .map(|it| FxHashSet::from_iter(it.threads.iter().map(|it| it.process_id)));
    let header = capture.header();
    let out = Writer::since(
        out,
        header.start_time,
        header.system_time().unwrap_or(std::time::UNIX_EPOCH),
    )?;
    let mut copier = Copier::new(&index, only, &wishes, out);
    let mut sites = Sites::default();
    for frame in capture.frames() {
        if let Some(((tid, stack), process)) =
            stack_of(&frame).and_then(|it| Some(it).zip(copier.kept(frame.stamp)))
        {
            copier.threads.insert(tid);
            addresses(stack.iter())
                .for_each(|it| _ = sites.add(&index, process, frame.stamp.time, it));
        }
    }
    let (names, mut code) = (
        Names::resolve(&index, sites.clone(), |_| true, options),
        Code::default(),
    );
    let mut scrubber = wishes.scrubber.clone().unwrap_or_default();
    names
        .texts()
        .filter(|_| wishes.scrubber.is_some())
        .for_each(|it| scrubber.learn(it));
    for site in sites.iter() {
        code.add(
            &names,
            &scrubber,
            (wishes.kernel_addresses && site.in_kernel()).then_some(site.offset),
        );
    }
    let mut stack = Vec::new();
    for frame in capture.frames() {
        stack.clear();
        if let Some(((_, old), process)) =
            stack_of(&frame).and_then(|it| Some(it).zip(copier.kept(frame.stamp)))
        {
            stack.extend(addresses(old.iter()).map(|it| {
                code.addresses[sites.add(&index, process, frame.stamp.time, it) as usize]
            }));
        }
        copier.copy(&frame, &stack, &scrubber)?;
    }
    let (mut out, contents) = (copier.out, copier.contents);
    let in_kernel = code
        .in_kernel
        .into_iter()
        .map(|(address, place)| (place, address));
    code.places.write(
        in_kernel.collect(),
        unspool_capture::Stamp::at(header.start_time),
        &mut out,
    )?;
    out.get_mut().flush()?;
    Ok(Contents {
        libraries: code.libraries,
        sources: code.sources,
        functions: names.functions.len(),
        warnings: names.warnings,
        ..contents
    })
}
