//! The intervals in a folder of `unspool watch`, as one capture.
//!
//! The file broker sends the files through a pipe, unread, each after its length. The reader joins them.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use unspool_capture::{
    Body, BundledFiles, ByteOrder, Capture, Description, Ending, Error, Fault, Frame, JitNames,
    Shortfall, Stamp, Totals, Writer, is_marker, metadata_id,
};
use unspool_profile::{Profile, Summary};
use unspool_symbolize::Numbered;

use crate::{Period, intervals, on_clock};

/// What such a pipe starts with.
pub const MAGIC: &[u8; 8] = b"UNSPOOL*";
/// A file is named a moment after its interval has ended.
const NAMING_TIME: Duration = Duration::from_secs(2);
/// An hour of 256 busy CPUs at 19 Hz would take more, and ten seconds a fiftieth.
pub const MAX_INTERVAL: usize = 1 << 30;
/// In a joined capture, the nanoseconds after the frame's time in which no watch ran.
const GAP: &str = "unspool.gap";
const KALLSYMS: &str = "/proc/kallsyms";
/// The kernel's addresses, and below them those that are made up for languages.
const KERNEL: u64 = 0xf << 60;

/// Opens a capture. For a folder, that is a pipe with the intervals that may have samples in the period.
pub fn open(folder: &Path, period: Period, warn: fn(&str)) -> anyhow::Result<File> {
    if !folder.is_dir() {
        return Ok(File::open(folder)?);
    }
    let [from, to] = period.by_clock();
    let (mut all, mut newest) = intervals::list_with_newest(folder)?;
    // Someone may have unpacked one beside its original.
    all.dedup_by_key(|it| it.ended);
    let Some((first, last)) = all.first().zip(all.last()) else {
        return crate::set_aside::open(folder, warn)?.context(
            "it is a folder with no capture from `unspool watch`, whose first comes after 10 s",
        );
    };
    let (first, last) = (on_clock(first.ended), on_clock(last.ended));
    let beyond = to.and_then(|to| all.iter().position(|it| it.ended > to + NAMING_TIME));
    all.truncate(beyond.map_or(usize::MAX, |at| at + 1));
    all.retain(|it| from.is_none_or(|from| it.ended > from));
    if all.is_empty() {
        bail!("it has nothing that late: its intervals end from {first} to {last}");
    }
    let (output, mut input) = io::pipe()?;
    std::thread::spawn(move || {
        input.write_all(MAGIC)?;
        for kept in all {
            // The watch may have removed the oldest by now.
            let held = newest.take_if(|it| it.0 == kept.path);
            let file = held.map_or_else(|| File::open(&kept.path), |it| Ok(it.1));
            let mut bytes = Vec::new();
            match file.and_then(|mut it| it.read_to_end(&mut bytes)) {
                Ok(_) => {
                    input.write_all(&[&(bytes.len() as u64).to_ne_bytes(), &bytes[..]].concat())?
                }
                Err(cause) => warn(&format!("cannot read {}: {cause}", kept.path.display())),
            }
        }
        io::Result::Ok(())
    });
    Ok(OwnedFd::from(output).into())
}

/// The intervals so far.
struct Joined {
    writer: Writer<Vec<u8>>,
    description: Description,
    start: i64,
    end: i64,
    count: u64,
    totals: Totals,
    faults: BTreeMap<(unspool_capture::StackEnd, Vec<u8>), u64>,
    shortfalls: BTreeMap<(unspool_capture::Lack, String), u64>,
    boots: Numbered<Option<String>>,
    kallsyms: BTreeSet<String>,
}

fn describe(capture: &Capture) -> Option<Description> {
    let description = Description::from_frame(&capture.frames().next()?)?;
    (capture.header().byte_order == ByteOrder::NATIVE && description.unix_time.is_some())
        .then_some(description)
}

impl Joined {
    fn new(description: Description, start: i64) -> io::Result<Self> {
        let began = description.began().unwrap_or(SystemTime::UNIX_EPOCH);
        let mut writer = Writer::since(Vec::new(), start, began)?;
        writer.description(Stamp::at(start), &description)?;
        let mut totals = Totals::default();
        (totals.cpu_time, totals.has_all_names) = (Some(0), Some(true));
        let (faults, shortfalls, boots, kallsyms) = Default::default();
        Ok(Self {
            writer,
            description,
            start,
            end: start,
            count: 0,
            totals,
            faults,
            shortfalls,
            boots,
            kallsyms,
        })
    }

    fn add_totals(&mut self, more: Totals) {
        let totals = &mut self.totals;
        totals.combine(&more, u64::saturating_add);
        let cpu_times = totals.cpu_time.zip(more.cpu_time);
        totals.cpu_time = cpu_times.map(|(a, b)| a.saturating_add(b));
        totals.cpu_time_margin = totals.cpu_time_margin.saturating_add(more.cpu_time_margin);
        totals.has_all_names = totals.has_all_names.min(more.has_all_names);
        totals.uncounted_loss |= more.uncounted_loss;
        totals.lacks_last_waits |= more.lacks_last_waits;
        totals.loss_is_estimate |= more.loss_is_estimate;
        for it in more.faults {
            let sum = self.faults.entry((it.end, it.path)).or_default();
            *sum = sum.saturating_add(it.samples);
        }
        for it in more.shortfalls {
            let sum = self.shortfalls.entry((it.lack, it.runtime)).or_default();
            *sum = sum.saturating_add(it.samples);
        }
    }

    /// Times, the kernel's addresses and those of languages mean something only within a boot or an
    /// interval, so each is moved to a place of its own.
    fn add(
        &mut self,
        frames: &[Frame<'_>],
        description: &Description,
        own_start: i64,
    ) -> io::Result<()> {
        let [own, first] = [description, &self.description].map(|it| it.unix_time.unwrap_or(0));
        let start = (self.start).saturating_add_unsigned(own.saturating_sub(first));
        let start = start.max(self.end);
        let gap = start.abs_diff(self.end).to_string();
        self.writer.metadata(Stamp::at(self.end), GAP, gap)?;
        let time = |time: i64| start.saturating_add(time.saturating_sub(own_start).max(0));
        let boot = self.boots.insert_full(description.boot_id.clone()).0 as u64;
        let interval = self.count;
        let moved = |address: u64| match address {
            _ if is_marker(address) => address,
            KERNEL.. => address.wrapping_sub(boot << 32),
            JitNames::FIRST_ADDRESS.. => address.wrapping_add(interval << 32),
            _ => address,
        };
        let (mut stack, mut kallsyms) = (Vec::new(), BundledFiles::default());
        for frame in frames {
            let mut stamp = frame.stamp;
            stamp.time = time(stamp.time);
            match frame.body {
                Body::Sample(mut it) => {
                    stack.clear();
                    stack.extend(it.addresses.iter().map(moved));
                    let weight = description.weight(it.measure);
                    let is_usual = weight == self.description.weight(Default::default())
                        && it.measure.length.is_none();
                    it.measure.weight = weight.try_into().ok().filter(|_| !is_usual);
                    self.writer
                        .measured_sample(stamp, it.tid, it.end, &stack, it.measure)?;
                }
                Body::Code(it) => {
                    let places = Vec::from_iter(it.places().map(|(at, line)| (moved(at), line)));
                    self.writer.code(stamp, &it.function, &places)?
                }
                Body::JitMap(_) => {}
                Body::FileChunk(it) if it.path.starts_with(KALLSYMS.as_bytes()) => {
                    kallsyms.add(&it)
                }
                Body::Metadata(it) if it.id == metadata_id::TOTALS.as_bytes() => {
                    self.add_totals(Totals::parse(it.text));
                    self.end = stamp.time;
                }
                // No watch writes packs, whose events have no bytes of their own.
                _ if frame.raw.is_empty() => {}
                _ => {
                    let parts = [&frame.raw[..8], &stamp.time.to_ne_bytes(), &frame.raw[16..]];
                    self.writer.get_mut().extend(parts.concat());
                }
            }
        }
        let symbols = kallsyms.get(KALLSYMS).and_then(|it| it.read().ok());
        let symbols = symbols.unwrap_or_default();
        let line = |line: &str| {
            let (address, rest) = line.split_once(' ')?;
            let address = moved(u64::from_str_radix(address, 16).ok()?);
            Some(format!("{address:x} {rest}\n"))
        };
        self.kallsyms
            .extend(String::from_utf8_lossy(&symbols).lines().filter_map(line));
        self.count += 1;
        Ok(())
    }

    fn finish(mut self) -> io::Result<Vec<u8>> {
        let (totals, end) = (&mut self.totals, Stamp::at(self.end));
        for ((end, path), samples) in self.faults {
            totals.faults.push(Fault::new(end, samples, path));
        }
        totals.faults.sort_by_key(|it| Reverse(it.samples));
        for ((lack, name), samples) in self.shortfalls {
            totals.shortfalls.push(Shortfall::new(lack, samples, name));
        }
        let kallsyms = String::from_iter(self.kallsyms);
        self.writer.file(end, KALLSYMS, kallsyms.as_bytes())?;
        self.writer.totals(end, totals)?;
        Ok(self.writer.into_inner())
    }
}

/// Whether a capture is a watch's file with several intervals.
pub(crate) fn has_several(capture: &Capture) -> bool {
    let mut descriptions = capture
        .frames()
        .filter_map(|it| Description::from_frame(&it));
    describe(capture).is_some_and(|it| it.settings.interval.is_some())
        && descriptions.nth(1).is_some()
}

/// The files that follow [`MAGIC`]. One that cannot be read is `None`.
pub(crate) fn files_in(mut pipe: impl Read) -> impl Iterator<Item = Option<Capture>> {
    std::iter::from_fn(move || {
        let mut len = [0; 8];
        pipe.read_exact(&mut len).ok()?;
        let mut file = (&mut pipe).take(u64::from_ne_bytes(len));
        let capture = Capture::from_limited(&mut file, 2 * MAX_INTERVAL as u64);
        io::copy(&mut file, &mut io::sink()).ok()?;
        Some(capture.ok())
    })
}

/// Makes one capture, of up to `room` bytes, from the whole intervals in a watch's files.
pub fn join(
    files: impl IntoIterator<Item = Option<impl Borrow<Capture>>>,
    mut out: impl Write,
    room: u64,
    warn: fn(&str),
) -> anyhow::Result<()> {
    let (mut joined, mut skipped, mut left) = (None::<Joined>, 0, room);
    let mut write = |bytes: Vec<u8>| {
        left = (left.checked_sub(bytes.len() as u64)).ok_or(Error::TooLarge(room))?;
        out.write_all(&bytes).map_err(Error::Unwritten)
    };
    let is_sound =
        |it: &Capture| describe(it).is_some() && it.frames().ending() != Ending::Unverified;
    for file in files {
        let Some(file) = file.as_ref().map(Borrow::borrow).filter(|it| is_sound(it)) else {
            skipped += 1;
            continue;
        };
        let (mut open, mut frames) = (None, Vec::new());
        for frame in file.frames() {
            if let Some(description) = Description::from_frame(&frame) {
                skipped += usize::from(open.replace((description, frame.stamp.time)).is_some());
                frames.clear();
                continue;
            }
            frames.extend(open.is_some().then_some(frame));
            let is_last = frame.metadata(metadata_id::TOTALS).is_some();
            if let Some((description, start)) = open.take_if(|_| is_last) {
                let all = match &mut joined {
                    Some(all) => all,
                    None => joined.insert(Joined::new(description.clone(), start)?),
                };
                all.add(&frames, &description, start)?;
                write(std::mem::take(all.writer.get_mut()))?;
            }
        }
        skipped += usize::from(open.is_some());
    }
    if skipped > 0 {
        warn(&format!(
            "damaged captures in the folder are left out: {skipped}; `unspool dump FILE` says what is wrong with one"
        ));
    }
    let joined = joined.context("none of its captures can be read")?;
    Ok(write(joined.finish()?)?)
}

/// How much of the selected time a watch has recorded.
pub struct WatchedTime {
    /// In its intervals.
    pub watched: Duration,
    /// Between its intervals.
    pub missed: Duration,
}

impl WatchedTime {
    /// None unless the capture is from a watch.
    pub fn of(capture: &Capture, summary: &Summary) -> Option<Self> {
        summary.account.description.as_ref()?.settings.interval?;
        let to = summary.to.unwrap_or(Duration::MAX).min(summary.duration);
        let part = |start: Duration, end: Duration| {
            end.min(to)
                .saturating_sub(start.max(summary.from.unwrap_or_default()))
        };
        let gap = |frame: Frame<'_>| {
            let len = str::from_utf8(frame.metadata(GAP)?).ok()?.parse().ok()?;
            let start = frame.stamp.time.abs_diff(capture.header().start_time);
            let [start, len] = [start, len].map(Duration::from_nanos);
            Some(part(start, start + len))
        };
        let gaps = capture.frames().filter_map(gap);
        let missed = gaps.fold(Duration::ZERO, Duration::saturating_add);
        Some(Self {
            watched: part(Duration::ZERO, to).saturating_sub(missed),
            missed,
        })
    }
}

/// Has a watch's profile give its span by the clock, and tells of time in which none ran.
pub fn tell_time(
    capture: &Capture,
    profile: &mut Profile,
    on_clock: impl Fn(SystemTime) -> io::Result<String>,
    warn: fn(&str),
) -> anyhow::Result<()> {
    let summary = &mut profile.summary;
    let Some((WatchedTime { watched, missed }, began)) =
        WatchedTime::of(capture, summary).zip(profile.started)
    else {
        return Ok(());
    };
    let on_clock = |offset| on_clock(began.checked_add(offset).unwrap_or(began));
    if watched.is_zero() {
        bail!(
            "no watch ran at that time; the nearest intervals begin at {}, and the last ten minutes are --from '10m ago'",
            on_clock(Duration::ZERO)?
        );
    } else if let seconds @ 1.. = missed.as_secs() {
        warn(&format!("no watch ran for {seconds} s of this time"));
    }
    let to = summary.to.unwrap_or(Duration::MAX).min(summary.duration);
    let (from, to) = (on_clock(summary.from.unwrap_or_default())?, on_clock(to)?);
    let date = from.split_inclusive(' ').next().unwrap_or_default();
    summary.on_clock = Some(format!("from {from} to {}", to.trim_start_matches(date)));
    Ok(())
}
