//! The functions of allocators, and what their arguments mean.

use unspool_bpf::hits::{OF_HEAP, STORES, WITH_STACK};
use unspool_unwind::edges::ENTRY;

/// The bit of a cookie for a probe in another allocator than the C library's.
pub(super) const OF_OTHER_ALLOCATOR: u64 = 1 << 15;
const ROLE_SHIFT: u32 = 16;
/// jemalloc may be built with one of these before each name.
const JEMALLOC_PREFIXES: [&str; 2] = ["je_", "_rjem_"];

/// Probes are placed and taken away by these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Group {
    Allocator,
    Mappings,
    /// The function that our library calls for each sampled block of Python.
    Library,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It gives a block, whose size is its first argument, its second, or their product.
    First,
    Second,
    Product,
    /// The block takes the place of its first argument.
    Resize,
    /// It stores the block, whose size is its third argument.
    Store,
    Free,
    Map,
    Remap,
    Unmap,
    Sample,
}

use Role::*;

/// In the order of their numbers.
const NAMES: [(Role, &str); 10] = [
    (
        First,
        "malloc __libc_malloc valloc pvalloc mallocx tc_malloc tc_valloc tc_new tc_newarray tc_new_nothrow mi_malloc \
         mi_zalloc mi_malloc_small mi_zalloc_small mi_malloc_aligned mi_zalloc_aligned mi_new mi_new_nothrow mi_new_aligned",
    ),
    (
        Second,
        "memalign aligned_alloc tc_memalign mi_memalign mi_aligned_alloc mi_heap_malloc mi_heap_zalloc",
    ),
    (
        Product,
        "calloc tc_calloc mi_calloc mi_mallocn mi_calloc_aligned",
    ),
    (
        Resize,
        "realloc rallocx tc_realloc mi_realloc mi_rezalloc mi_realloc_aligned",
    ),
    (Store, "posix_memalign tc_posix_memalign mi_posix_memalign"),
    (
        Free,
        "free cfree free_sized free_aligned_sized dallocx sdallocx tc_free tc_free_sized tc_delete tc_deletearray \
         mi_free mi_free_size mi_free_aligned mi_free_size_aligned",
    ),
    (Map, "mmap mmap64 __mmap __mmap64 runtime.sysMmap"),
    (Remap, "mremap __mremap"),
    (Unmap, "munmap __munmap runtime.sysMunmap"),
    (Sample, "unspool_sampled"),
];

/// Whether only a whole allocator has a function of this name, and no wrapper around one.
pub(super) fn is_of_whole_allocator(name: &str) -> bool {
    name.ends_with("mallocx")
        || [
            "mi_malloc",
            "mi_malloc_aligned",
            "tc_malloc",
            "__libc_start_main",
        ]
        .contains(&name)
}

impl Role {
    pub fn of(symbol: &str) -> Option<Self> {
        match symbol.get(..6) {
            // The forms of `new` and `delete`, but for those that only take a place.
            Some(_) if symbol == "_ZnwmPv" || symbol == "_ZnamPv" || symbol.ends_with("PvS_") => {
                return None;
            }
            Some("_ZdlPv" | "_ZdaPv") => return Some(Free),
            _ if symbol.starts_with("_Znwm") || symbol.starts_with("_Znam") => return Some(First),
            _ => {}
        }
        let name = JEMALLOC_PREFIXES
            .iter()
            .find_map(|it| symbol.strip_prefix(it))
            .unwrap_or(symbol);
        let name = name.strip_suffix(".abi0").unwrap_or(name);
        // Most of a large file's names are ruled out at once.
        let may_be = name.len() < 24
            && ["lloc", "ree", "ma", "new", "del", "mpled"]
                .iter()
                .any(|it| name.contains(it));
        NAMES
            .iter()
            .filter(|_| may_be)
            .find(|it| it.1.split(' ').any(|it| it == name))
            .map(|it| it.0)
    }

    pub fn is_free(self) -> bool {
        matches!(self, Free | Unmap)
    }

    /// How many of its arguments are read.
    pub fn arguments(self) -> usize {
        match self {
            First | Free | Sample => 1,
            Second | Product | Resize | Unmap => 2,
            Store => 3,
            Map | Remap => 4,
        }
    }

    pub fn group(self) -> Group {
        match self {
            Map | Remap | Unmap => Group::Mappings,
            Sample => Group::Library,
            _ => Group::Allocator,
        }
    }

    /// That of a probe at these edges of such a function.
    pub fn cookie(self, edges: u8) -> u64 {
        let at_entry = match self {
            _ if edges & ENTRY == 0 || self.is_free() => 0,
            Store => WITH_STACK | STORES,
            _ => WITH_STACK,
        };
        (self as u64) << ROLE_SHIFT | OF_HEAP | at_entry | u64::from(edges)
    }

    pub fn in_cookie(cookie: u64) -> Option<Self> {
        Some(
            NAMES
                .get((cookie >> ROLE_SHIFT) as usize)
                .filter(|_| cookie & OF_HEAP != 0)?
                .0,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_has_its_role_and_a_cookie_gives_that_back() {
        for (role, names) in NAMES {
            assert!(
                names.split(' ').all(|it| Role::of(it) == Some(role)),
                "{names}"
            );
            assert_eq!(Role::in_cookie(role.cookie(ENTRY)), Some(role));
        }
        let others = [
            "_rjem_sdallocx",
            "_Znwm",
            "_ZdlPvm",
            "_ZnwmPv",
            "zmalloc",
            "freeaddrinfo",
        ];
        assert_eq!(
            others.map(Role::of),
            [Some(Free), Some(First), Some(Free), None, None, None]
        );
    }
}
