//! Where `record` writes: a capture, or an export that is made from a temporary one.

use std::path::Path;

use anyhow::{Context, ensure};
use tempfile::TempPath;
use unspool_profile::Format;

use crate::report::HotFunction;
use crate::{export, report, source, terminal};

const HOTTEST_SHOWN: usize = 8;
/// Whoever gives one of these endings does not expect a capture.
const OTHER_PICTURES: [&str; 6] = ["html", "htm", "png", "jpg", "jpeg", "pdf"];

pub struct Destination<'a> {
    path: &'a Path,
    export: Option<(Format, TempPath)>,
}

impl<'a> Destination<'a> {
    pub fn new(path: &'a Path) -> anyhow::Result<Self> {
        ensure!(
            path != Path::new("-"),
            "-o takes a file: for a pipe, name a descriptor that the command does not write to, such as /dev/fd/3"
        );
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        ensure!(
            !OTHER_PICTURES.iter().any(|other| ending == *other),
            "cannot make {path:?}: for a picture that any browser opens, end the name in .svg"
        );
        let Some(format) = Format::for_path(path) else {
            return Ok(Self { path, export: None });
        };
        ensure!(!path.is_dir(), "cannot write {path:?}: it is a folder");
        // Making it beside the export shows, before anything runs, that the folder takes files.
        let capture = tempfile::Builder::new()
            .prefix(".unspool-")
            .suffix(".syscap")
            .tempfile_in(path.parent().unwrap_or(path))
            .map_err(export::without_draft_name)
            .with_context(|| format!("cannot write {path:?}"))?;
        let export = Some((format, capture.into_temp_path()));
        Ok(Self { path, export })
    }

    pub fn capture(&self) -> &Path {
        self.export
            .as_ref()
            .map_or(self.path, |(_, capture)| capture)
    }

    /// A pipe cannot be read again, and a failure may have left nothing.
    fn is_readable(&self) -> bool {
        (self.capture().metadata()).is_ok_and(|file| file.is_file() && file.len() > 0)
    }

    /// Adds the names that JITs left behind, which are often gone by the time of a report.
    pub fn add_jit_names(&self) {
        if self.is_readable()
            && let Err(error) = source::bundle_jit_names(self.capture())
        {
            terminal::warning(format_args!("{error:#}"));
        }
    }

    pub fn hottest_functions(&self) -> Vec<HotFunction> {
        let hottest = (self.is_readable()).then(|| report::hottest(self.capture(), HOTTEST_SHOWN));
        // The summary can do without them, and `report` would name the cause.
        hottest.and_then(Result::ok).unwrap_or_default()
    }

    /// Makes the export, if one was asked for. If that fails, the capture is kept.
    pub fn finish(self) -> anyhow::Result<()> {
        let is_readable = self.is_readable();
        let Some((format, mut capture)) = self.export.filter(|_| is_readable) else {
            return Ok(());
        };
        export::to_path(&capture, self.path, format).map_err(|error| {
            capture.disable_cleanup(true);
            error.context(format!("the capture is kept as {}", capture.display()))
        })
    }
}
