//! Each file of `golden/` has a spec, and the rollout digest and the objects that commit 24a8eb9
//! made of it. They are never recorded again: an intended difference is listed here.

use std::collections::BTreeMap;
use std::error::Error;

use dragonfly_api::DragonflySpec;
use dragonfly_operator::build::{self, Blueprint, admin_port, hooks};
use serde::Deserialize;
use serde_json::{Value, json};

/// Labels, annotations and variables that have been added since. None restarts a pod.
const ADDED: [&str; 13] = [
    "dragonflydb.io/admin-tls",
    "velero.io/exclude-from-backup",
    "config.linkerd.io/skip-inbound-ports",
    "config.linkerd.io/skip-outbound-ports",
    "traffic.sidecar.istio.io/excludeInboundPorts",
    "traffic.sidecar.istio.io/excludeOutboundPorts",
    "dragonflydb.io/scripts-version",
    "DFLY_replica_announce_ip",
    "dragonflydb.io/fixed-digest",
    "dragonflydb.io/maxmemory",
    "DFLY_maxmemory",
    "DFLY_shard_repl_backlog_len",
    "DFLY_proactor_threads",
];

#[derive(Deserialize)]
struct Golden {
    name: String,
    spec: DragonflySpec,
    digest: String,
    objects: BTreeMap<String, Value>,
}

/// The scripts have tests and a version of their own.
fn as_released(value: &mut Value) {
    match value {
        Value::String(text) if text.contains("talk()") => *text = "(script)".into(),
        Value::Object(fields) => {
            fields.retain(|name, _| !ADDED.contains(&name.as_str()));
            // The API server fills these in.
            if fields.contains_key("metadata") {
                fields.retain(|name, _| name != "apiVersion" && name != "kind");
            }
            fields.values_mut().for_each(as_released);
        }
        Value::Array(items) => {
            // The preStop hook's last argument is the Service.
            if items.get(3).is_some_and(|name| name == "pre-stop") {
                items.pop();
            }
            items.retain(|item| {
                !item.get("name").is_some_and(|name| ADDED.iter().any(|added| name == added))
            });
            items.iter_mut().for_each(as_released);
        }
        _ => {}
    }
}

#[test]
fn each_spec_gives_the_released_digest_and_objects() -> Result<(), Box<dyn Error>> {
    let files: Vec<_> = std::fs::read_dir("tests/release/golden")?.collect::<Result<_, _>>()?;
    assert_eq!(files.len(), 12);
    for file in files.iter().map(|file| file.path()) {
        let Golden { name, spec, digest, objects } =
            serde_json::from_slice(&std::fs::read(&file)?)?;
        assert_eq!(
            build::pod::spec_digest(&spec),
            digest,
            "{file:?}: an upgrade would restart its pods"
        );
        let blueprint = Blueprint {
            default_image: "docker.dragonflydb.io/dragonflydb/dragonfly:v1.39.0",
            operator_namespace: "system",
            admin_key: spec.protects_admin_port().then_some("password-1"),
            master_has_tls: admin_port::has_tls(&spec),
            ..Blueprint::new(&name, &spec)
        };
        let mut built = BTreeMap::new();
        for mut object in build::supporting(blueprint).into_iter().chain(build::stateful_set(
            blueprint,
            &Default::default(),
            0,
        )) {
            as_released(&mut object.body);
            built.insert(format!("{}/{}", object.kind, object.name), object.body);
        }
        assert_eq!(built, objects, "{file:?}");
    }
    Ok(())
}

#[test]
fn the_scripts_version_changes_with_the_scripts() -> Result<(), Box<dyn Error>> {
    let mut scripts = BTreeMap::new();
    for file in std::fs::read_dir("src/build/scripts")? {
        let file = file?;
        scripts
            .insert(file.file_name().display().to_string(), std::fs::read_to_string(file.path())?);
    }
    let found = (hooks::SCRIPTS_VERSION, build::digest(&json!(scripts)));
    assert_eq!(found, (3, "b1b329747045b681".into()), "raise SCRIPTS_VERSION, and put both here");
    Ok(())
}
