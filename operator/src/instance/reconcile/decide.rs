//! Asks the planner what to do. A plan that changes anything is made again from a live read.

use dragonfly_planner::{self as planner, Observed, Plan, Verdict, Wait};
use futures::future::OptionFuture;
use tracing::debug;

use super::environment::Environment;
use super::{Reconciler, unless};
use crate::instance::error::Error;
use crate::instance::state::KubeState;
use crate::instance::state::reports::Applied;
use crate::k8s::request::{FAILOVER, Lane, STATUS};

pub struct Decision {
    pub state: KubeState,
    pub applied: Option<Applied>,
    pub seen: Observed,
    pub plan: Plan,
    /// The `maxmemory` of a new pod, while the rollout is held because the data is more.
    pub too_small: Option<u64>,
}

impl Decision {
    /// A new instance has no clients yet that wait for its master.
    pub fn lane(&self) -> &'static Lane {
        let is_new = self.seen.latest_record().master.is_none();
        if self.plan.steps.is_empty() || is_new { &STATUS } else { &FAILOVER }
    }
}

impl<E: Environment> Reconciler<E> {
    /// Takes the reports. Replicas are slow to answer just after a crash, so then the live read is
    /// made meanwhile. It stands for a later one only if every session is older than it.
    pub(super) async fn observe(&mut self, cached: &KubeState) -> Option<KubeState> {
        let Self { environment, connections, .. } = self;
        let (crash, may_act) = (connections.crash(), environment.is_leading());
        let mut reports = Box::pin(connections.observe(&**environment, cached));
        let has_crashed = tokio::select! {
            biased;
            () = crash => true,
            () = &mut reports => false,
        };
        if !has_crashed {
            return None;
        }
        let read = OptionFuture::from(may_act.then(|| environment.read(cached, &FAILOVER)));
        let ((), live) = tokio::join!(reports, read);
        live?.ok().filter(|_| !connections.has_new_session())
    }

    /// None if the master got worse meanwhile, so that the pass must begin again.
    pub(super) async fn decide(
        &mut self,
        cached: KubeState,
        read: Option<KubeState>,
    ) -> Result<Option<Decision>, Error> {
        self.check_term(&cached)?;
        let first = self.plan(cached);
        if first.plan.is_idle() && !first.plan.lowers_guard(self.guard) {
            self.connections.keep(&[&first.state]);
            return Ok(Some(first));
        }
        debug!(verdict = ?first.plan.verdict, "confirming");
        let alarm = self.connections.alarm(first.seen.timeouts);
        let reading = async {
            match read {
                Some(live) => Ok(live),
                None => self.environment.read(&first.state, first.lane()).await,
            }
        };
        let Some(mut live) = unless(alarm, reading).await.transpose()? else { return Ok(None) };
        self.connections.keep(&[&first.state, &live]);
        if !live.has_same_pods(&first.state) {
            self.connections.observe(&*self.environment, &live).await;
            // The term counts only if it is read after the reports.
            let asked = live;
            live = self.environment.read(&asked, first.lane()).await?;
            if !live.has_same_pods(&asked) {
                return Ok(None);
            }
        }
        self.check_term(&live)?;
        Ok(Some(self.plan(live)))
    }

    pub(super) fn plan(&mut self, state: KubeState) -> Decision {
        let applied = self.environment.applied();
        let current = applied.as_ref().filter(|applied| applied.is_for(&state.resource));
        let members = self.connections.members(&state, self.environment.now());
        let mut seen = state.observed(members, current);
        seen.save_before_stop = self.last_save.progress();
        let runs = self.environment.runs();
        seen.restore.order = runs.order(&state.resource);
        seen.restore.load = self.load.progress(seen.latest_record());
        seen.wanted += u32::from(seen.wanted == 1 && runs.need_replica(&state.resource));
        let too_small = seen.latest_record().master.as_ref().and_then(|master| {
            let memory = self.connections.get(&master.uid)?.details.memory?;
            state.too_small_for(state.pod(&master.uid)?, memory.used)
        });
        seen.applied &= too_small.is_none();
        self.timers.advance(self.born.elapsed(), &seen);
        // Until it has been adopted, a Service may exist that would select two masters.
        let plan = match state.incomplete || (state.services.is_empty() && applied.is_none()) {
            true => Plan::idle(&seen, Verdict::Waiting(Wait::Adoption)),
            false => planner::decide(&seen, &self.timers),
        };
        Decision { state, applied, seen, plan, too_small }
    }
}
