//! The instructions of some functions of a mapped file, each with its source.

use std::collections::BTreeMap;
use std::sync::Mutex;

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};
use object::{Architecture, Object};
use unspool_symtab::Segments;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use crate::bundled::Bundled;
use crate::file_names::{self, Answer};
use crate::finder::Finder;
use crate::root::{Host, Root};
use crate::sites::{Place, Sighting, Site, Wanted};
use crate::{Index, Options, bundled, lossy};

/// Of a longer function, only the start is listed.
const MAX_FUNCTION: u64 = 4 << 20;

/// A function at an instruction, with the file and the line that it is at.
pub type Scope = (String, Option<(String, u32)>);

/// One instruction.
pub struct Instruction {
    /// Where it is in the file, and how many bytes it has.
    pub offsets: std::ops::Range<u64>,
    /// In the file's own numbering.
    pub address: u64,
    /// In the syntax of the GNU assembler.
    pub text: String,
    /// The function that it calls or jumps to, if that is another.
    pub target: Option<String>,
    /// The function of the machine code, and then those that are inlined here.
    pub scopes: Vec<Scope>,
}

/// The length and the text of the first instruction, and the address that it branches to.
fn decode(arch: Architecture, code: &[u8], address: u64) -> (usize, String, Option<u64>) {
    if arch == Architecture::Aarch64 {
        let Ok(it) = InstDecoder::default().decode(&mut U8Reader::new(code)) else {
            return (4, "(unknown)".into(), None);
        };
        let relative = it.operands.iter().find_map(|it| {
            if let Operand::PCOffset(distance) = *it {
                Some(distance)
            } else {
                None
            }
        });
        let target = relative
            .filter(|_| it.opcode != Opcode::ADRP)
            .map(|it| address.wrapping_add_signed(it));
        let text = it.to_string();
        return match text.split_once('$').zip(target) {
            Some(((start, _), target)) => (
                4,
                format!("{start}{target:#x}"),
                Some(target).filter(|_| matches!(it.opcode, Opcode::B | Opcode::BL)),
            ),
            None => (4, text, None),
        };
    }
    let bits = if arch == Architecture::I386 { 32 } else { 64 };
    let it = Decoder::with_ip(bits, code, address, DecoderOptions::NONE).decode();
    let (mut formatter, mut text) = (GasFormatter::new(), String::new());
    let style = formatter.options_mut();
    style.set_uppercase_hex(false);
    style.set_branch_leading_zeros(false);
    style.set_rip_relative_addresses(true);
    style.set_first_operand_char_index(7);
    formatter.format(&it, &mut text);
    (
        it.len().max(1),
        text,
        Some(it.near_branch_target()).filter(|&it| it != 0),
    )
}

/// The functions of a module that hold these offsets, in order. The error reads on from the file's name.
pub fn list(
    index: &Index<'_>,
    module: u32,
    offsets: &[u64],
    options: &Options,
) -> Result<Vec<Vec<Instruction>>, String> {
    let process = index.user_of(module).ok_or("is not mapped")?;
    let (host, warnings) = (Host::new(index, &*options.files), Mutex::default());
    let finder = Finder {
        index,
        options,
        host: &host,
        root: Root::new(index, &host, process),
        module: index.module(module),
        first_use: &index.modules[module as usize],
        warnings: &warnings,
    };
    let file = finder.mapped_file().map_err(|it| it.to_string())?;
    let arch = object::File::parse(file.bytes())
        .map_err(|it| format!("cannot be read ({it})"))?
        .architecture();
    let segments = Segments::parse(file.bytes())
        .map_err(|it| format!("cannot be read ({it})"))?
        .moved_by(file.base);
    if ![
        Architecture::X86_64,
        Architecture::I386,
        Architecture::Aarch64,
    ]
    .contains(&arch)
    {
        return Err(format!("is for {arch:?}, which cannot be disassembled"));
    }
    let bundled = bundled::by_module(index, &mut Vec::new())
        .remove(&module)
        .unwrap_or_default();
    let find = |bundled: &Bundled,
                offsets: &mut dyn Iterator<Item = u64>|
     -> Result<BTreeMap<u64, Answer>, String> {
        let wanted = |offset| Wanted {
            number: 0,
            site: Site {
                place: Place::File(module),
                offset,
                is_return: false,
            },
            seen: Sighting {
                process,
                address: 0,
            },
        };
        let all = Vec::from_iter(offsets.map(wanted));
        let answers = file_names::find(&finder, bundled, &all);
        answers.trouble.map_or(Ok(()), |it| Err(it.to_string()))?;
        Ok(all
            .iter()
            .map(|it| it.site.offset)
            .zip(answers.sites)
            .collect())
    };
    let bounds = BTreeMap::from_iter(
        find(&bundled, &mut offsets.iter().copied())?
            .values()
            .map(|it| (it.start, it.len.clamp(1, MAX_FUNCTION))),
    );
    let disassemble = |(start, len): (u64, u64)| {
        let mut offset = start;
        Vec::from_iter(std::iter::from_fn(|| {
            let code = file
                .bytes()
                .get(offset.checked_sub(file.base)? as usize..)
                .filter(|it| !it.is_empty() && offset - start < len)?;
            let address = segments.address_of(offset)?;
            let (length, text, target) = decode(arch, code, address);
            let target = target
                .map(|it| offset.wrapping_add(it.wrapping_sub(address)))
                .filter(|it| it.wrapping_sub(start) >= len);
            offset += length as u64;
            Some((offset - length as u64..offset, address, text, target))
        }))
    };
    let functions = Vec::from_iter(bounds.into_iter().map(disassemble));
    // The capture names only what was sampled, and not all that is called.
    let answers = find(
        &Bundled::default(),
        &mut functions
            .iter()
            .flatten()
            .flat_map(|it| [Some(it.0.start), it.3])
            .flatten(),
    )?;
    let unnamed = lossy(crate::base_name(finder.module.path));
    let instruction =
        |(offsets, address, text, target): (std::ops::Range<u64>, u64, String, Option<u64>)| {
            let scope = |it: &crate::found::Found| {
                (
                    if it.name.is_empty() {
                        &unnamed
                    } else {
                        &it.name
                    }
                    .clone(),
                    it.source.clone(),
                )
            };
            Instruction {
                scopes: answers[&offsets.start].frames.iter().map(scope).collect(),
                target: target
                    .map(|it| answers[&it].frames[0].name.clone())
                    .filter(|it| !it.is_empty()),
                offsets,
                address,
                text,
            }
        };
    Ok(functions
        .into_iter()
        .map(|it| it.into_iter().map(instruction).collect())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_shows_its_target_on_each_architecture() {
        let of = |arch, code: &[u8]| decode(arch, code, 0x1000);
        assert_eq!(
            of(Architecture::X86_64, b"\xe8\x0b\0\0\0"),
            (5, "call   0x1010".into(), Some(0x1010))
        );
        assert_eq!(
            of(Architecture::I386, b"\x40"),
            (1, "inc    %eax".into(), None)
        );
        assert_eq!(
            of(Architecture::Aarch64, &0x9400_0004_u32.to_le_bytes()),
            (4, "bl 0x1010".into(), Some(0x1010))
        );
        assert_eq!(of(Architecture::Aarch64, b"\0").0, 4);
    }
}
