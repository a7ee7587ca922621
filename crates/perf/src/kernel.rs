//! The kernel's settings, and which kernels BPF may be tried on.
//!
//! From Linux 5.19 on, reading a process's memory took `vmap_area_lock`. In an interrupt that hangs
//! the machine if the interrupted code holds it. Commit d319f344561d ended that, in 6.4 and in the
//! later 6.1. Earlier kernels cannot run the programs, unless they have been given later code, and
//! then they may have the fault too. So only the kernels that are known to have the fix count.

/// Red Hat's number for the kernel of RHEL 9.4, the first release with the fix.
const RHEL_9_4: u32 = 427;

/// The first four numbers of a version, each of which is 0 if it is not there.
fn numbers(text: &str) -> [u32; 4] {
    let mut parts = text.split(|it: char| !it.is_ascii_digit());
    std::array::from_fn(|_| parts.next().and_then(|it| it.parse().ok()).unwrap_or(0))
}

/// `release` and `version` are as `uname` has them.
fn is_fit(release: &str, version: &str) -> bool {
    let [major, minor, patch, build] = numbers(release);
    // Debian and its heirs long gave every release a 0, and the true number only in the package's
    // version. Raspberry Pi OS puts an epoch before that.
    let packaged = version.split([' ', ':']).map(numbers);
    let patches = packaged.filter(|it| it[..2] == [major, minor]);
    match (major, minor) {
        (5, 14) => release.contains(".el9") && patch == 0 && build >= RHEL_9_4,
        (6, 1) => patches.map(|it| it[2]).fold(patch, u32::max) >= 40,
        series => series >= (6, 4),
    }
}

pub(crate) fn is_fit_for_bpf() -> bool {
    let names = nix::sys::utsname::uname();
    names.is_ok_and(|it| {
        is_fit(
            &it.release().to_string_lossy(),
            &it.version().to_string_lossy(),
        )
    })
}

/// Reads a number from `/proc/sys/kernel`.
pub fn kernel_setting(name: &str) -> Option<i64> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_distributions_kernel_is_known_by_its_true_version() {
        let fit = [
            "6.1.0-37-arm64 #1 SMP Debian 6.1.140-1 (2025-05-22)",
            "6.1.0-0.deb11.21-amd64 #1 SMP PREEMPT_DYNAMIC Debian 6.1.90-1~bpo11+1 (2024-05-06)",
            "6.1.0-rpi7-rpi-v8 #1 SMP PREEMPT Debian 1:6.1.63-1+rpt1 (2023-11-24)",
            "6.1.0-rpi7-rpi-v7 #1 SMP Raspbian 1:6.1.63-1+rpt1 (2023-11-24)",
            "6.12.47+rpt-rpi-v8 #1 SMP PREEMPT Debian 1:6.12.47-1+rpt1 (2025-09-16)",
            "6.8.0-45-generic #45~22.04.1-Ubuntu SMP PREEMPT_DYNAMIC Wed Sep 11 15:25:05 UTC 2",
            "6.8.12-8-pve #1 SMP PREEMPT_DYNAMIC PMX 6.8.12-8 (2025-01-24T12:32Z)",
            "6.1.41-63.114.amzn2023.x86_64 #1 SMP PREEMPT_DYNAMIC",
            "6.6.87.2-microsoft-standard-WSL2 #1 SMP PREEMPT_DYNAMIC",
            "5.14.0-427.13.1.el9_4.x86_64 #1 SMP PREEMPT_DYNAMIC",
            "5.14.0-503.el9.aarch64+64k #1 SMP",
            "6.12.0-55.9.1.el10_0.x86_64 #1 SMP",
            "6.4.0-150600.23.25-default #1 SMP",
            "7.0-rc1 #1",
        ];
        let unfit = [
            "6.1.0-9-amd64 #1 SMP Debian 6.1.27-1 (2023-05-08)",
            "6.1.0-rpi2-rpi-v8 #1 SMP PREEMPT Debian 1:6.1.37-1+rpt1 (2023-07-20)",
            "6.1.21-v8+ #1642 SMP PREEMPT Mon Apr  3 17:24:16 BST 2023",
            "6.1.25-37.47.amzn2023.x86_64 #1 SMP PREEMPT_DYNAMIC",
            "5.19.0-50-generic #50-Ubuntu SMP",
            "6.2.0-39-generic #40~22.04.1-Ubuntu SMP",
            "6.3.13 #1",
            "5.15.167.4-microsoft-standard-WSL2 #1 SMP",
            "5.14.0-362.24.1.el9_3.x86_64 #1 SMP PREEMPT_DYNAMIC",
            "5.14.21-150500.55.83-default #1 SMP",
            "5.14.0-1059-oem #67-Ubuntu SMP",
            "4.18.0-553.el8_10.x86_64 #1 SMP",
            " ",
        ];
        for (kernels, expected) in [(&fit[..], true), (&unfit, false)] {
            for kernel in kernels {
                let (release, version) = kernel.split_once(' ').unwrap();
                assert_eq!(is_fit(release, version), expected, "{kernel}");
            }
        }
    }
}
