//! The Services' options, clients outside the cluster, and a Service that is of no use.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{OWN_ADDRESS, lab, text};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::server::Connection;
use serde_json::{Value, json};

use crate::scenario;

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn source_ranges_and_policies_decide_who_gets_in_from_outside() -> Result<()> {
    scenario("outside", async |namespace| {
        let service = json!({"type": "LoadBalancer", "loadBalancerClass": "lab/own", "externalTrafficPolicy": "Local", "ipFamilies": ["IPv4"], "loadBalancerSourceRanges": [format!("{OWN_ADDRESS}/32")]});
        let reads = json!({"trafficDistribution": "PreferClose", "internalTrafficPolicy": "Local"});
        let cache = Instance::with_keys(namespace, json!({"replicas": 2, "serviceSpec": service, "readService": reads})).await?;
        let made = namespace.get("Service", "cache").await?["spec"].take();
        assert_eq!([&made["loadBalancerClass"], &made["ipFamilies"][0]], ["lab/own", "IPv4"]);
        let gets_in = async |node: &str, host: &str, port: &Value, wanted: bool| {
            eventually(&format!("node {node} reaches {host}: {wanted}"), async || {
                let reply = lab(&format!("node-exec {node} timeout 2 valkey-cli -h {host} -p {port} GET key:7")).await;
                ensure!(reply.is_ok_and(|reply| reply.trim() == "7") == wanted);
                Ok(())
            })
            .await
        };

        // The test is the load balancer's controller, and kube-proxy does the rest.
        let balancer = "10.77.0.200";
        namespace.patch_status("Service", "cache", json!({"loadBalancer": {"ingress": [{"ip": balancer}]}})).await?;
        eventually("the range gets in", async || Connection::open(balancer, 6379).await?.check_keys(0..100).await).await?;

        // To the NetworkPolicy, another node is outside.
        let (home, other) = (cache.node(&cache.master().await?).await?, cache.node(&cache.replicas().await?[0]).await?);
        ensure!(home != other);
        let address = text(&namespace.get("Pod", &cache.master().await?).await?["status"]["hostIP"]);
        let node_port = &made["ports"][0]["nodePort"];
        gets_in(&other, &address, node_port, false).await?;
        cache.edit(json!({"serviceSpec": {"loadBalancerSourceRanges": ["10.77.0.0/24"]}})).await?;
        gets_in(&other, &address, node_port, true).await?;
        cache.edit(json!({"serviceSpec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}})).await?;
        eventually("another range is kept out", async || {
            ensure!(Connection::open(balancer, 6379).await.is_err());
            Ok(())
        })
        .await?;

        cache.edit(json!({"serviceSpec": {"loadBalancerSourceRanges": null}})).await?;
        namespace.await_value("Service", "cache", "/spec/loadBalancerSourceRanges", Value::Null).await?;
        cache.await_message("SpecApplied", "add an ipBlock").await?;
        cache.edit(json!({"networkPolicy": {"clients": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}})).await?;
        gets_in(&other, &address, node_port, true).await?;

        let read = namespace.cluster_ip("cache-read").await?;
        gets_in(&other, &read, &json!(6379), true).await?;
        gets_in(&home, &read, &json!(6379), false).await?;
        let slice = namespace.list("EndpointSlice", "kubernetes.io/service-name=cache-read").await?.remove(0);
        assert!(slice["endpoints"][0]["hints"]["forZones"].is_array(), "{slice}");
        cache.edit(json!({"serviceSpec": null})).await?;
        namespace.await_value("Service", "cache", "/spec/type", json!("ClusterIP")).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_server_that_clients_cannot_use_is_not_ready() -> Result<()> {
    scenario("unusable", async |namespace| {
        namespace.secret("flags", json!({"file": "--port=6380\n"})).await?;
        let with =
            |flag: &str| json!({"args": ["--proactor_threads=1", "--maxmemory=300mb", flag]});
        let (mut hidden, mut emulated) =
            (with("--flagfile=/flags/file"), with("--cluster_mode=emulated"));
        hidden["additionalVolumes"] = json!([{"name": "flags", "secret": {"secretName": "flags"}}]);
        hidden["additionalVolumeMounts"] = json!([{"name": "flags", "mountPath": "/flags"}]);
        emulated["readService"] = json!({});
        for (name, spec, type_, reason, words) in [
            ("hidden", hidden, "Ready", "ServiceUnusable", "--port"),
            (
                "sharded",
                with("--cluster_mode=yes"),
                "Ready",
                "ServiceUnusable",
                "--cluster_mode=yes",
            ),
            ("local", with("--bind=127.0.0.1"), "Ready", "InvalidSpec", "--bind"),
            (
                "emulated",
                emulated,
                "Protected",
                "ReadServiceInClusterMode",
                "--cluster_mode=emulated",
            ),
        ] {
            let message =
                Instance::create(namespace, name, spec).await?.await_reason(type_, reason).await?;
            assert!(message.contains(words), "{message}");
        }
        Instance::named(namespace, "emulated").whole().await.map(drop)
    })
    .await
}
