//! Finding CPython's states of a thread: among the values of `pthread_setspecific`, and in the
//! runtime's lists. A thread has one in each interpreter that it has entered.

use unspool_bpf::probe::*;

use super::layout::{
    FREE_HEADER, HOLDERS, INTERPRETER, IS_ACTIVE, LAYOUTS, MAX_STATE, NEXT, PyLayout, V3_10, V3_12,
    V3_13, V3_15, tag,
};
use super::lessons::{BUILD_HINT, HAS_NO_KEY, HEAD_HINT, IS_FREE_THREADED};
use super::state::{
    AT_FRAME, BUILD, CFRAME, HEADER, HEADERS, MEMBERS, OBJECT, THREAD, THREAD_STATE, VERSION,
    word_at,
};

/// The most interpreters and threads that are passed in one search.
const MAX_PASSED: u64 = 4096;

variables! {
    /// The next interpreter to search, and the next state.
    pub(super) UNSEARCHED,
    CURSOR,
    HOLDS_GIL,
}

fn of_state(offset: u64) -> Value {
    word_at(THREAD_STATE + offset)
}

/// Sets [`VERSION`] to 0, or describes the thread. Its first state may have yet to be [sought](next).
pub fn find(code: &mut Assembler, memo: Value) {
    look_up(code, BUILD, BUILD_HINT);
    code.set(HEADER, 0);
    code.when((BUILD & IS_FREE_THREADED).differs(0), |code| {
        code.set(HEADER, FREE_HEADER)
    });
    for var in [VERSION, UNSEARCHED, CURSOR, AT_FRAME] {
        code.set(var, 0);
    }
    code.when((BUILD & HAS_NO_KEY).differs(0), |code| {
        describe(code, &V3_15);
        specifics::find_thread(code);
        look_up(code, OBJECT, HEAD_HINT);
        peek(code, OBJECT, 1);
        code.set(UNSEARCHED, peeked(0));
        // With one interpreter, the state that was found last time spares the search.
        peek(code, UNSEARCHED + (BUILD & 0xffff), 1);
        code.when(peeked(0).equals(0), |code| {
            code.set(CURSOR, memo.word(0) | 1)
        });
    });
    code.when(VERSION.equals(0), |code| {
        specifics::search(code, VERSION.differs(0), ("python_thread", &try_key));
        code.when(VERSION.differs(0), enter);
    });
}

fn describe(code: &mut Assembler, layout: &PyLayout) {
    let more = layout.free_threaded().members() - layout.members();
    code.set(VERSION, layout.since);
    code.set(MEMBERS, HEADER * (more / FREE_HEADER) + layout.members());
    code.set(
        HEADERS,
        HEADER * 0x101 + (layout.compact << 8 | layout.ascii),
    );
}

fn read_state(code: &mut Assembler) {
    let size = V3_10.thread_id + 8;
    read_user(code, window() + THREAD_STATE, size.into(), OBJECT.into());
}

fn is_own(id: Value) -> Condition {
    match IS_ARM {
        true => (id + REACH - specifics::thread()).at_most(REACH),
        false => id.equals(specifics::thread()),
    }
}

fn take_frame(code: &mut Assembler, layout: &PyLayout) {
    if layout.current_frame < 16 {
        peek(code, of_state(layout.cframe) + layout.current_frame, 1);
        code.set(AT_FRAME, peeked(0));
    } else {
        code.set(AT_FRAME, of_state(layout.current_frame));
    }
}

fn try_key(code: &mut Assembler) {
    specifics::next(code, OBJECT);
    read_state(code);
    for layout in LAYOUTS.iter().filter(|it| it.since < V3_15.since) {
        let mut fits = is_own(of_state(layout.thread_id));
        if layout.cframe != 0 {
            code.set(CFRAME, of_state(layout.cframe));
            // From 3.13 on, the upper half of this word counts the tracers that are running.
            fits = fits & is_pointer(CFRAME) & (CFRAME << 32).differs(0);
        }
        code.when(fits, |code| {
            describe(code, layout);
            take_frame(code, layout);
            code.finish(BREAK);
        });
    }
}

/// Notes the state at [`OBJECT`], which has just been read, and goes past its interpreter.
fn enter(code: &mut Assembler) {
    code.set(THREAD, OBJECT);
    code.set(HOLDS_GIL, of_state(V3_13.status) & IS_ACTIVE);
    code.when(VERSION.equals(V3_12.since), |code| {
        code.set(HOLDS_GIL, of_state(V3_12.status) & IS_ACTIVE)
    });
    for (layout, runtime, holder) in HOLDERS {
        code.when(VERSION.equals(layout.since), |code| {
            peek(code, of_state(INTERPRETER) + runtime, 1);
            peek(code, peeked(0) + holder, 1);
            code.set(HOLDS_GIL, 0);
            code.set(OBJECT, peeked(0));
            code.when(OBJECT.equals(THREAD), |code| code.set(HOLDS_GIL, 1));
            // The holder may be this thread's state in another interpreter.
            code.when(OBJECT.differs(THREAD) & OBJECT.differs(0), |code| {
                read_state(code);
                code.when(is_own(of_state(layout.thread_id)), |code| {
                    code.set(THREAD, OBJECT);
                    code.set(HOLDS_GIL, 1);
                    code.set(CFRAME, of_state(layout.cframe));
                    take_frame(code, &layout);
                });
            });
        });
    }
    code.when(BUILD.differs(0), |code| {
        peek(code, of_state(INTERPRETER) + (BUILD & 0xffff), 1);
        code.set(UNSEARCHED, peeked(0));
    });
    note(code, tag::BEGIN, &[VERSION + HEADER, HOLDS_GIL.into()]);
}

/// From 3.15 on, the last frame lies in the thread's state, and stands for nothing.
pub fn pass_base_frame(code: &mut Assembler, state: Var) {
    let is_base = VERSION.at_least(V3_15.since) & (AT_FRAME - state).below(MAX_STATE);
    code.when(is_base, |code| code.set(AT_FRAME, 0));
}

/// Goes on to the thread's frames in an older interpreter, if it has any.
pub fn next(code: &mut Assembler, memo: Value) {
    code.repeat(MAX_PASSED, ("python_state", &try_listed));
    code.when(AT_FRAME.differs(0), |code| {
        code.store(Size::U64, memo, 0, OBJECT);
        enter(code);
    });
    code.set(CURSOR, 0);
}

fn try_listed(code: &mut Assembler) {
    code.set(OBJECT, CURSOR & !1);
    code.when(!is_pointer(OBJECT), |code| {
        code.finish_if(!is_pointer(UNSEARCHED), BREAK);
        peek(code, UNSEARCHED + ((BUILD >> 16) & 0xffff), 1);
        code.set(CURSOR, peeked(0));
        peek(code, UNSEARCHED + (BUILD & 0xffff), 1);
        code.set(UNSEARCHED, peeked(0));
        code.finish(CONTINUE);
    });
    read_state(code);
    // One that was only remembered may be in no list any more.
    code.set(CURSOR, ((CURSOR & 1) ^ 1) * of_state(NEXT));
    for layout in [V3_12, V3_13, V3_15] {
        let fits = VERSION.equals(layout.since) & is_own(of_state(layout.thread_id));
        code.when(fits, |code| take_frame(code, &layout));
    }
    pass_base_frame(code, OBJECT);
    code.finish_if(AT_FRAME.differs(0), BREAK);
}
