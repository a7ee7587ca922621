//! Writing the names of generated code, once its process, the interval or the recording has ended.

use std::io::{Read, Seek};
use std::rc::Rc;

use unspool_capture::Lack;
use unspool_capture::bundle::NamedFunction;
use unspool_languages::{path_of, plain_name};
use unspool_runtimes::jit::NamedCode;

use crate::context::Context;
use crate::fetch::{Jits, read_dump};
use crate::host::{Opener, Resource};
use crate::processes::Jit;
use crate::sinks::Spool;
use crate::time;

/// Of a longer perf map, only the start is read.
const MAX_MAP: u64 = 256 << 20;

/// Names the code of the processes that are no longer followed.
pub(crate) fn name_ended_jits(cx: &mut Context, jits: &mut Jits) {
    let ended = jits.0.extract_if(.., |it| Rc::strong_count(it) == 1);
    for jit in Vec::from_iter(ended.filter_map(Rc::into_inner)) {
        name(cx, &mut jit.into_inner());
    }
}

/// Names what has been hit so far in the others.
pub(crate) fn name_running_jits(cx: &mut Context, jits: &mut Jits) {
    for jit in &jits.0 {
        name(cx, &mut jit.borrow_mut());
        jit.borrow_mut().code.forget_hits();
    }
}

fn name(cx: &mut Context, jit: &mut Jit) {
    if !jit.code.was_hit() {
        return;
    }
    read_dump(cx, jit);
    let map = jit.map.clone().and_then(|file| {
        let job = move |_: &dyn Opener| {
            let mut text = Vec::new();
            (&*file).rewind().ok()?;
            (&*file)
                .take(MAX_MAP)
                .read_to_end(&mut text)
                .map(|_| text)
                .ok()
        };
        cx.try_fetch(Resource::Process(jit.pid), job).ok()?
    });
    let map = map.unwrap_or_default();
    let named = jit.code.names(&map);
    for it in &named {
        let stamp = time::stamp(it.time, jit.pid);
        let path = path_of(&it.function);
        let function = it.function.defined_at(&path, it.function.first_line);
        cx.pipeline
            .sinks
            .out
            .write(|writer| writer.code(stamp, &function, &it.places));
        cx.pulse();
    }
    if jit.code.is_full && !named.is_empty() {
        cx.pipeline
            .unwinder
            .interleaver
            .count(Lack::TooManyNames, "a JIT");
    }
    if let Some(spool) = &mut cx.pipeline.sinks.hits.spool {
        note(spool, jit.pid, &named);
    }
}

/// `__symbols__` has no times, so it gets only the code that has had its place to itself.
fn note(spool: &mut Spool, pid: i32, named: &[NamedCode<'_>]) {
    let mut all = Vec::from_iter(named.iter().map(|it| {
        (
            it.addresses.start,
            it.addresses.end,
            plain_name(&it.function),
        )
    }));
    all.sort_unstable();
    all.dedup();
    let mut reach = 0;
    let alone = all.iter().enumerate().filter(|&(at, &(start, end, _))| {
        let is_after = start >= reach;
        reach = reach.max(end);
        is_after && all.get(at + 1).is_none_or(|next| next.0 >= end)
    });
    let function = |(_, (start, end, name)): (_, &(u64, u64, Vec<u8>))| {
        NamedFunction::new(*start, end - start, String::from_utf8_lossy(name))
    };
    spool.generated(pid, &Vec::from_iter(alone.map(function)));
}
