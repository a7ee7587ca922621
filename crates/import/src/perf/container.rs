//! Opening a `perf.data`, in a file's form or a pipe's.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, ensure};
use linux_perf_data::{Feature, PerfFileReader, UserRecordType};
use unspool_perf::record::HEADER_SIZE;

/// The header of a pipe has only the magic number and this, its size.
const PIPE_HEADER: u64 = 16;
/// Where a file's header has the size of an event's entry, the offset and the size of each section, and the bits of its features, in words.
const EVENT_SIZE: usize = 2;
const EVENTS: usize = 3;
const DATA: usize = 5;
const EVENT_TYPES: usize = 7;
const FEATURES: usize = 9;
/// An event's entry ends with the offset and the size of its ids.
const IDS: u64 = 16;
/// No version of an event's attributes has this size.
const BETWEEN_VERSIONS: u64 = 88;
const BUFFER: usize = 256 << 10;

const CUT_OFF: &str = "it is a perf.data that is cut off; copy all of it, or record again";
const DAMAGED: &str = "it is a perf.data whose list of events is damaged; copy it or record again";

fn words<const N: usize>(input: &mut impl Read) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    input.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}

/// Whether the feature that describes the events holds all that it counts.
fn holds_its_events(mut section: impl Read) -> Option<()> {
    let mut skip_and_read = |bytes: u64| {
        let skipped = io::copy(&mut section.by_ref().take(bytes), &mut io::sink()).ok()?;
        (skipped == bytes).then(|| {
            words(&mut section)
                .ok()
                .map(|[it]| (it & 0xffff_ffff, it >> 32))
        })
    };
    let (count, size) = skip_and_read(0)??;
    let mut rest = 0;
    for _ in 0..count {
        // The library loses its place in an event whose own size is that of no version.
        let (_, own_size) = skip_and_read(rest)??;
        (own_size % 8 == 0 && own_size != BETWEEN_VERSIONS).then_some(())?;
        let (ids, name) = skip_and_read(size.checked_sub(8)?)??;
        rest = name + 8 * ids;
    }
    skip_and_read(rest).map(drop)
}

/// Goes through the records from here to `end`, or to the first that the library stops at.
fn check_records(input: &mut BufReader<impl Read + Seek>, end: u64) -> anyhow::Result<()> {
    let mut left = end.saturating_sub(input.stream_position()?);
    while left > 0
        && let Ok([header, first]) = words(input)
        && let Some(body) = (header >> 48).checked_sub(HEADER_SIZE as u64)
    {
        left = left.saturating_sub(header >> 48);
        let mut rest = body as i64 - 8;
        let is = |kind: UserRecordType| header as u32 == kind.record_type().0;
        if is(UserRecordType::PERF_AUXTRACE) {
            // A trace of this size follows the record.
            left = left.checked_sub(first).context(CUT_OFF)?;
            rest += first as i64;
        } else if is(UserRecordType::PERF_HEADER_FEATURE) && first as u32 == Feature::EVENT_DESC.0 {
            let mut section = input.take(body.saturating_sub(8));
            holds_its_events(&mut section).context(DAMAGED)?;
            rest = section.limit() as i64;
        }
        input.seek_relative(rest)?;
    }
    Ok(())
}

fn check_file(input: &mut BufReader<impl Read + Seek>, size: u64) -> anyhow::Result<()> {
    let end_of = |[offset, len]: [u64; 2]| {
        offset
            .checked_add(len)
            .filter(|&end| end <= size)
            .context(CUT_OFF)
    };
    input.rewind()?;
    let header = words::<13>(input).context(CUT_OFF)?;
    let section = |at: usize| [header[at], header[at + 1]];
    ensure!(
        header[DATA + 1] > 0,
        "perf has not finished it: end `perf record` with Ctrl-C, and do not kill it"
    );
    let end = end_of(section(DATA))?;
    input.seek(SeekFrom::Start(end))?;
    let mut descriptions = None;
    for bit in (0..256).filter(|bit| header[FEATURES + bit / 64] >> (bit % 64) & 1 == 1) {
        let feature = words(input).context(CUT_OFF)?;
        end_of(feature)?;
        if bit as u32 == Feature::EVENT_DESC.0 {
            descriptions = Some(feature);
        }
    }
    if let Some([offset, len]) = descriptions {
        input.seek(SeekFrom::Start(offset))?;
        holds_its_events(input.take(len)).context(DAMAGED)?;
    } else {
        // Only a perf from before the descriptions wrote types.
        let entry = header[EVENT_SIZE];
        ensure!(entry > IDS && header[EVENT_TYPES + 1] == 0, DAMAGED);
        end_of(section(EVENTS))?;
        input.seek(SeekFrom::Start(header[EVENTS]))?;
        for _ in 0..header[EVENTS + 1] / entry {
            input.seek_relative((entry - IDS) as i64)?;
            end_of(words(input)?).context(DAMAGED)?;
        }
    }
    input.seek(SeekFrom::Start(header[DATA]))?;
    check_records(input, end)
}

/// A file whose counts and sizes fit in it. The library believes them, and reserves that much memory.
pub(super) struct Container<R> {
    input: BufReader<R>,
    is_pipe: bool,
}

impl<R: Read + Seek> Container<R> {
    pub fn check(input: R) -> anyhow::Result<Self> {
        let mut input = BufReader::with_capacity(BUFFER, input);
        let size = input.seek(SeekFrom::End(0))?;
        input.rewind()?;
        let [magic, header] = words(&mut input).context("it is cut off inside its header")?;
        ensure!(
            magic.to_ne_bytes() == *b"PERFILE2",
            "it is a perf.data from a machine of the other byte order, which Unspool does not read"
        );
        let is_pipe = header == PIPE_HEADER;
        if is_pipe {
            check_records(&mut input, size)?;
        } else {
            check_file(&mut input, size)?;
        }
        Ok(Self { input, is_pipe })
    }

    /// Reads up to the first record, from the start.
    pub fn open(&mut self) -> anyhow::Result<PerfFileReader<impl Read>> {
        self.input.rewind()?;
        if self.is_pipe {
            PerfFileReader::parse_pipe(&mut self.input)
        } else {
            PerfFileReader::parse_file(&mut self.input)
        }
        .context("it is a perf.data whose header cannot be read")
    }
}
