//! What an image's name tells about the server in it.

use dragonfly_api::{Problem, given, keys};

use super::arguments::Flags;
use super::{Blueprint, DEFAULT_IMAGE};
use dragonfly_server::Version;

/// It saves and sends large values in a new form, and ends if it is given one of [`REMOVED`].
const V1_40: Version = Version(1, 40, 0);
/// The first that reads that form. It does not write it.
const V1_39: Version = Version(1, 39, 0);
const REMOVED: [&str; 2] = ["rename_command", "oom_deny_commands"];
const BEFORE_REMOVAL: &str = "docker.dragonflydb.io/dragonflydb/dragonfly:v1.39.0";

pub fn of(blueprint: Blueprint<'_>) -> &str {
    given(&blueprint.spec.image).unwrap_or(blueprint.default_image)
}

/// The repository, and the tag if there is one.
fn split(image: &str) -> (&str, Option<&str>) {
    let name = image.split_once('@').map_or(image, |(name, _)| name);
    let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    tagged.map_or((name, None), |(repository, tag)| (repository, Some(tag)))
}

/// Mirrors keep the official image's path. Another image's tags need not be Dragonfly's.
pub(super) fn is_official(image: &str) -> bool {
    split(image).0.ends_with("dragonflydb/dragonfly")
}

pub(super) fn version(image: &str) -> Option<Version> {
    let (repository, tag) = split(image);
    Version::parse(tag.filter(|_| repository.ends_with("dragonfly"))?)
}

fn removed_flag(flags: &Flags) -> Option<&'static str> {
    REMOVED.into_iter().find(|flag| flags.value(flag).is_some())
}

/// A manifest that works with the Go operator must start here too.
pub fn for_new_instance(flags: &Flags) -> &'static str {
    if removed_flag(flags).is_some() { BEFORE_REMOVAL } else { DEFAULT_IMAGE }
}

pub fn check_arguments(image: &str, flags: &Flags) -> Result<(), Problem> {
    match removed_flag(flags).filter(|_| version(image) >= Some(V1_40)) {
        Some(flag) => Err(Problem::invalid(
            if flags.is_argument(flag) { "spec.args" } else { "spec.env, or spec.envFrom" },
            format!(
                "Dragonfly {V1_40} and later do not start with --{flag}; remove it, or set spec.image to {V1_39}"
            ),
        )),
        None => Ok(()),
    }
}

/// `allowed` is the version that a person has allowed all the same.
pub fn check_change(running: &str, next: &str, allowed: Option<&str>) -> Result<(), Problem> {
    let Some((from, to)) = version(running).zip(version(next)) else { return Ok(()) };
    if from < V1_40 || to >= V1_39 || allowed.and_then(Version::parse) == Some(to) {
        return Ok(());
    }
    Err(Problem {
        reason: "UnsafeDowngrade",
        field: "spec.image".into(),
        cure: format!(
            "{to} can neither sync nor load values over 64 KB from {from}; go to {V1_39} first, and on from there once it is Ready. If there are no such values, set the annotation {}={to}",
            keys::ALLOW_DOWNGRADE
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::arguments::FROM_ENV_FROM;

    #[test]
    fn a_rollback_past_the_new_format_needs_a_persons_word() {
        let passes = |from: &str, to: &str, allowed| {
            let image = |tag| format!("mirror:5000/dragonflydb/dragonfly:{tag}");
            check_change(&image(from), &image(to), allowed).is_ok()
        };
        assert!(
            !passes("v1.40.1", "v1.38.1", None) && !passes("v1.41.0", "v1.34.2@sha256:1", None)
        );
        assert!(!passes("v1.40.1", "v1.38.1", Some("v1.38.0")));
        assert!(passes("v1.40.1", "v1.38.1", Some("v1.38.1")));
        assert!(passes("v1.40.1", "v1.39.0", None) && passes("v1.39.0", "v1.27.1", None));
        assert!(passes("v1.38.1", "v1.40.1", None) && passes("v1.40.1", "latest", None));
    }

    #[test]
    fn a_flag_that_is_gone_keeps_a_new_instance_on_a_server_that_has_it() {
        let from_env_from = [(format!("{FROM_ENV_FROM}DFLY_rename_command"), "FLUSHALL=".into())];
        for (flags, field) in [
            (Flags::new(&["--rename_command=FLUSHALL=".into()], &[], &[].into()), "spec.args"),
            (Flags::new(&[], &[], &from_env_from.into()), "spec.envFrom"),
        ] {
            assert!(check_arguments(for_new_instance(&flags), &flags).is_ok());
            let problem = check_arguments(DEFAULT_IMAGE, &flags).unwrap_err();
            assert!(problem.field.contains(field) && problem.cure.contains("--rename_command"));
        }
    }
}
