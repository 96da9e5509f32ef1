//! Moving a module's tensors into a writable bundle, alone or with its optimiser's state.

use std::collections::HashSet;

use super::module::Module;
use super::state::{Mismatch, distinct_elements};
use crate::{Context, Error, ErrorKind, Field, Parameter, Result, SharedName, TensorRef};
use crate::{View, WritableBundle};

/// What the names of an optimiser's state start with.
pub(crate) const OPTIMIZER_PREFIX: &str = "optimizer.";

/// Whether the bundle is new, and starts with the caller's values.
#[derive(Clone, Copy)]
pub(crate) enum Sharing {
    Create,
    Open,
}

/// A move that has its bundle and all that it needs, and has changed nothing yet.
pub(crate) struct Move {
    pub bundle: WritableBundle,
    homes: Vec<(String, Parameter, View<'static>)>,
}

impl Move {
    /// `state` is the optimiser's, if there is one: each tensor, with its value unless that is zero.
    pub fn prepare(
        ctx: &Context,
        sharing: Sharing,
        name: &SharedName<'_>,
        module: &(impl Module + ?Sized),
        state: &[(Field, Option<&TensorRef>)],
    ) -> Result<Self> {
        let members = distinct_elements(module);
        if let Some((name, _)) = members.iter().find(|(_, member)| member.has_moved()) {
            return Err(already_shared(name));
        }
        let own = members.iter().map(|(name, x)| Field::new(name, x.dtype(), x.shape()));
        let fields = Vec::from_iter(own.chain(state.iter().map(|(field, _)| field.clone())));
        let bundle = match sharing {
            Sharing::Create => {
                let views = Vec::from_iter(members.iter().map(|(_, member)| member.view()));
                let values = views.iter().map(|view| Some(&**view));
                let initial = Vec::from_iter(values.chain(state.iter().map(|&(_, value)| value)));
                WritableBundle::create_with(ctx, name, &fields, &initial)?
            }
            Sharing::Open => {
                let bundle = WritableBundle::open(ctx, name.clone())?;
                check_fields(&bundle, &fields, !state.is_empty())?;
                bundle
            }
        };
        let homes = members.into_iter().map(|(name, member)| {
            let home = View::new(bundle.get(&name)?.alias(ctx)?, true);
            Ok((name, member, home))
        });
        Ok(Self { homes: homes.collect::<Result<_>>()?, bundle })
    }

    pub fn finish(self) -> Result<WritableBundle> {
        for (name, parameter, home) in &self.homes {
            if !parameter.move_to(home) {
                return Err(already_shared(name)); // by another thread, just now
            }
        }
        Ok(self.bundle)
    }
}

pub(super) fn move_module(
    ctx: &Context,
    sharing: Sharing,
    name: &SharedName<'_>,
    module: &(impl Module + ?Sized),
) -> Result<WritableBundle> {
    let bundle = Move::prepare(ctx, sharing, name, module, &[])?.finish()?;
    // The cache would keep the private copies.
    ctx.empty_cache().map(|()| bundle)
}

fn already_shared(name: &str) -> Error {
    let remedy = "to share a module with its optimiser, call only the optimiser's method";
    Error::new(ErrorKind::Argument, format!("{name:?} is in shared memory already: {remedy}"))
}

fn check_fields(bundle: &WritableBundle, fields: &[Field], has_optimizer: bool) -> Result<()> {
    let wanted: HashSet<_> = fields.iter().map(|field| field.name.as_str()).collect();
    let is_ignored = |name: &str| !has_optimizer && name.starts_with(OPTIMIZER_PREFIX);
    let unexpected = bundle.names().filter(|name| !wanted.contains(name) && !is_ignored(name));
    let mut mismatch =
        Mismatch { unexpected: unexpected.map(str::to_owned).collect(), ..Default::default() };
    for Field { name, dtype, shape, .. } in fields {
        if !bundle.contains(name) {
            mismatch.missing.push(name.clone());
            continue;
        }
        let found = bundle.get(name)?;
        if found.dtype() != *dtype {
            let cause = format!("open_shared: {name:?} is {}, expected {dtype}", found.dtype());
            return Err(Error::new(ErrorKind::DType, cause));
        }
        if found.shape() != shape {
            mismatch.misshapen.push((name.clone(), found.shape().into(), shape.clone()));
        }
    }
    if mismatch.is_empty() {
        return Ok(());
    }
    let cause = format!("open_shared: the shared tensors do not match: {mismatch}");
    Err(Error::new(ErrorKind::Format, cause))
}
