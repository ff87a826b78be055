//! Cluster mode, as far as the operator and the simulation's model depend on it.

use anyhow::{Result, ensure};
use dragonfly_simulation::cluster::node::{Entry, KEYS, Node, slot};
use dragonfly_suite::eventually;
use dragonfly_suite::server::Connection;
use serde_json::json;

use crate::process::{HOST, Server};
use crate::refusal;

const TIMEOUT: &str = "migration_finalization_timeout_ms";

/// `k:2` is in slot 6101, and `k:0` in slot 14231.
struct Pair([Server; 2]);

impl Pair {
    /// `a` has every slot, and both keys.
    async fn start() -> Result<Self> {
        let start = async |id| Server::start(&[], &["--cluster_mode=yes", id]).await;
        let pair = Self([start("--cluster_node_id=a").await?, start("--cluster_node_id=b").await?]);
        let a = pair.0[0].admin().await?;
        assert!(refusal(a.run("SET k:2 1").await).contains("not yet configured"));
        assert!(a.ask::<String>("CLUSTER INFO").await?.contains("cluster_slots_assigned:0\r"));
        pair.configure(16_384, false).await?;
        a.run("SET k:2 old").await?;
        a.run("SET k:0 old").await.map(|()| pair)
    }

    /// `a` gets the slots below `split`, and `b` the rest. The migration is of the upper half.
    async fn configure(&self, split: u16, migrates: bool) -> Result<()> {
        let [a, b] = &self.0;
        let range = |start: u16, end: u16| {
            Vec::from_iter((start < end).then(|| json!({"start": start, "end": end - 1})))
        };
        let entry = json!({"node_id": "b", "ip": HOST, "port": b.admin_port, "slot_ranges": range(8192, 16_384)});
        let config = json!([
            {"slot_ranges": range(0, split), "master": {"id": "a", "ip": HOST, "port": a.port}, "replicas": [], "migrations": Vec::from_iter(migrates.then_some(entry))},
            {"slot_ranges": range(split, 16_384), "master": {"id": "b", "ip": HOST, "port": b.port}, "replicas": []},
        ]);
        for server in [b, a] {
            server
                .admin()
                .await?
                .call::<()>(&["DFLYCLUSTER", "CONFIG", &config.to_string()])
                .await?;
        }
        Ok(())
    }

    async fn admins(&self) -> Result<[Connection; 2]> {
        Ok([self.0[0].admin().await?, self.0[1].admin().await?])
    }

    async fn await_sizes(&self, sizes: [u64; 2]) -> Result<()> {
        eventually(&format!("they have {sizes:?} keys"), async || {
            let [a, b] = self.admins().await?;
            ensure!([a.ask::<u64>("DBSIZE").await?, b.ask("DBSIZE").await?] == sizes);
            Ok(())
        })
        .await
    }

    /// Opens the migration with the target held, and waits until that has refused the last step.
    async fn copy(&self) -> Result<()> {
        let [a, b] = self.admins().await?;
        b.run(&format!("CONFIG SET {TIMEOUT} 0")).await?;
        self.configure(16_384, true).await?;
        await_job(&b, "in a SYNC Can't join migration in time").await?;
        await_job(&a, "out b SYNC 0").await?;
        self.await_sizes([2, 1]).await
    }
}

async fn await_job(admin: &Connection, wanted: &str) -> Result<()> {
    eventually(wanted, async || {
        type Job = (String, String, String, u64, String, String);
        let jobs: Vec<Job> = admin.ask("DFLYCLUSTER SLOT-MIGRATION-STATUS").await?;
        let shown = jobs.iter().map(|(way, peer, state, _, error, slots)| {
            format!("{way} {peer} {state} {error} {slots}")
        });
        let shown: String = shown.collect();
        ensure!(shown.starts_with(wanted) && shown.ends_with(" [8192, 16383]"), "{shown}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_held_target_keeps_a_migration_streaming_until_it_is_released() -> Result<()> {
    let pair = Pair::start().await?;
    let [a, b] = pair.admins().await?;
    pair.copy().await?;
    a.run("SET k:0 new").await?;
    assert!(refusal(b.run("GET k:0").await).contains("14231"));
    b.run(&format!("CONFIG SET {TIMEOUT} 1000")).await?;
    await_job(&a, "out b FINISHED").await?;
    assert!(refusal(a.run("GET k:0").await).contains(&format!("{HOST}:{}", pair.0[1].port)));
    assert!(
        a.ask::<String>("CLUSTER NODES")
            .await?
            .contains("myself,master - 0 0 0 connected 0-16383\n")
    );
    pair.configure(8192, false).await?;
    pair.await_sizes([1, 1]).await?;
    assert_eq!(b.ask::<String>("GET k:0").await?, "new");
    let rows: Vec<Vec<redis::Value>> = b.ask("DFLYCLUSTER GETSLOTINFO SLOTS 14230-14231").await?;
    assert_eq!([&rows[0][2], &rows[1][2]], [&redis::Value::Int(0), &redis::Value::Int(1)]);
    Ok(())
}

/// What each of two nodes has left of one key in each half, by the model.
fn modelled(migrates: bool, split: u16) -> [u64; 2] {
    let (all, upper) = ([(0..16_384).into()], (8192..16_384).into());
    let (mut a, mut b) =
        (Node { id: 1, ..Node::default() }, Node { is_held: true, ..Node::default() });
    (a.data[0], a.data[KEYS - 1]) = (1, 1);
    assert!(slot(KEYS - 1) >= 8192);
    let entry = |is_incoming, peer| {
        migrates.then(|| Entry { is_incoming, peer, slots: Clone::clone(&upper), address: 0 })
    };
    b.configure(1, &all, entry(true, 0));
    a.configure(0, &all, entry(false, 1));
    (0..KEYS).for_each(|_| a.migrate(0, Some(&mut b), false));
    [(0, a), (1, b)].map(|(shard, mut node)| {
        node.configure(shard, &[(0..split).into(), (split..16_384).into()], None);
        node.data.iter().map(|value| u64::from(*value)).sum()
    })
}

#[tokio::test]
async fn a_config_deletes_the_slots_that_it_takes_and_an_unfinished_copy() -> Result<()> {
    // With no migration, then cancelled, then closed too early.
    for (migrates, split, left) in
        [(false, 8192, [1, 0]), (true, 16_384, [2, 0]), (true, 8192, [1, 0])]
    {
        let pair = Pair::start().await?;
        if migrates {
            pair.copy().await?;
        }
        pair.configure(split, false).await?;
        pair.await_sizes(left).await?;
        assert_eq!(modelled(migrates, split), left);
    }
    Ok(())
}
