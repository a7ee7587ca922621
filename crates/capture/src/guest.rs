//! Adding the capture of another profiler to one of ours.

use std::io::{self, Write};

use crate::{Body, Capture, Counter, CounterValue, JitNames, Measure, Writer};

/// Each guest has so many ids for its counters, and so many made-up addresses, above those of the engine.
const FIRST_COUNTER: u32 = 4 << 20;
const COUNTERS: u32 = 1 << 16;
const ADDRESSES: u64 = 1 << 40;

impl<W: Write> Writer<W> {
    /// Writes a guest's marks, logs, counters and samples. Each guest of one capture needs a `number` of its own.
    pub fn guest(&mut self, number: u8, guest: &Capture) -> io::Result<()> {
        let id = |own: u32| FIRST_COUNTER + u32::from(number % 128) * COUNTERS + own % COUNTERS;
        let address = |own: u64| match own.wrapping_sub(JitNames::FIRST_ADDRESS) {
            ..ADDRESSES => own + (u64::from(number) + 1) * ADDRESSES,
            _ => own,
        };
        let measure = Measure {
            event: Measure::GUEST,
            ..Measure::default()
        };
        guest
            .frames()
            .try_for_each(|frame| match (frame.stamp, frame.body) {
                (stamp, Body::Mark(mark)) => self.mark(stamp, &mark),
                (stamp, Body::Log(log)) if !frame.is_recorders_log() => {
                    self.log(stamp, log.severity, log.domain, log.message)
                }
                (stamp, Body::CounterDefinitions(all)) => self.define_counters(
                    stamp,
                    &Vec::from_iter(all.iter().map(|it| Counter {
                        id: id(it.id),
                        ..it
                    })),
                ),
                (stamp, Body::CounterValues(all)) => self.set_counters(
                    stamp,
                    &Vec::from_iter(
                        all.iter()
                            .map(|it| (id(it.0), CounterValue::Integer(it.1 as i64))),
                    ),
                ),
                (stamp, Body::JitMap(all)) => self.jit_map(
                    stamp,
                    &Vec::from_iter(all.iter().map(|it| (address(it.0), it.1))),
                ),
                (stamp, Body::Sample(it)) => self.measured_sample(
                    stamp,
                    it.tid,
                    it.end,
                    &Vec::from_iter(it.addresses.iter().map(address)),
                    measure,
                ),
                _ => Ok(()),
            })
    }
}
