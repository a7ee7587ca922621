//! `org.gnome.Sysprof2`, for older clients.

use std::path::Path;
use std::sync::Arc;

use zbus::{fdo, interface};

use super::arguments::Vardict;
use crate::daemon::Daemon;
use crate::limits::{MAX_REPLY_SIZE, reply_too_large};
use crate::proc_files;
use crate::work::blocking;

/// The most bytes that a `(tys)` takes on the wire beside its name.
const SYMBOL_OVERHEAD: usize = 24;

pub struct Sysprof2(pub Arc<Daemon>);

#[interface(name = "org.gnome.Sysprof2")]
impl Sysprof2 {
    async fn perf_event_open(
        &self,
        options: Vardict,
        pid: i32,
        cpu: i32,
        flags: u64,
    ) -> fdo::Result<zbus::OwnedFd> {
        let (daemon, attributes) = (self.0.clone(), options.into_attributes()?);
        let open = move || (daemon.known_events).open(attributes, pid, cpu, None, flags);
        Ok(blocking(open).await?.into())
    }

    async fn get_kernel_symbols(&self) -> fdo::Result<Vec<(u64, u8, String)>> {
        blocking(|| {
            let text = proc_files::read(Path::new("/proc/kallsyms"))?;
            let text = String::from_utf8_lossy(&text);
            let symbols: Vec<_> = text.lines().filter_map(parse_symbol).collect();
            let sizes = symbols.iter().map(|it| it.2.len() + SYMBOL_OVERHEAD);
            if sizes.sum::<usize>() > MAX_REPLY_SIZE {
                return Err(reply_too_large("open /proc/kallsyms with GetProcFd"));
            }
            Ok(symbols)
        })
        .await
    }
}

fn parse_symbol(line: &str) -> Option<(u64, u8, String)> {
    let mut words = line.split_ascii_whitespace();
    let address = u64::from_str_radix(words.next()?, 16).ok()?;
    Some((address, words.next()?.bytes().next()?, words.next()?.into()))
}
