//! What can happen to the instance, and to the sharded cluster beside it. Each event ends its own fault.

use std::time::Duration;

use anyhow::{Context, Result};
use dragonfly_suite::cluster::{Operator, lab};
use dragonfly_suite::faults::{Firewall, SlowWebhook, with_late_proxy};
use dragonfly_suite::instance::{Instance, signal};
use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use crate::shards::Shards;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Switchover,
    Rollout,
    MasterDeleted,
    MasterDrained,
    Scaled,
    ScaledToZero,
    PasswordChanged,
    StatusWiped,
    LabelsSwapped,
    OperatorKilledInHandover,
    ReplicaKilled,
    ApiServerOut,
    ReplicaKilledInApiOutage,
    ReplicaFrozen,
    OperatorBlocked,
    Resharded,
    ReshardedWithMasterKilled,
    ReshardedWithOperatorKilled,
    ReshardedWithMapWiped,
    SwitchoverWithLateProxy,
    MasterKilled,
    MasterKilledUnderWebhook,
    MasterKilledWithOperator,
    MasterKilledInHandover,
    MasterFrozen,
    NodePowerLoss,
    NodeCut,
}

use Event::*;

pub const EVENTS: [Event; 27] = [
    Switchover,
    Rollout,
    MasterDeleted,
    MasterDrained,
    Scaled,
    ScaledToZero,
    PasswordChanged,
    StatusWiped,
    LabelsSwapped,
    OperatorKilledInHandover,
    ReplicaKilled,
    ApiServerOut,
    ReplicaKilledInApiOutage,
    ReplicaFrozen,
    OperatorBlocked,
    Resharded,
    ReshardedWithMasterKilled,
    ReshardedWithOperatorKilled,
    ReshardedWithMapWiped,
    SwitchoverWithLateProxy,
    MasterKilled,
    MasterKilledUnderWebhook,
    MasterKilledWithOperator,
    MasterKilledInHandover,
    MasterFrozen,
    NodePowerLoss,
    NodeCut,
];

impl Event {
    /// Whether it may lose no write at all.
    pub fn is_planned(self) -> bool {
        self < MasterKilled
    }

    /// Whether it must leave the master and every pod as they were.
    pub fn is_harmless(self) -> bool {
        matches!(
            self,
            PasswordChanged
                | StatusWiped
                | ReplicaKilled
                | ApiServerOut
                | ReplicaKilledInApiOutage
                | ReplicaFrozen
                | OperatorBlocked
        ) || self.is_resharding()
    }

    /// Whether it happens to the sharded cluster.
    fn is_resharding(self) -> bool {
        (Resharded..=ReshardedWithMapWiped).contains(&self)
    }

    /// The longest time without writes that its own timeouts explain.
    pub fn pause_limit(self) -> Duration {
        // For two busy cores. Each change of route may also wait a second or two for kube-proxy.
        const SLACK: u64 = 2;
        const ROUTE: u64 = 2;
        // The Lease runs out, and the next leader begins.
        const LEASE: u64 = 6;
        let seconds = match self {
            PasswordChanged
            | StatusWiped
            | ReplicaKilled
            | ApiServerOut
            | ReplicaKilledInApiOutage
            | OperatorBlocked
            | Resharded
            | ReshardedWithMasterKilled
            | ReshardedWithOperatorKilled
            | ReshardedWithMapWiped => 0,
            ReplicaFrozen => 2,
            Switchover
            | Rollout
            | MasterDeleted
            | MasterDrained
            | Scaled
            | LabelsSwapped
            | MasterKilled
            | MasterKilledInHandover => ROUTE,
            SwitchoverWithLateProxy => LATE + ROUTE,
            MasterKilledUnderWebhook => 2 * u64::from(WEBHOOK) + ROUTE,
            OperatorKilledInHandover | MasterKilledWithOperator => LEASE + ROUTE,
            NodePowerLoss | NodeCut => LEASE + 2 + ROUTE,
            MasterFrozen => 15 + ROUTE,
            // Every pod saves and ends, and then starts and loads.
            ScaledToZero => 20,
        };
        Duration::from_secs(seconds + SLACK)
    }
}

/// In seconds: how late kube-proxy is at the most, and how long the webhook takes.
const LATE: u64 = 10;
const WEBHOOK: u32 = 3;

pub struct Stage {
    pub cache: Instance,
    pub shards: Shards,
    pub operator: Operator,
    pub password: u32,
}

impl Stage {
    pub async fn check_user(&self) -> Result<()> {
        self.cache.await_login("app", &self.password.to_string(), true).await?;
        self.cache.await_login("app", &self.password.wrapping_sub(1).to_string(), false).await
    }

    pub async fn play(&mut self, event: Event, random: &mut Rng) -> Result<()> {
        let (cache, namespace) = (&self.cache, &self.cache.namespace);
        let (master, replica) =
            (cache.master().await?, random.choice(cache.replicas().await?).context("no replica")?);
        let (process, node, nonce) =
            (cache.process(&master).await?, cache.node(&master).await?, random.u32(..));
        // Short faults are ridden out, and long ones failed over.
        let a_while =
            |seconds: u64| sleep(Duration::from_millis(u64::from(nonce) % (1000 * seconds)));
        let a_moment = || sleep(Duration::from_millis(u64::from(nonce % 60)));
        let switchover = async || cache.request("switchover", &format!("{replica}@{nonce}")).await;
        if event.is_resharding() || matches!(event, NodePowerLoss | NodeCut | ApiServerOut) {
            self.shards.begin_resharding(random).await?;
        }
        let big = &self.shards.cluster;
        match event {
            Resharded => {}
            ReshardedWithMasterKilled => big.kill_a_migrating_master(random).await?,
            ReshardedWithOperatorKilled => {
                let victim = self.operator.leaders_process().await?;
                a_while(1).await;
                signal(&victim, "KILL").await?;
            }
            ReshardedWithMapWiped => {
                a_while(1).await;
                big.namespace
                    .patch_status("DragonflyCluster", &big.name, json!({"slotMap": null}))
                    .await?;
            }
            Switchover => switchover().await?,
            Rollout => {
                let before = cache.uids().await?;
                cache.request("restart", &nonce.to_string()).await?;
                cache.await_replaced(&before).await?;
            }
            MasterDeleted => drop(namespace.kubectl(&format!("delete pod {master}")).await?),
            MasterDrained => {
                namespace
                    .kubectl(&format!("drain node-{node} --pod-selector=app=cache --timeout=300s"))
                    .await?;
                namespace.kubectl(&format!("uncordon node-{node}")).await?;
            }
            Scaled => {
                cache.edit(json!({"replicas": random.choice([1, 2, 4])})).await?;
                cache.whole().await?;
                cache.edit(json!({"replicas": 3})).await?;
            }
            ScaledToZero => {
                cache.edit(json!({"replicas": 0})).await?;
                namespace.await_value("Dragonfly", "cache", "/status/replicas", json!(0)).await?;
                cache.edit(json!({"replicas": 3})).await?;
            }
            PasswordChanged => {
                self.password += 1;
                namespace.secret("app", json!({"password": self.password.to_string()})).await?;
            }
            StatusWiped => cache.overwrite_status(json!(null)).await?,
            LabelsSwapped => {
                namespace.kubectl(&format!("label --overwrite pod {replica} role=master")).await?;
                namespace.kubectl(&format!("label --overwrite pod {master} role=replica")).await?;
            }
            ReplicaKilled => cache.signal(&replica, "KILL").await?,
            ApiServerOut => {
                lab("daemon-stop control kube-apiserver").await?;
                a_while(15).await;
            }
            ReplicaKilledInApiOutage => {
                let victim = cache.process(&replica).await?;
                lab("daemon-stop control kube-apiserver").await?;
                a_while(10).await;
                signal(&victim, "KILL").await?;
                sleep(Duration::from_secs(8)).await;
            }
            ReplicaFrozen => {
                let victim = cache.process(&replica).await?;
                signal(&victim, "STOP").await?;
                // Enough to fill the connection to it.
                let (client, value) = (cache.connect().await?, "x".repeat(10_000));
                for _ in 0..2000 {
                    client.call::<()>(&["SET", "large", &value]).await?;
                }
                signal(&victim, "CONT").await?;
            }
            OperatorBlocked => {
                let firewall =
                    Firewall::raise(cache, &master, ["REJECT", "DROP"][nonce as usize % 2]).await?;
                self.operator.restart().await?;
                a_while(10).await;
                firewall.lower().await?;
            }
            SwitchoverWithLateProxy => {
                with_late_proxy(Duration::from_secs(u64::from(nonce) % LATE), switchover).await?
            }
            MasterKilledUnderWebhook => {
                let webhook =
                    SlowWebhook::install(namespace, &["pods", "services"], WEBHOOK, "true").await?;
                signal(&process, "KILL").await?;
                cache.await_successor(&master).await?;
                webhook.remove().await?;
            }
            OperatorKilledInHandover | MasterKilledInHandover => {
                let victim = if event == MasterKilledInHandover {
                    process
                } else {
                    self.operator.leaders_process().await?
                };
                switchover().await?;
                a_moment().await;
                signal(&victim, "KILL").await?;
            }
            MasterKilled => signal(&process, "KILL").await?,
            MasterKilledWithOperator => {
                signal(&self.operator.leaders_process().await?, "KILL").await?;
                signal(&process, "KILL").await?;
            }
            MasterFrozen => {
                signal(&process, "STOP").await?;
                a_while(25).await;
                // The operator may have had it ended.
                signal(&process, "CONT").await.ok();
            }
            NodePowerLoss | NodeCut => {
                lab(&format!("node-{} {node}", if event == NodeCut { "cut" } else { "stop" }))
                    .await?;
                a_while(20).await;
            }
        }
        if matches!(event, ApiServerOut | ReplicaKilledInApiOutage | NodePowerLoss | NodeCut) {
            lab("mend").await?;
        }
        if matches!(
            event,
            Switchover
                | SwitchoverWithLateProxy
                | OperatorKilledInHandover
                | MasterKilledInHandover
        ) {
            let request = json!(format!("{replica}@{nonce}"));
            namespace
                .await_value("Dragonfly", "cache", "/status/record/switchover/request", request)
                .await?;
        }
        self.operator.leader().await.map(drop)
    }
}
