//! What the status says about memory and threads. It goes by what the servers report.

use dragonfly_api::{OomKill, condition};

use super::Facts;
use crate::build::sizing::{default_maxmemory, safe_maxmemory};
use crate::instance::state::{pods, sizing};
use crate::k8s::condition::{Finding, finding, no, yes};

pub fn mebibytes(bytes: u64) -> String {
    format!("{}Mi", bytes >> 20)
}

pub fn last_oom_kill(facts: &Facts) -> Option<OomKill> {
    let kills = facts.state.pods.iter().filter_map(|(_, pod)| {
        let end = pods::last_end(pod).filter(|end| end.reason.as_deref() == Some("OOMKilled"))?;
        Some(OomKill { pod: pods::id(pod).name, time: end.finished_at.clone()? })
    });
    kills.chain(facts.state.resource.status.last_oom_kill.clone()).max_by_key(|kill| kill.time.0)
}

/// It stays as it was while no server that takes clients can be asked.
pub fn condition(facts: &Facts) -> Option<Finding> {
    let spec = facts.state.resource.spec.as_ref().ok()?;
    let open =
        facts.seen.members.iter().filter(|pod| pod.server().is_some_and(|server| server.open));
    let findings = open.filter_map(|member| {
        let (pod, server) = (facts.state.pod(&member.id.uid)?, facts.servers.get(&member.id.uid)?);
        let now = server.memory?;
        // The reading may be older than the value that this pass or the last has set.
        let max = sizing::serving_maxmemory(spec, pod, now).filter(|_| !facts.seen.paused).unwrap_or(now.max);
        let Some(limit) = sizing::limit(pod) else {
            return Some(yes(
                "NoMemoryLimit",
                "Only the node bounds the memory. Set spec.resources.limits.memory, and maxmemory is derived from it.",
            ));
        };
        let (is_derived, safe) = (sizing::derived_from(spec, pod).is_some(), safe_maxmemory(limit));
        let [has, of, good] = [max, limit, safe].map(mebibytes);
        let danger = format!("maxmemory is {has} under a memory limit of {of}, so a full sync or a save can get the pod OOM-killed");
        let threads = server.threads.map(|count| format!(" Threads: {count}.")).unwrap_or_default();
        Some(match is_derived {
            true if max > safe => no(
                "DataAboveSafeMaxmemory",
                format!("{danger}. It is not lowered to {good}, since the data is more than that. Raise spec.resources.limits.memory."),
            ),
            true => yes("Derived", format!("maxmemory is {has}, derived from the memory limit of {of}.{threads}")),
            false if max == 0 || max > default_maxmemory(limit) => no(
                "MaxmemoryUnsafe",
                format!("{danger}. Set maxmemory to {good} in spec.config, or remove it from spec.args, spec.env and spec.config to have it derived."),
            ),
            false => yes("Given", format!("maxmemory is {has} as given, under a memory limit of {of}.{threads}")),
        })
    });
    findings.min_by_key(|found| found.holds).or_else(|| {
        let known = facts.state.resource.status.condition(condition::SIZED)?;
        Some(finding(Some(known.status == "True"), &known.reason, &known.message))
    })
}
