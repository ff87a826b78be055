//! Whether an instance is whole, and has kept its keys and its pods.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::Instance;
use crate::cluster::{run, runs_real_server, server_in_use, text};
use crate::eventually;
use crate::load::{Load, PATIENT, Tally, Target};

impl Instance {
    /// Waits until the status says Ready, and the servers, labels and endpoints bear it out. Gives
    /// the master.
    pub async fn whole(&self) -> Result<String> {
        eventually(&format!("{} is whole", self.name), async || {
            let status = self.status().await?;
            let ready = status.condition("Ready").context("there are no conditions")?;
            ensure!(
                ready.status == "True" && status.phase.as_deref() == Some("Ready"),
                "{}: {}",
                ready.reason,
                ready.message
            );
            let master = status.master.context("there is no master")?;
            let replid =
                self.admin(&master).await?.info("replication").await?.remove("master_replid");
            let pods = self.pods().await?;
            ensure!(pods.len() == status.pods.len(), "the status lists other pods");
            for pod in pods {
                let name = text(&pod["metadata"]["name"]);
                let (label, role) =
                    if name == master { ("master", "master") } else { ("replica", "slave") };
                ensure!(
                    pod["metadata"]["labels"]["role"] == label
                        && pod["metadata"]["deletionTimestamp"].is_null(),
                    "{name} is not labelled {label}"
                );
                let admin = self.admin(&name).await?;
                let info = admin.info("replication").await?;
                ensure!(
                    info["role"] == role && info.get("master_replid") == replid.as_ref(),
                    "{name} is not a {label}"
                );
                ensure!(name == master || info["master_link_status"] == "up", "{name} has no link");
                ensure!(admin.setting("maxclients").await? != "0", "{name} is shut");
            }
            ensure!(
                self.endpoints().await? == [master.clone()],
                "the Service does not lead to {master} alone"
            );
            self.check_routed_to(&master).await.map(|()| master)
        })
        .await
    }

    /// Waits for this reason of `Protected`, with these words. An old server's own reason hides it.
    pub async fn await_protection(&self, reason: &str, words: &[&str]) -> Result<()> {
        if runs_real_server()? {
            let version = run(&server_in_use()?, &["--version"], "").await?;
            if (22..35).any(|minor| version.contains(&format!("v1.{minor}."))) {
                return self.await_reason("Protected", "ServerTooOld").await.map(drop);
            }
        }
        let message = self.await_reason("Protected", reason).await?;
        ensure!(words.iter().all(|words| message.contains(words)), "it says {message:?}");
        Ok(())
    }

    /// The lab keeps kube-proxy busy, so the tests' own may still lead elsewhere.
    async fn check_routed_to(&self, pod: &str) -> Result<()> {
        let (service, ip) = (self.service_name().await?, self.ip(pod).await?);
        let (program, ip) = if ip.contains(':') {
            ("ip6tables-save", format!("[{ip}]"))
        } else {
            ("iptables-save", ip)
        };
        let rule = format!("{}/{service}:redis -> {ip}:6379", self.namespace.name);
        ensure!(run(program, &["-t", "nat"], "").await?.contains(&rule), "kube-proxy is behind");
        Ok(())
    }

    /// For what can outlast the deadline of a test.
    pub async fn whole_within(&self, deadline: Duration) -> Result<String> {
        let began = Instant::now();
        loop {
            match self.whole().await {
                Err(_) if began.elapsed() < deadline => {}
                outcome => return outcome,
            }
        }
    }

    /// Writes numbered keys through the Service, and waits until every pod has them.
    pub async fn write_everywhere(&self, numbers: Range<u64>) -> Result<()> {
        eventually("the Service takes writes", async || {
            self.connect().await?.write_keys(numbers.clone()).await
        })
        .await?;
        self.await_keys(numbers).await
    }

    /// Starts writing through the Service.
    pub async fn load(&self) -> Result<Load> {
        Load::start(Target::Address(self.cluster_ip().await?), PATIENT).await
    }

    /// Writes keys that soon expire, and never returns. A fenced master goes on journalling
    /// expiries, which is what makes a sibling diverge.
    pub async fn expire_keys(&self) {
        loop {
            let write = async {
                let client = self.connect().await?;
                loop {
                    let (key, life) = (fastrand::u32(..), fastrand::u32(50..3000));
                    client.run(&format!("SET brief:{key} 1 PX {life}")).await?;
                    sleep(Duration::from_millis(2)).await;
                }
            };
            let _: Result<()> = write.await;
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Waits until it is whole, and every pod has every write that was acknowledged.
    pub async fn check_lossless(&self, load: Load) -> Result<Tally> {
        self.whole().await?;
        let tally = load.finish().await?;
        self.await_keys(tally.acknowledged.iter().copied()).await.map(|()| tally)
    }

    /// Waits until none of the pods in `before` is left and it is whole, and gives the master.
    pub async fn await_replaced(&self, before: &BTreeMap<String, String>) -> Result<String> {
        for (name, uid) in before {
            eventually(&format!("{name} is replaced"), async || {
                ensure!(
                    self.uids().await?.get(name) != Some(uid),
                    "{:?}",
                    self.status().await?.condition("UpToDate")
                );
                Ok(())
            })
            .await?;
        }
        self.await_reason("UpToDate", "PodsCurrent").await?;
        self.whole().await
    }

    pub async fn await_keys(&self, numbers: impl Iterator<Item = u64> + Clone) -> Result<()> {
        self.on_every_pod("the keys are there", async |pod| {
            self.admin(pod).await?.check_keys(numbers.clone()).await
        })
        .await
    }

    /// Fails if the master has changed or any pod was replaced since `before`.
    pub async fn check_unharmed(&self, before: &BTreeMap<String, String>) -> Result<()> {
        ensure!(self.uids().await? == *before, "a pod was replaced");
        let changes = self.status().await?.master_changes;
        ensure!(changes.len() <= 1, "the master has changed: {changes:?}");
        Ok(())
    }
}
