//! Answers kubectl's own shell completion, which serves bash, zsh, fish and PowerShell alike.

use anyhow::Result;
use dragonfly_api::keys;

use crate::instance::KIND;
use crate::kubectl::Kubectl;
use crate::{cluster, interface, say};

pub const REQUEST: &str = "__complete";
pub const SCRIPT: &str = "#!/bin/sh\nexec kubectl-dragonfly __complete \"$@\"";
/// Tells the shell to offer no file names.
const NO_FILES: &str = ":4";

/// The last of `typed` is the word to complete.
pub async fn answer(typed: &[String]) -> Result<()> {
    let (begun, before) = typed.split_last().map_or(("", typed), |(last, rest)| (last, rest));
    let all = candidates(before, begun).await.unwrap_or_default();
    all.iter().filter(|word| word.starts_with(begun)).try_for_each(say)?;
    say(NO_FILES)
}

async fn candidates(before: &[String], begun: &str) -> Option<Vec<String>> {
    let mut root = interface().no_binary_name(true).ignore_errors(true);
    root.build();
    let matches = root.clone().try_get_matches_from(before).ok()?;
    let kubectl = Kubectl::new(&matches);
    let names = async |args: &[&str]| {
        let listed = kubectl.run(&[args, &["--output=name"]].concat(), b"").await.ok()?;
        let bare = |line: &str| {
            line.split_once('/').filter(|_| args.contains(&"get")).map_or(line, |it| it.1).into()
        };
        Some(listed.lines().map(bare).collect())
    };
    let (command, given) = matches
        .subcommand()
        .map_or((Some(&root), &matches), |(name, given)| (root.find_subcommand(name), given));
    let command = command?;
    let instance = given.try_get_one::<String>("name").ok().flatten();
    let pods = format!(
        "--selector={}=dragonfly,{}={}",
        keys::NAME,
        keys::APP,
        instance.map_or("", |name| name)
    );
    match (before.last().map_or("", String::as_str), command.get_name()) {
        ("-n" | "--namespace", _) => names(&["get", "namespaces"]).await,
        ("--backup", _) => names(&["get", "dragonflybackups.dragonflydb.io"]).await,
        ("--context", _) => names(&["config", "get-contexts"]).await,
        ("-o" | "--output", _) => Some(vec!["json".into(), "yaml".into()]),
        _ if begun.starts_with('-') => {
            let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
            Some(shown.filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect())
        }
        _ if command.has_subcommands() => {
            Some(command.get_subcommands().map(|it| it.get_name().into()).collect())
        }
        (_, "completion") => None,
        (_, "reshard") if instance.is_none() => names(&["get", cluster::KIND]).await,
        (_, "status" | "doctor" | "report" | "restart" | "backup" | "backups" | "restore")
            if instance.is_none() =>
        {
            let clusters = names(&["get", cluster::KIND]).await.unwrap_or_default();
            Some([clusters, names(&["get", KIND]).await?].concat())
        }
        _ if instance.is_none() => names(&["get", KIND]).await,
        ("--pod", _) | (_, "switchover") => names(&["get", "pods", &pods]).await,
        _ => None,
    }
}
