//! Decisions for situations that are worth naming. The simulation covers their combinations.

mod copies;
mod election;
mod harm;
mod planned;
mod restores;
mod snapshots;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use dragonfly_api::{PodId, Record};

use super::*;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn id(ordinal: u8) -> PodId {
    PodId { name: format!("df-{ordinal}"), uid: format!("uid-{ordinal}") }
}

fn ip(ordinal: u8) -> Option<IpAddr> {
    Some(Ipv4Addr::new(10, 0, 0, ordinal).into())
}

/// A process that has just started, and loaded this many keys.
fn started(replid: &str, keys: u64) -> Server {
    Server {
        replid: replid.into(),
        role: Role::Master { online: Vec::new() },
        offset: Some(0),
        thread_offsets: Vec::new(),
        unproven: false,
        was_promoted: false,
        can_pause: true,
        loading: false,
        keys,
        lasting_keys: keys,
        open: false,
        has_clients: false,
        has_subscribers: false,
        refused_writes: 0,
        replication_timeout: None,
        damaged: false,
        saves_on_schedule: false,
        may_save: None,
        saved_at: None,
        source: None,
        pending_follow: None,
    }
}

fn replica(of: u8, replid: &str, offset: u64) -> Server {
    Server {
        role: Role::Replica { of: ip(of), linked: true },
        offset: Some(offset),
        open: true,
        ..started(replid, 10)
    }
}

struct Case {
    seen: Observed,
    timers: Timers,
    now: Duration,
}

impl Case {
    /// Three pods that have just started, with no record and no labels.
    fn cold(keys: [u64; 3]) -> Self {
        let member = |(ordinal, keys): (u8, u64)| Member {
            id: id(ordinal),
            ordinal: ordinal.into(),
            ip: ip(ordinal),
            terminating: false,
            ready: false,
            has_door: true,
            storage: Storage::Own,
            outdated: false,
            needs_partner: false,
            hides_failed_load: false,
            cannot_load: false,
            restoring: false,
            zone: None,
            was_reached: true,
            demoted: None,
            marks: Marks::default(),
            report: Report::Answered(started(&format!("new-{ordinal}"), keys)),
        };
        let routes = vec![Route { pin: Some(String::new()), record: Record::default() }];
        let seen = Observed {
            name: "df".into(),
            wanted: 3,
            size: 3,
            applied: true,
            members: (0..).zip(keys).map(member).collect(),
            routes,
            ..Default::default()
        };
        Self { seen, timers: Timers::default(), now: Duration::ZERO }
    }

    /// Pod 0 is the master, with the id `a`, and the others are synced.
    fn settled() -> Self {
        let mut case = Self::cold([0; 3]);
        let record = Record {
            epoch: 1,
            master: Some(id(0)),
            lineage: vec!["a".into()],
            ..Record::default()
        };
        case.seen.routes = vec![Route { pin: Some("df-0".into()), record: record.clone() }];
        case.seen.record = record;
        for member in &mut case.seen.members {
            member.ready = true;
            member.marks = Marks {
                role: Some(Label::Replica),
                master_ip: ip(0),
                gate: None,
                synced: member.ordinal > 0,
            };
            member.report = Report::Answered(replica(0, "a", 50));
        }
        case.pod(0).marks.role = Some(Label::Master);
        case.server(0).role = Role::Master { online: vec![ip(1), ip(2)] };
        case
    }

    /// The same, after the operator has watched it for a minute.
    fn watched() -> Self {
        let mut case = Self::settled();
        assert!(case.plan().is_idle() && case.after(secs(60)).is_idle());
        case
    }

    fn pod(&mut self, ordinal: usize) -> &mut Member {
        &mut self.seen.members[ordinal]
    }

    fn server(&mut self, ordinal: usize) -> &mut Server {
        let Report::Answered(server) = &mut self.pod(ordinal).report else {
            panic!("pod {ordinal} does not answer")
        };
        server
    }

    fn after(&mut self, time: Duration) -> Plan {
        self.now += time;
        self.timers.advance(self.now, &self.seen);
        decide(&self.seen, &self.timers)
    }

    fn plan(&mut self) -> Plan {
        self.after(Duration::ZERO)
    }

    /// Takes over the record that the next plan writes, as if it had been carried out.
    fn commit(&mut self) {
        for step in self.plan().steps {
            match step {
                Step::Record(record, _) => self.seen.record = record,
                Step::Route(pod, record) => {
                    self.seen.routes = vec![Route { pin: Some(pod.name), record }]
                }
                _ => {}
            }
        }
    }
}

/// Each step's kind, with the ordinal of its pod.
fn outline(steps: &[Step]) -> String {
    let word = |step: &Step| {
        let text = format!("{step:?}");
        let kind = text.split(['(', ' ']).next().unwrap();
        let ordinal =
            text.split("df-").nth(1).filter(|_| kind != "Record").map_or("", |rest| &rest[..1]);
        format!("{kind}{ordinal}")
    };
    steps.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn master(plan: &Plan) -> &str {
    match &plan.verdict {
        Verdict::Master { pod, .. } | Verdict::Promoting(pod) => &pod.name,
        other => panic!("there is no master: {other:?}"),
    }
}

fn waits(plan: Plan) -> Wait {
    assert!(plan.is_idle(), "{plan:?}");
    let Verdict::Waiting(wait) = plan.verdict else { panic!("{:?}", plan.verdict) };
    wait
}
