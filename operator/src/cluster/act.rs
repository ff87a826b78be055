//! Carries out a cluster's steps.

use std::sync::Arc;

use dragonfly_api::{Migration, SlotMap, Slots, keys};
use dragonfly_planner::cluster::{Observed, SlotUsage, Step};
use dragonfly_planner::{Role, Storage};
use dragonfly_server::cluster::{Config, ConfigMigration, ShardAddress};
use dragonfly_server::{self as server, Session};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::{Resource, ResourceExt};
use serde_json::json;
use tracing::{Instrument, debug, warn};

use super::links::{Line, Links};
use super::state::{ClusterState, ShardState};
use crate::instance::state::{Context, Stored, pods, snapshot_location};
use crate::k8s::events;
use crate::k8s::request::{self, APPLY};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] request::Error),
    #[error(transparent)]
    Server(#[from] server::Error),
    #[error("a replica is not in sync")]
    NotSynced,
}

/// Only a count gives anything.
pub type Work = BoxFuture<'static, Result<Vec<SlotUsage>, Error>>;

pub struct Actor<'a> {
    pub context: &'a Arc<Context>,
    pub state: &'a ClusterState,
    pub seen: &'a Observed,
    pub addresses: Arc<[ShardAddress]>,
    pub links: &'a Links,
}

/// A migration's entry: its slots, its source and its target, and the target's pod.
type Entry = (Slots, usize, usize, std::net::IpAddr);

fn work(work: impl Future<Output = Result<(), Error>> + Send + 'static) -> Work {
    work.map(|outcome| outcome.map(|()| Vec::new())).boxed()
}

impl Actor<'_> {
    fn leader(&self, shard: usize) -> Option<Line> {
        self.links.line(&self.seen.shards.get(shard)?.leader()?.uid)
    }

    /// With the shard that it is for. None if what it needs is no longer there.
    pub fn work(&self, step: &Step) -> Option<(usize, Work)> {
        let map = self.seen.latest_map();
        let migration = map.and_then(|map| map.migration.as_ref());
        let target = migration.map(|it| it.target.shard);
        Some(match *step {
            Step::Record(..) => return None,
            Step::Copy(at) => (at, self.copy(self.state.shards.get(at)?, map?)),
            Step::Remove(at) => (at, self.remove(self.state.shards.get(at)?)?),
            Step::Count(at) => {
                let session = self.leader(at)?.session;
                (at, async move { Ok(session.usage(&Slots::all()).await?) }.boxed())
            }
            Step::Push(at, ref uid) => {
                (at, work(self.send(self.links.line(uid)?, map?, None, false)))
            }
            Step::OpenTarget => {
                let entry = self.entry(migration?, migration?.source.shard, target?)?;
                (target?, work(self.send(self.leader(target?)?, map?, Some(entry), true)))
            }
            Step::OpenSource => {
                let at = migration?.source.shard;
                let (source, other) = (self.leader(at)?, self.leader(target?)?.session);
                let entry = self.entry(migration?, at, target?)?;
                let open = self.send(source.clone(), map?, Some(entry), false);
                (
                    at,
                    work(async move {
                        source.session.log_in_to_target(other.endpoint.password()?).await?;
                        open.await
                    }),
                )
            }
            Step::Hold(is_held) => {
                let session = self.leader(target?)?.session;
                (target?, work(async move { Ok(session.hold_migration(is_held).await?) }))
            }
            // `FLUSHSLOTS` does not reach the replicas, but the end of an incoming migration does.
            Step::Flush(at) => {
                let entry = self.entry(migration?, migration?.owner(), at)?;
                let open = self.send(self.leader(at)?, map?, Some(entry), true);
                let close = self.send(self.leader(at)?, map?, None, false);
                (at, work(async move { open.await.and(close.await) }))
            }
            Step::CatchUp => (target?, work(self.catch_up(target?)?)),
            Step::Secure => {
                let (catch_up, save) = (self.catch_up(target?)?, self.save(target?)?);
                (
                    target?,
                    work(async move {
                        catch_up.await?;
                        save.await
                    }),
                )
            }
            // It may fail: keys that are left are hidden, and go before their slots come back.
            Step::Save(at) => {
                let (catch_up, save) = (self.catch_up(at)?, self.save(at)?);
                let save =
                    save.map(|saved| saved.inspect_err(|error| warn!(%error, "cannot save")));
                let both = async move {
                    catch_up.await.inspect_err(|error| debug!(%error, "saving all the same")).ok();
                    tokio::spawn(save.in_current_span());
                    Ok(())
                };
                (at, work(both))
            }
        })
    }

    fn entry(&self, migration: &Migration, source: usize, target: usize) -> Option<Entry> {
        let ip = self.leader(target)?.session.endpoint.address.ip();
        Some((migration.slots.clone(), source, target, ip))
    }

    fn send(
        &self,
        Line { session, sent }: Line,
        map: &SlotMap,
        entry: Option<Entry>,
        is_held: bool,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        let (slots, addresses) = (map.slots.clone(), self.addresses.clone());
        async move {
            let note = |map| *crate::k8s::lock(&sent) = map;
            let migration = entry.as_ref().map(|&(ref slots, source, target, ip)| {
                ConfigMigration { slots, source, target, ip }
            });
            note(None);
            session
                .configure(Config { addresses: &addresses, slots: &slots, migration }, is_held)
                .await?;
            note(entry.is_none().then(|| (slots, addresses.to_vec())));
            Ok(())
        }
    }

    /// Of the pods that answer, the leader's first.
    fn sessions(&self, at: usize) -> Option<Vec<(Session, Storage)>> {
        let (instance, leader) =
            (self.state.shards.get(at)?.instance.as_ref()?, self.seen.shards.get(at)?.leader()?);
        let mut all: Vec<_> =
            instance.pods.iter().map(|(_, pod)| (pods::id(pod).uid, pod)).collect();
        all.sort_by_key(|(uid, _)| *uid != leader.uid);
        let session = |(uid, pod): (String, &Arc<_>)| {
            Some((self.links.line(&uid)?.session, snapshot_location::kind(pod, &instance.resource)))
        };
        Some(all.into_iter().filter_map(session).collect())
    }

    fn catch_up(&self, at: usize) -> Option<impl Future<Output = Result<(), Error>> + use<>> {
        let (sessions, pods) =
            (self.sessions(at)?, self.state.shards.get(at)?.instance.as_ref()?.pods.len());
        Some(async move {
            let ((master, _), replicas) = sessions
                .split_first()
                .filter(|_| sessions.len() == pods)
                .ok_or(Error::NotSynced)?;
            let id = &master.read().await?.server.replid;
            let one = async |replica: &Session| {
                let own = replica.read().await?.server;
                let follows =
                    own.replid == *id && matches!(own.role, Role::Replica { linked: true, .. });
                follows.then_some(()).ok_or(Error::NotSynced)?;
                Ok::<_, Error>(replica.catch_up(master).await?)
            };
            try_join_all(replicas.iter().map(|(replica, _)| one(replica))).await.map(drop)
        })
    }

    /// Only the master saves to a shared place.
    fn save(&self, at: usize) -> Option<impl Future<Output = Result<(), Error>> + use<>> {
        let mut sessions = self.sessions(at)?;
        let mut is_master = true;
        sessions.retain(|(_, storage)| {
            (std::mem::take(&mut is_master) && *storage == Storage::Shared)
                || *storage == Storage::Own
        });
        Some(async move {
            Ok(try_join_all(sessions.iter().map(|(session, _)| session.save())).await.map(drop)?)
        })
    }

    fn copy(&self, shard: &ShardState, map: &SlotMap) -> Work {
        let patch = |uid| {
            Patch::Merge(
                json!({"metadata": {"uid": uid, "annotations": {keys::SLOT_MAP: json!(map).to_string()}}}),
            )
        };
        let own = shard.resource().map(|it| patch(it.uid()));
        let pvcs: Vec<_> =
            shard.pvcs.iter().map(|pvc| (pvc.name_any(), patch(pvc.uid()))).collect();
        let (context, key) = (self.context.clone(), shard.key.clone());
        work(async move {
            let (api, params) = (context.api::<PersistentVolumeClaim>(&key), Default::default());
            let stamp = async |name: &str, patch| {
                context.pvcs.written(&key, APPLY.write(api.patch(name, &params, patch)).await?);
                Ok::<_, Error>(())
            };
            try_join_all(pvcs.iter().map(|(name, patch)| stamp(name, patch))).await?;
            if let Some(patch) = own {
                let written = APPLY
                    .write(context.api::<Stored>(&key).patch(&key.name, &params, &patch))
                    .await?;
                context.instances.written(&key, written);
            }
            Ok(())
        })
    }

    fn remove(&self, shard: &ShardState) -> Option<Work> {
        let only = Preconditions { uid: shard.resource()?.uid(), resource_version: None };
        let (context, key, about) =
            (self.context.clone(), shard.key.clone(), self.state.resource.object_ref(&()));
        Some(work(async move {
            let params = DeleteParams::background().preconditions(only);
            APPLY.write(context.api::<Stored>(&key).delete(&key.name, &params)).await?;
            let note = format!("Removed the shard {}: it has no slots and no keys.", key.name);
            context.events.publish(&about, events::normal("ShardRemoved", note));
            Ok(())
        }))
    }
}
