//! What drains have left on the cluster: pods that are detached, and nodes that are held.

use crate::k8s::hold::Hold;
use crate::plan::scope::Scope;
use crate::plan::{Code, Findings};

pub fn check(scope: &Scope) -> Findings {
    let (detached, mut findings) = (&scope.inputs.observed.detached, Findings::default());
    for pod in detached.value().into_iter().flatten() {
        let (id, name, node) = (pod.workload(), &pod.metadata.name, &pod.spec.node_name);
        let problem =
            format!("pod {name} of {id} is detached on {node}, and gets no update meanwhile");
        findings.add(Code::PodDetached.about(&id, problem));
    }
    if let Some(cause) = detached.cause() {
        findings.add(
            Code::PodDetached
                .about_cluster(format!("a drain may have left pods detached: {cause}")),
        );
    }
    for work in &scope.hosts {
        if let Some(hold) = work.live_node.and_then(Hold::of) {
            findings.add(Code::NodeHeld.about(
                work.host,
                format!("it stays cordoned, as it is {}", hold.holder),
            ));
        }
    }
    findings
}
