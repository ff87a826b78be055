//! The plugin's commands.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::items;
use dragonfly_suite::instance::{Instance, claim, password};
use dragonfly_suite::pki::Certificate;
use dragonfly_suite::plugin::{kubectl, plugin, says};
use dragonfly_suite::{DEADLINE, eventually, upstream};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use crate::{alone, scenario};

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn it_shows_an_instance_and_carries_out_requests_without_loss() -> Result<()> {
    scenario("plugin", async |namespace| {
        let spec = json!({"replicas": 2, "snapshot": {"persistentVolumeClaimSpec": claim()}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let (old, new) = (cache.master().await?, cache.replicas().await?.remove(0));
        let zone = ["a", "b", "c"][cache.node(&new).await?.parse::<usize>()? - 1];
        eventually("the status shows the replica", async || {
            let status: Value =
                serde_json::from_str(&plugin(namespace, "status cache -o json", 0).await?)?;
            let pod = items(&status["pods"])
                .iter()
                .find(|pod| pod["name"] == *new)
                .context("no replica")?;
            ensure!(pod["role"] == "replica" && pod["keys"] == 100 && pod["zone"] == zone, "{pod}");
            ensure!(pod["lag"].is_u64() && pod["memoryBytes"].as_u64() > Some(0), "{pod}");
            Ok(())
        })
        .await?;

        let mut watch =
            kubectl(&format!("dragonfly status --watch -o yaml -n {}", namespace.name))?
                .stdout(Stdio::piped())
                .spawn()?;
        let mut lines = BufReader::new(watch.stdout.take().context("no output")?).lines();
        let mut await_master = async |pod: &str| {
            while timeout(DEADLINE, lines.next_line()).await??.context("it ended")?.trim()
                != format!("master: {pod}")
            {}
            anyhow::Ok(())
        };
        await_master(&old).await?;
        let load = cache.load().await?;
        says(namespace, "switchover cache", 0, &[&format!("{new} is the master")]).await?;
        await_master(&new).await?;
        watch.kill().await?;
        says(namespace, "snapshot cache", 0, &[&format!("{new} saved /dragonfly/snapshots/")])
            .await?;
        let before = cache.uids().await?;
        says(
            namespace,
            "restart cache",
            0,
            &["of 2 pods restarted.", "cache: 2 of 2 pods restarted"],
        )
        .await?;
        assert!(cache.uids().await?.iter().all(|(pod, uid)| before[pod] != *uid));
        cache.check_lossless(load).await?;
        says(namespace, "status", 0, &["switchover", "rollout", "cold_start", "-summary.dfs"]).await
    })
    .await
}

#[tokio::test]
async fn it_logs_in_with_the_present_password_and_refuses_what_cannot_work() -> Result<()> {
    scenario("plugin-cli", async |namespace| {
        namespace.secret("auth", json!({"password": "first"})).await?;
        namespace.secret("tls", Certificate::new(None).await?.secret()?).await?;
        let cache = Instance::create(
            namespace,
            "cache",
            json!({"authentication": password(), "tlsSecretRef": {"name": "tls"}}),
        )
        .await?;
        let uids = cache.whole().await.and(cache.uids().await)?;
        namespace.secret("auth", json!({"password": "it's $(second)\n"})).await?;
        cache.await_reason("Configured", "AllPodsConfigured").await?;
        eventually("the new password works", async || {
            says(namespace, "cli cache -- SET a $(id)", 0, &["OK"]).await
        })
        .await?;
        assert_eq!(plugin(namespace, "cli cache --admin -- GET a", 0).await?, "$(id)\n");
        assert!(!namespace.kubectl("exec cache-0 -- ls /dev/shm").await?.contains("cli-"));

        for (line, words) in [
            ("restart cache", "--force"),
            ("switchover cache cache-7", "name one of cache-0"),
            ("switchover cache", "set spec.replicas to 2"),
            ("snapshot cache", "set spec.snapshot"),
            ("status other", "NotFound"),
            ("status --context=none", "none"),
            ("status --as=nobody", "Forbidden"),
            ("status -o wide", "json, yaml"),
        ] {
            says(namespace, line, 1, &[words]).await?;
        }
        assert_eq!(cache.uids().await?, uids);
        for (typed, offer) in [
            ("sw", "switchover\n"),
            ("status c", "cache\n"),
            ("switchover cache c", "cache-0\n"),
            ("status --w", "--watch\n"),
        ] {
            let output = kubectl(&format!("dragonfly __complete -n {} {typed}", namespace.name))?
                .output()
                .await?;
            assert_eq!(String::from_utf8(output.stdout)?, format!("{offer}:4\n"));
        }

        let well = ["nothing is wrong", "leads to cache-0"];
        eventually("the doctor is content", async || says(namespace, "doctor", 0, &well).await)
            .await?;
        Instance::create(namespace, "large", json!({"nodeSelector": {"size": "large"}})).await?;
        Instance::create(
            namespace,
            "locked",
            json!({"tlsSecretRef": {"name": "gone"}, "authentication": password()}),
        )
        .await?;
        let cures = [
            "large-0: no node",
            "spec.nodeSelector",
            "Secret \"gone\" does not exist",
            "Cure:    create it",
        ];
        eventually("the doctor explains both", async || says(namespace, "doctor", 1, &cures).await)
            .await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn the_doctor_needs_no_operator_and_cures_the_go_operators_instance() -> Result<()> {
    alone("doctor", async |namespace, operator| {
        operator.stop().await?;
        let cache = upstream::instance(namespace, false).await?;
        let master = cache.endpoints().await?.remove(0);
        namespace.kubectl("label pods --all role-").await?;
        namespace.await_endpoints("cache", &[""; 0]).await?;
        let report = plugin(namespace, "doctor cache", 1).await?;
        for words in
            ["No operator holds the Lease", "No pod has the label role=master", "can be migrated"]
        {
            assert!(report.contains(words), "{report}");
        }
        let cure =
            report.lines().find_map(|line| line.split_once("then kubectl ")).context("no cure")?.1;
        for line in cure.split(" && kubectl ") {
            ensure!(kubectl(line)?.output().await?.status.success(), "{line}");
        }
        namespace.await_endpoints("cache", &[master]).await?;
        says(namespace, "cli cache -- GET key:99", 0, &["99"]).await?;
        says(namespace, "switchover cache", 1, &["does not manage"]).await
    })
    .await
}
