//! All that the doctor goes by.

use std::time::Duration;

use anyhow::Result;
use dragonfly_operator::k8s::lease;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::jiff::Timestamp;

use crate::instance::Instance;
use crate::kubectl::Kubectl;
use crate::reading::Reading;

/// Either operator renews its Lease more often than this.
const RENEWAL: Duration = Duration::from_secs(3);

pub struct Evidence {
    pub instance: Instance,
    /// In the pods' order.
    pub readings: Vec<Result<Reading, String>>,
    pub service: Option<Service>,
    /// The pods that the Service sends clients to.
    pub endpoints: Vec<String>,
    pub has_stateful_set: bool,
    /// The last reason why the StatefulSet could not create a pod.
    pub refusal: Option<String>,
    /// None if that may not be asked.
    pub has_operator: Option<bool>,
}

pub fn is_forbidden(why: &str) -> bool {
    why.to_lowercase().contains("forbidden")
}

/// Whether somebody renews the Lease. Our clock may be wrong, so an old one is looked at twice.
pub async fn has_operator(kubectl: &Kubectl) -> Option<bool> {
    let renewals = async || {
        let named = format!("--field-selector=metadata.name={}", lease::NAME);
        let leases: Vec<Lease> =
            kubectl.list(&["leases", "--all-namespaces", &named]).await.ok()?;
        let held = leases
            .into_iter()
            .filter_map(|lease| lease.spec)
            .filter(|it| dragonfly_api::given(&it.holder_identity).is_some());
        Some(held.filter_map(|spec| Some(spec.renew_time?.0)).collect::<Vec<_>>())
    };
    let first = renewals().await?;
    if first.iter().any(|time| Timestamp::now().duration_since(*time).unsigned_abs() < RENEWAL) {
        return Some(true);
    }
    tokio::time::sleep(RENEWAL).await;
    Some(renewals().await?.iter().any(|time| !first.contains(time)))
}

impl Evidence {
    pub async fn gather(
        kubectl: &Kubectl,
        instance: Instance,
        has_operator: Option<bool>,
    ) -> Result<Self> {
        let named = |name: &str| format!("--field-selector=metadata.name={name}");
        let of_service =
            format!("--selector=kubernetes.io/service-name={}", instance.service_name());
        let (service, set) = (named(instance.service_name()), named(&instance.name));
        let (services, slices, sets, warnings, readings) = tokio::try_join!(
            async { kubectl.list::<Service>(&["services", &service]).await },
            async { kubectl.list::<EndpointSlice>(&["endpointslices", &of_service]).await },
            async { kubectl.list::<serde::de::IgnoredAny>(&["statefulsets", &set]).await },
            Instance::warnings(kubectl, "StatefulSet", &instance.name),
            async { Ok(Reading::of_all(kubectl, &instance.pods).await) },
        )?;
        let serving = slices.into_iter().flat_map(|slice| slice.endpoints).filter(|endpoint| {
            endpoint
                .conditions
                .as_ref()
                .is_none_or(|state| state.serving.or(state.ready) != Some(false))
        });
        let mut endpoints: Vec<_> =
            serving.filter_map(|endpoint| endpoint.target_ref?.name).collect();
        // A dual-stack Service lists each pod twice.
        endpoints.sort();
        endpoints.dedup();
        let refusal =
            warnings.into_iter().rfind(|event| event.reason.as_deref() == Some("FailedCreate"));
        Ok(Self {
            instance,
            readings,
            service: services.into_iter().next(),
            endpoints,
            has_stateful_set: !sets.is_empty(),
            refusal: refusal.and_then(|event| event.message),
            has_operator,
        })
    }

    pub fn servers(&self) -> impl Iterator<Item = (&Pod, Result<&Reading, &String>)> {
        self.instance.pods.iter().zip(self.readings.iter().map(Result::as_ref))
    }

    /// With no status, as after a restore, the Service tells: only this operator pins it to a pod.
    pub fn is_the_go_operators(&self) -> bool {
        let selector =
            self.service.as_ref().and_then(|service| service.spec.as_ref()?.selector.as_ref());
        let is_unpinned =
            selector.is_some_and(|labels| !labels.contains_key(dragonfly_api::keys::POD_NAME));
        is_unpinned && !self.instance.is_managed()
    }

    /// Whether the status can be believed.
    pub fn is_attended(&self) -> bool {
        let resource = &self.instance.resource;
        self.has_operator != Some(false)
            && self.instance.is_managed()
            && resource.status.observed_generation == resource.metadata.generation
    }

    /// A command for the instance's namespace.
    pub fn kubectl(&self, line: impl std::fmt::Display) -> String {
        format!("kubectl -n {} {line}", self.instance.namespace())
    }
}
