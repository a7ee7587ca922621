//! Opening a `perf.data`, in a file's form or a pipe's.

use std::io::{BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, ensure};
use linux_perf_data::PerfFileReader;

/// The header of a pipe has only the magic number and this, its size.
const PIPE_HEADER: u64 = 16;
/// Where a file's header has the offset and the size of its records, and the bits of its features, in words.
const DATA: usize = 5;
const FEATURES: usize = 9;

fn words<const N: usize>(input: &mut impl Read) -> std::io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    input.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_le_bytes))
}

/// The library believes the sizes that a header states.
fn check_sizes(input: &mut (impl Read + Seek)) -> anyhow::Result<()> {
    const CUT_OFF: &str = "it is a perf.data that is cut off; copy all of it, or record again";
    let size = input.seek(SeekFrom::End(0))?;
    let fits = |[offset, len]: [u64; 2]| {
        offset
            .checked_add(len)
            .filter(|&end| end <= size)
            .context(CUT_OFF)
    };
    input.rewind()?;
    let header = words::<13>(input).context(CUT_OFF)?;
    ensure!(
        header[DATA + 1] > 0,
        "perf has not finished it: end `perf record` with Ctrl-C, and do not kill it"
    );
    input.seek(SeekFrom::Start(fits([header[DATA], header[DATA + 1]])?))?;
    for _ in 0..header[FEATURES..].iter().map(|it| it.count_ones()).sum() {
        fits(words(input).context(CUT_OFF)?)?;
    }
    [3, 7]
        .into_iter()
        .try_for_each(|at| fits([header[at], header[at + 1]]).map(drop))
}

/// Reads up to the first record, from the start.
pub(super) fn open<R: Read + Seek>(mut input: R) -> anyhow::Result<PerfFileReader<BufReader<R>>> {
    input.rewind()?;
    let [magic, size] = words(&mut input).context("it is cut off inside its header")?;
    ensure!(
        magic.to_ne_bytes() == *b"PERFILE2",
        "it is a perf.data from a machine of the other byte order, which Unspool does not read"
    );
    if size != PIPE_HEADER {
        check_sizes(&mut input)?;
    }
    input.rewind()?;
    let input = BufReader::with_capacity(256 << 10, input);
    match size {
        PIPE_HEADER => PerfFileReader::parse_pipe(input),
        _ => PerfFileReader::parse_file(input),
    }
    .context("it is a perf.data whose header cannot be read")
}
