//! The vDSO of 32-bit x86 processes.
//!
//! It has no file, and the copy in a profiled process is that process's to change. So the image
//! is read from a 32-bit process of our own, which does nothing until it is killed.

use std::fs::File;

use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use unspool_sandbox::open::link_to;

use crate::files::in_memory;
use crate::maps::MapsLine;
use crate::proc::TaskFolder;
use crate::program::UnwinderProgram;

const NAME: &str = "unspool-vdso32";
/// How many milliseconds the process may take to be set up.
const START_MILLISECONDS: usize = 500;
/// Reading it can fail on a busy machine. An unwinder must not have us start one after another.
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// An ELF program that counts down for a few seconds and then faults, so it never outlives us
/// for long. It makes no system call, which a unit's filter on architectures would forbid.
fn idle_program() -> Vec<u8> {
    const BASE: u32 = 0x0804_8000;
    const CODE_OFFSET: u32 = 52 + 32;
    // dec ecx; jnz back; hlt
    const CODE: [u8; 4] = [0x49, 0x75, 0xfd, 0xf4];
    let size = CODE_OFFSET + CODE.len() as u32;
    let type_and_machine = 2 | 3 << 16;
    let header_sizes = 52 | 32 << 16;
    let file_header = [
        type_and_machine,
        1,
        BASE + CODE_OFFSET,
        52,
        0,
        0,
        header_sizes,
        1,
        0,
    ];
    let loaded_segment = [1, 0, BASE, BASE, size, size, 5, 4096];
    let mut program = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    let words = file_header.iter().chain(&loaded_segment);
    program.extend(words.flat_map(|word| word.to_le_bytes()));
    program.extend(CODE);
    program
}

fn read_from(pid: i32) -> Option<Vec<u8>> {
    let task = TaskFolder::open(pid)?;
    let MapsLine { start, end, .. } = (0..START_MILLISECONDS).find_map(|_| {
        let found =
            task.find_executable(|line| line.printed_path == b"[vdso]" && line.end <= 1 << 32);
        found.or_else(|| {
            std::thread::sleep(Duration::from_millis(1));
            None
        })
    })?;
    let mut image = vec![0; (end - start) as usize];
    let memory = File::from(task.file("mem")?);
    memory.read_exact_at(&mut image, start).ok().map(|()| image)
}

fn read_image() -> Option<Vec<u8>> {
    let program = in_memory(NAME, &idle_program())?;
    let mut command = UnwinderProgram(link_to(&program)).command();
    let mut child = command.arg0(NAME).spawn().ok()?;
    let image = read_from(child.id() as i32);
    let _ = child.kill();
    let _ = child.wait();
    image
}

/// The image, once there is one.
#[derive(Default)]
struct KeptImage {
    image: Option<Vec<u8>>,
    failed_at: Option<Instant>,
}

impl KeptImage {
    fn image(&mut self, now: Instant, read: impl Fn() -> Option<Vec<u8>>) -> Option<&[u8]> {
        if self.image.is_none() && self.failed_at.is_none_or(|at| now - at >= RETRY_AFTER) {
            self.image = read();
            self.failed_at = Some(now);
        }
        self.image.as_deref()
    }
}

pub(crate) fn open() -> Option<OwnedFd> {
    static KEPT: LazyLock<Mutex<KeptImage>> = LazyLock::new(Mutex::default);
    let mut kept = KEPT.lock().ok().filter(|_| cfg!(target_arch = "x86_64"))?;
    in_memory(NAME, kept.image(Instant::now(), read_image)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_tried_again_after_a_while_and_a_success_is_kept() {
        let (mut kept, start) = (KeptImage::default(), Instant::now());
        assert_eq!(kept.image(start, || None), None);
        assert_eq!(kept.image(start, || Some(vec![1])), None);
        assert_eq!(
            kept.image(start + RETRY_AFTER, || Some(vec![2])),
            Some(&[2][..])
        );
        assert_eq!(kept.image(start + 9 * RETRY_AFTER, || None), Some(&[2][..]));
    }
}
