//! Where a function is defined. Its inlined calls, copies and parts all lead to the same place.

use std::collections::hash_map::Entry;
use std::path::{Component, PathBuf};
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::sections::{DwarfReader, DwarfUnit};
use crate::{as_path, last_of};

/// The most references from an entry to its declaration.
const MAX_REFERENCES: usize = 16;

/// The units of one file that references have led to.
#[derive(Default)]
struct Units<'a> {
    starts: Vec<usize>,
    parsed: FxHashMap<usize, Rc<gimli::Unit<DwarfReader<'a>>>>,
}

impl<'a> Units<'a> {
    fn holding(
        &mut self,
        dwarf: &Dwarf<DwarfReader<'a>>,
        offset: DebugInfoOffset,
    ) -> Option<(Rc<gimli::Unit<DwarfReader<'a>>>, UnitOffset)> {
        if self.starts.is_empty() {
            let mut headers = dwarf.units();
            let next = || Some(headers.next().ok()??.offset().0);
            self.starts.extend(std::iter::from_fn(next));
        }
        let start = *last_of(&self.starts, |&it| it < offset.0)?;
        if let Entry::Vacant(entry) = self.parsed.entry(start) {
            let header = dwarf.debug_info.header_from_offset(DebugInfoOffset(start));
            entry.insert(Rc::new(dwarf.unit(header.ok()?).ok()?));
        }
        let unit = self.parsed[&start].clone();
        Some((unit, UnitOffset(offset.0 - start)))
    }
}

/// Follows references within a file, and into the one that it shares with others.
#[derive(Default)]
pub struct DeclarationFinder<'a> {
    own: Units<'a>,
    shared: Units<'a>,
}

impl<'a> DeclarationFinder<'a> {
    /// Looks at a function in the unit that declares it, which after link-time optimization is
    /// not the one with its code.
    pub fn at_home<T>(
        &mut self,
        unit: DwarfUnit<'a, '_>,
        mut offset: UnitOffset,
        look: impl FnOnce(DwarfUnit<'a, '_>, UnitOffset) -> Option<T>,
    ) -> Option<T> {
        for _ in 0..MAX_REFERENCES {
            let entry = unit.entry(offset).ok()?;
            match entry.attr_value(gimli::DW_AT_abstract_origin) {
                Some(AttributeValue::UnitRef(next)) => offset = next,
                Some(AttributeValue::DebugInfoRef(target))
                    if unit.dwarf.file_type == gimli::DwarfFileType::Main =>
                {
                    let (home, within) = self.own.holding(unit.dwarf, target)?;
                    return look(UnitRef::new(unit.dwarf, &home), within);
                }
                _ => break,
            }
        }
        look(unit, offset)
    }

    /// The file, which is empty in split DWARF, and the line.
    pub fn find(
        &mut self,
        first: DwarfUnit<'a, '_>,
        mut offset: UnitOffset,
    ) -> Option<(String, u64)> {
        let (mut file, mut line) = (None, None);
        let (mut dwarf, mut other) = (first.dwarf, None);
        for _ in 0..MAX_REFERENCES {
            let held: Option<Rc<_>> = other.clone();
            let unit = UnitRef::new(dwarf, held.as_deref().unwrap_or(first.unit));
            let entry = unit.entry(offset).ok()?;
            line = line.or_else(|| entry.attr_value(gimli::DW_AT_decl_line)?.udata_value());
            if let (None, Some(AttributeValue::FileIndex(index))) =
                (&file, entry.attr_value(gimli::DW_AT_decl_file))
            {
                file = Some(path_of(unit, index).unwrap_or_default());
            }
            let is_whole = dwarf.file_type != gimli::DwarfFileType::Dwo;
            let next = entry.attr_value(gimli::DW_AT_abstract_origin);
            let target = match next.or_else(|| entry.attr_value(gimli::DW_AT_specification)) {
                _ if file.is_some() && line.is_some() => break,
                Some(AttributeValue::UnitRef(next)) => {
                    offset = next;
                    continue;
                }
                Some(AttributeValue::DebugInfoRef(target)) if is_whole => target,
                Some(AttributeValue::DebugInfoRefSup(target)) => {
                    dwarf = dwarf.sup()?;
                    target
                }
                _ => break,
            };
            let units = match std::ptr::eq(dwarf, first.dwarf) {
                true => &mut self.own,
                false => &mut self.shared,
            };
            let (unit, within) = units.holding(dwarf, target)?;
            (other, offset) = (Some(unit), within);
        }
        Some((file.unwrap_or_default(), line?))
    }
}

/// Units reach one header by different ways, so the path has no `..`.
fn path_of(unit: DwarfUnit<'_, '_>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text = |value| unit.attr_string(value).ok();
    let folder = file.directory(header).and_then(text);
    let parts = [unit.comp_dir.clone(), folder, text(file.path_name())];
    let (parts, mut path) = (parts.iter().flatten(), PathBuf::new());
    for part in parts.flat_map(|it| as_path(it.inner().slice()).components()) {
        match part {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            _ => path.push(part),
        }
    }
    Some(path.to_string_lossy().into())
}
