//! Flux and Argo CD, with pruning, self-healing and the health checks of `examples/gitops`.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::backups::with_volumes;
use dragonfly_suite::cluster::{Namespace, lab_state, run, text};
use dragonfly_suite::instance::{Instance, manifest, user_manifest};
use dragonfly_suite::sharded::{self, Sharded};
use dragonfly_suite::{eventually, repository, s3, throughout};
use serde_json::{Value, json};

use super::{built, install_crds, start};
use crate::alone;
use crate::examples::example;

/// Several of the tool's rounds.
const ROUNDS: Duration = Duration::from_secs(12);

fn manifests(release: &str) -> String {
    let pods = json!({"labels": {"release": release}});
    let spec =
        json!({"replicas": 2, "podMetadata": pods, "readService": {}, "connectionSecret": {}});
    let template = json!({"authentication": {"generatePassword": true}, "connectionSecret": {}});
    let user = json!({"instanceSelector": {"matchLabels": {"tier": "web"}}, "generatePassword": true, "connectionSecret": {}, "rules": ["+@read"]});
    let mut cache = manifest("cache", with_volumes(spec));
    cache["metadata"]["labels"] = json!({"tier": "web"});
    let big = sharded::manifest("big", json!({"shards": 2, "template": with_volumes(template)}));
    format!("---\n{cache}\n---\n{big}\n---\n{}\n", user_manifest("app", user))
}

/// The UID of each object that the operator has made, and how often each spec has changed.
async fn inventory(namespace: &Namespace) -> Result<(String, String)> {
    let made = "secrets,pvc,services,statefulsets,pdb,networkpolicies,dragonflies";
    Ok((
        namespace.kubectl(&format!("get {made} -o jsonpath={{.items[*].metadata.uid}}")).await?,
        namespace
            .kubectl("get dragonflies,dfcluster -o jsonpath={.items[*].metadata.generation}")
            .await?,
    ))
}

/// `check` passes if the tool says that all is healthy and as in the source.
async fn fail_over_and_roll_out(
    namespace: &Namespace,
    publish: impl AsyncFn(String) -> Result<()>,
    check: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let (cache, big) = (Instance::named(namespace, "cache"), Sharded::named(namespace, "big"));
    let stays_healthy = async || {
        eventually("the tool is content", async || check().await).await?;
        throughout(ROUNDS, async || check().await).await
    };
    publish(manifests("first")).await?;
    eventually("the tool is content", async || check().await).await?;
    ensure!(cache.status().await?.holds("Ready"), "it was healthy too early");
    big.whole().await?;
    cache.write_everywhere(0..100).await?;
    namespace
        .await_value("DragonflyUser", "app", "/status/binding/name", json!("app-connection"))
        .await?;
    let before = inventory(namespace).await?;
    cache.survive_a_crash(0..100).await?;
    stays_healthy().await?;
    assert_eq!(inventory(namespace).await?, before);

    let (pods, load) = (cache.uids().await?, cache.load().await?);
    publish(manifests("second")).await?;
    cache.await_replaced(&pods).await?;
    cache.check_lossless(load).await?;
    stays_healthy().await?;
    assert_eq!(inventory(namespace).await?.0, before.0);
    assert_eq!(cache.object().await?["metadata"]["generation"], 2);
    Ok(())
}

async fn status(home: &Namespace, object: &str) -> Result<Value> {
    Ok(serde_json::from_str(
        &home.kubectl(&format!("get {object} -o jsonpath={{.status}}")).await?,
    )?)
}

#[tokio::test]
#[ignore = "./dev try-tools runs it"]
async fn flux_stays_content_and_prunes_nothing() -> Result<()> {
    alone("flux", async |namespace, _| {
        let home = Namespace::create("flux-system").await?;
        install_crds(&home, &["flux-source/config/crd/bases", "flux-kustomize/config/crd/bases"]).await?;
        let store = lab_state(&home.name)?.display().to_string();
        std::fs::create_dir(&store)?;
        let quiet = "--metrics-addr=0 --health-addr=0 --watch-all-namespaces=false";
        let serving = format!("--storage-path={store} --storage-addr=127.0.0.1:19091 --storage-adv-addr=127.0.0.1:19091");
        let env = [("RUNTIME_NAMESPACE", &*home.name)];
        let _controllers = [
            start("flux-source", &format!("{} {quiet} {serving}", built("flux-source/bin/source-controller")?), &env)?,
            start("flux-kustomize", &format!("{} {quiet}", built("flux-kustomize/bin/kustomize-controller")?), &env)?,
        ];
        home.secret("s3", json!({"accesskey": "lab", "secretkey": "lab"})).await?;
        let bucket = json!({"interval": "2s", "endpoint": s3::ADDRESS, "region": "lab", "insecure": true, "bucketName": "lab", "prefix": home.name, "secretRef": {"name": "s3"}});
        home.apply(json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "Bucket", "metadata": {"name": "caches"}, "spec": bucket})).await?;
        let mut sync = example("flux-kustomization.yaml")?;
        let spec = json!({"interval": "3s", "timeout": "2m", "path": home.name, "targetNamespace": namespace.name, "sourceRef": {"kind": "Bucket", "name": "caches"}});
        json_patch::merge(&mut sync, &json!({"metadata": {"namespace": null}, "spec": spec}));
        home.apply(sync).await?;

        let path = format!("/{}/all.yaml", home.name);
        let publish = async |all: String| s3::request(&["-X", "PUT", "--data-binary", &all], &path).await.map(drop);
        let check = async || {
            let (source, own) = (status(&home, "bucket/caches").await?, status(&home, "kustomization/caches").await?);
            ensure!(own["lastAppliedRevision"].is_string() && own["lastAppliedRevision"] == source["artifact"]["revision"], "{own}");
            // Each round makes it Unknown for a moment.
            ensure!(own["conditions"].as_array().into_iter().flatten().all(|it| it["status"] != "False"), "{own}");
            Ok(())
        };
        fail_over_and_roll_out(namespace, publish, check).await?;
        // It tells of each object that it has to change: at first, and for the second release.
        let log = std::fs::read_to_string(lab_state("control/log/flux-kustomize.log")?)?;
        assert_eq!(log.matches(r#"":"configured""#).count(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "./dev try-tools runs it"]
async fn argo_cd_stays_content_and_prunes_nothing() -> Result<()> {
    alone("argo", async |namespace, _| {
        let home = Namespace::create("argocd").await?;
        install_crds(&home, &["argo/manifests/crds/application-crd.yaml", "argo/manifests/crds/appproject-crd.yaml"]).await?;
        home.secret("argocd-secret", json!({"server.secretkey": "lab"})).await?;
        home.kubectl("create configmap argocd-cm").await?;
        home.kubectl("label configmap/argocd-cm secret/argocd-secret app.kubernetes.io/part-of=argocd").await?;
        home.kubectl(&format!("patch configmap argocd-cm --patch-file {}", repository("examples/gitops/argocd-cm.yaml"))).await?;
        let folder = lab_state(&home.name)?.display().to_string();
        run("git", &["init", &folder], "").await?;
        let (argo, cache) = (built("argo/bin/cmd")?, "--redis=127.0.0.1:16379");
        let named = |name| [("ARGOCD_BINARY_NAME", name), ("ARGOCD_GPG_ENABLED", "false"), ("ARGOCD_FAKE_IN_CLUSTER", "true"), ("TMPDIR", &*folder)];
        let _controllers = [
            start("argo-cache", &format!("valkey-server --bind 127.0.0.1 --port 16379 --dir {folder}"), &[])?,
            start("argo-repo", &format!("{argo} {cache} --address=127.0.0.1 --port=18081 --metrics-address=127.0.0.1 --disable-tls --revision-cache-expiration=1s"), &named("argocd-repo-server"))?,
            start("argo", &format!("{argo} {cache} --namespace={} --repo-server=127.0.0.1:18081 --repo-server-plaintext --app-resync=3", home.name), &named("argocd-application-controller"))?,
        ];
        let object = |kind, spec| json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": "caches"}, "spec": spec});
        let destination = json!({"server": "https://kubernetes.default.svc", "namespace": namespace.name});
        home.apply(object("AppProject", json!({"sourceRepos": ["*"], "destinations": [destination]}))).await?;
        let (source, automated) = (json!({"repoURL": format!("file://{folder}"), "path": "."}), json!({"prune": true, "selfHeal": true}));
        home.apply(object("Application", json!({"project": "caches", "source": source, "destination": destination, "syncPolicy": {"automated": automated}}))).await?;

        let git = async |line: &str| run("git", &[vec!["-C", &folder], line.split(' ').collect()].concat(), "").await;
        let publish = async |all: String| {
            std::fs::write(format!("{folder}/all.yaml"), all)?;
            git("add all.yaml").await?;
            git("-c user.name=lab -c user.email=lab@lab.example commit -m release").await.map(drop)
        };
        let check = async || {
            let own = status(&home, "application/caches").await?;
            let said = ["/sync/status", "/health/status", "/sync/revision"].map(|path| own.pointer(path).map(text).unwrap_or_default());
            ensure!(said == ["Synced", "Healthy", git("rev-parse HEAD").await?.trim()], "{own}");
            Ok(())
        };
        fail_over_and_roll_out(namespace, publish, check).await?;
        // A self-heal would be a third.
        let reasons = home.kubectl("get events -o jsonpath={..reason}").await?;
        assert_eq!(reasons.matches("OperationStarted").count(), 2);
        Ok(())
    })
    .await
}
