//! A module's state dict: collecting it, and loading one that may not match.

use std::collections::HashSet;
use std::fmt;

use super::module::{Member, Module, walk};
use crate::{Bundle, Context, Error, ErrorKind, Parameter, Result};

/// How a state dict differs from a module, from [`Module::load_state_dict_partly`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The names that only the module has.
    #[doc(alias = "missing_keys")]
    pub missing: Vec<String>,
    /// The names that only the state dict has.
    #[doc(alias = "unexpected_keys")]
    pub unexpected: Vec<String>,
    /// The names whose shapes differ, each with its shape in the state dict and in the module.
    pub misshapen: Vec<(String, Vec<usize>, Vec<usize>)>,
}

impl Mismatch {
    /// Whether everything matched.
    pub fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.unexpected.is_empty() && self.misshapen.is_empty()
    }
}

/// Lists the first names of each kind, and counts the rest.
impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_LISTED: usize = 32;
        let quoted = |names: &[String]| names.iter().map(|name| format!("{name:?}")).collect();
        let misshapen = (self.misshapen.iter())
            .map(|(name, found, wanted)| format!("{name:?} is {found:?} instead of {wanted:?}"));
        let kinds: [(&str, Vec<String>); 3] = [
            ("missing", quoted(&self.missing)),
            ("unexpected", quoted(&self.unexpected)),
            ("misshapen", misshapen.collect()),
        ];
        let mut separator = "";
        for (kind, names) in kinds.iter().filter(|(_, names)| !names.is_empty()) {
            write!(f, "{separator}{kind}: {}", names[..names.len().min(MAX_LISTED)].join(", "))?;
            if names.len() > MAX_LISTED {
                write!(f, " and {} more", names.len() - MAX_LISTED)?;
            }
            separator = "; ";
        }
        if self.is_empty() { f.write_str("all names and shapes match") } else { Ok(()) }
    }
}

struct Entry {
    name: String,
    elements: Parameter,
    is_optional: bool,
}

fn entries(module: &(impl Module + ?Sized)) -> Vec<Entry> {
    let mut entries = Vec::new();
    walk(module, |name, member| {
        let (elements, is_optional) = match member {
            Member::Parameter(parameter) => (parameter, false),
            Member::Buffer(buffer) => (&buffer.elements, buffer.is_optional),
            Member::Mode(_) => return,
        };
        entries.push(Entry { name: name.to_owned(), elements: elements.clone(), is_optional });
    });
    entries
}

/// The parameters and buffers. A tied parameter is there under each of its names.
pub(crate) fn named_elements(module: &(impl Module + ?Sized)) -> Vec<(String, Parameter)> {
    entries(module).into_iter().map(|entry| (entry.name, entry.elements)).collect()
}

/// The same, with a tied parameter only under its first name.
pub(super) fn distinct_elements(module: &(impl Module + ?Sized)) -> Vec<(String, Parameter)> {
    let (mut members, mut seen) = (named_elements(module), HashSet::new());
    members.retain(|(_, member)| seen.insert(member.clone()));
    members
}

pub(super) fn collect(ctx: &Context, module: &(impl Module + ?Sized)) -> Result<Bundle> {
    let mut state = Bundle::new(ctx)?;
    for entry in entries(module) {
        state.add(ctx, &entry.name, &entry.elements.view())?;
    }
    Ok(state)
}

fn compare(entries: &[Entry], state: &Bundle) -> Mismatch {
    let names: HashSet<_> = entries.iter().map(|entry| entry.name.as_str()).collect();
    let present = entries.iter().filter(|entry| state.contains(&entry.name));
    #[expect(clippy::mutable_key_type, reason = "a parameter is hashed by its address")]
    let present: HashSet<_> = present.map(|entry| &entry.elements).collect();
    let unexpected = state.names().chain(state.skipped()).filter(|name| !names.contains(name));
    let mut mismatch =
        Mismatch { unexpected: unexpected.map(str::to_owned).collect(), ..Default::default() };
    for Entry { name, elements, is_optional } in entries {
        match state.shape(name) {
            None if !is_optional && !present.contains(elements) => {
                mismatch.missing.push(name.clone());
            }
            Some(shape) if shape != elements.shape() => {
                mismatch.misshapen.push((name.clone(), shape.into(), elements.shape().into()));
            }
            _ => {}
        }
    }
    mismatch
}

pub(super) fn load(
    ctx: &Context,
    module: &(impl Module + ?Sized),
    state: &Bundle,
    is_strict: bool,
) -> Result<Mismatch> {
    let mut entries = entries(module);
    // The bundle's own error says why it skipped a tensor.
    for name in state.skipped().filter(|name| entries.iter().any(|entry| entry.name == *name)) {
        state.get(name)?;
    }
    let mismatch = compare(&entries, state);
    if is_strict && !mismatch.is_empty() {
        let cause = format!("load_state_dict: the tensors do not match the module: {mismatch}");
        return Err(Error::new(ErrorKind::Format, cause));
    }
    entries.retain(|entry| state.shape(&entry.name) == Some(entry.elements.shape()));
    for Entry { name, elements, .. } in &entries {
        elements.view_mut().writable::<u8>(&format!("load_state_dict: {name:?}"))?;
    }
    for Entry { name, elements, .. } in &entries {
        let dst = &mut elements.view_mut();
        match state.block_format(name) {
            Some(format) => ctx.dequantize_into(&state.get_blocks(name)?, format, dst.dtype(), dst),
            None => ctx.copy(&state.get(name)?, dst),
        }?;
    }
    Ok(mismatch)
}
