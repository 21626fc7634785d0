//! Emptying a node, by kubectl's rules and through the Eviction API.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use super::{Fault, Fleet};
use crate::config::Drain;
use crate::kube::resources::{Fate, Pod};
use crate::kube::{ApiError, marks};
use crate::plan::HostPlan;
use crate::text::{count, some_of};

/// How long a refused eviction waits before it is asked for again.
const RETRY: Duration = Duration::from_millis(500);

/// The last answer to each pod's eviction, by UID: when it came, and why it was no.
type Answers = BTreeMap<String, (Instant, Option<String>)>;

fn is_given_up(pod: &Pod, drain: &Drain, answers: &Answers) -> bool {
    let Some(limit) = drain.skip_wait_after else {
        return false;
    };
    let deadline = pod
        .metadata
        .deletion_timestamp
        .as_ref()
        .and_then(|time| humantime::parse_rfc3339(time).ok());
    let overdue = deadline
        .and_then(|deadline| deadline.elapsed().ok())
        .is_some_and(|late| late > limit);
    let evicted = answers
        .get(&pod.metadata.uid)
        .filter(|(_, refusal)| refusal.is_none());
    overdue
        || evicted
            .is_some_and(|(at, _)| at.elapsed() > limit + drain.grace_period.unwrap_or_default())
}

/// One round: asks for what may be asked for, and says what is left.
async fn evict(
    fleet: &Fleet,
    node: &str,
    answers: &mut Answers,
) -> Result<Result<(), String>, Fault> {
    let drain = &fleet.cluster.options.drain;
    let mut pods = match fleet.api.pods_on(node, drain.pod_selector.as_deref()).await {
        Err(error) if error.is_passing() => return Ok(Err(error.to_string())),
        pods => pods?,
    };
    pods.retain(|pod| pod.fate(drain) != Fate::Stays && !is_given_up(pod, drain, answers));
    let blocking = |pod: &Pod| {
        if let Fate::Blocks(why) = pod.fate(drain) {
            Some(format!("pod {} {why}", pod.metadata.full_name()))
        } else {
            None
        }
    };
    let blocked: Vec<String> = pods.iter().filter_map(blocking).collect();
    if !blocked.is_empty() {
        return Err(Fault::Rejected(blocked.join("; ")));
    }

    let is_due = |pod: &&Pod| {
        answers
            .get(&pod.metadata.uid)
            .is_none_or(|(at, refusal)| refusal.is_some() && at.elapsed() >= RETRY)
    };
    let due: Vec<&Pod> = pods
        .iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_none())
        .filter(is_due)
        .collect();
    let asked = join_all(
        due.iter()
            .map(|pod| fleet.api.evict(pod, drain.grace_period)),
    )
    .await;
    for (pod, answer) in due.into_iter().zip(asked) {
        let refusal = match answer {
            Ok(()) => None,
            // 403 comes from a namespace that is being deleted, which takes the pod with it. 409
            // means a contended budget, or a replaced pod, which the next round does not list.
            Err(ApiError::Refused {
                status: 429 | 403 | 409,
                message,
            }) => Some(message),
            Err(error) if error.is_passing() => Some(error.to_string()),
            Err(error) => return Err(error.into()),
        };
        answers.insert(pod.metadata.uid.clone(), (Instant::now(), refusal));
    }
    let refused = pods
        .iter()
        .find_map(|pod| Some((pod, answers.get(&pod.metadata.uid)?.1.as_ref()?)));
    Ok(match refused {
        Some((pod, why)) => Err(format!(
            "pod {} may not be evicted: {why}",
            pod.metadata.full_name()
        )),
        None if pods.is_empty() => Ok(()),
        None => Err(format!(
            "{} to stop: {}",
            count(pods.len(), "pod"),
            some_of(pods.iter().map(|pod| pod.metadata.full_name()), 2)
        )),
    })
}

/// Cordons the host's node and evicts its pods. On failure the caller lifts the cordon.
pub async fn empty(fleet: &Fleet, host: &HostPlan) -> Result<(), Fault> {
    let Some(node) = host.node.as_deref().filter(|_| host.drain) else {
        return Ok(());
    };
    let options = &fleet.cluster.options;
    fleet.step(host.index, "cordon", "");
    fleet.api.edit_node(node, marks::cordon).await?;
    fleet.step(host.index, "drain", "");
    let mut answers = Answers::new();
    let evictions = fleet.wait(host.index, "drain", options.drain.timeout, async || {
        evict(fleet, node, &mut answers).await
    });
    fleet.stop.abandons(evictions).await?;
    // NoExecute pays no heed to disruption budgets, so it comes only when they have had their say.
    if let Some(taint) = options
        .evict_taint
        .as_ref()
        .filter(|_| options.taint_controllers || !host.role.is_controller())
    {
        fleet
            .api
            .edit_node(node, |node| marks::taint(node, taint))
            .await?;
    }
    Ok(())
}

/// Lifts our marks from a node. A failure is reported, and the next run does it.
pub async fn release(fleet: &Fleet, node: &str) {
    if let Err(error) = fleet.api.edit_node(node, marks::release).await {
        fleet.warn(
            None,
            format!("node {node} may still have muster's cordon or taint, which the next apply lifts: {error}"),
        );
    }
}
