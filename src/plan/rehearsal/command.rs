//! `plan --rehearse`: the rehearsal of an apply, with nothing else of it, and whatever it changes.

use super::{check, task};
use crate::plan::decisions::Decisions;
use crate::plan::diff::{Diff, Purpose};
use crate::plan::scope::HostWork;
use crate::plan::{Apply, Cleanup, Code, Inputs, Phase, Plan, hops};

fn phase(decided: &Decisions, work: &HostWork) -> Option<Phase> {
    let id = work.host.id;
    let mut parts = hops::round::rehearsal_parts(decided, id);
    parts.extend(task::part(&decided.scope, id));
    let mut steps = Vec::from_iter(parts.iter().filter_map(|part| part.binary.clone()));
    steps.extend(task::steps(work.target?, parts));
    task::phase(id, steps)
}

pub fn plan(request: &Apply, inputs: Inputs) -> Plan {
    let diff = Diff::of(request, Purpose::Apply, inputs);
    let decided = Decisions::of(&diff);
    let mut plan = Plan::empty(inputs.cluster);
    plan.needs.clone_from(&decided.impact.needs);
    match check::host(&decided.scope) {
        Ok(work) => {
            plan.phases.extend(phase(&decided, work));
            plan.cleanup = Cleanup::tidying(inputs.cluster, [work.host].into_iter());
        }
        Err(why) => {
            let problem = format!("nothing can be rehearsed: {why}");
            plan.findings
                .add(Code::RehearsalImpossible.about_cluster(problem));
        }
    }
    plan
}
