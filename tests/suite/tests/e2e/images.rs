//! Which server an instance runs, and which it may go back to.

use anyhow::Result;
use dragonfly_suite::instance::Instance;
use serde_json::json;

use crate::scenario;

const REPOSITORY: &str = "docker.dragonflydb.io/dragonflydb/dragonfly";
const IMAGE: &str = "/spec/template/spec/containers/0/image";

#[tokio::test]
async fn an_instance_keeps_the_default_that_it_began_with() -> Result<()> {
    scenario("default", async |namespace| {
        let await_tag = async |tag| {
            namespace
                .await_value("StatefulSet", "cache", IMAGE, json!(format!("{REPOSITORY}:{tag}")))
                .await
        };
        let cache = Instance::create(namespace, "cache", json!({"replicas": 0})).await?;
        await_tag("v1.40.1").await?;
        // As an earlier operator would have left it.
        namespace
            .kubectl(&format!("set image statefulset cache dragonfly={REPOSITORY}:v1.39.0"))
            .await?;
        cache.edit(json!({"env": [{"name": "EDITED", "value": "1"}]})).await?;
        cache.await_reason("SpecApplied", "Applied").await?;
        await_tag("v1.39.0").await?;

        cache.edit(json!({"image": format!("{REPOSITORY}:v1.26.1")})).await?;
        await_tag("v1.26.1").await?;
        cache.edit(json!({"image": null})).await?;
        await_tag("v1.40.1").await
    })
    .await
}

#[tokio::test]
async fn a_rollback_that_may_not_load_the_data_is_refused_until_it_is_allowed() -> Result<()> {
    scenario("rollback", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let before = cache.uids().await?;
        cache.edit(json!({"image": format!("{REPOSITORY}:v1.26.1")})).await?;
        let advice = cache.await_reason("SpecApplied", "UnsafeDowngrade").await?;
        cache.await_reason("UpToDate", "RolloutBlocked").await?;
        cache.check_unharmed(&before).await?;
        namespace
            .kubectl(&format!("annotate dragonfly cache {}", advice.rsplit(' ').next().unwrap()))
            .await?;
        cache.await_replaced(&before).await?;
        cache.await_keys(0..100).await
    })
    .await
}
