//! Changes that Kubernetes does not allow in place, so that the object must be made again.

use dragonfly_api::{Problem, keys};
use serde_json::Value;

use super::merge::{entries, list, text};
use super::pod::{SNAPSHOT_VOLUME, TIERING_VOLUME};
use super::{Desired, Kind};

/// Each claim template's name, with the field that asks for it.
pub const CLAIMS: [(&str, &str); 2] = [
    (SNAPSHOT_VOLUME, "spec.snapshot.persistentVolumeClaimSpec"),
    (TIERING_VOLUME, "spec.tiering.persistentVolumeClaimSpec"),
];
pub const SIZE: &str = "/spec/resources/requests/storage";

pub fn claim_template<'a>(stateful_set: &'a Value, volume: &str) -> Option<&'a Value> {
    let templates = list(stateful_set, "/spec/volumeClaimTemplates");
    templates.iter().find(|claim| text(claim, "/metadata/name") == volume)
}

/// Of a claim or a claim template, in bytes.
pub fn size(claim: &Value) -> Option<u64> {
    bytes(text(claim, SIZE))
}

fn sizes(stateful_set: &Value) -> [Option<Option<u64>>; 2] {
    CLAIMS.map(|(volume, _)| claim_template(stateful_set, volume).map(size))
}

/// Why `live` cannot become `desired` in place, if it cannot.
pub fn obstacle(desired: &Desired, live: &Value) -> Option<&'static str> {
    let differs = |pointer| text(&desired.body, pointer) != text(live, pointer);
    let is_headless = |service| text(service, "/spec/clusterIP") == "None";
    // A restore may have mapped the storage class, so what counts is whether the spec has changed.
    let asked = |set| entries(set, "/metadata/annotations").remove(keys::CLAIMS_DIGEST);
    let claims_differ = sizes(&desired.body) != sizes(live)
        || asked(live).is_some_and(|before| Some(before) != asked(&desired.body));
    match desired.kind {
        Kind::StatefulSet if differs("/spec/podManagementPolicy") => {
            Some("it must start pods in parallel; they keep running")
        }
        Kind::StatefulSet if claims_differ => {
            Some("its claims have changed; the pods keep running")
        }
        Kind::StatefulSet if differs("/spec/serviceName") => {
            Some("its headless Service has changed; the pods keep running")
        }
        Kind::Service if is_headless(&desired.body) != is_headless(live) => {
            Some("a Service cannot gain or lose its address")
        }
        _ => None,
    }
}

pub fn shrinkage(desired: &Desired, live: &Value) -> Option<Problem> {
    CLAIMS.into_iter().find_map(|(volume, field)| {
        let (asked, before) =
            (claim_template(&desired.body, volume)?, claim_template(live, volume)?);
        let cure = format!(
            "Kubernetes cannot make a volume smaller; ask for {} or more",
            text(before, SIZE)
        );
        (size(asked)? < size(before)?).then(|| Problem {
            reason: "CannotShrink",
            field: format!("{field}.resources.requests.storage"),
            cure,
        })
    })
}

/// The API server respells quantities: `1024Mi` comes back as `1Gi`.
pub fn bytes(quantity: &str) -> Option<u64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = quantity.strip_prefix(number)?;
    let base: f64 = if suffix.ends_with('i') { 1024.0 } else { 1000.0 };
    let power = (-1..)
        .zip(["m", "", "K", "M", "G", "T", "P", "E"])
        .find(|(_, unit)| *unit == suffix.trim_end_matches('i').replace('k', "K"))?
        .0;
    Some((number.parse::<f64>().ok()? * base.powi(power)).round() as u64)
}
