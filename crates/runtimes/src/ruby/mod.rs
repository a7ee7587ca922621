//! CRuby 3.1 to 4.0, on x86-64. The probe notes the frames, and an inspector names them.
//!
//! The collector frees code and reuses its addresses. So each frame is noted with a *mark* of what its
//! structures held, and a name counts only if they still hold that.

mod heap;
mod inspector;
mod layout;
mod methods;
mod probe;
mod session;
mod talk;
mod threads;

use std::ops::Range;

pub use probe::tag;

use crate::exports::Exports;
use crate::runtime::{Runtime, Starter};
use crate::vm::Vm;

pub(crate) const RUBY: Runtime = Runtime {
    language: "Ruby",
    probe: probe::probe,
    launcher: Some("ruby"),
    recognise,
    library: Some("ruby"),
    sources: None,
    has_tasks: false,
    inspect: Some(inspector::start),
};

fn recognise(file: &Exports<'_>) -> Option<Starter> {
    let (major, minor) = layout::version(file)?;
    let runner = runner(file);
    let layout = layout::RubyLayout::of(file).filter(|_| runner.is_some());
    let (version, code) = (
        format!("{major}.{minor}"),
        [file.code()?, runner.unwrap_or(0..0)],
    );
    Some(Box::new(move |bias| {
        Box::new(session::Ruby::new(
            Vm::new("Ruby", &version, &code, bias),
            layout,
        ))
    }))
}

/// The addresses of `rb_vm_exec`. From 3.3 on it is not exported, but it is by far the largest function that `rb_iseq_eval` uses.
fn runner(file: &Exports<'_>) -> Option<Range<u64>> {
    const CALL: u8 = 0xe8;
    const JUMP: u8 = 0xe9;
    file.find("rb_vm_exec").or_else(|| {
        let user = file.find("rb_iseq_eval")?;
        let code = file.bytes::<512>(user.start)?;
        let callees = user
            .zip(code.array_windows())
            .filter_map(|(at, &[opcode, a, b, c, d])| {
                matches!(opcode, CALL | JUMP).then_some(())?;
                let target =
                    at.checked_add_signed(5 + i64::from(i32::from_le_bytes([a, b, c, d])))?;
                file.function_at(target).filter(|it| it.start == target)
            });
        callees.max_by_key(|it| it.end - it.start)
    })
}
