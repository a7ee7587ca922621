//! Go. Its frames are native ones.

use crate::{Language, starts_with_any};

pub(crate) struct Go;

impl Language for Go {
    fn is_standard(&self, function: &str, _path: &str) -> bool {
        const PACKAGES: &str = "runtime. internal/ sync. syscall. time. os. os/ io. bufio. context. \
            net. net/ crypto/ database/sql.";
        starts_with_any(function, PACKAGES)
    }
}
