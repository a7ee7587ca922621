//! Where `record` writes: a capture, or an export that is made from a temporary one.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use tempfile::TempPath;
use unspool_capture::Codec;
use unspool_client::draft::{Contents, Draft, PRIVATE, temporary};
use unspool_profile::Format;

use crate::export::{self, ExportFile, cannot_write};

/// Whoever gives one of these endings does not expect a capture.
const OTHER_PICTURES: [&str; 4] = ["png", "jpg", "jpeg", "pdf"];
const OTHER_ARCHIVES: [&str; 3] = ["xz", "bz2", "zip"];

/// How a recording went.
#[derive(Clone, Copy)]
pub struct RunResult {
    pub has_samples: bool,
    pub is_whole: bool,
    pub has_command_failed: bool,
}

pub struct Destination<'a> {
    pub capture: Draft,
    export: Option<(ExportFile<'a>, TempPath)>,
}

impl<'a> Destination<'a> {
    pub fn new(path: &'a Path, is_forced: bool) -> anyhow::Result<Self> {
        ensure!(
            path != Path::new("-"),
            "-o takes a file: for a pipe, name a descriptor that the command does not write to, such as /dev/fd/3"
        );
        if Format::for_path(path).is_some() {
            let target = ExportFile::new(path, is_forced).check()?;
            // It is made again, with no name until the recording is over.
            let (_, name) =
                temporary(path, ".syscap", PRIVATE).with_context(|| cannot_write(path))?;
            std::fs::remove_file(&name)?;
            let capture = Draft::new(&name, Contents::Capture, false)?;
            let export = Some((target, name));
            return Ok(Self { capture, export });
        }
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_among = |endings: &[&str]| endings.iter().any(|other| ending == *other);
        ensure!(
            !is_among(&OTHER_PICTURES),
            "cannot make {path:?}: for a picture that any browser opens, end the name in .html or .svg"
        );
        let is_export = || Format::for_path(&path.with_extension("")).is_some();
        ensure!(
            !(is_among(&OTHER_ARCHIVES) || Codec::for_path(path).is_some() && is_export()),
            "cannot make {path:?}: a compressed capture's name ends in .syscap.zst or .syscap.gz, and an export's in {}",
            Format::ENDINGS
        );
        Ok(Self {
            capture: Draft::new(path, Contents::Capture, is_forced)?,
            export: None,
        })
    }

    /// Makes the export, if one was asked for, with these `flags` of `export`, and returns the output's
    /// name. If there is to be none, a capture with samples is kept.
    pub fn finish(
        self,
        run: RunResult,
        flags: &[&str],
        warn: impl Fn(&str),
    ) -> anyhow::Result<Option<PathBuf>> {
        let Some((mut target, mut capture)) = self.export else {
            return Ok(Some(self.capture.path.clone()));
        };
        let path = target.path;
        if self.capture.file.metadata()?.len() == 0 {
            return Ok(None);
        }
        let replaces = path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
        if replaces && run.has_command_failed && !run.has_samples {
            warn(&format!(
                "the command failed before its first sample, so {path:?} is as it was"
            ));
            return Ok(None);
        }
        target.keeps_older = run.has_command_failed;
        let exported = match replaces && !run.is_whole {
            true => Err(anyhow!("{path:?} is as it was")),
            false => export::after_recording(&capture, target, flags),
        };
        match exported {
            Err(error) if run.has_samples => {
                capture.disable_cleanup(true);
                let name = capture.display();
                Err(anyhow!("{error:#}; the capture is kept as {name}"))
            }
            result => result.map(|()| Some(path.into())),
        }
    }
}
