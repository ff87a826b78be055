//! What the operator is compared with.

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::{
    Namespace, OWN_ADDRESS, Operator, SMALL_SERVER, lab_state, runs_real_server, spawn,
};
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::load::Target;
use dragonfly_suite::server::Connection;
use dragonfly_suite::{eventually, upstream};
use serde_json::json;

use crate::measure;
use crate::report::Run;

/// What Kubernetes alone needs: one server stops serving just as the selector moves to the other.
pub async fn floor(namespace: &Namespace, count: usize) -> Result<Vec<Run>> {
    let mut servers = Vec::new();
    for (name, node) in [("a", "1"), ("b", "2")] {
        let ip = namespace.bare_server(name, node, SMALL_SERVER).await?;
        servers.push((name, Connection::open(&ip, 9999).await?, ip));
    }
    namespace.kubectl("expose pod a --name=floor --port=6379").await?;
    let service = namespace.cluster_ip("floor").await?;
    let mut runs = Vec::new();
    for _ in 0..count {
        let ((_, old, old_ip), (name, new, _)) = (&servers[0], &servers[1]);
        new.run("CONFIG SET maxclients 100").await?;
        let switch = async || {
            old.run("CONFIG SET maxclients 0").await?;
            old.run(&format!("CLIENT KILL LADDR {old_ip}:6379")).await?;
            namespace
                .patch_now("Service", "floor", json!({"spec": {"selector": {"server": name}}}))
                .await
        };
        // Nothing is replicated here, so nothing can be called lost.
        runs.push(Run { lost: 0, ..measure(Target::Address(service.clone()), switch).await? });
        servers.reverse();
    }
    Ok(runs)
}

/// Three Sentinels watch three servers, and the client asks one of them where to write.
pub async fn sentinel(namespace: &Namespace, millis: u32, count: usize) -> Result<Vec<Run>> {
    // Sentinel needs more of a server than the stand-in has, so there it gets plain Valkey.
    let valkey =
        ("valkey-server", "valkey-server --protected-mode no --repl-diskless-sync-delay 0");
    let (program, server) = if runs_real_server()? { ("dragonfly", SMALL_SERVER) } else { valkey };
    let mut runs = Vec::new();
    for _ in 0..count {
        let start =
            async |node: &str| namespace.bare_server(&format!("server-{node}"), node, server).await;
        let (master, second, third) = tokio::try_join!(start("1"), start("2"), start("3"))?;
        for replica in [second, third] {
            Connection::open(&replica, 6379)
                .await?
                .run(&format!("REPLICAOF {master} 6379"))
                .await?;
        }
        await_replicas(&master).await?;
        let (mut processes, mut sentinels) = (Vec::new(), Vec::new());
        for port in 26379..26382 {
            let file = lab_state(&format!("sentinel-{port}.conf"))?.display().to_string();
            let watch = format!(
                "sentinel monitor bench {master} 6379 2\nsentinel down-after-milliseconds bench {millis}"
            );
            // After a split vote, the next attempt waits for twice this.
            let retry = format!("sentinel failover-timeout bench {}", 3 * millis);
            std::fs::write(
                &file,
                format!("port {port}\nbind {OWN_ADDRESS}\nprotected-mode no\n{watch}\n{retry}\n"),
            )?;
            processes.push(spawn("valkey-server", &[&file, "--sentinel"], &[])?);
            sentinels.push(
                eventually("Sentinel answers", async || Connection::open(OWN_ADDRESS, port).await)
                    .await?,
            );
        }
        for sentinel in &sentinels {
            eventually("Sentinel knows the others", async || {
                ensure!(
                    sentinel.info("sentinel").await?["master0"].ends_with("slaves=2,sentinels=3")
                );
                Ok(())
            })
            .await?;
        }
        let victim = namespace.process("server-1", program).await?;
        runs.push(
            measure(Target::Sentinel(sentinels.remove(0)), async || signal(&victim, "KILL").await)
                .await?,
        );
        for mut process in processes {
            process.kill().await?;
        }
        namespace.kubectl("delete pods --all --grace-period=1").await?;
    }
    Ok(runs)
}

async fn await_replicas(ip: &str) -> Result<()> {
    eventually("both replicas are synced", async || {
        let info = Connection::open(ip, 6379).await?.info("replication").await?;
        ensure!(info.values().filter(|line| line.contains("state=online")).count() == 2);
        Ok(())
    })
    .await
}

/// Its pods take half a minute to start, so all its instances are made at once.
pub async fn go_operator(
    namespace: &Namespace,
    ours: &Operator,
    program: &str,
    count: usize,
) -> Result<Vec<Run>> {
    ours.stop().await?;
    let mut process = upstream::start(program, namespace)?;
    let mut instances = Vec::new();
    for number in 0..count {
        instances.push(
            Instance::create(namespace, &format!("run{number}"), json!({"replicas": 3})).await?,
        );
    }
    for instance in &instances {
        await_replicas(
            &eventually("it has a Service", async || instance.cluster_ip().await).await?,
        )
        .await?;
    }
    namespace.kubectl("wait --for=condition=Ready pods --all --timeout=90s").await?;
    let mut runs = Vec::new();
    for instance in instances {
        let master = instance
            .process(instance.endpoints().await?.first().context("there is no master")?)
            .await?;
        runs.push(
            measure(Target::Address(instance.cluster_ip().await?), async || {
                signal(&master, "KILL").await
            })
            .await?,
        );
        namespace.kubectl(&format!("delete dragonfly {}", instance.name)).await?;
    }
    process.kill().await?;
    ours.start().await?;
    Ok(runs)
}
