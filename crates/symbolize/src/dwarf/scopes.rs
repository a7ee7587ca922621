//! Whole names for C++ functions that have no linkage name. GCC gives none to lambdas and to what
//! is in an anonymous namespace, so that all of a program's lambdas would be one `operator()`.

use gimli::{AttributeValue, DwTag, UnitOffset};
use unspool_symtab::{Dots, demangle};

use super::sections::DwarfUnit;

/// The most scopes around a function, and the most references from an entry to its declaration.
const MAX_DEPTH: usize = 32;

/// What an entry and those that it refers to say of it.
struct Declaration {
    offset: UnitOffset,
    tag: DwTag,
    name: Option<String>,
    /// Whether `name` already has its scopes.
    is_whole: bool,
    line: Option<u64>,
}

fn declaration(unit: DwarfUnit<'_, '_>, mut offset: UnitOffset) -> Option<Declaration> {
    let (mut name, mut line) = (None, None);
    for _ in 0..MAX_DEPTH {
        let entry = unit.entry(offset).ok()?;
        let text = |key| unit.attr_string(entry.attr_value(key)?).ok();
        let linkage =
            text(gimli::DW_AT_linkage_name).filter(|_| entry.tag() == gimli::DW_TAG_subprogram);
        let own = linkage.clone().or_else(|| text(gimli::DW_AT_name));
        if name.is_none() || linkage.is_some() {
            name = own.map(|own| demangle(own.inner().slice(), Dots::MayBeSuffixes).into_owned());
        }
        line = line.or_else(|| entry.attr_value(gimli::DW_AT_decl_line)?.udata_value());
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        match origin.or_else(|| entry.attr_value(gimli::DW_AT_specification)) {
            Some(AttributeValue::UnitRef(next)) if linkage.is_none() => offset = next,
            Some(_) if linkage.is_none() => return None,
            _ => {
                return Some(Declaration {
                    offset,
                    tag: entry.tag(),
                    name,
                    is_whole: linkage.is_some(),
                    line,
                });
            }
        }
    }
    None
}

/// The entries around the one at `target`, outermost first, without the unit's own.
fn ancestors(unit: DwarfUnit<'_, '_>, target: UnitOffset) -> Option<Vec<UnitOffset>> {
    let mut around = Vec::new();
    while around.len() < MAX_DEPTH {
        let mut tree = unit.entries_tree(around.last().copied()).ok()?;
        let (mut children, mut holder) = (tree.root().ok()?.children(), None);
        while let Some(child) = children.next().ok()?
            && child.entry().offset() <= target
        {
            holder = Some(child.entry().offset());
        }
        match holder? {
            holder if holder == target => return Some(around),
            holder => around.push(holder),
        }
    }
    None
}

/// The function's name with its namespaces, classes and enclosing functions.
pub fn whole_name(unit: DwarfUnit<'_, '_>, offset: UnitOffset) -> Option<String> {
    let mut function = declaration(unit, offset)?;
    let mut parts = vec![function.name.take()?];
    let mut around = ancestors(unit, function.offset)?;
    for _ in 0..MAX_DEPTH {
        let Some(scope) = around.pop().filter(|_| !function.is_whole) else {
            break;
        };
        let Some(mut scope) = declaration(unit, scope) else {
            continue;
        };
        let name = scope.name.take();
        match scope.tag {
            gimli::DW_TAG_namespace => parts.push(name.unwrap_or("(anonymous namespace)".into())),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                let is_call = parts.last().is_some_and(|it| it.starts_with("operator()"));
                let kind = if is_call { "lambda" } else { "unnamed" };
                let line = scope.line.or(function.line).unwrap_or(0);
                parts.push(name.unwrap_or_else(|| format!("{{{kind} at line {line}}}")));
            }
            gimli::DW_TAG_subprogram => {
                parts.extend(name);
                // Its own scopes are around its declaration, not around its body.
                around = ancestors(unit, scope.offset)?;
                function = scope;
            }
            _ => {}
        }
    }
    parts.reverse();
    Some(parts.join("::"))
}
