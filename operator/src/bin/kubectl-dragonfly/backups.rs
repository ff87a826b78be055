//! `backup`, `backups` and `restore`.

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use dragonfly_api::{
    BackupChoice, DragonflyBackup, DragonflyBackupSpec, DragonflyRestore, DragonflyRestoreSpec,
    Phase, RestoreSource,
};
use dragonfly_operator::instance::state::runs::Run;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use crate::kubectl::Kubectl;
use crate::requests::{self, Waiting};
use crate::table::{age, or_dash, size, titled};
use crate::{cluster, say};

#[derive(clap::Args)]
pub struct RestoreOptions {
    name: String,
    /// A DragonflyBackup. Unset: the newest in the bucket.
    #[arg(long, conflicts_with_all = ["id", "before"])]
    backup: Option<String>,
    /// The backup with this id in the bucket.
    #[arg(long)]
    id: Option<String>,
    /// The newest that was begun before this time, such as 2026-03-01T12:00:00Z.
    #[arg(long)]
    before: Option<Timestamp>,
    /// The instance's name again. Unset, it is asked for.
    #[arg(long, value_name = "NAME")]
    confirm: Option<String>,
    /// Load it into a pod of its own, and leave the instance alone.
    #[arg(long)]
    test: bool,
    /// Do not back the present data up first.
    #[arg(long)]
    skip_safety_backup: bool,
    #[command(flatten)]
    waiting: Waiting,
}

pub async fn back_up(kubectl: &Kubectl, name: &str, waiting: Waiting) -> Result<()> {
    if cluster::chosen(kubectl, Some(name)).await.is_empty() {
        let instance = requests::able(kubectl, name).await?;
        ensure!(
            instance.spec().is_none_or(|spec| spec.backup.is_some()),
            "{name} has no bucket; set spec.backup.storage"
        );
    }
    let backup = DragonflyBackup::new("", DragonflyBackupSpec { instance: name.into() });
    follow(kubectl, name, backup, waiting).await
}

pub async fn restore(kubectl: &Kubectl, options: RestoreOptions) -> Result<()> {
    let RestoreOptions { name, backup, id, before, mut confirm, test, skip_safety_backup, waiting } =
        options;
    if cluster::chosen(kubectl, Some(&name)).await.is_empty() {
        requests::able(kubectl, &name).await?;
    }
    if confirm.is_none() && !test && std::io::stdin().is_terminal() {
        eprint!("This replaces all of the data of {name}. To go ahead, type its name: ");
        confirm = std::io::stdin().lines().next().transpose()?.map(|line| line.trim().into());
    }
    ensure!(
        test || confirm.as_ref() == Some(&name),
        "this replaces all of the data of {name}; to go ahead, add --confirm {name}"
    );
    let choice = BackupChoice { name: backup, id, before: before.map(Time), ..Default::default() };
    let from = Some(RestoreSource { backup: Some(choice), rdb: None });
    let spec =
        DragonflyRestoreSpec { instance: name.clone(), confirm, from, test, skip_safety_backup };
    follow(kubectl, &name, DragonflyRestore::new("", spec), waiting).await
}

async fn follow<K: Run>(
    kubectl: &Kubectl,
    instance: &str,
    mut run: K,
    waiting: Waiting,
) -> Result<()> {
    (run.meta_mut().name, run.meta_mut().generate_name) = (None, Some(format!("{instance}-")));
    let manifest = json!(run).to_string();
    let created =
        kubectl.run(&["create", "--filename=-", "--output=name"], manifest.as_bytes()).await?;
    let created = created.trim();
    let Some(mut watch) = waiting.begin() else { return say(format!("{created}: requested")) };
    loop {
        let status = kubectl.get::<K>(&[created]).await?.status().clone();
        let news = match status.phase {
            Some(Phase::Complete) => return say(format!("{created}: {}", status.message())),
            Some(Phase::Failed | Phase::Expired) => bail!("{created}: {}", status.message()),
            Some(_) => status.message(),
            None => "Waiting for its turn.",
        };
        ensure!(watch.go_on(news).await, "timed out; it goes on until you delete {created}");
    }
}

pub async fn list(kubectl: &Kubectl, name: Option<&str>) -> Result<()> {
    let mut all: Vec<DragonflyBackup> = kubectl.list(&["dragonflybackups.dragonflydb.io"]).await?;
    let restores: Vec<DragonflyRestore> =
        kubectl.list(&["dragonflyrestores.dragonflydb.io"]).await?;
    all.retain(|backup| name.is_none_or(|name| backup.spec.instance == name));
    if all.is_empty() {
        return say(
            "No DragonflyBackup is here. The bucket may still have backups, which restore finds.",
        );
    }
    all.sort_by_key(|backup| {
        (backup.status().backup.as_ref().map(|it| it.id.clone()), backup.creation_timestamp())
    });
    let row = |backup: &DragonflyBackup| {
        let (status, made) = (backup.status(), backup.status().backup.as_ref());
        let id = made.map(|made| made.id.clone());
        let proofs = restores.iter().map(Run::status).filter(|restore| {
            restore.phase == Some(Phase::Complete)
                && restore.backup.as_ref().map(|it| &it.id) == id.as_ref()
        });
        let proven = proofs.filter_map(|restore| restore.completion_time.clone()).max();
        [
            backup.name_any(),
            backup.spec.instance.clone(),
            or_dash(&status.phase.map(|phase| format!("{phase:?}"))),
            or_dash(&id),
            or_dash(&made.and_then(|made| made.time.as_ref()).map(age)),
            or_dash(&made.and_then(|made| made.keys)),
            or_dash(
                &made.filter(|made| made.bytes > 0).map(|made| size(made.bytes.unsigned_abs())),
            ),
            or_dash(&proven.map(|time| format!("{} ago", age(&time)))),
        ]
    };
    say(titled(
        ["NAME", "INSTANCE", "PHASE", "ID", "AGE", "KEYS", "SIZE", "LOADED"],
        all.iter().map(row),
    ))
}
