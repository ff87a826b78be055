//! Where clients really land: with a late kube-proxy, restored EndpointSlices and copied Services.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, OWN_ADDRESS};
use dragonfly_suite::faults::{await_no_strays, with_late_proxy};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::server::Connection;
use dragonfly_suite::velero::{Backup, Restore};
use dragonfly_suite::{eventually, throughout};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{alone, scenario};

/// Like most clients, it reconnects when it is closed, and not when it gets an error.
async fn stubborn_client(address: String, first: &str, again: &str) {
    loop {
        let talk = async {
            let connect = TcpStream::connect((&*address, 6379));
            let mut stream = timeout(Duration::from_secs(1), connect).await??;
            stream.write_all(first.as_bytes()).await?;
            while stream.read(&mut [0; 256]).await? > 0 {
                sleep(Duration::from_millis(100)).await;
                stream.write_all(again.as_bytes()).await?;
            }
            anyhow::Ok(())
        };
        talk.await.ok();
        sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn no_client_is_left_on_a_demoted_pod_however_late_kube_proxy_is() -> Result<()> {
    const WRITE: &str = "SET a 1\r\n";
    alone("late-proxy", async |namespace, _| {
        let kinds = [
            ("writers", WRITE, WRITE),
            ("subscribers", "SUBSCRIBE a\r\n", ""),
            ("idle", "PING\r\n", ""),
        ];
        let (mut all, mut clients) = (Vec::new(), JoinSet::new());
        for (name, ..) in kinds {
            all.push(Instance::create(namespace, name, json!({"replicas": 2})).await?);
        }
        for (cache, (_, first, again)) in all.iter().zip(kinds) {
            cache.whole().await?;
            cache.write_everywhere(0..1).await?;
            for _ in 0..10 {
                clients.spawn(stubborn_client(cache.cluster_ip().await?, first, again));
            }
        }
        with_late_proxy(Duration::from_secs(10), async || {
            for cache in &all {
                let old = cache.master().await?;
                cache.request("switchover", "best").await?;
                cache.await_successor(&old).await?;
            }
            Ok(())
        })
        .await?;
        for cache in &all {
            cache.whole().await?;
            await_no_strays(cache).await?;
            eventually("all ten are on the master", async || {
                let list: String =
                    cache.admin(&cache.master().await?).await?.ask("CLIENT LIST").await?;
                ensure!(
                    list.lines().filter(|line| line.contains(":6379 ")).count() == 10,
                    "{list}"
                );
                Ok(())
            })
            .await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_write_to_a_clone_strays_into_the_original() -> Result<()> {
    let clones = std::env::var("CLONES").map_or(Ok(2), |count| count.parse())?;
    scenario("original", async |namespace| {
        let original = Instance::with_keys(namespace, json!({})).await?;
        let backup = Backup::take(namespace).await?;
        for _ in 0..clones {
            let clone = Instance::named(&Namespace::create("clone").await?, "cache");
            let write = async {
                let service = async || clone.namespace.get("Service", "cache").await;
                let service = eventually("it has a Service", service).await?;
                let address = service["spec"]["clusterIP"].as_str().unwrap();
                let write =
                    async || Connection::open(address, 6379).await?.write_keys(100..101).await;
                eventually("it takes a write", async || {
                    timeout(Duration::from_millis(200), write()).await?
                })
                .await
            };
            let how = Restore::default();
            tokio::try_join!(backup.restore(&clone.namespace, &how), write)?;
            assert_eq!(original.admin("cache-0").await?.ask::<u64>("DBSIZE").await?, 100);
            clone.await_keys(100..101).await?;
            clone.namespace.remove().await?;
        }
        // That race can be won by luck.
        for slice in namespace.list("EndpointSlice", "").await? {
            assert_eq!(slice["metadata"]["labels"]["velero.io/exclude-from-backup"], "true");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn slices_from_an_older_backup_are_removed_and_peoples_own_are_not() -> Result<()> {
    scenario("slices", async |namespace| {
        let cache = Instance::create(namespace, "cache", json!({"replicas": 0})).await?;
        let kubernetes = "endpointslice-controller.k8s.io";
        for (name, manager, key, value) in [
            ("own", "someone", "dragonflydb.io/instance", "cache"),
            ("restored", kubernetes, "dragonflydb.io/instance", "cache"),
            ("from-go", kubernetes, "app.kubernetes.io/managed-by", "dragonfly-operator"),
        ] {
            // With no Service's name, Kubernetes does not get there first.
            let labels = json!({"endpointslice.kubernetes.io/managed-by": manager, "app": "cache", key: value});
            let endpoint = json!({"addresses": [OWN_ADDRESS], "targetRef": {"kind": "Pod", "namespace": "production", "name": "cache-0"}});
            namespace.apply(json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"name": name, "labels": labels}, "addressType": "IPv4", "endpoints": [endpoint]})).await?;
        }
        namespace.await_gone("EndpointSlice", "restored").await?;
        namespace.await_gone("EndpointSlice", "from-go").await?;
        cache.await_event("Removed").await?;
        namespace.get("EndpointSlice", "own").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn copies_of_owned_objects_stay_and_a_copied_service_follows_the_master() -> Result<()> {
    scenario("copies", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        namespace.kubectl("expose service cache --name=exposed --type=NodePort").await?;
        let mut copies = vec![("Service", "exposed")];
        for kind in ["Service", "NetworkPolicy", "PodDisruptionBudget"] {
            // As from `kubectl get -o yaml`, with the annotations and the owner.
            let mut copy = namespace.get(kind, "cache").await?;
            let metadata = copy["metadata"].take();
            copy["metadata"] = json!({"name": "copy", "labels": metadata["labels"], "annotations": metadata["annotations"], "ownerReferences": metadata["ownerReferences"]});
            copy["spec"].as_object_mut().unwrap().retain(|field, _| !field.starts_with("clusterIP"));
            namespace.create_now(&copy).await?;
            copies.push((kind, "copy"));
        }
        let labels = namespace.get("Service", "cache").await?["metadata"]["labels"].take();
        namespace.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "notes", "labels": labels}})).await?;
        copies.push(("ConfigMap", "notes"));

        cache.survive_a_crash(0..100).await?;
        throughout(Duration::from_secs(1), async || {
            for (kind, name) in &copies {
                namespace.get(kind, name).await?;
            }
            Ok(())
        })
        .await?;
        namespace.await_endpoints("exposed", &[cache.master().await?]).await
    })
    .await
}
