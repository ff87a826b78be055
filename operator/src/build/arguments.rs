//! Reads the server's flags as it will: from `DFLY_` variables, then from arguments, which win.

use std::collections::BTreeMap;
use std::ops::Range;

use dragonfly_api::{DragonflySpec, Problem, quantity};
use k8s_openapi::api::core::v1::{EnvVar, ResourceRequirements};

pub const DOOR_VARIABLE: &str = "DFLY_maxclients";
/// Dragonfly's own default.
pub const DEFAULT_MAX_CLIENTS: u32 = 64_000;

/// Begins the key, among the [`Variables`], of one that comes from `envFrom`.
pub const FROM_ENV_FROM: &str = "envFrom:";

pub type Variables = BTreeMap<String, String>;

/// A container's arguments and variables, with `$(VAR)` expanded wherever the value is known.
pub struct Flags {
    args: Vec<String>,
    env: Variables,
}

impl Flags {
    /// Those that the user gives.
    pub fn of(spec: &DragonflySpec, fetched: &Variables) -> Self {
        let mut known = resource_variables(&spec.env, spec.resources.as_ref());
        known.extend(fetched.clone());
        Self::new(&spec.args, &spec.env, &known)
    }

    pub fn new(args: &[String], env: &[EnvVar], fetched: &Variables) -> Self {
        let bulk = fetched.iter().filter_map(|(key, value)| {
            Some((key.strip_prefix(FROM_ENV_FROM)?.into(), value.clone()))
        });
        let mut known: Variables = bulk.collect();
        for variable in env {
            let value = match &variable.value_from {
                None => expand(variable.value.as_deref().unwrap_or_default(), &known),
                Some(_) => fetched
                    .get(&variable.name)
                    .cloned()
                    .unwrap_or_else(|| format!("$({})", variable.name)),
            };
            known.insert(variable.name.clone(), value);
        }
        Self { args: args.iter().map(|arg| expand(arg, &known)).collect(), env: known }
    }

    /// Each use of a flag that takes a value: the arguments that it spans, and the value.
    fn uses<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = (Range<usize>, &'a str)> {
        self.args.iter().enumerate().filter_map(move |(at, arg)| {
            let rest =
                arg.strip_prefix("--").or_else(|| arg.strip_prefix('-'))?.strip_prefix(flag)?;
            match rest.strip_prefix('=') {
                Some(value) => Some((at..at + 1, value)),
                None if rest.is_empty() => {
                    Some((at..at + 2, self.args.get(at + 1).map_or("", String::as_str)))
                }
                None => None,
            }
        })
    }

    pub fn value<'a>(&'a self, flag: &'a str) -> Option<&'a str> {
        let argument = self.uses(flag).last().map(|(_, value)| value);
        argument.or_else(|| self.env.get(&format!("DFLY_{flag}")).map(String::as_str))
    }

    pub fn is_argument(&self, flag: &str) -> bool {
        self.uses(flag).next().is_some()
    }

    pub fn is_switched_off(&self, flag: &str) -> bool {
        self.uses(&format!("no{flag}")).next().is_some()
            || self.value(flag).is_some_and(|value| {
                ["0", "f", "false", "n", "no"].contains(&value.to_lowercase().as_str())
            })
    }

    /// Whether flags may come from somewhere that cannot be read here.
    pub fn has_hidden_flags(&self) -> bool {
        ["flagfile", "fromenv", "tryfromenv"].iter().any(|flag| self.value(flag).is_some())
            || self.args.iter().any(|arg| arg.trim_start_matches('-').starts_with("$("))
    }
}

/// The variables that take one of the container's own limits or requests.
pub fn resource_variables(env: &[EnvVar], resources: Option<&ResourceRequirements>) -> Variables {
    let resolve = |variable: &EnvVar| {
        let field = variable.value_from.as_ref()?.resource_field_ref.as_ref()?;
        field
            .container_name
            .as_ref()
            .is_none_or(|name| name.is_empty() || name == super::pod::CONTAINER)
            .then_some(())?;
        let amount = match field.resource.split_once('.')? {
            ("limits", name) => resources?.limits.as_ref()?.get(name)?,
            (_, name) => resources?.requests.as_ref()?.get(name)?,
        };
        // The API server writes 0 for none.
        let divisor =
            field.divisor.as_ref().and_then(|it| quantity::value(&it.0)).filter(|it| *it > 0.0);
        let value = (quantity::value(&amount.0)? / divisor.unwrap_or(1.0)).ceil();
        Some((variable.name.clone(), value.to_string()))
    };
    env.iter().filter_map(resolve).collect()
}

/// Kubernetes' rules: `$$` is a dollar sign, and a reference to nothing stays as it is.
fn expand(text: &str, known: &Variables) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        let reference = after.strip_prefix('(').and_then(|inner| inner.split_once(')'));
        let (value, remainder) =
            match reference.and_then(|(name, remainder)| Some((known.get(name)?, remainder))) {
                Some((value, remainder)) => (value.as_str(), remainder),
                None => ("$", after.strip_prefix('$').unwrap_or(after)),
            };
        expanded += value;
        rest = remainder;
    }
    expanded + rest
}

/// The user's arguments and variables without their client limit, which would hold the door open.
pub(super) struct WithDoor {
    pub args: Vec<String>,
    pub env: Vec<EnvVar>,
    pub max_clients: u32,
}

pub(super) fn install_door(spec: &DragonflySpec, flags: &Flags) -> Result<WithDoor, Problem> {
    let spans: Vec<_> = flags.uses("maxclients").map(|(span, _)| span).collect();
    let max_clients = match flags.value("maxclients") {
        None => DEFAULT_MAX_CLIENTS,
        Some(value) => value.trim().parse().ok().filter(|limit| *limit > 0).ok_or_else(|| {
            let field = if spans.is_empty() { "spec.env[DFLY_maxclients]" } else { "spec.args[--maxclients]" };
            Problem::invalid(field, "must be a whole number above 0, given directly or by a variable with a value, secretKeyRef or configMapKeyRef")
        })?,
    };
    let kept =
        spec.args.iter().enumerate().filter(|(at, _)| !spans.iter().any(|span| span.contains(at)));
    let mut args: Vec<_> = kept.map(|(_, arg)| arg.clone()).collect();
    if flags.has_hidden_flags() {
        // They would beat the variable. A later argument beats them.
        args.push("--maxclients=0".into());
    }
    let env = spec.env.iter().filter(|variable| variable.name != DOOR_VARIABLE).cloned().collect();
    Ok(WithDoor { args, env, max_clients })
}
