//! The traits that a pass runs on, answered by the model.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::DragonflyStatus;
use dragonfly_operator::instance::reconcile::environment::{
    Clock, Kubernetes, Reporter, Servers, Write,
};
use dragonfly_operator::instance::state::reports::{Applied, Configured};
use dragonfly_operator::instance::state::runs::Runs;
use dragonfly_operator::instance::state::{KubeState, Stored, pods};
use dragonfly_operator::k8s::condition::Finding;
use dragonfly_operator::k8s::lease::Term;
use dragonfly_operator::k8s::request::{Error, Lane};
use dragonfly_planner::{Cause, Eviction, Observed, Plan, Step};
use dragonfly_server::Endpoint;
use k8s_openapi::api::core::v1::{Pod, SecretKeySelector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::core::Status;
use kube::runtime::events::Event;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::{Leader, network, objects};
use crate::kubernetes::Api;
use crate::operator::brief;
use crate::planned::zone;
use crate::world::{API, MOST_PODS};
use crate::{Time, Violation};

const CALL_DEADLINE: Duration = Duration::from_secs(3);
/// A heartbeat shows a change within this time. Until then a plan may rest on how things were.
const NOTICED: Time = 2_600;

impl Clock for Leader {
    fn now(&self) -> Timestamp {
        objects::timestamp(self.cluster.world().now)
    }

    fn slowdown(&self) -> u32 {
        1
    }

    fn turns(&self) -> &Semaphore {
        &self.turns
    }
}

fn version(seen: &ObjectMeta) -> u64 {
    seen.resource_version.as_ref().unwrap().parse().unwrap()
}

impl Leader {
    async fn reach_api(&self) -> Result<(), Error> {
        let reached = self.cluster.until(|world| self.reaches(world, API).then_some(()));
        timeout(CALL_DEADLINE, reached).await.map_err(|_| Error::TimedOut)
    }

    async fn annotate(&self, change: impl FnOnce(&mut Api)) -> Result<(), Error> {
        self.reach_api().await?;
        let mut world = self.cluster.world();
        change(&mut world.api);
        world.tell(|_| format!("operator {}: stores its term", self.index));
        world.deliver_watch_events(self.index);
        Ok(())
    }

    /// `seen` and `pod` have the versions that the write names.
    async fn send(
        &self,
        mut seen: Api,
        pod: Option<&Pod>,
        step: Step,
        status: Option<&DragonflyStatus>,
    ) -> Result<(), Error> {
        let (delay, is_reply_lost) = {
            let mut world = self.cluster.world();
            let is_hooked = matches!(step, Step::Mark(..) | Step::Route(..));
            let delay = world.dice.u64(1..30) + if is_hooked { world.webhook } else { 0 };
            world.write_due = world.write_due.max(world.now + delay);
            (delay, world.faulty && world.dice.u8(..40) == 0)
        };
        sleep(Duration::from_millis(delay)).await;
        self.reach_api().await?;
        let is_written = self.cluster.change(|world| {
            world.acts += 1;
            let is_news = !matches!(&step, Step::Record(record, _) if *record == world.api.record);
            let mut versions = world.api.pods.iter().flatten().map(objects::pod_version);
            let is_as_seen =
                pod.is_none_or(|pod| versions.any(|it| Some(it) == pod.metadata.resource_version));
            if !is_as_seen || !world.write(self.index, &mut seen, &step) {
                return Ok(false);
            }
            if let Some(status) = status {
                world.api.status = Some(Arc::new(status.clone()));
                world.operators[self.index].cache.status = world.api.status.clone();
            }
            if is_news {
                world.tell(|_| format!("operator {}: {}", self.index, brief(&step)));
            }
            world.deliver_watch_events(self.index);
            Ok(true)
        });
        match is_written {
            _ if is_reply_lost => Err(Error::TimedOut),
            true => Ok(()),
            false => Err(Error::Refused(Status::failure("", "Conflict").with_code(409).into())),
        }
    }
}

impl Kubernetes for Leader {
    fn is_leading(&self) -> bool {
        let world = self.cluster.world();
        world.now < world.operators[self.index].leads_until
    }

    fn term(&self) -> Term {
        let operator = &self.cluster.world().operators[self.index];
        let at = |time| self.cluster.began + Duration::from_millis(time);
        let (overlaps_until, renewed) = (at(operator.overlaps_until), at(operator.renewed));
        Term { number: operator.term as i64, overlaps_until, renewed }
    }

    fn cached(&self) -> Option<KubeState> {
        let (now, mut passes) = (self.cluster.world().now, self.passes.lock().unwrap());
        *passes = (now, if passes.0 == now { passes.1 + 1 } else { 1 });
        // No time would ever go by.
        let spins = passes.1 > 200;
        if spins {
            return self
                .cluster
                .change(|_| Err(Violation("Quiet and true: the passes never pause".into())));
        }
        Some(self.cluster.objects.state(&self.cluster.world().operators[self.index].cache))
    }

    fn runs(&self) -> Runs {
        Runs::default()
    }

    fn applied(&self) -> Option<Applied> {
        let zones = (0..MOST_PODS).map(|node| (node.to_string(), zone(node).to_string())).collect();
        Some(Applied { generation: objects::GENERATION, zones, ..Applied::default() })
    }

    async fn read(&self, _: &KubeState, _: &Lane) -> Result<KubeState, Error> {
        self.reach_api().await?;
        Ok(self.cluster.objects.state(&self.cluster.world().api))
    }

    async fn secret(&self, _: &SecretKeySelector) -> Result<Option<String>, Error> {
        Ok(None)
    }

    async fn write_status(
        &self,
        seen: &Stored,
        status: &DragonflyStatus,
        _: &Lane,
    ) -> Result<Stored, Error> {
        let view = Api { record_version: version(&seen.metadata), ..Api::default() };
        let step = Step::Record(status.record.clone().unwrap_or_default(), None);
        self.send(view, None, step, Some(status)).await?;
        Ok(objects::resource(&self.cluster.world().api))
    }

    async fn write(&self, write: Write<'_>, _: &Lane) -> Result<(), Error> {
        let (mut seen, mut named) = (Api::default(), None);
        let step = match write {
            Write::Route { service, pod, record } => {
                seen.service_version = version(&service.metadata);
                Step::Route(pod.clone(), record.clone())
            }
            Write::Resize { stateful_set, replicas } => {
                seen.size_version = version(&stateful_set.metadata);
                Step::Resize(replicas)
            }
            Write::BlockEvictions { blocked, .. } => Step::CloseBudget(blocked),
            Write::Stamp { pvc, record } => {
                let ordinal = pods::ordinal(pvc.metadata.name.as_ref().unwrap(), "df-df");
                Step::Stamp(ordinal.unwrap(), record.clone())
            }
            Write::Label { pod, marks } => Step::Mark(pods::id(named.insert(pod)), marks.clone()),
            Write::ReadinessGate { .. } => unreachable!("no pod of the model has one"),
            Write::Delete { pod, grace_seconds: Some(1) } => {
                Step::Evict(pods::id(named.insert(pod)), Eviction::Deposed)
            }
            Write::Delete { pod, .. } => Step::Replace(pods::id(named.insert(pod))),
            Write::ServiceTerm { term, .. } => {
                return self
                    .annotate(|api| {
                        (api.service_term, api.service_version) =
                            (Some(term), api.service_version + 1)
                    })
                    .await;
            }
            Write::PodTerm { pod, term } => {
                let annotate = |api: &mut Api| {
                    let named = api.pods.iter_mut().flatten().filter(|it| it.id == *pod);
                    named.for_each(|pod| pod.term = Some(term));
                };
                return self.annotate(annotate).await;
            }
        };
        self.send(seen, named, step, None).await
    }
}

impl Servers for Leader {
    fn endpoint(&self, pod: &Pod) -> Option<Endpoint> {
        let keyring = watch::Sender::default().subscribe();
        Some(
            Endpoint::new(pods::ip(pod)?, pods::protection(pod), keyring)
                .over(Arc::new(self.clone())),
        )
    }

    fn was_reached(&self, uid: &str) -> bool {
        self.cluster.world().operators[self.index].reached.contains(uid)
    }

    fn note_reached(&self, uid: &str) {
        self.cluster.world().operators[self.index].reached.insert(uid.into());
    }

    fn configure(&self, _: &KubeState, _: &[String]) -> Option<Configured> {
        None
    }

    async fn prepare(&self, _: &str, _: Option<i64>) -> Result<(), String> {
        Ok(())
    }

    async fn await_slots(
        &self,
        _: &Pod,
        _: &dragonfly_server::Session,
        _: Duration,
    ) -> Result<(), String> {
        Ok(())
    }

    fn client_limit(&self) -> Option<Option<u32>> {
        Some(None)
    }
}

impl Reporter for Leader {
    fn decided(&self, seen: &Observed, plan: &Plan) {
        let readings = self.readings.lock().unwrap();
        let answered: Vec<_> = (seen.members.iter().filter(|member| member.server().is_some()))
            .filter_map(|member| {
                Some((member.id.uid.clone(), *readings.get(&network::ip(member.ip?))?))
            })
            .collect();
        self.cluster.change(|world| {
            let is_current = |(_, (replid, step)): &&(String, (u32, u64))| {
                *step == world.steps && world.processes().any(|(_, it)| it.replid == *replid)
            };
            let current = answered.iter().filter(is_current);
            let sessions: BTreeMap<_, _> =
                current.map(|(uid, (replid, _))| (uid.clone(), *replid)).collect();
            let cache = &world.operators[self.index].cache;
            let is_informed = sessions.len() == answered.len()
                && world.now > world.disturbed_at + NOTICED
                && (!plan.is_idle() || *cache == world.api);
            world.judge(self.index, plan, &sessions, is_informed)
        });
    }

    fn publish(&self, event: Event) {
        let note = event.note.unwrap_or_default();
        self.cluster
            .world()
            .tell(|_| format!("operator {}: event {}: {note}", self.index, event.reason));
    }

    fn count_master_change(&self, _: Cause) {}

    fn count_failed_pass(&self) {
        self.cluster.world().tell(|_| format!("operator {}: a pass fails", self.index));
    }

    fn permitted(&self, _: &KubeState, _: Option<&Applied>) -> Option<Finding> {
        None
    }
}
