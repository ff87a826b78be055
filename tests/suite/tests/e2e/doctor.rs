//! `doctor` on one broken instance after another, and `report`.

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::{Namespace, lab, lab_state, run};
use dragonfly_suite::faults::Firewall;
use dragonfly_suite::instance::{Instance, claim, memory_limit, password};
use dragonfly_suite::plugin::plugin;
use dragonfly_suite::{announce, eventually};
use serde_json::{Value, json};

use crate::{alone, scenario};

/// Waits until it names one problem, with these words for the cause, the evidence and the fix.
async fn finds(instance: &Instance, words: [&str; 3]) -> Result<()> {
    let said = eventually(&format!("the doctor explains {}", instance.name), async || {
        let said = plugin(&instance.namespace, &format!("doctor {}", instance.name), 1).await?;
        ensure!(said.contains(": 1 problem."), "{said}");
        for (title, words) in ["Problem:", "Evidence:", "Cure:"].into_iter().zip(words) {
            let line = said.lines().find(|line| line.trim_start().starts_with(title));
            ensure!(line.is_some_and(|line| line.contains(words)), "{said}");
        }
        Ok(said)
    })
    .await?;
    announce(said);
    Ok(())
}

async fn finds_each(namespace: &Namespace, breaks: Vec<(&str, Value, [&str; 3])>) -> Result<()> {
    for (name, mut spec, words) in breaks {
        spec["replicas"] = json!(2);
        finds(&Instance::create(namespace, name, spec).await?, words).await?;
        namespace.kubectl(&format!("delete dragonfly {name} --wait=false")).await?;
    }
    Ok(())
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn it_names_the_one_cause_of_pods_that_do_not_start() -> Result<()> {
    scenario("doctor-start", async |namespace| {
        let (mut class, mut huge) = (claim(), claim());
        (class["storageClassName"], huge["resources"]["requests"]["storage"]) = (json!("fast"), json!("9Pi"));
        let pvc = |spec| json!({"snapshot": {"persistentVolumeClaimSpec": spec}});
        let failing = json!([{"name": "prepare", "image": "lab/busybox:1", "command": ["false"]}]);
        namespace.kubectl("create configmap probe --from-literal=readiness-check.sh=false").await?;
        let lost = json!([{"name": "own", "hostPath": {"path": "/absent", "type": "Directory"}}]);
        finds_each(namespace, vec![
            ("class", pvc(class), ["StorageClass fast", "unbound", "Create that class"]),
            ("volume", pvc(huge), ["no volume", "persistent volumes", "Provide one"]),
            ("claim", json!({"snapshot": {"existingPersistentVolumeClaimName": "old"}}), ["PVC old", "not found", "Create it"]),
            ("image", json!({"image": "absent/dragonfly:v9"}), ["cannot be pulled", "absent/dragonfly", "spec.image"]),
            ("requests", json!({"resources": {"requests": {"memory": "9Ti"}}}), ["memory or CPU", "Insufficient memory", "spec.resources"]),
            ("selector", json!({"nodeSelector": {"disk": "none"}}), ["labels", "selector", "spec.nodeSelector"]),
            ("probe", json!({"customReadinessProbeConfigMap": {"name": "probe"}}), ["readiness probe", "probe failed", "spec.customReadinessProbeConfigMap"]),
("scheduler", json!({"schedulerName": "other"}), ["scheduler other", "neither", "spec.schedulerName"]),
            ("secret", json!({"authentication": password()}), ["Secret \"auth\"", "SecretMissing", "create it"]),
            ("account", json!({"serviceAccountName": "absent"}), ["refuses", "serviceaccount", "Correct"]),
            ("init", json!({"initContainers": failing}), ["container prepare", "Exit code 1", "spec.initContainers"]),
            ("variable", json!({"env": [{"name": "DFLY_Cache", "value": "1"}]}), ["a flag", "DFLY_Cache", "spec.env"]),
            ("port", json!({"args": ["--port=6380"]}), ["--port", "InvalidSpec", ""]),
            ("hook", json!({"lifecycle": {"postStart": {"exec": {"command": ["false"]}}}}), ["postStart", "FailedPostStartHook", "spec.lifecycle"]),
            ("mount", json!({"additionalVolumes": lost, "additionalVolumeMounts": [{"name": "own", "mountPath": "/own"}]}), ["volumes", "/absent", "correct the spec"]),
        ])
        .await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn it_names_what_only_the_real_server_shows() -> Result<()> {
    scenario("doctor-server", async |namespace| {
        finds_each(namespace, vec![
            ("flag", json!({"args": ["--max_memory=1gb"]}), ["a flag", "max_memory", "spec.args"]),
            ("threads", json!({"args": ["--proactor_threads=4", "--maxmemory=300mb"]}), ["threads", "4 threads", "--proactor_threads"]),
            ("sharded", json!({"args": ["--proactor_threads=1", "--cluster_mode=yes"]}), ["--cluster_mode=yes", "ServiceUnusable", "remove"]),
        ])
        .await?;
        let spec = json!({"args": [], "resources": memory_limit("150Mi"), "snapshot": {"persistentVolumeClaimSpec": claim()}});
        let cache = Instance::with_keys(namespace, spec).await?;
        cache.connect().await?.fill(400, 100_000).await?;
        finds(&cache, ["memory is full", "maxmemory of", "limits.memory"]).await?;
        cache.edit(json!({"config": {"maxmemory": "1gb"}})).await?;
        cache.await_reason("Sized", "MaxmemoryUnsafe").await?;
        assert!(cache.connect().await?.fill(400, 100_000).await.is_err());
        finds(&cache, ["out of memory", "OOMKilled", "limits.memory"]).await?;

        let damaged = Instance::create(namespace, "damaged", json!({"snapshot": {"persistentVolumeClaimSpec": claim()}})).await?;
        damaged.whole().await?;
        damaged.write_everywhere(0..100).await?;
        damaged.connect().await?.run("SAVE").await?;
        std::fs::write(namespace.volume("df-damaged-0").await?.join("dump-summary.dfs"), "not a snapshot")?;
        damaged.signal("damaged-0", "KILL").await?;
        finds(&damaged, ["cannot load its snapshot", "Exit code 1", "summary.dfs"]).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn it_names_the_one_cause_on_an_instance_that_was_well() -> Result<()> {
    alone("doctor-well", async |namespace, operator| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let replica = cache.replicas().await?.remove(0);
        for (edit, undo, words) in [
            (
                json!({"paused": true}),
                json!({"paused": false}),
                ["spec.paused", "Paused", "patch dragonfly"],
            ),
            (
                json!({"config": {"no_such": 1}}),
                json!({"config": null}),
                ["no_such", "InvalidSetting", "correct the name"],
            ),
            (
                json!({"priorityClassName": "absent"}),
                json!({"priorityClassName": null}),
                ["PriorityClass", "PodRefused", "is held"],
            ),
        ] {
            cache.edit(edit).await?;
            finds(&cache, words).await?;
            cache.edit(undo).await?;
        }
        let firewall = Firewall::raise(&cache, &replica, "REJECT").await?;
        finds(&cache, ["9999 is blocked", "ReplicasNotReady", "NetworkPolicies"]).await?;
        firewall.lower().await?;

        let lone =
            Instance::create(namespace, "lone", json!({"config": {"maxclients": 20}})).await?;
        lone.whole().await?;
        let mut clients = Vec::new();
        for _ in 0..20 {
            clients.push(lone.connect().await?);
        }
        finds(&lone, ["refuses new clients", "maxclients of 20", "spec.config.maxclients"]).await?;
        drop(clients);
        lone.signal("lone-0", "STOP").await?;
        finds(&lone, ["hangs", "no reply", "loses the writes"]).await?;
        lone.signal("lone-0", "CONT").await?;

        cache.whole().await?;
        let node = cache.node(&replica).await?;
        lab(&format!("node-stop {node}")).await?;
        finds(&cache, [&format!("node-{node} is down"), "stopped posting", "off for good"]).await?;
        lab("mend").await?;
        cache.whole().await?;
        operator.stop().await?;
        finds(&cache, ["No operator", "Lease", "Start the operator"]).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn it_finds_nothing_on_a_healthy_instance_on_a_busy_machine() -> Result<()> {
    alone("doctor-busy", async |namespace, _| {
        Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let count = 6 * std::thread::available_parallelism()?.get();
        let busy = (0..count)
            .map(|_| dragonfly_suite::cluster::spawn("sh", &["-c", "while :; do :; done"], &[]));
        let _busy = busy.collect::<Result<Vec<_>>>()?;
        for _ in 0..5 {
            assert!(plugin(namespace, "doctor", 0).await?.contains("nothing is wrong"));
        }
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_report_has_what_helps_and_no_secret() -> Result<()> {
    scenario("report", async |namespace| {
        namespace.secret("auth", json!({"password": "hunter1"})).await?;
        let env = json!([{"name": "AWS_SECRET_ACCESS_KEY", "value": "hunter2"}]);
        // The log gets both.
        let tell = json!({"exec": {"command": ["sh", "-c", "echo told $DFLY_requirepass $AWS_SECRET_ACCESS_KEY >/proc/1/fd/1"]}});
        let spec = json!({"authentication": password(), "env": env, "args": ["--proactor_threads=1", "--masterauth=hunter3"], "annotations": {"token": "hunter4"}, "lifecycle": {"postStart": tell}});
        Instance::create(namespace, "cache", spec).await?.whole().await?;
        let archive = lab_state(&format!("{}.tar.gz", namespace.name))?;
        let archive = archive.to_str().context("the path is not text")?;
        plugin(namespace, &format!("report cache -o {archive}"), 0).await?;
        plugin(namespace, &format!("report cache -o {archive}"), 1).await?;
        let all = run("tar", &["-xzOf", archive], "").await?;
        assert_eq!(all.lines().find(|line| line.contains("hunter")), None);
        for words in ["nothing is wrong", "told [redacted] [redacted]", "--proactor_threads=1", "role:master", "StatefulSet", "MasterElected", " INFO "] {
            assert!(all.contains(words), "{words}");
        }
        Ok(())
    })
    .await
}
