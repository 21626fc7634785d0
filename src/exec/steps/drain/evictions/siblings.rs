//! Asking whether the pods that are to stand in for a node's own are on hosts that are alive.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::timeout;

use super::state::Evictions;
use crate::api::ApiError;
use crate::exec::context::drains::liveness::Sign;
use crate::host::Op;
use crate::k8s::resources::{NodeName, Pod};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// A workload that has so many other nodes alive does not depend on the rest.
const MOST_ASKED: usize = 10;

impl Evictions<'_> {
    /// A host that this run has no connection to, or that does not answer, may still renew its Lease.
    async fn ask_node(&self, node: &NodeName) -> Result<(), ApiError> {
        let context = self.context;
        let mut has_answered = false;
        if let Some(host) = self.plan.hosts.get(node) {
            let nothing = Op::Read(Vec::new());
            let answer = timeout(ANSWER_TIMEOUT, context.machines[host].run(&nothing)).await;
            has_answered = matches!(answer, Ok(Ok(_)));
        }
        let sign = if has_answered {
            Sign::Answer
        } else {
            Sign::Lease(context.api.lease_renewal(node).await?)
        };
        context.drains.ledger().liveness.note(node, sign);
        Ok(())
    }

    /// Asks the nodes of the siblings of `relying` for a sign of life, and again those of all of
    /// `pods` that have given none.
    pub async fn ask_siblings(&self, pods: &[&Pod], relying: &[&Pod]) -> Result<(), ApiError> {
        let (api, drains) = (&self.context.api, &self.context.drains);
        let mut asked = BTreeSet::new();
        {
            let (cache, ledger) = (drains.recent_view(api).await?, drains.ledger());
            let relying = Pod::replicated(relying.iter().copied());
            for id in Pod::replicated(pods.iter().copied()) {
                let ready = cache.pods_of(&id).filter(|pod| pod.is_ready());
                let mut nodes = BTreeSet::from_iter(ready.map(|pod| &pod.spec.node_name));
                nodes.retain(|node| **node != self.plan.node && !ledger.is_restarting(node));
                for (position, node) in nodes.into_iter().enumerate() {
                    let is_relied_on = relying.contains(&id) && position < MOST_ASKED;
                    if (is_relied_on && ledger.liveness.is_due(node))
                        || ledger.liveness.is_silent(node)
                    {
                        asked.insert(node.clone());
                    }
                }
            }
        }
        try_join_all(asked.iter().map(|node| self.ask_node(node))).await?;
        Ok(())
    }
}
