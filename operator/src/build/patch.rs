//! `spec.podTemplatePatch`. It may add to the pod, but not change what the guarantees rest on.

use dragonfly_api::{PodTemplatePatch, Problem, keys};
use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{Container, PodTemplateSpec};
use serde_json::{Value, json};

use super::pod::CONTAINER;

const FIELD: &str = "spec.podTemplatePatch";
const NEEDED: &str = "the operator needs this as it is; remove it";
/// What cannot be patched in the pod's spec, each with the field to use if there is one.
const OF_POD: [(&str, Option<&str>); 9] = [
    ("activeDeadlineSeconds", None),
    ("enableServiceLinks", None),
    ("hostNetwork", Some("serviceSpec.type")),
    ("hostPID", None),
    ("hostname", None),
    ("resources", Some("resources")),
    ("restartPolicy", None),
    ("subdomain", Some("headlessService")),
    ("terminationGracePeriodSeconds", Some("terminationGracePeriodSeconds")),
];
/// The same in the server's container. A path that ends in a probe's handler leaves its timing free.
const OF_SERVER: [(&str, Option<&str>); 13] = [
    ("args", Some("args")),
    ("command", None),
    ("env", Some("env")),
    ("envFrom", Some("envFrom")),
    ("image", Some("image")),
    ("lifecycle", Some("lifecycle")),
    ("livenessProbe/exec", Some("customLivenessProbeConfigMap")),
    ("readinessProbe/exec", Some("customReadinessProbeConfigMap")),
    ("resizePolicy", None),
    ("resources", Some("resources")),
    ("restartPolicy", None),
    ("startupProbe/exec", Some("customStartupProbeConfigMap")),
    ("workingDir", Some("snapshot.dir")),
];

pub(super) fn apply(
    before: PodTemplateSpec,
    PodTemplatePatch(patch): &PodTemplatePatch,
) -> Result<PodTemplateSpec, Problem> {
    let typed: PodTemplateSpec = serde_path_to_error::deserialize(patch).map_err(|error| {
        Problem::invalid(format!("{FIELD}.{}", error.path()), "has the wrong type; correct it")
    })?;
    if let Some(path) = unread(patch, &json!(typed)) {
        let cure = "a pod template has no such field, and a patch removes nothing; correct its name, or where it stands under metadata or spec";
        return Err(Problem::invalid(format!("{FIELD}{path}"), cure));
    }
    let mut after = before.clone();
    after.merge_from(typed);
    match fault(&before, &after) {
        Some((path, instead)) => Err(Problem::invalid(
            format!("{FIELD}.{path}"),
            instead.map_or(NEEDED.into(), |field| format!("remove it, and use spec.{field}")),
        )),
        None => Ok(after),
    }
}

/// The path of the first field that decoding has dropped.
fn unread(given: &Value, read: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(name, field)| {
            let rest = read.get(name).map_or(Some(String::new()), |read| unread(field, read))?;
            Some(format!(".{name}{rest}"))
        }),
        Value::Array(items) => (items.iter().enumerate())
            .find_map(|(at, item)| Some(format!("[{at}]{}", unread(item, read.get(at)?)?))),
        _ => None,
    }
}

fn server(template: &PodTemplateSpec) -> Option<&Container> {
    template.spec.as_ref()?.containers.iter().find(|container| container.name == CONTAINER)
}

fn fault(
    before: &PodTemplateSpec,
    after: &PodTemplateSpec,
) -> Option<(String, Option<&'static str>)> {
    let both = [before, after];
    let (pods, servers) = (both.map(|it| json!(it.spec)), both.map(|it| json!(server(it))));
    let in_server = format!("spec.containers[{CONTAINER}]");
    let changed = |[old, new]: &[Value; 2], place: &str, (path, instead): (&str, _)| {
        let pointer = format!("/{path}");
        (old.pointer(&pointer) != new.pointer(&pointer))
            .then(|| (format!("{place}.{}", path.replace('/', ".")), instead))
    };
    // Entries may be added to these.
    let lost = |[old, new]: &[Value; 2], place: &str, list: &str| {
        let [old, new] = [old, new].map(|it| it.get(list).and_then(Value::as_array));
        let is_kept = |entry| new.is_some_and(|all| all.contains(entry));
        (!old?.iter().all(is_kept)).then(|| (format!("{place}.{list}"), None))
    };
    let own_keys = both.map(|template| {
        let metadata = template.metadata.clone().unwrap_or_default();
        let mut all = metadata.labels.unwrap_or_default();
        all.extend(metadata.annotations.unwrap_or_default());
        all.retain(|key, _| {
            [keys::ROLE, keys::APP, keys::NAME, keys::PART_OF].contains(&key.as_str())
                || key.starts_with("dragonflydb.io/")
                || key.starts_with("pre.hook.backup.velero.io/")
        });
        all
    });
    let [old_keys, new_keys] = &own_keys;
    let key = new_keys.iter().find(|(key, value)| old_keys.get(*key) != Some(value));
    (OF_POD.into_iter().find_map(|field| changed(&pods, "spec", field)))
        .or_else(|| OF_SERVER.into_iter().find_map(|field| changed(&servers, &in_server, field)))
        .or_else(|| ["volumes", "readinessGates"].iter().find_map(|list| lost(&pods, "spec", list)))
        .or_else(|| {
            ["volumeMounts", "ports"].iter().find_map(|list| lost(&servers, &in_server, list))
        })
        .or(key.map(|(key, _)| (format!("metadata[{key:?}]"), None)))
}

#[cfg(test)]
mod tests {
    use super::super::{Blueprint, pod};
    use super::*;

    fn patched(patch: Value) -> Result<Value, String> {
        let spec = json!({"podTemplatePatch": patch, "tlsSecretRef": {"name": "tls"}, "enableReplicationReadinessGate": true});
        let spec = serde_json::from_value(spec).unwrap();
        let template = pod::template(Blueprint::new("cache", &spec), &Default::default());
        template.map(|template| json!(template)).map_err(|problem| problem.field)
    }

    fn of_server(mut fields: Value) -> Value {
        fields["name"] = json!(CONTAINER);
        json!({"spec": {"containers": [fields]}})
    }

    #[test]
    fn it_adds_and_leaves_the_rest() {
        let mut expected = patched(json!({})).unwrap()["spec"].take();
        expected["containers"][0]["readinessProbe"]["periodSeconds"] = json!(7);
        let slower = patched(of_server(json!({"readinessProbe": {"periodSeconds": 7}})));
        assert_eq!(slower.unwrap()["spec"], expected);
        let shared = patched(json!({"spec": {"shareProcessNamespace": true}})).unwrap();
        assert_eq!(shared["spec"]["shareProcessNamespace"], true);
        assert_eq!(shared["spec"]["containers"][0]["name"], CONTAINER);
    }

    #[test]
    fn it_cannot_take_a_guarantee_away_or_be_ignored() {
        for (patch, end) in [
            (json!({"spec": {"hostNetwork": true}}), "spec.hostNetwork"),
            (json!({"spec": {"hostNetwrok": true}}), "spec.hostNetwrok"),
            (json!({"spec": {"priority": "high"}}), "spec.priority"),
            (
                json!({"spec": {"volumes": [{"name": "dragonfly-tls", "emptyDir": {}}]}}),
                "spec.volumes",
            ),
            (
                json!({"spec": {"readinessGates": [{"conditionType": "other"}]}}),
                "spec.readinessGates",
            ),
            (json!({"metadata": {"labels": {"role": "master"}}}), r#"metadata["role"]"#),
            (of_server(json!({"env": [{"name": "DFLY_requirepass", "value": ""}]})), "].env"),
            (
                of_server(json!({"lifecycle": {"preStop": {"exec": {"command": ["true"]}}}})),
                "].lifecycle",
            ),
            (
                of_server(json!({"readinessProbe": {"exec": {"command": ["true"]}}})),
                "readinessProbe.exec",
            ),
            (of_server(json!({"$patch": "delete"})), "containers[0].$patch"),
        ] {
            let field = patched(patch).unwrap_err();
            assert!(field.starts_with(FIELD) && field.ends_with(end), "{field}");
        }
    }
}
