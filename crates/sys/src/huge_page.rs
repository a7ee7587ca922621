//! A table that fills one huge page.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// The size of a huge page, where small ones have 4 KiB.
pub const SIZE: usize = 2 << 20;

/// `N` values on a huge page, if the kernel has one to give. Random reads of it take one entry of
/// the TLB, whose misses are dear in a virtual machine.
pub struct HugePage<T: Copy, const N: usize>(NonNull<[T; N]>);

impl<T: Copy, const N: usize> HugePage<T, N> {
    const LAYOUT: Layout = match Layout::from_size_align(SIZE, SIZE) {
        Ok(layout) if size_of::<[T; N]>() <= SIZE && align_of::<T>() <= SIZE => layout,
        _ => panic!("the values must fit in a huge page"),
    };

    /// A table with `value` everywhere.
    pub fn filled(value: T) -> Self {
        // SAFETY: the layout's size is not zero.
        let Some(start) = NonNull::new(unsafe { alloc::alloc(Self::LAYOUT) }) else {
            alloc::handle_alloc_error(Self::LAYOUT)
        };
        // SAFETY: the block is ours, and large and aligned enough for `N` values. The advice
        // changes no byte, and may fail.
        unsafe {
            libc::madvise(start.as_ptr().cast(), SIZE, libc::MADV_HUGEPAGE);
            (0..N).for_each(|index| start.cast::<T>().add(index).write(value));
        }
        Self(start.cast())
    }
}

impl<T: Copy, const N: usize> Deref for HugePage<T, N> {
    type Target = [T; N];

    #[inline(always)]
    fn deref(&self) -> &[T; N] {
        // SAFETY: `filled` wrote every value, and only `self` has the pointer.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Copy, const N: usize> DerefMut for HugePage<T, N> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T; N] {
        // SAFETY: as in `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl<T: Copy, const N: usize> Drop for HugePage<T, N> {
    fn drop(&mut self) {
        // SAFETY: the block came from `alloc` with this layout, and `Copy` values need no drop.
        unsafe { alloc::dealloc(self.0.as_ptr().cast(), Self::LAYOUT) }
    }
}

// SAFETY: it owns its values, as a `Box` does.
unsafe impl<T: Copy + Send, const N: usize> Send for HugePage<T, N> {}
