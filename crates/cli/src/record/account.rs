//! The summary and the last JSON line, which quote the capture and so are the reader's to write.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use unspool_reader::{FileBroker, News};

use super::json::{Conclusion, Json};
use super::summary::ClosingWords;
use crate::receiver::Received;
use crate::report;

const HOTTEST_SHOWN: usize = 8;

pub fn give_account(
    file_broker: &Arc<FileBroker>,
    Received {
        statistics,
        capture,
    }: Received<'_>,
) -> anyhow::Result<()> {
    let (speaks, _): (bool, _) = file_broker.ask(News::Saved)?;
    // The summary can do without them, and `report` would name the cause.
    let hottest = capture
        .filter(|_| speaks)
        .and_then(|it| report::highlights(&it, file_broker, HOTTEST_SHOWN).ok());
    let (outcome, mut files): (Conclusion, _) = file_broker.ask(News::WantsOutcome)?;
    if speaks {
        let saved = (outcome.saved.clone())
            .map(|(path, size)| (PathBuf::from(OsString::from_vec(path)), size));
        let summary = ClosingWords {
            saved,
            has_failed: outcome.failure.is_some(),
            statistics,
        };
        summary.print(&hottest.unwrap_or_default());
    }
    Json::to(files.pop()).finished(statistics, &outcome);
    Ok(())
}
