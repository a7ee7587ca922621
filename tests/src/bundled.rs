//! The files that a capture carries.

use unspool_capture::Capture;

/// The kernel's symbols in `capture`, in the format of `/proc/kallsyms`. Empty if it has none.
pub fn bundled_kallsyms(capture: &Capture) -> String {
    let files = capture.files();
    let bytes = files.get("/proc/kallsyms").map(|file| file.read().unwrap());
    String::from_utf8(bytes.unwrap_or_default()).unwrap()
}
