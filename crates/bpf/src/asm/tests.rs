//! The kernel runs what is compiled, and Rust says what should come of it.

use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use unspool_sys::bpf::{self, Array, Shared};

use super::*;

const A: Var = Var::pinned(VARIABLE_WORDS);
const B: Var = A.after(1);
const OUT: Var = A.after(2);

/// Runs a program once, and returns [`OUT`].
fn run(a: u64, b: u64, write: impl FnOnce(&mut Assembler)) -> u64 {
    let state = Array::new(8 * (OUT.index + 1), 1, Array::MAPPABLE).unwrap();
    let shared = Shared::map(state.as_fd(), OUT.index + 1).unwrap();
    shared.words()[A.index].store(a, Relaxed);
    shared.words()[B.index].store(b, Relaxed);
    let mut code = Assembler::new(Hook::SocketFilter);
    code.use_state(&state, 0.into());
    write(&mut code);
    let program = code.load("unspool_test").unwrap();
    let (sender, filtered) = UnixDatagram::pair().unwrap();
    bpf::attach_to_socket(program.as_fd(), filtered.as_fd()).unwrap();
    sender.send(&[0]).unwrap();
    shared.words()[OUT.index].load(Relaxed)
}

/// Those around the limits of an instruction's own number come often.
fn number() -> impl Strategy<Value = u64> {
    let edges = [
        0,
        1,
        0x7fff_ffff,
        0x8000_0000,
        0xffff_ffff,
        !0x7fff_ffff,
        !0,
    ];
    prop_oneof![any::<u64>(), prop::sample::select(edges.to_vec())]
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    #[ignore = "needs root; run tests/run"]
    fn arithmetic_wraps_as_rusts_does(a in number(), b in number(), c in number()) {
        let value = ((A + c) * (B - (A ^ c))) >> (B & 63) | (Value::from(c) << (A & 31));
        let product = a.wrapping_add(c).wrapping_mul(b.wrapping_sub(a ^ c));
        prop_assert_eq!(run(a, b, |code| code.set(OUT, value)), product >> (b & 63) | c << (a & 31));
    }

    #[test]
    #[ignore = "needs root; run tests/run"]
    fn conditions_are_unsigned_and_combine(a in number(), b in number(), c in number()) {
        let cases = [
            (A.below(c), a < c),
            (!A.at_most(B), a > b),
            (A.within(c, B), c <= a && a < b),
            (!(A.equals(c) | B.above(c)), a != c && b <= c),
            ((A.differs(B) & B.at_least(c)) | A.equals(0), (a != b && b >= c) || a == 0),
        ];
        let expected = cases.iter().fold(0, |bits, case| 2 * bits + u64::from(case.1));
        let found = run(a, b, |code| for (condition, _) in cases {
            code.set(OUT, OUT * 2);
            code.when(condition, |code| code.set(OUT, OUT + 1));
        });
        prop_assert_eq!(found, expected);
    }
}

#[test]
#[ignore = "needs root; run tests/run"]
fn loops_and_functions_share_the_state() {
    variables! { TERM[2], }
    let sum_down_from = |a, most: u64| {
        run(a, 0, |code| {
            let turn = |code: &mut Assembler| {
                code.finish_if(A.equals(0), BREAK);
                code.set(TERM.after(1), A);
                code.call(("add", &|code| code.set(OUT, OUT + TERM.address().word(1))));
                code.set(A, A - 1);
            };
            code.repeat(most, ("turn", &turn));
        })
    };
    assert_eq!(sum_down_from(100, 1000), 5050);
    assert_eq!(sum_down_from(100, 2), 199);
}
