//! The labels and annotations that the operator reads and writes.

/// Label on pods: `master` or `replica`. It routes traffic and proves nothing.
pub const ROLE: &str = "role";
/// Selector label that holds the instance's name.
pub const APP: &str = "app";
/// Selector label, always `dragonfly` on pods.
pub const NAME: &str = "app.kubernetes.io/name";
/// Selector label, always `dragonfly` on pods.
pub const PART_OF: &str = "app.kubernetes.io/part-of";
/// Label that Kubernetes puts on a StatefulSet's pods. The Service is pinned by it.
pub const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
/// Label on owned objects. Users may override the standard labels there, but not this one.
pub const INSTANCE: &str = "dragonflydb.io/instance";
/// Label on the replicas that are synced, always `true`. The read Service selects it, and with
/// one the master has it while no replica does.
pub const SYNCED_REPLICA: &str = "dragonflydb.io/synced-replica";
/// Label on the Services that do not lead to the master: `read` or `headless`.
pub const SERVICE: &str = "dragonflydb.io/service";
/// Begins a label that tells an instance's pods from strangers that carry their other labels.
pub const MEMBER_PREFIX: &str = "dragonflydb.io/member-";
/// Label on the backups and restores that the operator makes: `schedule`, `safety`, `test`,
/// `bootstrap` or `shard`.
pub const PURPOSE: &str = "dragonflydb.io/purpose";
/// Label on the Jobs of backups and restores, and on their pods: the instance's name.
pub const JOB_OF: &str = "dragonflydb.io/job-of";
/// Label on a cluster's shards, their pods and its Service: the cluster's name.
pub const CLUSTER: &str = "dragonflydb.io/cluster";

/// Annotation on a `DragonflyCluster`: each new value evens out the shards' memory once.
pub const REBALANCE: &str = "dragonflydb.io/rebalance";
/// Annotation on shards and their PVCs: a copy of `status.slotMap` that outlives the cluster.
pub const SLOT_MAP: &str = "dragonflydb.io/slot-map";
/// Annotation on a backup or a restore that has ended: a copy of its status, which Velero keeps.
pub const OUTCOME: &str = "dragonflydb.io/outcome";
/// Annotation on a `Dragonfly` whose CRD is the Go operator's: the status, which that CRD drops.
pub const STATUS: &str = "dragonflydb.io/status";
/// Annotation on a `Dragonfly`: a pod's name or `best`, then optionally `@` and any text. Each new
/// value hands the master's role over once.
pub const SWITCHOVER: &str = "dragonflydb.io/switchover";
/// Annotation on a `Dragonfly`: each new value replaces every pod once. Pods carry it too.
pub const RESTART: &str = "dragonflydb.io/restart";
/// Annotation on a `Dragonfly`: each new value has the master save a snapshot once.
pub const SNAPSHOT: &str = "dragonflydb.io/snapshot";
/// Annotation that the operator puts on a `Dragonfly`: for each bucket path that it uses, the
/// `<namespace>/<name>` that may write there, as JSON.
pub const SNAPSHOT_OWNERS: &str = "dragonflydb.io/snapshot-owners";
/// Annotation on a `Dragonfly`: `<pod>@<epoch>`, the pod to elect when the operator will not
/// choose by itself. The epoch makes it apply once.
pub const ELECT: &str = "dragonflydb.io/elect";
/// Annotation on a `Dragonfly`: a version that may be rolled back to, although it may be unable
/// to load the data.
pub const ALLOW_DOWNGRADE: &str = "dragonflydb.io/allow-downgrade";
/// Annotation on the Service and on masters' PVCs: a copy of `status.record` that outlives the status.
pub const RECORD: &str = "dragonflydb.io/record";
/// On Services and pods: a copy of `status.term`.
pub const TERM: &str = "dragonflydb.io/term";
/// Annotation on owned objects: the label and annotation keys that the operator put there.
pub const MANAGED_KEYS: &str = "dragonflydb.io/managed-keys";
/// Annotation on owned objects: the name under which the operator made or adopted it. A copy has
/// the labels and perhaps the owner, but another name.
pub const MADE_AS: &str = "dragonflydb.io/made-as";
/// Annotation on the StatefulSet while the spec or the operator's flag names its image.
pub const IMAGE_GIVEN: &str = "dragonflydb.io/image-given";
/// Annotation on the StatefulSet: a digest of the PVC templates that the spec asked for.
pub const CLAIMS_DIGEST: &str = "dragonflydb.io/claims-digest";
/// Annotation on the PodDisruptionBudget, while it allows no eviction because no replica is synced.
pub const SOLE_COPY: &str = "dragonflydb.io/sole-copy";
/// Annotation on pods: the users and settings that the operator has put on the server, as JSON.
pub const APPLIED: &str = "dragonflydb.io/applied";
/// Annotation on pods whose admin port speaks TLS, always `true`. The chart's PodMonitor reads it.
pub const ADMIN_TLS: &str = "dragonflydb.io/admin-tls";
/// Annotation on pods: the client limit that opens the door.
pub const MAX_CLIENTS: &str = "dragonflydb.io/max-clients";
/// Annotation on pods: the version of their probes and hooks.
pub const SCRIPTS_VERSION: &str = "dragonflydb.io/scripts-version";
/// Annotation on pods: a digest of the spec fields that they were made from.
pub const SPEC_DIGEST: &str = "dragonflydb.io/spec-digest";
/// Annotation on pods: the same without `resources`, which can change in place.
pub const FIXED_DIGEST: &str = "dragonflydb.io/fixed-digest";
/// Annotation on pods: the spec digest for which resizing in place has failed.
pub const NOT_RESIZED: &str = "dragonflydb.io/not-resized";
/// Annotation on pods whose server starts with a `maxmemory` of the operator's: `derived`, or the
/// user's own in bytes.
pub const MAXMEMORY: &str = "dragonflydb.io/maxmemory";
/// Annotation on a `Dragonfly` or `DragonflyUser` whose password has been generated.
pub const PASSWORD_GENERATED: &str = "dragonflydb.io/password-generated";
/// Annotation on pods: the master's address, for tools that were written for the Go operator.
pub const MASTER_IP: &str = "operator.dragonflydb.io/masterIP";

/// The pod condition behind `spec.enableReplicationReadinessGate`.
pub const REPLICATION_READY: &str = "dragonflydb.io/replication-ready";
