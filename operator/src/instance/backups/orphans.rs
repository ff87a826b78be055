//! Backups and restores whose instance does not exist.

use dragonfly_api::{DragonflyBackup, DragonflyRestore};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::sleep;
use tracing::warn;

use super::progress::Progress;
use super::{PATIENCE, POLL, instance_gone};
use crate::instance::state::Context;
use crate::instance::state::runs::Run;
use crate::k8s::Key;

/// Never returns. No task runs for an instance that does not exist, so this tells its runs.
pub async fn fail_orphans(context: &Context) {
    async fn tell<K: Run>(context: &Context) {
        let cache = K::cache(context);
        let is_absent = |key: &&Key| {
            context.instances.get(key, &key.name).is_none()
                && context.clusters.get(key, &key.name).is_none()
        };
        for key in cache.keys().iter().filter(is_absent) {
            for object in cache.of(key).into_iter().filter(|run| !run.status().is_finished()) {
                // One that was applied together with its instance may have come first.
                let age =
                    object.creation_timestamp().map(|time| Timestamp::now().duration_since(time.0));
                let is_over = object.status().instance_uid.is_some()
                    || age.is_some_and(|age| age.unsigned_abs() > PATIENCE);
                let mut run = Progress::new(context, key, K::clone(&object));
                let told = match run.close_if_copy().await {
                    Ok(false) if is_over => run.finish(Err(instance_gone())).await,
                    Ok(false) => {
                        run.note(format!(
                            "Waiting for a Dragonfly named {:?} in this namespace.",
                            key.name
                        ))
                        .await
                    }
                    closed => closed.map(drop),
                };
                told.inspect_err(|error| warn!(%error, "cannot write a {}'s status", K::kind(&())))
                    .ok();
            }
        }
    }
    loop {
        sleep(POLL).await;
        tell::<DragonflyBackup>(context).await;
        tell::<DragonflyRestore>(context).await;
    }
}
