//! Velero's node agent, which fills a volume only through a pod that it has restored.

use anyhow::Result;
use dragonfly_suite::cluster::{Namespace, lab_state, run};
use dragonfly_suite::instance::{Instance, claim};
use dragonfly_suite::s3;
use serde_json::json;

use super::{built, image};
use crate::alone;

async fn velero(line: &str) -> Result<String> {
    let program = built("velero/bin/velero")?;
    let words =
        ["300", &program, "--namespace=node-agent"].into_iter().chain(line.split_whitespace());
    run("timeout", &words.collect::<Vec<_>>(), "").await
}

async fn install() -> Result<()> {
    let [program, helper] =
        ["velero", "velero-restore-helper"].map(|name| built(&format!("velero/bin/{name}")));
    image("velero", &[(&program?, "/velero"), (&helper?, "/velero-restore-helper")], "/velero")
        .await?;
    let plugin = built("velero-aws/bin/velero-plugin-for-aws")?;
    image(
        "velero-aws",
        &[(&plugin, "/velero-plugin-for-aws")],
        "cp /velero-plugin-for-aws /target",
    )
    .await?;
    let keys = lab_state("velero-keys")?;
    std::fs::write(&keys, "[default]\naws_access_key_id=lab\naws_secret_access_key=lab\n")?;
    let line = format!(
        "install --image=lab/velero:1 --plugins=lab/velero-aws:1 --use-node-agent --use-volume-snapshots=false --wait
         --provider=aws --bucket=lab --prefix=node-agent --secret-file={} --velero-pod-cpu-request=10m --velero-pod-mem-limit=0
         --backup-location-config=region=lab,s3ForcePathStyle=true,checksumAlgorithm=,s3Url=http://{}",
        keys.display(),
        s3::ADDRESS
    );
    velero(&line).await?;
    let ready =
        "wait --for=jsonpath={.status.phase}=Available backupstoragelocation/default --timeout=90s";
    Namespace::existing("node-agent").await?.kubectl(ready).await.map(drop)
}

#[tokio::test]
#[ignore = "./dev try-tools runs it"]
async fn the_documented_restore_brings_every_key_back() -> Result<()> {
    alone("file-backup", async |namespace, _| {
        install().await?;
        let snapshot = json!({"persistentVolumeClaimSpec": claim(), "veleroHook": {}});
        let cache =
            Instance::with_keys(namespace, json!({"replicas": 2, "snapshot": snapshot})).await?;
        let name = &namespace.name;
        let said = velero(&format!(
            "backup create {name} --include-namespaces={name} --default-volumes-to-fs-backup --wait"
        ))
        .await?;
        assert!(said.contains("status: Completed"), "{said}");

        namespace.kubectl("delete dragonfly cache --cascade=foreground").await?;
        namespace.kubectl("delete pvc -l app=cache").await?;
        let said = velero(&format!(
            "restore create --from-backup={name} --include-namespaces={name} --wait"
        ))
        .await?;
        assert!(said.contains("status: Completed"), "{said}");
        cache.whole().await?;
        cache.await_keys(0..100).await?;
        cache.survive_a_crash(0..100).await?;
        Namespace::existing("node-agent").await?.remove().await
    })
    .await
}
