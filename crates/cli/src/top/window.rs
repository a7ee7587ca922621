//! The last seconds of a recording, as one capture.

use std::collections::VecDeque;

use unspool_capture::{Capture, State};
use unspool_profile::{Filter, Profile, View};
use unspool_reader::series;
use unspool_symbolize::NameOptions;

const INTERVALS: usize = 5;

#[derive(Default)]
pub struct Window(VecDeque<Capture>);

impl Window {
    pub fn add(&mut self, interval: Vec<u8>) -> anyhow::Result<()> {
        self.0.push_back(Capture::from_bytes(interval)?);
        self.0.drain(..self.0.len().saturating_sub(INTERVALS));
        Ok(())
    }

    /// None until an interval has come.
    pub fn capture(&self) -> anyhow::Result<Option<Capture>> {
        let mut bytes = Vec::new();
        let join = |_| series::join(self.0.iter().map(Some), &mut bytes, u64::MAX, |_| {});
        self.0
            .front()
            .map(join)
            .transpose()?
            .map(|()| Ok(Capture::from_bytes(bytes)?))
            .transpose()
    }

    /// Of a recording with waits, only those. Each ends in the kernel's scheduler, which says nothing of it.
    pub fn profile(&self, is_of_waits: bool) -> anyhow::Result<Option<Profile>> {
        let Some(capture) = self.capture()? else {
            return Ok(None);
        };
        let states = if is_of_waits {
            vec![State::Blocked, State::Runnable]
        } else {
            Vec::new()
        };
        let mut profile = Profile::load(
            &capture,
            &Filter {
                states,
                no_kernel: is_of_waits,
                ..Filter::default()
            },
            &NameOptions::without_files(),
        )?;
        profile.show(View::Mixed)?;
        Ok(Some(profile))
    }
}
