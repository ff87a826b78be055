//! The DaemonSet that ends connections to a dead pod.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::{SMALL_SERVER, lab, lab_state};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::{DEADLINE, eventually, throughout};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::alone;

/// One connection with no timeout or keepalive, from the network namespace of a process.
struct Client(Child);

impl Client {
    fn dial(process: &str, ip: &str) -> Result<Self> {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", process, "nc.openbsd", ip, "6379"]);
        Ok(Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?))
    }

    async fn connect(process: &str, ip: &str) -> Result<Self> {
        eventually(&format!("{ip} serves the client"), async || {
            let mut client = Self::dial(process, ip)?;
            // Routes and policies arrive late, and a connection made before that may hang.
            timeout(Duration::from_secs(5), client.ping()).await??;
            Ok(client)
        })
        .await
    }

    async fn send(&mut self, line: &str) -> Result<()> {
        let request = redis::Cmd::new().arg(Vec::from_iter(line.split(' '))).get_packed_command();
        Ok(self.0.stdin.as_mut().context("no input pipe")?.write_all(&request).await?)
    }

    async fn ping(&mut self) -> Result<()> {
        self.send("PING").await?;
        let mut reply = [0; 7];
        self.0.stdout.as_mut().context("no output pipe")?.read_exact(&mut reply).await?;
        ensure!(reply == *b"+PONG\r\n");
        Ok(())
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    async fn await_end(mut self, who: &str) -> Result<()> {
        timeout(DEADLINE, self.0.wait()).await.with_context(|| format!("{who} still hangs"))??;
        Ok(())
    }
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn clients_of_a_lost_master_are_freed_and_all_others_are_left_alone() -> Result<()> {
    alone("agent", async |namespace, operator| {
        let (lost, near) = (operator.other_node().await?, operator.leaders_node().await?);
        operator.add_node_agent().await?;

        let nodes = json!({"clients": [{"ipBlock": {"cidr": "10.77.0.0/24"}}]});
        let spec = json!({"replicas": 2, "readService": {"name": "read"}, "networkPolicy": nodes});
        let cache = Instance::with_master_on(namespace, "cache", &lost, 1, spec).await?;
        let spec = json!({"nodeSelector": {"kubernetes.io/hostname": format!("node-{near}")}});
        let other = Instance::create(namespace, "other", spec).await?;
        // The clients' pod starts after the agent, whose mounts must keep up.
        namespace.bare_server("app", &near, SMALL_SERVER).await?;
        namespace.kubectl("expose pod app --name=unrelated --port=6379").await?;
        // With the labels and the selector of the instance's own.
        namespace.kubectl("expose service cache --name=copy").await?;
        other.whole().await?;

        let pod = namespace.process("app", "pause").await?;
        let node = std::fs::read_to_string(lab_state(&format!("node-{near}/pid"))?)?;
        let (service, old) = (cache.cluster_ip().await?, cache.master().await?);
        let mut waiting = Client::connect(&pod, &service).await?;
        let mut blocked = Client::connect(&pod, &service).await?;
        let on_node = Client::connect(node.trim(), &service).await?;
        blocked.send("BLPOP nothing 0").await?;
        let mut others = Vec::new();
        for (way, ip, stays_up) in [
            ("to another instance", other.cluster_ip().await?, true),
            ("to an unrelated Service", namespace.cluster_ip("unrelated").await?, true),
            // Once promoted, the replica leaves this Service. But it answers.
            ("through the read Service", namespace.cluster_ip("read").await?, true),
            ("straight to the dead pod", cache.ip(&old).await?, false),
            ("through a user's own Service", namespace.cluster_ip("copy").await?, false),
        ] {
            others.push((way, Client::connect(&pod, &ip).await?, stays_up));
        }

        lab(&format!("daemon-signal node-{near} kube-proxy STOP")).await?;
        lab(&format!("node-stop {lost}")).await?;
        waiting.send("PING").await?;
        waiting.await_end("the waiting client").await?;
        // The late kube-proxy sends it to the dead pod again.
        Client::dial(&pod, &service)?.await_end("the client that reconnected").await?;
        blocked.await_end("the blocked client").await?;
        on_node.await_end("the client on the node's network").await?;
        lab(&format!("daemon-signal node-{near} kube-proxy CONT")).await?;
        others.push(("to the new master", Client::connect(&pod, &service).await?, true));

        throughout(Duration::from_secs(2), async || {
            let ended =
                others.iter_mut().filter_map(|(way, client, _)| client.has_ended().then_some(*way));
            let ended: Vec<_> = ended.collect();
            ensure!(ended.is_empty(), "these connections were ended: {ended:?}");
            Ok(())
        })
        .await?;
        for (way, client, _) in others.iter_mut().filter(|(.., stays_up)| *stays_up) {
            timeout(DEADLINE, client.ping()).await?.context(*way)?;
        }
        Ok(())
    })
    .await
}
