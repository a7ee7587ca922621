use std::io::{Read, Seek, SeekFrom, Write};
use std::time::SystemTime;

use crate::Error;
use crate::bytes::{ByteOrder, Fields};

/// The length of the header; the first frame follows it.
pub const HEADER_LEN: usize = 256;

const MAGIC: [u8; 4] = 0xFDCA_975E_u32.to_le_bytes();
const VERSION: u8 = 1;
const WALL_TIME_AT: usize = 8;
const START_TIME_AT: usize = 72;
const END_TIME_AT: usize = 80;

/// The start of a capture.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The order of every integer in the capture.
    pub byte_order: ByteOrder,
    /// When the recording began, as `2026-01-31T12:00:00Z`.
    pub wall_time: String,
    /// When the recording began, in `CLOCK_MONOTONIC` nanoseconds.
    pub start_time: i64,
    /// When it ended; 0 in a stream, and in a file that was never finished.
    pub end_time: i64,
}

impl Header {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.is_empty() {
            return Err(Error::Empty);
        }
        if !bytes.starts_with(&MAGIC) && !MAGIC.starts_with(bytes) {
            return Err(Error::NotACapture);
        }
        let bytes = bytes.get(..HEADER_LEN).ok_or(Error::ShortHeader)?;
        if bytes[4] != VERSION {
            return Err(Error::Version(bytes[4]));
        }
        let order = [ByteOrder::Big, ByteOrder::Little][usize::from(bytes[5] & 1)];
        let fields = Fields { bytes, order };
        let wall_time = fields.fixed_text(WALL_TIME_AT, 64).unwrap_or_default();
        Ok(Self {
            byte_order: order,
            wall_time: String::from_utf8_lossy(wall_time).into_owned(),
            start_time: fields.i64(START_TIME_AT).unwrap_or(0),
            end_time: fields.i64(END_TIME_AT).unwrap_or(0),
        })
    }

    /// The wall time, if it is well formed.
    pub fn system_time(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339_weak(&self.wall_time).ok()
    }
}

pub(crate) fn encode(start_time: i64, wall_time: SystemTime) -> [u8; HEADER_LEN] {
    let mut bytes = [0; HEADER_LEN];
    bytes[..4].copy_from_slice(&MAGIC);
    bytes[4] = VERSION;
    bytes[5] = u8::from(ByteOrder::NATIVE == ByteOrder::Little);
    let now = humantime::format_rfc3339_seconds(wall_time.max(SystemTime::UNIX_EPOCH));
    // Twenty characters always fit.
    let _ = write!(&mut bytes[WALL_TIME_AT..START_TIME_AT], "{now}");
    bytes[START_TIME_AT..END_TIME_AT].copy_from_slice(&start_time.to_ne_bytes());
    bytes
}

/// Fills in the end time of the capture at the start of `file`, which must be open for reading
/// and writing but not for appending. The file's position is kept.
pub fn set_end_time(file: &mut (impl Read + Write + Seek), end_time: i64) -> Result<(), Error> {
    let position = file.stream_position()?;
    file.rewind()?;
    let mut header = Vec::new();
    (&mut *file)
        .take(HEADER_LEN as u64)
        .read_to_end(&mut header)?;
    let result = Header::parse(&header).and_then(|header| {
        file.seek(SeekFrom::Start(END_TIME_AT as u64))?;
        Ok(file.write_all(&match header.byte_order {
            ByteOrder::Little => end_time.to_le_bytes(),
            ByteOrder::Big => end_time.to_be_bytes(),
        })?)
    });
    file.seek(SeekFrom::Start(position))?;
    result
}
