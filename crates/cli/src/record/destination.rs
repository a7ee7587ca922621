//! Where `record` writes: a capture, or an export that is made from a temporary one.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::TempPath;
use unspool_profile::Format;

use crate::export;
use crate::output::{self, Draft, Kind, cannot_write};

/// Whoever gives one of these endings does not expect a capture.
const OTHER_PICTURES: [&str; 4] = ["png", "jpg", "jpeg", "pdf"];
const COMPRESSED: [&str; 5] = ["gz", "xz", "zst", "bz2", "zip"];

pub struct Destination<'a> {
    pub capture: Draft,
    export: Option<(&'a Path, TempPath)>,
    is_forced: bool,
}

impl<'a> Destination<'a> {
    pub fn new(path: &'a Path, is_forced: bool) -> anyhow::Result<Self> {
        ensure!(
            path != Path::new("-"),
            "-o takes a file: for a pipe, name a descriptor that the command does not write to, such as /dev/fd/3"
        );
        if Format::for_path(path).is_some() {
            export::check(path, is_forced)?;
            let (file, name) =
                output::temporary(path, ".syscap", 0o600).with_context(|| cannot_write(path))?;
            let capture = Draft::in_place(&name, file, Kind::Capture);
            return Ok(Self {
                capture,
                export: Some((path, name)),
                is_forced,
            });
        }
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_among = |endings: &[&str]| endings.iter().any(|other| ending == *other);
        ensure!(
            !is_among(&OTHER_PICTURES),
            "cannot make {path:?}: for a picture that any browser opens, end the name in .html or .svg"
        );
        ensure!(
            !is_among(&COMPRESSED),
            "cannot make {path:?}: a capture is not compressed, and an export's name ends in {}",
            Format::ENDINGS
        );
        Ok(Self {
            capture: Draft::new(path, Kind::Capture, is_forced)?,
            export: None,
            is_forced,
        })
    }

    /// Makes the export, if one was asked for, and returns the output's name. If that fails, a
    /// capture with samples is kept.
    pub fn finish(self, has_samples: bool, no_source: bool) -> anyhow::Result<Option<PathBuf>> {
        let Some((path, mut capture)) = self.export else {
            return Ok(Some(self.capture.path));
        };
        if self.capture.file.metadata()?.len() == 0 {
            return Ok(None);
        }
        match export::to_path(&capture, path, self.is_forced, no_source) {
            Err(error) if has_samples => {
                capture.disable_cleanup(true);
                Err(error.context(format!("the capture is kept as {}", capture.display())))
            }
            result => result.map(|()| Some(path.into())),
        }
    }
}
