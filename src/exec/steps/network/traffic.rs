//! The proof that a node's pods can be reached from another node, and that it reaches those of one.
//!
//! The hosts make the connections, so that no image needs a client in it.

use std::time::Duration;

use crate::config::HostId;
use crate::exec::context::{Context, StepError, wait_out_server_errors};
use crate::exec::steps::probe::Probe;
use crate::facts::{Destination, PreflightFacts};
use crate::host::{Op, answer};
use crate::k8s::network::NetworkBaseline;
use crate::observe;
use crate::plan::policy::network_pods::{destination, is_answered};
use crate::plan::policy::pod_check::Sign;
use crate::plan::{Code, NetworkRenewal, StepName};
use crate::retry::Progress;

/// For a network that is as it has been.
const BASELINE_TIMEOUT: Duration = Duration::from_secs(30);
/// A policy may keep some pods from answering.
const MOST_PODS: usize = 8;

/// One node's traffic, before and after its network pods are replaced.
pub struct Traffic<'a> {
    pub context: &'a Context,
    pub host: HostId,
    pub step: &'a NetworkRenewal,
}

impl Traffic<'_> {
    async fn connect(
        &self,
        from: HostId,
        to: Vec<Destination>,
    ) -> Result<PreflightFacts, StepError> {
        let machine = &*self.context.machines[&from];
        Ok(observe::ask(machine, &Op::Preflight(to), answer::preflight).await?)
    }

    async fn is_reached(&self, pod: Destination) -> bool {
        for peer in &self.step.peers {
            let tried = self.connect(*peer, vec![pod.clone()]).await;
            if tried.is_ok_and(|tried| is_answered(&tried)) {
                return true;
            }
        }
        self.step.peers.is_empty()
    }

    /// Tries the node's traffic once, both ways. Outwards it calls k0s's own pods on other nodes, if there are any.
    async fn look(&self, probe: &mut Probe<'_>, sessions: usize) -> Result<Progress, StepError> {
        let (api, node) = (&self.context.api, &self.step.node);
        let own = api.pods_on(node, None).await?;
        let sign = probe.look(&own).await?;
        match (&probe.obstacle, sign) {
            (None, Sign::Pending(what)) => {
                return Ok(Progress::Waiting(format!("waiting for {what}")));
            }
            (None, Sign::Bad(why)) => return Ok(Progress::Waiting(why)),
            (Some(_), _) | (_, Sign::Good) => {}
        }
        let mut others = api.system_pods().await?;
        others.retain(|pod| pod.spec.node_name != *node && !pod.is_probe());
        let others = Vec::from_iter(others.iter().filter_map(destination).take(MOST_PODS));
        let has_others = !others.is_empty();
        let outward = self.connect(self.host, others).await?;
        // Routes outlive their session for a time, so traffic alone would prove too little.
        let has = outward.bgp_sessions;
        if has < sessions {
            return Ok(Progress::Waiting(format!(
                "it has {has} of its {sessions} BGP sessions"
            )));
        }
        if has_others && !is_answered(&outward) {
            return Ok(Progress::waiting("it reaches no pod of another node"));
        }
        let started = own
            .iter()
            .filter(|pod| pod.is_probe())
            .find_map(destination);
        Ok(match started {
            Some(pod) if !self.is_reached(pod.clone()).await => {
                Progress::waiting("no other node reaches its new pod")
            }
            _ => Progress::Done,
        })
    }

    async fn wait(&self, limit: Duration, sessions: usize) -> Result<(), StepError> {
        let mut probe = Probe::new(self.context, self.host, &self.step.node).kept();
        let look = async || wait_out_server_errors(self.look(&mut probe, sessions).await);
        self.context
            .wait(self.host, StepName::Network, limit, look)
            .await
    }

    /// Traffic that does not pass now is not asked for afterwards: a firewall may be in its way.
    pub async fn baseline(&self) -> Result<NetworkBaseline, StepError> {
        let has_traffic = match self.wait(BASELINE_TIMEOUT, 0).await {
            Err(StepError::GaveUp(late)) => {
                let warning = format!("its traffic is not proved, as before the change: {late}");
                self.context
                    .warn(Some(self.host), Code::TrafficUnproven, warning);
                false
            }
            other => other.map(|()| true)?,
        };
        let sessions = self.connect(self.host, Vec::new()).await?.bgp_sessions;
        Ok(NetworkBaseline::new(has_traffic, sessions))
    }

    pub async fn prove(&self, baseline: NetworkBaseline) -> Result<(), StepError> {
        if !baseline.has_traffic {
            return Ok(());
        }
        self.wait(self.step.timeout, baseline.bgp_sessions).await
    }
}
