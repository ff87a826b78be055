//! Claims that are added to a running instance, or resized.

use anyhow::Result;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::{Instance, claim};
use serde_json::{Value, json};

use crate::{alone, scenario};

fn sized(size: &str) -> Value {
    let mut claim = claim();
    claim["resources"]["requests"]["storage"] = json!(size);
    json!({"snapshot": {"persistentVolumeClaimSpec": claim}})
}

async fn await_size(namespace: &Namespace, pods: u32, size: &str) -> Result<()> {
    let request = "/spec/resources/requests/storage";
    for ordinal in 0..pods {
        namespace
            .await_value(
                "PersistentVolumeClaim",
                &format!("df-cache-{ordinal}"),
                request,
                json!(size),
            )
            .await?;
    }
    namespace
        .await_value(
            "StatefulSet",
            "cache",
            &format!("/spec/volumeClaimTemplates/0{request}"),
            json!(size),
        )
        .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_claim_is_added_and_enlarged_but_never_shrunk() -> Result<()> {
    scenario("claims", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let (before, load) = (cache.uids().await?, cache.load().await?);
        cache.edit(sized("1Gi")).await?;
        cache.await_replaced(&before).await?;
        await_size(namespace, 3, "1Gi").await?;

        let pods = cache.uids().await?;
        cache.edit(sized("2Gi")).await?;
        await_size(namespace, 3, "2Gi").await?;
        cache.edit(sized("1Gi")).await?;
        assert!(
            cache
                .await_reason("SpecApplied", "CannotShrink")
                .await?
                .contains("ask for 2Gi or more")
        );
        cache.check_lossless(load).await?;
        assert_eq!(cache.uids().await?, pods);
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_lone_pod_gets_its_first_claim_without_losing_a_write() -> Result<()> {
    scenario("first-claim", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({})).await?;
        let (before, load) = (cache.uids().await?, cache.load().await?);
        cache.edit(sized("1Gi")).await?;
        assert_eq!(cache.await_replaced(&before).await?, "cache-0");
        cache.check_lossless(load).await?;
        assert_eq!(
            (cache.pods().await?.len(), cache.events("RestartEmpties").await?.len()),
            (1, 0)
        );
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_change_of_claims_survives_an_operator_that_dies_halfway() -> Result<()> {
    alone("halfway", async |namespace, operator| {
        let cache = Instance::with_keys(
            namespace,
            json!({"replicas": 2, "snapshot": sized("1Gi")["snapshot"]}),
        )
        .await?;
        let pods = cache.uids().await?;
        // A finalizer stops the operator's work between the deletion and the creation.
        namespace
            .patch("statefulset cache", json!({"metadata": {"finalizers": ["example.com/hold"]}}))
            .await?;
        cache.edit(sized("2Gi")).await?;
        cache.await_reason("SpecApplied", "Terminating").await?;
        operator.stop().await?;
        namespace
            .await_value(
                "StatefulSet",
                "cache",
                "/metadata/finalizers",
                json!(["example.com/hold"]),
            )
            .await?;
        namespace.patch("statefulset cache", json!({"metadata": {"finalizers": null}})).await?;
        namespace.await_gone("StatefulSet", "cache").await?;
        operator.start().await?;
        await_size(namespace, 2, "2Gi").await?;
        cache.whole().await?;
        assert_eq!(cache.uids().await?, pods);
        cache.await_keys(0..100).await
    })
    .await
}
