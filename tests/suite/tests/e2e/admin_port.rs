//! An admin port that needs the password, and commands that only it takes.

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::load::{Load, PATIENT, Target};
use dragonfly_suite::pki::Certificate;
use dragonfly_suite::server::Connection;
use serde_json::json;

use crate::certificates::with_client_ca;
use crate::{alone, scenario};

async fn is_open(cache: &Instance) -> Result<bool> {
    let ip = cache.ip("cache-0").await?;
    Ok(async { Connection::open(&ip, 9999).await?.run("DBSIZE").await }.await.is_ok())
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn protection_goes_on_takes_a_new_password_and_goes_off_without_loss() -> Result<()> {
    alone("protected", async |namespace, operator| {
        let cache = Instance::with_password(namespace).await?;
        cache.whole().await?;
        let (known, before) = (Arc::new(Mutex::new("first".to_owned())), cache.uids().await?);
        let load =
            Load::start(Target::Guarded(cache.cluster_ip().await?, known.clone()), PATIENT).await?;
        cache
            .edit(json!({"authentication": {"protectAdminPort": true, "restrictCommands": true}}))
            .await?;
        let master = cache.await_replaced(&before).await?;
        assert!(!is_open(&cache).await?);
        let client = cache.log_in(&master, "default", "first").await?;
        for command in
            ["REPLICAOF NO ONE", "SLAVEOF NO ONE", "CONFIG SET maxclients 5", "REPLTAKEOVER 1"]
        {
            assert!(
                client.run(command).await.unwrap_err().to_string().contains("restricted"),
                "{command}"
            );
        }

        namespace.secret("auth", json!({"password": "two words"})).await?;
        cache.await_message("SpecApplied", "choose one without").await?;
        // The next operator never sees the password that the pods were started with.
        let before = cache.uids().await?;
        operator.stop().await?;
        let second = "se\"c'$ß";
        namespace.secret("auth", json!({"password": second})).await?;
        *known.lock().unwrap() = second.into();
        operator.start().await?;
        cache.await_replaced(&before).await?;
        assert_eq!(cache.admin_password("cache-0").await?.as_deref(), Some(second));
        let written = cache.check_lossless(load).await?.acknowledged;
        cache.survive_a_crash(0..0).await?;
        cache.await_keys(written.iter().copied()).await?;

        let (before, load) = (
            cache.uids().await?,
            Load::start(Target::Guarded(cache.cluster_ip().await?, known), PATIENT).await?,
        );
        cache.edit(json!({"authentication": {"protectAdminPort": false}})).await?;
        cache.await_replaced(&before).await?;
        assert!(is_open(&cache).await?);
        namespace.await_gone("Secret", "cache-admin-port").await?;
        cache.check_lossless(load).await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn with_tls_it_goes_on_fails_over_and_goes_off_without_loss() -> Result<()> {
    scenario("protected-tls", async |namespace| {
        let ca = Certificate::new(None).await?;
        let own = Certificate::new(Some(&ca)).await?;
        let cache = with_client_ca(namespace, &ca, &own).await?;
        let service = cache.cluster_ip().await?;
        let ask = async |ip: &str, port, command: &str| {
            ca.ask(ip, port, Some(&own), &format!("AUTH sesame\n{command}\n")).await
        };
        let acknowledged = Mutex::new(Vec::new());
        let write_until = async |ended: &dyn Fn(&dragonfly_api::DragonflyStatus) -> bool| {
            eventually("it has settled", async || {
                let number = fastrand::u32(..);
                if ask(&service, 6379, &format!("SADD written {number}"))
                    .await
                    .is_ok_and(|reply| reply == "OK\n1\n")
                {
                    acknowledged.lock().unwrap().push(number.to_string());
                }
                let status = cache.status().await?;
                ensure!(
                    status.holds("Ready")
                        && status.phase.as_deref() == Some("Ready")
                        && ended(&status),
                    "{:?}",
                    status.conditions
                );
                Ok(status)
            })
            .await
        };
        let check_written = async |port| {
            ensure!(!acknowledged.lock().unwrap().is_empty(), "nothing was written");
            cache
                .on_every_pod("every write is there", async |pod| {
                    let members = ask(&cache.ip(pod).await?, port, "SMEMBERS written").await?;
                    ensure!(
                        acknowledged
                            .lock()
                            .unwrap()
                            .iter()
                            .all(|number| members.lines().any(|line| line == number))
                    );
                    Ok(())
                })
                .await
        };
        let epoch = |status: &dragonfly_api::DragonflyStatus| {
            status.record.as_ref().map_or(0, |record| record.epoch)
        };

        // Each switch takes two handovers.
        let before = epoch(&cache.status().await?);
        cache.edit(json!({"authentication": {"protectAdminPort": true}})).await?;
        let status = write_until(&|status| epoch(status) >= before + 2).await?;
        check_written(9999).await?;
        assert!(!is_open(&cache).await?);
        assert!(
            ca.ask(&cache.ip("cache-0").await?, 9999, Some(&own), "DBSIZE\n")
                .await?
                .contains("NOAUTH")
        );

        // Neither a stranger's CA nor a broken key may lock the pods' own probes out.
        namespace.secret("ca", Certificate::new(None).await?.secret()?).await?;
        cache.await_message("Configured", "add its CA").await?;
        namespace.secret("ca", ca.secret()?).await?;
        let mut broken = own.secret()?;
        broken["tls.key"] = json!("rubbish");
        namespace.secret("tls", broken).await?;
        namespace.kubectl("annotate pods --all delivery=1").await?;
        eventually("kubelet delivers it", async || {
            namespace.kubectl("exec cache-0 -- grep rubbish /etc/dragonfly-tls/tls.key").await
        })
        .await?;
        let server = cache.pods().await?[0]["spec"]["containers"][0].clone();
        for probe in ["livenessProbe", "readinessProbe"] {
            namespace
                .kubectl_with(
                    &[
                        "exec",
                        "cache-0",
                        "--",
                        "sh",
                        "-c",
                        server[probe]["exec"]["command"][2].as_str().unwrap(),
                    ],
                    "",
                )
                .await?;
        }
        namespace.secret("tls", own.secret()?).await?;
        for pod in ["cache-0", "cache-1"] {
            eventually("kubelet delivers it", async || {
                namespace
                    .kubectl(&format!("exec {pod} -- grep -q PRIVATE /etc/dragonfly-tls/tls.key"))
                    .await
            })
            .await?;
        }

        // The hook holds a deleted master, and a killed one is replaced.
        namespace
            .kubectl(&format!("delete pod {} --wait=false", status.master.as_ref().unwrap()))
            .await?;
        let status = write_until(&|now| epoch(now) > epoch(&status)).await?;
        check_written(9999).await?;
        assert_eq!(cache.events("Failover").await?, [""; 0]);
        cache.signal(status.master.as_ref().unwrap(), "KILL").await?;
        let status = write_until(&|now| epoch(now) > epoch(&status)).await?;

        cache.edit(json!({"authentication": {"protectAdminPort": false}})).await?;
        write_until(&|now| epoch(now) >= epoch(&status) + 2).await?;
        assert!(is_open(&cache).await?);
        check_written(6379).await
    })
    .await
}
