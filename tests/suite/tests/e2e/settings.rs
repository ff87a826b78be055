//! `spec.config`.

use anyhow::{Result, ensure};
use dragonfly_suite::instance::Instance;
use serde_json::json;

use crate::scenario;

#[tokio::test]
async fn settings_change_live_win_over_arguments_and_go_back_when_removed() -> Result<()> {
    scenario("settings", async |namespace| {
        let args = ["--proactor_threads=1", "--maxmemory=300mb", "--tcp_keepalive=100"];
        let cache = Instance::with_keys(namespace, json!({"replicas": 2, "args": args})).await?;
        let pods = cache.uids().await?;
        let await_values = async |values: [&str; 3]| {
            cache.on_every_pod(&format!("the settings are {values:?}"), async |pod| {
                for (name, value) in ["slowlog_max_len", "tcp_keepalive", "maxclients"].into_iter().zip(values) {
                    ensure!(cache.admin(pod).await?.setting(name).await? == value, "{name} differs");
                }
                Ok(())
            })
            .await
        };
        cache.edit(json!({"config": {"slowlog_max_len": 7, "tcp_keepalive": "200", "maxclients": 500}})).await?;
        await_values(["7", "200", "500"]).await?;
        for (name, value, words) in [("no_such", "1", "no such setting"), ("requirepass", "hunter2", "passwordFromSecret"), ("slowlog_max_len", "many", "correct the value")] {
            cache.edit(json!({"config": {name: value}})).await?;
            let message = cache.await_message("Configured", words).await?;
            assert!(message.contains(name) && !message.contains("hunter2"), "{message}");
            if name != "slowlog_max_len" {
                cache.edit(json!({"config": {name: null}})).await?;
            }
        }
        assert_eq!(cache.status().await?.pods[0].behind, [r#"spec.config["slowlog_max_len"]"#]);
        assert_eq!(cache.uids().await?, pods);
        cache.survive_a_crash(0..100).await?;
        await_values(["7", "200", "500"]).await?;

        // A failover may delete the pod that crashed.
        let pods = cache.uids().await?;
        cache.edit(json!({"config": null})).await?;
        await_values(["20", "100", "64000"]).await?;
        cache.await_reason("Configured", "AllPodsConfigured").await?;
        assert_eq!(cache.uids().await?, pods);
        Ok(())
    })
    .await
}
