//! The reader's part: from the unwinder's stream to a capture and the requests of each interval.

use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use serde_bytes::ByteBuf;
use unspool_account::{Account, Concern};
use unspool_capture::{Capture, HEADER_LEN, State, Totals};
use unspool_profile::{Filter, Profile, View};
use unspool_reader::{FileBroker, News, Splitter, brief};
use unspool_symbolize::NameOptions;

use crate::archive::Archive;
use crate::labels::{Labeller, Labels};
use crate::parts::Measured;
use crate::protocol::Protocol;
use crate::upload::Upload;

/// What goes on from one interval to the next is told this often.
const REMINDER: Duration = Duration::from_secs(3600);
const TRIM_EVERY: Duration = Duration::from_secs(60);

/// What the stores get of an interval.
pub struct Sent {
    /// How its code is named.
    pub names: NameOptions,
    /// Whether each sample has its thread and its process.
    pub has_threads: bool,
}

struct Digest<'a> {
    file_broker: &'a FileBroker,
    warn: fn(&str),
    archive: Option<Archive>,
    sender: Option<File>,
    protocols: Vec<Protocol>,
    labeller: Labeller,
    sent: Sent,
    told: Vec<(Concern, Instant)>,
}

impl Digest<'_> {
    fn requests(&mut self, capture: &Capture) -> anyhow::Result<Vec<Vec<ByteBuf>>> {
        self.sent.names.known_lines.iter().for_each(|it| it.trim());
        let mut profile = Profile::load(capture, &Filter::default(), &self.sent.names)?;
        profile.show(View::Mixed)?;
        if self.labeller.lacks_a_pod(&profile) {
            let (((), mut list), mut text) =
                (self.file_broker.ask(News::WantsContainers)?, Vec::new());
            File::from(list.pop().context("there is no list")?).read_to_end(&mut text)?;
            let text = String::from_utf8_lossy(&text);
            self.labeller.container_logs = text.split('\0').map(Into::into).collect();
        }
        let kinds = Measured::of(profile)?;
        let parts = Vec::from_iter(
            kinds
                .iter()
                .flat_map(|it| it.parts(&self.labeller, self.sent.has_threads)),
        );
        let encode =
            |it: &Protocol| Ok(it.encode(&parts)?.into_iter().map(ByteBuf::from).collect());
        self.protocols.iter().map(encode).collect()
    }

    /// Loss is told each time. A few samples are too few to be set against the kernel's account.
    fn tell_warnings(&mut self, account: &Account) {
        use Concern::{CutShort, LostRecords, LostSamples, UnsampledTime};
        self.told.retain(|it| it.1.elapsed() < REMINDER);
        let is_new = |concern| self.told.iter().all(|it| it.0 != concern);
        let mut warnings = account.warnings();
        warnings.retain(|it| !matches!(it.concern, UnsampledTime | CutShort) && is_new(it.concern));
        let concerns = warnings.iter().map(|it| it.concern);
        let lasting = concerns.filter(|it| !matches!(it, LostSamples | LostRecords));
        self.told.extend(lasting.map(|it| (it, Instant::now())));
        warnings.iter().for_each(|it| (self.warn)(&it.to_string()));
    }

    fn interval(&mut self, capture: Vec<u8>) -> anyhow::Result<()> {
        let header = Vec::from_iter(capture.iter().copied().take(HEADER_LEN));
        let (capture, mut account) = (Capture::from_bytes(capture)?, Account::default());
        capture.frames().for_each(|it| account.add(&it));
        self.tell_warnings(&account);
        let kept = (self.archive.as_mut()).map(|it| it.keep(self.file_broker, &header, &capture));
        if let Some(Err(cause)) = &kept {
            (self.warn)(&format!("an interval is not kept on disk: {cause:#}"));
        }
        let is_wanted = !self.protocols.is_empty() && account.count() > 0;
        let cut_off = account.ends.iter().filter(|it| it.0.is_cut_off());
        let cpu_time = account.totals.as_ref().and_then(|it| it.cpu_time);
        let requests = is_wanted.then(|| self.requests(&capture)).transpose()?;
        let upload = Upload {
            requests: requests.unwrap_or_default(),
            samples: account.count(),
            cut_off: cut_off.map(|it| it.1).sum(),
            lost: account.lost(),
            sampled_time: if account.is_wall() {
                account.weight_in(State::Running)
            } else {
                account.weight()
            },
            cpu_time: cpu_time.unwrap_or(0),
            is_unkept: matches!(kept, Some(Err(_))),
            folder_size: kept.and_then(Result::ok),
        };
        let sent = self.sender.iter_mut().try_for_each(|it| upload.write(it));
        // As an I/O error it would pass for the end of our own output.
        sent.map_err(|cause| anyhow!("the process that sends the profiles has ended ({cause})"))
    }

    /// Gives the last interval's totals, if the stream ends with those.
    fn run(&mut self, socket: File) -> anyhow::Result<Option<Totals>> {
        let (mut splitter, mut trimmed) = (Splitter::default(), Instant::now());
        while splitter.read(&socket, |it| self.interval(it))? {
            if trimmed.elapsed() > TRIM_EVERY {
                trimmed = Instant::now();
                unspool_sys::runtime::trim_heap();
            }
        }
        Ok(splitter.totals)
    }
}

/// The whole of the reader's job. Without an `archive`, no interval is kept on disk.
pub fn digest(
    file_broker: &FileBroker,
    archive: Option<Archive>,
    sent: Sent,
    warn: fn(&str),
) -> anyhow::Result<()> {
    unspool_sys::runtime::keep_heap_small();
    let ((protocols, fixed), files): ((_, Labels), _) = file_broker.ask(News::WantsFiles)?;
    let mut files = files.into_iter().map(File::from);
    let socket = files.next().context("there is no recording")?;
    let mut digest = Digest {
        file_broker,
        warn,
        archive,
        sender: files.next(),
        protocols,
        labeller: Labeller {
            fixed,
            container_logs: Vec::new(),
        },
        sent,
        told: Vec::new(),
    };
    let verdict = match digest.run(socket) {
        Ok(totals) => totals.map(|it| it.failure.map_or(Ok(()), Err)),
        Err(cause) => Some(Err(brief(cause))),
    };
    digest
        .archive
        .iter_mut()
        .for_each(|it| it.close(file_broker));
    Ok(file_broker.tell(News::Ended(verdict))?)
}
