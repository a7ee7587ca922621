//! Asking a watch to send what it has set aside. The wish is an empty file in the outbox, which is the sender's.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::backlog::Shelf;
use crate::outbox::Outbox;

/// In the folder of captures.
pub(crate) const OUTBOX: &str = "outbox";

fn wish(shelf: Shelf) -> PathBuf {
    format!("resend-{}", shelf.name()).into()
}

/// What a watch has set aside.
pub struct SetAside {
    /// The requests that no store has.
    pub refused: usize,
    /// Those that one may have.
    pub unconfirmed: usize,
}

/// Asks for the refused requests, and perhaps for the unconfirmed ones too.
pub fn resend(dir: &Path, with_unconfirmed: bool) -> anyhow::Result<SetAside> {
    let outbox = dir.join(OUTBOX);
    let stores = fs::read_dir(&outbox).with_context(|| {
        format!(
            "cannot read {}; name the --dir of a watch that has a store, as its user",
            outbox.display()
        )
    })?;
    let stores = Vec::from_iter(stores.flatten().map(|it| it.path()));
    let count = |shelf: Shelf| {
        stores
            .iter()
            .flat_map(|it| fs::read_dir(it.join(shelf.name())))
            .flatten()
            .count()
    };
    let all = SetAside {
        refused: count(Shelf::Refused),
        unconfirmed: count(Shelf::Unconfirmed),
    };
    let wanted = [
        (Shelf::Refused, all.refused > 0),
        (Shelf::Unconfirmed, all.unconfirmed > 0 && with_unconfirmed),
    ];
    for (shelf, _) in wanted.into_iter().filter(|it| it.1) {
        match File::create_new(outbox.join(wish(shelf))) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                return Err(cause).context("cannot write to the outbox");
            }
            _ => {}
        }
    }
    Ok(all)
}

/// For the sender, whose working folder is the outbox.
pub(crate) fn grant_wishes(outboxes: &[Outbox]) {
    let wished = [Shelf::Refused, Shelf::Unconfirmed]
        .into_iter()
        .filter(|&it| fs::remove_file(wish(it)).is_ok());
    wished.for_each(|shelf| outboxes.iter().for_each(|it| it.take_back(shelf)));
}
