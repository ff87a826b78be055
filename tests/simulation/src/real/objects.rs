//! The model's objects as Kubernetes would show them. The operator's own builders make them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use dragonfly_api::{DragonflySpec, DragonflyStatus, Record, keys};
use dragonfly_operator::build::{self, Blueprint, stranded};
use dragonfly_operator::instance::state::{KubeState, Labelled, Stored, pods};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{
    ContainerStatus, PersistentVolumeClaim, Pod, PodCondition, Service,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, ObjectMeta};
use k8s_openapi::jiff::Timestamp;

use crate::Time;
use crate::dragonfly::address;
use crate::kubernetes::{Api, PodObject};
use crate::planned::Template;

const NAME: &str = "df";
pub const UID: &str = "instance";
pub const GENERATION: Option<i64> = Some(1);

pub fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time as i64).unwrap()
}

/// The StatefulSets by their template, since they are slow to build.
#[derive(Default)]
pub struct Objects(Mutex<BTreeMap<(u32, bool), StatefulSet>>);

fn spec(template: Template) -> DragonflySpec {
    let mut spec: DragonflySpec = serde_json::from_str("{}").unwrap();
    spec.image = Some(format!("image:{}", template.revision));
    if template.has_claim {
        spec.snapshot.get_or_insert_default().persistent_volume_claim_spec =
            Some(Default::default());
    }
    spec.failover.get_or_insert_default().self_fence = true;
    spec
}

fn metadata<const N: usize>(
    name: &str,
    version: u64,
    annotations: [(&str, Option<String>); N],
) -> ObjectMeta {
    let annotations = annotations.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
    ObjectMeta {
        name: Some(name.into()),
        generation: GENERATION,
        resource_version: Some(version.to_string()),
        labels: Some(build::selector(NAME)),
        annotations: Some(annotations.collect()),
        ..Default::default()
    }
}

fn copy(record: &Record) -> [(&str, Option<String>); 1] {
    [(keys::RECORD, serde_json::to_string(record).ok())]
}

/// All that changes in a pod stands for its version.
pub fn pod_version(pod: &PodObject) -> String {
    format!("{:?}", (&pod.id.uid, pod.ready, pod.running, &pod.marks, pod.term, pod.deleted))
}

pub fn resource(api: &Api) -> Stored {
    let asked = &api.spec;
    let requests = [(keys::ELECT, api.elect.clone()), (keys::SWITCHOVER, asked.switchover.clone())];
    let record = Some(api.record.clone()).filter(|record| *record != Record::default());
    Stored {
        metadata: ObjectMeta {
            uid: Some(UID.into()),
            ..metadata(NAME, api.record_version, requests)
        },
        spec: Ok(DragonflySpec {
            replicas: asked.replicas as i32,
            rollout: Some(asked.rollout.clone()),
            paused: asked.paused,
            read_service: Some(Default::default()),
            ..spec(asked.template)
        }),
        status: DragonflyStatus { record, ..api.status.as_deref().cloned().unwrap_or_default() },
    }
}

impl Objects {
    pub fn state(&self, api: &Api) -> KubeState {
        let mut set = self.stateful_set(api.spec.template);
        set.metadata = metadata(NAME, api.size_version, []);
        set.spec.get_or_insert_default().replicas = Some(api.size as i32);
        set.status.get_or_insert_default().observed_generation = GENERATION;
        let pdb = PodDisruptionBudget {
            metadata: metadata(NAME, 0, [(keys::SOLE_COPY, api.budget_closed.then(String::new))]),
            ..Default::default()
        };
        let services = api.service.iter().map(|route| {
            let ([record], term) = (copy(&route.record), api.service_term.map(|it| it.to_string()));
            let metadata = metadata(NAME, api.service_version, [record, (keys::TERM, term)]);
            let mut service = Service { metadata, ..Default::default() };
            let pin = route.pin.clone().map(|pin| [(keys::POD_NAME.into(), pin)].into());
            service.spec.get_or_insert_default().selector = pin;
            service
        });
        let pvcs = api.claims.iter().map(|(ordinal, record)| {
            let metadata = metadata(&format!("df-{NAME}-{ordinal}"), 0, copy(record));
            Arc::new(PersistentVolumeClaim { metadata, ..Default::default() })
        });
        let pods = (0..)
            .zip(&api.pods)
            .filter_map(|(ordinal, pod)| Some(self.pod(ordinal, pod.as_ref()?)));
        let all = Labelled {
            stateful_sets: vec![set],
            pdbs: Vec::from_iter((api.spec.replicas > 1).then_some(pdb)),
            services: services.collect(),
            pods: pods.map(Arc::new).collect(),
            pvcs: pvcs.collect(),
            incomplete: false,
        };
        KubeState::new(Arc::new(resource(api)), all)
    }

    fn stateful_set(&self, template: Template) -> StatefulSet {
        let build = || {
            let spec = spec(template);
            let blueprint = Blueprint::new(NAME, &spec);
            let desired = build::stateful_set(blueprint, &Default::default(), 0).unwrap();
            serde_json::from_value(desired.body).unwrap()
        };
        let mut built = self.0.lock().unwrap();
        built.entry((template.revision, template.has_claim)).or_insert_with(build).clone()
    }

    fn pod(&self, ordinal: u32, object: &PodObject) -> Pod {
        let (mut pod, _) = stranded::pod_with_pvcs(&self.stateful_set(object.template), ordinal);
        pods::drop_unread(&mut pod);
        let (metadata, marks) = (&mut pod.metadata, &object.marks);
        metadata.uid = Some(object.id.uid.clone());
        metadata.creation_timestamp = Some(meta::Time(timestamp(object.created)));
        metadata.deletion_timestamp = object.deleted.map(|(at, _)| meta::Time(timestamp(at)));
        let labels = metadata.labels.get_or_insert_default();
        labels.extend(marks.role.map(|role| (keys::ROLE.into(), role.as_str().into())));
        labels.extend(marks.synced.then(|| (keys::SYNCED_REPLICA.into(), "true".into())));
        let master_ip = marks.master_ip.map(|ip| (keys::MASTER_IP.into(), ip.to_string()));
        let term = object.term.map(|term| (keys::TERM.into(), term.to_string()));
        metadata.annotations.get_or_insert_default().extend(master_ip.into_iter().chain(term));
        metadata.resource_version = Some(pod_version(object));
        pod.spec.get_or_insert_default().node_name = Some(ordinal.to_string());

        let mut server =
            ContainerStatus { name: build::pod::CONTAINER.into(), ..Default::default() };
        server.state.get_or_insert_default().running = object.running.then(Default::default);
        let ready =
            PodCondition { type_: "Ready".into(), status: "True".into(), ..Default::default() };
        let status = pod.status.get_or_insert_default();
        status.pod_ip = Some(address(object.ip).to_string());
        status.container_statuses = Some(vec![server]);
        status.conditions = object.ready.then(|| vec![ready]);
        pod
    }
}
