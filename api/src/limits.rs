//! The largest sizes that are supported. What goes beyond one is refused.

/// Pods in one instance.
pub const PODS: i32 = 64;
/// Shards in one cluster.
pub const SHARDS: usize = 64;
/// `DragonflyUser`s on one instance. Each pod lists its own in an annotation, which has a size limit.
pub const USERS: usize = 256;
/// Instances for one operator, unless its `--max-instances` says otherwise.
pub const INSTANCES: usize = 2000;
