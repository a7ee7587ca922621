//! Split DWARF, which leaves functions in `.dwo` files or in one `.dwp`.

use std::cell::OnceCell;
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, SectionId};

use super::sections::{DwarfReader, SectionBytes};
use crate::as_path;
use crate::elf_file::ElfFile;
use crate::finder::Finder;

pub struct SplitFiles<'a> {
    pub storage: &'a SectionBytes,
    pub finder: &'a Finder<'a>,
    /// The file with the skeletons.
    pub file: &'a ElfFile,
    pub packages: OnceCell<Vec<DwarfPackage<DwarfReader<'a>>>>,
}

impl<'a> SplitFiles<'a> {
    pub fn load(
        &self,
        load: &SplitDwarfLoad<DwarfReader<'a>>,
    ) -> Option<Arc<Dwarf<DwarfReader<'a>>>> {
        let mut packages = self.packages.get_or_init(|| self.find_packages()).iter();
        let packed = packages.find_map(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
        let found = packed.or_else(|| self.loose(load));
        if found.is_none() {
            self.finder.warn([format!(
                "{} lacks inlined functions, since .dwo files of its split DWARF are missing or \
                 rebuilt; --debug-dir can point to them, or to a .dwp",
                self.finder.path().display()
            )]);
        }
        found.map(Arc::new)
    }

    fn find_packages(&self) -> Vec<DwarfPackage<DwarfReader<'a>>> {
        let path = self.finder.path().with_added_extension("dwp");
        let parse = |file| {
            let sections = self.storage.keep(file)?;
            let read = |id: SectionId| Ok::<_, gimli::Error>(sections.reader(id, id.dwo_name()));
            DwarfPackage::load(read, sections.reader(SectionId::DebugInfo, None)).ok()
        };
        let mut seen = rustc_hash::FxHashSet::default();
        let files = self.finder.named_by(self.file, &path);
        let distinct = files.filter(|file| seen.insert(file.path.clone()));
        distinct.filter_map(parse).collect()
    }

    fn loose(&self, load: &SplitDwarfLoad<DwarfReader<'a>>) -> Option<Dwarf<DwarfReader<'a>>> {
        let path_in = |text: &Option<DwarfReader<'a>>| {
            as_path(text.as_ref().map_or(&[], |it| it.inner().slice()))
        };
        let path = path_in(&load.comp_dir).join(path_in(&load.path));
        self.finder.named_by(self.file, &path).find_map(|file| {
            let mut dwarf = self.storage.keep(file)?.dwarf(SectionId::dwo_name)?;
            dwarf.make_dwo(&load.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
        })
    }
}
