//! `maxmemory` and the threads, where the user gives none.
//!
//! A server refuses to start with under 256 MiB for each thread, and to load more than its
//! `maxmemory`. So it starts with a high value, and is given the lower one before it takes clients.

use dragonfly_api::{DragonflySpec, quantity};
use dragonfly_server::{SHOWS_OFFSET, Version};
use k8s_openapi::api::core::v1::{EnvVar, ResourceRequirements};

use super::arguments::Flags;
use super::parts::variable;
use super::{Blueprint, image};

const MIB: u64 = 1 << 20;
const PER_THREAD: u64 = 256 * MIB;
/// With no CPU limit the node's cores are unknown, so there is a thread for each this much.
const PER_GUESSED_THREAD: u64 = 2048 * MIB;
/// With room for this many threads, the server's one for each core starts on any usual node.
const MANY_THREADS: u64 = 96;
/// The releases that are known to count their replication backlog in writes, whatever the size.
const COUNTS_BACKLOG: std::ops::Range<Version> = SHOWS_OFFSET..Version(1, 41, 0);
const BACKLOG: &str = "shard_repl_backlog_len";
/// The value of the pods' `maxmemory` annotation.
pub const DERIVED: &str = "derived";

/// The `maxmemory` that leaves room for a full sync and a save, in whole MiB. docs/sizing.md has
/// the measurements.
pub fn safe_maxmemory(limit: u64) -> u64 {
    (limit / 4 * 3).saturating_sub(32 * MIB).max(limit / 4).max(MIB) / MIB * MIB
}

/// The server's own default. What it could load with that, it still can.
pub fn default_maxmemory(limit: u64) -> u64 {
    limit / 5 * 4
}

/// Whether a server with this `maxmemory` loads the data of one that used so much.
pub fn fits(used: u64, maxmemory: u64) -> bool {
    used <= maxmemory.saturating_add(maxmemory / 20)
}

/// As the server spells sizes: `512mb`, `512Mi` and `512M` are all the same.
pub fn parse_size(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text.strip_prefix(number)?.to_uppercase();
    let unit = unit.trim_end_matches('B').trim_end_matches('I');
    quantity::bytes(&if unit.is_empty() { number.into() } else { format!("{number}{unit}i") })
}

pub fn memory_limit(resources: Option<&ResourceRequirements>) -> Option<u64> {
    quantity::bytes(&resources?.limits.as_ref()?.get("memory")?.0).filter(|limit| *limit > 0)
}

/// What is added to the user's flags.
#[derive(Default)]
pub(super) struct Sizing {
    pub env: Vec<EnvVar>,
    pub argument: Option<String>,
    /// What `maxmemory` is to be while the pod serves, unless `spec.config` has it.
    pub annotation: Option<String>,
}

pub(super) fn of(blueprint: Blueprint, flags: &Flags) -> Sizing {
    let (spec, mut sizing) = (blueprint.spec, Sizing::default());
    let limit = memory_limit(spec.resources.as_ref());
    let stated = flags.value("maxmemory");
    let own = stated.and_then(parse_size).filter(|bytes| *bytes > 0);
    let is_unknown = flags.has_hidden_flags() || stated.is_some_and(|it| parse_size(it).is_none());
    let default = limit.filter(|_| own.is_none() && !is_unknown).map(default_maxmemory);

    let mut threads = flags.value("proactor_threads").and_then(|count| count.parse().ok());
    if flags.value("proactor_threads").is_none() && !is_unknown && !blueprint.keeps_threads {
        threads = own.or(default).and_then(|maxmemory| derive_threads(spec, maxmemory));
        sizing.env.extend(threads.map(|count| variable("DFLY_proactor_threads", count)));
    }
    let counts =
        image::version(image::of(blueprint)).is_some_and(|it| COUNTS_BACKLOG.contains(&it));
    if let Some(limit) = limit.filter(|_| !is_unknown && counts && flags.value(BACKLOG).is_none()) {
        let length = backlog(limit, threads.unwrap_or(limit / PER_GUESSED_THREAD));
        sizing.env.push(variable(&format!("DFLY_{BACKLOG}"), length));
    }
    let least = PER_THREAD.saturating_mul(threads.unwrap_or(1));
    let configured = spec.config.get("maxmemory").and_then(|value| parse_size(&value.to_string()));
    let raised = configured.filter(|bytes| *bytes >= least && Some(*bytes) > own);
    let Some(start) = default.map(|bytes| bytes.max(least)).max(raised) else { return sizing };
    match stated.is_some() || is_unknown {
        true => sizing.argument = Some(format!("--maxmemory={start}")),
        false => sizing.env.push(variable("DFLY_maxmemory", start)),
    }
    sizing.annotation = own.map(|bytes| bytes.to_string()).or(default.map(|_| DERIVED.into()));
    sizing
}

/// Each thread keeps this many of its last writes, outside `maxmemory`. At 1 MiB each they take at
/// most a third of the headroom. Old servers need a power of two.
fn backlog(limit: u64, threads: u64) -> u64 {
    let writes = limit.saturating_sub(safe_maxmemory(limit)) / 3 / threads.max(1) / MIB;
    1 << writes.clamp(8, 8192).ilog2()
}

fn derive_threads(spec: &DragonflySpec, maxmemory: u64) -> Option<u64> {
    let resources = spec.resources.clone().unwrap_or_default();
    let [limit, request] = [resources.limits, resources.requests].map(|all| {
        Some(quantity::value(&all?.get("cpu")?.0)?.ceil() as u64).filter(|cores| *cores > 0)
    });
    let most = (maxmemory / PER_THREAD).max(1);
    let guess = maxmemory.div_ceil(PER_GUESSED_THREAD).max(request.unwrap_or(1));
    Some(limit.or((most < MANY_THREADS).then_some(guess))?.min(most))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The threads, the `maxmemory` to start with in MiB, and the annotation.
    fn sized(spec: Value) -> (Option<u64>, Option<u64>, Option<String>) {
        let spec: DragonflySpec = serde_json::from_value(spec).unwrap();
        let own = Flags::of(&spec, &Default::default());
        let Sizing { env, argument, annotation } = of(Blueprint::new("cache", &spec), &own);
        let added = Flags::new(&Vec::from_iter(argument), &env, &Default::default());
        let number = |flag| added.value(flag).map(|value| value.parse::<u64>().unwrap());
        (
            number("proactor_threads"),
            number("maxmemory").map(|bytes| bytes.div_ceil(MIB)),
            annotation,
        )
    }

    #[test]
    fn any_pod_starts_on_any_node() {
        for (resources, threads, start) in [
            (json!({"limits": {"memory": "400Mi"}}), Some(1), 320),
            (json!({"limits": {"memory": "128Mi"}}), Some(1), 256),
            (json!({"limits": {"memory": "1000Mi", "cpu": "16"}}), Some(3), 800),
            (json!({"limits": {"memory": "10Gi", "cpu": "1500m"}}), Some(2), 8192),
            (json!({"limits": {"memory": "10Gi"}}), Some(4), 8192),
            (json!({"limits": {"memory": "10Gi"}, "requests": {"cpu": "6"}}), Some(6), 8192),
            (json!({"limits": {"memory": "40Gi"}}), None, 32768),
        ] {
            let expected = (threads, Some(start), Some(DERIVED.into()));
            assert_eq!(sized(json!({"resources": resources})), expected, "{resources}");
        }
        assert_eq!(sized(json!({})), (None, None, None));
    }

    #[test]
    fn what_the_user_sets_wins() {
        let with = |mut spec: Value| {
            spec["resources"] = json!({"limits": {"memory": "1000Mi", "cpu": "4"}});
            sized(spec)
        };
        assert_eq!(with(json!({"args": ["--maxmemory", "600mb"]})), (Some(2), None, None));
        assert_eq!(with(json!({"args": ["--flagfile=/f"]})), (None, None, None));
        assert_eq!(with(json!({"args": ["--proactor_threads=8"]})).1, Some(2048));
        let limit = json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}});
        let env = json!([{"name": "MAX", "valueFrom": limit}]);
        assert_eq!(
            with(json!({"env": env, "args": ["--maxmemory=$(MAX)Mi"]})),
            (Some(3), None, None)
        );
    }

    #[test]
    fn a_pod_starts_with_the_higher_of_the_setting_and_the_argument() {
        let with =
            |size| sized(json!({"args": ["--maxmemory=300mb"], "config": {"maxmemory": size}}));
        assert_eq!(with("700mb"), (Some(1), Some(700), Some((300 * MIB).to_string())));
        assert_eq!([with("280mb").1, with("lots").1], [None, None]);
    }

    #[test]
    fn the_backlog_is_bounded_only_where_the_server_has_that_flag() {
        let length = |tag: &str| {
            let spec = json!({"image": format!("a/dragonfly:{tag}"), "resources": {"limits": {"memory": "400Mi"}}});
            let spec = serde_json::from_value(spec).unwrap();
            let env =
                of(Blueprint::new("cache", &spec), &Flags::of(&spec, &Default::default())).env;
            Flags::new(&[], &env, &Default::default()).value(BACKLOG).map(String::from)
        };
        assert_eq!(["v1.40.1", "v1.41.0", "latest"].map(length), [Some("32".into()), None, None]);
    }

    #[test]
    fn sizes_read_as_the_server_reads_them() {
        assert_eq!(["2mb", "2M", "2MiB", "2048k", "2097152"].map(parse_size), [Some(2 * MIB); 5]);
        assert_eq!(["", "2 mb", "2xb", "$(A)Mi"].map(parse_size), [None; 4]);
    }
}
