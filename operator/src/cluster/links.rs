//! The one connection to each pod on which it is asked for its slots, and sent the map.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use dragonfly_api::{Slots, keys, limits};
use dragonfly_planner::cluster::{Observed, Server};
use dragonfly_server::cluster::{ShardAddress, ShardReading};
use dragonfly_server::{Endpoint, Error, Session};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::state::{ClusterState, ShardState};
use crate::build::shard::node_id;
use crate::instance::state::{Context, live_read, pods};
use crate::k8s::request::SERVER_CONFIG;

/// How old a report may be, if nothing concerns its pod.
pub const RECHECK: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);
/// A pass waits this long for a pod. A later report counts for the next.
const PATIENCE: Duration = Duration::from_millis(500);

/// The map that a process was last sent, and the addresses in it.
pub type Sent = Arc<Mutex<Option<(Vec<Slots>, Vec<ShardAddress>)>>>;

/// Commands go on the session that gave the report, so that none reaches a restarted process.
#[derive(Clone)]
pub struct Line {
    pub session: Session,
    pub sent: Sent,
}

struct Link {
    endpoint: Endpoint,
    line: Option<Line>,
    asking: JoinSet<Result<(Line, ShardReading), Error>>,
    asked: Instant,
    occasion: Occasion,
    reading: Option<ShardReading>,
    /// It came in this pass.
    is_new: bool,
    due: Due,
}

/// When the pod is asked again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    InTurn,
    /// Its last report counts meanwhile.
    Now,
    Outdated,
}

/// A report does not outlast a change of this.
#[derive(Default, PartialEq)]
struct Occasion {
    record: dragonfly_api::Record,
    /// The map's epoch, if the pod leads a shard that is in a migration.
    migration: Option<i64>,
    /// The slots whose keys it is to count.
    counted: Option<Slots>,
}

#[derive(Default)]
pub struct Links {
    /// By pod UID.
    links: BTreeMap<String, Link>,
    /// The node id of each shard that there can be.
    ids: OnceLock<Arc<[String]>>,
}

impl Links {
    /// Asks the pods that are due, all at once.
    pub async fn ask(&mut self, context: &Context, state: &ClusterState, seen: &Observed) {
        let id = |number| {
            let key = state.resource.shard_key(number);
            node_id(&key.namespace, &key.name)
        };
        let ids = self.ids.get_or_init(|| (0..limits::SHARDS).map(id).collect());
        let is_counting =
            self.links.values().any(|it| it.occasion.counted.is_some() && !it.asking.is_empty());
        let mut known = std::mem::take(&mut self.links);
        let mut asked = Vec::new();
        let moving = seen.latest_map().and_then(|map| Some((map.epoch, map.migration.as_ref()?)));
        for (at, (shard, stored)) in state.shards.iter().zip(&seen.shards).enumerate() {
            let moving = moving.filter(|(_, migration)| migration.involves(at));
            for (_, pod) in shard.instance.iter().flat_map(|instance| &instance.pods) {
                let uid = pods::id(pod).uid;
                let kept = known
                    .remove(&uid)
                    .filter(|link| pods::ip(pod) == Some(link.endpoint.address.ip()));
                let Some(mut link) = kept.or_else(|| Link::new(context, shard, pod)) else {
                    continue;
                };
                let id = pod.labels().contains_key(keys::CLUSTER).then(|| shard.address.id.clone());
                let leading = moving.filter(|_| stored.leader.as_ref() == Some(&uid));
                let counted = leading.filter(|(_, it)| seen.counts_moving_keys(it, at));
                let occasion = Occasion {
                    record: shard.record.clone(),
                    migration: leading.map(|(epoch, _)| epoch),
                    counted: counted.map(|(_, migration)| migration.slots.clone()),
                };
                if link.begin(occasion, is_counting, id, ids) {
                    asked.push(uid.clone());
                }
                self.links.insert(uid, link);
            }
        }
        let asked = self.links.iter_mut().filter(|(uid, _)| asked.contains(uid));
        join_all(asked.map(|(_, link)| timeout(PATIENCE, link.finish()))).await;
    }

    pub fn look_again(&mut self, uid: &str) {
        self.links.get_mut(uid).into_iter().for_each(|link| link.due = Due::Outdated);
    }

    /// For a pod that waits to serve.
    pub fn refresh(&mut self, uid: &str) {
        let link = self.links.get_mut(uid).filter(|link| !link.is_owed_the_map(uid));
        link.into_iter().for_each(|link| link.due = link.due.max(Due::Now));
    }

    pub fn has_just_answered(&self, uid: &str) -> bool {
        self.links.get(uid).is_some_and(|link| link.is_new)
    }

    pub fn line(&self, uid: &str) -> Option<Line> {
        self.links.get(uid)?.line.clone()
    }

    /// `addresses` are those that a map would have now.
    pub fn server(&self, uid: &str, addresses: &[ShardAddress]) -> Option<Server> {
        let link = self.links.get(uid)?;
        let reading = link.reading.as_ref().filter(|reading| !reading.is_loading)?;
        let sent = crate::k8s::lock(&link.line.as_ref()?.sent);
        let is_current = |(slots, had): &&(Vec<Slots>, Vec<_>)| {
            had.get(..slots.len()) == addresses.get(..slots.len())
        };
        let map = sent.as_ref().filter(is_current).map(|(slots, _)| slots.clone());
        Some(Server { uid: uid.into(), map, ..reading.server.clone() })
    }

    pub fn are_all_answering(&self) -> bool {
        self.links.values().all(|link| link.reading.is_some())
    }
}

impl Link {
    fn new(context: &Context, shard: &ShardState, pod: &Pod) -> Option<Self> {
        let keyring = context.shards.keyring(&shard.key)?;
        live_read::endpoint(context.api(&shard.key), pod, keyring, &SERVER_CONFIG).map(Self::to)
    }

    fn to(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            line: None,
            asking: JoinSet::new(),
            asked: Instant::now(),
            occasion: Occasion::default(),
            reading: None,
            is_new: false,
            due: Due::Outdated,
        }
    }

    /// By its last report. Of the masters, only the shard's own gets the map, so a replica whose
    /// report is from before its `REPLICAOF` is not.
    fn is_owed_the_map(&self, uid: &str) -> bool {
        let record = &self.occasion.record;
        let is_recorded = record.master.iter().chain(&record.successor).any(|pod| pod.uid == uid);
        self.reading.as_ref().is_some_and(|ShardReading { server, is_loading, .. }| {
            server.slots.is_none() && !is_loading && (is_recorded || !server.is_master)
        })
    }

    /// Says whether the pass is to wait for it. `id` is None for a pod that is not in cluster mode.
    fn begin(
        &mut self,
        occasion: Occasion,
        is_counting: bool,
        id: Option<String>,
        ids: &Arc<[String]>,
    ) -> bool {
        self.is_new = false;
        if let Some(late) = self.asking.try_join_next() {
            self.take(late.ok());
        }
        if self.occasion != occasion {
            (self.reading, self.due) = (None, Due::Outdated);
        } else if self.is_new {
            return false;
        }
        // One end's count waits for the other's, or two slow ones would never be seen together.
        let has_count = occasion.counted.is_some() && self.reading.is_some();
        if is_counting && has_count && self.due != Due::Outdated {
            return false;
        }
        let has_report = self.reading.as_ref().is_some_and(|it| !it.is_loading);
        let pause = if has_report { RECHECK } else { RETRY };
        let is_outdated = self.due == Due::Outdated || (has_report && occasion.migration.is_some());
        let is_urgent = self.due > Due::InTurn;
        let is_due = is_urgent || is_outdated || self.asked.elapsed() >= pause;
        if !is_due || !self.asking.is_empty() {
            return false;
        }
        // One that has not answered lately would hold up every pass.
        let is_awaited = self.line.is_some() || is_urgent;
        let (line, endpoint, ids) = (self.line.clone(), self.endpoint.clone(), ids.clone());
        let moving = occasion.counted.clone();
        (self.occasion, self.asked, self.due) = (occasion, Instant::now(), Due::InTurn);
        // Or among many pods, one would always be missing from the picture.
        self.reading.take_if(|_| is_outdated);
        self.asking.spawn(async move {
            let read = async |line: Line| {
                let reading = line.session.read_shard(id.is_some(), &ids, moving.as_ref()).await?;
                Ok::<_, Error>((line, reading))
            };
            match line {
                Some(line) if let Ok(read) = read(line.clone()).await => Ok(read),
                _ => {
                    let session = Session::open_for_configs(&endpoint, id.as_deref()).await?;
                    read(Line { session, sent: Sent::default() }).await
                }
            }
        });
        is_awaited
    }

    async fn finish(&mut self) {
        let outcome = self.asking.join_next().await;
        self.take(outcome.and_then(Result::ok));
    }

    fn take(&mut self, outcome: Option<Result<(Line, ShardReading), Error>>) {
        let address = self.endpoint.address;
        let read = outcome
            .and_then(|it| it.inspect_err(|error| debug!(%address, %error, "no report")).ok());
        (self.line, self.reading) = read.unzip();
        self.is_new = self.reading.is_some();
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use dragonfly_api::{PodId, Record};
    use tokio::sync::watch;

    use super::*;

    /// Its pod has just said that it has no map.
    fn link(is_master: bool, occasion: Occasion) -> Link {
        let keyring = watch::channel(Default::default()).1;
        let endpoint = Endpoint::new(Ipv4Addr::LOCALHOST.into(), Default::default(), keyring);
        let server = Server { is_master, ..Server::default() };
        let reading = Some(ShardReading { server, is_loading: false, keys_elsewhere: 0 });
        Link { reading, occasion, due: Due::InTurn, ..Link::to(endpoint) }
    }

    #[test]
    fn a_pod_that_waits_is_asked_again_unless_its_report_gets_it_the_map() {
        for (uid, is_master, is_asked) in
            [("master", true, false), ("other", false, false), ("other", true, true)]
        {
            let master = Some(PodId { uid: "master".into(), ..PodId::default() });
            let record = Record { master, ..Record::default() };
            let link = link(is_master, Occasion { record, ..Occasion::default() });
            let mut links = Links { links: [(uid.into(), link)].into(), ..Links::default() };
            links.refresh(uid);
            assert_eq!(links.links[uid].due == Due::Now, is_asked, "{uid}, {is_master}");
        }
    }

    #[tokio::test]
    async fn one_end_keeps_its_count_while_the_other_counts() {
        let counted = Some(Slots::default());
        let occasion =
            || Occasion { migration: Some(1), counted: counted.clone(), ..Occasion::default() };
        for is_counting in [true, false] {
            let mut link = link(true, occasion());
            link.begin(occasion(), is_counting, None, &Arc::default());
            assert_eq!(
                (link.reading.is_some(), link.asking.is_empty()),
                (is_counting, is_counting)
            );
        }
    }
}
