//! The answers that Dragonfly v1.39.0 and v1.40.1 were recorded giving, as far as the operator depends on them.
//! They are asked of the server that `DRAGONFLY_BIN` names, or else of the stand-in.

mod cluster;
mod model;
mod process;
mod scripts;

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::instance::signal;
use dragonfly_suite::throughout;
use process::{HOST, Server, free_port};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Sends `request`, and reads until the server closes.
async fn exchange(port: u16, request: &str) -> Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect((HOST, port)).await?, String::new());
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    Ok(reply)
}

fn refusal<T>(outcome: Result<T>) -> String {
    outcome.err().map(|error| error.to_string()).unwrap_or_default()
}

#[tokio::test]
async fn a_fresh_process_is_an_empty_master() -> Result<()> {
    let server = Server::plain().await?;
    let (admin, info) = (server.admin().await?, server.replication().await?);
    assert_eq!(info.keys().collect::<Vec<_>>(), ["connected_slaves", "master_replid", "role"]);
    assert_eq!(
        (&*info["role"], &*info["connected_slaves"], info["master_replid"].len()),
        ("master", "0", 40)
    );
    assert!(admin.info("server").await?["dragonfly_version"].starts_with("df-v1."));
    assert_eq!(admin.info("persistence").await?["loading"], "0");
    assert_eq!(
        exchange(server.admin_port, "ROLE\r\nQUIT\r\n").await?,
        "*2\r\n$6\r\nmaster\r\n*0\r\n+OK\r\n"
    );
    admin.run("SET a 1 EX 100").await?;
    assert_eq!(admin.ask::<(u64,)>("DFLY REPLICAOFFSET").await?, (0,));
    assert!(admin.info("keyspace").await?["db0"].starts_with("keys=1,expires=1,"));
    assert_eq!(admin.setting("snapshot_cron").await?, "");
    admin.call::<()>(&["CONFIG", "SET", "snapshot_cron", "0 1 * * *"]).await?;
    assert_ne!(admin.setting("snapshot_cron").await?, "");
    Ok(())
}

#[tokio::test]
async fn a_shut_door_turns_clients_away_but_not_the_admin_port() -> Result<()> {
    let server = Server::start(&[("DFLY_maxclients", "0")], &[]).await?;
    assert_eq!(exchange(server.port, "").await?, "-ERR max number of clients reached\r\n");
    let probe = exchange(server.admin_port, "CONFIG GET maxclients\r\nPING\r\nQUIT\r\n").await?;
    assert_eq!(probe, "*2\r\n$10\r\nmaxclients\r\n$1\r\n0\r\n+PONG\r\n+OK\r\n");
    let replica = Server::start(&[], &["--maxclients=0"]).await?;
    replica.follow(server.admin_port).await?;
    replica.await_sync(&server).await?;
    server.admin().await?.run("CONFIG SET maxclients 64000").await?;
    server.client().await?.run("SET x 1").await
}

#[tokio::test]
async fn an_argument_beats_a_variable() -> Result<()> {
    let server = Server::start(&[("DFLY_maxclients", "0")], &["-maxclients", "7"]).await?;
    assert_eq!(server.admin().await?.setting("maxclients").await?, "7");
    Ok(())
}

#[tokio::test]
async fn a_password_guards_only_the_main_port() -> Result<()> {
    let server = Server::start(&[("DFLY_requirepass", "sesame")], &[]).await?;
    let client = server.client().await?;
    assert!(refusal(client.run("SET x 1").await).contains("NOAUTH"));
    assert!(refusal(client.run("AUTH other").await).contains("WRONGPASS"));
    client.run("AUTH sesame").await?;
    client.run("SET x 1").await?;
    server.admin().await?.run("SET y 1").await
}

#[tokio::test]
async fn an_empty_password_lets_anyone_in() -> Result<()> {
    Server::start(&[("DFLY_requirepass", "")], &[]).await?.client().await?.run("SET x 1").await
}

#[tokio::test]
async fn a_new_password_is_added_to_the_old_one() -> Result<()> {
    let server = Server::start(&[("DFLY_requirepass", "one")], &[]).await?;
    let (admin, client) = (server.admin().await?, server.client().await?);
    admin.run("CONFIG SET requirepass two").await?;
    client.run("AUTH one").await?;
    admin.run("ACL SETUSER default resetpass >two").await?;
    client.run("PING").await?;
    assert!(refusal(server.client().await?.run("AUTH one").await).contains("WRONGPASS"));
    server.client().await?.run("AUTH two").await
}

#[tokio::test]
async fn an_acl_file_with_no_default_user_switches_the_password_off() -> Result<()> {
    let file = std::env::temp_dir().join(format!("contract-{}.acl", std::process::id()));
    std::fs::write(&file, "user app on >p1 ~* +@all")?;
    let server =
        Server::start(&[("DFLY_requirepass", "one")], &[&format!("--aclfile={}", file.display())])
            .await?;
    let (admin, app) = (server.admin().await?, server.client().await?);
    server.client().await?.run("SET x 1").await?;
    app.run("AUTH app p1").await?;
    admin.run("ACL SETUSER extra on >x").await?;
    admin.run("ACL LOAD").await?;
    std::fs::remove_file(file)?;
    let users: Vec<String> = admin.ask("ACL LIST").await?;
    assert!(
        users.len() == 2
            && users.iter().any(|user| user.starts_with("user app on #f64551fcd6f0782")),
        "{users:?}"
    );
    assert!(app.run("PING").await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_replica_shows_its_masters_id_and_offset() -> Result<()> {
    let (master, replica) = Server::pair().await?;
    let before = replica.replication().await?;
    master.client().await?.write_keys(100..200).await?;
    replica.await_sync(&master).await?;
    let (ours, theirs) = (replica.replication().await?, master.replication().await?);
    assert_ne!(ours["slave_repl_offset"], before["slave_repl_offset"]);
    let fields = [
        "role",
        "master_host",
        "master_port",
        "master_link_status",
        "master_sync_in_progress",
        "master_replid",
    ];
    assert_eq!(
        fields.map(|field| &*ours[field]),
        ["slave", HOST, &master.admin_port.to_string(), "up", "0", &theirs["master_replid"]]
    );
    assert!(
        theirs["slave0"].starts_with(&format!("ip={HOST},port={},state=online,lag=", replica.port))
    );
    let role: Vec<String> = replica.admin().await?.ask("ROLE").await?;
    assert_eq!(role, ["slave", HOST, &master.admin_port.to_string(), "online"]);
    let (_, (offset,)): (String, (u64,)) =
        replica.admin().await?.ask("DEBUG REPLICA OFFSET").await?;
    assert_eq!(offset.to_string(), ours["slave_repl_offset"]);
    assert!(refusal(replica.client().await?.run("SET x 1").await).contains("read only replica"));
    replica.client().await?.check_keys(0..200).await
}

#[tokio::test]
async fn a_replica_shows_refused_writes_subscribers_and_the_age_of_a_command() -> Result<()> {
    let (_master, replica) = Server::pair().await?;
    let admin = replica.admin().await?;
    assert!(replica.client().await?.run("SET x 1").await.is_err());
    let errors = admin.info("errorstats").await?;
    assert_eq!(errors["-READONLY You can't write against a read only replica."], "1");
    let mut subscriber = TcpStream::connect((HOST, replica.port)).await?;
    subscriber.write_all(b"SUBSCRIBE news\r\n").await?;
    subscriber.read_u8().await?;

    admin.run("CLIENT SETNAME asking").await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let list: String = admin.ask("CLIENT LIST").await?;
    let own = list.lines().find(|line| line.contains(" name=asking ")).unwrap();
    let is_new = own.contains(" idle=0 ") || own.contains(" idle=1 ");
    assert!(is_new && own.contains(" phase=process") && list.contains(" flags=P"), "{list}");
    assert_eq!(admin.setting("replication_timeout").await?, "30000");
    Ok(())
}

#[tokio::test]
async fn the_count_of_replicaof_tells_a_promoted_master_from_one_that_only_has_a_replica()
-> Result<()> {
    let (master, replica) = Server::pair().await?;
    replica.admin().await?.run("REPLICAOF NO ONE").await?;
    for (server, was_promoted) in [(master, false), (replica, true)] {
        let calls = server.admin().await?.info("commandstats").await?;
        assert_eq!(calls.contains_key("cmdstat_replicaof"), was_promoted);
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_target_changes_nothing() -> Result<()> {
    let ((master, replica), lone) = (Server::pair().await?, Server::plain().await?);
    lone.admin().await?.write_keys(500..550).await?;
    for target in [free_port(), lone.admin_port, replica.admin_port] {
        assert!(refusal(lone.follow(target).await).contains("replication cancelled"));
    }
    assert_eq!(lone.replication().await?["role"], "master");
    lone.admin().await?.check_keys(500..550).await?;
    assert!(replica.follow(free_port()).await.is_err());
    replica.await_sync(&master).await
}

#[tokio::test]
async fn following_flushes_and_a_promotion_brings_the_own_id_back() -> Result<()> {
    let (master, other) = (Server::plain().await?, Server::plain().await?);
    let id = other.replication().await?.remove("master_replid");
    other.admin().await?.write_keys(0..10).await?;
    other.follow(master.admin_port).await?;
    other.await_sync(&master).await?;
    assert_eq!(other.admin().await?.ask::<u64>("DBSIZE").await?, 0);
    other.admin().await?.run("REPLICAOF NO ONE").await?;
    assert_eq!(other.replication().await?.remove("master_replid"), id);
    // The old master is not told.
    master.client().await?.run("SET x 1").await
}

#[tokio::test]
async fn a_replica_outlives_its_master_and_can_be_promoted() -> Result<()> {
    let (mut master, replica) = Server::pair().await?;
    let before = replica.replication().await?;
    master.kill();
    let after = replica.await_link_down().await?;
    for field in ["master_replid", "slave_repl_offset", "master_sync_in_progress"] {
        assert_eq!(after.get(field), before.get(field), "{field}");
    }
    replica.admin().await?.run("REPLICAOF NO ONE").await?;
    assert!(replica.admin().await?.ask::<(u64,)>("DFLY REPLICAOFFSET").await?.0 > 0);
    replica.client().await?.write_keys(100..101).await?;
    replica.client().await?.check_keys(0..101).await
}

#[tokio::test]
async fn a_replica_breaks_off_from_a_restarted_master_until_told_again() -> Result<()> {
    let (mut master, replica) = Server::pair().await?;
    let id = master.replication().await?.remove("master_replid");
    master.kill();
    replica.await_link_down().await?;
    master.restart().await?;
    assert_ne!(master.replication().await?.remove("master_replid"), id);
    throughout(Duration::from_secs(3), async || replica.admin().await?.check_keys(0..100).await)
        .await?;
    assert_eq!(replica.await_link_down().await?.remove("master_replid"), id);
    replica.follow(master.admin_port).await?;
    replica.await_sync(&master).await?;
    assert_eq!(replica.admin().await?.ask::<u64>("DBSIZE").await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_frozen_master_never_shows_as_down() -> Result<()> {
    let (master, replica) = Server::pair().await?;
    signal(&master.process.id().to_string(), "STOP").await?;
    TcpStream::connect((HOST, master.admin_port)).await?;
    throughout(Duration::from_secs(3), async || {
        ensure!(replica.replication().await?["master_link_status"] == "up");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn fencing_takes_two_steps_and_spares_replication() -> Result<()> {
    let (master, replica) = Server::pair().await?;
    let (admin, client) = (master.admin().await?, master.client().await?);
    admin.run("CONFIG SET maxclients 0").await?;
    client.write_keys(100..101).await?;
    let list: String = admin.ask("CLIENT LIST").await?;
    assert!(
        list.contains(&format!(" laddr={HOST}:{} ", master.port))
            && list.contains(" name=repl_flow_"),
        "{list}"
    );
    assert!(
        refusal(admin.run("CLIENT KILL LADDR 127.0.0.1:1 SKIPME yes").await)
            .contains("syntax error")
    );
    assert_eq!(admin.ask::<u64>(&format!("CLIENT KILL LADDR {HOST}:{}", master.port)).await?, 1);
    assert!(client.run("PING").await.is_err());
    replica.await_sync(&master).await?;
    replica.admin().await?.check_keys(0..101).await
}

#[tokio::test]
async fn a_file_name_with_an_extension_stops_every_save() -> Result<()> {
    let mut server = Server::plain().await?;
    let admin = server.admin().await?;
    admin.write_keys(0..100).await?;
    admin.run("SAVE").await?;
    assert!(admin.info("persistence").await?["last_saved_file"].ends_with("/dump-summary.dfs"));
    admin.run("FLUSHALL").await?;
    admin.run("CONFIG SET dbfilename dump.held-by-operator").await?;
    assert!(admin.run("SAVE").await.is_err());
    assert!(admin.info("persistence").await?["last_error"].contains(".held-by-operator"));
    signal(&server.process.id().to_string(), "TERM").await?;
    assert!(server.process.wait()?.success());
    server.restart().await?;
    server.admin().await?.check_keys(0..100).await
}

#[tokio::test]
async fn sigterm_saves_and_the_next_process_loads() -> Result<()> {
    let mut server = Server::plain().await?;
    server.admin().await?.write_keys(0..100).await?;
    signal(&server.process.id().to_string(), "TERM").await?;
    assert!(server.process.wait()?.success());
    server.restart().await?;
    server.admin().await?.check_keys(0..100).await
}

#[tokio::test]
async fn a_named_save_counts_its_keys_and_a_load_flushes_even_if_it_fails() -> Result<()> {
    let server = Server::plain().await?;
    let admin = server.admin().await?;
    admin.write_keys(0..100).await?;
    admin.run("HSET hash a 1").await?;
    admin.run("SAVE DF _backup-1").await?;
    let info = admin.info("persistence").await?;
    let types =
        info.iter().filter(|(name, _)| name.starts_with("rdb_") && name.matches('_').count() == 1);
    assert_eq!(types.map(|(_, count)| count.parse::<u64>().unwrap()).sum::<u64>(), 101);
    let file = &info["last_saved_file"];
    assert_eq!(*file, format!("{}/_backup-1-summary.dfs", server.dir.display()));
    assert!(refusal(admin.run("DFLY LOAD /absent-summary.dfs").await).contains("File not found"));
    assert_eq!(admin.ask::<u64>("DBSIZE").await?, 0);
    admin.run("SET later 1").await?;
    admin.run(&format!("DFLY LOAD {file}")).await?;
    assert_eq!(admin.ask::<u64>("DBSIZE").await?, 101);
    Ok(())
}
