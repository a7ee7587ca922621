//! The page of a capture, as the reader makes it for `view` and `export`.

use std::sync::Arc;

use unspool_profile::{Page, Profile};
use unspool_reader::FileBroker;

use crate::report::answers::Answers;
use crate::selection::CaptureArgs;

/// It has every subject of the capture, unless one was picked. Gives the first one's profile too.
pub fn of(
    mut arguments: CaptureArgs,
    with_source: bool,
    file_broker: &Arc<FileBroker>,
) -> anyhow::Result<(Page, Profile)> {
    let (capture, period) = arguments.open(file_broker)?;
    let (selection, mut page) = (&mut arguments.selection, Page::new(with_source));
    selection.keeps_all_blocks = true;
    let profile = selection.load(&capture, period, file_broker)?;
    let whole = selection.whole_beside(&profile, &capture, file_broker)?;
    let answers = Answers::for_page(&profile, whole.as_ref())?;
    page.add_profile(&profile, whole.as_ref(), &answers)?;
    drop(whole);
    let others = profile.summary.account.others();
    for (subject, _) in others.filter(|_| selection.subject().is_none()) {
        if let Some(other) = selection.beside(subject, &capture, period, file_broker) {
            page.add_profile(&other, None, &[])?;
        }
    }
    Ok((page, profile))
}
