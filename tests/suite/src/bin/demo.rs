//! Shows a failover, a restore by Velero and one from a bucket on the lab's cluster, with the times that they take.

use std::time::Instant;

use anyhow::Result;
use dragonfly_suite::cluster::{Namespace, run, server_in_use};
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::velero::{Backup, Restore};
use dragonfly_suite::{build_path, eventually, repository};
use serde_json::json;

fn took(started: Instant, what: &str) {
    println!("   {what} after {:.2} s", started.elapsed().as_secs_f64());
}

async fn show(instance: &Instance) -> Result<()> {
    for what in ["get dragonfly", "get pods --label-columns=role"] {
        instance.namespace.kubectl(what).await?.lines().for_each(|line| println!("     {line}"));
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    println!("\nThe chart is installed on a 3-node cluster. The server is {}.", server_in_use()?);

    println!("\n1. Applying examples/three-replicas.yaml");
    let shop = Namespace::create("shop").await?;
    let cache = Instance::named(&shop, "cache");
    let started = Instant::now();
    shop.apply(std::fs::read_to_string(repository("examples/three-replicas.yaml"))?).await?;
    shop.kubectl("wait --for=condition=Ready dragonfly/cache --timeout=90s").await?;
    took(started, "Ready");
    cache.write_everywhere(0..1000).await?;
    println!("   1,000 keys written through the Service are on all three pods");
    show(&cache).await?;

    let old = cache.whole().await?;
    println!("\n2. Killing the server process of the master, {old}");
    let process = cache.process(&old).await?;
    let started = Instant::now();
    signal(&process, "KILL").await?;
    eventually("writes resume", async || cache.connect().await?.write_keys(1000..1001).await)
        .await?;
    took(started, "the Service takes writes again");
    let new = cache.await_successor(&old).await?;
    cache.whole().await?;
    cache.await_keys(0..1001).await?;
    took(
        started,
        &format!("{new} is the master, {old} is back as a replica, and every key is on every pod"),
    );
    show(&cache).await?;

    println!(
        "\n3. Restoring the objects into another namespace, as Velero does: no status, no owners, stale labels"
    );
    let (backup, copy) = (Backup::take(&shop).await?, Namespace::create("restored").await?);
    let restored = Instance::named(&copy, "cache");
    let started = Instant::now();
    backup.restore(&copy, &Restore::default()).await?;
    eventually("the copy takes writes", async || restored.connect().await?.write_keys(0..1).await)
        .await?;
    took(started, "the Service takes writes");
    restored.whole().await?;
    restored.await_keys(0..1).await?;
    took(started, "Ready, with the write on both replicas");
    show(&restored).await?;

    println!("\n4. Backing an instance up to a bucket, running FLUSHALL, and undoing that");
    let blog = Namespace::create("blog").await?;
    let pages = Instance::with_backups(&blog, json!({"replicas": 2})).await?;
    let plugin = async |line: &str| {
        println!("   $ kubectl dragonfly {line}");
        let words: Vec<_> = ["-n", &blog.name].into_iter().chain(line.split(' ')).collect();
        let said = run(&build_path("debug/kubectl-dragonfly"), &words, "").await?;
        said.lines().for_each(|line| println!("     {line}"));
        anyhow::Ok(())
    };
    plugin("backup cache").await?;
    plugin("cli cache -- FLUSHALL").await?;
    let started = Instant::now();
    plugin("restore cache --confirm cache").await?;
    eventually("the keys are back", async || pages.connect().await?.check_keys(0..100).await)
        .await?;
    took(started, "the Service has every key again");
    plugin("backups").await?;

    println!("\nAll of it worked.");
    Ok(())
}
