//! Finding CPython's state of a thread among the values of `pthread_setspecific`.

use unspool_bpf::probe::*;

use super::layout::{LAYOUTS, V3_10};
use super::state::{
    AT_FRAME, CFRAME, HEADERS, MEMBERS, OBJECT, THREAD, THREAD_STATE, VERSION, word_at,
};

/// Sets [`VERSION`] to 0, or describes the thread's state.
pub fn find(code: &mut Assembler) {
    code.set(VERSION, 0);
    specifics::search(code, VERSION.differs(0), ("python_thread", &try_key));
}

fn try_key(code: &mut Assembler) {
    specifics::next(code, OBJECT);
    let size = V3_10.thread_id + 8;
    read_user(code, window() + THREAD_STATE, size.into(), OBJECT.into());
    for layout in LAYOUTS {
        let of_thread = |offset| word_at(THREAD_STATE + offset);
        let mut fits = match IS_ARM {
            true => (of_thread(layout.thread_id) + REACH - specifics::thread()).at_most(REACH),
            false => of_thread(layout.thread_id).equals(specifics::thread()),
        };
        if layout.cframe != 0 {
            code.set(CFRAME, of_thread(layout.cframe));
            // From 3.13 on, the upper half of this word counts the tracers that are running.
            fits = fits & is_pointer(CFRAME) & (CFRAME << 32).differs(0);
        }
        code.when(fits, |code| {
            code.set(THREAD, OBJECT);
            code.set(VERSION, layout.since);
            code.set(MEMBERS, layout.members());
            code.set(HEADERS, layout.compact << 8 | layout.ascii);
            if layout.current_frame < 16 {
                peek(code, CFRAME + layout.current_frame, 1);
                code.set(AT_FRAME, peeked(0));
            } else {
                code.set(AT_FRAME, of_thread(layout.current_frame));
            }
            code.finish(BREAK);
        });
    }
}
