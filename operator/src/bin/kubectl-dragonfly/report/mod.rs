//! `report`: an archive for a bug report. It has no Secret, no ConfigMap and none of the data.

mod redact;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use dragonfly_api::{DragonflyUser, keys};
use dragonfly_operator::build::pod::CONTAINER;
use dragonfly_operator::build::references::{self, Store};
use flate2::Compression;
use flate2::write::GzEncoder;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;

use crate::doctor::{self, Evidence};
use crate::instance::{Instance, KIND};
use crate::kubectl::Kubectl;
use crate::{cluster, say};
use redact::Secrets;

const LOG_LINES: &str = "--tail=2000";
const OWNED: [&str; 7] = [
    "pods",
    "statefulsets",
    "services",
    "endpointslices",
    "persistentvolumeclaims",
    "poddisruptionbudgets",
    "networkpolicies",
];

#[derive(clap::Args)]
pub struct Options {
    name: String,
    /// The archive to write. Unset: NAME-report-TIME.tar.gz.
    #[arg(short, long)]
    output: Option<PathBuf>,
}

pub async fn write(kubectl: &Kubectl, Options { name, output }: Options) -> Result<()> {
    let stem = format!("{name}-report-{}", Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let (clusters, instances) = Instance::with_clusters(kubectl, Some(&name)).await?;
    let (has_operator, mut secrets) = (doctor::has_operator(kubectl).await, Secrets::default());
    let version = kubectl.run(&["version"], b"").await.unwrap_or_else(|error| error.to_string());
    let version = format!("Plugin: {}\n{version}", env!("CARGO_PKG_VERSION"));
    let (mut files, mut objects) =
        (BTreeMap::from([("versions.txt".into(), version)]), BTreeMap::new());
    for found in &clusters {
        files.insert("doctor.txt".into(), cluster::diagnosis(found).1);
        let object = kubectl.get(&[&format!("{}/{name}", cluster::KIND)]).await?;
        objects.insert("dragonflycluster.json".into(), object);
        objects.insert("events.json".into(), events(kubectl, &name).await);
    }
    for instance in instances {
        let folder =
            if clusters.is_empty() { String::new() } else { format!("{}/", instance.name) };
        let own = objects_of(kubectl, &instance.name).await.into_iter();
        objects.extend(own.map(|(kind, object)| (format!("{folder}{kind}.json"), object)));
        let evidence = Evidence::gather(kubectl, instance, has_operator).await?;
        let own = texts(kubectl, &evidence, &mut secrets).await.into_iter();
        files.extend(own.map(|(path, text)| (format!("{folder}{path}"), text)));
    }
    objects.values_mut().for_each(|object| secrets.take_from(object));
    files.values_mut().for_each(|text| *text = secrets.scrub(text));
    for (path, mut object) in objects {
        secrets.scrub_object(&mut object);
        files.insert(path, format!("{object:#}"));
    }

    let path = output.unwrap_or_else(|| format!("{stem}.tar.gz").into());
    let file = File::create_new(&path)
        .with_context(|| format!("cannot create {}; name another with --output", path.display()))?;
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len().try_into()?);
        header.set_mode(0o644);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, format!("{stem}/{name}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish()?;
    say(format!("Wrote {}. It names your pods, nodes and addresses.", path.display()))
}

/// By path.
async fn texts(
    kubectl: &Kubectl,
    evidence: &Evidence,
    secrets: &mut Secrets,
) -> BTreeMap<String, String> {
    let mut files = BTreeMap::from([("doctor.txt".into(), doctor::diagnosis(evidence))]);
    for (pod, reading) in evidence.servers() {
        let said = reading.map_or_else(String::clone, |server| server.text.clone());
        files.insert(format!("info/{}.txt", pod.name_any()), said);
    }
    match read_secrets(kubectl, &evidence.instance, secrets).await {
        Ok(()) => files.extend(logs(kubectl, evidence).await),
        Err(error) => eprintln!(
            "The logs are left out, since they cannot be checked for the Secrets' values: {error}"
        ),
    }
    files
}

/// What may not be read has the refusal in its place.
async fn get(kubectl: &Kubectl, args: &[&str]) -> Value {
    kubectl.get(args).await.unwrap_or_else(|error| Value::from(error.to_string()))
}

async fn events(kubectl: &Kubectl, name: &str) -> Value {
    let mut list = get(kubectl, &["events"]).await;
    if let Some(Value::Array(events)) = list.get_mut("items") {
        events.retain(|event| {
            let about =
                event.pointer("/involvedObject/name").and_then(Value::as_str).unwrap_or_default();
            format!("-{about}-").contains(&format!("-{name}-"))
        });
    }
    list
}

/// By kind.
async fn objects_of(kubectl: &Kubectl, name: &str) -> BTreeMap<&'static str, Value> {
    let mut all = BTreeMap::from([
        ("dragonfly", get(kubectl, &[&format!("{KIND}/{name}")]).await),
        ("dragonflyusers", get(kubectl, &["dragonflyusers"]).await),
        ("events", events(kubectl, name).await),
    ]);
    for kind in OWNED {
        all.insert(kind, get(kubectl, &[kind, &format!("--selector={}={name}", keys::APP)]).await);
    }
    all
}

/// They are read only to be looked for.
async fn read_secrets(kubectl: &Kubectl, instance: &Instance, secrets: &mut Secrets) -> Result<()> {
    let spec = instance.spec().context("the spec cannot be read")?;
    let keyed = references::of(spec).into_iter().map(|it| (it.store, it.name));
    let whole = references::wholes(spec).into_iter().map(|it| (it.store, it.name));
    let mut names: BTreeSet<_> = keyed
        .chain(whole)
        .filter(|(store, _)| *store == Store::Secret)
        .map(|(_, name)| name)
        .collect();
    names.extend(spec.password(&instance.name).map(|key| key.name));
    let users: Vec<DragonflyUser> = kubectl.list(&["dragonflyusers"]).await.unwrap_or_default();
    names.extend(users.iter().map(|user| user.password().name));
    for name in names {
        let named = format!("--field-selector=metadata.name={name}");
        let found: Vec<Secret> = kubectl.list(&["secrets", &named]).await?;
        for value in
            found.into_iter().flat_map(|secret| secret.data.unwrap_or_default().into_values())
        {
            let text = String::from_utf8_lossy(&value.0);
            secrets.add(&text);
            // The passwords of an ACL file.
            text.split_whitespace()
                .filter_map(|word| word.strip_prefix('>'))
                .for_each(|it| secrets.add(it));
        }
    }
    Ok(())
}

async fn logs(kubectl: &Kubectl, evidence: &Evidence) -> BTreeMap<String, String> {
    let instance = &evidence.instance;
    let log = async |pod: &Pod, more: &str| {
        let (name, namespace) = (pod.name_any(), format!("--namespace={}", pod.namespace()?));
        kubectl
            .run(&["logs", &name, &namespace, LOG_LINES, "--request-timeout=20s", more], b"")
            .await
            .ok()
    };
    let mut files = BTreeMap::new();
    for pod in instance.pods.iter().filter(|pod| evidence.lost_node(pod).is_none()) {
        for (suffix, flag) in
            [("", format!("-c={CONTAINER}")), (".previous", format!("-pc={CONTAINER}"))]
        {
            files.extend(
                log(pod, &flag)
                    .await
                    .map(|text| (format!("logs/{}{suffix}.txt", pod.name_any()), text)),
            );
        }
    }
    let labels =
        "--selector=control-plane=controller-manager,app.kubernetes.io/name=dragonfly-operator";
    for pod in kubectl.list::<Pod>(&["pods", "--all-namespaces", labels]).await.unwrap_or_default()
    {
        // Other instances may be other people's.
        let is_own = |line: &&str| {
            let quoted = [instance.namespace(), instance.name.clone()].map(|it| format!("{it:?}"));
            quoted.iter().all(|word| line.contains(word)) || !line.contains("namespace")
        };
        let text = log(&pod, "--all-containers").await.unwrap_or_default();
        files.insert(
            format!("logs/{}.txt", pod.name_any()),
            text.split_inclusive('\n').filter(is_own).collect(),
        );
    }
    files
}
