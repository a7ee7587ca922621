//! A function whose instructions are known, on which the cost of probes is measured.

/// The offsets of its first instruction and its last.
pub const ENDS: [u64; 2] = [0, if cfg!(target_arch = "x86_64") { 2 } else { 8 }];

/// Makes a frame, and leaves it.
// SAFETY: each body restores the stack and every register, and returns.
#[unsafe(naked)]
pub extern "C" fn call() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("push rbx", "pop rbx", "ret");
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("sub sp, sp, #16", "add sp, sp, #16", "ret");
}
