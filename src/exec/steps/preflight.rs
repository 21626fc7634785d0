//! The checks of a machine that are made during a run.

use crate::config::HostId;
use crate::exec::context::{Context, StepError};
use crate::facts::Destination;
use crate::host::{Op, answer};
use crate::k0s::requirements;
use crate::observe;
use crate::plan::policy::requirement::{self, Requirement};
use crate::plan::{Code, Sysinfo};

pub async fn sysinfo(context: &Context, host: HostId, check: &Sysinfo) -> Result<(), StepError> {
    let op = Op::Sysinfo {
        binary: check.binary.clone(),
        role: check.role,
        data_dir: check.data_dir.clone(),
    };
    let report = String::from_utf8_lossy(&context.run(host, op).await?).into_owned();
    let mut rejections = requirements::rejections(&report);
    rejections.retain(|line| !check.excused.iter().any(|probe| line.starts_with(probe)));
    if rejections.is_empty() {
        return Ok(());
    }
    let error = StepError::Unfit(rejections.join("; "));
    if check.is_binding {
        return Err(error);
    }
    context.warn(
        Some(host),
        Code::PreflightDoubt,
        format!("{error}. It is asked again after the hooks"),
    );
    Ok(())
}

async fn unmet(
    context: &Context,
    host: HostId,
    requirement: &Requirement,
) -> Result<Option<String>, StepError> {
    let preflight = async |host: HostId, destinations: Vec<Destination>| {
        observe::ask(
            &*context.machines[&host],
            &Op::Preflight(destinations),
            answer::preflight,
        )
        .await
    };
    Ok(match requirement {
        Requirement::Port(port) => {
            requirement::taken_port(port, &preflight(host, Vec::new()).await?)
        }
        Requirement::Route(route) => {
            let facts = preflight(route.from, vec![route.to.clone()]).await?;
            route
                .problem(&facts)
                .map(|problem| format!("{} {problem}", context.name(route.from)))
        }
        Requirement::Room { paths, mebibytes } => {
            let facts = observe::host(&*context.machines[&host], paths, Vec::new(), false).await?;
            requirement::lack_of_room(&facts, &paths.data_dir, *mebibytes)
        }
    })
}

pub async fn recheck(
    context: &Context,
    host: HostId,
    requirements: &[Requirement],
) -> Result<(), StepError> {
    for requirement in requirements {
        if let Some(problem) = unmet(context, host, requirement).await? {
            return Err(StepError::Preflight(format!(
                "{problem} (--skip-preflight={})",
                requirement.check()
            )));
        }
    }
    Ok(())
}
