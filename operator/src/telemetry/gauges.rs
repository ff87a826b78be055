//! The metrics of instances, clusters and users, read from their statuses at each scrape.

use std::fmt;
use std::sync::Arc;

use dragonfly_api::{DragonflyUser, Slots, condition, given, keys};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::instance::state::cluster::StoredCluster;
use crate::instance::state::{Context, Stored};

/// Each value, with its labels beyond `namespace` and `name`.
type Samples = Vec<(Vec<(&'static str, String)>, i64)>;
/// A name, what it means, and how it is read.
type Gauge<K> = (&'static str, &'static str, fn(&K) -> Samples);

const OF_INSTANCES: [Gauge<Stored>; 10] = [
    ("instance_available", "Whether the instance serves writes", |it| {
        one(Some(holds(it.status.condition(condition::AVAILABLE))))
    }),
    ("instance_ready", "Whether the instance is whole", |it| {
        one(Some(holds(it.status.condition(condition::READY))))
    }),
    ("instance_condition", "Whether the condition is true, with its reason", |it| {
        conditions(&it.status.conditions)
    }),
    ("instance_pods_wanted", "The pods that the spec asks for", |it| {
        one(it.spec.as_ref().ok().map(|spec| spec.replicas))
    }),
    ("instance_pods_ready", "The pods that are Ready and hold the data", |it| {
        one(it.status.ready_replicas)
    }),
    ("instance_pods_outdated", "The pods that a rollout has yet to replace", |it| {
        let counts = it.status.replicas.zip(it.status.updated_replicas);
        one(counts.map(|(all, updated)| all.saturating_sub(updated)))
    }),
    ("instance_master_change_timestamp_seconds", "The last change of master of each cause", |it| {
        let mut changes: Vec<_> = it.status.master_changes.iter().collect();
        changes.sort_by_key(|change| &change.cause);
        changes.dedup_by_key(|change| &change.cause);
        let changes = changes.into_iter();
        changes.map(|last| (vec![("cause", word(&last.cause))], last.time.0.as_second())).collect()
    }),
    ("instance_oom_kill_timestamp_seconds", "When a server last exceeded its memory limit", |it| {
        one(it.status.last_oom_kill.as_ref().map(|kill| kill.time.0.as_second()))
    }),
    ("instance_snapshot_timestamp_seconds", "When the last snapshot was begun", |it| {
        one(it.status.last_snapshot.as_ref().map(|last| last.time.0.as_second()))
    }),
    ("instance_snapshot_schedule_timestamp_seconds", "Since when snapshots are due", |it| {
        let cron = it.spec.as_ref().ok().and_then(|spec| spec.snapshot.as_ref()?.cron.as_ref());
        let is_due = cron.is_some_and(|cron| !cron.is_empty());
        let kept = it.status.condition(condition::SNAPSHOTS).filter(|_| is_due);
        one(kept.map(|kept| kept.last_transition_time.0.as_second()))
    }),
];

/// A cluster's are told under its own name, and not under its shards'.
const OF_BACKUPS: [Gauge<Stored>; 4] = [
    ("instance_backup_timestamp_seconds", "When the last backup became complete", |it| {
        one(it.status.backups.as_ref().and_then(|all| Some(all.last.as_ref()?.time.0.as_second())))
    }),
    ("instance_backup_test_timestamp_seconds", "When a test last loaded a backup", |it| {
        one(it
            .status
            .backups
            .as_ref()
            .and_then(|all| Some(all.last_test.as_ref()?.time.0.as_second())))
    }),
    ("instance_backup_failure_timestamp_seconds", "When a backup or a test last failed", |it| {
        let all = it.status.backups.iter();
        let failures =
            all.flat_map(|all| [("backup", &all.last_failure), ("test", &all.last_test_failure)]);
        failures
            .filter_map(|(kind, run)| {
                Some((vec![("kind", kind.into())], run.as_ref()?.time.0.as_second()))
            })
            .collect()
    }),
    ("instance_backup_schedule_timestamp_seconds", "Since when backups are due", |it| {
        let cron = it.spec.as_ref().ok().and_then(|spec| given(&spec.backup.as_ref()?.schedule));
        one(cron
            .and(it.status.condition(condition::BACKUPS))
            .map(|kept| kept.last_transition_time.0.as_second()))
    }),
];

const OF_CLUSTERS: [Gauge<StoredCluster>; 5] = [
    ("cluster_condition", "Whether the condition is true, with its reason", |it| {
        conditions(&it.status.conditions)
    }),
    ("cluster_shards_wanted", "The shards that the spec asks for", |it| {
        one(i64::try_from(it.wanted()).ok())
    }),
    ("cluster_shards_serving", "The shards that serve slots", |it| {
        one(Some(it.status.serving_shards))
    }),
    ("cluster_slots_to_move", "The slots that have yet to move", |it| {
        one(Some(it.status.slots_to_move))
    }),
    ("cluster_slots", "The slots that each shard has", |it| {
        let shards = it.status.slot_map.iter().flat_map(|map| map.slots.iter().enumerate());
        let sample = |(at, slots): (usize, &Slots)| {
            let name = it.shard_key(at).name.replace(['"', '\\', '\n'], "_");
            Some((vec![("shard", name)], slots.len().try_into().ok()?))
        };
        shards.filter_map(sample).collect()
    }),
];

const OF_USERS: [Gauge<DragonflyUser>; 2] = [
    ("user_ready", "Whether every pod has the user", |it| {
        one(Some(holds(it.status.as_ref().and_then(|status| status.conditions.first()))))
    }),
    ("user_pods_behind", "The pods that lack the user as it is specified", |it| {
        let instances = it.status.iter().flat_map(|status| &status.instances);
        let behind = instances.flat_map(|instance| &instance.pods).filter(|pod| !pod.applied);
        one(i64::try_from(behind.count()).ok())
    }),
];

fn one(value: Option<impl Into<i64>>) -> Samples {
    value.map(|value| (Vec::new(), value.into())).into_iter().collect()
}

fn conditions(all: &[Condition]) -> Samples {
    let sample = |found: &Condition| {
        (vec![("type", word(&found.type_)), ("reason", word(&found.reason))], holds(Some(found)))
    };
    all.iter().map(sample).collect()
}

fn holds(condition: Option<&Condition>) -> i64 {
    condition.is_some_and(|condition| condition.status == "True").into()
}

/// Others can write a status too, and the encoder escapes nothing.
fn word(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

pub struct Gauges(pub Arc<Context>);

impl fmt::Debug for Gauges {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Gauges")
    }
}

impl Collector for Gauges {
    /// Only the leader tells, so that no query counts an instance twice.
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        if self.0.leadership.is_held() {
            let (mut instances, clusters) = (self.0.instances.all(), self.0.clusters.all());
            encode(&mut encoder, &OF_INSTANCES, &instances)?;
            encode(&mut encoder, &OF_CLUSTERS, &clusters)?;
            instances.retain(|instance| !instance.labels().contains_key(keys::CLUSTER));
            instances.extend(clusters.iter().map(|cluster| cluster.as_instance().into()));
            encode(&mut encoder, &OF_BACKUPS, &instances)?;
            encode(&mut encoder, &OF_USERS, &self.0.users.all())?;
        }
        Ok(())
    }
}

fn encode<K: ResourceExt>(
    encoder: &mut DescriptorEncoder,
    gauges: &[Gauge<K>],
    resources: &[Arc<K>],
) -> fmt::Result {
    for (name, help, read) in gauges {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for resource in resources {
            for (more, value) in read(resource) {
                let namespace = resource.namespace().unwrap_or_default();
                let mut labels = vec![("namespace", namespace), ("name", resource.name_any())];
                labels.extend(more);
                family.encode_family(&labels)?.encode_gauge(&value)?;
            }
        }
    }
    Ok(())
}
