//! The wait of a thread whose stack the broker has copied.

use unspool_bpf::payload::SP_AND_PC_MASK;
use unspool_broker::protocol::{Look, MAX_LOOK_SIZE};
use unspool_capture::{StackEnd, Stamp};
use unspool_perf::record::{UserState, Wait};

use super::wait;
use crate::engine::Engine;
use crate::event::{Moment, RawStack, UserStack};

pub(super) fn emit(
    engine: &mut Engine,
    (stamp, tid): (Stamp, i32),
    wait: Wait,
    look: Option<&Look>,
) {
    let seen = look.and_then(|it| it.registers);
    let registers = seen.unwrap_or_default();
    let words = registers.map(u64::to_ne_bytes);
    let is_32_bit = registers.iter().all(|it| it >> 32 == 0);
    let state = look.filter(|_| registers[1] != 0).map(|look| UserState {
        is_32_bit,
        register_mask: SP_AND_PC_MASK,
        registers: &words,
        stack: &look.stack,
        stack_room: MAX_LOOK_SIZE,
    });
    let user = (state.as_ref()).map_or(
        UserStack::Missing(StackEnd::NoUserStack),
        UserStack::Glimpse,
    );
    // A 32-bit program's calls have other numbers.
    let wait = Wait {
        is_unseen: seen.is_none(),
        call: look.and_then(|it| it.call).filter(|_| !is_32_bit),
        ..wait
    };
    engine.emit(&wait::event(
        stamp,
        tid,
        &wait,
        RawStack::of_user(user, Moment::Parked),
    ));
}
