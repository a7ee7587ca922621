//! The clock whose ticks measure a program's work.
//!
//! It is slow, since ticks cost about as much as the probes may. Only windows and their tails are too short for that.

use unspool_capture::{Description, Unit};
use unspool_perf::rate::{self, DEFAULT_FREQUENCY, QUICKNESS, TICK_FREQUENCY};

use crate::engine::Engine;
use crate::time;

pub(super) struct Ticks {
    /// In nanoseconds. Another event than a clock counts as one with the usual period.
    period: u64,
    is_quick: bool,
    switched_at: u64,
}

impl Ticks {
    pub fn of(description: &Description) -> Self {
        let period = match description.event() {
            Some(it) if it.unit == Unit::Nanoseconds => it.period,
            Some(_) => rate::period(DEFAULT_FREQUENCY),
            None => rate::period(TICK_FREQUENCY),
        };
        Self {
            period,
            is_quick: false,
            switched_at: 0,
        }
    }

    pub fn quicken(&mut self, engine: &Engine, is_quick: bool) {
        let events = &engine.cx.rings.events;
        let (can_quicken, is_quick) = (events.can_quicken(), is_quick && events.can_quicken());
        if is_quick != self.is_quick {
            can_quicken.then(|| events.quicken(is_quick));
            (self.is_quick, self.switched_at) = (is_quick, time::now());
        }
    }

    /// What a tick stands for. It may be from before the last switch.
    pub fn period_at(&self, time: u64) -> u64 {
        match self.is_quick == (time >= self.switched_at) {
            true => self.period / QUICKNESS,
            false => self.period,
        }
    }
}
