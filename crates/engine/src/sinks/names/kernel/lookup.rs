//! The kernel's symbols, asked for one by one.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use unspool_bpf::kernel_symbol::{MAX_TEXT, SymbolLookup};

/// A busy machine is sampled in a few thousand.
const MAX_KNOWN: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
enum Described {
    Symbol {
        addresses: Range<u64>,
        /// With a tab and `[module]` after it, if it has one.
        name: String,
    },
    /// Such as the compiled code of a seccomp filter, or a trampoline of ftrace.
    Nameless,
}

/// Whether kallsyms files a name under `[bpf]`, which the kernel does not say here.
fn is_bpf(name: &str) -> bool {
    let has_number = |prefix, digits| {
        let number = name
            .strip_prefix(prefix)
            .and_then(|rest| rest.split('_').next());
        number.is_some_and(|it| it.len() >= digits && u64::from_str_radix(it, 16).is_ok())
    };
    has_number("bpf_prog_", 16) || has_number("bpf_trampoline_", 4)
}

/// Reads `name+0x10/0x80 [module]`. Some kernels add a build id or a source line.
fn parse(address: u64, text: &[u8]) -> Option<Described> {
    let number = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let mut words = str::from_utf8(text).ok()?.split(' ');
    let first = words.next()?;
    let Some((name, place)) = first.rsplit_once('+') else {
        return (number(first)? == address).then_some(Described::Nameless);
    };
    let (offset, size) = place.split_once('/')?;
    let start = address.checked_sub(number(offset)?)?;
    let module = words.next().and_then(|word| word.strip_prefix('['));
    let module = module.or(is_bpf(name).then_some("bpf"));
    Some(Described::Symbol {
        addresses: start..start.checked_add(number(size)?)?,
        name: match module {
            Some(module) => format!("{name}\t[{}]", module.trim_end_matches(']')),
            None => name.into(),
        },
    })
}

/// Asks the kernel, and remembers its own functions, which unlike a module's or BPF's never move.
pub(super) struct Lookup {
    kernel: SymbolLookup,
    /// The start and the name of each, by its end.
    known: BTreeMap<u64, (u64, String)>,
}

impl Lookup {
    pub fn new(kernel: SymbolLookup) -> Self {
        Self {
            kernel,
            known: BTreeMap::new(),
        }
    }

    fn ask(&mut self, address: u64) -> Option<Described> {
        let next = self.known.range(address.checked_add(1)?..).next();
        if let Some((&end, (start, name))) = next.filter(|(_, it)| it.0 <= address) {
            let (addresses, name) = (*start..end, name.clone());
            return Some(Described::Symbol { addresses, name });
        }
        let answer = parse(
            address,
            self.kernel.describe(address, &mut [0; MAX_TEXT]).ok()?,
        )?;
        if let Described::Symbol { addresses, name } = &answer
            && !name.contains('\t')
            && !name.starts_with("bpf_")
            && self.known.len() < MAX_KNOWN
        {
            self.known
                .insert(addresses.end, (addresses.start, name.clone()));
        }
        Some(answer)
    }

    /// The lines for the sorted `hits`, unless the kernel gives an answer that is not understood.
    pub fn lines(&mut self, hits: &[u64]) -> Option<Vec<u8>> {
        lines_by(hits, |address| self.ask(address))
    }
}

fn lines_by(hits: &[u64], mut ask: impl FnMut(u64) -> Option<Described>) -> Option<Vec<u8>> {
    let (mut lines, mut known_until, mut after_symbol) = (Vec::new(), 0, false);
    // A return address at a symbol's very start belongs to the function before.
    for address in hits.iter().flat_map(|&hit| [hit.saturating_sub(1), hit]) {
        if address < known_until {
            continue;
        }
        known_until = address.saturating_add(1);
        match ask(address)? {
            Described::Symbol { addresses, name } => {
                writeln!(lines, "{:016x} t {name}", addresses.start).ok()?;
                (known_until, after_symbol) = (known_until.max(addresses.end), true);
            }
            // Lines give no sizes, so without this the symbol before would be taken to reach here.
            Described::Nameless if std::mem::take(&mut after_symbol) => {
                writeln!(lines, "{address:016x} ? [unknown]").ok()?;
            }
            Described::Nameless => {}
        }
    }
    Some(lines)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn symbol(addresses: Range<u64>, name: &str) -> Option<Described> {
        let name = name.into();
        Some(Described::Symbol { addresses, name })
    }

    #[test]
    fn each_form_of_answer_is_read() {
        for (text, answer) in [
            ("f.cold+0x10/0x80", symbol(0x100..0x180, "f.cold")),
            ("f+0x0/0x8 [ext4]", symbol(0x110..0x118, "f\t[ext4]")),
            ("f+0x0/0x8 [ext4 0a1b]", symbol(0x110..0x118, "f\t[ext4]")),
            ("f+0x0/0x8 (fs/f.c:7)", symbol(0x110..0x118, "f")),
            ("0x110", Some(Described::Nameless)),
            ("0x111", None),
            ("f+0x200/0x300", None),
            ("f", None),
            ("", None),
        ] {
            assert_eq!(parse(0x110, text.as_bytes()), answer, "{text}");
        }
    }

    #[test]
    fn compiled_bpf_is_told_from_the_kernels_own_functions() {
        assert!(is_bpf("bpf_prog_6deef7357e7b4530_sd_fw") && is_bpf("bpf_trampoline_6442"));
        assert!(!is_bpf("bpf_prog_add") && !is_bpf("bpf_trampoline_update"));
    }

    #[test]
    fn a_function_is_asked_for_once_and_does_not_reach_a_nameless_hit() {
        let mut asked = Vec::new();
        let lines = lines_by(&[0x110, 0x120, 0x300, 0x900, 0x910], |address| {
            asked.push(address);
            match address & !0xff {
                0x800.. => Some(Described::Nameless),
                start => symbol(start..start + 0x100, &format!("at_{start:x}")),
            }
        });
        assert_eq!(asked, [0x10f, 0x2ff, 0x300, 0x8ff, 0x900, 0x90f, 0x910]);
        assert_eq!(
            String::from_utf8(lines.unwrap()).unwrap(),
            "0000000000000100 t at_100\n0000000000000200 t at_200\n\
             0000000000000300 t at_300\n00000000000008ff ? [unknown]\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_symbol_is_placed_by_its_offset(address: u64, offset: u64, size: u64) {
            let answer = parse(address, format!("f+{offset:#x}/{size:#x}").as_bytes());
            let start = i128::from(address) - i128::from(offset);
            let range = u64::try_from(start).ok().zip(u64::try_from(start + i128::from(size)).ok());
            prop_assert_eq!(answer, range.and_then(|(start, end)| symbol(start..end, "f")));
        }
    }
}
