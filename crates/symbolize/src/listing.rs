//! The instructions of some functions of a mapped file, each with its source.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter};
use object::Architecture::{self, Aarch64, I386, X86_64};
use object::Object;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use crate::bundled::Bundled;
use crate::finder::Finder;
use crate::root::{Machine, ProcessRoot};
use crate::sites::{Region, Site};
use crate::{CaptureIndex, NameOptions, bundled, file_names, lossy};

/// Of a longer function, only the start is listed.
const MAX_FUNCTION: u64 = 4 << 20;

/// A function at an instruction, with the file and the line that it is at.
pub type InlineScope = (String, Option<(String, u32)>);

/// One instruction.
pub struct Instruction {
    /// Where it is in the file, and how many bytes it has.
    pub offsets: Range<u64>,
    /// In the file's own numbering.
    pub address: u64,
    /// In the syntax of the GNU assembler.
    pub text: String,
    /// The function that it calls or jumps to, if that is another.
    pub target: Option<String>,
    /// The function of the machine code, and then those that are inlined here.
    pub scopes: Vec<InlineScope>,
}

/// The length and the text of the first instruction, and the address that it branches to.
fn decode(arch: Architecture, code: &[u8], address: u64) -> (usize, String, Option<u64>) {
    if arch == Aarch64 {
        let Ok(it) = InstDecoder::default().decode(&mut U8Reader::new(code)) else {
            return (4, "(unknown)".into(), None);
        };
        let target = it.operands.iter().find_map(|operand| match *operand {
            Operand::PCOffset(distance) if it.opcode != Opcode::ADRP => Some(distance),
            _ => None,
        });
        let target = target.map(|it| address.wrapping_add_signed(it));
        let (text, is_branch) = (it.to_string(), matches!(it.opcode, Opcode::B | Opcode::BL));
        return match text.split_once('$').zip(target) {
            Some(((start, _), to)) => (4, format!("{start}{to:#x}"), is_branch.then_some(to)),
            None => (4, text, None),
        };
    }
    let bits = if arch == I386 { 32 } else { 64 };
    let it = Decoder::with_ip(bits, code, address, DecoderOptions::NONE).decode();
    let (mut formatter, mut text) = (GasFormatter::new(), String::new());
    let style = formatter.options_mut();
    style.set_uppercase_hex(false);
    style.set_branch_leading_zeros(false);
    style.set_rip_relative_addresses(true);
    style.set_first_operand_char_index(7);
    formatter.format(&it, &mut text);
    let target = Some(it.near_branch_target()).filter(|&it| it != 0);
    (it.len().max(1), text, target)
}

/// The functions of a module that hold these offsets, in order. The error reads on from the file's name.
pub fn list(
    index: &CaptureIndex<'_>,
    module: u32,
    offsets: &[u64],
    options: &NameOptions,
) -> Result<Vec<Vec<Instruction>>, String> {
    let process = index.user_of(module).ok_or("is not mapped")?;
    let host = Machine::new(index, &*options.files);
    let finder = Finder::new(
        index,
        options,
        ProcessRoot::new(index, &host, process),
        module,
    );
    let file = finder.mapped_file().map_err(|it| it.to_string())?;
    let elf = object::File::parse(file.bytes()).map_err(|it| format!("cannot be read ({it})"))?;
    let segments = (file.segments()).map_err(|it| format!("cannot be read ({it})"))?;
    let arch = elf.architecture();
    if ![X86_64, I386, Aarch64].contains(&arch) {
        return Err(format!("is for {arch:?}, which cannot be disassembled"));
    }
    let site = |&offset: &u64| Site {
        place: Region::File(module),
        offset,
        is_return: false,
    };
    let find = |bundled: &Bundled, offsets: &[u64]| {
        let sites = Vec::from_iter(offsets.iter().map(site));
        let answers = file_names::find(&finder, bundled, &sites);
        let each = answers.sites.into_iter().map(Rc::new);
        let each = each.flat_map(|it| std::iter::repeat_n(it.clone(), it.sites));
        let found = BTreeMap::from_iter(offsets.iter().copied().zip(each));
        answers.trouble.map_or(Ok(found), |it| Err(it.to_string()))
    };
    let bundled = bundled::by_module(index, &mut Vec::new()).remove(&module);
    let sampled = find(&bundled.unwrap_or_default(), offsets)?.into_values();
    let bounds = BTreeMap::from_iter(sampled.map(|it| (it.start, it.len.clamp(1, MAX_FUNCTION))));
    // Each instruction, with the offset that it leaves its function for.
    let disassemble = |(start, len): (u64, u64)| {
        let mut next = start;
        Vec::from_iter(std::iter::from_fn(|| {
            let offset = Some(next).filter(|it| it - start < len)?;
            let code = (file.bytes()).get(offset.checked_sub(file.base)? as usize..)?;
            let address = segments.address_of(offset).filter(|_| !code.is_empty())?;
            let (length, text, target) = decode(arch, code, address);
            let target = target.map(|it| offset.wrapping_add(it.wrapping_sub(address)));
            next += length as u64;
            let target = target.filter(|it| it.wrapping_sub(start) >= len);
            Some((offset..next, address, text, target))
        }))
    };
    let functions = Vec::from_iter(bounds.into_iter().map(disassemble));
    // The capture names only what was sampled, and not all that is called.
    let places = (functions.iter().flatten()).flat_map(|it| [Some(it.0.start), it.3]);
    let answers = find(&Bundled::default(), &Vec::from_iter(places.flatten()))?;
    let unnamed = lossy(crate::base_name(finder.module.path));
    let scope = |it: &crate::found::FoundFrame| match &it.name[..] {
        "" => (unnamed.clone(), it.source.clone()),
        name => (name.into(), it.source.clone()),
    };
    let name_at =
        |offset| Some(answers[&offset].frames[0].name.clone()).filter(|it| !it.is_empty());
    let instruction =
        |(offsets, address, text, target): (Range<u64>, _, _, Option<u64>)| Instruction {
            scopes: answers[&offsets.start].frames.iter().map(scope).collect(),
            target: target.and_then(name_at),
            offsets,
            address,
            text,
        };
    let listing = |all: Vec<_>| all.into_iter().map(instruction).collect();
    Ok(functions.into_iter().map(listing).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_shows_its_target_on_each_architecture() {
        let of = |arch, code: &[u8]| decode(arch, code, 0x1000);
        let call = of(X86_64, b"\xe8\x0b\0\0\0");
        assert_eq!(call, (5, "call   0x1010".into(), Some(0x1010)));
        assert_eq!(of(I386, b"\x40"), (1, "inc    %eax".into(), None));
        let call = of(Aarch64, &0x9400_0004_u32.to_le_bytes());
        assert_eq!(call, (4, "bl 0x1010".into(), Some(0x1010)));
        assert_eq!(of(Aarch64, b"\0").0, 4);
    }
}
