//! How long a new instance and a restored one take to serve.

use anyhow::Result;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::velero::{Backup, Restore};
use dragonfly_suite::{eventually, repository};
use futures::future::select_ok;
use tokio::time::Instant;

use crate::report::median_and_worst;

pub async fn table(count: usize) -> Result<String> {
    let example = std::fs::read_to_string(repository("examples/three-replicas.yaml"))?;
    let (mut fresh, mut restored) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let (source, target) =
            (Namespace::create("bench").await?, Namespace::create("bench").await?);
        let started = Instant::now();
        source.apply(&example).await?;
        source.kubectl("wait --for=condition=Ready dragonfly/cache --timeout=90s").await?;
        fresh.push(started.elapsed().as_secs_f64());

        let (backup, copy) = (Backup::take(&source).await?, &Instance::named(&target, "cache"));
        let how = Restore::default();
        let serving = async {
            let answers = |pod| {
                Box::pin(eventually("a pod answers", async move || {
                    copy.admin(pod).await?.run("PING").await
                }))
            };
            select_ok(["cache-0", "cache-1", "cache-2"].map(answers)).await?;
            let answered = Instant::now();
            eventually("it takes a write", async || copy.connect().await?.run("SET a 1").await)
                .await?;
            Ok(answered.elapsed().as_secs_f64())
        };
        restored.push(tokio::try_join!(backup.restore(&target, &how), serving)?.1);
        for namespace in [source, target] {
            namespace.kubectl("delete dragonflies --all").await?;
            namespace.remove().await?;
        }
    }
    let mut table =
        String::from("| Start-up, 3 pods | Runs | Median | Worst |\n|---|--:|--:|--:|\n");
    for (name, times) in [
        ("From apply to Ready", fresh),
        ("Restored: from the first pod answering to the first write", restored),
    ] {
        let (median, worst) = median_and_worst(times);
        table += &format!("| {name} | {count} | {median:.2} s | {worst:.2} s |\n");
    }
    Ok(table)
}
