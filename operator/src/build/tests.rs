//! The objects against the Go operator's layout, and the laying of one over a live one.

use dragonfly_api::{DragonflySpec, Problem};
use serde_json::{Value, json};

use super::arguments::Variables;
use super::merge::{Owner, Ownership};
use super::*;

const OWNER: Owner = Owner { name: "cache", uid: "uid" };
const BASE: &str = "--alsologtostderr --break_replication_on_master_restart=true --primary_port_http_enabled=false --admin_port=9999 --admin_nopass";

fn spec(fields: Value) -> DragonflySpec {
    serde_json::from_value(fields).unwrap()
}

fn blueprint(spec: &DragonflySpec) -> Blueprint<'_> {
    Blueprint { operator_namespace: "system", ..Blueprint::new("cache", spec) }
}

fn try_set(fields: Value) -> Result<Desired, Problem> {
    stateful_set(blueprint(&spec(fields)), &Variables::from([("FETCHED".into(), "77".into())]), 0)
}

fn template(fields: Value) -> Value {
    try_set(fields).unwrap().body["spec"]["template"].take()
}

fn object(kind: Kind, fields: Value) -> Option<Desired> {
    supporting(blueprint(&spec(fields))).into_iter().find(|object| object.kind == kind)
}

/// One field of each entry of a list, or the entries themselves, joined by spaces.
fn column(list: &Value, field: &str) -> String {
    let cell = |entry: &Value| entry.get(field).unwrap_or(entry).to_string().replace('"', "");
    list.as_array().unwrap().iter().map(cell).collect::<Vec<_>>().join(" ")
}

fn claim(size: &str) -> Value {
    json!({"persistentVolumeClaimSpec": {"resources": {"requests": {"storage": size}}}})
}

#[test]
fn an_empty_spec_gives_the_go_operators_defaults() {
    let set = try_set(json!({})).unwrap().body;
    let selector = json!({"app": "cache", "app.kubernetes.io/name": "dragonfly", "app.kubernetes.io/part-of": "dragonfly"});
    assert_eq!(
        (&set["spec"]["selector"]["matchLabels"], &set["spec"]["template"]["metadata"]["labels"]),
        (&selector, &selector)
    );
    assert_eq!(
        (&set["spec"]["replicas"], &set["spec"]["serviceName"]),
        (&json!(1), &json!("cache"))
    );
    assert_eq!(set["metadata"]["labels"]["app.kubernetes.io/managed-by"], "dragonfly-operator");
    let pod = &set["spec"]["template"]["spec"];
    let server = &pod["containers"][0];
    assert_eq!(column(&server["args"], ""), BASE);
    assert_eq!(column(&server["ports"], "containerPort"), "6379 9999");
    assert_eq!(
        server["env"],
        json!([
            {"name": "HEALTHCHECK_PORT", "value": "9999"},
            {"name": "DFLY_replica_announce_ip", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "DFLY_maxclients", "value": "0"},
        ])
    );
    assert_eq!(
        (&server["image"], &server["imagePullPolicy"]),
        (&json!(DEFAULT_IMAGE), &json!("Always"))
    );
    assert_eq!(pod["securityContext"], json!({"fsGroup": 999}));
    assert_eq!(object(Kind::PodDisruptionBudget, json!({})), None);
    assert_eq!(object(Kind::ConfigMap, json!({})), None);
}

#[test]
fn every_feature_adds_its_arguments_and_volumes_in_order() {
    let key = |name| json!({"name": name, "key": "k"});
    let mut snapshot = claim("1Gi");
    snapshot["cron"] = json!("0 * * * *");
    let fields = json!({
        "args": ["--own"], "env": [{"name": "OWN"}], "memcachedPort": 11211, "aclFromSecret": key("acl"), "tiering": claim("2Gi"),
        "snapshot": snapshot, "tlsSecretRef": {"name": "tls"}, "customReadinessProbeConfigMap": {"name": "mine"},
        "authentication": {"passwordFromSecret": key("auth"), "clientCaCertSecret": key("ca")},
    });
    let set = try_set(fields.clone()).unwrap().body;
    let pod = &set["spec"]["template"]["spec"];
    let server = &pod["containers"][0];
    assert_eq!(
        column(&server["args"], ""),
        format!(
            "{BASE} --own --memcached_port=11211 --aclfile=/var/lib/dragonfly/dragonfly.acl \
             --tiered_prefix=/dragonfly/tiering/vol --dir=/dragonfly/snapshots --snapshot_cron=0 * * * * \
             --no_tls_on_admin_port --tls --tls_cert_file=/etc/dragonfly-tls/tls.crt \
             --tls_key_file=/etc/dragonfly-tls/tls.key --tls_ca_cert_file=/etc/dragonfly/tls/ca.crt"
        )
    );
    assert_eq!(
        column(&server["env"], "name"),
        "OWN HEALTHCHECK_PORT DFLY_requirepass DFLY_replica_announce_ip DFLY_maxclients"
    );
    assert_eq!(
        column(&pod["volumes"], "name"),
        "dragonfly-acl dragonfly-tls client-ca-cert liveness-probe readiness-probe startup-probe"
    );
    assert_eq!(
        column(&server["volumeMounts"], "mountPath"),
        "/var/lib/dragonfly /dragonfly/tiering /dragonfly/snapshots /etc/dragonfly-tls /etc/dragonfly/tls \
         /etc/dragonfly/probes/liveness-check.sh /etc/dragonfly/probes/readiness-check.sh /etc/dragonfly/probes/startup-check.sh"
    );
    assert_eq!(pod["volumes"][4]["configMap"]["name"], "mine");
    assert_eq!(
        server["readinessProbe"]["exec"]["command"],
        json!(["/bin/sh", "/etc/dragonfly/probes/readiness-check.sh"])
    );
    let claims = &set["spec"]["volumeClaimTemplates"];
    assert_eq!(
        (&claims[0]["metadata"]["name"], &claims[1]["metadata"]["name"]),
        (&json!("tiering"), &json!("df"))
    );

    let names: Vec<_> = supporting(blueprint(&spec(fields.clone())))
        .into_iter()
        .map(|object| object.name)
        .collect();
    assert_eq!(names, ["cache", "cache-liveness-probe", "cache-startup-probe", "cache"]);
    assert_eq!(
        column(&object(Kind::Service, fields.clone()).unwrap().body["spec"]["ports"], "port"),
        "6379 11211"
    );
    let ingress =
        object(Kind::NetworkPolicy, fields.clone()).unwrap().body["spec"]["ingress"].take();
    assert_eq!(
        [0, 1, 2].map(|rule| column(&ingress[rule]["ports"], "port")),
        ["6379", "9999", "11211"]
    );
    assert_eq!(
        ingress[1]["from"][0]["namespaceSelector"]["matchLabels"],
        json!({"kubernetes.io/metadata.name": "system"})
    );
    let needed: Vec<_> = references::of(&spec(fields))
        .into_iter()
        .map(|needed| format!("{}/{}", needed.name, needed.key))
        .collect();
    assert_eq!(
        needed,
        ["acl/k", "ca/k", "tls/tls.crt", "tls/tls.key", "mine/readiness-check.sh", "auth/k"]
    );
}

#[test]
fn an_admin_port_that_is_not_known_to_be_ours_is_refused() {
    let is_taken = |port| try_set(json!({"args": [format!("--admin_port={port}")]})).is_ok();
    assert_eq!(["9999", "9998", "$(UNKNOWN)"].map(is_taken), [true, false, false]);
}

#[test]
fn pod_fields_are_copied() {
    let spread =
        json!([{"maxSkew": 2, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}]);
    for (field, pointer, value) in [
        ("image", "/containers/0/image", json!("own:1")),
        ("imagePullPolicy", "/containers/0/imagePullPolicy", json!("Never")),
        ("resources", "/containers/0/resources", json!({"limits": {"cpu": "1"}})),
        ("containerSecurityContext", "/containers/0/securityContext", json!({"runAsUser": 5})),
        ("podSecurityContext", "/securityContext", json!({"runAsUser": 5})),
        ("imagePullSecrets", "/imagePullSecrets", json!([{"name": "pull"}])),
        ("initContainers", "/initContainers", json!([{"name": "init"}])),
        ("additionalVolumes", "/volumes", json!([{"name": "tmp", "emptyDir": {}}])),
        ("affinity", "/affinity", json!({"nodeAffinity": {}})),
        ("topologySpreadConstraints", "/topologySpreadConstraints", spread),
        ("nodeSelector", "/nodeSelector", json!({"disk": "ssd"})),
        ("tolerations", "/tolerations", json!([{"operator": "Exists"}])),
        ("serviceAccountName", "/serviceAccountName", json!("own")),
        ("priorityClassName", "/priorityClassName", json!("high")),
    ] {
        let pod = template(json!({field: value}))["spec"].take();
        assert_eq!(pod.pointer(pointer), Some(&value), "{field}");
        let spreads = pod["affinity"]["podAntiAffinity"].is_object()
            || pod["topologySpreadConstraints"][0]["maxSkew"] == 1;
        assert_eq!(spreads, !["affinity", "topologySpreadConstraints"].contains(&field), "{field}");
    }
    assert_eq!(template(json!({"skipFSGroup": true}))["spec"].get("securityContext"), None);
}

#[test]
fn the_users_containers_and_volumes_come_first_and_can_replace_ours() {
    let shared = json!({"existingPersistentVolumeClaimName": "shared"});
    let pod =
        template(json!({"additionalContainers": [{"name": "proxy"}], "snapshot": shared}))["spec"]
            .take();
    assert_eq!(column(&pod["containers"], "name"), "proxy dragonfly");
    assert_eq!(
        pod["volumes"],
        json!([{"name": "df", "persistentVolumeClaim": {"claimName": "shared"}}])
    );
    let (containers, volumes) =
        (json!([{"name": "dragonfly"}]), json!([{"name": "df", "emptyDir": {}}]));
    let pod = template(json!({"additionalContainers": containers, "additionalVolumes": volumes, "snapshot": shared}))["spec"].take();
    assert_eq!((&pod["containers"], &pod["volumes"]), (&containers, &volumes));
}

#[test]
fn users_labels_are_carried_unless_a_selector_reads_them() {
    let labels =
        json!({"app.kubernetes.io/name": "shop", "app.kubernetes.io/version": "7", "tier": "new"});
    let fields = json!({
        "labels": {"tier": "old", "team": "web"}, "podMetadata": {"labels": labels}, "ownedObjectsMetadata": {"labels": labels},
        "serviceSpec": {"name": "front", "type": "NodePort", "nodePort": 30001, "labels": {"tier": "edge"}, "annotations": {"lb": "1"}},
    });
    let carried = |metadata: &Value| {
        ["app.kubernetes.io/name", "app.kubernetes.io/version", "tier", "team"]
            .map(|key| metadata["labels"][key].as_str().unwrap_or("-").to_owned())
    };
    assert_eq!(carried(&template(fields.clone())["metadata"]), ["dragonfly", "7", "new", "web"]);
    let service = object(Kind::Service, fields).unwrap();
    assert_eq!(carried(&service.body["metadata"]), ["shop", "7", "edge", "-"]);
    assert_eq!(
        (&*service.name, &service.body["metadata"]["annotations"]["lb"]),
        ("front", &json!("1"))
    );
    assert_eq!(service.body["spec"]["ports"][0]["nodePort"], 30001);
    assert_eq!(service.body["spec"]["selector"]["app.kubernetes.io/name"], "dragonfly");
}

#[test]
fn a_client_limit_in_any_spelling_leaves_the_door_shut() {
    let env = json!([
        {"name": "N", "value": "7"}, {"name": "FLAG", "value": "--maxclients=$(N)0"}, {"name": "DFLY_maxclients", "value": "5"},
        {"name": "FETCHED", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
    ]);
    for (args, limit, left) in [
        ("--x", "5", " --x"),
        ("--maxclients=9 --x", "9", " --x"),
        ("-maxclients 9 --x", "9", " --x"),
        ("--maxclients 8 -maxclients=9", "9", ""),
        ("--maxclients=$(N)", "7", ""),
        ("--maxclients $(FETCHED)", "77", ""),
        ("$(FLAG) --y=$$(N)", "70", " --y=$$(N)"),
        ("--maxclients_per_ip=1", "5", " --maxclients_per_ip=1"),
        ("--flagfile=/f", "5", " --flagfile=/f --maxclients=0"),
        ("$(UNKNOWN)", "5", " $(UNKNOWN) --maxclients=0"),
    ] {
        let pod = template(json!({"args": args.split(' ').collect::<Vec<_>>(), "env": env}));
        let server = &pod["spec"]["containers"][0];
        assert_eq!(pod["metadata"]["annotations"]["dragonflydb.io/max-clients"], limit, "{args}");
        assert_eq!(column(&server["args"], ""), format!("{BASE}{left}"));
        assert_eq!(
            column(&server["env"], "name"),
            "N FLAG FETCHED HEALTHCHECK_PORT DFLY_replica_announce_ip DFLY_maxclients"
        );
    }
    for arg in [
        "--maxclients=0",
        "--maxclients=many",
        "--maxclients",
        "--maxclients=$(UNKNOWN)",
        "--admin_port=1",
    ] {
        assert!(
            try_set(json!({"args": [arg]})).unwrap_err().field.starts_with("spec.args"),
            "{arg}"
        );
    }
}

/// Running pods carry this digest, so a release that changed it would call them all outdated.
#[test]
fn the_spec_digest_is_stable_and_follows_only_what_is_in_a_pod() {
    let digest = |fields| pod::spec_digest(&spec(fields));
    assert_eq!(digest(json!({})), "e845adaf878f8e01");
    assert_eq!(
        digest(
            json!({"replicas": 5, "serviceSpec": {"name": "x"}, "pdb": {}, "networkPolicyEnabled": false})
        ),
        digest(json!({}))
    );
    assert_eq!(
        digest(json!({"snapshot": claim("1Gi")})),
        digest(json!({"snapshot": claim("2Gi")}))
    );
    for fields in [
        json!({"image": "x"}),
        json!({"args": ["--x"]}),
        json!({"tiering": {}}),
        json!({"annotations": {"a": "b"}}),
    ] {
        assert_ne!(digest(fields), digest(json!({})));
    }
}

/// Whether the policy lets a pod with these labels, in that namespace, reach a port.
fn admits(policy: &Value, port: u16, namespace: &str, labels: &Value) -> bool {
    let selects = |selector: &Value, labels: &Value| {
        selector["matchLabels"]
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, value)| labels[key] == *value)
    };
    let is_peer = |peer: &Value| {
        let is_there = match &peer["namespaceSelector"] {
            Value::Null => namespace == "own",
            selector => selects(selector, &json!({"kubernetes.io/metadata.name": namespace})),
        };
        is_there && selects(&peer["podSelector"], labels)
    };
    let rules = policy["spec"]["ingress"].as_array().unwrap().iter();
    rules
        .filter(|rule| rule["ports"][0]["port"] == port)
        .flat_map(|rule| rule["from"].as_array().unwrap())
        .any(is_peer)
}

#[test]
fn the_network_policy_admits_every_connection_that_is_needed_and_no_other() {
    let peer = |name| json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}]);
    let spec = spec(
        json!({"memcachedPort": 11211, "tlsSecretRef": {"name": "tls"}, "networkPolicy": {"clients": peer("shop"), "scrapers": peer("team-metrics")}}),
    );
    let peers = |name| serde_json::from_value(peer(name)).unwrap();
    let cluster = platform::Cluster {
        has_ipv6: false,
        clients: peers("gateway"),
        scrapers: peers("metrics"),
    };
    let objects = supporting(Blueprint { cluster: &cluster, ..blueprint(&spec) });
    let policy = &objects.iter().find(|object| object.kind == Kind::NetworkPolicy).unwrap().body;
    let (any, operator) = (json!({}), json!({"control-plane": "controller-manager"}));
    for (who, namespace, labels, ports) in [
        ("an application", "own", &any, &[6379, 11211][..]),
        ("a replica, or the backup hook", "own", &json!(selector("cache")), &[6379, 9999, 11211]),
        ("another instance's pod", "own", &json!(selector("other")), &[6379, 11211]),
        ("the operator", "system", &operator, &[6379, 9999]),
        ("its neighbour", "system", &any, &[]),
        ("a look-alike elsewhere", "other", &operator, &[]),
        ("the spec's client", "shop", &any, &[6379, 11211]),
        ("the chart's client", "gateway", &any, &[6379, 11211]),
        ("the spec's scraper", "team-metrics", &any, &[9999]),
        ("the chart's scraper", "metrics", &any, &[9999]),
    ] {
        let open: Vec<_> = [6379, 9999, 11211]
            .into_iter()
            .filter(|port| admits(policy, *port, namespace, labels))
            .collect();
        assert_eq!(open, ports, "{who}");
    }
}

#[test]
fn an_edit_gives_what_a_creation_gives() {
    let metadata = json!({"labels": {"a": "1"}, "annotations": {"b": "2"}});
    let rich = try_set(json!({"replicas": 3, "podMetadata": metadata, "ownedObjectsMetadata": metadata, "tolerations": [{}]})).unwrap();
    let plain = try_set(json!({})).unwrap();
    for (from, to) in [(&rich, &plain), (&plain, &rich)] {
        assert_eq!(OWNER.merge(to, Some(&OWNER.merge(from, None))), OWNER.merge(to, None));
    }
}

#[test]
fn a_merge_leaves_the_pin_and_what_others_added() {
    let desired = object(Kind::Service, json!({})).unwrap();
    let mut live = OWNER.merge(&desired, None);
    let before = OWNER.footprint(&desired, &live);
    live["spec"]["selector"]["statefulset.kubernetes.io/pod-name"] = json!("cache-2");
    live["spec"]["clusterIP"] = json!("10.0.0.1");
    live["metadata"]["finalizers"] = json!(["theirs"]);
    live["metadata"]["annotations"]["theirs"] = json!("1");
    assert_eq!(
        (OWNER.merge(&desired, Some(&live)), OWNER.footprint(&desired, &live)),
        (live.clone(), before.clone())
    );
    live["spec"]["selector"]["role"] = json!("replica");
    assert_ne!(OWNER.footprint(&desired, &live), before);
}

#[test]
fn only_an_ownerless_object_with_our_labels_is_taken_over() {
    let whose = |labels: Value, owners: Value| {
        let metadata = json!({"labels": labels, "ownerReferences": owners});
        OWNER.ownership(&serde_json::from_value(metadata).unwrap())
    };
    let ours = json!(selector("cache"));
    assert_eq!(whose(ours.clone(), json!([])), Ownership::Orphan);
    assert_eq!(whose(json!({}), json!([{"uid": "uid"}])), Ownership::Ours);
    assert_eq!(
        whose(ours, json!([{"uid": "x", "kind": "Dragonfly", "name": "cache"}])),
        Ownership::Foreign("Dragonfly cache".into())
    );
    assert!(matches!(whose(json!({"app": "cache"}), json!([])), Ownership::Foreign(_)));
}

#[test]
fn a_respelled_size_is_no_change_of_claim() {
    let set = |size| try_set(json!({"snapshot": claim(size)})).unwrap();
    let live = |asked, stored| {
        let mut live = set(asked).body;
        live["spec"] = set(stored).body["spec"].take();
        live
    };
    for (asked, stored) in [("1536Mi", "1.5Gi"), ("2000k", "2M")] {
        assert_eq!(immutable::obstacle(&set(asked), &live(asked, stored)), None);
        assert_eq!(immutable::shrinkage(&set(asked), &live(asked, stored)), None);
    }
    assert!(immutable::shrinkage(&set("1G"), &set("1Gi").body).is_some());
    assert!(immutable::obstacle(&set("1Gi"), &set("1G").body).is_some());
}

#[test]
fn commands_that_env_from_restricts_stay_restricted() {
    let spec = spec(json!({"authentication": {"restrictCommands": true}}));
    let fetched = Variables::from([("envFrom:DFLY_restricted_commands".into(), "FLUSHALL".into())]);
    let set = stateful_set(blueprint(&spec), &fetched, 0).unwrap().body;
    let args = column(&set["spec"]["template"]["spec"]["containers"][0]["args"], "");
    assert!(args.contains(",$(DFLY_restricted_commands)"), "{args}");
}

#[test]
fn a_container_of_the_users_needs_the_password_secret_unless_it_has_its_own() {
    let needed = |env: Value| {
        let password = json!({"passwordFromSecret": {"name": "auth", "key": "password"}});
        let own = json!([{"name": "dragonfly", "env": env}]);
        references::of(&spec(json!({"authentication": password, "additionalContainers": own})))
            .len()
    };
    assert_eq!((needed(json!([])), needed(json!([{"name": "DFLY_requirepass"}]))), (1, 0));
}

#[test]
fn a_clusters_service_is_known_to_the_node_agent_and_takes_an_empty_policy_as_none() {
    let template = spec(json!({"serviceSpec": {"ipFamilyPolicy": ""}}));
    let service = json!(shard::service("big", &template, None));
    assert_eq!(service["metadata"]["annotations"]["dragonflydb.io/made-as"], "big");
    assert_eq!(service["spec"]["ipFamilyPolicy"], Value::Null);
}
