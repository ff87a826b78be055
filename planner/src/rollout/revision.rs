//! Whether a pod is outdated, and what its replacement would cost.

use std::collections::BTreeMap;

/// What a pod is made from, as far as a change to it needs a new pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    /// Of the spec's fields. An adopted pod has none at first.
    pub digest: Option<String>,
    /// The annotations that ask for a restart.
    pub restarts: BTreeMap<&'static str, String>,
    /// Which copy of the password a protected admin port has.
    pub admin_key: Option<String>,
    pub admin_tls: bool,
    /// None where that is left to the user.
    pub tls_replication: Option<bool>,
    /// The volumes that are PVCs.
    pub pvcs: Vec<String>,
    pub snapshots: Option<Place>,
}

/// A place for snapshots that outlives the pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    OwnClaim,
    SharedClaim(String),
    Bucket(String),
}

impl Revision {
    /// What is left unset here outdates no pod, so taking back a request restarts nothing.
    pub fn outdates(&self, pod: &Self) -> bool {
        (pod.digest.is_some() && pod.digest != self.digest)
            || (self.admin_key.is_some() && pod.admin_key != self.admin_key)
            || (self.tls_replication.is_some() && pod.tls_replication != self.tls_replication)
            || self.restarts.iter().any(|(key, request)| pod.restarts.get(key) != Some(request))
            || self.pvcs.iter().any(|volume| !pod.pvcs.contains(volume))
    }

    /// Whether a pod that is made from `template` would be up to date.
    pub fn is_met_by(&self, template: &Self) -> bool {
        template.digest == self.digest && !self.outdates(template)
    }

    /// Whether even a single pod needs a replica to carry its data to `next`.
    pub fn needs_partner(&self, next: &Self) -> bool {
        (&next.admin_key, next.admin_tls) != (&self.admin_key, self.admin_tls)
            || next.tls_replication != self.tls_replication
            || (next.snapshots.is_some() && !self.leaves_snapshots_to(next))
    }

    pub fn leaves_snapshots_to(&self, next: &Self) -> bool {
        self.snapshots.is_some() && self.snapshots == next.snapshots
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain() -> Revision {
        Revision { digest: Some("a".into()), tls_replication: Some(false), ..Revision::default() }
    }

    #[test]
    fn only_what_is_asked_for_outdates_a_pod() {
        for asked in [
            Revision { restarts: [("restart", "1".into())].into(), ..plain() },
            Revision { admin_key: Some("password-1".into()), ..plain() },
            Revision { pvcs: vec!["df".into()], ..plain() },
        ] {
            assert!(asked.outdates(&plain()) && !plain().outdates(&asked), "{asked:?}");
        }
        let with_tls = Revision { tls_replication: Some(true), ..plain() };
        assert!(with_tls.outdates(&plain()) && plain().outdates(&with_tls));
        assert!(!Revision { tls_replication: None, ..plain() }.outdates(&with_tls));
        assert!(Revision { digest: Some("b".into()), ..plain() }.outdates(&plain()));
    }

    #[test]
    fn an_adopted_pod_is_current_but_an_adopted_template_is_not() {
        let adopted = Revision { digest: None, ..plain() };
        assert!(!plain().outdates(&adopted) && !plain().is_met_by(&adopted));
    }

    #[test]
    fn a_single_pod_needs_a_partner_to_move_its_snapshots() {
        let at = |place| Revision { snapshots: Some(place), ..plain() };
        let (pvc, bucket) = (at(Place::OwnClaim), at(Place::Bucket("s3://b".into())));
        assert!(plain().needs_partner(&pvc) && pvc.needs_partner(&bucket));
        assert!(!pvc.needs_partner(&pvc) && !plain().needs_partner(&plain()));
    }
}
