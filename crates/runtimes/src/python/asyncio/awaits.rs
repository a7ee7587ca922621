//! What a task awaits, and what awaits it.

use unspool_capture::Role;

use crate::bytes::number;
use crate::memory::Memory;
use crate::python::heap::{Object, PyHeap, is_pointer};
use crate::tasks::TaskFrame;

const MAX_CHAIN: usize = 1000;
/// The most callbacks of a task, and values that one has captured.
const MAX_CALLBACKS: usize = 16;
/// Of a future: its first callback, and the list of the others.
const FIRST_CALLBACK: u64 = 24;
const CALLBACKS: u64 = 40;

pub fn frame_address(heap: &PyHeap<'_>, coroutine: u64) -> Option<u64> {
    match heap.version.minor {
        10 => heap.field(coroutine, 16),
        11 => coroutine.checked_add(80),
        _ => coroutine.checked_add(heap.version.layout.header + 72),
    }
}

/// The frame of a suspended coroutine or generator, and what that awaits.
fn frame_of(heap: &PyHeap<'_>, coroutine: &Object) -> Option<(TaskFrame, u64)> {
    let (minor, start) = (heap.version.minor, frame_address(heap, coroutine.address)?);
    let frame = heap.memory.bytes(start, 112)?;
    let top = match minor {
        10 => number(&frame, 64, 8)?.wrapping_add(8 * number(&frame, 80, 4)?),
        11..14 => start + 72 + 8 * number(&frame, 64, 4)?,
        _ => number(&frame, 64, 8)?,
    };
    // From 3.14 on the low bits say who holds a reference, and 3.15 keeps a number above it.
    let values = [8, 16]
        .into_iter()
        .filter_map(|it| heap.memory.word(top.checked_sub(it)?, 0));
    let awaited = values.map(|it| it & !1).find(|&it| is_pointer(it));
    let (code, line) = heap.place(&frame)?;
    let frame = TaskFrame::Named {
        role: Role::Language as u8,
        // The code of 3.10 has no qualified name.
        name: if minor == 10 {
            heap.text(coroutine.at(48))?
        } else {
            code.name.clone()
        },
        file: code.file.clone(),
        first_line: code.first_line,
        line,
    };
    Some((frame, awaited.unwrap_or(0)))
}

/// The frames from a task's coroutine down to the future that it waits for.
pub fn chain(heap: &PyHeap<'_>, mut next: u64) -> Option<Vec<TaskFrame>> {
    let mut frames = Vec::new();
    for _ in 0..MAX_CHAIN {
        let object = heap.object(next)?;
        next = match &*object.class {
            "coroutine" | "generator" | "async_generator" => {
                let (frame, awaited) = frame_of(heap, &object)?;
                frames.push(frame);
                // A generator that has yielded a future by itself awaits nothing.
                match heap.object(awaited) {
                    None if &*object.class == "generator" => break,
                    _ => awaited,
                }
            }
            "coroutine_wrapper"
            | "anext_awaitable"
            | "async_generator_asend"
            | "async_generator_athrow" => object.at(16),
            _ => break,
        };
    }
    Some(frames)
}

/// What a callback of asyncio's own has captured. A program's callback says nothing of who waits.
fn captured(heap: &PyHeap<'_>, callback: u64) -> Option<Vec<u64>> {
    let own_function = |address| {
        let function = heap.object_of(address, "function")?;
        let code = heap.code(function.at(48))?;
        let folder = code.file.rsplit(|&it| it == b'/').nth(1);
        (folder == Some(b"asyncio")).then_some(function)
    };
    let callback = heap.object(callback)?;
    match &*callback.class {
        // Of `gather`, `wait` and `shield`.
        "function" => {
            let cells = heap.items(&heap.object(own_function(callback.address)?.at(72))?)?;
            Some(
                cells
                    .into_iter()
                    .take(MAX_CALLBACKS)
                    .filter_map(|it| heap.field(it, 16))
                    .collect(),
            )
        }
        // Of `wait_for`.
        "functools.partial" => {
            own_function(callback.at(16)).and(heap.items(&heap.object(callback.at(24))?))
        }
        // Of a `TaskGroup`.
        "method" => {
            own_function(callback.at(16))?;
            Some(vec![heap.attribute(
                &heap.object(callback.at(24))?,
                "_on_completed_fut",
            )?])
        }
        _ => None,
    }
}

/// The futures that asyncio completes when a task ends, or when that and others have.
pub fn completed_by(heap: &PyHeap<'_>, task: &Object) -> Vec<u64> {
    let pairs = heap
        .object(task.at(CALLBACKS))
        .and_then(|it| heap.items(&it))
        .unwrap_or_default();
    let others = pairs
        .into_iter()
        .filter_map(|it| heap.items(&heap.object(it)?)?.first().copied());
    let callbacks = [task.at(FIRST_CALLBACK)]
        .into_iter()
        .chain(others)
        .take(MAX_CALLBACKS);
    let is_plain_future = |&it: &u64| {
        heap.object(it)
            .is_some_and(|it| matches!(&*it.class, "_asyncio.Future" | "_GatheringFuture"))
    };
    let values = callbacks.filter_map(|it| captured(heap, it)).flatten();
    values
        .take(MAX_CALLBACKS * MAX_CALLBACKS)
        .filter(is_plain_future)
        .collect()
}
