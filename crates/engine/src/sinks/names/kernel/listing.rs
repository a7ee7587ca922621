//! The kernel's symbols, from its list of them all.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

/// A kernel with every module loaded lists about 20 MiB.
const MAX_KALLSYMS_SIZE: u64 = 128 << 20;

fn address_of(line: &[u8]) -> Option<u64> {
    let mut digits = line.iter().take_while(|&&byte| byte != b' ');
    digits.try_fold(0, |sum: u64, &digit| {
        Some(sum << 4 | u64::from(char::from(digit).to_digit(16)?))
    })
}

fn has_addresses(text: &[u8]) -> bool {
    text.split(|&byte| byte == b'\n')
        .any(|line| address_of(line).is_some_and(|address| address != 0))
}

/// Whether the kernel lets the one who opened the list see addresses.
pub(super) fn shows_addresses(file: &File) -> bool {
    let mut start = [0; 1024];
    file.read_at(&mut start, 0)
        .is_ok_and(|count| has_addresses(&start[..count]))
}

/// The lines of the symbols at one address. Other names for it follow the first.
#[derive(Clone, Default)]
struct Neighbour {
    address: u64,
    lines: Vec<u8>,
}

impl Neighbour {
    fn offer(&mut self, address: u64, line: &[u8], is_nearer: bool) {
        if self.lines.is_empty() || is_nearer {
            self.address = address;
            self.lines.clear();
        }
        if self.address == address {
            self.lines.extend_from_slice(line);
        }
    }
}

/// The lines of kallsyms on either side of each of the sorted `hits`, or all of them.
///
/// It gives nothing if the kernel hides the addresses behind zeros.
pub(super) fn read_kallsyms(file: impl Read, hits: Option<&[u64]>) -> Vec<u8> {
    let mut reader = BufReader::with_capacity(64 << 10, file.take(MAX_KALLSYMS_SIZE));
    let (mut text, mut line) = (Vec::new(), Vec::new());
    let Some(hits) = hits else {
        let _ = reader.read_to_end(&mut text);
        return if has_addresses(&text) {
            text
        } else {
            Vec::new()
        };
    };
    let Some(&last_hit) = hits.last() else {
        return text;
    };
    // The lowest and the highest symbol in each of the gaps that the hits leave.
    let mut gaps = vec![(Neighbour::default(), Neighbour::default()); hits.len() + 1];
    let mut first_code = None;
    while reader
        .read_until(b'\n', &mut line)
        .is_ok_and(|count| count > 0)
    {
        if let Some(address) = address_of(&line).filter(|&address| address != 0) {
            // A return address at a symbol's very start belongs to the function before.
            let (lowest, highest) = &mut gaps[hits.partition_point(|&hit| hit <= address)];
            lowest.offer(address, &line, address < lowest.address);
            highest.offer(address, &line, address > highest.address);
            // The kernel's own symbols come first and in order. Listing costs it more than a
            // recording does, so the rest is left unread if no hit can be in a module.
            if line.ends_with(b" _stext\n") {
                first_code = Some(address);
            }
            if address > last_hit
                && !line.ends_with(b"]\n")
                && first_code.is_some_and(|first| first <= hits[0])
            {
                break;
            }
        }
        line.clear();
    }
    for (lowest, highest) in gaps {
        text.extend_from_slice(&lowest.lines);
        if highest.address != lowest.address {
            text.extend_from_slice(&highest.lines);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;

    fn file_of(kallsyms: &str) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(kallsyms.as_bytes()).unwrap();
        file.rewind().unwrap();
        file
    }

    fn bundled(kallsyms: &str, hits: Option<&[u64]>) -> String {
        String::from_utf8(read_kallsyms(file_of(kallsyms), hits)).unwrap()
    }

    const KALLSYMS: &str = "100 T _stext\n200 T a\n300 T b\n300 t alias\n400 T c\n500 T d\n600 T e\n900 t late\t[m]\n800 t early\t[m]\n";

    #[test]
    fn each_hit_keeps_its_symbol_and_the_next() {
        assert_eq!(
            bundled(KALLSYMS, Some(&[0x310])),
            "100 T _stext\n300 T b\n300 t alias\n400 T c\n"
        );
        assert_eq!(
            bundled(KALLSYMS, Some(&[0x810])),
            "100 T _stext\n800 t early\t[m]\n900 t late\t[m]\n"
        );
        assert_eq!(bundled(KALLSYMS, None), KALLSYMS);
    }

    #[test]
    fn hidden_addresses_give_nothing() {
        let zeros = "0000000000000000 T _stext\n0000000000000000 T a\n";
        assert_eq!(
            (bundled(zeros, None), bundled(zeros, Some(&[0x310]))),
            (String::new(), String::new())
        );
        assert!(!shows_addresses(&file_of(zeros)) && shows_addresses(&file_of(KALLSYMS)));
    }
}
