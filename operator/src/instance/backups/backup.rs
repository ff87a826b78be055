//! One backup: a replica saves to its own volume, or else the master, and a Job uploads that.

use std::time::Duration;

use dragonfly_api::job::{
    Action, BACKUP_PREFIX, Failure, Prune, SAFETY_SUFFIX, id_time, shard_folder,
};
use dragonfly_api::{BackupInfo, DragonflyBackup, Phase, RunStatus};
use dragonfly_planner::{Role, Server};
use dragonfly_server::{self as server, Reading, Session};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::progress::Progress;
use super::{Backups, POLL, Stop, Work, check_volume, synced_pods};
use crate::instance::state::live_read;
use crate::instance::state::runs::{Run, purpose};
use crate::k8s::request::{APPLY, SERVER_CONFIG};

/// For a pod whose save a failover or a restart has spoilt to be in sync again.
const RESYNC: Duration = Duration::from_secs(120);
/// For a replica to get the writes that came before the request.
const CATCH_UP: Duration = Duration::from_secs(30);

impl Work for DragonflyBackup {
    async fn advance(backups: &Backups<'_>, run: &mut Progress<'_, Self>) -> Result<String, Stop> {
        if run.phase() == Phase::Pending {
            if let (Some(shard), None) = (backups.shard_of(), backups.whole(&run.object)?) {
                let cure = format!(
                    "One shard cannot be backed up alone. Name its cluster, {}.",
                    shard.cluster
                );
                return Err(Failure::new("Shard", cure).into());
            }
            let (storage, pod) = backups
                .wait_until(run, |state, spec| {
                    let cure =
                        "The instance has no bucket. Set its spec.backup.storage, and ask again.";
                    let backup =
                        spec.backup.as_ref().ok_or_else(|| Failure::new("NoStorage", cure))?;
                    check_volume(spec)?;
                    let best = synced_pods(state).min_by_key(|(_, is_replica)| !is_replica);
                    let found = best.map(|(pod, _)| (backup.storage.clone(), pod.name_any()));
                    Ok(found.ok_or("a pod that has the data and a volume of its own".into()))
                })
                .await?;
            backups.check_secrets(&storage).await?;
            (run.status.storage, run.status.pod, run.status.cleanup_due) =
                (Some(storage), Some(pod), true);
            run.enter(Phase::Saving, format!("{} is saving to its volume.", run.pod())).await?;
        }
        if run.phase() == Phase::Saving {
            let backup = backups.save(run).await?;
            let message = format!(
                "Uploading {} keys from the volume of {}.",
                backup.keys.unwrap_or(0),
                run.pod()
            );
            run.status.backup = Some(backup);
            run.enter(Phase::Uploading, message).await?;
        }
        let upload = Action::Upload(run.status.backup.clone().unwrap_or_default());
        let stored = backups.run_job(run, BACKUP_PREFIX, upload).await?.backup;
        run.status.backup = Some(stored.unwrap_or_default());
        Ok(stored_message(&run.status))
    }

    async fn advance_shards(
        backups: &Backups<'_>,
        run: &mut Progress<'_, Self>,
    ) -> Result<String, Stop> {
        backups.back_up_shards(run).await
    }

    async fn clean(backups: &Backups<'_>, run: &mut Progress<'_, Self>) -> Result<(), Stop> {
        let prune = match backups.whole(&run.object) {
            Ok(None) => backups.prune(&run.status),
            // One part prunes, once it is known whether the whole counts.
            Ok(Some(whole)) if whole.number == 0 => {
                let ended = backups.await_whole(&run.object, RunStatus::is_finished).await;
                ended.ok().and_then(|whole| backups.prune(&whole))
            }
            _ => None,
        };
        let pruned = backups.run_job(run, BACKUP_PREFIX, Action::Clean(prune)).await?.pruned;
        let (context, key) = (backups.context, &backups.owner_key());
        for gone in context.backups.of(key) {
            let is_pruned = gone.status().backup.as_ref().is_some_and(|it| pruned.contains(&it.id));
            match gone.purpose() {
                _ if !is_pruned || gone.status().phase != Some(Phase::Complete) => {}
                Some(_) => backups.delete(&*gone).await?,
                // GitOps would create it again, and it would run.
                None => {
                    let live: Self = APPLY.read(context.api(key).get(&gone.name_any())).await?;
                    Progress::new(context, key, live).expire().await?
                }
            }
        }
        Ok(())
    }
}

pub(super) fn stored_message(status: &RunStatus) -> String {
    let url = status.storage.as_ref().map_or("", |storage| storage.url.trim_end_matches('/'));
    let stored = status.backup.clone().unwrap_or_default();
    format!("Stored {} keys in {url}/{}.", stored.keys.unwrap_or(0), stored.folder)
}

impl Backups<'_> {
    /// Completes an id that is only a time so far, and gives it its folder.
    pub(super) fn name_backup(&self, backup: &mut BackupInfo, run: &DragonflyBackup) {
        let suffix = if run.purpose() == Some(purpose::SAFETY) { SAFETY_SUFFIX } else { "" };
        backup.id = format!("{}-{}{suffix}", backup.id, run.tag());
        backup.folder =
            format!("{}/{}/{}/{}", self.key.namespace, self.key.name, self.uid, backup.id);
    }

    /// Retention covers the folder that has this backup, so a clone or a namesake deletes nothing of
    /// another's.
    fn prune(&self, status: &RunStatus) -> Option<Prune> {
        let instance = match self.shard_of() {
            Some(_) => self.cluster().ok()?.as_instance().into(),
            None => self.subject()?,
        };
        let retention = instance.spec.as_ref().ok()?.backup.as_ref()?.retention.clone()?;
        let own = status.storage.as_ref()?.url.split('/').nth(2);
        let (folder, _) = status.backup.as_ref()?.folder.rsplit_once('/')?;
        // Which backup a restore takes may not be known yet, and its path may be spelt otherwise.
        let is_being_read = self.context.restores.all().iter().any(|restore| {
            let bucket = restore.status().storage.as_ref().map(|it| it.url.split('/').nth(2));
            let is_near = restore.namespace().as_ref() == Some(&self.key.namespace);
            !restore.status().is_finished() && bucket.map_or(is_near, |bucket| bucket == own)
        });
        let latest = self.context.runs(&self.owner_key()).latest(&instance);
        let proven = latest.last_test.and_then(|test| test.id);
        let is_due = status.phase == Some(Phase::Complete)
            && status.instance_uid == instance.metadata.uid
            && !is_being_read;
        is_due.then(|| Prune { folder: folder.into(), retention, proven })
    }

    async fn save(&self, run: &Progress<'_, DragonflyBackup>) -> Result<BackupInfo, Failure> {
        let (pod, tag, began) = (run.pod(), run.object.tag(), Instant::now());
        let mut backup = loop {
            let why = match self.save_once(&pod, &format!("{BACKUP_PREFIX}{tag}")).await {
                Ok(Some(backup)) => break backup,
                Err(error) if error.is_answer() && !error.to_string().contains("LOADING") => {
                    format!("{error}. Its volume needs room for one more snapshot")
                }
                _ if began.elapsed() < RESYNC => {
                    sleep(POLL).await;
                    continue;
                }
                _ => "it did not stay in sync. Ask again once the instance is Ready".into(),
            };
            return Err(Failure::new("SaveFailed", format!("{pod} could not save: {why}.")));
        };
        self.name_backup(&mut backup, &run.object);
        if let Some(whole) = self.whole(&run.object)? {
            let BackupInfo { id, folder, shards, slots, .. } =
                whole.run.status().backup.clone().unwrap_or_default();
            let folder = format!("{folder}/{}", shard_folder(whole.number, slots.len()));
            backup = BackupInfo { id, folder, shards, slots, ..backup };
        }
        Ok(backup)
    }

    /// None if the pod did not have all of the instance's data throughout.
    async fn save_once(&self, pod: &str, name: &str) -> Result<Option<BackupInfo>, server::Error> {
        let Some(session) = self.session(pod).await? else { return Ok(None) };
        let Some(before) = self.caught_up(&session).await? else { return Ok(None) };
        let saved = session.save_as(name).await?;
        // On the same connection, so it is the same process.
        let after = session.read().await?;
        let (first, last) = (&before.server, &after.server);
        if !last.is_complete() || last.replid != first.replid || last.source != first.source {
            return Ok(None);
        }
        let expiring = (first.keys - first.lasting_keys).max(last.keys - last.lasting_keys);
        // Keys may get an expiry and go between the two readings, and a hash goes with its last field.
        let least = saved.keys.saturating_sub(expiring + saved.keys / 100 + 10);
        let time = Timestamp::from_second(saved.time).unwrap_or_default();
        let signed = |number: u64| number.try_into().unwrap_or(i64::MAX);
        Ok(Some(BackupInfo {
            id: id_time(time),
            time: Some(Time(time)),
            keys: Some(signed(saved.keys)),
            least_keys: signed(least),
            used_memory: before.memory.map_or(0, |memory| signed(memory.used)),
            server_version: session.version.map(|version| version.to_string()),
            ..BackupInfo::default()
        }))
    }

    /// The pod's reading, once it has every write that the master has now.
    async fn caught_up(&self, session: &Session) -> Result<Option<Reading>, server::Error> {
        let status = self.state().map(|state| state.resource.status.clone()).unwrap_or_default();
        let master = match (status.record.is_some_and(|record| record.standby), status.master) {
            (true, _) => None,
            (false, Some(name)) if let Some(master) = self.session(&name).await? => {
                Some(master.read().await?.server)
            }
            (false, _) => return Ok(None),
        };
        let is_current = |own: &Server| match &master {
            Some(master) => {
                master.is_master()
                    && master.open
                    && own.replid == master.replid
                    && own.offset >= master.offset
            }
            None => matches!(own.role, Role::Replica { linked: true, .. }),
        };
        let began = Instant::now();
        loop {
            let reading = session.read().await?;
            let own = &reading.server;
            if !own.open || !own.is_complete() || own.unproven || began.elapsed() > CATCH_UP {
                return Ok(None);
            }
            if is_current(own) {
                return Ok(Some(reading));
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn session(&self, name: &str) -> Result<Option<Session>, server::Error> {
        let endpoint = self.state().ok().and_then(|state| {
            let (_, pod) = state.pods.iter().find(|(_, pod)| pod.name_any() == name)?;
            live_read::endpoint(
                self.context.api(self.key),
                pod,
                self.context.shards.keyring(self.key)?,
                &SERVER_CONFIG,
            )
        });
        let Some(endpoint) = endpoint else { return Ok(None) };
        let session = Session::open(&endpoint).await?;
        endpoint.check_address().await.map(|()| Some(session)).or(Ok(None))
    }
}
