//! Every public item of commit 24a8eb9, by its path there.

#![expect(unused_imports, reason = "that they resolve is the test")]

use dragonfly_operator::controller::pods::{
    flags as _, has_condition as _, has_ended as _, ip as _, node as _, protection as _,
    trouble as _,
};
use dragonfly_operator::controller::storage::{Place as _, place as _};
use dragonfly_operator::controller::{Controller as _, Settings as _, Stored as _};
use dragonfly_operator::election::{
    Cause as _, Eviction as _, Label as _, Marks as _, Member as _, Observed as _, Plan as _,
    Refusal as _, Report as _, Role as _, Route as _, Schedule as _, Server as _, Step as _,
    Storage as _, SyncState as _, Timeouts as _, Timers as _, Verdict as _, Wait as _, decide as _,
};
use dragonfly_operator::endpoints::serve as _;
use dragonfly_operator::flags::{Bind as _, Flags as _};
use dragonfly_operator::lease::{Leadership as _, Lease as _, NAME as _};
use dragonfly_operator::logging::{Flags as _, init as _};
use dragonfly_operator::metrics::Metrics as _;
use dragonfly_operator::objects::admin_port::{
    NEEDS_VARIABLE as _, PASSWORD_VARIABLE as _, TLS_REPLICATION as _, has_tls as _,
    secret_metadata as _, secret_name as _,
};
use dragonfly_operator::objects::arguments::{
    DEFAULT_MAX_CLIENTS as _, DOOR_VARIABLE as _, Flags as _, Variables as _,
};
use dragonfly_operator::objects::hooks::{ADMIN as _, KEEPER as _};
use dragonfly_operator::objects::immutable::{
    CLAIMS as _, SIZE as _, bytes as _, claim_template as _, obstacle as _, shrinkage as _,
    size as _,
};
use dragonfly_operator::objects::merge::{Claim, Owner};
use dragonfly_operator::objects::merge::{Claim as _, Owner as _, put as _};
use dragonfly_operator::objects::platform::{Cluster as _, Namespace as _};
use dragonfly_operator::objects::pod::{
    CONTAINER as _, SNAPSHOT_VOLUME as _, TIERING_VOLUME as _, spec_digest as _,
};
use dragonfly_operator::objects::references::{Reference as _, Store as _, of as _};
use dragonfly_operator::objects::stranded::pod as _;
use dragonfly_operator::objects::{
    Blueprint as _, DEFAULT_IMAGE as _, DEFAULT_VERSION as _, Desired as _, Kind as _, digest as _,
    ignored_labels as _, selector as _, stateful_set as _, supporting as _,
};
use dragonfly_operator::objects::{immutable, stranded};
use dragonfly_operator::server::acl::{
    Account as _, Accounts as _, hash as _, parse_file as _, sha256 as _,
};
use dragonfly_operator::server::tls::{Identity as _, certificates as _, presents as _};
use dragonfly_operator::server::{
    ADMIN_PORT as _, CLIENT_PORT as _, Contact as _, Door as _, ENDS_ON_FAILED_LOAD as _,
    Endpoint as _, Error as _, Heartbeat as _, Info as _, Keyring as _, Login as _,
    MASTER_BEAT as _, OLDEST_VERSION as _, Protection as _, REPLICA_BEAT as _, Reading as _,
    Saves as _, Session as _, Version as _,
};
use serde_json::json;

#[test]
fn the_functions_on_json_still_take_it() {
    let pvc = json!({"metadata": {"name": "df"}, "spec": {"resources": {"requests": {"storage": "1Ki"}}}});
    let metadata = json!({"name": "cache", "labels": {"dragonflydb.io/instance": "cache"}});
    let set = json!({"metadata": metadata, "spec": {"volumeClaimTemplates": [pvc]}});
    assert_eq!(immutable::claim_template(&set, "df").and_then(immutable::size), Some(1024));
    assert_eq!(Owner { name: "cache", uid: "1" }.claim(&set), Claim::Orphan);
    let (pvcs, pod) = stranded::pod(&set, 2);
    assert_eq!(pod.pointer("/metadata/name"), Some(&json!("cache-2")));
    assert_eq!(json!(pvcs).pointer("/0/metadata/name"), Some(&json!("df-cache-2")));
}
