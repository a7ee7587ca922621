//! A folder of requests that a watch has set aside. The file broker sends them through a pipe, unread.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::libc;
use unspool_import::requests::{ENDINGS, MAGIC, MAX_REQUEST};

/// None if the folder has no request.
pub(crate) fn open(folder: &Path, warn: fn(&str)) -> io::Result<Option<File>> {
    let paths = fs::read_dir(folder)?.flatten().map(|it| it.path());
    let mut all = Vec::from_iter(paths.filter_map(|path| {
        Some((
            ENDINGS
                .iter()
                .position(|&it| path.extension() == Some(it.as_ref()))?,
            path,
        ))
    }));
    if all.is_empty() {
        return Ok(None);
    }
    all.sort();
    let (output, mut input) = io::pipe()?;
    std::thread::spawn(move || {
        input.write_all(MAGIC)?;
        for (ending, path) in all {
            // The folder is the sender's, which is not trusted.
            let (file, mut bytes) = (
                File::options()
                    .read(true)
                    .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                    .open(&path),
                Vec::new(),
            );
            match file.and_then(|it| it.take(MAX_REQUEST).read_to_end(&mut bytes)) {
                Ok(len) => input.write_all(
                    &[&[ending as u8], &(len as u64).to_ne_bytes()[..], &bytes].concat(),
                )?,
                Err(cause) => warn(&format!("cannot read {}: {cause}", path.display())),
            }
        }
        io::Result::Ok(())
    });
    Ok(Some(OwnedFd::from(output).into()))
}
