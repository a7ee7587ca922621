//! New addresses for a capture's stacks, which bring their names along.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use unspool_capture::Role;
use unspool_capture::places::{Owner, Place, PlaceFrame, Places};
use unspool_symbolize::{FunctionKind, Names, SourceFrame};

use super::scrub::Scrubber;
use crate::base_name;

#[derive(Default)]
pub(super) struct Code {
    pub places: Places,
    /// Those that keep their own addresses.
    pub in_kernel: FxHashMap<u64, Place>,
    /// By site.
    pub addresses: Vec<u64>,
    pub libraries: BTreeSet<String>,
    pub sources: BTreeSet<String>,
}

fn owner(kind: FunctionKind, frame: &SourceFrame) -> Owner {
    Owner::Runtime(match kind {
        FunctionKind::User => return Owner::User,
        FunctionKind::Kernel => return Owner::Kernel,
        FunctionKind::Language if frame.is_enclosing => Role::Enclosing,
        FunctionKind::Language => Role::Language,
        FunctionKind::Stub => Role::Stub,
        FunctionKind::Gap => Role::Gap,
        FunctionKind::Task => Role::Task,
        FunctionKind::Seam => Role::Seam,
        _ => Role::Generated,
    })
}

impl Code {
    /// Gives the next site its address, which is `own` if there is one.
    pub fn add(&mut self, names: &Names, scrubber: &Scrubber, own: Option<u64>) {
        let (frames, mut place) = (names.at(self.addresses.len() as u32), Place::default());
        if let Some(outer) = frames.first() {
            let function = &names.functions[outer.function as usize];
            (place.owner, place.first_line) = (owner(function.kind, outer), function.first_line);
            place.library = scrubber.clean_path(names.text(function.library));
        }
        for frame in frames {
            let function = &names.functions[frame.function as usize];
            let library = base_name(names.text(function.library));
            // A language's namesakes are told apart again by their files. Code with no name is called after its library.
            let name = if function.kind == FunctionKind::Language {
                function.plain_name()
            } else {
                &function.name
            };
            let is_plain = function.plain_len == name.len()
                && (library.is_empty() || !name.starts_with(&format!("{library}+0x")));
            let name = if is_plain {
                scrubber.without_homes(name)
            } else {
                scrubber.clean(name)
            };
            let file = scrubber.clean_path(names.text(frame.file));
            self.sources.extend(
                Some(&file)
                    .filter(|it| !it.is_empty() && !self.sources.contains(*it))
                    .cloned(),
            );
            place.frames.push(PlaceFrame {
                name,
                file,
                line: frame.line,
                is_part: frame.is_part,
            });
        }
        self.libraries.extend(
            (place.owner == Owner::User && !place.library.is_empty())
                .then(|| place.library.clone()),
        );
        self.addresses.push(match own {
            Some(address) => {
                self.in_kernel.entry(address).or_insert(place);
                address
            }
            None => self.places.address(place),
        });
    }
}
